"""Situations whose alternatives are classes, with weights laid out as in ``ClassScaling``."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from latentmtl._numerics.batches import batches
from latentmtl._numerics.linalg import apply, outer, transpose
from latentmtl._numerics.threads import BLOCK_SIZE
from latentmtl._rows.class_scaling import ClassScaling
from latentmtl._rows.rows import Rows
from latentmtl._tables.situations import SituationBlock, covariance_root, padded_weights
from latentmtl._typing import Array


@dataclass(frozen=True)
class ClassBlock:
    """A ``SituationBlock`` that holds one standardised row for all of a situation's classes."""

    tasks: Array
    sample_weight: Array
    observation: Array  # (k, n)
    classes: Array  # (k, n, C) with the reference first
    design: Array  # (k, n, P) for P weights in each class

    @property
    def offset(self) -> Array:
        return np.zeros(self.classes[..., 1:].shape)

    @property
    def places(self) -> Array:
        return self.observation[..., None] * self.classes.shape[-1] + self.classes

    @cached_property
    def _contrasts(self) -> Array:
        """Return the matrices, (k, n, C - 1, C), that measure classes from the reference."""
        indicators = np.eye(self.classes.shape[-1])[self.classes]
        return indicators[..., 1:, :] - indicators[..., :1, :]

    def utilities_at(self, weights: Array) -> Array:
        k, _, width = self.design.shape
        by_class = self.design @ weights.reshape(k, width, -1)
        return self._contrasts @ by_class.reshape(*self.classes.shape, -1)

    def utilities(self, mean: Array, covariance: Array) -> tuple[Array, Array]:
        (k, n, width), n_classes = self.design.shape, self.classes.shape[-1]
        # With both classes on the last axis, the loops over them are long ones.
        by_weights = covariance.reshape(k, width, n_classes, width, n_classes).swapaxes(2, 3)
        half = (self.design @ by_weights.reshape(k, width, -1)).reshape(k, n, width, -1)
        among = (self.design[:, :, None] @ half).reshape(k, n, n_classes, n_classes)
        contrasts = self._contrasts
        root = covariance_root(contrasts @ among @ transpose(contrasts))
        return self.utilities_at(mean[..., None])[..., 0], root

    def in_weights(self, curvature: Array, shift: Array) -> tuple[Array, Array]:
        (k, n, width), contrasts = self.design.shape, self._contrasts
        back, columns, n_classes = transpose(contrasts), transpose(self.design), contrasts.shape[-1]
        among = (back @ curvature @ contrasts).reshape(k, n, -1)
        by_weights = columns @ outer(self.design, among).reshape(k, n, -1)
        precision = by_weights.reshape(k, width, width, n_classes, n_classes).swapaxes(2, 3)
        linear = (columns @ apply(back, shift)).reshape(k, -1)
        return precision.reshape(k, linear.shape[1], linear.shape[1]), linear


def class_orders(n_classes: int) -> Array:
    """Return a matrix whose row c holds c, and then the other classes in their order."""
    return np.argsort(1 - np.eye(n_classes), kind="stable").astype(np.int16)


def class_blocks(rows: Rows, scaling: ClassScaling) -> list[SituationBlock]:
    """Lay out the observations. The class in y is each one's reference."""
    (long, row), n_classes = rows.by_observation(), scaling.n_classes
    task, width = long.observations()[1], n_classes * scaling.n_weights
    orders = class_orders(n_classes)
    result: list[SituationBlock] = []
    for batch in batches(task, rows.n_tasks, width, max(1, BLOCK_SIZE // width)):
        design = scaling.of_one_class.design(rows.X[row[batch.index].ravel()])
        block = ClassBlock(
            batch.tasks,
            padded_weights(batch, long, batch.index),
            batch.index,
            orders[long.y[batch.index].astype(np.intp)],
            design.reshape(*batch.index.shape, design.shape[1]),
        )
        result.append(block)
    return result
