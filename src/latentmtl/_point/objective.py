"""The penalised loss of section 5.2 of Zhang, Ghahramani and Yang (2008).

For θ = μ + Bz + Λs + e, and weights β of the shared features, it is minus the log-likelihood plus

    task * |e|² / 2 + latent * (|s|² / 2 or |s|₁ or 0) + components_l1 * |Λ|₁
    + regularization * (latent * |Λ|² + mean * (|μ|² + |B|² + |β|²)) / 2,

with the exceptions for intercepts and β that `Penalties` makes. Shapes count D working coordinates
(the intercept first), K tasks and H components.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from latentmtl._point.features import Features, LinearMap
from latentmtl._point.observations import Observations
from latentmtl._typing import Array

# A prior standard deviation of five: enough to keep the fit finite when every label is 0.
_ON_MEAN_INTERCEPT = 0.04


@dataclass(frozen=True)
class Penalties:
    """The multipliers in the loss. ``kind`` is "l2", "l1", "one_hot", or "held" for a given s."""

    kind: str
    task: float
    intercept: float
    mean: float
    latent: float
    regularization: float = 1.0
    components_l1: float = 0.0
    most_on_shared: float = np.inf

    def on_deviations(self, n_dims: int) -> Array:
        """Return the ridge on each row of e, as a column."""
        return np.r_[self.intercept, np.full(n_dims - 1, self.task)][:, None]

    def on_mixing(self, n_dims: int) -> Array:
        """Return the ridge on each row of Λ, which weighs the intercept as that on e does."""
        return self.regularization * self.latent * self.on_deviations(n_dims) / self.task

    def on_task_feature_coef(self, n_dims: int) -> Array:
        """Return the ridge on each row of μ and B."""
        ridge = np.r_[_ON_MEAN_INTERCEPT, np.full(n_dims - 1, self.mean)]
        return self.regularization * ridge[:, None]

    def on_shared(self) -> float:
        """Return the ridge on β, which stays weak when the tasks have no mean in common."""
        return self.regularization * min(self.mean, self.most_on_shared)

    def on_latent(self, latent: Array) -> Array:
        """Return each task's penalty on its column of latent weights."""
        if self.kind in ("one_hot", "held"):
            return np.zeros(latent.shape[1])
        return self.latent * (np.abs(latent) if self.kind == "l1" else latent**2 / 2).sum(0)


@dataclass(frozen=True)
class Parameters:
    """Everything that is estimated, in working coordinates.

    Attributes
    ----------
    latent : ndarray of shape (H, K)
    mixing : ndarray of shape (D, H)
    task_feature_coef : ndarray of shape (D, P)
        The mean, then the effects of the task features: a column for each covariate.
    shared : ndarray of shape (n_shared, 1)
        The weights of the features that do not vary between tasks.
    coef : ndarray of shape (D, K)
        Each task's whole weights, θ.
    """

    latent: Array
    mixing: Array
    task_feature_coef: Array
    shared: Array
    coef: Array


@dataclass(frozen=True)
class EarlierLoss:
    """Earlier rows' loss, as a separable quadratic around the weights that they gave."""

    coef: Array
    slope: Array
    curvature: Array

    def loss(self, coef: Array) -> tuple[Array, Array]:
        """Return each task's loss, less its value at ``self.coef``, and its gradient."""
        gradient = self.slope + self.curvature * (coef - self.coef)
        return ((gradient + self.slope) * (coef - self.coef)).sum(0) / 2, gradient


@dataclass(frozen=True)
class PenalisedProblem:
    """The data that weights are fitted to.

    Attributes
    ----------
    observations : Observations
    varying, shared : Features
    covariates : ndarray of shape (P, K)
        A row of ones for the mean, if there is one, and the task features.
    likelihood : object
    earlier_loss : EarlierLoss or None
        Stands in for rows that are no longer at hand.
    """

    observations: Observations
    varying: Features
    shared: Features
    covariates: Array
    likelihood: Any
    earlier_loss: EarlierLoss | None = None

    @cached_property
    def design(self) -> LinearMap:
        """The map from the tasks' weights to the observations."""
        return LinearMap(self.varying, self.observations)

    def select(self, sample_weight: Array) -> "PenalisedProblem":
        """Return the problem with other sample weights, leaving out observations with none."""
        observations, rows = self.observations.select(sample_weight)
        return replace(
            self,
            observations=observations,
            varying=self.varying.take(rows),
            shared=self.shared.take(rows),
        )

    def zeros(self) -> Parameters:
        """Return weights of zero, with no components."""
        n_dims, (n_covariates, n_tasks) = len(self.varying.power), self.covariates.shape
        return Parameters(
            latent=np.zeros((0, n_tasks)),
            mixing=np.zeros((n_dims, 0)),
            task_feature_coef=np.zeros((n_dims, n_covariates)),
            shared=np.zeros((len(self.shared.power), 1)),
            coef=np.zeros((n_dims, n_tasks)),
        )

    def prior_mean(self, weights: Parameters) -> Array:
        """Return μ + Bz + Λs for every task."""
        basis = np.concatenate([weights.task_feature_coef, weights.mixing], 1)
        return basis @ np.concatenate([self.covariates, weights.latent])

    def predictor(self, weights: Parameters) -> Array:
        """Return each observation's linear predictor, without its offset."""
        eta = self.design.predict(weights.coef)
        if len(weights.shared) > 1:
            intercept, slopes = self.shared.expand(weights.shared)
            eta += (self.shared.matrix @ slopes + intercept)[self.observations.row, 0]
        return eta

    def log_density(self, weights: Parameters) -> tuple[Array, Array, Array]:
        """Return each observation's log-likelihood, its slope and its curvature, unweighted."""
        eta = self.predictor(weights) + self.observations.offset
        return self.likelihood.log_density(self.observations.y, eta)

    def task_losses(self, weights: Parameters, penalties: Penalties) -> Array:
        """Return the terms of the loss that belong to each task."""
        deviation = weights.coef - self.prior_mean(weights)
        losses = (penalties.on_deviations(len(deviation)) * deviation**2).sum(0) / 2
        losses += penalties.on_latent(weights.latent)
        if self.earlier_loss is not None:
            losses += self.earlier_loss.loss(weights.coef)[0]
        return losses - self.observations.by_task(self.log_density(weights)[0])
