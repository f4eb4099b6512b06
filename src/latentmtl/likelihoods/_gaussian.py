"""Real targets with normal noise."""

from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from latentmtl._checks import check_option
from latentmtl._evidence.interface import Evidence, Table
from latentmtl._numerics.solvers import invert_cdf
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._gaussian_noise import noise_term
from latentmtl.likelihoods._predictor import Predictor
from latentmtl.likelihoods._term import LikelihoodTerm, SufficientStatistics


class GaussianLikelihood(Likelihood):
    """Normal noise around the linear predictor: regression.

    Parameters
    ----------
    noise : {"shared", "task"}, default="shared"
        One noise variance, or one for each task. The tasks' precisions then have a gamma prior
        whose level and strength are learned, so a task with few rows stays near the shared level.

    Attributes
    ----------
    noise_variance_ : float or ndarray of shape (n_tasks,)
        The noise variance, or each task's.
    shared_noise_variance_ : float
        The noise variance of a task with no rows.
    noise_strength_ : float
        How many rows the shared level is worth. Only with ``noise="task"``.
    """

    scale_free = True
    _has_exact_evidence = True

    def __init__(self, noise: str = "shared") -> None:
        self.noise = noise

    @property
    def max_curvature(self) -> float | None:  # type: ignore[override]
        """One, at unit noise. Point estimation has no noise per task."""
        return 1.0 if self.noise == "shared" else None

    def check(self) -> None:
        """Refuse an unknown kind of noise."""
        check_option("noise", self.noise, ("shared", "task"))

    def expectation(self, y: Array, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        """Return minus half the expected squared error. The noise rescales it later."""
        residual = y - mean
        return -0.5 * (residual * residual + variance), residual, np.ones(residual.shape[-1:])

    def working_response(self, y: Array, offset: Array | None) -> Array:
        """Return y itself."""
        return y if offset is None else y - offset

    def predictive_moments(self, predictor: Predictor) -> tuple[Array, Array]:
        """Add the noise to the predictor's variance."""
        mean, variance = predictor.moments()
        return mean, variance + predictor.noise[0]

    def quantile(self, predictor: Predictor, level: float) -> Array:
        """Invert the mixture's distribution function. Uncertain noise gives Student's tails."""
        noise, freedom = predictor.noise
        scale = np.sqrt(predictor.variance + noise)
        is_normal = self.noise == "shared"
        freedom = freedom * (scale**2 / noise) ** 2  # Satterthwaite's approximation.
        each = predictor.mean + scale * (ndtri(level) if is_normal else stdtrit(freedom, level))
        if len(each) == 1:
            return each[0]
        probability, mean, scale, freedom = (
            part.reshape(len(each), -1)
            for part in (predictor.weights, predictor.mean, scale, freedom)
        )

        def cdf(values: Array, rows: Array) -> Array:
            z = (values - mean[:, rows]) / scale[:, rows]
            below = ndtr(z) if is_normal else stdtr(freedom[:, rows], z)
            return (probability[:, rows] * below).sum(0)

        low, high = each.min(0).ravel(), each.max(0).ravel()
        return invert_cdf(cdf, level, low, high, is_discrete=False).reshape(each.shape[1:])

    def sample(self, predictor: Array, rng: np.random.Generator) -> Array:
        """Draw targets with unit noise."""
        return rng.normal(predictor)

    def _term(self, table: Table, regularization: float = 0.0) -> LikelihoodTerm:
        return noise_term(self, table, None, regularization, per_task=self.noise == "task")

    def _frozen_term(self, table: Table, earlier: SufficientStatistics) -> LikelihoodTerm:
        return noise_term(self, table, earlier, 0.0, per_task=self.noise == "task")

    def _stored_evidence(self, statistics: SufficientStatistics, noise: Array) -> list[Evidence]:
        return [statistics.evidence[0].rescaled(1 / noise[0], np.zeros(len(statistics.counts)))]

    def _new_task_noise(self, statistics: SufficientStatistics) -> Array:
        level, *shape = np.exp(statistics.parameters)
        return np.array([level, 2 * shape[0] if shape else np.inf])

    def _describe_noise(self, parameters: Array, noise: Array, y_scale: float) -> dict[str, Any]:
        level = float(np.exp(parameters[0]) * y_scale**2)
        attributes: dict[str, Any] = {"noise_variance_": level, "shared_noise_variance_": level}
        if self.noise == "task":
            attributes["noise_variance_"] = noise[0] * y_scale**2
            attributes["noise_strength_"] = float(2 * np.exp(parameters[1]))
        return attributes
