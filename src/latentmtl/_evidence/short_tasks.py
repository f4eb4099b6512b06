"""Evidence for narrow data whose tasks have fewer rows than weights: a quadratic for each row.

It is the same evidence as ``WeightEvidence``, in fewer numbers. The iterations use those, and the
matrices over the weights are formed only for what asks for them.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from latentmtl._evidence.layout import NO_EFFECTS
from latentmtl._evidence.row_kernels import sum_quadratics
from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._numerics.threads import run_blocks
from latentmtl._typing import Array

_FARTHEST_PEAK = 1e6
"""Of a row's quadratic, in standardised units. With a slope and next to no curvature, as an outlier
or an extrapolation may have, its square would swamp the digits of the bound."""


def _floored(curvature: Array, shift: Array) -> Array:
    return np.maximum(curvature, np.abs(shift) * (1 / _FARTHEST_PEAK) + 1e-30)


class Rectangle(NamedTuple):
    """k tasks by n rows, which lie at ``places`` among all rows."""

    tasks: Array
    design: Array  # (k, D, n)
    places: slice

    def of(self, values: Array) -> Array:
        """View its share of an array that has all rows on the first axis, as (k, n, ...)."""
        return values[self.places].reshape(*self.design.shape[::2], *values.shape[1:])


@dataclass(frozen=True, eq=False)
class ShortRows:
    """Standardised rows in rectangles. Padding counts as rows, of no weight."""

    rectangles: list[Rectangle]
    task: Array  # of each row
    n_tasks: int
    n_weights: int

    def sum_by_task(self, values: Array) -> Array:
        """Sum a value for each row within each task."""
        return np.bincount(self.task, values, self.n_tasks)


@dataclass(frozen=True)
class ShortEvidence:
    """The log-likelihood ``-w eta^2 / 2 + h eta + c`` of each row, and a constant per task."""

    rows: ShortRows
    quadratics: Array  # (3, n_rows) w, h and c
    constant: Array | float = 0.0

    scale = 1.0  # A rescaling goes into the quadratics.
    layout = NO_EFFECTS

    @property
    def values(self) -> Array:
        return self.quadratics.reshape(-1)

    @property
    def digest(self) -> Array:
        """Each task's total curvature, and then its total constant."""
        return np.concatenate([self.rows.sum_by_task(each) for each in self.quadratics[::2]])

    @cached_property
    def as_squares(self) -> tuple[Array, Array]:
        """Each row's scale and target in ``-(scale eta - target)^2 / 2``."""
        scale = np.sqrt(_floored(*self.quadratics[:2]))
        return scale, self.quadratics[1] / scale

    @cached_property
    def peak(self) -> Array:
        """Each task's log-likelihood where those squares are zero."""
        rest = self.quadratics[2] + 0.5 * self.as_squares[1] ** 2
        return self.constant + self.rows.sum_by_task(rest)

    @property
    def magnitude(self) -> float:
        target = self.as_squares[1]
        return float(np.abs(self.quadratics[2]).sum() + target @ target)

    @cached_property
    def summed(self) -> WeightEvidence:
        """The same evidence as a matrix over the weights for each task."""
        size, zero = self.rows.n_weights + 1, np.zeros(1)
        matrix = np.zeros((self.rows.n_tasks, size, size))

        def work(part: Rectangle) -> None:
            curvature, shift, constant = map(part.of, self.quadratics)
            terms = constant, shift, curvature, zero, zero
            sum_quadratics(part.design, *terms, 1.0, part.tasks, matrix)

        run_blocks(work, self.rows.rectangles)
        return WeightEvidence(matrix, constant=self.constant)

    @property
    def matrix(self) -> Array:
        """As in ``WeightEvidence``."""
        return self.summed.matrix

    @property
    def curvature(self) -> Array:
        """Minus the Hessian of each task's log-likelihood in its weights."""
        return self.summed.curvature

    def with_values(self, values: Array) -> "ShortEvidence":
        quadratics = values.reshape(3, -1).copy()
        quadratics[0] = _floored(*quadratics[:2])
        return ShortEvidence(self.rows, quadratics)

    def rescaled(self, scale: Array | float, constant: Array) -> "ShortEvidence":
        by_row: Any = scale[self.rows.task] if isinstance(scale, np.ndarray) else scale
        return ShortEvidence(self.rows, self.quadratics * by_row, constant)

    def to_keep(self) -> WeightEvidence:
        return self.summed

    def take(self, index: Array) -> WeightEvidence:
        return self.summed.take(index)

    def given(self, coefficients: Any) -> WeightEvidence:
        """As in ``WeightEvidence``. Short tasks have no effects."""
        return self.summed
