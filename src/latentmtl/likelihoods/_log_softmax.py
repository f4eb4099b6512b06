"""Averages of the softmax over normal utilities, by fixed draws.

Utilities are measured from a reference alternative, whose own is zero. The m others have a mean,
of shape (..., m), and a root of their covariance, (..., m, r).
"""

import math

import numpy as np

from latentmtl._numerics.compiled import MAX_ORDER, twin
from latentmtl._numerics.linalg import diagonal
from latentmtl._numerics.normal_draws import fitted_draws, sobol_draws
from latentmtl._numerics.threads import blocks
from latentmtl._typing import Array

_DRAWS_TO_FIT, _DRAWS_TO_PREDICT = 32, 512


def expected_log_softmax(mean: Array, root: Array) -> tuple[Array, Array, Array]:
    """Average the reference's log-probability, its gradient and minus its Hessian."""
    draws, size = fitted_draws(root.shape[-1], _DRAWS_TO_FIT), mean.shape[-1]
    count = math.prod(mean.shape[:-1])
    flat = mean.reshape(count, size), root.reshape(count, size, len(draws))
    value, shares = np.empty(count), np.empty((count, size))
    curvature = np.empty((count, size, size))
    softmax_terms(*flat, draws[:, : draws.shape[1] // 2], value, shares, curvature)
    return (
        value.reshape(mean.shape[:-1]),
        -shares.reshape(mean.shape),
        curvature.reshape(*mean.shape, size),
    )


@twin(lambda mean: mean.shape[1] <= MAX_ORDER)
def softmax_terms(
    mean: Array, root: Array, half: Array, value: Array, shares: Array, curvature: Array
) -> None:
    """Average over the draws in ``half`` and their mirror images. ``shares`` is minus the slope."""
    draws, stacked = _below_ones(np.hstack([half, -half])), _stacked(mean, root)
    average = np.full(draws.shape[1], 1 / draws.shape[1])
    for block in blocks(len(mean), 2 * mean.shape[1] * len(average)):
        log_reference, others = _softmax(stacked[:, block], draws)
        value[block], shares[block] = log_reference @ average, (others @ average).T
        np.matmul(others.swapaxes(0, 1), (others * -average).transpose(1, 2, 0), curvature[block])
    diagonal(curvature)[:] += shares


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
