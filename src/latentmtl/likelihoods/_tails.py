"""The log-probability that a target lies at or beyond a limit, from any distribution function.

``side`` is 1 where the target is at least y, and -1 where it is at most y. The likelihood's columns
hold one value for each entry of the flat arrays.
"""

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood

_RULES = [
    (1e-3, hermegauss(3)),
    (0.15, hermegauss(5)),
    (0.7, hermegauss(9)),
    (4.0, hermegauss(20)),
    (np.inf, hermegauss(48)),
]
"""Gauss-Hermite rules, and up to which variance of the predictor, over the noise's, each serves."""
_LEAST_SPREAD = 1e-5
"""The least such variance at which differences between the nodes outweigh their rounding."""
_LOG_PRECISE, _LOG_LOST = np.log(1e-6), np.log(1e-10)
"""Between these, a tail that is one minus a distribution function runs out of digits."""


def of_rows(likelihood: Likelihood, rows: Array, shape: tuple[int, ...]) -> Likelihood:
    """Keep the columns' entries at some flat places among those of this shape."""
    columns = likelihood.columns_.items()
    return likelihood.with_columns({k: np.broadcast_to(v, shape).flat[rows] for k, v in columns})


def log_tail(likelihood: Likelihood, y: Array, side: Array, predictor: Array) -> Array:
    """Return it at known predictors, which may have a further first axis."""
    is_upper, edge = side > 0, y
    if likelihood.is_discrete:
        y = np.where(is_upper, np.ceil(y), np.floor(y))
        edge = np.maximum(y - is_upper, 0.0)
    below = likelihood.cdf(edge, predictor)
    result = np.log(np.maximum(np.where(is_upper, 1 - below, below), 1e-300))
    if likelihood.non_negative:
        result[..., is_upper & (y <= 0)] = 0.0
    if len(far := np.flatnonzero(result < _LOG_PRECISE)):
        y, side = (np.broadcast_to(each, result.shape).flat[far] for each in (y, side))
        own = _far_tail(of_rows(likelihood, far, result.shape), y, side, predictor.flat[far])
        share = np.clip((result.flat[far] - _LOG_LOST) / (_LOG_PRECISE - _LOG_LOST), 0.0, 1.0)
        result.flat[far] = own + share**2 * (3 - 2 * share) * (result.flat[far] - own)
    return result


def _far_tail(likelihood: Likelihood, y: Array, side: Array, predictor: Array) -> Array:
    """Sum the geometric series that has the density's value and decay at y."""
    step = np.ones(len(y))
    if not likelihood.is_discrete:
        step = 1e-5 * (y if likelihood.non_negative else likelihood._spread) * step
    beyond = y + side * step
    is_last = likelihood.non_negative & (beyond < 0)
    with np.errstate(all="ignore"):  # The next value may be one that cannot occur.
        here = likelihood.log_probability(y, predictor)
        decay = likelihood.log_probability(np.where(is_last, y, beyond), predictor) - here
    decay = np.where(is_last | np.isnan(decay), -np.inf, np.minimum(decay, -1e-12))
    return here + np.log(step) - np.log(-np.expm1(decay))


def expected_log_tail(
    likelihood: Likelihood, y: Array, side: Array, mean: Array, variance: Array, precision: Array
) -> Array:
    """Average it over a normal predictor. Returns the value, slope and curvature as three rows.

    ``precision`` is what an uncensored row would say of its predictor. By Stein's identity, the
    slope of ``E[f]`` is ``E[z f] / sd`` and its curvature ``E[(1 - z^2) f] / sd^2``.
    """
    spread = np.maximum(variance * precision, _LEAST_SPREAD)
    result, least = np.full((3, len(y)), np.nan), 0.0
    for most, (nodes, shares) in _RULES:
        if len(rows := np.flatnonzero((least <= spread) & (spread < most))):
            deviation = np.sqrt(spread[rows] / precision[rows])
            points = mean[rows] + nodes[:, None] * deviation
            values = log_tail(of_rows(likelihood, rows, y.shape), y[rows], side[rows], points)
            sums = shares / shares.sum() * np.array([nodes**0, nodes, 1 - nodes**2]) @ values
            result[:, rows] = sums / deviation ** np.arange(3)[:, None]
        least = most
    result[0] += 0.5 * result[2] * (spread / precision - variance)
    return result
