"""A fitted model's stored evidence, offered to the engine in place of the rows that it sums.

For Gaussian data that evidence is exact, so a fit to it is a fit to the rows. Under any other
likelihood each row stays the quadratic that stood in for it when it was taken in.
"""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import reduce
from operator import add
from typing import Any, cast

import numpy as np
from scipy.linalg import block_diag

from latentmtl._evidence.centring import Centring
from latentmtl._evidence.interface import Table
from latentmtl._evidence.layout import Layout
from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._model.history import History
from latentmtl._model.model import VariationalModel
from latentmtl._rows.profile import ColumnProfile
from latentmtl._rows.rows import Rows
from latentmtl._rows.scaling import Moments, Scaling, reciprocal
from latentmtl._rows.task_moments import TaskMoments
from latentmtl._selection.units import ROBUST_SPREADS
from latentmtl._tables.source import Result, Source
from latentmtl._tables.views import SummedTable, tempered
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood


class StoredSource(Source):
    """The evidence of a model in the weights' space, averaged over each task's branches.

    ``scale`` multiplies it, for rows that now seem more or less noisy than they did.
    """

    def __init__(self, model: VariationalModel, scale: float = 1.0) -> None:
        population, states = model.population, model.states
        self.counts, self.predictors = states.statistics.counts, population.predictors
        self._model, self._history = model, cast(History, model.history)
        self.targets = self._history.targets
        self._is_exact, self._scale = model.likelihood._has_exact_evidence, scale
        self._branches: Any = (model.effects or states.statistics).evidence
        if population.centring is not None:
            self._branches = [
                population.centring.centred(e, -states.centres) for e in self._branches
            ]
        self._evidence = self._mixed(states.responsibilities)

        # The columns' moments weigh a task's rows by their curvature, and the tasks by their rows.
        scaling, step, matrix = population.scaling, self.predictors.copies, self._evidence.matrix
        self._origin, self._factor = scaling.origin[::step], scaling.factor[::step]
        gram: Any = reduce(add, (matrix[:, c:-1:step, c:-1:step] for c in range(step)))
        first, total = int(scaling.intercept), self.counts.sum()
        size = gram[:, 0, 0] if first else np.ones(len(self.counts))
        self._shares = self.counts / total * reciprocal(size) if first else size / total
        self._task_means = gram[:, 0, first:] * (first * reciprocal(size))[:, None]
        self._mean = self.counts @ self._task_means / total
        second = np.tensordot(self._shares, gram[:, first:, first:], 1)
        if not (first or self._is_exact) and self._history.n_summed:
            # With no column of ones, only the history can tell the columns' size from curvature.
            second *= self._history.mean_squares() @ self._factor**2 / max(np.trace(second), 1e-300)
        self._covariance = second - np.outer(self._mean, self._mean)

    @property
    def layout(self) -> Layout:
        return self._evidence.layout

    def _mixed(self, shares: Array) -> WeightEvidence:
        if len(self._branches) == 1:
            return self._branches[0]
        return reduce(add, map(WeightEvidence.weighted, self._branches, shares))

    def about(self, shares: Array) -> Source:
        """Return the rows as they were approximated about this mixture of the model's branches."""
        result = copy(self)
        result._evidence = self._mixed(shares)
        return result

    def moments(self, likelihood: Likelihood) -> tuple[Moments, Moments]:
        scaling, count = self._model.population.scaling, float(self.counts.sum())
        unit, variance = reciprocal(self._factor), np.maximum(np.diag(self._covariance), 0.0)
        features = Moments(count, self._origin + unit * self._mean, unit**2 * variance)
        mean, square = 0.0, 1.0  # Only exact evidence can be put in other units of y.
        if self._is_exact:
            mean = -self._shares @ self._evidence.matrix[:, 0, -1] * scaling.intercept
            square = self._shares @ self._evidence.matrix[:, -1, -1]
        level, spread = scaling.y_origin + scaling.y_scale * mean, max(square - mean**2, 0.0)
        return features, Moments(count, np.array([level]), np.array([spread * scaling.y_scale**2]))

    def profile_columns(self, features: Moments) -> ColumnProfile:
        mean, spread = features.standardise(centre=True)
        unit = reciprocal(spread * self._factor)
        task_means = (self._task_means - self._mean) * unit * (self.counts > 0)[:, None]
        seen = self._model.column_range
        kurtosis, skewness = self._history.tails()
        self.profile = ColumnProfile(
            mean,
            spread,
            np.array([mean, mean]) if seen is None else seen.extremes,
            self._covariance * np.outer(unit, unit),
            kurtosis,
            skewness,
            task_means,
            (task_means.T * self.counts) @ task_means / self.counts.sum(),
        )
        return self.profile

    def task_moments(self, likelihood: Likelihood, features: Array) -> TaskMoments:
        """Read them off the evidence, whose last column is minus the working response."""
        places, matrix = np.r_[-1, features + 1], self._evidence.matrix
        per_row = reciprocal(matrix[:, 0, 0])
        means = matrix[:, 0, places].T * per_row
        squares = self.counts * (matrix[:, places, places].T * per_row - means**2)
        products = self.counts * (matrix[:, -1, places[1:]].T * per_row - means[0] * means[1:])
        if not self._is_exact:
            squares[0] = self.counts * np.maximum(self.counts - 1, 0.0) * per_row
        means[1:] += (self._origin * self._factor)[features, None]
        squares = np.maximum(squares, 0.0)
        return TaskMoments(self.counts, means, squares, products[None], self._is_exact)

    def robust_moments(self, features: Array) -> Array:
        """Go by the units of the last fit, which no later row has swayed."""
        return np.array([self._origin, reciprocal(self._factor) / ROBUST_SPREADS])[:, features]

    def within_task_powers(self, features: Array, task_means: Array) -> Array:
        """Take the variance from the evidence, and the tails to be those of the whole column."""
        assert self.profile is not None
        variance = (self.profile.within_share * self.profile.spread**2)[features]
        return np.array([variance, self.profile.kurtosis[features] * variance**2])

    def given(self, coefficients: Sequence[Array]) -> Source:
        result, unit = copy(self), self._model.population.scaling.y_scale
        result._evidence = self._evidence.given([own / unit for own in coefficients])
        return result

    def of_tasks(self, tasks: Array) -> Source | None:
        if self.layout.has_effects:
            return None
        result = copy(self)
        result.counts, result._evidence = self.counts[tasks], self._evidence.take(tasks)
        return result

    def table(
        self,
        scaling: Scaling,
        in_row_space: bool = False,
        centring: Centring | None = None,
        centres: Array | None = None,
    ) -> Table:
        scaling = self.predictors.units(scaling)
        old = self._model.population.scaling
        # This takes [weights, 1] in the new units to the same in the old.
        change = block_diag(scaling.converted(np.eye(scaling.n_weights), old).T, 1.0)
        change[0, -1] = (scaling.y_origin - old.y_origin) / old.y_scale * old.intercept
        if self._is_exact:
            change *= old.y_scale / scaling.y_scale
        evidence = self._evidence.substituted(change)
        if centring is not None and centres is not None:
            evidence = centring.centred(evidence, centres)
        return tempered(SummedTable(self.counts, scaling, evidence), 1 / self._scale)

    def centres(self, centring: Centring, scaling: Scaling) -> Array:
        features = centring.columns - 1
        means = self._origin[features] + self._task_means[:, features] / self._factor[features]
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
