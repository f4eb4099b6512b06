"""Rows that have effects, summed by cell.

Every linear predictor is ``eta = sum_a z_a' v_a`` over the sides a, where v_0 is its task's weights
and v_b the coefficients of its level in block b. An observation stands in the evidence as a
quadratic ``-eta'H eta / 2 + h'eta + c`` in its predictors. So the sums for the sides a and b are
those of ``H_ij z_ai z_bj'`` over the pairs i, j of predictors within an observation.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from latentmtl._evidence.interface import RowFunction, RowSums, row_quadratics, with_task_numbers
from latentmtl._evidence.layout import (
    EACH_WITH_ITSELF,
    Layout,
    Places,
    RowPairs,
    lay_out,
    summed_products,
)
from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._numerics.linalg import apply, dot, sandwich
from latentmtl._numerics.threads import blocks
from latentmtl._rows.rows import Rows
from latentmtl._rows.scaling import Scaling
from latentmtl._solvers.widened import WidenedPosterior
from latentmtl._tables.predictors import OnePredictor
from latentmtl._tables.situations import covariance_root, from_reference, situation_quadratics
from latentmtl._tables.statistics import summed_by_task
from latentmtl._typing import Array


@dataclass(frozen=True)
class PlacedRows:
    """The linear predictors of rows in long form, and where each lies in a layout."""

    rows: Rows
    designs: list[Array]  # of each block, with a row for each predictor
    situations: list[Array]  # from ``OnePredictor.situations``
    pairs: RowPairs  # situation by situation, and row by row within each
    layout: Layout
    places: Places

    @classmethod
    def of(cls, rows: Rows, predictors: OnePredictor) -> Self:
        """Lay the rows out on their own."""
        task, blocks = predictors.by_predictor(rows.observations()[1], rows.blocks)
        situations, pairs = predictors.situations(rows), EACH_WITH_ITSELF
        if predictors.has_situations:
            both = [np.broadcast_arrays(own[:, :, None], own[:, None]) for own in situations]
            first, second = np.hstack(
                [np.zeros((2, 0), int), *(np.reshape(b, (2, -1)) for b in both)]
            )
            pairs = first, second
        layout, places = lay_out(blocks, task, rows.n_tasks, pairs, predictors.copies)
        return cls(rows, [block.design for block in blocks], situations, pairs, layout, places)

    def moved_to(self, layout: Layout, places: Places) -> Self:
        """Place the rows in a layout that holds their own."""
        return replace(self, layout=layout, places=self.places.within(places))


class _Quadratics(NamedTuple):
    curvature: Array  # H, for each pair
    shift: Array  # h, for each predictor
    constant: Array  # c, in the first predictor of each observation
    statistics: Any = ()  # already summed within the tasks


class JointTable:
    """``centres``, of shape (K, D), is subtracted from each task's design."""

    def __init__(
        self, placed: PlacedRows, counts: Array, scaling: Scaling, centres: Array | None = None
    ) -> None:
        self.counts, self.scaling = counts, scaling
        self._placed, self._centres, self._task = placed, centres, placed.places.tasks

    @cached_property
    def _designs(self) -> list[Array]:
        """The columns of each side."""
        design = self.scaling.design(self._placed.rows.X)
        if self._centres is not None:
            design -= self._centres[self._task]
        return [design, *self._placed.designs]

    def evidence_for_each(self, function: RowFunction, posteriors: Sequence[Any]) -> list[RowSums]:
        """Sum the rows' quadratics about each posterior. None stands for a predictor of zero."""
        has_one = self._placed.pairs is EACH_WITH_ITSELF
        quadratics = self._of_rows if has_one else self._of_situations
        return [self._sums(quadratics(function, *self._moments(each))) for each in posteriors]

    def _moments(self, posterior: WidenedPosterior | None) -> tuple[Array, Array]:
        """Return each predictor's mean, and for the pairs a half of their covariance.

        The half of (i, j) and that of (j, i) add up to the whole.
        """
        designs, task, (i, j) = self._designs, self._task, self._placed.pairs
        if posterior is None:
            return np.zeros(len(task)), np.zeros(len(task[i]))
        mean, half = dot(designs[0], posterior.mean[task]), np.zeros(len(task[i]))
        with_weights = 0.5 * _times_own(posterior.covariance, task, designs[0])
        for (a, b), covariance in posterior.cell_covariances.items():
            cell = self._placed.places.cells[a, b]
            if a == 0:
                level = self._placed.layout.cells[a, b].second[cell]
                mean += dot(designs[b], posterior.coefficients[b - 1][level])
            if not covariance.any():  # The factorisation has cut this link.
                continue
            if a == 0:
                with_weights += _times_own(covariance, cell, designs[b])
            else:
                between = dot(designs[a][i], _times_own(covariance, cell, designs[b][j]))
                half += 0.5 * between if a == b else between
        if isinstance(i, slice) or isinstance(j, slice):
            return mean, half + dot(designs[0], with_weights)
        for some in blocks(len(half), designs[0].shape[1]):
            half[some] += dot(designs[0][i[some]], with_weights[j[some]])
        return mean, half

    def _of_rows(self, function: RowFunction, mean: Array, half: Array) -> _Quadratics:
        rows, variance = self._placed.rows, np.maximum(2 * half, 0.0)
        y, offset = rows.y / self.scaling.y_scale, self.scaling.offset(rows.offset)
        terms = function(y, mean + offset, variance, with_task_numbers(rows.columns, self._task))
        share = np.ones(len(y)) if rows.sample_weight is None else rows.sample_weight
        statistics = summed_by_task(
            terms.statistics, share, self._task, self._placed.layout.n_tasks
        )
        return _Quadratics(*row_quadratics(terms, mean, variance, share), statistics)

    def _of_situations(self, function: RowFunction, mean: Array, half: Array) -> _Quadratics:
        rows, result = self._placed.rows, _Quadratics(0 * half, 0 * mean, 0 * mean)
        offset = np.zeros(len(mean)) if rows.offset is None else rows.offset
        share = np.ones(len(rows.y)) if rows.sample_weight is None else rows.sample_weight
        share, pairs = share.repeat(len(mean) // len(share)), slice(0, 0)
        for members in self._placed.situations:
            count, size = members.shape
            pairs, contrast = slice(pairs.stop, pairs.stop + count * size**2), from_reference(size)
            own = half[pairs].reshape(count, size, size)
            root = covariance_root(sandwich(own + own.swapaxes(1, 2), contrast.T))
            utilities, offsets = mean[members] @ contrast.T, offset[members] @ contrast.T
            curvature, shift, result.constant[members[:, 0]] = situation_quadratics(
                function, utilities, root, offsets, share[members[:, 0]]
            )
            result.curvature[pairs] = sandwich(curvature, contrast).ravel()
            result.shift[members] = shift @ contrast
        return result

    def _sums(self, quadratics: _Quadratics) -> RowSums:
        curvature, shift, constant, statistics = quadratics
        task, layout, designs = self._task, self._placed.layout, self._designs
        i, j = self._placed.pairs
        # All of an observation's predictors have one task, so its side is summed over i first.
        if isinstance(i, slice):
            weighted = curvature[:, None] * designs[0]
        else:
            weighted = sparse.csr_array((curvature, (j, i)), (len(task),) * 2) @ designs[0]
        weighted = np.column_stack([weighted, -shift])
        matrix = np.empty((layout.n_tasks, weighted.shape[1], weighted.shape[1]))
        matrix[:, :, :-1] = summed_products(weighted, designs[0], task, layout.n_tasks)
        matrix[:, :-1, -1] = matrix[:, -1, :-1]
        matrix[:, -1, -1] = -2 * np.bincount(task, constant, layout.n_tasks)
        left, sums = [weighted, *(curvature[:, None] * each[i] for each in designs[1:])], {}
        for (a, b), cell in self._placed.places.cells.items():
            right = designs[b][j] if a else designs[b]
            sums[a, b] = summed_products(left[a], right, cell, len(layout.cells[a, b].task))
        evidence = WeightEvidence(matrix, layout=layout, sums=sums)
        return RowSums(evidence, np.reshape(statistics, (-1, layout.n_tasks)))


def _times_own(matrices: Array, cell: Array, vectors: Array) -> Array:
    """Multiply each vector by the matrix of its cell."""
    result = np.empty((len(cell), matrices.shape[1]))
    for block in blocks(len(cell), matrices[0].size):
        result[block] = apply(matrices.take(cell[block], axis=0), vectors[block])
    return result
