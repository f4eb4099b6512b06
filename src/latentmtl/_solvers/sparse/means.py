"""The most probable coefficients, found together with the loadings on the known regressors.

A group's level and the mean intercept can each do the other's work, so that updating them in turn
would be slow. The loadings are a dense border to the sparse system.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from latentmtl._evidence.layout import summed_products
from latentmtl._numerics.linalg import apply, outer, solve, times
from latentmtl._numerics.solvers import conjugate_gradients
from latentmtl._solvers.sparse.system import JointSystem
from latentmtl._typing import Array

_MOST_STEPS = 500


class Border(NamedTuple):
    """The known loadings that are solved for with the effects, and their normal prior."""

    free: Array  # (D, T)
    slope: Array  # of the log prior in the free ones, at their present values
    precision: Array

    @classmethod
    def flat(cls, free: Array) -> "Border":
        """Give these loadings no prior."""
        count = int(free.sum())
        return cls(free, np.zeros(count), np.zeros((count, count)))


class BorderedSystem:
    """The system with some loadings as further unknowns, which come last.

    ``known`` is the tasks' regressors, of shape (K, T).
    """

    def __init__(self, system: JointSystem, known: Array, loadings: Border) -> None:
        self.system, self._known, self._loadings = system, known, loadings
        self._weight, self._regressor = np.nonzero(loadings.free)

    @cached_property
    def border(self) -> Array:
        """Minus the Hessian between the system's unknowns and the loadings."""
        system, factors = self.system, self._known[:, self._regressor]
        own, blocks = [], np.zeros((system.layout.edges[-1], len(self._weight)))
        for branch in system.branches:
            rows = times(branch.curvature, branch.factor)[:, self._weight].swapaxes(1, 2)
            rows = rows * (np.sqrt(branch.responsibility)[:, None] * factors)[:, None]
            own.append(rows.reshape(rows.shape[0] * rows.shape[1], len(self._weight)))
            weighted = (branch.responsibility * branch.evidence.task_scale)[:, None] * self._known
            for b, total in enumerate(system.layout.by_block(blocks), 1):
                cells, sums = system.layout.cells[0, b], branch.evidence.sums[0, b]
                flat, regressors = sums.reshape(len(sums), -1), weighted.take(cells.task, axis=0)
                summed = summed_products(flat, regressors, cells.second, len(total))
                summed = summed.reshape(len(total), *sums.shape[1:], -1).swapaxes(1, 2)
                total += summed[:, :, self._weight, self._regressor]
        return np.vstack([*own, blocks])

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
            + self._loadings.precision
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

    def solve_from(self, right: Array, start: Array, tolerance: float) -> Array:
        """Solve the whole system. Across a cut, this leaves about ``tolerance`` in the bound."""
        is_with_tasks = np.r_[self.system.is_with_tasks, np.ones(len(self._weight), bool)]
        if is_with_tasks.all():
            return self._solve_roughly(right)
        start = start + self._solve_roughly(is_with_tasks * (right - self._times(start)))
        left = right - self._times(start)
        reduction = tolerance / max(float(self._solve_roughly(left) @ left), 1e-300)
        if reduction >= 1:
            return start
        return start + conjugate_gradients(
            self._times, left, self._solve_roughly, _MOST_STEPS, reduction
        )

    def optimum(
        self, means: Sequence[Array], guess: Array, tolerance: float
    ) -> tuple[Array, Array]:
        """Return the best coefficients, given a guess, and the best change in the free loadings.

        ``means`` holds each branch's prior mean weights before that change.
        """
        system, layout = self.system, self.system.layout
        in_own, in_blocks, in_loadings = [], np.zeros(len(guess)), self._loadings.slope.copy()
        for branch, mean in zip(system.branches, means, strict=True):
            # The gradient where every u and every coefficient is zero.
            evidence, share = branch.evidence, branch.responsibility[:, None]
            point = -evidence.task_scale[:, None] * np.column_stack([mean, np.ones(len(mean))])
            slope = apply(evidence.matrix[:, :-1], point)
            in_own.append((np.sqrt(share) * slope @ branch.factor).ravel())
            in_loadings += ((share * slope).T @ self._known)[self._weight, self._regressor]
            for b, total in enumerate(layout.by_block(in_blocks), 1):
                cells = layout.cells[0, b]
                by_cell = (share * point).take(cells.task, axis=0)
                total += cells.by_second(apply(evidence.sums[0, b].swapaxes(1, 2), by_cell))
        start = np.r_[np.zeros(system.n_own), guess, np.zeros(len(in_loadings))]
        found = self.solve_from(np.concatenate([*in_own, in_blocks, in_loadings]), start, tolerance)
        coefficients, change = np.split(found[system.n_own :], [len(guess)])
        return coefficients, change

    def loadings_information(self) -> tuple[Array, Array]:
        """Return the loadings' Schur complement, and how the other unknowns move with them."""
        if not len(self._weight):
            return np.zeros((0, 0)), np.zeros((len(self.system.is_with_tasks), 0))
        gain, rest = self._eliminated
        if not self.system.is_with_tasks.all():
            alone = BorderedSystem(self.system, self._known, Border.flat(np.zeros((0, 0))))
            tolerances = 1e-8 * np.abs(np.diag(rest))
            gain = np.column_stack(list(map(alone.solve_from, self.border.T, gain.T, tolerances)))
            rest = self.corner - self.border.T @ gain
        return 0.5 * (rest + rest.T), -gain
