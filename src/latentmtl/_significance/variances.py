"""How well the variances are known, and what their error means for tests of the known loadings."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from latentmtl._model.figures import CovarianceErrors
from latentmtl._model.model import VariationalModel
from latentmtl._numerics.linalg import solve, square_root
from latentmtl._significance.derivatives import Curvature, Gradient, with_scale
from latentmtl._significance.directions import Directions, root_hessian
from latentmtl._significance.parameters import count_fitted_rows
from latentmtl._significance.working_model import WorkingModel, working_model
from latentmtl._typing import Array

_MOST_PRODUCTS = 4096
"""Of the varying weights with the loadings. The memory needed is the square of this."""
_LEAST_INFORMATION = 1e-8
"""What a change that the rows cannot show is given, where each level gives at most a half."""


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
        return self.model.likelihood._learns_noise

    @property
    def is_at_maximum(self) -> bool:
        """Whether the fit maximised the working model's own likelihood, plain or restricted."""
        model = self.model
        has_one_noise = len(model.states.statistics.parameters) == 1 and not model.population.scales
        has_one_noise &= self.has_noise
        return has_one_noise and not (model.population.regularization or model.mixing.size)

    @cached_property
    def derivatives(self) -> tuple[Gradient, Curvature]:
        """Those of the working model's likelihood."""
        found = self.working.linear.derivatives(self.directions)
        return with_scale(*found, count_fitted_rows(self.model)) if self.has_noise else found

    @cached_property
    def expected_root(self) -> Array:
        """A root of the inverse of the restricted likelihood's expected information."""
        values, vectors = np.linalg.eigh(0.5 * self.derivatives[1].products[1])
        return vectors / np.sqrt(np.maximum(values, _LEAST_INFORMATION))

    def _observed_root(self) -> Array:
        """Return that from the curvature in the Cholesky roots, as lmerTest does, at a maximum.

        A variance that is estimated as zero then counts as known.
        """
        if not self.is_at_maximum:
            return self.expected_root
        (first, second), directions = self.derivatives, self.directions
        kind = int(self.model.record.details.is_restricted)
        in_root = [(1 + each.is_variance) * np.sqrt(each.reliability) for each in directions]
        change = np.outer(*[np.concatenate([*in_root, [1.0]])] * 2)
        curvature = change * (second.crossed - 0.5 * second.products[kind])
        gradient = 0.5 * (first.squares - first.traces[kind])
        curvature -= block_diag(root_hessian(directions, gradient), 0.0)
        curvature = 0.5 * (curvature + curvature.T)
        is_used = np.diag(second.products[0]) > 1e-9  # A constant column's variance is not.
        if np.linalg.eigvalsh(curvature[np.ix_(is_used, is_used)])[0] <= 1e3 * _LEAST_INFORMATION:
            return self.expected_root
        inverse = solve(curvature * np.outer(is_used, is_used), np.diag(1.0 * is_used))
        return square_root(change * inverse)

    def of_covariance(self) -> CovarianceErrors:
        """Carry the error over to the covariance of the known loadings."""
        (first, second), root = self.derivatives, self.expected_root
        return CovarianceErrors(
            first.covariance,
            np.tensordot(self._observed_root().T, first.slopes(), 1),
            np.tensordot(root.T, first.slopes(), 1),
            second.of_covariance(root @ root.T),
        )
