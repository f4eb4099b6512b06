"""The most probable coefficients, found together with the loadings on the known regressors.

A group's level and the mean intercept can each do the other's work, so that updating them in turn
would be slow. The loadings are a dense border to the sparse system.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from latentmtl._joint.system import JointSystem
from latentmtl._numerics.linalg import apply, outer, solve, times
from latentmtl._numerics.solvers import conjugate_gradients
from latentmtl._typing import Array

_MOST_STEPS = 500


class BorderedSystem:
    """The system with some loadings as further unknowns, which come last.

    ``known`` is the tasks' regressors, of shape (K, T), and ``free`` marks the loadings on them, of
    shape (D, T). ``prior`` is the precision of the free ones.
    """

    def __init__(self, system: JointSystem, known: Array, free: Array, prior: Array) -> None:
        self.system, self._known, self._prior = system, known, prior
        self._weight, self._regressor = np.nonzero(free)

    def regressors(self, known: Array) -> Array:
        """Return what multiplies each free loading in tasks with these regressors."""
        return known[:, self._regressor]

    @property
    def weights(self) -> Array:
        """The weight that each free loading moves."""
        return self._weight

    @cached_property
    def border(self) -> Array:
        """Minus the Hessian between the system's unknowns and the loadings."""
        system, factors = self.system, self.regressors(self._known)
        own, blocks = [], np.zeros((system.layout.edges[-1], len(self._weight)))
        for branch in system.branches:
            share = branch.responsibility[:, None]
            rows = times(branch.curvature[:, self._weight], branch.factor)
            rows *= (np.sqrt(share) * factors)[..., None]
            own.append(rows.swapaxes(1, 2))
            for b, total in enumerate(system.layout.by_block(blocks), 1):
                cells = system.layout.cells[0, b]
                rows = branch.crossed(b)[:, self._weight] * (share * factors)[cells.task, :, None]
                summed = cells.by_second @ rows.reshape(len(rows), -1)
                total += summed.reshape(len(summed), *rows.shape[1:]).swapaxes(1, 2)
        return np.vstack([*(each.reshape(-1, len(self._weight)) for each in own), blocks])

    @cached_property
    def corner(self) -> Array:
        """Minus the Hessian in the loadings."""
        size, width = len(self.system.branches[0].factor), self._known.shape[1]
        products = outer(self._known, self._known).reshape(len(self._known), -1)
        total = sum(
            branch.curvature.reshape(len(products), -1).T
            @ (products * branch.responsibility[:, None])
            for branch in self.system.branches
        )
        d, t = self._weight, self._regressor
        return (
            np.reshape(total, (size, size, width, width))[d[:, None], d, t[:, None], t]
            + self._prior
        )

    @cached_property
    def _eliminated(self) -> tuple[Array, Array]:
        """How the unknowns that are linked to the tasks answer the loadings, and what is left."""
        linked = self.border * self.system.is_with_tasks[:, None]
        gain = self.system.factorisation.solve(linked)
        return gain, self.corner - linked.T @ gain

    def _solve_roughly(self, right: Array) -> Array:
        """Solve without the links that are cut."""
        inner, last = np.split(right, [len(self.system.is_with_tasks)])
        if not len(last):
            return self.system.factorisation.solve(inner)
        gain, rest = self._eliminated
        last = solve(rest, last - inner @ gain)
        return np.concatenate([self.system.factorisation.solve(inner) - gain @ last, last])

    def _times(self, values: Array) -> Array:
        inner, last = np.split(values, [len(self.system.is_with_tasks)])
        if not len(last):
            return self.system.times(inner)
        pulled = self.system.times(inner) + self.border @ last
        return np.concatenate([pulled, inner @ self.border + self.corner @ last])

    def solve(self, gradient: Array, tolerance: float) -> Array:
        """Return the Newton step. Across a cut, it leaves about this much log-likelihood."""
        step = self._solve_roughly(gradient)
        if self.system.is_with_tasks.all():
            return step
        reduction = tolerance / max(float(step @ gradient), 1e-300)
        return conjugate_gradients(
            self._times, gradient, self._solve_roughly, _MOST_STEPS, min(reduction, 0.1)
        )

    def optimum(
        self, means: Sequence[Array], start: Array, prior_slope: Array, tolerance: float
    ) -> tuple[Array, Array]:
        """Return the best coefficients, and the best change in the free loadings.

        ``means`` holds each branch's prior mean weights before that change, and ``prior_slope``
        the gradient there of the loadings' log prior.
        """
        system, coefficients = self.system, self.system.layout.by_block(start)
        in_blocks = [
            -prior.times(own) for prior, own in zip(system.priors, coefficients, strict=True)
        ]
        in_loadings = prior_slope.copy()
        for branch, mean in zip(system.branches, means, strict=True):
            # Each task's u starts at its best, where its own gradient is zero.
            given = branch.evidence.given(coefficients)
            slope = -given.matrix[:, :-1, -1] * branch.evidence.scale[:, None]
            slope -= apply(branch.curvature, mean)
            own = apply(branch.spread[0], slope @ branch.factor) @ branch.factor.T
            slope -= apply(branch.curvature, own)
            in_loadings += branch.responsibility @ (
                slope[:, self._weight] * self.regressors(self._known)
            )
            slopes = branch.evidence.slopes(mean + own, coefficients, branch.responsibility)
            in_blocks = [total + each for total, each in zip(in_blocks, slopes, strict=True)]
        gradient = [np.zeros(system.n_own), *(each.ravel() for each in in_blocks), in_loadings]
        step = self.solve(np.concatenate(gradient), tolerance)[system.n_own :]
        return start + step[: len(start)], step[len(start) :]

    def loadings_error(self) -> tuple[Array, Array]:
        """Return the loadings' covariance, and how the system's unknowns move with their error."""
        size, count = len(self.system.is_with_tasks), len(self._weight)
        if not count:
            return np.zeros((0, 0)), np.zeros((size, 0))
        gain, rest = self._eliminated
        if not self.system.is_with_tasks.all():
            alone = BorderedSystem(self.system, self._known, np.zeros((0, 0)), np.zeros((0, 0)))
            tolerances = 1e-8 * np.abs(np.diag(rest))
            gain = np.column_stack(list(map(alone.solve, self.border.T, tolerances)))
            rest = self.corner - self.border.T @ gain
        return solve(0.5 * (rest + rest.T), np.eye(count)), -gain
