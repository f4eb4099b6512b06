"""Limited-memory BFGS with an L1 term, as in Andrew and Gao's orthant-wise method.

SciPy's L-BFGS-B takes no preconditioner, would need every L1 variable split in two, and keeps
about twice as many vectors, which here have millions of entries.
"""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from latentmtl._typing import Array

_MEMORY = 6
_MAX_HALVINGS = 40
_SUFFICIENT_DECREASE = 1e-4


def descend(
    smooth: Callable[[Array], tuple[float, Array]], x: Array, curvature: Array, l1: Array
) -> Iterator[tuple[Array, float]]:
    """Yield points, and their ever lower values, of ``smooth(x) + l1 @ abs(x[:len(l1)])``.

    ``smooth`` returns a value and a gradient, and ``curvature`` approximates the diagonal of its
    Hessian. The iterator ends when no step lowers the value.
    """
    n = len(l1)
    penalised = l1 > 0
    value, gradient = smooth(x)
    value += l1 @ np.abs(x[:n])
    history: deque[tuple[Array, Array, float]] = deque(maxlen=_MEMORY)
    while True:
        steepest = gradient.copy()
        shrunk = np.sign(gradient[:n]) * np.maximum(np.abs(gradient[:n]) - l1, 0)
        steepest[:n] = np.where(x[:n] == 0, shrunk, gradient[:n] + l1 * np.sign(x[:n]))
        orthant = np.where(x[:n] == 0, -np.sign(steepest[:n]), np.sign(x[:n]))
        direction = _direction(steepest, history, curvature)
        direction[:n][penalised & (x[:n] == 0) & (direction[:n] * orthant <= 0)] = 0

        for _ in range(_MAX_HALVINGS):
            trial = x + direction
            trial[:n][penalised & (trial[:n] * orthant <= 0)] = 0
            step = trial - x
            new_value, new_gradient = smooth(trial)
            new_value += l1 @ np.abs(trial[:n])
            if new_value < value + _SUFFICIENT_DECREASE * min(steepest @ step, 0):
                break
            if not abs(steepest @ step) > np.finfo(float).eps * abs(value):
                return
            direction /= 2
        else:
            return

        change = new_gradient - gradient
        # Variables held at zero are outside the problem whose curvature is being learnt.
        change[:n][penalised & (step[:n] == 0)] = 0
        if (product := step @ change) > 0:
            history.append((step, change, product))
        x, value, gradient = trial, new_value, new_gradient
        yield x, float(value)


def _direction(
    gradient: Array, history: deque[tuple[Array, Array, float]], curvature: Array
) -> Array:
    """Return minus the inverse Hessian's estimate times the gradient (two-loop recursion)."""
    direction = -gradient
    weights = []
    for step, change, product in reversed(history):
        weights.append(step @ direction / product)
        direction -= weights[-1] * change
    direction /= curvature
    if history:
        _, change, product = history[-1]
        direction *= product / (change @ (change / curvature))
    for (step, change, product), weight in zip(history, reversed(weights), strict=True):
        direction += (weight - change @ direction / product) * step
    return direction
