"""What the rows say of the weights and of other effects, with the tasks' processes integrated out.

The filter whitens a task's columns: its features, those of the levels that it meets, and its
residual. Their sums of squares and products are then evidence like that of independent rows.
"""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import block_diag

from latentmtl._evidence.centring import Centring
from latentmtl._evidence.interface import Table
from latentmtl._evidence.layout import NO_EFFECTS, Layout, lay_out
from latentmtl._evidence.levels import keys_of
from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._numerics.kalman import Gaps, KalmanFilter
from latentmtl._numerics.linalg import mirror
from latentmtl._numerics.threads import map_blocks
from latentmtl._rows.rows import Rows
from latentmtl._rows.scaling import Moments, Scaling
from latentmtl._series.conditioning import Ends
from latentmtl._series.panel import Panel, batches, grams, still
from latentmtl._series.state import Series, row_constants
from latentmtl._tables.source import LocalSource, Result, Source
from latentmtl._tables.views import SummedTable
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood


@dataclass(frozen=True)
class LocalColumns:
    """The other effects' columns within each task. A task's j-th level of a block is in slot j."""

    panel: Panel
    slots: list[Array]  # of each row, in each block
    levels: list[Array]  # (K, slots) the place among the block's levels of each; -1 for none
    rows: list[Array]  # (K, slots) a row that has it

    @classmethod
    def of(cls, panel: Panel) -> Self:
        """Find the levels that each task meets."""
        result, task, n_tasks = cls(panel, [], [], []), panel.task, panel.rows.n_tasks
        for block in still(panel.rows.blocks):
            keys, level = np.unique(keys_of(block, task), return_inverse=True)
            _, example, cell = np.unique(task * len(keys) + level, True, True)
            slot = np.arange(len(example)) - np.searchsorted(task[example], task[example])
            levels, rows = np.full((2, n_tasks, slot.max() + 1), -1)
            levels[task[example], slot], rows[task[example], slot] = level[example], example
            result.slots.append(slot[cell])
            result.levels.append(levels)
            result.rows.append(rows)
        return result

    @cached_property
    def widths(self) -> list[int]:
        """The columns in one slot of each block."""
        return [each.design.shape[1] for each in still(self.panel.rows.blocks)]

    @cached_property
    def starts(self) -> Array:
        """Each block's first column, and the number of all."""
        return np.cumsum(
            [0, *(each.shape[1] * w for each, w in zip(self.levels, self.widths, strict=True))]
        )

    def at(self, rows: Array) -> Array:
        """Return the columns in some rows."""
        result, blocks = np.zeros((len(rows), self.starts[-1])), still(self.panel.rows.blocks)
        for block, slot, start, width in zip(
            blocks, self.slots, self.starts, self.widths, strict=False
        ):
            places = start + width * slot[rows, None] + np.arange(width)
            np.put_along_axis(result, places, block.design[rows], axis=1)
        return result

    def coefficients(self, layout: Layout) -> Array:
        """Return the place among all coefficients of each task's columns; any place for none."""
        parts = zip(layout.edges, self.levels, self.widths, strict=False)
        found = [edge + w * np.maximum(own, 0)[..., None] + np.arange(w) for edge, own, w in parts]
        return np.hstack([each.reshape(len(each), -1) for each in found])

    def layout(self) -> Layout:
        """Lay out the cells. Whitening links every two levels that one task meets."""
        if not self.slots:
            return NO_EFFECTS
        counts = np.array([(each >= 0).sum(1) for each in self.rows])
        most = counts.max(0)
        task, first = np.repeat(np.arange(len(most)), most), most.cumsum() - most
        slot = np.arange(len(task)) - first[task]
        blocks = [
            block.take(rows[task, np.minimum(slot, count[task] - 1)])
            for block, rows, count in zip(
                still(self.panel.rows.blocks), self.rows, counts, strict=True
            )
        ]
        left = np.repeat(np.arange(len(task)), most[task])
        right = np.arange(len(left)) - np.searchsorted(left, left) + first[task[left]]
        return lay_out(blocks, task, len(most), (left, right), 1)[0]

    def places(self, block: int, task: Array, level: Array) -> Array:
        """Return the columns of these levels in these tasks."""
        levels = self.levels[block]
        (owner, slot), count = np.nonzero(levels >= 0), levels.max() + 1
        found = slot[np.searchsorted(owner * count + levels[owner, slot], task * count + level)]
        return (
            self.starts[block] + self.widths[block] * found[:, None] + np.arange(self.widths[block])
        )


def residuals(series: Series) -> Array:
    """Return what the weights, the other effects and the tasks' own processes have to explain."""
    of_shared = series.loadings[series.panel.task] * series.shared.parts.sum(1)[series.panel.moment]
    return series.sites.target - series.offset - of_shared


