"""The posterior over the tasks' weights, once the effects' coefficients are uncertain too."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from latentmtl._evidence import covariance as forms
from latentmtl._evidence.latent import Regressors
from latentmtl._evidence.weight_posterior import WeightPosterior
from latentmtl._joint.evidence import JointEvidence
from latentmtl._joint.layout import Pair, summed_products
from latentmtl._joint.system import Branch
from latentmtl._numerics.linalg import invert, quadratic_forms, sandwich, times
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
            if covariance.any():
                sums, task = evidence.sums[pair][:, :-1], evidence.layout.cells[pair].task
                total += summed_products(sums, covariance, task, len(total))
        return total * evidence.scale[:, None, None]

    @cached_property
    def own_covariance(self) -> Array:
        """The added covariance of each task's u."""
        return (
            -times(self._shift_with_own.swapaxes(1, 2), self.branch.factor) @ self.branch.spread[0]
        )

    @cached_property
    def factor_gradient(self) -> Array:
        """What each task adds to the bound's gradient in F: (K, D, U)."""
        pulled = times(self.branch.curvature, self.branch.factor) @ self.own_covariance
        return -(pulled + self._shift_with_own)

    @cached_property
    def curvature(self) -> Array:
        """Each task's curvature in its weights, with the coefficients integrated out."""
        branch = self.branch
        lost = branch.precision - invert(branch.spread[0] + self.own_covariance)[0]
        return branch.curvature - sandwich(lost, np.linalg.pinv(branch.factor, 1e-6))

    @cached_property
    def cost(self) -> Array:
        """What each task's expected log-likelihood loses, with its own deviation integrated out."""
        evidence = self.branch.evidence
        total = np.einsum("kdu,du->k", self._shift_with_own, self.branch.factor)
        return 0.5 * (total + evidence.scale * traces_by_task(evidence, self.among))

    def unlinked(self) -> "EffectUncertainty":
        """Return the same uncertainty in tasks whose weights do not depend on the coefficients."""
        return replace(self, with_own={pair: 0 * own for pair, own in self.with_own.items()})


def traces_by_task(evidence: JointEvidence, covariances: dict[Pair, Array]) -> Array:
    """Sum, within each task, its entries times the covariances at their places."""
    total = np.zeros(evidence.layout.n_tasks)
    for (a, b), covariance in covariances.items():
        sums = evidence.sums[a, b][:, : covariance.shape[1]]
        by_cell = np.einsum("cij,cij->c", sums, covariance)
        total += (1 + (a != b)) * evidence.layout.cells[a, b].by_task(by_cell)
    return total


@dataclass(frozen=True)
class JointPosterior:
    """One branch's posterior over the weights and the coefficients."""

    given: WeightPosterior  # at the mean coefficients
    coefficients: list[Array]
    uncertainty: EffectUncertainty

    @property
    def regressors(self) -> Regressors:
        return self.given.regressors

    @property
    def mean(self) -> Array:
        return self.given.mean

    @cached_property
    def covariance(self) -> Array:
        added = self.uncertainty
        return self.given.covariance + sandwich(added.own_covariance, added.branch.factor.T)

    @cached_property
    def cell_covariances(self) -> dict[Pair, Array]:
        """The covariance between each cell's two sides."""
        added, factor = self.uncertainty, self.uncertainty.branch.factor
        with_weights = {
            pair: times(own.swapaxes(1, 2), factor.T).swapaxes(1, 2)
            for pair, own in added.with_own.items()
        }
        return with_weights | added.among

    def expected(self, evidence: Any = None) -> Array:
        """Average each task's evidence, by default the one that this posterior comes from."""
        own = self.uncertainty.branch.evidence
        evidence = evidence or own
        given = (
            self.given.marginal.evidence if evidence is own else evidence.given(self.coefficients)
        )
        square = quadratic_forms(given.matrix, self.mean) + traces_by_task(
            evidence, self.cell_covariances
        )
        square += np.einsum("kij,kij->k", given.matrix[:, :-1, :-1], self.covariance)
        return evidence.constant - 0.5 * evidence.scale * square

    def psi_statistics(self, form: forms.CovarianceForm) -> forms.ExpandedStatistics:
        """Return the statistics that update Psi, whose u is the first of the branch's."""
        statistics, added = self.given.psi_statistics(form), self.uncertainty
        share, size = self.regressors.responsibility, len(statistics.scatter)
        spread = added.own_covariance[:, :size, :size] * share[:, None, None]
        gradient = np.tensordot(share, added.factor_gradient, 1)[form.varying, :size]
        ((given, second),) = statistics.terms
        # The curvature at known coefficients would make the step far too short, as under drift.
        scale, matrix = added.branch.evidence.scale[:, None, None], np.zeros(given.shape)
        matrix[:, :-1, :-1] = added.curvature / scale
        return replace(
            statistics,
            gradient=statistics.gradient + gradient,
            scatter=statistics.scatter + spread.sum(0),
            terms=((matrix, second + spread * scale),),
        )
