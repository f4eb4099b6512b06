"""How a likelihood's rows become evidence: exactly under normal noise, and else by quadratics."""

from copy import copy
from dataclasses import dataclass
from typing import Protocol, cast

import numpy as np

from latentmtl._evidence.interface import Evidence, Table
from latentmtl._typing import Array
from latentmtl.likelihoods._approximation import QuadraticApproximation, SampledApproximation
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._deviations import WithDeviations, has_deviations
from latentmtl.likelihoods._term import LikelihoodTerm, SufficientStatistics


class EvidenceRule(Protocol):
    """What the engine needs of a likelihood beyond its densities."""

    def _term(self, table: Table, regularization: float = 0.0) -> LikelihoodTerm:
        """Return the likelihood's term in the bound for these rows, with parameters to learn."""

    def _frozen_term(self, table: Table, earlier: SufficientStatistics) -> LikelihoodTerm:
        """Return the term for further rows of a fitted model, whose parameters stay as they are."""

    def _stored_evidence(self, statistics: SufficientStatistics, noise: Array) -> list[Evidence]:
        """Return the evidence that a fitted model's posteriors rest on."""

    def _working_terms(
        self, y: Array, mean: Array, variance: Array, noise: Array
    ) -> tuple[Array, Array]:
        """Return each row's expected slope and curvature in the user's units."""


def evidence_rule(likelihood: Likelihood) -> EvidenceRule:
    """Return a likelihood's rule. One whose evidence is exact is its own."""
    if likelihood._has_exact_evidence:
        return cast(EvidenceRule, likelihood)
    return _ByQuadratics(likelihood)


@dataclass(frozen=True)
class _ByQuadratics:
    """The rule of a likelihood that has no noise variance to scale its evidence by."""

    likelihood: Likelihood

    def _term(self, table: Table, regularization: float = 0.0) -> LikelihoodTerm:
        own = copy(self.likelihood)
        own.regularization_ = min(regularization, float(table.counts.sum()) / 4)
        if regularization and table.counts.sum() < 2 * table.scaling.n_weights:
            own.least_noise_ = 1e-4
        return _approximation(own).learning(own, table)

    def _frozen_term(self, table: Table, earlier: SufficientStatistics) -> LikelihoodTerm:
        return _approximation(self.likelihood).frozen(self.likelihood, table, earlier)

    def _stored_evidence(self, statistics: SufficientStatistics, noise: Array) -> list[Evidence]:
        return list(statistics.evidence)

    def _working_terms(
        self, y: Array, mean: Array, variance: Array, noise: Array
    ) -> tuple[Array, Array]:
        _, slope, curvature = self.likelihood.expectation(y, mean, variance)
        return slope, np.broadcast_to(curvature, y.shape)


def _approximation(likelihood: Likelihood) -> type[QuadraticApproximation]:
    if likelihood._has_alternatives:
        return SampledApproximation
    return WithDeviations if has_deviations(likelihood) else QuadraticApproximation
