"""Draws of s from the tasks' posteriors."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from latentmtl._evidence.latent import LatentPosterior
from latentmtl._typing import Array

LatentSampler: TypeAlias = Callable[[Array, Array, np.random.Generator], Array]
"""See ``Prior.sampler``."""


def in_branch(values: Array, branch: Array) -> Array:
    """Pick from values laid out like a posterior's ``mean`` those of each task and draw."""
    task = np.arange(values.shape[1])[:, None]
    return values[0, task] if len(values) == 1 else values[branch, task]


def symmetric_root(covariance: Array) -> Array:
    """Return the root under which the same noise gives similar covariances similar draws."""
    values, vectors = np.linalg.eigh(covariance)
    return vectors * np.sqrt(np.maximum(values, 0.0))[..., None, :] @ vectors.swapaxes(-1, -2)


def times_each(matrices: Array, branch: Array, vectors: Array) -> Array:
    """Multiply vectors, (K, H, S), by the matrix of their task and branch."""
    if len(matrices) == 1:
        return matrices[0] @ vectors
    return np.einsum("kshl,kls->khs", in_branch(matrices, branch), vectors)


def independent_sampler(posterior: LatentPosterior) -> LatentSampler:
    """Draw each task's s on its own."""
    root = symmetric_root(posterior.covariance)

    def draw(branch: Array, shift: Array, rng: np.random.Generator) -> Array:
        result = times_each(root, branch, rng.standard_normal(shift.shape))
        result += times_each(posterior.covariance, branch, shift)
        return result + in_branch(posterior.mean, branch).swapaxes(1, 2)

    return draw
