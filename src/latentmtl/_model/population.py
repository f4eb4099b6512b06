"""What a variational fit has learned of all tasks together."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from latentmtl._evidence.centring import Centring
from latentmtl._evidence.interface import Posterior
from latentmtl._evidence.latent import LatentEvidence, LatentPosterior
from latentmtl._evidence.own_units import InCommonUnits, OwnUnits
from latentmtl._evidence.task_scales import ScalePrior
from latentmtl._model.rate_ceiling import RateCeiling
from latentmtl._model.tail_bend import TailBend
from latentmtl._model.target_limits import TargetLimits
from latentmtl._model.unseen_tasks import UnseenTasks
from latentmtl._rows.scaling import Scaling
from latentmtl._tables.predictors import OnePredictor, predictors_of
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._term import SufficientStatistics
from latentmtl.priors._base import Prior, Tasks


@dataclass(frozen=True)
class Population:
    """The shared parameters, in standardised units."""

    prior: Prior
    likelihood: Likelihood
    scaling: Scaling
    may_vary: Array  # (D,) which weights the user let differ between tasks
    varying: Array  # (D,) which of those have a variance
    loadings: Array  # as in ``State``
    roots: Array
    prior_state: Array  # from Prior.freeze
    uncertainty: Array | None  # covariance of the loadings; None for wide data
    regularization: float
    fit_mean: bool
    covariance_type: str
    is_wide: bool
    in_row_space: bool
    # (D,) the posterior mean of the variances that were switched off. Only intervals use them.
    omitted_variances: Array | None = None
    feature_spread: Array | None = None  # (F,) where the scaling is not by that
    centring: Centring | None = None
    dispersion: float = 1.0  # by which the log-likelihood is divided
    new_task_correction: tuple[float, float] = (0.0, 1.0)  # see new_tasks.py
    scales: ScalePrior | None = None  # if each task has a scale
    rate_ceiling: RateCeiling | None = None  # under a log link
    tail_bend: TailBend | None = None  # there too
    target_limits: TargetLimits | None = None  # under an identity link
    unseen_tasks: UnseenTasks | None = None  # if tasks' weights go with their columns

    @cached_property
    def predictors(self) -> OnePredictor:
        """How the weights reach an observation's linear predictors."""
        return predictors_of(self.likelihood)

    @property
    def is_flat(self) -> bool:
        """Whether the weights are least-squares fits, held under a prior that is not reported."""
        return self.covariance_type == "flat"

    @staticmethod
    def variance_excess(n_fitted: int) -> float:
        """Return the share by which a variance between so many tasks may exceed its estimate."""
        # From K tasks, its posterior mean is (K - 1) / (K - 3) times as large.
        return 2 / max(n_fitted - 3, 1)

    def widened(self, posteriors: list[Posterior], n_fitted: int) -> list[Posterior]:
        """Add the shared parameters' uncertainty. Plain maximum likelihood takes them as known."""
        uncertainty = self.uncertainty if self.regularization else None
        excess = self.variance_excess(n_fitted)
        # The loadings' uncertainty is conditional on s, so it lacks that of the mean of s.
        latent = (excess + self.fit_mean / n_fitted) * self.prior.precision
        return [
            posterior.with_uncertainty(uncertainty, (excess, latent), self.omitted_variances)
            for posterior in posteriors
        ]

    @property
    def n_between(self) -> int:
        """The number of regressors that hold a task's centres."""
        return 0 if self.centring is None else self.centring.whitening.shape[1]

    def between_regressors(self, centres: Array) -> Array | None:
        """Return those regressors."""
        return None if self.centring is None else centres @ self.centring.whitening

    def between_slopes(self, n_components: int) -> Array:
        """Return the slope between tasks of each centred column."""
        assert self.centring is not None
        end = self.loadings.shape[1] - n_components
        return self.centring.whitening @ self.loadings[0, end - self.n_between : end]

    def own_units(self, statistics: SufficientStatistics, noise: Array) -> OwnUnits | None:
        """Return the units in which the engine sees some tasks' weights, unless they are y's."""
        if self.scales is None:
            return None
        return self.scales.units(noise[0] / statistics.typical_noise, statistics.counts > 0)

    def uncentred(
        self, posterior: Any, centres: Array, has_no_rows: Array, units: OwnUnits | None
    ) -> Any:
        """Return a posterior over the weights of the columns as the user gives them."""
        if units is not None:
            posterior = InCommonUnits(posterior, units)
        if self.centring is None:
            return posterior
        between = self.between_slopes(posterior.regressors.covariance.shape[-1])
        return self.centring.uncentred(posterior, centres, has_no_rows, between)

    def latent_without_rows(self, tasks: Tasks) -> LatentPosterior:
        """Return the distribution of s in tasks that have no rows."""
        count, size = len(tasks), self.loadings.shape[1] - self.prior.mean_design(tasks).shape[1]
        size -= self.n_between
        nothing = LatentEvidence(
            np.zeros((1, count, size, size)), np.zeros((1, count, size)), np.zeros((1, count))
        )
        return self.prior.infer_frozen(nothing, self.prior_state, tasks)

    @property
    def may_vary_with_intercept(self) -> Array:
        """Which of the user's weights may vary. Those start with an intercept, even if it is 0."""
        return self.may_vary if self.scaling.intercept else np.r_[False, self.may_vary]
