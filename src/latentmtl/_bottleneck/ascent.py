"""Limited-memory BFGS on the layer.

SciPy's takes no preconditioner, and could not start each evaluation from the fit at the last
accepted layer, which is what keeps the objective from falling.
"""

from collections import deque
from collections.abc import Callable
from typing import Generic

import numpy as np

from latentmtl._bottleneck.objective import Iterate, Objective, Top
from latentmtl._typing import Array

_MEMORY = 40
_WINDOW = 3
_INNER_SHARE = 0.01
"""The fit above the layer stops at this share of the gain that the layer's step expects."""
_LONGEST_STEP = 1.0
"""In the root mean square change of a unit's activation; beyond it tanh is far from linear."""
_STEP_LENGTHS = 0.3 ** np.arange(8)


class LayerAscent(Generic[Top]):
    """A run from one start, which can be paused and resumed with a tighter tolerance."""

    def __init__(
        self, objective: Objective[Top], start: Iterate[Top], report: Callable[[float], None]
    ) -> None:
        self.objective, self.best, self._report = objective, start, report
        self.objectives: list[float] = []
        self.converged = False
        self._gradient, self._curvature = objective.slope(start)
        self._history: deque[tuple[Array, Array, float]] = deque(maxlen=_MEMORY)
        self._gains = deque([np.inf], maxlen=_WINDOW)

    def advance(self, tolerance: float, max_iter: int) -> "LayerAscent[Top]":
        """Iterate until little is left to gain, or ``max_iter`` iterations have run in all."""
        with np.errstate(all="ignore"):
            while not (done := sum(self._gains) <= tolerance) and len(self.objectives) < max_iter:
                before = self.best.value
                self._iterate(tolerance)
                self._gains.append(self.best.value - before)
                self.objectives.append(self.best.value)
                self._report(self.best.value)
        self.converged = done
        return self

    def _iterate(self, tolerance: float) -> None:
        last, direction = self.best, self._direction()
        reach = np.linalg.norm(self.objective.inputs.filtered(direction, np.sqrt), axis=0).max()
        direction /= max(1.0, reach / _LONGEST_STEP)
        for length in _STEP_LENGTHS:
            step = length * direction
            expected = float(np.vdot(step, self._gradient))
            try:
                tried = self.objective.at(
                    last.weights + step, last.top, _INNER_SHARE * max(expected, 0.1 * tolerance)
                )
            except (FloatingPointError, np.linalg.LinAlgError):  # Rates overflow at this layer.
                continue
            if tried.value >= last.value + 1e-4 * max(expected, 0.0):
                gradient, self._curvature = self.objective.slope(tried)
                change = self._gradient - gradient
                if (product := float(np.vdot(step, change))) > 0:
                    self._history.append((step, change, product))
                self.best, self._gradient = tried, gradient
                return
            if expected < _INNER_SHARE * tolerance:
                break
        self._history.clear()

    def _precondition(self, gradient: Array) -> Array:
        """Solve with the Kronecker product of the inputs' moment and the units' curvature."""
        inputs = self.objective.inputs
        values, vectors = np.linalg.eigh(self._curvature)
        values = np.maximum(values, 0.0)
        ridge = inputs.precision[-1] + 1e-8 * values[-1] + 1e-12
        solved = inputs.filtered(gradient @ vectors, lambda moment: 1 / (moment * values + ridge))
        return solved @ vectors.T

    def _direction(self) -> Array:
        """Apply the two-loop recursion."""
        direction, shares = self._gradient.copy(), []
        for step, change, product in reversed(self._history):
            shares.append(np.vdot(step, direction) / product)
            direction -= shares[-1] * change
        direction = self._precondition(direction)
        if self._history:
            _, change, product = self._history[-1]
            direction *= product / np.vdot(change, self._precondition(change))
        for (step, change, product), share in zip(self._history, reversed(shares), strict=True):
            direction += (share - np.vdot(change, direction) / product) * step
        return direction
