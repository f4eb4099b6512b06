"""The EM loop, with Anderson acceleration and a guard that keeps the objective from falling."""

from collections.abc import Callable, Iterator

import numpy as np

from latentmtl._em.problem import EStep, Problem
from latentmtl._numerics.anderson import Anderson
from latentmtl._numerics.solvers import stall_threshold
from latentmtl._solvers.marginals import State
from latentmtl._typing import Array


class Ascent:
    """A run of EM from one start, which can be paused and resumed with a tighter tolerance.

    A step that lowers the objective is discarded, so a run also stops when no step gains. It has
    ``converged`` only if the plain EM step then changes next to nothing, as at a stationary point.
    ``starts_near`` says that the start is the optimum of nearly the same problem, so that the
    directions in which EM is slow have been walked already.
    """

    def __init__(
        self,
        problem: Problem,
        start: State | EStep,
        report: Callable[[float], None],
        starts_near: bool = False,
    ) -> None:
        self.problem, self._report, self._starts_near = problem, report, starts_near
        with np.errstate(all="ignore"):
            self._accept(start if isinstance(start, EStep) else problem.e_step(start))
        self._shapes = [part.shape for part in self.state]
        self._edges = np.cumsum([0] + [part.size for part in self.state])
        if not np.isfinite(self.objective):
            raise FloatingPointError(
                "The likelihood is not finite at the start of the fit. Look for extreme values in "
                "y, the offset and the weights."
            )
        self.objectives: list[float] = []
        self.converged = False
        # The variances before and after the latest M-step.
        self.last_step = _variances_of(self.state), _variances_of(self.state)
        self._forget_steps()
        self._gains = [np.inf] * 3
        self._stretch = 1.0
        self._plain_loss = 0.0  # By how much the last plain step lowered the objective.

    def _accept(self, found: EStep) -> None:
        self._best: EStep | None = found
        self.state, self.objective, self.bound = found.state, found.objective, found.bound
        self._rounding, self._sampling_error = found.rounding, found.refit.sampling_error

    @property
    def best(self) -> EStep:
        """The E-step at the best state so far."""
        if self._best is None:
            with np.errstate(all="ignore"):
                self._best = self.problem.e_step(self.state)
        return self._best

    def release(self) -> "Ascent":
        """Free the E-step's arrays, which are most of a fit's memory, until they are needed."""
        self._best = None
        return self

    def after(self, objectives: list[float], is_done: bool) -> "Ascent":
        """Count the steps of another method as this run's. They may have left nothing to gain."""
        for objective in objectives:
            self.objectives.append(objective)
            self._report(objective)
        self._gains += [0.0, 0.0] * is_done
        return self

    def advance(self, tolerance: float, max_iter: int) -> "Ascent":
        """Iterate until little is left to gain, or ``max_iter`` iterations have run in all."""
        with np.errstate(all="ignore"):
            while not (done := self._is_done(tolerance)) and len(self.objectives) < max_iter:
                self._iterate()
        explained = stall_threshold(tolerance + self._rounding) + self._sampling_error
        self.converged = done and self._plain_loss <= explained
        return self

    def _is_done(self, tolerance: float) -> bool:
        earlier, before, last = self._gains[-3:]
        resolved = tolerance + self._rounding
        if before + last < resolved or last < 0.01 * min(resolved, before):
            return True
        # While the gains fall steeply, their ratio foretells the next one.
        is_steep = before < 0.2 * earlier if earlier < np.inf else self._starts_near
        return is_steep and last < tolerance and last * last < 0.01 * tolerance * before

    def _iterate(self) -> None:
        before, self._plain_loss = self.objective, 0.0
        plain = self.problem.m_step(self.best)
        self.last_step = _variances_of(self.state), _variances_of(plain)
        self.release()
        for state in self._proposals(plain):
            tried = self._try(state)
            if state is plain:
                self._plain_loss = np.inf if tried is None else before - tried.objective
            elif tried is not None and tried.rounding > max(1e-3, 100 * self._rounding):
                tried = None  # So far out that an apparent gain may be rounding error.
            if tried is not None and tried.objective >= before:
                self._accept(tried)
                break
            if tried is not None and tried.objective >= before - self._rounding:
                break
            del tried
        self._gains.append(self.objective - before)
        self.objectives.append(self.objective)
        self._report(self.objective)

    def _try(self, state: State) -> EStep | None:
        try:
            tried = self.problem.e_step(state)
        except np.linalg.LinAlgError:  # An extrapolation has left the region where Psi is valid.
            return None
        return tried if np.isfinite(tried.objective) else None

    def _proposals(self, plain: State) -> Iterator[State]:
        """Yield ever safer successors of the best state; the caller stops at the first to gain."""
        if self.problem.is_far_step(self.state, plain):
            self._forget_steps()
        start = self.state
        step = _flatten(self._digest(plain)) - _flatten(self._digest(start))
        if (extrapolated := self._extrapolator.propose(step, plain)) is not None:
            yield self._unflatten(extrapolated)
            # Extrapolation aims at any fixed point. Near a saddle, a longer plain step escapes.
            self._stretch *= 2
            yield _moved(start, plain, self._stretch)
            self._stretch = 1.0
        yield plain
        # A quadratic approximation of the likelihood can overshoot. A short step in it alone gains.
        for length in (0.5, 0.2, 0.05):
            yield _moved(start, plain, length)
        for length in (0.5, 0.1, 0.01, 1e-3, 1e-5):
            yield _moved(start, start._replace(likelihood=plain.likelihood), length)

    def _forget_steps(self) -> None:
        self._extrapolator = Anderson(self._edges[-1], _metric(self._digest(self.state)))

    def _digest(self, state: State) -> State:
        return state._replace(likelihood=self.problem.term.digest(state.likelihood))

    def _unflatten(self, values: Array) -> State:
        pieces = zip(self._edges, self._edges[1:], self._shapes, strict=False)
        return State(*(values[start:stop].reshape(shape) for start, stop, shape in pieces))


def _variances_of(state: State) -> State:
    """Drop the evidence, which may be most of a fit's memory."""
    return state._replace(likelihood=np.zeros(0))


def _moved(start: State, end: State, length: float) -> State:
    return State(*(here + length * (there - here) for here, there in zip(start, end, strict=True)))


def _flatten(state: State) -> Array:
    return np.concatenate(state, axis=None)


def _metric(start: State) -> Array:
    """Weigh the state's entries so that the parts with a value for each task do not dominate."""
    sizes = [1.0, 1.0, *(max(1.0, float(np.linalg.norm(part))) for part in start[2:4]), 1.0, 1.0]
    return np.repeat(1 / np.array(sizes), [part.size for part in start])
