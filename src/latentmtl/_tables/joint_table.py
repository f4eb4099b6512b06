"""Rows that have effects, summed by cell.

Every linear predictor is ``eta = sum_a z_a' v_a`` over groupings a, where v_0 is its task's weights
and v_b the coefficients of its level in block b. An observation stands in the evidence as a
quadratic ``-eta'H eta / 2 + h'eta + c`` in its predictors. So the sums for groupings a and b are
those of ``H_ij z_ai z_bj'`` over the pairs i, j of predictors within an observation.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, cast

import numpy as np

from latentmtl._evidence.interface import RowFunction, RowSums, row_quadratics, with_task_numbers
from latentmtl._evidence.layout import (
    EACH_WITH_ITSELF,
    Layout,
    Pair,
    Places,
    lay_out,
)
from latentmtl._evidence.row_kernels import standardised
from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._numerics.linalg import dense, sandwich
from latentmtl._numerics.products import At, add_product, product
from latentmtl._numerics.threads import blocks
from latentmtl._rows.rows import Rows
from latentmtl._rows.scaling import Scaling
from latentmtl._solvers.widened import WidenedPosterior
from latentmtl._tables.predictors import OnePredictor
from latentmtl._tables.situations import covariance_root, from_reference, situation_quadratics
from latentmtl._tables.statistics import TaskTotals
from latentmtl._typing import Array


def _pairs_within(members: Array) -> Array:
    """Return all ordered pairs, as two rows: situation by situation, and row by row in each."""
    return np.reshape(np.broadcast_arrays(members[:, :, None], members[:, None]), (2, -1))


@dataclass(frozen=True)
class PlacedRows:
    """The linear predictors of rows in long form, and where each lies in a layout."""

    rows: Rows
    designs: list[Array]  # of each block, with a row for each predictor
    situations: list[Array]  # from ``OnePredictor.situations``
    layout: Layout
    places: Places

    @classmethod
    def of(cls, rows: Rows, predictors: OnePredictor) -> Self:
        """Lay the rows out on their own."""
        task, blocks = predictors.by_predictor(cast(Array, rows.task), rows.blocks)
        situations, pairs = predictors.situations(rows), EACH_WITH_ITSELF
        if predictors.has_situations:
            first, second = np.hstack([np.zeros((2, 0), int), *map(_pairs_within, situations)])
            pairs = first, second
        layout, places = lay_out(blocks, task, rows.n_tasks, pairs, predictors.copies)
        return cls(rows, [block.design for block in blocks], situations, layout, places)

    def moved_to(self, layout: Layout, places: Places) -> Self:
        """Place the rows in a layout that holds their own."""
        return replace(self, layout=layout, places=self.places.within(places))


class _Piece(NamedTuple):
    """Observations that are few enough for their arrays to stay in the cache."""

    members: Array | slice  # their predictors; those of situations have the shape (k, size)
    task: Array
    designs: list[
        Array
    ]  # by grouping, a column vector for each predictor; grouping 0 ends in a zero
    cells: dict[Pair, Array]  # of the predictors with grouping 0, and otherwise of the pairs
    first: Array | None = None  # with the next, each pair's places among the predictors
    second: Array | None = None


class _Quadratics(NamedTuple):
    curvature: Array  # H, for each pair
    shift: Array  # h, for each predictor
    constant: Array  # c, in the first predictor of each observation
    statistics: Sequence[Any] = ()
    share: Array | float = 1.0  # of each row in those


class JointTable:
    """``centres``, of shape (K, D), is subtracted from each task's design."""

    def __init__(
        self, placed: PlacedRows, counts: Array, scaling: Scaling, centres: Array | None = None
    ) -> None:
        self.counts, self.scaling = counts, scaling
        self._placed, self._centres = placed, centres
        # The floats that a predictor takes in a pass.
        self._width = 2 * (scaling.n_weights + sum(each.shape[1] for each in placed.designs))

    def evidence_for_each(self, function: RowFunction, posteriors: Sequence[Any]) -> list[RowSums]:
        """Sum the rows' quadratics about each posterior. None stands for a predictor of zero."""
        return [self._sums(function, each) for each in posteriors]

    def _pieces(self) -> Iterator[_Piece]:
        placed, start = self._placed, 0
        if not placed.situations:
            for rows in blocks(len(placed.places.tasks), self._width):
                yield self._piece(rows, rows, self._design(dense(placed.rows.X[rows])))
        for situations in placed.situations:
            size = situations.shape[1]
            for members in (
                situations[some] for some in blocks(len(situations), size * self._width)
            ):
                pairs = slice(start, start := start + members.size * size)
                first, second = _pairs_within(np.arange(members.size).reshape(members.shape))
                piece = self._piece(members.ravel(), pairs, self._of_alternatives[members.ravel()])
                yield piece._replace(members=members, first=first, second=second)

    def _design(self, X: Array) -> Array:
        """Standardise rows that have one predictor each, and add a column of zeros."""
        scaling, columns = self.scaling, np.zeros((1, self.scaling.n_weights + 1, len(X)))
        standardised(X, np.arange(len(X))[None], scaling.origin, scaling.factor, columns[:, :-1])
        return columns[0].T

    @cached_property
    def _of_alternatives(self) -> Array:
        return np.pad(self.scaling.design(self._placed.rows.X), ((0, 0), (0, 1)))

    def _piece(self, predictors: Array | slice, pairs: slice, design: Array) -> _Piece:
        places = self._placed.places
        task = places.tasks[predictors]
        if self._centres is not None:
            design[:, :-1] -= self._centres.take(task, axis=0)
        designs = [design, *(each[predictors] for each in self._placed.designs)]
        cells = {(a, b): own[pairs if a else predictors] for (a, b), own in places.cells.items()}
        return _Piece(predictors, task, [each[..., None] for each in designs], cells)

    def _moments(self, piece: _Piece, posterior: WidenedPosterior | None) -> tuple[Array, Array]:
        """Return each predictor's mean, and for the pairs a half of their covariance.

        The half of (i, j) and that of (j, i) add up to the whole.
        """
        _, task, columns, cells, first, second = piece
        half = np.zeros((len(task if first is None else first), 1, 1))
        if posterior is None:
            return np.zeros(len(task)), half.ravel()
        columns = [columns[0][:, :-1], *columns[1:]]
        mean = product(At(posterior.mean[:, None], task), columns[0])
        with_weights = product(At(posterior.covariance, task), columns[0], 0.5)
        for (a, b), covariance in posterior.cell_covariances.items():
            by_cell = At(covariance, cells[a, b])
            if a == 0:
                level = self._placed.layout.cells[a, b].second[cells[a, b]]
                add_product(mean, At(posterior.coefficients[b - 1][:, None], level), columns[b])
                add_product(with_weights, by_cell, columns[b])
            else:
                carried = product(by_cell, At(columns[b], second), 0.5 if a == b else 1.0)
                add_product(half, At(columns[a].swapaxes(1, 2), first), carried)
        add_product(half, At(columns[0].swapaxes(1, 2), first), At(with_weights, second))
        return mean.ravel(), half.ravel()

    def _of_rows(
        self, piece: _Piece, function: RowFunction, mean: Array, half: Array
    ) -> _Quadratics:
        rows, some, variance = self._placed.rows, piece.members, np.maximum(2 * half, 0.0)
        offset = self.scaling.offset(None if rows.offset is None else rows.offset[some])
        columns = with_task_numbers({name: v[some] for name, v in rows.columns.items()}, piece.task)
        terms = function(rows.y[some] / self.scaling.y_scale, mean + offset, variance, columns)
        share = None if rows.sample_weight is None else rows.sample_weight[some]
        curvature, shift, constant = row_quadratics(terms, mean, variance, share)
        curvature = np.broadcast_to(curvature, len(mean))
        return _Quadratics(
            curvature, shift, constant, terms.statistics, 1.0 if share is None else share
        )

    def _of_situations(
        self, piece: _Piece, function: RowFunction, mean: Array, half: Array
    ) -> _Quadratics:
        rows, members = self._placed.rows, cast(Array, piece.members)
        (count, size), copies = members.shape, len(self._placed.places.tasks) // len(rows.y)
        offset = np.zeros(members.shape) if rows.offset is None else rows.offset[members]
        weights = rows.sample_weight
        share = np.ones(count) if weights is None else weights[members[:, 0] // copies]
        contrast, own = from_reference(size), half.reshape(count, size, size)
        root = covariance_root(sandwich(own + own.swapaxes(1, 2), contrast.T))
        utilities, constant = mean.reshape(count, size) @ contrast.T, np.zeros((count, size))
        curvature, shift, constant[:, 0] = situation_quadratics(
            function, utilities, root, offset @ contrast.T, share
        )
        curvature, shift = sandwich(curvature, contrast), shift @ contrast
        return _Quadratics(curvature.ravel(), shift.ravel(), constant.ravel())

    def _sums(self, function: RowFunction, posterior: WidenedPosterior | None) -> RowSums:
        layout, size = self._placed.layout, self.scaling.n_weights + 1
        widths = [size, *(each.width for each in layout.levels)]
        sums = {
            (a, b): np.zeros((len(cells.task), widths[a], widths[b]))
            for (a, b), cells in layout.cells.items()
        }
        matrix = np.zeros((layout.n_tasks, size, size))
        constant, statistics = TaskTotals(layout.n_tasks), TaskTotals(layout.n_tasks)
        for piece in self._pieces():
            _, task, columns, cells, first, second = piece
            quadratics = self._of_rows if first is None else self._of_situations
            found = quadratics(piece, function, *self._moments(piece, posterior))
            rows = [each.swapaxes(1, 2) for each in columns]
            # An observation's predictors have one task, so grouping 0 is summed over i first.
            weighted = np.zeros(rows[0].shape)
            add_product(At(weighted, second), found.curvature[:, None, None], At(rows[0], first))
            weighted[:, 0, -1] = -found.shift
            add_product(At(matrix, task), columns[0], weighted)
            for (a, b), cell in cells.items():
                if a == 0:
                    add_product(At(sums[a, b], cell), weighted.swapaxes(1, 2), rows[b])
                else:
                    pair = At(columns[a], first), At(rows[b], second)
                    add_product(At(sums[a, b], cell), *pair, found.curvature)
            constant.add([found.constant], -2.0, task)
            statistics.add(found.statistics, found.share, task)
        matrix[:, -1, :-1], matrix[:, -1, -1] = matrix[:, :-1, -1], constant.result().sum(0)
        return RowSums(WeightEvidence(matrix, layout=layout, sums=sums), statistics.result())
