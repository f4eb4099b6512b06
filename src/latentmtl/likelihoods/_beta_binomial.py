"""The distribution function of successes in trials that share a chance with a beta distribution."""

import numpy as np
from scipy.special import betainc, expit, polygamma

from latentmtl._numerics.threads import blocks
from latentmtl._typing import Array

_GRID = np.arange(-12.0, 12.1, 0.6)
"""In standard deviations of a beta variable's log-odds, whose tails are exponential."""


def beta_binomial_cdf(y: Array, trials: Array, chance: Array, correlation: Array | float) -> Array:
    """Return the probability of up to y successes, given the mean chance.

    It is ``P(B > p)``, for the chance p and ``B ~ Beta(y + 1, trials - y)``. The quadrature runs
    over the one whose log-odds are narrower.
    """
    y, trials, chance, size = np.broadcast_arrays(np.floor(y), trials, chance, 1 / correlation - 1)
    of_count = np.maximum([y + 1, trials - y], 1.0).reshape(2, -1)
    of_chance = np.maximum([size * chance, size * (1 - chance)], 1e-100).reshape(2, -1)
    is_count = (1 / of_count).sum(0) < (1 / of_chance).sum(0)
    narrow, wide = np.where(is_count, [of_count, of_chance], [of_chance, of_count])[..., None]
    below = np.empty(y.size)  # The chance that the wide one lies below the narrow one.
    for at in blocks(y.size, len(_GRID)):
        a, b = narrow[:, at]
        odds = np.log(a / b) + _GRID * np.sqrt(polygamma(1, a) + polygamma(1, b))
        density = a * odds - (a + b) * np.logaddexp(0.0, odds)
        density = np.exp(density - density.max(1, keepdims=True))
        below[at] = (density * betainc(*wide[:, at], expit(odds))).sum(1) / density.sum(1)
    result = np.where(is_count, below, 1 - below).reshape(y.shape)
    return np.where(y >= trials, 1.0, np.where(y < 0, 0.0, result))
