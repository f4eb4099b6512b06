"""Situations whose alternatives are C classes, each with weights of its own on one row of X.

A task's weights lie in one vector, feature by feature: the C intercepts, then each class's weight
on the first feature, and so on. Adding the same to every class changes no probability. The prior
settles that part inside, and weights in the user's units sum to zero over the classes.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from latentmtl._evidence.rows import Rows
from latentmtl._evidence.scaling import Scaling
from latentmtl._evidence.situations import SituationBlock, covariance_root, padded_weights
from latentmtl._numerics.batches import batches
from latentmtl._numerics.linalg import apply, times, transpose
from latentmtl._numerics.threads import BLOCK_SIZE
from latentmtl._typing import Array


@dataclass(frozen=True)
class ClassScaling(Scaling):
    """Units in which ``origin`` and ``factor`` repeat each feature's for every class.

    In the user's units a model without intercepts has a single zero in their place, as any has.
    """

    n_classes: int

    @classmethod
    def of(cls, scaling: Scaling, n_classes: int) -> "ClassScaling":
        """Take units whose features are already repeated."""
        return cls(scaling.origin, scaling.factor, scaling.intercept, 0.0, 1.0, n_classes)

    @property
    def n_weights(self) -> int:
        return len(self.factor) + self.n_classes * self.intercept

    @cached_property
    def of_one_class(self) -> Scaling:
        """The units of the columns of X."""
        step = self.n_classes
        return Scaling(self.origin[::step], self.factor[::step], self.intercept, 0.0, 1.0)

    def directions(self, weights: Array) -> Array:
        lead = weights.shape[:-1]
        by_class = weights.reshape(*lead, self.of_one_class.n_weights, self.n_classes)
        by_class = by_class.swapaxes(-1, -2)
        centred = self.of_one_class.directions(by_class - by_class.mean(-2, keepdims=True))
        flat = centred.swapaxes(-1, -2).reshape(*lead, self.n_classes + len(self.factor))
        return flat if self.intercept else flat[..., self.n_classes - 1 :]

    def variances(self, covariance: Array) -> Array:
        change = self.directions(np.eye(self.n_weights))
        return np.einsum("kij,ij->kj", times(covariance, change), change)

    def independent_variances(self, variances: Array) -> Array:
        return variances @ self.directions(np.eye(self.n_weights)) ** 2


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
        half = self.design @ covariance.reshape(k, width, -1)
        among = self.design[:, :, None, None] @ half.reshape(k, n, n_classes, width, n_classes)
        contrasts = self._contrasts
        root = covariance_root(contrasts @ among[..., 0, :] @ transpose(contrasts))
        return self.utilities_at(mean[..., None])[..., 0], root

    def in_weights(self, curvature: Array, shift: Array) -> tuple[Array, Array]:
        (k, n, _), contrasts = self.design.shape, self._contrasts
        back, columns = transpose(contrasts), transpose(self.design)
        among = back @ curvature @ contrasts
        half = among[:, :, :, None, :] * self.design[:, :, None, :, None]  # (k, n, C, P, C)
        pulled = (columns @ apply(back, shift)).reshape(k, -1)
        precision = columns @ half.reshape(k, n, -1)
        return precision.reshape(k, pulled.shape[1], pulled.shape[1]), pulled


def class_blocks(rows: Rows, scaling: ClassScaling) -> list[SituationBlock]:
    """Lay out the observations. The class in y is each one's reference."""
    (long, row), n_classes = rows.by_observation(), scaling.n_classes
    task, width = long.observations()[1], n_classes * scaling.n_weights
    # Row c holds c, and then the other classes in their order.
    orders = np.argsort(1 - np.eye(n_classes), kind="stable").astype(np.int16)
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
