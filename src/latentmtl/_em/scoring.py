"""Newton's method on the marginal likelihood, which takes a sample's optimum to that of all tasks.

With exact evidence and a normal s, a task's weights are normal about ``W t`` with the covariance
``Sigma = Psi + mixing mixing'``. Very many tasks make the log-likelihood nearly a quadratic in
that mean and covariance, so one pass over them gives a model that serves for a long step. EM needs
a pass for each of its steps, and takes dozens where Psi and the components can stand in for each
other.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add
from typing import Any, Self

import numpy as np
from scipy.linalg import block_diag

from latentmtl._em.ascent import Ascent
from latentmtl._em.problem import Problem
from latentmtl._numerics.linalg import squares_by_column
from latentmtl._numerics.products import product
from latentmtl._numerics.solvers import damped_newton, two_derivatives
from latentmtl._numerics.threads import map_blocks
from latentmtl._solvers.dense import WeightMarginal, part_of
from latentmtl._solvers.marginals import State, normal_factor
from latentmtl._solvers.task_kernels import with_constant
from latentmtl._typing import Array

FEWEST_TASKS = 10_000
"""With fewer, finding the best step takes longer than the passes that it saves."""
_MOST_WEIGHTS = 16
"""The information takes the fourth power of this for each task, and an EM step the third."""
_MOST_PASSES = 10


def can_score(problem: Problem, state: State) -> bool:
    """Say whether these steps would pay, and the likelihood has a mean, a Sigma and one noise."""
    if len(problem.tasks) < FEWEST_TASKS or len(problem.varying) > _MOST_WEIGHTS:
        return False
    is_gaussian = problem.term.log_noise_slope(state.likelihood, state.likelihood) is not None
    has_plain_prior = problem.is_normal(state) and not problem.loadings_prior.l1
    has_independent_tasks = not problem.layout.has_effects and problem.restriction is None
    return is_gaussian and has_plain_prior and has_independent_tasks and any(problem.varying)


@dataclass(frozen=True)
class _Expansion:
    """The log-likelihood to second order, in the known loadings, Sigma and the log noise.

    Sigma is measured against the noise, so that it grows with it. The information in those two is
    the average of the observed and the expected one (Gilmour, Thompson and Cullis, 1995).
    """

    value: float
    score: Array
    information: Array

    @classmethod
    def at(cls, problem: Problem, state: State) -> Self:
        """Make a pass over the tasks."""
        term: Any = problem.term
        evidence, known = term.evidence(state.likelihood)[0], problem.known
        factor = normal_factor(state, problem.varying, known.shape[1])
        covariance, size = factor @ factor.T, len(factor)
        # Triangular, so that it has no more columns than there are weights that vary.
        root = np.linalg.qr(factor[problem.varying].T).R.T
        marginal = WeightMarginal.of_evidence(evidence, root, problem.varying)
        extended = with_constant(state.loadings[:, : known.shape[1]])

        def work(block: slice) -> tuple[Any, ...]:
            # At its prior mean, a task's marginal has the gradient g and the curvature M. Its rows
            # alone have the gradient h there, and their standardised squares lose h' Sigma g.
            matrix, t = marginal.of(block)[0], known[block]
            point, scale = (t @ extended.T)[..., None], part_of(evidence.scale, block)
            of_marginal = product(matrix, point, -1.0)[..., 0]
            of_rows = product(evidence.matrix[block], point, -scale)[..., 0]
            g, h = of_marginal[:, :-1], of_rows[:, :-1]
            value = 0.5 * np.vdot(of_marginal, point)
            squares = -np.vdot(of_rows, point) - np.vdot(h.T @ g, covariance)
            flat = matrix.reshape(len(t), -1)
            products = (squares_by_column(each).reshape(-1, len(t)) @ flat for each in (t, g))
            return value, squares, g.T @ t, g.T @ g, *products

        parts = zip(*map_blocks(work, marginal.blocks), strict=True)
        value, squares, of_mean, scatter, *products = (reduce(add, each) for each in parts)
        by_t, by_g = (each.T.reshape(size + 1, size + 1, -1)[:-1, :-1] for each in products)
        of_covariance = 0.5 * (scatter - by_t[..., 0])  # The first regressor is a one.
        of_noise = term.log_noise_score(state.likelihood, squares)
        information = block_diag(_kronecker(by_t), 0.5 * _kronecker(by_g), 0.5 * squares)
        information[of_mean.size : -1, -1] = information[-1, of_mean.size : -1] = (
            0.5 * scatter.ravel()
        )
        return cls(value, np.r_[of_mean.ravel(), of_covariance.ravel(), of_noise], information)


def _kronecker(products: Array) -> Array:
    """Arrange the sums of ``A[i, j] B[a, b]`` as the sum of the Kronecker products."""
    size, width = len(products), round(products.shape[2] ** 0.5)
    return products.reshape(size, size, width, width).swapaxes(1, 2).reshape(size * width, -1)


@dataclass(frozen=True)
class _Steps:
    """The states that a step from ``start`` can reach, and the objective as it is foreseen there.

    A step has an entry for each free loading and each parameter of Psi, and then the log noise.
    """

    problem: Problem
    start: State
    expansion: _Expansion

    @cached_property
    def _directions(self) -> tuple[Array, Array]:
        """What each entry of a step adds to the loadings, and to the roots."""
        loadings, roots = self.start.loadings, self.start.roots
        free = self.problem.loadings_prior.free(loadings.shape)
        of_root = self.problem.form.directions(roots[0])
        count = free.sum() + len(of_root) + 1
        result = np.zeros((count, *loadings.shape)), np.zeros((count, *roots.shape))
        result[0][np.arange(free.sum()), *np.nonzero(free)] = 1.0
        result[1][free.sum() : -1, 0] = of_root
        return result

    @cached_property
    def _factors(self) -> Array:
        """F in ``Sigma = F F'`` at the start, and then what each entry of a step adds to it."""
        moves = (
            self.start._replace(loadings=a, roots=b) for a, b in zip(*self._directions, strict=True)
        )
        varying, n_known = self.problem.varying, self.problem.known.shape[1]
        return np.array([normal_factor(each, varying, n_known) for each in (self.start, *moves)])

    def state(self, step: Array) -> State:
        """Return where a step leads."""
        start, growth = self.start, np.exp(0.5 * step[-1])
        loadings, roots = (
            own + (step @ each.reshape(len(step), -1)).reshape(own.shape)
            for own, each in zip(start, self._directions, strict=False)
        )
        loadings[:, self.problem.known.shape[1] :] *= growth
        return start._replace(
            loadings=loadings, roots=growth * roots, likelihood=start.likelihood + step[-1]
        )

    def _penalty(self, step: Array) -> float:
        return self.problem.penalty(self.state(step))

    def _change(self, step: Array) -> tuple[Array, Array]:
        """Return the change in the expansion's arguments, and F."""
        first, factor = self._factors[0], np.tensordot(np.r_[1.0, step], self._factors, 1)
        of_mean = np.tensordot(step, self._directions[0], 1)[:, : self.problem.known.shape[1]]
        return np.r_[
            of_mean.ravel(), (factor @ factor.T - first @ first.T).ravel(), step[-1]
        ], factor

    def objective(self, step: Array) -> float:
        """Return what the expansion gains, plus the log prior itself."""
        change, found = self._change(step)[0], self.expansion
        gain = change @ (found.score - 0.5 * found.information @ change)
        return float(gain - self._penalty(step))

    def derivatives(self, step: Array) -> tuple[Array, Array]:
        """Return its gradient and minus its Hessian, in which the prior has only a diagonal."""
        (change, factor), moves = self._change(step), self._factors[1:]
        information, size = self.expansion.information, len(factor)
        score, half = self.expansion.score - information @ change, moves @ factor.T
        of_mean = self._directions[0][..., : self.problem.known.shape[1]]
        jacobian = np.hstack(
            [each.reshape(len(step), -1) for each in (of_mean, half + half.swapaxes(1, 2))]
            + [np.eye(len(step))[:, -1:]]
        )
        in_covariance = score[-1 - size**2 : -1].reshape(size, size)
        curvature = jacobian @ information @ jacobian.T
        curvature -= np.tensordot(
            (in_covariance + in_covariance.T) @ moves, moves, ((1, 2), (1, 2))
        )
        slope, own = two_derivatives(self._penalty, step)
        return jacobian @ score - slope, curvature + np.diag(own)

    def best(self, tolerance: float) -> tuple[State, float]:
        """Return the best state, and what it is foreseen to gain."""
        none = np.zeros(len(self._factors) - 1)
        step = damped_newton(self.objective, self.derivatives, none, tolerance)
        return self.state(step), self.objective(step) - self.objective(none)


def scored(
    problem: Problem, state: State, tolerance: float, max_iter: int, report: Callable[[float], None]
) -> Ascent:
    """Return a run that has taken these steps. Should they fail, it can go on by EM."""
    objectives, earlier_gain, best, is_done = list[float](), 0.0, state, False
    for _ in range(min(_MOST_PASSES, max_iter)):
        expansion = _Expansion.at(problem, state)
        objective = expansion.value - problem.penalty(state)
        if not objective >= max(objectives, default=-np.inf):
            break
        objectives.append(objective)
        best = state
        state, gain = _Steps(problem, state, expansion).best(0.01 * tolerance)
        # The gains fall at least geometrically, so their ratio foretells the next one.
        if is_done := gain < tolerance or gain * gain < tolerance * earlier_gain:
            break
        earlier_gain = gain
    if is_done and (run := Ascent(problem, state, report)).objective > objectives[-1] - tolerance:
        return run.after(np.maximum.accumulate([*objectives, run.objective])[1:].tolist(), True)
    return Ascent(problem, best, report).after(objectives[1:], False)
