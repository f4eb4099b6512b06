"""Tests and intervals that hold for a whole family of differences between means."""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import gammaln, log_ndtr, logsumexp, ndtr, softmax

from latentmtl._numerics.solvers import invert_cdf
from latentmtl._report.wald_tests import Estimates
from latentmtl._typing import Array

ADJUSTMENTS = ("tukey", "holm", "bonferroni", "sidak", "none")
_WIDEST_RANGE = 50.0
"""Normal variables lie so far apart with a probability near the least float."""


def adjusted(found: Estimates, n_means: int, adjust: str, coverage: float) -> tuple[Array, Array]:
    """Return the p-values of one family of estimable differences, and their intervals' reach."""
    plain, count = found.p_values(), len(found.estimate)
    if adjust == "none" or n_means == 2 or not count:
        return plain, found.reach(coverage)
    if adjust == "sidak":
        with np.errstate(divide="ignore"):
            return -np.expm1(count * np.log1p(-plain)), found.reach(coverage ** (1 / count))
    if adjust == "tukey":  # Its family has every pair, estimable or not.
        count = n_means * (n_means - 1) // 2
    widest = found.reach(1 - (1 - coverage) / count)
    if adjust == "bonferroni":
        return np.minimum(count * plain, 1.0), widest
    if adjust == "holm":  # It has no intervals of its own.
        order = np.argsort(plain)
        rising = np.maximum.accumulate(plain[order] * np.arange(count, 0, -1))
        return np.minimum(rising, 1.0)[np.argsort(order)], widest

    unit, is_finite = found.std / np.sqrt(2), np.isfinite(widest)

    def cdf(ranges: Array, index: Array) -> Array:
        return 1 - range_tail(ranges, n_means, found.df[is_finite][index])

    low, high = (each[is_finite] / unit[is_finite] for each in (found.reach(coverage), widest))
    widest[is_finite] = invert_cdf(cdf, coverage, low, high, is_discrete=False) * unit[is_finite]
    return range_tail(np.abs(found.estimate) / unit, n_means, found.df), widest


def range_tail(ranges: Array, n_means: int, df: Array) -> Array:
    """Return the upper tail of the studentised range.

    SciPy's takes a good part of a second for each quantile, and every pair has its own ``df``.
    This averages the tail of the normal range over the logarithm u of the estimated deviation,
    whose density is proportional to ``exp(df * (u - exp(2 u) / 2))``.
    """
    df, steps = np.minimum(df, 1e7)[:, None], np.linspace(-5, 3, 161)
    # The nodes lie about the integrand's peak, and thin out in its tails.
    centre, width = -0.5 * np.log1p(ranges[:, None] ** 2 / (2 * df)), 1 / np.sqrt(df)
    u = centre + width * np.sinh(steps)
    constant = np.log(2) + df / 2 * np.log(df / 2) - gammaln(df / 2)
    shares = np.log(width * np.cosh(steps) * (steps[1] - steps[0]))
    of_range = _log_normal_tail(n_means)(np.minimum(ranges[:, None] * np.exp(u), _WIDEST_RANGE))
    terms = constant + df * (u - np.exp(2 * u) / 2) + shares + of_range
    return np.minimum(np.exp(logsumexp(terms, axis=1)), 1.0)


@cache
def _log_normal_tail(n_means: int) -> Callable[[Array], Array]:
    """Interpolate the log-probability that standard normal variables span more than a width."""
    widths, largest = np.linspace(0, _WIDEST_RANGE, 501), np.linspace(-8, 33, 411)[:, None]
    log_density = (n_means - 1) * log_ndtr(largest) - largest**2 / 2
    # Given the largest, each other one lies below it by more than the width with this chance.
    below = np.minimum(ndtr(largest - widths) / ndtr(largest), 1 - 1e-16)
    some_below = -np.expm1((n_means - 1) * np.log1p(-below))
    return CubicSpline(widths, np.log((softmax(log_density) * some_below).sum(0)))
