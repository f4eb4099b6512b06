"""Deviances of targets whose variance is a power of their mean."""

import numpy as np
from scipy.special import xlogy

from latentmtl._typing import Array


def deviance(y: Array, mean: Array, power: float) -> Array:
    """Return each row's Tweedie deviance: 0 is the squared error, 1 Poisson's and 2 the gamma's."""
    if power == 0:
        return (y - mean) ** 2
    if power == 1:
        return 2 * (xlogy(y, y / mean) - y + mean)
    if power == 2:
        return 2 * (y / mean - 1 - np.log(y / mean))
    one, two = 1 - power, 2 - power
    return 2 * (y**two / (one * two) - y * mean**one / one + mean**two / two)


def explained_deviance(y: Array, predicted: Array, weight: Array | None, power: float) -> float:
    """Return D squared: the share explained of the deviance that one mean for all rows leaves."""
    if np.ptp(y) == 0:  # There is none to explain, as with R squared of a constant.
        return float(np.array_equal(y, predicted))
    left, at_first = (
        np.average(deviance(y, each, power), weights=weight)
        for each in (predicted, np.average(y, weights=weight))
    )
    return float(1 - left / at_first)
