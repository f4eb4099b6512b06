"""What a likelihood inherits if it does not do better: differences and quadrature."""

from collections.abc import Callable
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from latentmtl._typing import Array
from latentmtl.likelihoods._predictor import NODE_SHARES, NODES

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
    second_differences = [2 * value - up - down for up, down in zip(above, below, strict=True)]
    curvature = {}
    for i, j in combinations_with_replacement(range(size), 2):
        difference = second_differences[i]
        if i != j:
            both = steps[i] + steps[j]
            along_both = 2 * value - function(point + both) - function(point - both)
            difference = (along_both - second_differences[i] - second_differences[j]) / 2
        curvature[i, j] = curvature[j, i] = difference / _STEP**2
    gradient = [(up - down) / (2 * _STEP) for up, down in zip(above, below, strict=True)]
    return gradient + [curvature[i, j] for i in range(size) for j in range(size)]
