"""Limited-memory BFGS with an L1 term, as in Andrew and Gao's orthant-wise method.

SciPy's L-BFGS-B takes no preconditioner, would need every L1 variable split in two, and keeps
about twice as many vectors, which here have millions of entries.
"""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from latentmtl._typing import Array

_REMEMBERED_STEPS = 6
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
    inverse_hessian = InverseHessian(_REMEMBERED_STEPS)
    while True:
        steepest = steepest_slope(x, gradient, l1)
        orthant = np.where(x[:n] == 0, -np.sign(steepest[:n]), np.sign(x[:n]))
        direction = inverse_hessian.times(-steepest, lambda values: values / curvature)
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
        inverse_hessian.record(step, change)
        x, value, gradient = trial, new_value, new_gradient
        yield x, float(value)


def steepest_slope(x: Array, gradient: Array, l1: Array) -> Array:
    """Add the L1 term to a gradient. At a zero entry it takes the subgradient nearest to zero."""
    n, result = len(l1), gradient.copy()
    shrunk = np.sign(gradient[:n]) * np.maximum(np.abs(gradient[:n]) - l1, 0)
    result[:n] = np.where(x[:n] == 0, shrunk, gradient[:n] + l1 * np.sign(x[:n]))
    return result


class InverseHessian:
    """The limited-memory BFGS estimate of an inverse Hessian, from a run's last few steps."""

    def __init__(self, n_steps: int) -> None:
        self._history: deque[tuple[Array, Array, float]] = deque(maxlen=n_steps)

    def record(self, step: Array, change: Array) -> None:
        """Take in a step and the change in the gradient over it, if they show a curvature."""
        if (product := float(np.vdot(step, change))) > 0:
            self._history.append((step, change, product))

    def forget(self) -> None:
        """Start again from the preconditioner alone."""
        self._history.clear()

    def times(self, gradient: Array, precondition: Callable[[Array], Array]) -> Array:
        """Multiply by the estimate, which starts from ``precondition``: the two-loop recursion."""
        direction, shares = gradient.copy(), []
        for step, change, product in reversed(self._history):
            shares.append(np.vdot(step, direction) / product)
            direction -= shares[-1] * change
        direction = precondition(direction)
        if self._history:
            _, change, product = self._history[-1]
            direction *= product / np.vdot(change, precondition(change))
        for (step, change, product), share in zip(self._history, reversed(shares), strict=True):
            direction += (share - np.vdot(change, direction) / product) * step
        return direction
