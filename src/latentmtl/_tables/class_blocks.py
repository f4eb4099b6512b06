"""Situations whose alternatives are classes, with weights laid out as in ``ClassScaling``."""

from dataclasses import dataclass

import numpy as np

from latentmtl._numerics.batches import batches
from latentmtl._numerics.compiled import twin
from latentmtl._numerics.linalg import outer, transpose
from latentmtl._numerics.threads import BLOCK_SIZE
from latentmtl._rows.class_scaling import ClassScaling
from latentmtl._rows.rows import Rows
from latentmtl._tables.situations import (
    SituationBlock,
    covariance_root,
    padded_weights,
)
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

    @property
    def _has_few_weights(self) -> bool:
        """Whether a row's products of two columns are fewer than of a column and two classes."""
        return bool(self.design.shape[-1] <= self.classes.shape[-1] ** 2)

    def utilities(self, mean: Array, covariance: Array) -> tuple[Array, Array]:
        (k, n, width), size = self.design.shape, self.classes.shape[-1]
        # With both classes on the last axes, the loops over them are long ones.
        pairs = covariance.reshape(k, width, size, width, size).swapaxes(2, 3)
        if self._has_few_weights:
            products = outer(self.design, self.design).reshape(k, n, -1)
            among = products @ pairs.reshape(k, -1, size * size)
        else:
            half = (self.design @ pairs.reshape(k, width, -1)).reshape(k, n, width, -1)
            among = self.design[:, :, None] @ half
        of_others = np.empty((k * n, size - 1, size - 1))
        from_references(among.reshape(-1, size, size), self.classes[..., 0].ravel(), of_others)
        level = np.take_along_axis(self.design @ mean.reshape(k, width, size), self.classes, -1)
        root = covariance_root(of_others).reshape(k, n, size - 1, -1)
        return level[..., 1:] - level[..., :1], root

    def in_weights(self, curvature: Array, slope: Array) -> tuple[Array, Array]:
        (k, n, width), size = self.design.shape, self.classes.shape[-1]
        among, by_class = np.empty((k * n, size, size)), np.empty(self.classes.shape)
        to_classes(curvature.reshape(k * n, size - 1, -1), self.classes[..., 0].ravel(), among)
        of_reference = slope @ np.full((size - 1, 1), -1.0)
        np.put_along_axis(by_class, self.classes, np.concatenate([of_reference, slope], -1), -1)
        weighted, flat = self.design * self.sample_weight[..., None], among.reshape(k, n, -1)
        if self._has_few_weights:
            pairs = transpose(outer(weighted, self.design).reshape(k, n, -1)) @ flat
        else:
            pairs = transpose(weighted) @ outer(self.design, flat).reshape(k, n, -1)
        pairs = pairs.reshape(k, width, width, size, size).swapaxes(2, 3)
        return pairs.reshape(k, width * size, -1), (transpose(weighted) @ by_class).reshape(k, -1)


@twin(lambda covariance: True)
def from_references(covariance: Array, reference: Array, out: Array) -> None:
    """Take each row's covariance among all classes to that of the others, less its reference."""
    contrasts = _contrasts(covariance.shape[1], reference)
    np.matmul(contrasts @ covariance, transpose(contrasts), out=out)


@twin(lambda curvature: True)
def to_classes(curvature: Array, reference: Array, out: Array) -> None:
    """Take each row's curvature in those differences to that in the utilities of all classes."""
    contrasts = _contrasts(out.shape[1], reference)
    np.matmul(transpose(contrasts) @ curvature, contrasts, out=out)


def _contrasts(n_classes: int, reference: Array) -> Array:
    """Return the matrices, (n, C - 1, C), that measure classes from each row's reference."""
    indicators = np.eye(n_classes)[class_orders(n_classes)[reference]]
    return indicators[:, 1:] - indicators[:, :1]


def class_orders(n_classes: int) -> Array:
    """Return a matrix whose row c holds c, and then the other classes in their order."""
    return np.argsort(1 - np.eye(n_classes), kind="stable").astype(np.int16)


def class_blocks(rows: Rows, scaling: ClassScaling) -> list[SituationBlock]:
    """Lay out the observations. The class in y is each one's reference."""
    (long, row), n_classes = rows.by_observation(), scaling.n_classes
    task, n_columns = long.observations()[1], scaling.of_one_class.n_weights
    width = n_classes**2 + n_columns * min(n_columns, n_classes**2)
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
