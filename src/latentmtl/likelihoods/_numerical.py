"""What a likelihood inherits if it does not do better: differences, quadrature and inversion."""

from collections.abc import Callable
from itertools import combinations_with_replacement
from typing import TYPE_CHECKING, Any

import numpy as np

from latentmtl._numerics.solvers import invert_cdf
from latentmtl._typing import Array
from latentmtl.likelihoods._predictor import NODE_SHARES, NODES, Predictor, averaged_cdf

if TYPE_CHECKING:
    from latentmtl.likelihoods._target_model import TargetModel

_STEP = 1e-4
_LEAST_CURVATURE = 1e-9


def differentiate(
    function: Callable[[Array], Array], point: Array, unit: float
) -> tuple[Array, Array, Array]:
    """Return a function's value, slope and minus its second derivative, entry by entry."""
    step = _STEP * unit
    below, value, above = function(point - step), function(point), function(point + step)
    return value, (above - below) / (2 * step), (2 * value - above - below) / step**2


def average_over_normal(
    log_density: Callable[[Array], tuple[Array, Array, Array]], mean: Array, variance: Array
) -> tuple[Array, Array, Array]:
    """Return the expected log-likelihood by quadrature, with the slopes of that same sum."""
    deviation = np.sqrt(variance)
    sums: list[Any] = [0.0] * 4
    for node, share in zip(NODES, NODE_SHARES, strict=True):
        value, slope, curvature = log_density(mean + node * deviation)
        for i, term in enumerate((value, slope, curvature, node * slope)):
            sums[i] = sums[i] + share * term
    value, slope, at_nodes, slope_in_deviation = sums
    # The two curvatures agree but for the quadrature's error. The second is lost to rounding
    # where the predictor is all but known.
    is_narrow = variance * np.abs(at_nodes) < 1e-8
    curvature = np.where(is_narrow, at_nodes, -slope_in_deviation / np.maximum(deviation, 1e-150))
    return value, slope, np.maximum(curvature, _LEAST_CURVATURE)


def gradient_and_curvature(function: Callable[[Array], Array], point: Array) -> list[Array]:
    """Return the entries of a function's gradient, then those of minus its Hessian, row by row."""
    size, steps = len(point), _STEP * np.eye(len(point))
    value = function(point)
    above, below = ([function(point + sign * step) for step in steps] for sign in (1, -1))
    bends = [2 * value - up - down for up, down in zip(above, below, strict=True)]
    curvature = {}
    for i, j in combinations_with_replacement(range(size), 2):
        bend = bends[i]
        if i != j:
            both = steps[i] + steps[j]
            along_both = 2 * value - function(point + both) - function(point - both)
            bend = (along_both - bends[i] - bends[j]) / 2
        curvature[i, j] = curvature[j, i] = bend / _STEP**2
    gradient = [(up - down) / (2 * _STEP) for up, down in zip(above, below, strict=True)]
    return gradient + [curvature[i, j] for i in range(size) for j in range(size)]


def cantelli_limits(
    likelihood: "TargetModel", predictor: Predictor, level: float
) -> tuple[Array, Array]:
    """Return flat arrays between which a new target's quantile lies, by Cantelli's inequality."""
    mean, variance = (part.ravel() for part in likelihood.predictive_moments(predictor))
    low = mean - np.sqrt(variance * (1 - level) / level)
    high = mean + np.sqrt(variance * level / (1 - level))
    low = np.maximum(low, 0.0) if likelihood.non_negative else low
    if likelihood.is_discrete:  # Beyond 2**52 floats skip whole numbers.
        return np.floor(np.minimum(low, 2.0**52)) - 1, np.ceil(np.minimum(high, 2.0**52))
    return low, high


def mixture_quantile(likelihood: "TargetModel", predictor: Predictor, level: float) -> Array:
    """Average the likelihood's distribution function over the predictor, and invert it."""
    shape = predictor.mean.shape[1:]
    columns = {name: np.broadcast_to(v, shape).ravel() for name, v in likelihood.columns_.items()}

    def cdf(y: Array, points: Array, rows: Array) -> Array:
        bound = likelihood.with_columns({name: v[rows] for name, v in columns.items()})
        return bound.cdf(y, points)

    total = likelihood.predictive_moments(predictor)[1]
    noise = likelihood.predictive_moments(Predictor.known(predictor.moments()[0]))[1]
    averaged = averaged_cdf(predictor, cdf, np.sqrt(total / np.maximum(noise, 1e-100)))
    limits = cantelli_limits(likelihood, predictor, level)
    return invert_cdf(averaged, level, *limits, likelihood.is_discrete).reshape(shape)
