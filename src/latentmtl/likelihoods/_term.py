"""A likelihood together with its rows: the engine's only view of the data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

import numpy as np

from latentmtl._evidence.interface import Evidence, Posterior
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood

LazyPosteriors: TypeAlias = Callable[[], Sequence[Posterior]]
"""Computes each branch's posterior over the weights, which not every likelihood needs."""


@dataclass(frozen=True)
class SufficientStatistics:
    """All that a model keeps of its rows: enough to add more rows later."""

    evidence: tuple[Evidence, ...]  # one for all branches, or one for each
    counts: Array  # (K,) total sample weight
    parameters: Array = field(default_factory=lambda: np.zeros(0))  # of the Gaussian noise

    @property
    def typical_noise(self) -> float:
        """The Gaussian noise variance of a typical task; zero under other likelihoods."""
        return float(np.exp(self.parameters[0])) if len(self.parameters) else 0.0

    def take(self, index: Array) -> "SufficientStatistics":
        """Select tasks. An index of -1 gives a task with no rows."""
        counts = np.where(index < 0, 0.0, self.counts[index])
        return SufficientStatistics(
            tuple(each.take(index) for each in self.evidence), counts, self.parameters
        )

    def overwritten(
        self, index: Array, new: "SufficientStatistics", total: int
    ) -> "SufficientStatistics":
        """Return statistics of ``total`` tasks in which those at ``index`` are replaced."""
        counts = np.zeros(total)
        counts[: len(self.counts)], counts[index] = self.counts, new.counts
        pairs = zip(self.evidence, new.evidence, strict=True)
        evidence = tuple(old.overwritten(index, fresh, total) for old, fresh in pairs)
        return SufficientStatistics(evidence, counts, self.parameters)

    def __add__(self, other: "SufficientStatistics") -> "SufficientStatistics":
        evidence = tuple(a + b for a, b in zip(self.evidence, other.evidence, strict=True))
        return SufficientStatistics(evidence, self.counts + other.counts, self.parameters)


@dataclass(frozen=True)
class Refit:
    """What the rows say of the posteriors that approximate evidence has led to."""

    correction: float  # the expected log-likelihood, less that of the approximate evidence
    evidence: list[Evidence]  # approximated again, about those posteriors
    parameter_sums: Array = field(default_factory=lambda: np.zeros(0))  # (n_statistics, K)
    # Where draws give the expectation: its error, and the least gain that is worth seeking.
    sampling_error: float = 0.0
    resolution: float = 0.0


class LikelihoodTerm(Protocol):
    """The log-likelihood's term in the bound.

    All that it learns is its *state*: one flat array, which the engine holds and may extrapolate.
    """

    @property
    def has_task_state(self) -> bool:
        """Whether parts of the state belong to single tasks, so that new rows need iteration."""

    @property
    def n_shared(self) -> int:
        """How many entries at the front of the state belong to no single task."""

    def start(self) -> Array:
        """Return the first state."""

    def for_branches(self, state: Array, n_branches: int) -> Array:
        """Extend the state of a fit with one branch."""

    def digest(self, state: Array) -> Array:
        """Return a linear function of the state, by which extrapolation compares steps."""

    def likelihood_at(self, state: Array) -> Likelihood:
        """Return the likelihood with the state's parameters."""

    def evidence(self, state: Array) -> list[Evidence]:
        """Return the evidence for all branches, or for each."""

    def refit(self, state: Array, evidence: list[Evidence], posteriors: LazyPosteriors) -> Refit:
        """Compare the evidence with the rows themselves. Exact evidence is returned as it is."""

    def update(self, state: Array, refit: Refit, posteriors: LazyPosteriors) -> Array:
        """Take the likelihood's M-step."""

    def log_noise_slope(self, state: Array, updated: Array) -> float | None:
        """If the state is one log noise variance, return the objective's slope in it."""

    def penalty(self, state: Array) -> float:
        """Return minus the log prior on the likelihood's parameters."""

    def noise(self, state: Array) -> Array:
        """Return each task's noise variance and its degrees of freedom, of shape (2, K)."""

    def sufficient_statistics(self, state: Array) -> SufficientStatistics:
        """Return what the model keeps."""
