"""The engine's source and table, as maps over partitions and sums on the client."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from latentmtl._distributed.partitions import Partitions
from latentmtl._distributed.reading import PartitionRows
from latentmtl._evidence.centring import Centring
from latentmtl._evidence.interface import RowFunction, RowSums, Table
from latentmtl._evidence.moments import NormalWeights, WeightMoments
from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._rows.rows import Rows
from latentmtl._rows.scaling import Moments, Scaling
from latentmtl._tables.source import LocalSource, Result, Source
from latentmtl._tables.views import CentredTable
from latentmtl._tables.weight_table import WeightTable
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
    surveyed: Sequence[tuple[Moments, Moments]] | None  # each block's moments, if already known

    def moments(self, likelihood: Likelihood) -> tuple[Moments, Moments]:
        summarise = [partial(_moments, likelihood)] * len(self.tasks)
        features, response = zip(
            *(self.surveyed or self.blocks.then("moments", summarise).compute()), strict=True
        )
        return sum(features[1:], features[0]), sum(response[1:], response[0])

    def table(
        self,
        scaling: Scaling,
        in_row_space: bool = False,
        centring: Centring | None = None,
        centres: Array | None = None,
    ) -> Table:
        table = PartitionedTable(self, scaling)
        return (
            table if centring is None or centres is None else CentredTable(table, centring, centres)
        )

    def of_tasks(self, tasks: Array) -> Source | None:
        """Bring the tasks' rows to the client, unless they are too many."""
        if (
            self.profile is None
            or self.counts[tasks].sum() * (len(self.profile.mean) + 2) > _MOST_SAMPLED
        ):
            return None
        places = np.full(len(self.counts), -1)
        places[tasks] = np.arange(len(tasks))
        found = self.map(lambda own: partial(Rows.of_tasks, tasks=np.flatnonzero(places[own] >= 0)))
        parts = [rows.renumbered(places[own][places[own] >= 0], len(tasks)) for own, rows in found]
        return LocalSource(_stacked(parts))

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
class PartitionedTable:
    """Adds up the partitions' evidence in their order, so the scheduler cannot change the sum."""

    source: PartitionedSource
    scaling: Scaling

    @property
    def counts(self) -> Array:
        return self.source.counts

    @cached_property
    def _kept(self) -> Partitions:
        return self.source.blocks.kept()

    def evidence_for_each(
        self, function: RowFunction, posteriors: Sequence[WeightMoments | None]
    ) -> list[RowSums]:
        """Sum the rows' quadratics about each posterior, in one pass over the partitions."""
        tasks, order = self.source.tasks, self.scaling.n_weights + 1
        # Evidence about a posterior is asked for at every iteration; the other kind only once.
        is_repeated = posteriors[0] is not None
        blocks = self._kept if is_repeated else self.source.blocks

        def work(number: int) -> Callable[[PartitionRows], Any]:
            own = tasks[number]
            own_posteriors = [
                None if each is None else NormalWeights(each.mean[own], each.covariance[own])
                for each in posteriors
            ]
            return partial(_evidence, self.scaling, function, own_posteriors)

        totals = [np.zeros((len(self.counts), order, order)) for _ in posteriors]
        limit = max(WAVE_BYTES // (16 * len(posteriors) * order**2), 2 * len(self.counts))
        results = blocks.stream("evidence", work, [len(own) for own in tasks], limit)
        statistics = None  # (posteriors, statistics, tasks)
        for own, (matrices, sums) in zip(tasks, results, strict=True):
            for total, matrix in zip(totals, matrices, strict=True):
                total[own] += matrix
            if statistics is None:
                statistics = np.zeros((*sums.shape[:2], len(self.counts)))
            statistics[..., own] += sums
        assert statistics is not None
        return [RowSums(WeightEvidence(t), s) for t, s in zip(totals, statistics, strict=True)]


def _stacked(parts: Sequence[Rows]) -> Rows:
    """Join rows in long form that number their tasks alike."""

    def join(arrays: list[Any]) -> Any:
        if any(map(sparse.issparse, arrays)):
            return sparse.vstack(list(map(sparse.csr_array, arrays)), format="csr")
        return None if arrays[0] is None else np.concatenate(arrays)

    names = ("X", "y", "task", "sample_weight", "offset")
    joined = {name: join([getattr(part, name) for part in parts]) for name in names}
    columns = {name: join([part.columns[name] for part in parts]) for name in parts[0].columns}
    return replace(parts[0], columns=columns, **joined)


def _moments(likelihood: Likelihood, block: PartitionRows) -> tuple[Moments, Moments]:
    return LocalSource(block.rows).moments(likelihood)


def _on_rows(function: Callable[[Rows], Result], block: PartitionRows) -> Result:
    return function(block.rows)


def _evidence(
    scaling: Scaling,
    function: RowFunction,
    own_posteriors: Sequence[NormalWeights | None],
    block: PartitionRows,
) -> tuple[list[Array], Array]:
    sums: list[Any] = WeightTable(block.rows, scaling).evidence_for_each(function, own_posteriors)
    return [each.evidence.matrix for each in sums], np.array([each.statistics for each in sums])
