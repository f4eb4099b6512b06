"""A likelihood on the scale of ``target_transform``, seen from y's units."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtr

from latentmtl._rows.transform import BoxCox
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._predictor import Predictor


@dataclass(frozen=True)
class Retransformed:
    """Takes predictors on that scale to figures of y. All else is the likelihood's own."""

    likelihood: Likelihood
    transform: BoxCox

    identity_link = False

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("likelihood"), name)

    def with_columns(self, columns: Any) -> "Retransformed":
        """Give the likelihood its columns."""
        return replace(self, likelihood=self.likelihood.with_columns(columns))

    def noise_variance(self, predictor: Predictor) -> Array:
        """Return the variance of normal noise that is as wide as the likelihood's in each row.

        Heavier tails, such as Student's, would leave y no finite mean under a logarithm.
        """
        zeros, likelihood = np.zeros((1, *predictor.mean.shape[1:])), self.likelihood
        known = Predictor(zeros + 1, zeros, zeros, predictor.noise)
        if likelihood._has_exact_evidence:
            return likelihood.predictive_moments(known)[1]
        low, high = (likelihood.quantile(known, ndtr(z)) for z in (-1.0, 1.0))
        return (high - low) ** 2 / 4

    def predictive_moments(self, predictor: Predictor) -> tuple[Array, Array]:
        """Return the mean of y, which is not its median, and its variance."""
        spread = predictor.variance + self.noise_variance(predictor)
        mean, variance = self.transform.moments(predictor.mean, spread)
        return replace(predictor, mean=mean, variance=variance).moments()

    def quantile(self, predictor: Predictor, level: float) -> Array:
        """Return a quantile of y."""
        return self.transform.inverse(self.likelihood.quantile(predictor, level))

    def _averaged_cdf(self, predictor: Predictor) -> Callable[[Array, Array], Array]:
        cdf = self.likelihood._averaged_cdf(predictor)
        return lambda y, rows: cdf(self.transform.forward(np.maximum(y, 1e-300)), rows)


def on_its_own_scale(likelihood: Any, y: Array) -> tuple[Likelihood, Array]:
    """Return the likelihood that was fitted, and targets as it saw them."""
    if isinstance(likelihood, Retransformed):
        return likelihood.likelihood, likelihood.transform.forward(y)
    return likelihood, y
