"""The engine's source and table, as maps over partitions and sums on the client."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from latentmtl._distributed.partitions import Partitions
from latentmtl._distributed.reading import PartitionRows, Summary
from latentmtl._evidence.centring import Centring
from latentmtl._evidence.interface import TASK, RowFunction, RowSums, RowTerms, Table
from latentmtl._evidence.layout import NO_EFFECTS, Layout, Pair, Places, union
from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._rows.rows import Rows
from latentmtl._rows.scaling import Moments, Scaling
from latentmtl._rows.target_range import TargetRange
from latentmtl._series.panel import joined
from latentmtl._tables.predictors import ONE_PREDICTOR, OnePredictor
from latentmtl._tables.source import LocalSource, Result, Source
from latentmtl._typing import Array
from latentmtl.likelihoods import Likelihood

WAVE_BYTES = 2**27
"""Bytes of messages that the client holds at once, or two for each task if that is more."""
_MOST_SAMPLED = 2**25
"""Floats in a sample of the tasks that the client will hold."""


@dataclass
class PartitionedSource(Source):
    """Rows that stay where Dask has them."""

    blocks: Partitions
    tasks: Sequence[Array]  # for each block, the places in the model of its own tasks
    counts: Array
    surveyed: Sequence[Summary] | None  # each block's, if already known
    has_effects: bool = False
    predictors: OnePredictor = ONE_PREDICTOR

    @cached_property
    def placed(self) -> tuple[Layout, list[Places]]:
        """The layout that holds those of all partitions, and where each lies in it."""
        if not self.has_effects:
            return NO_EFFECTS, [Places(own, {}) for own in self.tasks]
        layouts = self.blocks.then("layout", (partial(_layout, own) for own in self.tasks))
        return union(layouts.compute(), self.tasks, len(self.counts))

    @property
    def layout(self) -> Layout:
        return self.placed[0]

    def with_predictors(self, predictors: OnePredictor) -> "PartitionedSource":
        if predictors is ONE_PREDICTOR:
            return self
        work = [partial(replace, predictors=predictors)] * len(self.tasks)
        return replace(self, blocks=self.blocks.then("rows", work), predictors=predictors)

    def moved_to(self, layout: Layout, places: Places) -> "PartitionedSource":
        result = replace(self)
        result.placed = layout, [own.within(places) for own in self.placed[1]]
        return result

    def given(self, coefficients: Sequence[Array]) -> "PartitionedSource":
        work = (partial(_given, self.at_cells(coefficients, own)) for own in self.placed[1])
        blocks = self.blocks.then("rows", work)
        result = replace(self, blocks=blocks, surveyed=None, has_effects=False)
        result.profile = self.profile
        return result

    def changed(self, function: Callable[[Rows], Rows]) -> "PartitionedSource":
        work = [partial(_changed, function)] * len(self.tasks)
        return replace(self, blocks=self.blocks.then("rows", work), surveyed=None)

    def changed_by_part(
        self, function_for: Callable[[int, Array], Callable[[Rows], Rows]]
    ) -> "PartitionedSource":
        work = (partial(_changed, function_for(*each)) for each in enumerate(self.tasks))
        blocks, counts = self.blocks.then("rows", work), np.zeros(len(self.counts))
        result = replace(self, blocks=blocks, counts=counts, surveyed=None)
        for tasks, own in result.map(lambda tasks: self.predictors.counts):
            counts[tasks] += own
        return result

    def at_cells(self, coefficients: Sequence[Array], places: Places) -> list[Array]:
        """Return each block's coefficients for the cells that it has with a partition's tasks."""
        cells = self.layout.cells
        return [
            own[cells[0, b].second[places.cells[0, b]]] for b, own in enumerate(coefficients, 1)
        ]

    def moments(self, likelihood: Likelihood) -> tuple[Moments, Moments]:
        summarise = [partial(_moments, likelihood)] * len(self.tasks)
        features, response, targets = zip(
            *(self.surveyed or self.blocks.then("moments", summarise).compute()), strict=True
        )
        self.targets = sum(targets, TargetRange())  # That saves them a pass of their own.
        return sum(features[1:], features[0]), sum(response[1:], response[0])

    def table(
        self,
        scaling: Scaling,
        in_row_space: bool = False,
        centring: Centring | None = None,
        centres: Array | None = None,
    ) -> Table:
        return PartitionedTable(self, self.predictors.units(scaling), centring, centres)

    def of_tasks(self, tasks: Array) -> Source | None:
        """Bring the tasks' rows to the client, unless they are too many."""
        if self.profile is None:
            return None
        width = len(self.profile.mean) + 2 + sum(each.width + 2 for each in self.layout.levels)
        if self.counts[tasks].sum() * width > _MOST_SAMPLED:
            return None
        places = np.full(len(self.counts), -1)
        places[tasks] = np.arange(len(tasks))
        found = self.map(lambda own: partial(Rows.of_tasks, tasks=np.flatnonzero(places[own] >= 0)))
        parts = [rows.renumbered(places[own][places[own] >= 0], len(tasks)) for own, rows in found]
        return LocalSource(joined(parts), self.predictors)

    def renumbered(self, codes: Array, n_tasks: int) -> "PartitionedSource":
        counts = np.bincount(codes, self.counts, n_tasks)
        return replace(self, tasks=[codes[own] for own in self.tasks], counts=counts)

    def map(
        self, function_for: Callable[[Array], Callable[[Rows], Result]]
    ) -> Iterable[tuple[Array, Result]]:
        results = self.blocks.stream(
            "sums",
            lambda number: partial(_on_rows, function_for(self.tasks[number])),
            [len(own) for own in self.tasks],
            limit=max(2**18, 2 * len(self.counts)),
        )
        return zip(self.tasks, results, strict=True)


