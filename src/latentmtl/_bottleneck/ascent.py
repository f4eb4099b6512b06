"""Limited-memory BFGS on the layer.

SciPy's takes no preconditioner, and could not start each evaluation from the fit at the last
accepted layer, which is what keeps the objective from falling.
"""

from collections import deque
from collections.abc import Callable
from typing import Generic

import numpy as np

from latentmtl._bottleneck.objective import Iterate, Objective, Top
from latentmtl._numerics.quasi_newton import InverseHessian
from latentmtl._numerics.solvers import stall_threshold
from latentmtl._typing import Array

_REMEMBERED_STEPS = 40
_WINDOW = 3
_INNER_SHARE = 0.01
"""The fit above the layer stops at this share of the gain that the layer's step expects."""
_LEVEL = 1e-4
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
        self._missed_gain = 0.0  # What the slope promised, if the last iteration found no step.
        self._gradient, self._curvature = objective.slope(start)
        self._inverse_hessian = InverseHessian(_REMEMBERED_STEPS)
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
        self.converged = done and self._missed_gain <= stall_threshold(tolerance)
        return self

    def _iterate(self, tolerance: float) -> None:
        last = self.best
        direction = self._inverse_hessian.times(self._gradient, self._precondition)
        reach = np.linalg.norm(self.objective.inputs.filtered(direction, np.sqrt), axis=0).max()
        direction /= max(1.0, reach / _LONGEST_STEP)
        changes = []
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
                self._inverse_hessian.record(step, self._gradient - gradient)
                self.best, self._gradient, self._missed_gain = tried, gradient, 0.0
                return
            changes.append(abs(tried.value - last.value))
            if expected < _INNER_SHARE * tolerance:
                break
        self._inverse_hessian.forget()
        # In an exact fit the slope can be all rounding error. The objective is then level along it.
        promised = float(np.vdot(direction, self._gradient))
        is_level = max(changes, default=np.inf) < _LEVEL * promised
        self._missed_gain = 0.0 if is_level else promised

    def _precondition(self, gradient: Array) -> Array:
        """Solve with the Kronecker product of the inputs' moment and the units' curvature."""
        inputs = self.objective.inputs
        values, vectors = np.linalg.eigh(self._curvature)
        values = np.maximum(values, 0.0)
        ridge = inputs.precision[-1] + 1e-8 * values[-1] + 1e-12
        solved = inputs.filtered(gradient @ vectors, lambda moment: 1 / (moment * values + ridge))
        return solved @ vectors.T
