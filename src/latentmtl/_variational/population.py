"""What a variational fit has learned of all tasks together."""

from dataclasses import dataclass

import numpy as np

from latentmtl._evidence.interface import Posterior
from latentmtl._evidence.latent import LatentEvidence, LatentPosterior
from latentmtl._evidence.scaling import Scaling
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.priors._base import Prior, Tasks


@dataclass(frozen=True)
class Population:
    """The shared parameters, in standardised units."""

    prior: Prior
    likelihood: Likelihood
    scaling: Scaling
    varying: Array  # (D,) which weights differ between tasks
    loadings: Array  # as in em.State
    roots: Array
    prior_state: Array  # from Prior.freeze
    uncertainty: Array | None  # covariance of the loadings; None for wide data
    regularization: float
    fit_mean: bool
    covariance_type: str
    is_wide: bool
    in_row_space: bool

    def widened(self, posteriors: list[Posterior], n_fitted: int) -> list[Posterior]:
        """Add the shared parameters' uncertainty. Plain maximum likelihood takes them as known."""
        uncertainty = self.uncertainty if self.regularization else None
        # A variance estimated from K tasks has a posterior mean (K - 1) / (K - 3) times as large.
        excess = 2 / max(n_fitted - 3, 1)
        # The loadings' uncertainty is conditional on s, so it lacks that of the mean of s.
        latent = (excess + self.fit_mean / n_fitted) * self.prior.precision
        return [
            posterior.with_uncertainty(uncertainty, (excess, latent)) for posterior in posteriors
        ]

    def latent_without_rows(self, tasks: Tasks) -> LatentPosterior:
        """Return the distribution of s in tasks that have no rows."""
        count, size = len(tasks), self.loadings.shape[1] - self.prior.mean_design(tasks).shape[1]
        nothing = LatentEvidence(
            np.zeros((1, count, size, size)), np.zeros((1, count, size)), np.zeros((1, count))
        )
        return self.prior.infer_frozen(nothing, self.prior_state, tasks)

    @property
    def varying_with_intercept(self) -> Array:
        """Which of the user's weights vary. Those start with an intercept even if there is none."""
        return self.varying if self.scaling.intercept else np.r_[False, self.varying]


@dataclass(frozen=True)
class FitRecord:
    """How the fit went."""

    bound: float
    objectives: Array
    converged: bool
    diagnostics: Array  # for Likelihood.describe_fit
    n_tasks: int  # before any that ``adapt`` added
