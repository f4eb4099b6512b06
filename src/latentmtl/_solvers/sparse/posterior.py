"""The posterior over the effects' coefficients, and what its uncertainty adds to the tasks'."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from latentmtl._evidence.layout import Pair
from latentmtl._numerics.linalg import invert, sandwich
from latentmtl._numerics.products import At, add_product, product
from latentmtl._solvers.sparse.system import Branch, JointSystem
from latentmtl._typing import Array


@dataclass(frozen=True)
class EffectUncertainty:
    """What the coefficients' uncertainty adds to one branch, beyond the posterior at their mean."""

    branch: Branch
    with_own: dict[Pair, Array]  # as in ``Covariances``
    among: dict[Pair, Array]

    @cached_property
    def _shift_with_own(self) -> Array:
        """The covariance of u with what the effects take from a task's gradient: (K, D, U)."""
        evidence = self.branch.evidence
        total = np.zeros((evidence.layout.n_tasks, *self.branch.factor.shape))
        for pair, covariance in self.with_own.items():
            into, sums = At(total, evidence.layout.cells[pair].task), evidence.sums[pair][:, :-1]
            add_product(into, sums, covariance.swapaxes(1, 2), evidence.of_cells(*pair))
        return total

    @cached_property
    def own_covariance(self) -> Array:
        """The added covariance of each task's u."""
        shift = product(self.branch.factor.T, self._shift_with_own)
        return product(shift.swapaxes(1, 2), self.branch.spread[0], -1.0)

    @cached_property
    def factor_gradient(self) -> Array:
        """What each task adds to the bound's gradient in F: (K, D, U)."""
        result = -self._shift_with_own
        add_product(result, self.branch.with_weights, self.own_covariance, -1.0)
        return result

    def lost_curvature(self, varying: Array) -> Array:
        """Return what integrating the coefficients out takes from that in the varying weights."""
        branch = self.branch
        lost = branch.precision - invert(branch.spread[0] + self.own_covariance)[0]
        return sandwich(lost, np.linalg.pinv(branch.factor[varying], 1e-6))

    @cached_property
    def cost(self) -> Array:
        """What each task's expected log-likelihood loses, with its own deviation integrated out."""
        evidence, factor = self.branch.evidence, self.branch.factor
        total = self._shift_with_own.reshape(len(evidence.matrix), factor.size) @ factor.ravel()
        return 0.5 * (total + evidence.scale * evidence.traces(self.among))

    @cached_property
    def weights_covariance(self) -> Array:
        """The added covariance of each task's weights."""
        return sandwich(self.own_covariance, self.branch.factor.T)

    @cached_property
    def cell_covariances(self) -> dict[Pair, Array]:
        """The covariance between each cell's two groupings."""
        with_weights = {p: product(self.branch.factor, own) for p, own in self.with_own.items()}
        return with_weights | self.among


@dataclass(frozen=True)
class EffectsPosterior:
    """The normal posterior over all blocks' coefficients."""

    system: JointSystem
    coefficients: list[Array]  # their means
    uncertainties: list[EffectUncertainty]  # for each branch

    @classmethod
    def of(cls, system: JointSystem, means: Array) -> Self:
        """Take the covariances from a system's factorisation."""
        found = system.covariances
        pairs = zip(system.branches, found.with_own, strict=True)
        uncertainties = [EffectUncertainty(branch, own, found.among) for branch, own in pairs]
        return cls(system, system.layout.by_block(means), uncertainties)

    def unlinked(self) -> Self:
        """Return the same posterior for tasks whose weights do not depend on the coefficients."""
        uncertainties = [
            replace(each, with_own={pair: 0 * own for pair, own in each.with_own.items()})
            for each in self.uncertainties
        ]
        return replace(self, uncertainties=uncertainties)
