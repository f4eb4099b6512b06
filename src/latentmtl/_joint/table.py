"""Rows that have effects, summed by cell."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from latentmtl._evidence.interface import RowFunction, RowSums, row_quadratics
from latentmtl._evidence.rows import Rows
from latentmtl._evidence.scaling import Scaling
from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._joint.evidence import JointEvidence
from latentmtl._joint.layout import Placement, summed_products
from latentmtl._joint.posterior import JointPosterior
from latentmtl._numerics.linalg import apply, dot
from latentmtl._numerics.threads import blocks
from latentmtl._typing import Array


class JointTable:
    """Rows in long form. ``centres``, of shape (K, D), is subtracted from each task's design."""

    def __init__(
        self, rows: Rows, scaling: Scaling, placement: Placement, centres: Array | None = None
    ) -> None:
        self.counts, self.scaling = rows.counts(), scaling
        self._rows, self._placement, self._centres = rows, placement, centres
        self._task = rows.observations()[1]

    @cached_property
    def _designs(self) -> list[Array]:
        """The columns of each side."""
        design = self.scaling.design(self._rows.X)
        if self._centres is not None:
            design -= self._centres[self._task]
        return [design, *(block.design for block in self._rows.blocks)]

    def evidence_for_each(
        self, function: RowFunction, posteriors: Sequence[JointPosterior | None]
    ) -> list[RowSums]:
        """Sum the rows' quadratics about each posterior. None stands for a predictor of zero."""
        return [self._sums(function, posterior) for posterior in posteriors]

    def _predictor(self, posterior: JointPosterior) -> tuple[Array, Array]:
        designs, task, cells = self._designs, self._task, self._placement.layout.cells
        mean = dot(designs[0], posterior.mean[task])
        variance = _bilinear(designs[0], posterior.covariance, task, designs[0])
        for (a, b), covariance in posterior.cell_covariances.items():
            cell = self._placement.of_rows[a, b]
            if a == 0:
                mean += dot(designs[b], posterior.coefficients[b - 1][cells[a, b].second[cell]])
            if covariance.any():
                variance += (1 + (a != b)) * _bilinear(designs[a], covariance, cell, designs[b])
        return mean, np.maximum(variance, 0.0)

    def _sums(self, function: RowFunction, posterior: JointPosterior | None) -> RowSums:
        rows, task, layout, designs = self._rows, self._task, self._placement.layout, self._designs
        zeros = np.zeros(len(task))
        mean, variance = (zeros, zeros) if posterior is None else self._predictor(posterior)
        y, offset = rows.y / self.scaling.y_scale, self.scaling.offset(rows.offset)
        terms = function(y, mean + offset, variance, rows.columns)
        curvature, shift, constant = row_quadratics(terms, mean, variance, rows.sample_weight)

        weighted = [each * (curvature + zeros)[:, None] for each in designs]
        weighted[0] = np.column_stack([weighted[0], -shift])
        matrix = np.empty((layout.n_tasks, weighted[0].shape[1], weighted[0].shape[1]))
        matrix[:, :, :-1] = summed_products(weighted[0], designs[0], task, layout.n_tasks)
        matrix[:, :-1, -1] = matrix[:, -1, :-1]
        matrix[:, -1, -1] = -2 * np.bincount(task, constant, layout.n_tasks)
        sums = {
            (a, b): summed_products(weighted[a], designs[b], cell, len(layout.cells[a, b].task))
            for (a, b), cell in self._placement.of_rows.items()
        }
        share = zeros + (1.0 if rows.sample_weight is None else rows.sample_weight)
        statistics = [np.bincount(task, each * share, layout.n_tasks) for each in terms.statistics]
        evidence: Any = JointEvidence(WeightEvidence(matrix), sums, layout)
        return RowSums(evidence, np.reshape(statistics, (-1, layout.n_tasks)))


def _bilinear(left: Array, matrices: Array, cell: Array, right: Array) -> Array:
    """Return ``left' matrix right`` for each row, with the matrix of its cell."""
    result = np.empty(len(cell))
    for block in blocks(len(cell), matrices[0].size):
        result[block] = dot(left[block], apply(matrices.take(cell[block], axis=0), right[block]))
    return result
