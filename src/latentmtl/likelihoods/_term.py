"""A likelihood bound to its rows: the engine's only view of the data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from latentmtl._evidence.interface import (
    Evidence,
    Posterior,
    SiteFunction,
    Table,
    evidence_for_each,
)
from latentmtl._typing import Array


@dataclass(frozen=True)
class SufficientStatistics:
    """All that a model keeps of its rows."""

    evidence: tuple[Evidence, ...]  # one for all branches, or one for each
    counts: Array  # (K,) total weight
    parameters: Array = field(default_factory=lambda: np.zeros(0))  # the likelihood's parameters

    def take(self, index: Array) -> "SufficientStatistics":
        """Select tasks. An index of -1 gives a task with no rows."""
        counts = np.where(index < 0, 0.0, self.counts[index])
        return SufficientStatistics(
            tuple(sheet.take(index) for sheet in self.evidence), counts, self.parameters
        )

    def overwritten(
        self, index: Array, new: "SufficientStatistics", total: int
    ) -> "SufficientStatistics":
        """Return a memory of ``total`` tasks in which those at ``index`` are replaced."""
        counts = np.zeros(total)
        counts[: len(self.counts)], counts[index] = self.counts, new.counts
        pairs = zip(self.evidence, new.evidence, strict=True)
        evidence = tuple(old.overwritten(index, fresh, total) for old, fresh in pairs)
        return SufficientStatistics(evidence, counts, self.parameters)

    def __add__(self, other: "SufficientStatistics") -> "SufficientStatistics":
        evidence = tuple(a + b for a, b in zip(self.evidence, other.evidence, strict=True))
        return SufficientStatistics(evidence, self.counts + other.counts, self.parameters)


class LikelihoodTerm(Protocol):
    """Turns a state, which the engine holds as one flat array, into evidence."""

    @property
    def is_local(self) -> bool:
        """Whether the state has parts that belong to single tasks."""

    def start(self) -> Array:
        """Return the first state."""

    def branched(self, state: Array, n_branches: int) -> Array:
        """Extend the state of a fit with one branch."""

    def evidence(self, state: Array) -> list[Evidence]:
        """Return the evidence for all branches, or for each."""

    def review(
        self, evidence: list[Evidence], posteriors: Callable[[], Sequence[Posterior]]
    ) -> tuple[float, list[Evidence]]:
        """Return what the bound gains from the true likelihood, and evidence that fits better."""

    def update(
        self, state: Array, evidence: list[Evidence], posteriors: Callable[[], Sequence[Posterior]]
    ) -> Array:
        """Take the likelihood's M-step."""

    def penalty(self, state: Array) -> float:
        """Return minus the log prior on the likelihood's parameters."""

    def noise(self, state: Array) -> Array:
        """Return each task's noise variance and its degrees of freedom, of shape (2, K)."""

    def memory(self, state: Array) -> SufficientStatistics:
        """Return what the model keeps."""


@dataclass(frozen=True)
class QuadraticApproximation:
    """Evidence that is refitted to each branch's posterior. The state is the evidence itself."""

    table: Table
    expectation: SiteFunction
    first: Evidence
    earlier: SufficientStatistics | None

    is_local = True

    def _with_earlier(self, evidence: Evidence, branch: int) -> Evidence:
        return evidence if self.earlier is None else evidence + self.earlier.evidence[branch]

    def start(self) -> Array:
        n_branches = 1 if self.earlier is None else len(self.earlier.evidence)
        return np.concatenate([self._with_earlier(self.first, g).values for g in range(n_branches)])

    def branched(self, state: Array, n_branches: int) -> Array:
        return np.tile(state, n_branches)

    def evidence(self, state: Array) -> list[Evidence]:
        by_branch = state.reshape(-1, len(self._with_earlier(self.first, 0).values))
        return [self._with_earlier(self.first, g).with_values(v) for g, v in enumerate(by_branch)]

    def review(
        self, evidence: list[Evidence], posteriors: Callable[[], Sequence[Posterior]]
    ) -> tuple[float, list[Evidence]]:
        correction, better = 0.0, list(evidence)
        live = {  # A branch that no task is in cannot change the bound.
            branch: posterior
            for branch, posterior in enumerate(posteriors())
            if self.earlier is not None or not posterior.regressors.responsibility.max() < 1e-30
        }
        refitted = evidence_for_each(self.table, self.expectation, list(live.values()))
        for (branch, posterior), fresh in zip(live.items(), refitted, strict=True):
            weight = posterior.regressors.responsibility
            better[branch] = self._with_earlier(fresh, branch)
            gain = posterior.expected(better[branch]) - posterior.expected(evidence[branch])
            correction += float(weight @ gain)
        return correction, better

    def update(
        self, state: Array, evidence: list[Evidence], posteriors: Callable[[], Sequence[Posterior]]
    ) -> Array:
        return np.concatenate([sheet.values for sheet in evidence])

    def penalty(self, state: Array) -> float:
        return 0.0

    def noise(self, state: Array) -> Array:
        return np.zeros((2, len(self.table.counts)))

    def memory(self, state: Array) -> SufficientStatistics:
        earlier = 0.0 if self.earlier is None else self.earlier.counts
        return SufficientStatistics(tuple(self.evidence(state.copy())), self.table.counts + earlier)