@dataclass(frozen=True)
class _PartPosterior:
    """As much of a posterior as one partition's rows need."""

    mean: Array
    covariance: Array
    coefficients: list[Array]  # by cell on the way to a worker, and by level there
    cell_covariances: dict[Pair, Array]


@dataclass(frozen=True)
class PartitionedTable:
    """Adds up the partitions' evidence in their order, so the scheduler cannot change the sum."""

    source: PartitionedSource
    scaling: Scaling
    centring: Centring | None
    centres: Array | None

    @property
    def counts(self) -> Array:
        return self.source.counts

    @cached_property
    def _kept(self) -> Partitions:
        return self.source.blocks.kept()

    def _part_of(self, posterior: Any, places: Places) -> _PartPosterior:
        moments = posterior.mean[places.tasks], posterior.covariance[places.tasks]
        if not self.source.has_effects:
            return _PartPosterior(*moments, [], {})
        covariances = {p: own[places.cells[p]] for p, own in posterior.cell_covariances.items()}
        coefficients = self.source.at_cells(posterior.coefficients, places)
        return _PartPosterior(*moments, coefficients, covariances)

    def evidence_for_each(self, function: RowFunction, posteriors: Sequence[Any]) -> list[RowSums]:
        """Sum the rows' quadratics about each posterior, in one pass over the partitions."""
        (layout, places), n_tasks = self.source.placed, len(self.counts)
        # Evidence about a posterior is asked for at every iteration; the other kind only once.
        blocks = self.source.blocks if posteriors[0] is None else self._kept

        def work(number: int) -> Callable[[PartitionRows], Any]:
            own = places[number]
            parts = [None if each is None else self._part_of(each, own) for each in posteriors]
            centres = None if self.centres is None else self.centres[own.tasks]
            numbered = partial(_in_model_numbers, function, own.tasks)
            return partial(_evidence, self.scaling, self.centring, centres, numbered, parts)

        order = self.scaling.n_weights + 1
        limit = max(WAVE_BYTES // (16 * len(posteriors) * order**2), 2 * n_tasks)
        sizes = [len(own.tasks) + sum(map(len, own.cells.values())) // order for own in places]
        totals: dict[tuple[int, Any], Array] = {}

        def add(key: tuple[int, Any], count: int, index: Array, values: Array) -> None:
            if key not in totals:
                totals[key] = np.zeros((count, *values.shape[1:]))
            totals[key][index] += values

        for own, found in zip(places, blocks.stream("evidence", work, sizes, limit), strict=True):
            for g, (matrix, sums, statistics) in enumerate(found):
                add((g, "matrix"), n_tasks, own.tasks, matrix)
                add((g, "statistics"), n_tasks, own.tasks, statistics.T)
                for pair, values in sums.items():
                    add((g, pair), len(layout.cells[pair].task), own.cells[pair], values)

        result = []
        for g in range(len(posteriors)):
            sums = {pair: totals[g, pair] for pair in layout.cells}
            evidence = WeightEvidence(totals[g, "matrix"], layout=layout, sums=sums)
            result.append(RowSums(evidence, totals[g, "statistics"].T))
        return result


def _in_model_numbers(function: RowFunction, tasks: Array, *rows: Any) -> RowTerms:
    """Call a function with the tasks' places in the model, where a partition counts from zero."""
    y, mean, variance, columns = rows
    if TASK in columns:
        columns = columns | {TASK: tasks[columns[TASK]]}
    return function(y, mean, variance, columns)


def _moments(likelihood: Likelihood, block: PartitionRows) -> Summary:
    return *block.source.moments(likelihood), block.source.targets


def _on_rows(function: Callable[[Rows], Result], block: PartitionRows) -> Result:
    return function(block.rows)


def _layout(tasks: Array, block: PartitionRows) -> Layout:
    """Return a partition's layout, with any levels that are tasks numbered as in the model."""
    layout, levels = block.source.layout, []
    for own, each in zip(layout.levels, block.rows.blocks, strict=True):
        task = own.keys.real.astype(np.intp)
        levels.append(replace(own, keys=own.keys + (tasks[task] - task)) if each.per_task else own)
    return Layout(layout.n_tasks, tuple(levels), layout.cells)


def _by_level(at_cells: Sequence[Array], layout: Layout) -> list[Array]:
    """Undo ``PartitionedSource.at_cells``, for the levels of one partition."""
    result = [np.empty((len(each), each.width)) for each in layout.levels]
    for b, own in enumerate(result, 1):
        own[layout.cells[0, b].second] = at_cells[b - 1]
    return result


def _changed(function: Callable[[Rows], Rows], block: PartitionRows) -> PartitionRows:
    return replace(block, rows=function(block.rows))


def _given(at_cells: Sequence[Array], block: PartitionRows) -> PartitionRows:
    source = block.source
    return replace(block, rows=source.given(_by_level(at_cells, source.layout)).rows)


def _evidence(
    scaling: Scaling,
    centring: Centring | None,
    centres: Array | None,
    function: RowFunction,
    posteriors: Sequence[_PartPosterior | None],
    block: PartitionRows,
) -> list[tuple[Array, dict[Pair, Array], Array]]:
    source = block.source
    own = [
        p and replace(p, coefficients=_by_level(p.coefficients, source.layout)) for p in posteriors
    ]
    found: Any = source.table(scaling, False, centring, centres).evidence_for_each(function, own)
    return [(evidence.matrix, evidence.sums, statistics) for evidence, statistics in found]
