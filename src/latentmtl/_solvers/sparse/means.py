"""The most probable coefficients, found together with the loadings on the known regressors.

A group's level and the mean intercept can each do the other's work, so that updating them in turn
would be slow. The loadings are a dense border to the sparse system.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from latentmtl._numerics.linalg import outer, solve
from latentmtl._numerics.products import At, add_product, product
from latentmtl._numerics.solvers import conjugate_gradients
from latentmtl._solvers.sparse.system import JointSystem
from latentmtl._typing import Array

_MOST_STEPS = 500


def summed_information(
    by_task: Array, known: Array, free: Array, share: Array | float = 1.0
) -> Array:
    """Turn each task's information on its prior mean into that on the free known loadings.

    The matrices may go on beyond the weights, as those of evidence do.
    """
    products = outer(known * np.reshape(share, (-1, 1)), known).reshape(len(known), -1)
    total = (products.T @ by_task.reshape(len(known), -1)).reshape(
        free.shape[1:] * 2 + by_task.shape[1:]
    )
    weight, regressor = np.nonzero(free)
    return total[regressor[:, None], regressor, weight[:, None], weight]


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
        system, known, places = self.system, self._known, np.flatnonzero(self._loadings.free)
        result = np.zeros((len(system.is_with_tasks), self._loadings.free.size))

        def add(
            total: Array, place: Array | None, crossed: Array, known: Array | At, scale: Any
        ) -> None:
            """Add the Hessian between some unknowns and the weights, times the regressors."""
            flat = crossed.reshape(len(crossed), -1, 1)
            add_product(
                At(total.reshape(len(total), flat.shape[1], width), place), flat, known, scale
            )

        width, (own, blocks) = known.shape[1], system.split(result)
        for branch, of_tasks in zip(system.branches, own, strict=True):
            add(
                of_tasks,
                None,
                branch.with_weights.swapaxes(1, 2),
                known[:, None],
                branch.root_share,
            )
            for b, total in enumerate(blocks, 1):
                cells, evidence = system.layout.cells[0, b], branch.evidence
                crossed = evidence.sums[0, b][:, :-1].swapaxes(1, 2)
                scale = evidence.of_cells(0, b, branch.root_share**2)
                add(total, cells.second, crossed, At(known[:, None], cells.task), scale)
        return result if len(places) == result.shape[1] else result[:, places]

    @cached_property
    def corner(self) -> Array:
        """Minus the Hessian in the loadings."""
        total, free = self._loadings.precision, self._loadings.free
        for branch in self.system.branches:
            share = branch.evidence.scale * branch.root_share**2
            total = total + summed_information(branch.evidence.matrix, self._known, free, share)
        return total

    @cached_property
    def _eliminated(self) -> tuple[Array, Array]:
        """Half a solve of the border that is linked to the tasks, and the Schur complement."""
        is_linked = self.system.is_with_tasks
        linked = self.border if is_linked.all() else self.border * is_linked[:, None]
        reduced, solved = self.system.factorisation.forward(linked)
        return solved, self.corner - reduced.T @ solved

    def _solve_roughly(self, right: Array) -> Array:
        """Solve without the links that are cut."""
        inner, last = np.split(right, [len(self.system.is_with_tasks)])
        reduced, solved = self.system.factorisation.forward(inner[:, None])
        if len(last):
            of_border, rest = self._eliminated
            last = solve(rest, last - reduced[:, 0] @ of_border)
            solved[:, 0] -= of_border @ last
        return np.concatenate([self.system.factorisation.backward(solved)[:, 0], last])

    def _times(self, values: Array) -> Array:
        inner, last = np.split(values, [len(self.system.is_with_tasks)])
        if not len(last):
            return self.system.times(inner)
        product = self.system.times(inner) + self.border @ last
        return np.concatenate([product, inner @ self.border + self.corner @ last])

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
        # The right side is the gradient where every u and every coefficient is zero.
        system, size = self.system, len(self.system.is_with_tasks)
        right = np.concatenate([np.zeros(size), self._loadings.slope])
        own, blocks = system.split(right[:size, None])
        for branch, mean, of_tasks in zip(system.branches, means, own, strict=True):
            evidence, share = branch.evidence, branch.root_share**2
            point = np.vstack([mean.T, np.ones(len(mean))]).T[..., None]
            slope = product(evidence.matrix[:, :-1], point, -evidence.task_scale)
            add_product(of_tasks, branch.factor.T, slope, branch.root_share)
            summed = slope[..., 0].T @ (self._known * np.reshape(share, (-1, 1)))
            right[size:] += summed[self._weight, self._regressor]
            for b, total in enumerate(blocks, 1):
                cells, sums = system.layout.cells[0, b], evidence.sums[0, b].swapaxes(1, 2)
                scale = evidence.of_cells(0, b, -share)
                add_product(At(total, cells.second), sums, At(point, cells.task), scale)
        start = np.zeros(len(right))
        start[system.n_own : size] = guess
        found = self.solve_from(right, start, tolerance)
        coefficients, change = np.split(found[system.n_own :], [len(guess)])
        return coefficients, change

    def loadings_information(self) -> tuple[Array, Array]:
        """Return the loadings' Schur complement, and how the other unknowns move with them."""
        if not len(self._weight):
            return np.zeros((0, 0)), np.zeros((len(self.system.is_with_tasks), 0))
        solved, rest = self._eliminated
        gain = self.system.factorisation.backward(solved)
        if not self.system.is_with_tasks.all():
            alone = BorderedSystem(self.system, self._known, Border.flat(np.zeros((0, 0))))
            tolerances = 1e-8 * np.abs(np.diag(rest))
            gain = np.column_stack(list(map(alone.solve_from, self.border.T, gain.T, tolerances)))
            rest = self.corner - self.border.T @ gain
        return 0.5 * (rest + rest.T), -gain
