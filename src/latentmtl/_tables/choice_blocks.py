"""Situations whose alternatives are rows of X, in any order and of any number."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from latentmtl._numerics.batches import batches
from latentmtl._numerics.linalg import dense, square_root
from latentmtl._numerics.threads import BLOCK_SIZE
from latentmtl._rows.rows import Rows
from latentmtl._rows.scaling import Scaling
from latentmtl._tables.situations import SituationBlock, covariance_root, padded_weights
from latentmtl._typing import Array


@dataclass(frozen=True)
class ChoiceBlock:
    """A ``SituationBlock`` that holds each alternative's attributes, less the reference's."""

    tasks: Array
    sample_weight: Array
    offset: Array
    places: Array  # rows of X
    design: Array  # (k, n, m, D)

    def _utilities_at(self, weights: Array) -> Array:
        """Take S sets of weights, (k, D, S), to utilities, (k, n, m, S), without the offset."""
        stacked = self.design.reshape(len(self.tasks), -1, self.design.shape[-1])
        return (stacked @ weights).reshape(*self.design.shape[:-1], -1)

    def utilities(self, mean: Array, covariance: Array) -> tuple[Array, Array]:
        n_others, n_weights = self.design.shape[-2:]
        if n_others > n_weights:  # The weights then span fewer dimensions than the utilities.
            root = self._utilities_at(square_root(covariance))
        else:
            root = covariance_root(self._utilities_at(covariance) @ self.design.swapaxes(-1, -2))
        return self._utilities_at(mean[..., None])[..., 0], root

    def in_weights(self, curvature: Array, slope: Array) -> tuple[Array, Array]:
        n_tasks, n_weights = len(self.tasks), self.design.shape[-1]
        stacked = self.design.reshape(n_tasks, -1, n_weights)
        share = self.sample_weight[..., None]
        weighted = (curvature * share[..., None] @ self.design).reshape(stacked.shape)
        slope = (slope * share).reshape(n_tasks, 1, -1)
        return stacked.swapaxes(1, 2) @ weighted, (slope @ stacked)[:, 0]


def situations_by_size(situation: Array, y: Array, keys: Sequence[Array]) -> list[Array]:
    """Return the rows of the situations that offer a choice: an array (n, size) for each size.

    ``situation`` tells each row's situation from all others, those of other tasks included. A row
    whose y is 1 comes first, as the reference. Fixed draws treat the others by their position, so
    ``keys`` put them in an order of their own.
    """
    order = np.lexsort((*keys, -y, situation))
    starts = np.flatnonzero(np.r_[True, np.diff(situation[order]) != 0])
    sizes = np.diff(np.r_[starts, len(order)])
    return [
        order[starts[sizes == size, None] + np.arange(size)] for size in np.unique(sizes[sizes > 1])
    ]


def choice_blocks(rows: Rows, situation: Array, scaling: Scaling) -> list[SituationBlock]:
    """Lay out the situations that offer a choice."""
    X, offset = dense(rows.X), np.zeros(len(rows.y)) if rows.offset is None else rows.offset
    key = offset + X @ (scaling.factor * np.cos(1.0 + np.arange(X.shape[1])))
    task, result = rows.observations()[1], list[SituationBlock]()
    for members in situations_by_size(situation, rows.y, [key]):
        width = members.shape[1] * max(members.shape[1], X.shape[1])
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
