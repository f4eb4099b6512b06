"""Narrow rows in memory, laid out so that a pass over them is a few matrix products."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from latentmtl._evidence.interface import RowFunction, RowSums, with_task_numbers
from latentmtl._evidence.moments import WeightMoments
from latentmtl._evidence.row_kernels import row_moments, standardised, sum_quadratics
from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._numerics.batches import Batch, batches
from latentmtl._numerics.threads import BLOCK_SIZE, blocks, map_blocks
from latentmtl._rows.rows import Rows
from latentmtl._rows.scaling import Scaling
from latentmtl._tables.statistics import summed_in_rectangle
from latentmtl._typing import Array


@dataclass(frozen=True)
class _Rectangle:
    """k tasks by n rows of X. Where all tasks share their rows, ``index`` has one row only."""

    tasks: Array
    index: Array
    y: Array
    sample_weight: Array | None
    offset: Array | float
    columns: dict[str, Array]


def _shared_batches(n_rows: int, n_tasks: int, width: int, longest: int) -> Iterator[Batch]:
    """Cut the cells of a 2-D y into rectangles, whose tasks have one run of rows in common."""
    for block in blocks(n_rows, 4 * width):
        length = min(block.stop, n_rows) - block.start
        for some in blocks(n_tasks, min(longest, n_rows) * width):
            tasks = np.arange(n_tasks)[some]
            yield Batch(tasks, np.array([block.start]), np.array([length]), length, None)


class WeightTable:
    """Rows that sum into one matrix for each task.

    Rectangles and their dense designs are kept from the second pass on, so Gaussian data is never
    copied whole, and sparse data is dense only a block at a time. In long form, ``centres`` of
    shape (K, D) are subtracted from each task's design.
    """

    def __init__(self, rows: Rows, scaling: Scaling, centres: Array | None = None) -> None:
        self.rows, self.scaling, self._centres = rows, scaling, centres
        self.counts = rows.counts()
        width = scaling.n_weights + 1
        longest = max(1, BLOCK_SIZE // (4 * width))
        if rows.task is None:
            self._batches = list(_shared_batches(len(rows.y), rows.n_tasks, width, longest))
        else:
            self._batches = list(batches(rows.task, rows.n_tasks, width, longest))
        self._tasks = np.hstack([batch.tasks for batch in self._batches])
        self._is_cut = np.bincount(self._tasks).max() > 1
        self._rectangles: dict[int, _Rectangle] = {}
        self._designs: dict[tuple[int, ...], Array] = {}

    def _rectangle(self, number: int, keep: bool) -> _Rectangle:
        if number in self._rectangles:
            return self._rectangles[number]
        batch = replace(self._batches[number])  # A copy, so that only this keeps its index.
        if self.rows.task is None:
            rectangle = self._shared_rectangle(batch.tasks, batch.index[0])
        else:
            rectangle = self._finish(
                batch.tasks, batch.index, self.rows.y[batch.index], batch.filled
            )
        if keep:
            self._rectangles[number] = rectangle
        return rectangle

    def _shared_rectangle(self, tasks: Array, index: Array) -> _Rectangle:
        y = np.ascontiguousarray(self.rows.y[index[0] : index[-1] + 1, tasks].T)
        observed = ~np.isnan(y)
        if observed.all():
            return self._finish(tasks, index[None], y, None)
        # An unobserved cell has no weight, but needs a target that the likelihood can hold.
        return self._finish(tasks, index[None], np.where(observed, y, self._some_target), observed)

    def _finish(self, tasks: Array, index: Array, y: Array, filled: Array | None) -> _Rectangle:
        sample_weight = None if filled is None else filled.astype(float)
        if self.rows.sample_weight is not None:
            sample_weight = self.rows.sample_weight[index] * (
                1.0 if sample_weight is None else sample_weight
            )
        offset = self.scaling.offset(None if self.rows.offset is None else self.rows.offset[index])
        columns = {name: values[index] for name, values in self.rows.columns.items()}
        columns = with_task_numbers(columns, tasks[:, None])
        return _Rectangle(tasks, index, y / self.scaling.y_scale, sample_weight, offset, columns)

    def _design(self, rectangle: _Rectangle, keep: bool) -> Array:
        """Return the standardised columns of a rectangle, of shape (k or 1, D, n)."""
        key = (*rectangle.index.shape, int(rectangle.index[0, 0]))
        if key in self._designs:
            return self._designs[key]
        X, scaling, index = self.rows.X, self.scaling, rectangle.index
        if is_sparse := sparse.issparse(X):
            X, index = X[index.ravel()].toarray(), np.arange(index.size).reshape(index.shape)
        design = np.empty((len(index), scaling.n_weights, index.shape[1]))
        standardised(X, index, scaling.origin * scaling.intercept, scaling.factor, design)
        if self._centres is not None:
            design -= self._centres[rectangle.tasks, :, None]
        if keep and not is_sparse:
            self._designs[key] = design
        return design

    @cached_property
    def _some_target(self) -> float:
        return float(np.nanmin(self.rows.y))

    def evidence_for_each(
        self, function: RowFunction, posteriors: Sequence[WeightMoments | None]
    ) -> list[RowSums]:
        """Sum the rows' quadratics about each posterior. None stands for weights of zero."""
        return [self._sums(function, posterior) for posterior in posteriors]

    def _sums(self, function: RowFunction, posterior: WeightMoments | None) -> RowSums:
        moments = None if posterior is None else (posterior.mean, posterior.covariance)
        size = self.scaling.n_weights + 1
        matrix = np.zeros((self.rows.n_tasks, size, size))

        def work(number: int) -> tuple[Array | None, Array]:
            part = self._rectangle(number, keep=moments is not None)
            design = self._design(part, keep=moments is not None)
            if moments is None:
                mean = variance = np.zeros(1)
            else:
                mean, variance = np.empty((2, *part.y.shape))
                row_moments(design, part.tasks, *moments, mean, variance)
            terms = function(part.y, mean + part.offset, variance, part.columns)
            share = 1.0 if part.sample_weight is None else part.sample_weight
            tasks, summed = part.tasks, matrix
            if self._is_cut:  # Where several rectangles add to one task, they must do so in turn.
                tasks, summed = np.arange(len(tasks)), np.empty((len(tasks), size, size))
            sum_quadratics(design, *terms[:3], mean, variance, share, tasks, summed)
            totals = summed_in_rectangle(terms.statistics, share, part.y.shape)
            return summed if self._is_cut else None, totals

        by_rectangle = []
        results = map_blocks(work, range(len(self._batches)))
        for part, (summed, totals) in zip(self._batches, results, strict=True):
            by_rectangle.append(totals)
            if summed is not None and (part.tasks[1:] == part.tasks[:-1]).any():
                np.add.at(matrix, part.tasks, summed)
            elif summed is not None:
                matrix[part.tasks] += summed
        statistics = [
            np.bincount(self._tasks, each, len(matrix)) for each in np.hstack(by_rectangle)
        ]
        return RowSums(WeightEvidence(matrix), np.array(statistics).reshape(-1, len(matrix)))
