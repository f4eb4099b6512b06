"""Wide rows in memory, which are never summed into matrices over the weights."""

from collections.abc import Sequence

import numpy as np

from latentmtl._evidence.interface import RowFunction, RowSums, row_quadratics, with_task_numbers
from latentmtl._evidence.row_space import RowEvidence
from latentmtl._evidence.wide_rows import WideRows
from latentmtl._rows.rows import Rows
from latentmtl._rows.scaling import Scaling
from latentmtl._solvers.row_space import RowPosterior
from latentmtl._tables.statistics import TaskTotals


class RowTable:
    """Wide rows in memory, which keep a quadratic for each observation."""

    def __init__(self, rows: Rows, scaling: Scaling) -> None:
        self.counts, self.scaling = rows.counts(), scaling
        self._long, row = rows.by_observation()
        # The evidence keeps X for as long as the model lives, and the caller may write to theirs.
        X, task = rows.X.copy(), self._long.observations()[1]
        self._rows = WideRows(X, scaling, row, task, rows.n_tasks)

    def evidence_for_each(
        self, function: RowFunction, posteriors: Sequence[RowPosterior | None]
    ) -> list[RowSums]:
        """Return the rows' quadratics about each posterior. None stands for weights of zero."""
        return [self._sums(function, posterior) for posterior in posteriors]

    def _sums(self, function: RowFunction, posterior: RowPosterior | None) -> RowSums:
        long, count = self._long, len(self._long.y)
        mean = variance = np.zeros(count)
        if posterior is not None:  # Observations from before ``adapt`` come after ours.
            mean, variance = posterior.predictor_mean[:count], posterior.predictor_variance[:count]
        y, offset = long.y / self.scaling.y_scale, self.scaling.offset(long.offset)
        task = long.observations()[1]
        terms = function(y, mean + offset, variance, with_task_numbers(long.columns, task))
        quadratics = row_quadratics(terms, mean, variance, long.sample_weight)
        share = np.ones(count) if long.sample_weight is None else long.sample_weight
        statistics = TaskTotals(long.n_tasks)
        statistics.add(terms.statistics, share, task)
        return RowSums(
            RowEvidence(self._rows, np.stack(np.broadcast_arrays(*quadratics))),
            statistics.result(),
        )
