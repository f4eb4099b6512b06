"""A likelihood whose rows are gone, so that its stored evidence has to be taken as exact."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from latentmtl._evidence.interface import Evidence
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._term import LazyPosteriors, LikelihoodTerm, Refit, SufficientStatistics


class Settled:
    """A fitted likelihood whose parameters, and quadratics for the rows, can no longer change."""

    _has_exact_evidence = True

    def __init__(self, likelihood: Likelihood) -> None:
        self._likelihood = likelihood

    def __getattr__(self, name: str) -> Any:
        return getattr(self._likelihood, name)

    def _wider_family(self) -> None:
        return None

    def _term(self, table: Any, regularization: float = 0.0) -> LikelihoodTerm:
        evidence = table.evidence_for_each(None, [None])[0].evidence
        return _SettledTerm(self._likelihood, SufficientStatistics((evidence,), table.counts))


@dataclass(frozen=True)
class _SettledTerm:
    """Evidence that is taken as exact. Its state is empty."""

    likelihood: Likelihood
    sums: SufficientStatistics

    has_task_state = False
    n_shared = 0

    def start(self) -> Array:
        return np.zeros(0)

    def for_branches(self, state: Array, n_branches: int) -> Array:
        return state

    def likelihood_at(self, state: Array) -> Likelihood:
        return self.likelihood

    def evidence(self, state: Array) -> list[Evidence]:
        return list(self.sums.evidence)

    def refit(self, state: Array, evidence: list[Evidence], posteriors: LazyPosteriors) -> Refit:
        return Refit(0.0, evidence)

    def update(self, state: Array, refit: Refit, posteriors: LazyPosteriors) -> Array:
        return state

    def log_noise_slope(self, state: Array, updated: Array) -> None:
        return None

    def penalty(self, state: Array) -> float:
        return 0.0

    def noise(self, state: Array) -> Array:
        return np.zeros((2, len(self.sums.counts)))

    def sufficient_statistics(self, state: Array) -> SufficientStatistics:
        return self.sums
