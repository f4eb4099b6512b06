"""Positive amounts whose noise grows with their size."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import digamma, gammainc, gammaincinv, gammaln, polygamma

from latentmtl._numerics.special import scaled_trigamma
from latentmtl._typing import Array
from latentmtl.likelihoods._one_pass import OnePassLikelihood
from latentmtl.likelihoods._predictor import Predictor

_LEAST_SHAPE = 1e-2
_MAX_EXPONENT = 300.0


class GammaLikelihood(OnePassLikelihood):
    """Positive amounts with mean m and variance ``m**2 / shape``, where log m is the predictor.

    Unlike a Gaussian fit to log y, it predicts the mean amount and not the median. The shape is
    learned, between 0.01 and 10 million.

    Parameters
    ----------
    dispersion_features : sequence of str or int, default=None
        Columns of X that move the logarithm of the shape. They stay features too, and
        :class:`DispersionLikelihood` is fitted in this one's place.

    Attributes
    ----------
    shape_ : float
        One over the squared coefficient of variation. R's dispersion is its reciprocal.
    """

    non_negative = True
    log_link = True
    loss_name = "mean_gamma_deviance"
    _deviance_power = 2.0

    def __init__(self, dispersion_features: Any = None) -> None:
        self.dispersion_features = dispersion_features

    @property
    def _shape(self) -> Any:
        return np.exp(self.parameters_[0])

    def check_targets(self, y: Array) -> None:
        """Refuse zeros and negative amounts."""
        if y.min() <= 0:
            suits = (
                "'tweedie' or 'hurdle_gamma', which take zeros" if y.min() == 0 else "'student_t'"
            )
            raise ValueError(
                f"y holds {y.min():g}, but GammaLikelihood needs amounts above 0. Correct such "
                f"rows, or use likelihood='gaussian' or {suits}."
            )

    def initial_parameters(self, spread: float) -> Array:
        """Start the logarithm of the shape."""
        return np.log([2.0])

    def parameter_limits(self, spread: float) -> tuple[Any, Any]:
        """Keep the shape finite, which for amounts without noise it is not."""
        return np.log(_LEAST_SHAPE), -np.log(self.least_noise_)

    def parameter_penalty(self) -> float:
        """Keep the noise off zero where Psi could do its work, as under the Gaussian."""
        return self.regularization_ * self.parameters_[0]

    def working_response(self, y: Array, offset: Array | None) -> Array:
        """Return the logarithm of the amount."""
        return np.log(y) - (0.0 if offset is None else offset)

    def log_density(self, y: Array, predictor: Array) -> tuple[Array, Array, Array]:
        """Return the log-likelihood and its derivatives."""
        return self.expectation(y, predictor, np.zeros(1))

    def expectation_and_statistics(
        self, y: Array, mean: Array, variance: Array
    ) -> tuple[tuple[Array, Array, Array], Sequence[Array]]:
        """Return the expected log-likelihood, which has a closed form.

        The statistics are half the expected deviance, and a one that counts the row.
        """
        shape, log_y = self._shape, np.log(y)
        log_ratio = log_y - mean
        excess = np.expm1(np.minimum(log_ratio + 0.5 * variance, _MAX_EXPONENT))
        half_deviance = excess - log_ratio
        value = shape * (self.parameters_[0] - 1) - gammaln(shape) - log_y - shape * half_deviance
        terms = value, shape * excess, shape * np.maximum(1 + excess, 1e-9)
        return terms, (half_deviance, np.ones(1))

    def _row_derivatives(
        self, y: Array, mean: Array, variance: Array
    ) -> tuple[tuple[Array, Array, Array], Sequence[Array]]:
        terms, (half_deviance, _) = self.expectation_and_statistics(y, mean, variance)
        shape = self._shape
        slope = shape * (self.parameters_[0] - digamma(shape) - half_deviance)
        return terms, (slope, scaled_trigamma(shape) - shape - slope)

    def update_parameters(self, sums: Array) -> Array:
        """Solve ``log(shape) - digamma(shape) = half the mean deviance``, by Newton in 1/shape."""
        target = np.clip(sums[0] / sums[1], 0.1 * self.least_noise_, 2 / _LEAST_SHAPE)
        penalty = self.regularization_ / sums[1]
        shape = (0.5 - penalty) / target
        for _ in range(4):
            gap = np.log(shape) - digamma(shape) - penalty / shape - target
            shape = 1 / (1 / shape + gap / (shape + penalty - shape**2 * polygamma(1, shape)))
        return np.clip(np.log([shape]), *self.parameter_limits(1.0))

    def describe_fit(self, diagnostics: Array) -> tuple[dict[str, Any], str | None]:
        """Report the shape."""
        return {"shape_": float(self._shape)}, None

    def predictive_moments(self, predictor: Predictor) -> tuple[Array, Array]:
        """Return the moments of a gamma amount whose mean is log-normal."""
        means = _exp(predictor.mean + 0.5 * predictor.variance)
        mean = predictor.average(means)
        with np.errstate(over="ignore"):
            within = means**2 * np.expm1(np.minimum(predictor.variance, _MAX_EXPONENT))
            of_mean = predictor.average(within + (means - mean) ** 2)
            return mean, of_mean + (of_mean + mean**2) / self._shape

    def cdf(self, y: Array, predictor: Array) -> Array:
        """Return the probability of an amount up to y."""
        return gammainc(self._shape, self._shape * np.maximum(y, 0.0) * _exp(-predictor))

    def quantile(self, predictor: Predictor, level: float) -> Array:
        """Work with log y, in which the noise is added and small amounts keep their digits."""
        shape = self._shape

        def cdf(noise: Array) -> Array:
            return gammainc(shape, shape * np.exp(np.minimum(noise, _MAX_EXPONENT)))

        def inverse(probability: float) -> float:
            return float(np.log(max(gammaincinv(shape, probability) / shape, 1e-300)))

        return _exp(predictor.quantile_with_noise(level, cdf, inverse))

    def sample(self, predictor: Array, rng: np.random.Generator) -> Array:
        """Draw amounts."""
        factor = rng.gamma(self._shape, 1 / self._shape, predictor.shape)
        return np.maximum(factor * _exp(predictor), 1e-300)


def _exp(values: Array) -> Array:
    return np.exp(np.clip(values, -700.0, 700.0))
