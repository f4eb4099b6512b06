"""Situations whose alternatives are classes, with weights laid out as in ``ClassScaling``."""

from dataclasses import dataclass

import numpy as np

from latentmtl._numerics.batches import batches
from latentmtl._numerics.linalg import outer, transpose
from latentmtl._numerics.threads import BLOCK_SIZE
from latentmtl._rows.class_scaling import ClassScaling
from latentmtl._rows.rows import Rows
from latentmtl._tables.situations import (
    SituationBlock,
    covariance_root,
    from_reference,
    padded_weights,
)
from latentmtl._typing import Array


@dataclass(frozen=True)
class ClassBlock:
    """A ``SituationBlock`` that holds one standardised row for all of a situation's classes.

    The first class is every row's reference, so the contrasts are taken once for each task.
    """

    tasks: Array
    sample_weight: Array
    observation: Array  # (k, n)
    taken: Array  # (k, n, C - 1)
    design: Array  # (k, n, P) for P weights in each class

    @property
    def offset(self) -> Array:
        return np.zeros(self.taken.shape)

    @property
    def places(self) -> Array:
        n_classes = self.taken.shape[-1] + 1
        return self.observation[..., None] * n_classes + np.arange(n_classes)

    @property
    def _has_few_weights(self) -> bool:
        """Whether a row's products of two columns are fewer than of a column and two classes."""
        return bool(self.design.shape[-1] <= self.taken.shape[-1] ** 2)

    def utilities(self, mean: Array, covariance: Array) -> tuple[Array, Array]:
        (k, n, width), size = self.design.shape, self.taken.shape[-1]
        # With both classes on the last axes, the loops over them are long ones.
        pairs = covariance.reshape(k, width, size + 1, width, size + 1).swapaxes(2, 3)
        pairs = pairs[..., 1:, :] - pairs[..., :1, :]
        pairs = pairs[..., 1:] - pairs[..., :1]
        if self._has_few_weights:
            among = outer(self.design, self.design).reshape(k, n, -1) @ pairs.reshape(
                k, -1, size**2
            )
        else:
            half = (self.design @ pairs.reshape(k, width, -1)).reshape(k, n, width, -1)
            among = self.design[:, :, None] @ half
        by_class = mean.reshape(k, width, -1)
        root = covariance_root(among.reshape(k, n, size, size))
        return self.design @ (by_class[..., 1:] - by_class[..., :1]), root

    def in_weights(self, curvature: Array, slope: Array) -> tuple[Array, Array]:
        (k, n, width), size = self.design.shape, self.taken.shape[-1]
        weighted, flat = self.design * self.sample_weight[..., None], curvature.reshape(k, n, -1)
        if self._has_few_weights:
            pairs = transpose(outer(weighted, self.design).reshape(k, n, -1)) @ flat
        else:
            pairs = transpose(weighted) @ outer(self.design, flat).reshape(k, n, -1)
        contrast = from_reference(size + 1)
        pairs = contrast.T @ pairs.reshape(k, width, width, size, size) @ contrast
        slope = (transpose(weighted) @ slope @ contrast).reshape(k, -1)
        return pairs.swapaxes(2, 3).reshape(k, slope.shape[1], -1), slope


def class_orders(n_classes: int) -> Array:
    """Return a matrix whose row c holds c, and then the other classes in their order."""
    return np.argsort(1 - np.eye(n_classes), kind="stable").astype(np.int16)


def class_blocks(rows: Rows, scaling: ClassScaling) -> list[SituationBlock]:
    """Lay out the observations."""
    (long, row), n_classes = rows.by_observation(), scaling.n_classes
    task, n_columns = long.observations()[1], scaling.of_one_class.n_weights
    width = n_classes**2 + n_columns * min(n_columns, n_classes**2)
    result: list[SituationBlock] = []
    for batch in batches(task, rows.n_tasks, width, max(1, BLOCK_SIZE // width)):
        design = scaling.of_one_class.design(rows.X[row[batch.index].ravel()])
        block = ClassBlock(
            batch.tasks,
            padded_weights(batch, long, batch.index),
            batch.index,
            long.y[batch.index][..., None] == np.arange(1, n_classes),
            design.reshape(*batch.index.shape, design.shape[1]),
        )
        result.append(block)
    return result
