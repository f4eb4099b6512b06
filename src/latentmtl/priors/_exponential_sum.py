"""Quadrature over a sum of independent exponential variables."""

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from latentmtl._numerics.threads import blocks
from latentmtl._typing import Array

_NODES, _NODE_WEIGHTS = hermegauss(12)
_MAX_STEPS, _TOLERANCE = 50, 1e-6


def exponential_sum_nodes(means: Array) -> tuple[Array, Array]:
    """Return probabilities and values, of shape (n_nodes, n_sums), that stand for each sum.

    ``means`` has a row for each sum. The values have exactly the sum's mean.
    """
    totals = means.sum(1)
    shares = np.where(totals[:, None] > 0, means, 1.0)
    shares /= shares.sum(1, keepdims=True)
    probabilities, values = np.empty((2, len(_NODES), len(means)))
    for block in blocks(len(means), len(_NODES) * means.shape[1]):
        probabilities[:, block], values[:, block] = _saddlepoint_nodes(shares[block].T[:, None])
    return probabilities, values * totals / (probabilities * values).sum(0)


def _saddlepoint_nodes(means: Array) -> tuple[Array, Array]:
    """Place nodes by the saddlepoint density, given means of shape (n_terms, 1, n_sums).

    Tilting the sum by ``exp(t * sum)`` turns each mean m into ``m / (1 - t m)``. The signed root
    of the tilt's deviance is nearly standard normal, so Gauss-Hermite nodes in it suit any number
    of terms. Newton's method finds each node's tilt, as the log of the largest mean's growth.
    """
    largest, nodes = means.max(0), _NODES[:, None]
    growth = nodes * largest / np.sqrt((means**2).sum(0))
    for _ in range(_MAX_STEPS):
        tilt = -np.expm1(-growth) / largest
        tilted = means / (1 - tilt * means)
        value, variance = tilted.sum(0), (tilted**2).sum(0)
        root = np.sign(tilt) * np.sqrt(2 * (tilt * value + np.log1p(-tilt * means).sum(0)))
        step = (nodes - root) * root * largest * np.exp(growth) / (tilt * variance)
        if np.abs(step).max() < _TOLERANCE:
            break
        growth += np.clip(step, -2.0, 2.0)
    # The second-order term of the density, from the tilted third and fourth cumulants.
    unit = tilted / np.sqrt(variance)
    squares = unit * unit
    correction = 1 + 0.75 * (squares * squares).sum(0) - (squares * unit).sum(0) ** 2 / 1.2
    weights = _NODE_WEIGHTS[:, None] * correction * root / (tilt * np.sqrt(variance))
    return weights / weights.sum(0), value
