"""What the likelihoods of counts share."""

from collections.abc import Callable

import numpy as np

from latentmtl._typing import Array
from latentmtl.likelihoods._predictor import Predictor

_MAX_LOG_RATE = 200.0


def on_counts(function: Callable[[Array], Array], counts: Array) -> Array:
    """Apply a function entry by entry, by way of a table if the entries are small whole numbers.

    Parameters
    ----------
    function : callable
        Keeps its argument's shape, and may put further axes before it.
    counts : ndarray
        Numbers from 0 up.

    Returns
    -------
    ndarray
        The same as ``function(counts)``.
    """
    size = min(counts.max(initial=0.0), counts.size // 8)
    index = np.minimum(counts, size).astype(np.intp)
    result = function(np.arange(int(size) + 1.0)).take(index, axis=-1)
    if (is_missed := index != counts).any():
        result = np.asarray(result)
        result[..., is_missed] = function(counts[is_missed])
    return result


def rate_of(log_rate: Array) -> Array:
    """Return a rate whose square is finite and above zero."""
    return np.exp(np.clip(log_rate, -_MAX_LOG_RATE, _MAX_LOG_RATE))


def rate_moments(predictor: Predictor) -> tuple[Array, Array]:
    """Return the mean and variance of a rate whose logarithm is the predictor."""
    rates = rate_of(predictor.mean + 0.5 * predictor.variance)
    mean = predictor.average(rates)
    within = rates**2 * np.expm1(np.minimum(predictor.variance, _MAX_LOG_RATE))
    return mean, predictor.average(within + (rates - mean) ** 2)


def draw_counts(log_rate: Array, rng: np.random.Generator) -> Array:
    """Draw Poisson counts."""
    return rng.poisson(np.exp(np.minimum(log_rate, 25.0))).astype(float)
