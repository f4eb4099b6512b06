"""Situations whose alternatives are rows of X, in any order and of any number."""

from dataclasses import dataclass

import numpy as np

from latentmtl._evidence.rows import Rows
from latentmtl._evidence.scaling import Scaling
from latentmtl._evidence.situations import SituationBlock, covariance_root, padded_weights
from latentmtl._evidence.wide_rows import dense
from latentmtl._numerics.batches import batches
from latentmtl._numerics.linalg import square_root
from latentmtl._numerics.threads import BLOCK_SIZE
from latentmtl._typing import Array


@dataclass(frozen=True)
class ChoiceBlock:
    """A ``SituationBlock`` that holds each alternative's attributes, less the reference's."""

    tasks: Array
    sample_weight: Array
    offset: Array
    places: Array  # rows of X
    design: Array  # (k, n, m, D)

    def utilities_at(self, weights: Array) -> Array:
        stacked = self.design.reshape(len(self.tasks), -1, self.design.shape[-1])
        return (stacked @ weights).reshape(*self.design.shape[:-1], -1)

    def utilities(self, mean: Array, covariance: Array) -> tuple[Array, Array]:
        n_others, n_weights = self.design.shape[-2:]
        if n_others > n_weights:  # The weights then span fewer dimensions than the utilities.
            root = self.utilities_at(square_root(covariance))
        else:
            root = covariance_root(self.utilities_at(covariance) @ self.design.swapaxes(-1, -2))
        return self.utilities_at(mean[..., None])[..., 0], root

    def in_weights(self, curvature: Array, shift: Array) -> tuple[Array, Array]:
        n_tasks, n_weights = len(self.tasks), self.design.shape[-1]
        stacked = self.design.reshape(n_tasks, -1, n_weights)
        bent = (curvature @ self.design).reshape(stacked.shape)
        return stacked.swapaxes(1, 2) @ bent, (shift.reshape(n_tasks, 1, -1) @ stacked)[:, 0]


def choice_blocks(rows: Rows, situation: Array, scaling: Scaling) -> list[SituationBlock]:
    """Lay out the situations that offer a choice. A row whose y is 1 is its situation's reference.

    ``situation`` tells each row's situation from all others, those of other tasks included.
    """
    X, offset = dense(rows.X), np.zeros(len(rows.y)) if rows.offset is None else rows.offset
    # Fixed draws treat the alternatives by their position, so put them in an order of their own.
    key = offset + X @ (scaling.factor * np.cos(1.0 + np.arange(X.shape[1])))
    order = np.lexsort((key, -rows.y, situation))
    starts = np.flatnonzero(np.r_[True, np.diff(situation[order]) != 0])
    sizes, task = np.diff(np.r_[starts, len(order)]), rows.observations()[1]

    result: list[SituationBlock] = []
    for size in np.unique(sizes[sizes > 1]).tolist():
        members = order[starts[sizes == size, None] + np.arange(size)]
        width = size * max(size, X.shape[1])
        for batch in batches(task[members[:, 0]], rows.n_tasks, width, max(1, BLOCK_SIZE // width)):
            places = members[batch.index]
            reference, others = places[..., :1], places[..., 1:]
            block = ChoiceBlock(
                batch.tasks,
                padded_weights(batch, rows, places[..., 0]),
                offset[others] - offset[reference],
                places,
                (X[others] - X[reference]) * scaling.factor,
            )
            result.append(block)
    return result
