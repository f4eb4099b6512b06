"""The term in the bound of any likelihood that is not Gaussian."""

from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from latentmtl._evidence.interface import Evidence, Table
from latentmtl._numerics.threads import concatenated
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._standardised import StandardisedLikelihood
from latentmtl.likelihoods._term import LazyPosteriors, Refit, SufficientStatistics

_NEGLIGIBLE_RESPONSIBILITY = 1e-30
_FEWEST_TASKS, _FEWEST_ENTRIES = 30, 20_000
"""For digests. Those of fewer tasks might not tell steps apart, and fewer entries cost nothing."""
_SAMPLING_ERROR = 0.005
"""Of a situation's expected log-likelihood, where its utilities are very uncertain."""
_RESOLUTION, _MOST_COUNTED = 1e-5, 50
"""The gain for each situation below which the draws' error decides a step. In a task with more
situations than the second, the weights are so certain that further ones add none."""


@dataclass(frozen=True)
class QuadraticApproximation:
    """Stands a quadratic in for the log-likelihood, and refits it to each branch's posterior.

    The state holds the parameters that are being learned, then each branch's evidence.
    """

    likelihood: Likelihood
    table: Table
    n_learned: int
    first: Evidence  # of the table's rows, before there is any posterior
    earlier: SufficientStatistics | None  # of the rows that a fitted model has already seen

    has_task_state = True

    @classmethod
    def learning(cls, likelihood: Likelihood, table: Table) -> Self:
        """Start a fit."""
        spread = StandardisedLikelihood(likelihood, table.scaling.y_scale).unit
        parameters = np.array(likelihood.initial_parameters(spread), float)
        likelihood = likelihood.with_parameters(parameters) if len(parameters) else copy(likelihood)
        if spread != 1:
            likelihood._spread = spread
        return cls(likelihood, table, len(parameters), _first_evidence(likelihood, table), None)

    @classmethod
    def frozen(cls, likelihood: Likelihood, table: Table, earlier: SufficientStatistics) -> Self:
        """Add rows to a fitted model."""
        return cls(likelihood, table, 0, _first_evidence(likelihood, table), earlier)

    @property
    def n_shared(self) -> int:
        return self.n_learned

    @property
    def _n_front(self) -> int:
        """How many entries of the state come before the evidence."""
        return self.n_learned

    def held_at(self, parameters: Array) -> Self:
        """Return the term with these parameters, whose state is then the evidence alone."""
        return replace(self, likelihood=self.likelihood_at(parameters), n_learned=0)

    def _with_earlier(self, evidence: Evidence, branch: int) -> Evidence:
        return evidence if self.earlier is None else evidence + self.earlier.evidence[branch]

    def start(self) -> Array:
        n_branches = 1 if self.earlier is None else len(self.earlier.evidence)
        evidence = [self._with_earlier(self.first, g).values for g in range(n_branches)]
        return np.concatenate([self.likelihood.parameters_[: self.n_learned], *evidence])

    def for_branches(self, state: Array, n_branches: int) -> Array:
        parameters, evidence = np.split(state, [self._n_front])
        return np.concatenate([parameters, *[evidence] * n_branches])

    def digest(self, state: Array) -> Array:
        """Tell many independent tasks' evidence in two numbers each, which spares the history."""
        first: Any = self.first
        count, size = len(self.table.counts), self.table.scaling.n_weights + 1
        if count < _FEWEST_TASKS or count * size**2 < _FEWEST_ENTRIES or first.layout.has_effects:
            return state
        return np.concatenate([state[: self._n_front], *(e.digest for e in self.evidence(state))])

    def likelihood_at(self, state: Array) -> Likelihood:
        if not self.n_learned:
            return self.likelihood
        limits = self.likelihood.parameter_limits(self.likelihood._spread)
        return self.likelihood.with_parameters(np.clip(state[: self.n_learned], *limits))

    def evidence(self, state: Array) -> list[Evidence]:
        size = len(self._with_earlier(self.first, 0).values)
        by_branch = state[self._n_front :].reshape(-1, size)
        return [self._with_earlier(self.first, g).with_values(v) for g, v in enumerate(by_branch)]

    def refit(self, state: Array, evidence: list[Evidence], posteriors: LazyPosteriors) -> Refit:
        in_use = {  # A branch that no task is in cannot change the bound.
            branch: posterior
            for branch, posterior in enumerate(posteriors())
            if self.earlier is not None
            or not posterior.regressors.responsibility.max() < _NEGLIGIBLE_RESPONSIBILITY
        }
        likelihood = StandardisedLikelihood(self.likelihood_at(state), self.table.scaling.y_scale)
        function = likelihood.learning_terms if self._n_front else likelihood.expectation
        passes = self.table.evidence_for_each(function, list(in_use.values()))

        correction, refitted = 0.0, list(evidence)
        parameter_sums: Any = 0.0
        for (branch, posterior), sums in zip(in_use.items(), passes, strict=True):
            responsibility = posterior.regressors.responsibility
            refitted[branch] = self._with_earlier(sums.evidence, branch)
            gain = posterior.expected(refitted[branch]) - posterior.expected(evidence[branch])
            correction += float(responsibility @ gain)
            parameter_sums = parameter_sums + sums.statistics * responsibility
        return Refit(correction, refitted, parameter_sums)

    def update(self, state: Array, refit: Refit, posteriors: LazyPosteriors) -> Array:
        evidence = (each.values for each in refit.evidence)
        return concatenated([self._updated_front(state, refit), *evidence])

    def _updated_front(self, state: Array, refit: Refit) -> Array:
        if not self.n_learned:
            return np.zeros(0)
        return self.likelihood_at(state).update_parameters(refit.parameter_sums.sum(1))

    def log_noise_slope(self, state: Array, updated: Array) -> None:
        return None

    def penalty(self, state: Array) -> float:
        return self.likelihood_at(state).parameter_penalty()

    def noise(self, state: Array) -> Array:
        return np.zeros((2, len(self.table.counts)))

    def sufficient_statistics(self, state: Array) -> SufficientStatistics:
        earlier = 0.0 if self.earlier is None else self.earlier.counts
        evidence = tuple(each.to_keep() for each in self.evidence(state))
        return SufficientStatistics(evidence, self.table.counts + earlier)


class SampledApproximation(QuadraticApproximation):
    """A term whose value and curvature are averages over draws, and so agree only nearly."""

    def refit(self, state: Array, evidence: list[Evidence], posteriors: LazyPosteriors) -> Refit:
        counts = self.table.counts
        return replace(
            super().refit(state, evidence, posteriors),
            sampling_error=_SAMPLING_ERROR * float(counts.sum()),
            resolution=_RESOLUTION * float(np.minimum(counts, _MOST_COUNTED).sum()),
        )


def _first_evidence(likelihood: Likelihood, table: Table) -> Evidence:
    function = StandardisedLikelihood(likelihood, table.scaling.y_scale).first_terms
    return table.evidence_for_each(function, [None])[0].evidence
