"""The sum of a Poisson number of gamma amounts, whose density and distribution are series.

With the Tweedie power p, each amount has the shape ``alpha = (2 - p) / (p - 1)``. The density of
a sum y above zero is its saddlepoint exponent, ``exp(-deviance / (2 dispersion))``, times
``exp(R) / y``. R depends on the row only through ``t = log(y^(2 - p) / (dispersion (2 - p)))``,
the logarithm of the likeliest number of amounts (Dunn and Smyth, 2005). So one table serves all.
"""

from functools import lru_cache

import numpy as np
from scipy.interpolate import CubicHermiteSpline
from scipy.special import gammainc, gammaln, xlogy

from latentmtl._typing import Array

_GRID = np.linspace(-14.0, 6.0, 501)
"""Of t. Below it the series is its first term, and above it Stirling's formula holds."""
_OFFSETS = np.arange(-24, 25)
_STEP = 1e-4


@lru_cache(maxsize=16)
def _table(power: float) -> tuple[Array, Array]:
    """Return R and its slope on the grid."""
    alpha, likeliest = (2 - power) / (power - 1), np.exp(_GRID)[:, None]
    # The terms form a bell, so that every few of them give the sum as well as all do.
    stride = np.maximum(np.sqrt(likeliest / (1 + alpha)) // 1.4, 1).astype(np.intp)
    j = np.maximum(likeliest.astype(np.intp), 1 - _OFFSETS[0] * stride) + stride * _OFFSETS
    whole = np.arange(1.0, j.max() + 1)
    of_j = whole * alpha * np.log(alpha) - gammaln(whole + 1) - gammaln(whole * alpha)
    log_terms = (1 + alpha) * (j * _GRID[:, None] - likeliest) + of_j[j - 1]
    largest = log_terms.max(1)
    terms = np.exp(np.maximum(log_terms - largest[:, None], -40.0))
    total = terms.sum(1)
    slope = (1 + alpha) * ((terms * j).sum(1) / total - likeliest[:, 0])
    return largest + np.log(total * stride[:, 0]), slope


@lru_cache(maxsize=16)
def _spline(power: float, with_power: bool) -> CubicHermiteSpline:
    at = np.array(_table(power))[..., None]
    if with_power:
        below, above = (np.array(_table(power + step))[..., None] for step in (-_STEP, _STEP))
        slope, second = (above - below) / (2 * _STEP), (above + below - 2 * at) / _STEP**2
        at = np.concatenate([at, slope, second], axis=-1)
    return CubicHermiteSpline(_GRID, *at)


def remainder(t: Array, power: float) -> Array:
    """Return R."""
    inside = np.clip(t, _GRID[0], _GRID[-1])
    return _spline(power, False)(inside)[..., 0] + (t - inside) * _outer_slope(t, power)


def remainder_derivatives(t: Array, power: float) -> tuple[Array, ...]:
    """Return the derivatives of R in t, in t twice, in the power, in it twice, and in both."""
    inside, spline = np.clip(t, _GRID[0], _GRID[-1]), _spline(power, True)
    (_, in_p, in_pp), (in_t, in_tp, _) = (np.moveaxis(spline(inside, n), -1, 0) for n in (0, 1))
    in_p = in_p - np.minimum(t - inside, 0.0) / (power - 1) ** 2
    in_t = np.where(t == inside, in_t, _outer_slope(t, power))
    return in_t, _spline(power, False)(inside, 2)[..., 0], in_p, in_pp, in_tp


def _outer_slope(t: Array, power: float) -> Array:
    return np.where(t > 0, 0.5, 1 / (power - 1))


def compound_cdf(amount: Array, rate: Array, alpha: float) -> Array:
    """Return the probability that a Poisson number of standard gammas adds up to at most this."""
    shape = np.broadcast(amount, rate).shape
    amount, rate = (np.broadcast_to(each, shape).ravel() for each in (amount, rate))
    deviation, result = np.sqrt(rate), np.exp(-rate)
    stride = np.where(rate < 40, 1.0, np.maximum(deviation / np.sqrt(1 + alpha) // 1.2, 1.0))
    count, last = np.maximum(np.floor(rate - 6.5 * deviation), 1.0), rate + 6.5 * deviation + 6
    rows = np.flatnonzero(amount > 0)
    while len(rows):
        j, own = count[rows], rate[rows]
        chance = stride[rows] * np.exp(xlogy(j, own) - own - gammaln(j + 1))
        below = gammainc(j * alpha, amount[rows])
        result[rows] += chance * below
        count[rows] += stride[rows]
        is_open = (j < own) | (chance * below > 1e-12 * result[rows])
        rows = rows[is_open & (below > 1e-300) & (j < 2 * last[rows])]
    return np.minimum(result, 1.0).reshape(shape)
