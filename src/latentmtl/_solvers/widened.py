"""A posterior over the weights that includes the uncertainty of what tasks share."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Any, Protocol

import numpy as np

from latentmtl._evidence import covariance as forms
from latentmtl._evidence.latent import Regressors
from latentmtl._evidence.layout import Pair
from latentmtl._numerics.linalg import quadratic_forms
from latentmtl._solvers.dense import WeightPosterior
from latentmtl._solvers.sparse.posterior import EffectUncertainty
from latentmtl._typing import Array


class SharedUncertainty(Protocol):
    """What the effects' coefficients, or under REML the loadings, add to a posterior given them.

    A task's weights are its prior mean plus ``F u``, where u may go on with a standard normal s.
    """

    @property
    def own_covariance(self) -> Array:
        """The added covariance of u, of shape (K, U, U)."""

    @property
    def factor_gradient(self) -> Array:
        """What each task adds to the bound's gradient in F, of shape (K, D, U)."""

    @property
    def weights_covariance(self) -> Array:
        """The added covariance of the weights, of shape (K, D, D)."""

    @property
    def cell_covariances(self) -> dict[Pair, Array]:
        """The added covariance between each cell's two groupings."""


@dataclass(frozen=True)
class WidenedPosterior:
    """One branch's posterior over the weights and over any coefficients."""

    given: WeightPosterior  # were the shared parts known to be at their means
    added: list[SharedUncertainty]
    coefficients: list[Array]  # the means of each block's
    effects: EffectUncertainty | None  # the part of ``added`` that they cause

    @property
    def regressors(self) -> Regressors:
        return self.given.regressors

    @property
    def mean(self) -> Array:
        return self.given.mean

    @cached_property
    def covariance(self) -> Array:
        return sum((each.weights_covariance for each in self.added), self.given.covariance)

    @cached_property
    def cell_covariances(self) -> dict[Pair, Array]:
        """The covariance between each cell's two groupings."""
        first, *others = (each.cell_covariances for each in self.added)
        return {pair: sum((each[pair] for each in others), own) for pair, own in first.items()}

    def expected(self, evidence: Any = None) -> Array:
        """Average each task's evidence, by default the one that this posterior comes from."""
        given = self.given.marginal.evidence
        own = given if self.effects is None else self.effects.branch.evidence
        if (evidence := evidence or own) is not own:
            given = evidence.given(self.coefficients)
        elif self.effects is not None and len(self.added) == 1:
            # The cost holds the prior's loss on u too, which is half the trace that is added.
            of_prior = 0.5 * np.einsum("kii->k", self.effects.own_covariance)
            return self.given.expected() - self.effects.cost + of_prior
        # E[v'Qv] is the quadratic at the mean, plus the trace of Q times the covariance.
        square = quadratic_forms(given.matrix, self.mean) + evidence.traces(self.cell_covariances)
        square += np.einsum("kij,kij->k", given.matrix[:, :-1, :-1], self.covariance)
        return evidence.constant - 0.5 * evidence.scale * square

    def psi_statistics(self, form: forms.CovarianceForm) -> forms.ExpandedStatistics:
        """Return the statistics that update Psi, whose u comes before any s."""
        share, size = self.regressors.responsibility, len(self.given.marginal.root)
        added = reduce(add, (each.own_covariance[:, :size, :size] for each in self.added))
        gradient = reduce(add, (np.tensordot(share, e.factor_gradient, 1) for e in self.added))
        # The curvature at known coefficients would make the step far too short, as under drift.
        lost = None if self.effects is None else self.effects.lost_curvature(form.varying)
        statistics = self.given.psi_statistics(form, added, lost)
        return replace(
            statistics,
            gradient=statistics.gradient + gradient[form.varying, :size],
            scatter=statistics.scatter + np.tensordot(share, added, 1),
        )
