"""A likelihood whose rows are gone, so that its stored evidence has to be taken as exact."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from latentmtl._evidence.interface import Evidence
from latentmtl._evidence.task_scales import TaskScales
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._term import LazyPosteriors, LikelihoodTerm, Refit, SufficientStatistics


class Settled:
    """A fitted likelihood whose parameters, and quadratics for the rows, can no longer change.

    ``known_scales`` are the tasks' relative variances, if their rows were whitened by those.
    """

    _has_exact_evidence = True
    _may_be_tempered = False

    def __init__(self, likelihood: Likelihood, known_scales: Array | None = None) -> None:
        self._likelihood, self.known_scales = likelihood, known_scales

    def __getattr__(self, name: str) -> Any:
        return getattr(self._likelihood, name)

    def _wider_family(self) -> None:
        return None

    def _term(self, table: Any, regularization: float = 0.0) -> LikelihoodTerm:
        evidence = table.evidence_for_each(None, [None])[0].evidence
        log_noise = np.zeros(int(self._likelihood._has_exact_evidence))
        sums = SufficientStatistics((evidence,), table.counts, log_noise)
        return _SettledTerm(self._likelihood, sums)


@dataclass(frozen=True)
class _SettledTerm:
    """Evidence that is taken as exact. Its state is empty, and Gaussian noise is one, or scales."""

    likelihood: Likelihood
    sums: SufficientStatistics
    scales: TaskScales | None = None  # which give the weights own units, and change no evidence

    has_task_state = False
    n_shared = 0

    @cached_property
    def _in_own_units(self) -> list[Evidence]:
        evidence: Any = self.sums.evidence
        if self.scales is None:
            return list(evidence)
        units: Any = self.scales.prior.units(self.scales.relative, self.sums.counts > 0)
        return list(map(units.evidence, evidence))

    def start(self) -> Array:
        return np.zeros(0)

    def for_branches(self, state: Array, n_branches: int) -> Array:
        return state

    def digest(self, state: Array) -> Array:
        return state

    def likelihood_at(self, state: Array) -> Likelihood:
        return self.likelihood

    def evidence(self, state: Array) -> list[Evidence]:
        if not self.likelihood._has_exact_evidence:
            return list(self.sums.evidence)
        constant = -0.5 * np.log(2 * np.pi) * self.sums.counts
        return [each.rescaled(1.0, constant) for each in self._in_own_units]

    def refit(self, state: Array, evidence: list[Evidence], posteriors: LazyPosteriors) -> Refit:
        return Refit(0.0, evidence)

    def update(self, state: Array, refit: Refit, posteriors: LazyPosteriors) -> Array:
        return state

    def log_noise_slope(self, state: Array, updated: Array) -> None:
        return None

    def penalty(self, state: Array) -> float:
        return 0.0

    def noise(self, state: Array) -> Array:
        noise = [[1.0], [np.inf]] if self.likelihood._has_exact_evidence else [[0.0], [0.0]]
        result = np.repeat(noise, len(self.sums.counts), axis=1)
        if self.scales is not None:
            result[0] = self.scales.relative
        return result

    def sufficient_statistics(self, state: Array) -> SufficientStatistics:
        if self.scales is None:
            return self.sums
        evidence: Any = self.sums.evidence[0]  # A model divides what it keeps by the noise.
        return replace(self.sums, evidence=(evidence.weighted(self.scales.relative),))