def _filter_of(
    series: Series, tasks: slice, rows: slice, explained: Array | None = None
) -> KalmanFilter:
    """Factorise the processes of some consecutive tasks, whose rows these are."""
    panel, space, events = series.panel, series.rules.space, series.events
    gaps = Gaps.of(
        panel.edges[tasks.start : tasks.stop + 1] - rows.start, panel.time[rows], space.whole.rates
    )
    own = series.shared.own_design[panel.moment[rows]]
    slopes = space.slopes.design(panel.inputs[rows])
    variances = series.variances[tasks, : len(space.whole.names)] @ space.whole.mixing.T
    noise = series.noise[rows] + events.outliers[rows]
    return KalmanFilter(
        gaps, np.hstack([own, slopes]), variances, noise, events.jumps[rows], explained
    )


def ends_of(series: Series, columns: Callable[[Array], Array]) -> Ends:
    """Run the filter over all rows, and keep where it stops."""
    panel, size = series.panel, len(series.rules.space.whole.rates)
    explained = np.zeros((panel.rows.n_tasks, size, size))
    states = np.zeros((len(explained), columns(np.arange(1)).shape[1], size))
    for tasks, rows in batches(panel.edges, size):
        factorised = _filter_of(series, tasks, rows, explained[tasks])
        factorised.innovations(columns(np.arange(rows.start, rows.stop)), states[tasks])
    return Ends(panel.last_times, mirror(explained), states)


def evidence_of(series: Series, extra: float) -> WeightEvidence:
    """Whiten and sum each task's rows. ``extra`` is added to the log-likelihood of them all."""
    panel, local, residual = series.panel, LocalColumns.of(series.panel), residuals(series)

    def work(batch: tuple[slice, slice]) -> tuple[Array, Array]:
        factorised, rows = _filter_of(series, *batch), batch[1]
        of_levels = local.at(np.arange(rows.start, rows.stop))
        columns = np.column_stack([series.design[rows], -residual[rows], of_levels])
        gaps, precision = factorised.gaps, factorised.precision
        whitened = factorised.innovations(columns) * np.sqrt(precision)[:, None]
        return grams(whitened, gaps.edges), gaps.totals(np.log(2 * np.pi / precision))

    width = max(len(series.rules.space.whole.rates), local.starts[-1])
    results = zip(*map_blocks(work, batches(panel.edges, width)), strict=True)
    products, volume = map(np.concatenate, results)
    size, counts = series.design.shape[1] + 1, panel.rows.counts()
    matrix = products[:, :size, :size].copy()
    matrix[:, -1, -1] += volume - 2 * (
        panel.by_task(row_constants(series)) + extra * counts / counts.sum()
    )
    if series.likelihood._has_exact_evidence:  # Its term has this constant.
        matrix[:, -1, -1] -= counts * np.log(2 * np.pi)
    layout, sums = local.layout(), {}
    for (a, b), cells in layout.cells.items():
        first = size + local.places(a - 1, cells.task, cells.first) if a else np.arange(size)[None]
        second = size + local.places(b - 1, cells.task, cells.second)
        sums[a, b] = products[cells.task[:, None, None], first[:, :, None], second[:, None]]
    return WeightEvidence(mirror(matrix), layout=layout, sums=sums)


class WhitenedSource(Source):
    """Rows whose evidence is that of ``evidence_of``. All else is asked of the rows themselves."""

    def __init__(self, series: Series, extra: float) -> None:
        rows = series.panel.rows
        self._rows, self._scaling = LocalSource(replace(rows, blocks=())), series.rules.scaling
        self.counts, self._evidence = self._rows.counts, evidence_of(series, extra)

    @property
    def layout(self) -> Layout:
        return self._evidence.layout

    def moments(self, likelihood: Likelihood) -> tuple[Moments, Moments]:
        return self._rows.moments(likelihood)

    def given(self, coefficients: Sequence[Array]) -> Source:
        result = copy(self)
        result._evidence = self._evidence.given(
            [each / self._scaling.y_scale for each in coefficients]
        )
        return result

    def map(
        self, function_for: Callable[[Array], Callable[[Rows], Result]]
    ) -> Iterable[tuple[Array, Result]]:
        return self._rows.map(function_for)

    def table(
        self,
        scaling: Scaling,
        in_row_space: bool = False,
        centring: Centring | None = None,
        centres: Array | None = None,
    ) -> Table:
        old = self._scaling
        # This takes [weights, 1] in the new units to the same in the old. Those of y are the same.
        change = block_diag(scaling.converted(np.eye(scaling.n_weights), old).T, 1.0)
        evidence = self._evidence.substituted(change)
        if centring is not None and centres is not None:
            evidence = centring.centred(evidence, centres)
        return SummedTable(self.counts, scaling, evidence)
