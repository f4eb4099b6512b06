"""Normal distributions over the tasks' weights, and the linear predictors that they give."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from latentmtl._numerics.linalg import COPIED_ENTRIES, apply, dot, members, outer
from latentmtl._numerics.threads import blocks
from latentmtl._rows.scaling import Scaling
from latentmtl._typing import Array, Matrix


class WeightMoments(Protocol):
    """The moments of each task's weights."""

    @property
    def mean(self) -> Array:
        """Of shape (K, D)."""

    @property
    def covariance(self) -> Array:
        """Of shape (K, D, D)."""


@dataclass(frozen=True)
class NormalWeights:
    """A posterior that is nothing but its ``WeightMoments``."""

    mean: Array
    covariance: Array


def predictor_moments(
    weights: Array, covariance: Array, scaling: Scaling, X: Matrix, task: Array | None
) -> tuple[Array, Array]:
    """Return the mean and variance of ``design @ weights``, in each row's task or in all."""
    n_tasks, size = weights.shape
    shape = (X.shape[0], n_tasks) if task is None else (X.shape[0],)
    mean, variance = np.empty(shape), np.empty(shape)
    is_large = task is not None and size * size >= COPIED_ENTRIES
    for block in blocks(X.shape[0], size if is_large else size * size):
        design = scaling.design(X[block])
        if task is None:
            mean[block] = design @ weights.T
            products = outer(design, design).reshape(len(design), -1)
            variance[block] = products @ covariance.reshape(n_tasks, -1).T
        elif is_large:
            mean[block] = dot(design, weights[task[block]])
            for own, rows in members(task[block]):
                variance[block][rows] = dot(design[rows], design[rows] @ covariance[own])
        else:
            mean[block] = dot(design, weights[task[block]])
            variance[block] = dot(design, apply(covariance[task[block]], design))
    return mean, np.maximum(variance, 0.0)
