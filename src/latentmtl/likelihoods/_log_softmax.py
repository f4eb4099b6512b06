"""Averages of the softmax over normal utilities, by fixed draws.

Utilities are measured from a reference alternative, whose own is zero. The m others have a mean,
of shape (..., m), and a root of their covariance, (..., m, r).
"""

import numpy as np

from latentmtl._numerics.linalg import diagonal
from latentmtl._numerics.normal_draws import fitted_draws, sobol_draws
from latentmtl._numerics.threads import blocks
from latentmtl._typing import Array

_DRAWS_TO_FIT, _DRAWS_TO_PREDICT = 32, 512


def expected_log_softmax(mean: Array, root: Array) -> tuple[Array, Array, Array]:
    """Average the reference's log-probability, its gradient and minus its Hessian."""
    draws = _below_ones(fitted_draws(root.shape[-1], _DRAWS_TO_FIT))
    stacked, size = _stacked(mean, root), mean.shape[-1]
    count, average = stacked.shape[1], np.full(draws.shape[1], 1 / draws.shape[1])
    value, shares = np.empty(count), np.empty((count, size))
    curvature = np.empty((count, size, size))
    for block in blocks(count, 2 * size * len(average)):
        log_reference, others = _softmax(stacked[:, block], draws)
        value[block], shares[block] = log_reference @ average, (others @ average).T
        np.matmul(others.swapaxes(0, 1), (others * -average).transpose(1, 2, 0), curvature[block])
    diagonal(curvature)[:] += shares
    return (
        value.reshape(mean.shape[:-1]),
        -shares.reshape(mean.shape),
        curvature.reshape(*mean.shape, size),
    )


def mean_softmax(mean: Array, root: Array) -> Array:
    """Average every alternative's probability. The last axis has the reference's first."""
    draws = _below_ones(sobol_draws(root.shape[-1], _DRAWS_TO_PREDICT))
    stacked, size = _stacked(mean, root), mean.shape[-1]
    result = np.empty((stacked.shape[1], 1 + size))
    for block in blocks(len(result), 2 * size * draws.shape[1]):
        log_reference, others = _softmax(stacked[:, block], draws)
        result[block, 0], result[block, 1:] = np.exp(log_reference).mean(-1), others.mean(-1).T
    return result.reshape(*mean.shape[:-1], 1 + size)


def _below_ones(draws: Array) -> Array:
    """Return a row of ones, for the mean, above the draws."""
    return np.vstack([np.ones(draws.shape[1]), draws])


def _stacked(mean: Array, root: Array) -> Array:
    """Return the mean beside the root, with the alternatives first: (m, situations, 1 + r)."""
    both = np.concatenate([mean[..., None], root], axis=-1)
    return both.reshape(-1, *both.shape[-2:]).swapaxes(0, 1)


def _softmax(stacked: Array, draws: Array) -> tuple[Array, Array]:
    """Return the reference's log-probability at each draw, and the others' probabilities."""
    utilities = stacked @ draws  # (m, situations, draws)
    minus_largest = -utilities.max(0, initial=0.0)
    utilities += minus_largest
    others = np.exp(utilities, out=utilities)
    total = np.exp(minus_largest) + others.sum(0)
    others *= 1 / total
    return minus_largest - np.log(total), others
