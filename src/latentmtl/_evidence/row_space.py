"""Evidence for wide data: a quadratic for each row, and no matrix over the weights."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from latentmtl._evidence.layout import NO_EFFECTS
from latentmtl._evidence.wide_rows import WideRows
from latentmtl._numerics.linalg import mirror
from latentmtl._typing import Array


def over_weights(rows: WideRows, weighted: list[Array], shift: Array, constant: Array) -> Array:
    """Return ``[[X'B, -X'h], [-h'X, -2c]]`` for each task, given each batch's B."""
    size = rows.scaling.n_weights + 1
    result = np.zeros((rows.n_tasks, size, size))
    for batch, design, own in zip(rows.batches, rows.designs(), weighted, strict=True):
        result[batch.tasks, :-1, :-1] = design.swapaxes(1, 2) @ own
    result[:, -1, :-1], result[:, -1, -1] = -rows.transpose_by_task(shift), -2 * constant
    return mirror(result)


@dataclass(frozen=True)
class RowEvidence:
    """The log-likelihood ``-w eta^2 / 2 + h eta + c`` of each row, and a constant per task."""

    rows: WideRows
    quadratics: Array  # (3, n_observations) w, h and c
    constant: Array | float = 0.0

    scale = 1.0  # A rescaling goes into the quadratics.
    layout = NO_EFFECTS

    @property
    def values(self) -> Array:
        return self.quadratics.reshape(-1)

    @property
    def digest(self) -> Array:
        return self.values

    @property
    def magnitude(self) -> float:
        return float(
            np.abs(self.quadratics[2]).sum() + (self.quadratics[1] ** 2 / self.quadratics[0]).sum()
        )

    @cached_property
    def matrix(self) -> Array:
        """The same evidence over the weights, laid out as in ``WeightEvidence``."""
        rows, (curvature, shift, constant) = self.rows, self.quadratics
        weighted = [
            x * curvature[b.index][..., None]
            for b, x in zip(rows.batches, rows.designs(), strict=True)
        ]
        return over_weights(rows, weighted, shift, self.constant + rows.sum_by_task(constant))

    def with_values(self, values: Array) -> "RowEvidence":
        quadratics = values.reshape(self.quadratics.shape).copy()
        quadratics[0] = np.maximum(quadratics[0], 1e-12)
        return RowEvidence(self.rows, quadratics)

    def to_keep(self) -> "RowEvidence":
        return RowEvidence(self.rows, self.quadratics.copy(), self.constant)

    def rescaled(self, scale: Array | float, constant: Array) -> "RowEvidence":
        by_observation = np.full(self.rows.n_tasks, scale)[self.rows.task]
        return RowEvidence(self.rows, self.quadratics * by_observation, constant)

    def take(self, index: Array) -> "RowEvidence":
        rows, kept = self.rows.take(index)
        return RowEvidence(rows, self.quadratics[:, kept])

    def overwritten(self, index: Array, new: "RowEvidence", total: int) -> "RowEvidence":
        kept, fresh = np.full((2, total), -1)
        kept[: self.rows.n_tasks] = np.arange(self.rows.n_tasks)
        kept[index], fresh[index] = -1, np.arange(len(index))
        return self.take(kept) + new.take(fresh)

    def __add__(self, other: "RowEvidence") -> "RowEvidence":
        return RowEvidence(
            self.rows.joined(other.rows), np.hstack([self.quadratics, other.quadratics])
        )
