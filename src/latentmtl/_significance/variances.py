"""How well the variances are known: Satterthwaite's degrees of freedom, and intervals."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag
from scipy.special import chdtri

from latentmtl._numerics.linalg import solve
from latentmtl._significance.derivatives import Derivatives
from latentmtl._significance.directions import Directions
from latentmtl._significance.parameters import count_fitted_rows, free_loadings
from latentmtl._significance.working_model import WorkingModel, working_model
from latentmtl._typing import Array
from latentmtl._variational.known_loadings import summed_information
from latentmtl._variational.model import VariationalModel

_MOST_PRODUCTS = 4096
"""Of the varying weights with the loadings. The memory needed is the square of this."""
_LEAST_INFORMATION = 1e-8
"""What a change that the rows cannot show is given, where each level gives at most a half."""
_LEAST_FREEDOM = 0.5


def is_affordable(model: VariationalModel) -> bool:
    """Say whether the variances are few enough, and the tasks independent as is assumed here."""
    population = model.population
    if population.uncertainty is None or population.prior.ordered:
        return False
    n_loadings = population.loadings.size - model.mixing.size
    return bool(population.varying.sum() * n_loadings <= _MOST_PRODUCTS)


@dataclass(frozen=True)
class VarianceErrors:
    """The error in the amounts of the changes: each source's, then any that scales them all."""

    model: VariationalModel

    @cached_property
    def working(self) -> WorkingModel:
        """The linear mixed model that the fit's evidence stands for."""
        return working_model(self.model)

    @property
    def directions(self) -> list[Directions]:
        """Each source's changes."""
        return [each.directions for each in self.working.sources]

    @property
    def has_noise(self) -> bool:
        """Whether the rows' evidence is divided by a noise variance."""
        return self.model.likelihood._has_exact_evidence

    @cached_property
    def _derivatives(self) -> Derivatives:
        found = self.working.linear.derivatives(self.directions)
        return found.with_scale(count_fitted_rows(self.model)) if self.has_noise else found

    @cached_property
    def _expected_covariance(self) -> Array:
        """The inverse of the restricted likelihood's expected information."""
        values, vectors = np.linalg.eigh(0.5 * self._derivatives.products[1])
        return (vectors / np.maximum(values, _LEAST_INFORMATION)) @ vectors.T

    def _observed_covariance(self) -> Array:
        """Return that from the curvature in the roots, as lmerTest does, at a maximum.

        A variance that is estimated as zero then counts as known.
        """
        model, found, directions = self.model, self._derivatives, self.directions
        has_one_noise = len(model.states.statistics.parameters) == 1
        if model.population.regularization or model.mixing.size or not has_one_noise:
            return self._expected_covariance
        kind = int(model.record.details.is_restricted)
        gradient = 0.5 * (found.squares - found.traces[kind])
        gradients = np.split(gradient, np.cumsum(list(map(len, directions))))
        in_root = np.concatenate([*(each.in_root for each in directions), [1.0]])
        change = np.outer(in_root, in_root)
        curvature = change * (found.crossed - 0.5 * found.products[kind])
        curvature -= block_diag(*map(Directions.bend_in_root, directions, gradients), 0.0)
        curvature = 0.5 * (curvature + curvature.T)
        is_used = np.diag(found.products[0]) > 1e-9  # A constant column's variance is not.
        if np.linalg.eigvalsh(curvature[np.ix_(is_used, is_used)])[0] <= 1e3 * _LEAST_INFORMATION:
            return self._expected_covariance
        return change * solve(curvature * np.outer(is_used, is_used), np.diag(1.0 * is_used))

    def added_variance(self, contrasts: Array) -> Array:
        """Return what Kenward and Roger add to squared errors, as the variances are estimates."""
        contrasts = self._estimable(contrasts)
        return (contrasts @ self._derivatives.bend(self._expected_covariance) * contrasts).sum(1)

    def degrees_of_freedom(self, contrasts: Array, is_expected: bool) -> Array:
        """Return Satterthwaite's, for combinations of the known loadings of shape (n, D, T).

        From the expected information, they are Kenward and Roger's.
        """
        covariance = self._expected_covariance if is_expected else self._observed_covariance()
        found, contrasts = self._derivatives, self._estimable(contrasts)
        variance = (contrasts @ found.covariance * contrasts).sum(1)
        slopes = (contrasts @ found.slopes * contrasts).sum(2)
        error = (covariance @ slopes * slopes).sum(0)
        return np.divide(2 * variance**2, error, np.full(len(error), np.nan), where=error > 0)

    def _estimable(self, contrasts: Array) -> Array:
        """Take out what aliased columns leave open, such as the common part of pooled levels."""
        linear, free = self.working.linear, free_loadings(self.model)
        is_kept, contrasts = linear.free[free], contrasts[:, free]
        if is_kept.all():
            return contrasts
        products = summed_information(linear.evidence.matrix[:, :-1, :-1], linear.known, free)
        null = np.eye(len(products))[:, ~is_kept]
        null[is_kept] = -solve(products[is_kept][:, is_kept], products[is_kept][:, ~is_kept])
        return (contrasts - contrasts @ null @ np.linalg.pinv(null))[:, is_kept]

    def limits(self, variance: Array, slopes: Array, least: Array, coverage: float) -> Array:
        """Return two rows of limits for variances, given their slopes in the sources' changes.

        A variance, plus that of a level's own estimate, is about a multiple of a chi-squared
        variable. The standard error and the effective number of levels give its shift and scale.
        ``least`` holds the squared errors that quadrature has found, or zeros.
        """
        found = self._derivatives
        is_variance = np.concatenate([each.is_variance for each in self.directions])
        squares = np.diag(found.products[1])[: len(is_variance)]
        n_levels = found.traces[1, : len(is_variance)] ** 2 / np.maximum(squares, 1e-12)
        main = np.abs(slopes * is_variance).argmax(1)
        freedom = n_levels[main] * slopes.any(1)

        slopes = np.column_stack([slopes, variance]) if self.has_noise else slopes
        error = np.maximum((slopes @ self._expected_covariance * slopes).sum(1), 1e-300)
        # On a few labels or counts, the quadratics claim to know more than the rows do.
        excess = np.maximum(least / error, 1.0)
        error = error * excess
        freedom = np.maximum(np.maximum(freedom / excess, 2 * variance**2 / error), _LEAST_FREEDOM)
        total, tail = np.sqrt(error * freedom / 2), 0.5 - coverage / 2
        ratios = freedom / chdtri(freedom, np.array([[tail], [1 - tail]]))
        return np.maximum(variance + total * (ratios - 1), 0.0)
