"""A likelihood as the engine calls it: on standardised targets, with its columns beside them."""

from dataclasses import dataclass

import numpy as np

from latentmtl._evidence.interface import RowTerms
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._row_parameters import density_and_scores

Columns = dict[str, Array]


@dataclass(frozen=True)
class StandardisedLikelihood:
    """Takes targets and predictors that are divided by ``y_scale`` back to the user's units.

    Each method that returns ``RowTerms`` is a ``RowFunction``, for a table to sum.
    """

    likelihood: Likelihood
    y_scale: float

    @property
    def unit(self) -> float:
        """The size of one standardised unit, as the likelihood sees it."""
        return 1.0 if self.likelihood.scale_free else self.y_scale

    def _to_user(self, y: Array, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        unit = self.unit
        return (y, mean, variance) if unit == 1 else (y * unit, mean * unit, variance * unit**2)

    def _from_user(self, value: Array, slope: Array, curvature: Array) -> RowTerms:
        unit = self.unit
        if unit == 1:
            return RowTerms(value, slope, curvature)
        return RowTerms(value + np.log(unit), slope * unit, curvature * unit**2)

    def expectation(self, y: Array, mean: Array, variance: Array, columns: Columns) -> RowTerms:
        """Average each row's log-likelihood over its predictor."""
        bound = self.likelihood.with_columns(columns)
        return self._from_user(*bound.expectation(*self._to_user(y, mean, variance)))

    def learning_terms(self, y: Array, mean: Array, variance: Array, columns: Columns) -> RowTerms:
        """Return the expectation, with the statistics that update the parameters."""
        bound = self.likelihood.with_columns(columns)
        terms, statistics = bound.expectation_and_statistics(*self._to_user(y, mean, variance))
        return self._from_user(*terms)._replace(statistics=statistics)

    def first_terms(self, y: Array, mean: Array, variance: Array, columns: Columns) -> RowTerms:
        """Approximate the log-likelihood before there is any posterior."""
        bound = self.likelihood.with_columns(columns)
        return self._from_user(*bound.first_expectation(*self._to_user(y, mean, variance)[:2]))

    def diagnostics(self, y: Array, mean: Array, variance: Array, columns: Columns) -> RowTerms:
        """Return the diagnostic statistics alone."""
        bound, zeros = self.likelihood.with_columns(columns), np.zeros(np.broadcast(y, mean).shape)
        statistics = bound.diagnostic_statistics(*self._to_user(y, mean, variance))
        return RowTerms(zeros, zeros, zeros, statistics)

    def log_density(
        self, y: Array, predictor: Array, columns: Columns
    ) -> tuple[Array, Array, Array]:
        """Evaluate each row's log-likelihood, slope and curvature at a known predictor."""
        if self.likelihood._has_exact_evidence:  # At the unit noise of a typical row.
            return self.expectation(y, predictor, np.zeros(1), columns)[:3]
        bound = self.likelihood.with_columns(columns)
        return self._from_user(*bound.log_density(y * self.unit, predictor * self.unit))[:3]

    def density_and_scores(self, y: Array, predictor: Array, columns: Columns) -> list[Array]:
        """Evaluate that log-likelihood and its slope, and then its slope in each row parameter."""
        bound = self.likelihood.with_columns(columns)
        terms, scores = density_and_scores(bound, y * self.unit, predictor * self.unit)
        return [*self._from_user(*terms)[:2], *scores]

    def sample(self, predictor: Array, columns: Columns, rng: np.random.Generator) -> Array:
        """Draw standardised targets."""
        return self.likelihood.with_columns(columns).sample(predictor * self.unit, rng) / self.unit
