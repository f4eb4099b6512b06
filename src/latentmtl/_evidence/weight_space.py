"""Evidence as one small matrix over the weights for each task, and sums for any effects."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from latentmtl._evidence.layout import NO_EFFECTS, Layout, Pair, Places
from latentmtl._numerics.linalg import mirror, sandwich
from latentmtl._numerics.products import At, add_product, product
from latentmtl._typing import Array


@dataclass(frozen=True)
class WeightEvidence:
    """The log-likelihood ``-scale * v'Qv / 2 + constant`` of each task, with ``v = [theta, 1]``.

    So ``Q = [[A, -b], [-b', -2c]]``. Keeping the scale apart lets a change of noise reuse Q.

    With effects, v goes on with the coefficients of the levels that the task meets. ``matrix`` is
    then the corner of Q that holds where they are all zero, and ``sums`` has the rest by cell.
    """

    matrix: Array  # (K, D + 1, D + 1)
    scale: Array | float = 1.0
    constant: Array | float = 0.0
    layout: Layout = NO_EFFECTS
    sums: dict[Pair, Array] = field(default_factory=dict)  # (cells, first width, second width)

    @property
    def values(self) -> Array:
        if not self.sums:
            return self.matrix.reshape(-1)
        return np.concatenate([each.ravel() for each in (self.matrix, *self.sums.values())])

    @property
    def digest(self) -> Array:
        """The trace of each A, and then each corner. Neither depends on the columns' order."""
        return np.concatenate(
            [np.einsum("kii->k", self.matrix[:, :-1, :-1]), self.matrix[:, -1, -1]]
        )

    @cached_property
    def magnitude(self) -> float:
        return float(np.abs(self.scale * self.matrix[:, -1, -1]).sum())

    @property
    def task_scale(self) -> Array:
        """The scale of each task, of shape (K,)."""
        return np.full(len(self.matrix), self.scale)

    @property
    def curvature(self) -> Array:
        """Minus the Hessian of each task's log-likelihood in its weights."""
        return self.matrix[:, :-1, :-1] * self.task_scale[:, None, None]

    def with_values(self, values: Array) -> "WeightEvidence":
        sums, start = {}, self.matrix.size
        for pair, old in self.sums.items():
            sums[pair], start = (
                values[start : start + old.size].reshape(old.shape),
                start + old.size,
            )
        matrix = values[: self.matrix.size].reshape(self.matrix.shape)
        return WeightEvidence(matrix, layout=self.layout, sums=sums)

    def to_keep(self) -> "WeightEvidence":
        sums = {pair: own.copy() for pair, own in self.sums.items()}
        return replace(self, matrix=mirror(self.matrix.copy()), sums=sums)

    def rescaled(self, scale: Array | float, constant: Array) -> "WeightEvidence":
        return WeightEvidence(self.matrix, scale, constant, self.layout, self.sums)

    def take(self, index: Array) -> "WeightEvidence":
        matrix = self.matrix[index]
        matrix[index < 0] = 0.0
        return WeightEvidence(matrix)

    def overwritten(self, index: Array, new: "WeightEvidence", total: int) -> "WeightEvidence":
        matrix = np.empty((total, *self.matrix.shape[1:]))
        matrix[: len(self.matrix)], matrix[index] = self.matrix, new.matrix
        return WeightEvidence(matrix)

    def __add__(self, other: "WeightEvidence") -> "WeightEvidence":
        sums = {pair: own + other.sums[pair] for pair, own in self.sums.items()}
        return WeightEvidence(self.matrix + other.matrix, layout=self.layout, sums=sums)

    def weighted(self, share: Array) -> "WeightEvidence":
        """Multiply each task's entries by its share, and by its scale, which becomes one."""
        factor, cells = (share * self.task_scale)[:, None, None], self.layout.cells
        sums = {pair: own * factor[cells[pair].task] for pair, own in self.sums.items()}
        return WeightEvidence(self.matrix * factor, layout=self.layout, sums=sums)

    def substituted(self, change: Array) -> "WeightEvidence":
        """Return it over other weights. ``change`` takes their ``[weights, 1]`` to ours."""
        sums = {(a, b): own if a else change.T @ own for (a, b), own in self.sums.items()}
        return replace(self, matrix=mirror(sandwich(self.matrix, change)), sums=sums)

    def moved_to(self, layout: Layout, places: Places) -> "WeightEvidence":
        """Return the same evidence in a layout that holds its own, with zeros elsewhere."""
        matrix = np.zeros((layout.n_tasks, *self.matrix.shape[1:]))
        matrix[places.tasks], sums = self.matrix, {}
        for pair, own in self.sums.items():
            sums[pair] = np.zeros((len(layout.cells[pair].task), *own.shape[1:]))
            sums[pair][places.cells[pair]] = own
        return WeightEvidence(matrix, layout=layout, sums=sums)

    def given(self, coefficients: Sequence[Array]) -> "WeightEvidence":
        """Return the evidence about the weights, were the coefficients known to be these."""
        if not self.sums:
            return self
        shift, squares = np.zeros((*self.matrix.shape[:2], 1)), np.zeros((len(self.matrix), 1, 1))
        for (a, b), sums in self.sums.items():
            cells = self.layout.cells[a, b]
            second = At(coefficients[b - 1][..., None], cells.second)
            if a == 0:
                add_product(At(shift, cells.task), sums, second)
            else:
                first = At(coefficients[a - 1][:, None], cells.first)
                add_product(At(squares, cells.task), first, product(sums, second), 1 + (a != b))
        matrix = self.matrix.copy()
        shift[:, -1] += shift[:, -1] + squares[:, 0]  # The corner is in the row and in the column.
        matrix[:, -1] = matrix[:, :, -1] = shift[..., 0] + self.matrix[:, -1]
        return WeightEvidence(matrix, self.scale, self.constant)

    def crossed_with(self, changes: Sequence[Array], count: int) -> Array:
        """Return what changes in the blocks, (L, W, count), take from the weights' gradients."""
        total = np.zeros((len(self.matrix), self.matrix.shape[1] - 1, count))
        for b, own in enumerate(changes, 1):
            cells, sums = self.layout.cells[0, b], self.sums[0, b][:, :-1]
            add_product(At(total, cells.task), sums, At(own, cells.second), self.of_cells(0, b))
        return total

    def of_cells(self, a: int, b: int, share: Array | float = 1.0) -> Array | float:
        """Return the scale in each cell of two groupings, times a share of its task."""
        scale: Any = self.scale * share
        return (
            scale[self.layout.cells[a, b].task] if np.size(scale) > 1 else np.asarray(scale).item()
        )

    def traces(self, covariances: dict[Pair, Array]) -> Array:
        """Sum, within each task, the cells' entries of Q times the covariances at their places."""
        total = np.zeros((len(self.matrix), 1, 1))
        for (a, b), covariance in covariances.items():
            flat = covariance.reshape(len(covariance), -1, 1)
            sums = self.sums[a, b].reshape(len(flat), 1, -1)[..., : flat.shape[1]]
            add_product(At(total, self.layout.cells[a, b].task), sums, flat, 1 + (a != b))
        return total.ravel()
