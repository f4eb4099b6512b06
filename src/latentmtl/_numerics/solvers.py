"""Solvers for small or batched problems, where SciPy's own would need a loop over tasks."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from latentmtl._typing import Array

DIFFERENCE = 1e-5
"""The step of a central difference."""
_MAX_ROOT_STEPS = 200
_LEAST_DAMPING = 1e-8


def conjugate_gradients(
    curvature: Callable[[Array], Array],
    gradient: Array,
    precondition: Callable[[Array], Array],
    max_steps: int,
    reduction: float,
    inner: Callable[[Array, Array], Array] = np.vdot,
) -> Array:
    """Approach the Newton step of a concave quadratic. Every iterate raises the quadratic.

    It stops once the squared residual has fallen to ``reduction`` times its first size. An
    ``inner`` product that sums over some axes only solves an independent problem for each entry
    of the others.
    """
    step = np.zeros_like(gradient)
    direction = precondition(gradient)
    size = inner(gradient, direction)
    enough, is_open = reduction * size, size > 0
    for remaining in reversed(range(max_steps)):
        product = curvature(direction)
        along = inner(direction, product)
        is_open = is_open & (along > 0)
        if not is_open.any():
            break
        length = is_open * size / np.where(is_open, along, 1.0)
        step = step + length * direction
        if not remaining:
            break
        gradient = gradient - length * product
        preconditioned = precondition(gradient)
        size, previous = inner(gradient, preconditioned), np.where(is_open, size, np.inf)
        is_open = is_open & (size > enough)
        if not is_open.any():
            break
        direction = preconditioned + size / previous * direction
    return step


def bounded_newton_step(
    point: Array, gradient: Array, curvature: Array, low: Array, high: Array
) -> Array:
    """Move uphill by at most one in each entry, within limits, where the function may be convex."""
    is_held = ((point <= low) & (gradient < 0)) | ((point >= high) & (gradient > 0))
    result = point.copy()
    while len(free := np.flatnonzero(~is_held)):
        values, vectors = np.linalg.eigh(curvature[np.ix_(free, free)])
        step = vectors @ (gradient[free] @ vectors / np.maximum(np.abs(values), 1e-12))
        result[free] = point[free] + step / max(1.0, np.abs(step).max())
        is_out = ~is_held & ((result < low) | (result > high))
        if not is_out.any():
            break
        # The other entries' steps counted on a move that the limits cut short.
        result, is_held = np.clip(result, low, high), is_held | is_out
    return np.clip(result, low, high)


def off_asymptotes(point: Array, moved: Array, gradient: Array, curvature: Array) -> Array:
    """Lengthen a step in logarithms where the function flattens out, as towards a simpler family.

    There it is convex in x but near a parabola in ``exp(x)`` or ``exp(-x)``, in which Newton's
    step multiplies by ``1 + slope / (curvature + slope)``.
    """
    slope, own = np.abs(gradient), curvature.diagonal()
    is_flat = (own < 0) & (own + slope > 0)
    length = np.log1p(np.divide(slope, own + slope, out=np.zeros(len(own)), where=is_flat))
    return np.where(length > 1, point + np.sign(gradient) * length, moved)


def invert_cdf(
    cdf: Callable[[Array, Array], Array], level: float, low: Array, high: Array, is_discrete: bool
) -> Array:
    """Find where each of many distribution functions reaches a level, between known limits.

    ``cdf(values, index)`` evaluates the functions at ``index``, each at its own value. Whole
    numbers are found by bisection. Others are found by the Illinois form of false position, on
    the scale of normal scores, where a distribution function is nearly straight.
    """
    low, high = low.astype(float), high.astype(float)
    if is_discrete:
        while len(index := np.flatnonzero(high - low > 1)):
            middle = np.floor(0.5 * (low[index] + high[index]))
            reached = cdf(middle, index) >= level
            high[index[reached]], low[index[~reached]] = middle[reached], middle[~reached]
        return high

    def excess(values: Array, index: Array) -> Array:
        return ndtri(np.clip(cdf(values, index), 1e-16, 1 - 1e-16)) - ndtri(level)

    result, index = 0.5 * (low + high), np.flatnonzero(high > low)
    older, newer = low[index], high[index]
    at_older, at_newer = excess(older, index), excess(newer, index)
    for _ in range(_MAX_ROOT_STEPS):
        share = np.divide(
            at_newer, at_newer - at_older, np.full(len(index), 0.5), where=at_newer != at_older
        )
        tried = result[index] = newer + np.clip(share, 0.0, 1.0) * (older - newer)
        at_tried = excess(tried, index)
        has_crossed = at_tried * at_newer < 0
        older = np.where(has_crossed, newer, older)
        at_older = np.where(has_crossed, at_newer, 0.5 * at_older)
        is_open = (np.abs(at_tried) > 1e-11) & (np.abs(older - tried) > 4e-16 * np.abs(tried))
        if not is_open.any():
            break
        index, older, at_older = index[is_open], older[is_open], at_older[is_open]
        newer, at_newer = tried[is_open], at_tried[is_open]
    return result


def stall_threshold(tolerance: float) -> float:
    """Return the change in log-likelihood that is too large for a step at a stationary point.

    A step can overshoot what is left to gain, so the threshold is well above the tolerance.
    """
    return max(10 * tolerance, 0.01)


def damped_newton(
    function: Callable[[Array], float],
    derivatives: Callable[[Array], tuple[Array, Array]],
    point: Array,
    tolerance: float,
) -> Array:
    """Maximise a function that may be flat or convex in some directions, as Marquardt did.

    ``derivatives`` returns the gradient and minus the Hessian.
    """
    value, damping = function(point), _LEAST_DAMPING
    for _ in range(_MAX_ROOT_STEPS):
        gradient, curvature = derivatives(point)
        values, vectors = np.linalg.eigh(curvature)
        values, slopes = np.abs(values), gradient @ vectors
        while True:
            step = slopes / (values + damping * values.max())
            if not step @ slopes > 2 * tolerance:
                return point
            if (tried := function(point + vectors @ step)) > value:
                break
            damping *= 4
        point, value, damping = point + vectors @ step, tried, max(damping / 4, _LEAST_DAMPING)
    return point


def two_derivatives(function: Callable[[Array], float], point: Array) -> Array:
    """Return the first and second derivative in each entry."""
    steps = DIFFERENCE * np.eye(len(point))
    above, below = (np.array([function(point + step) for step in each]) for each in (steps, -steps))
    second = (above + below - 2 * function(point)) / DIFFERENCE**2
    return np.array([(above - below) / (2 * DIFFERENCE), second])
