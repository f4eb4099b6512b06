"""A fitted model's stored evidence, offered to the engine in place of the rows that it sums.

For Gaussian data that evidence is exact, so a fit to it is a fit to the rows. Under any other
likelihood each row stays the quadratic that stood in for it when it was taken in.
"""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from latentmtl._evidence.centring import Centring
from latentmtl._evidence.interface import Evidence, RowFunction, RowSums, Table
from latentmtl._evidence.rows import Rows
from latentmtl._evidence.scaling import Moments, Scaling, reciprocal
from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._model.profile import ColumnProfile
from latentmtl._model.source import Result, Source
from latentmtl._numerics.linalg import mirror, sandwich
from latentmtl._typing import Array
from latentmtl._variational.history import History
from latentmtl._variational.model import VariationalModel
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._term import LazyPosteriors, LikelihoodTerm, Refit, SufficientStatistics


class StoredSource(Source):
    """The evidence of a model in the weights' space, averaged over each task's branches."""

    def __init__(self, model: VariationalModel, history: History) -> None:
        population, states = model.population, model.states
        self.counts, self._scaling = states.statistics.counts, population.scaling
        self._is_exact, self._history = model.likelihood._has_exact_evidence, history
        self._extremes = None if model.column_range is None else model.column_range.extremes
        branches: Any = states.statistics.evidence
        if population.centring is not None:
            branches = [population.centring.centred(each, -states.centres) for each in branches]
        self._branches = [each.matrix for each in branches]
        self._matrix = self._mixed(states.responsibilities[:, :, None, None])

        # The columns' moments weigh a task's rows by their curvature, and the tasks by their rows.
        first, total = int(self._scaling.intercept), self.counts.sum()
        size = self._matrix[:, 0, 0] if first else np.ones(len(self.counts))
        self._shares = self.counts / total * reciprocal(size) if first else size / total
        self._task_means = self._matrix[:, 0, first:-1] * (first * reciprocal(size))[:, None]
        self._mean = self.counts @ self._task_means / total
        second = np.tensordot(self._shares, self._matrix[:, first:-1, first:-1], 1)
        self._covariance = second - np.outer(self._mean, self._mean)

    def _mixed(self, shares: Array) -> Array:
        if len(self._branches) == 1:
            return self._branches[0]
        return reduce(add, map(np.multiply, shares, self._branches))

    def about(self, shares: Array) -> Source:
        """Return the rows as they were approximated about this mixture of the model's branches."""
        result = copy(self)
        result._matrix = self._mixed(shares)
        return result

    def moments(self, likelihood: Likelihood) -> tuple[Moments, Moments]:
        scaling, count = self._scaling, float(self.counts.sum())
        unit, variance = reciprocal(scaling.factor), np.maximum(np.diag(self._covariance), 0.0)
        features = Moments(count, scaling.origin + unit * self._mean, unit**2 * variance)
        mean, square = 0.0, 1.0  # Only exact evidence can be put in other units of y.
        if self._is_exact:
            mean = -self._shares @ self._matrix[:, 0, -1] * scaling.intercept
            square = self._shares @ self._matrix[:, -1, -1]
        level, spread = scaling.y_origin + scaling.y_scale * mean, max(square - mean**2, 0.0)
        return features, Moments(count, np.array([level]), np.array([spread * scaling.y_scale**2]))

    def profile_columns(self, features: Moments) -> ColumnProfile:
        mean, spread = features.standardise(centre=True)
        unit = reciprocal(spread * self._scaling.factor)
        task_means = (self._task_means - self._mean) * unit * (self.counts > 0)[:, None]
        kurtosis, skewness, mean_deviation = self._history.tails()
        self.profile = ColumnProfile(
            mean,
            spread,
            np.array([mean, mean]) if self._extremes is None else self._extremes,
            self._covariance * np.outer(unit, unit),
            kurtosis,
            skewness,
            mean_deviation,
            task_means,
            (task_means.T * self.counts) @ task_means / self.counts.sum(),
        )
        return self.profile

    def within_task_powers(self, features: Array, task_means: Array) -> Array:
        """Take the variance from the evidence, and the tails to be those of the whole column."""
        assert self.profile is not None
        variance = (self.profile.within_share * self.profile.spread**2)[features]
        return np.array([variance, self.profile.kurtosis[features] * variance**2])

    def of_tasks(self, tasks: Array) -> Source:
        result = copy(self)
        result.counts, result._matrix = self.counts[tasks], self._matrix[tasks]
        return result

    def table(self, scaling: Scaling, in_row_space: bool) -> Table:
        # This takes [weights, 1] in the new units to the same in the old.
        size, old = scaling.n_weights, self._scaling
        in_user_units = scaling.directions(np.eye(size + 1, size))
        in_user_units[-1, 0] = scaling.y_origin - old.y_origin
        change = np.vstack([old.standardised(in_user_units).T, np.eye(size + 1)[-1]])
        if self._is_exact:
            change *= old.y_scale / scaling.y_scale
        return _StoredTable(
            self.counts, scaling, WeightEvidence(mirror(sandwich(self._matrix, change)))
        )

    def centres(self, centring: Centring, scaling: Scaling) -> Array:
        features, old = centring.columns - 1, self._scaling
        means = old.origin[features] + self._task_means[:, features] / old.factor[features]
        return (
            (means - scaling.origin[features])
            * scaling.factor[features]
            * (self.counts > 0)[:, None]
        )

    def map(
        self, function_for: Callable[[Array], Callable[[Rows], Result]]
    ) -> Iterable[tuple[Array, Result]]:
        raise ValueError(
            "partial_fit cannot learn this model's shared parameters again without the earlier "
            "rows. Use adapt, or fit on all the rows."
        )


@dataclass(frozen=True)
class _StoredTable:
    counts: Array
    scaling: Scaling
    evidence: WeightEvidence

    def evidence_for_each(self, function: RowFunction, posteriors: Sequence[Any]) -> list[RowSums]:
        return [RowSums(self.evidence, np.zeros((0, len(self.counts))))] * len(posteriors)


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
