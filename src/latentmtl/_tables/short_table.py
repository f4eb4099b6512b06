"""Narrow rows in memory whose tasks are so short that each row keeps its own quadratic."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from latentmtl._evidence.interface import RowFunction, RowSums, row_quadratics, with_task_numbers
from latentmtl._evidence.row_kernels import row_moments
from latentmtl._evidence.short_tasks import Rectangle, ShortEvidence, ShortRows
from latentmtl._numerics.batches import batches
from latentmtl._numerics.linalg import transpose
from latentmtl._rows.rows import Rows
from latentmtl._rows.scaling import Scaling
from latentmtl._solvers.short_tasks import ShortPosterior
from latentmtl._tables.statistics import TaskTotals
from latentmtl._typing import Array


class ShortTable:
    """Rows that give ``ShortEvidence``. ``centres``, (K, D), are subtracted from tasks' designs."""

    def __init__(self, rows: Rows, scaling: Scaling, centres: Array | None = None) -> None:
        self.counts, self.scaling = rows.counts(), scaling
        (long, row), size = rows.by_observation(), scaling.n_weights
        task = long.observations()[1]
        # A pass forms a packed matrix over the weights for each task of a rectangle.
        width = max(size, size * size * rows.n_tasks // (2 * len(task)))
        rectangles, observations, is_real, start = [], [], [], 0
        for batch in batches(task, rows.n_tasks, width, has_kernels=True):
            index = batch.index.ravel()
            design = transpose(scaling.design(rows.X[row[index]]).reshape(*batch.index.shape, size))
            if centres is not None:
                design -= centres[batch.tasks, :, None]
            rectangles.append(Rectangle(batch.tasks, design, slice(start, start + len(index))))
            observations.append(index)
            is_real.append(np.ones(len(index)) if batch.filled is None else batch.filled.ravel())
            start += len(index)
        index, share = np.concatenate(observations), np.concatenate(is_real, dtype=float)
        self._rows = ShortRows(rectangles, task[index], rows.n_tasks, size)
        self._share = share if long.sample_weight is None else share * long.sample_weight[index]
        self._y = long.y[index] / scaling.y_scale
        self._offset = scaling.offset(None if long.offset is None else long.offset[index])
        columns = {name: values[index] for name, values in long.columns.items()}
        self._columns = with_task_numbers(columns, self._rows.task)

    def evidence_for_each(self, function: RowFunction, posteriors: Sequence[Any]) -> list[RowSums]:
        """Return the rows' quadratics about each posterior. None stands for weights of zero."""
        return [self._sums(function, *self._moments(posterior)) for posterior in posteriors]

    def _moments(self, posterior: Any) -> tuple[Array, Array]:
        """Return the mean and the variance of each row's linear predictor."""
        if isinstance(posterior, ShortPosterior) and posterior.marginal.evidence.rows is self._rows:
            return posterior.predictor_moments
        mean, variance = np.zeros((2, len(self._y)))
        for part in [] if posterior is None else self._rows.rectangles:
            moments = posterior.mean, posterior.covariance
            row_moments(part.design, part.tasks, *moments, part.of(mean), part.of(variance))
        return mean, variance

    def _sums(self, function: RowFunction, mean: Array, variance: Array) -> RowSums:
        terms = function(self._y, mean + self._offset, variance, self._columns)
        quadratics = np.array(row_quadratics(terms, mean, variance, self._share))
        statistics = TaskTotals(self._rows.n_tasks)
        statistics.add(terms.statistics, self._share, self._rows.task)
        # Only a model's evidence is ever added to or overwritten, and a model keeps the sums.
        evidence: Any = ShortEvidence(self._rows, quadratics)
        return RowSums(evidence, statistics.result())
