"""Counts that vary more than Poisson counts do."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import betainc, betaln, digamma, expit, gammaln

from latentmtl._numerics.special import scaled_trigamma
from latentmtl._typing import Array
from latentmtl.likelihoods._counts import draw_counts, on_counts, rate_moments, rate_of
from latentmtl.likelihoods._logistic import LogisticLikelihood
from latentmtl.likelihoods._one_pass import OnePassLikelihood
from latentmtl.likelihoods._predictor import Predictor

_LOG_SHAPES = (np.log(1e-3), np.log(1e5))
_MOST_LOG_MEAN = 150.0
_HUGE = 1e4
"""Counts from which rounding would spoil the differences of the plain formula."""
_FAR_TAIL = 16.0
"""Log-odds above which ``log(1 + exp(-t))`` is ``exp(-t)`` to seven digits."""


class NegativeBinomialLikelihood(OnePassLikelihood):
    """Counts with mean m and variance ``m + m**2 / shape``, where log m is the linear predictor.

    The shape is learned, between 0.001 and 100,000, where the counts are as good as Poisson.
    Give the logarithm of an exposure as the estimator's ``offset_column``.

    Parameters
    ----------
    dispersion_features : sequence of str or int, default=None
        Columns of X that move the logarithm of the shape. They stay features too, and
        :class:`DispersionLikelihood` is fitted in this one's place.

    Attributes
    ----------
    shape_ : float
        The shape, which R's ``glm.nb`` calls theta.
    """

    is_discrete = True
    non_negative = True
    log_link = True
    _deviance_power = 1.0

    def __init__(self, dispersion_features: Any = None) -> None:
        self.dispersion_features = dispersion_features

    @property
    def _shape(self) -> Any:
        return np.exp(self.parameters_[0])

    def initial_parameters(self, spread: float) -> Array:
        """Start the logarithm of the shape."""
        return np.log([2.0])

    def parameter_limits(self, spread: float) -> tuple[Any, Any]:
        """Keep the shape finite, which for Poisson counts it is not."""
        return _LOG_SHAPES

    def parameter_penalty(self) -> float:
        """Keep the excess variance off zero where Psi could do its work, as under the gamma."""
        return self.regularization_ * self.parameters_[0]

    def working_response(self, y: Array, offset: Array | None) -> Array:
        """Return the logarithm of the count plus a half."""
        return np.log(y + 0.5) - (0.0 if offset is None else offset)

    def _on_counts(self, function: Callable[[Array], Array], y: Array) -> Array:
        """Use a table, unless the rows differ in their shape."""
        return function(y) if np.ndim(self._shape) else on_counts(function, y)

    def _constant(self, y: Array) -> Array:
        shape = self._shape
        return gammaln(y + shape) - gammaln(shape) - gammaln(y + 1) - y * self.parameters_[0]

    def _in_log_shape(self, y: Array) -> Array:
        """Return the constant, and the gamma functions' part of the two derivatives."""
        shape = self._shape
        first = shape * (digamma(y + shape) - digamma(shape))
        second = (shape / (y + shape)) ** 2 * scaled_trigamma(y + shape) - scaled_trigamma(shape)
        return np.stack([self._constant(y), first, second])

    def log_probability(self, y: Array, predictor: Array) -> Array:
        """Return the log-likelihood."""
        return self.log_density(y, predictor)[0]

    def log_density(self, y: Array, predictor: Array) -> tuple[Array, Array, Array]:
        """Return the log-likelihood and its derivatives."""
        predictor = np.minimum(predictor, _MOST_LOG_MEAN)
        odds, total = rate_of(predictor - self.parameters_[0]), y + self._shape
        value = self._on_counts(self._constant, y) + y * predictor - total * np.log1p(odds)
        if (is_huge := y > _HUGE).any():
            value = np.where(is_huge, self._of_huge_counts(y, odds), value)
        expected = total * odds / (1 + odds)
        return value, y - expected, expected / (1 + odds)

    def _of_huge_counts(self, y: Array, odds: Array) -> Array:
        """Return the log-likelihood by Stirling's series, with no terms of the size of y."""
        shape, total = self._shape, y + self._shape
        ratio = (shape - 1) * (np.log1p(y) - 1) + (total - 0.5) * np.log1p((shape - 1) / (y + 1))
        constant = ratio + (1 / total - 1 / (y + 1)) / 12 - gammaln(shape)
        return constant - y * np.log1p(1 / np.maximum(odds, 1e-300)) - shape * np.log1p(odds)

    def expectation_and_statistics(
        self, y: Array, mean: Array, variance: Array
    ) -> tuple[tuple[Array, Array, Array], Sequence[Array]]:
        """Return the expected log-likelihood: that of y successes and ``shape`` failures.

        The statistics are the slope and the curvature in the logarithm of the shape.
        """
        shape, log_odds = self._shape, mean - self.parameters_[0]
        failure, failure_slope, failure_curvature = LogisticLikelihood().expectation(
            np.zeros(log_odds.shape), log_odds, variance
        )
        constant, first, second = self._on_counts(self._in_log_shape, y)
        total = y + shape
        value = constant + y * mean + total * failure
        slope, curvature = y + total * failure_slope, total * failure_curvature
        if (is_far := log_odds - 1.5 * variance > _FAR_TAIL).any():
            # Huge counts would multiply the logistic's rounding, so its tail is taken exactly.
            tail = rate_of(0.5 * variance - log_odds)
            far = -betaln(y + 1, shape) - np.log(total) - shape * log_odds - total * tail
            value, slope, curvature, failure = np.where(
                is_far,
                np.broadcast_arrays(far, total * tail - shape, total * tail, -log_odds - tail),
                np.broadcast_arrays(value, slope, curvature, failure),
            )
        direct = first + shape * failure
        statistics = direct - slope, curvature + 2 * shape * failure_slope - direct - second
        return (value, slope, curvature), statistics

    _row_derivatives = expectation_and_statistics

    def _log_zero(self, predictor: Array) -> tuple[tuple[Array, Array, Array], Sequence[Array]]:
        """Return the same for a count of zero at a known predictor, with all its digits."""
        shape, odds = self._shape, rate_of(predictor - self.parameters_[0])
        value, chance = -shape * np.log1p(odds), odds / (1 + odds)
        slope = -shape * chance
        return (value, slope, slope * (chance - 1)), (value - slope, slope * (1 + chance) - value)

    def describe_fit(self, diagnostics: Array) -> tuple[dict[str, Any], str | None]:
        """Report the shape."""
        return {"shape_": float(self._shape)}, None

    def predictive_moments(self, predictor: Predictor) -> tuple[Array, Array]:
        """Add the gamma variation of the rate to the moments of a Poisson count."""
        mean, of_rate = rate_moments(predictor)
        return mean, mean + of_rate + (of_rate + mean**2) / self._shape

    def cdf(self, y: Array, predictor: Array) -> Array:
        """Return the probability of a count up to y."""
        return betainc(self._shape, np.floor(y) + 1, expit(self.parameters_[0] - predictor))

    def sample(self, predictor: Array, rng: np.random.Generator) -> Array:
        """Draw Poisson counts whose rates vary as a gamma."""
        factor = rng.gamma(self._shape, 1 / self._shape, predictor.shape)
        return draw_counts(predictor + np.log(factor + 1e-300), rng)
