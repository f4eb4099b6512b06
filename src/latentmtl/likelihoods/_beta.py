"""Shares between 0 and 1."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import betainc, digamma, expit, gammaln, logit

from latentmtl._numerics.special import scaled_trigamma
from latentmtl._typing import Array
from latentmtl.likelihoods._one_pass import OnePassLikelihood
from latentmtl.likelihoods._predictor import Predictor

_LEAST_PRECISION = 1e-2
_MOST_LOG_ODDS = 200.0


class BetaLikelihood(OnePassLikelihood):
    """Shares with mean m and variance ``m (1 - m) / (1 + precision)``. The predictor is logit m.

    It is for shares that count nothing, such as the part of a budget or of an area. For successes
    out of a known number, use :class:`BinomialLikelihood`. Shares of exactly 0 or 1 are refused.

    Parameters
    ----------
    dispersion_features : sequence of str or int, default=None
        Columns of X that move the logarithm of the precision. They stay features too, and
        :class:`DispersionLikelihood` is fitted in this one's place.

    Attributes
    ----------
    precision_ : float
        The sum of the beta distribution's two shapes.
    """

    logit_link = True

    def __init__(self, dispersion_features: Any = None) -> None:
        self.dispersion_features = dispersion_features

    @property
    def _precision(self) -> Any:
        return np.exp(self.parameters_[0])

    def check_targets(self, y: Array) -> None:
        """Refuse anything that is not strictly between 0 and 1."""
        outside, at_an_end = y[(y < 0) | (y > 1)], y[(y == 0) | (y == 1)]
        if len(outside):
            raise ValueError(
                f"y holds {outside[0]:g}, but BetaLikelihood needs shares between 0 and 1. Divide "
                "percentages by 100, or use likelihood='gamma' for amounts and 'gaussian' for "
                "real values."
            )
        if len(at_an_end):
            raise ValueError(
                f"y holds {at_an_end[0]:g}, but BetaLikelihood needs shares strictly between 0 and "
                "1. If they are counted out of a total, give the counts to BinomialLikelihood. "
                "For true zeros, use HurdleLikelihood('beta'). "
                "If they were rounded, move all shares "
                "inwards: (y * (n - 1) + 0.5) / n for n rows."
            )

    def initial_parameters(self, spread: float) -> Array:
        """Start the logarithm of the precision."""
        return np.log([5.0])

    def parameter_limits(self, spread: float) -> tuple[Any, Any]:
        """Keep the precision finite, which for shares without noise it is not."""
        return np.log(_LEAST_PRECISION), -np.log(self.least_noise_)

    def parameter_penalty(self) -> float:
        """Keep the noise off zero where Psi could do its work, as under the Gaussian."""
        return self.regularization_ * self.parameters_[0]

    def working_response(self, y: Array, offset: Array | None) -> Array:
        """Return the log-odds. Those of the smallest shares say little of their mean."""
        return logit(np.clip(y, 1e-3, 1 - 1e-3)) - (0.0 if offset is None else offset)

    def _shapes(self, predictor: Array) -> tuple[Array, Array]:
        predictor = np.clip(predictor, -_MOST_LOG_ODDS, _MOST_LOG_ODDS)
        return self._precision * expit(predictor), self._precision * expit(-predictor)

    def _log_beta(self, y: Array, a: Array, b: Array) -> Array:
        constant = gammaln(self._precision) - gammaln(a) - gammaln(b)
        return constant + (a - 1) * np.log(y) + (b - 1) * np.log1p(-y)

    def log_probability(self, y: Array, predictor: Array) -> Array:
        """Return the log-likelihood."""
        return self._log_beta(y, *self._shapes(predictor))

    def log_density(self, y: Array, predictor: Array) -> tuple[Array, Array, Array]:
        """Return the exact log-likelihood and its derivatives. The curvature may be negative."""
        (a, b), total = self._shapes(predictor), self._precision
        slope = a * b / total * (logit(y) - digamma(a) + digamma(b))
        information = (b**2 * scaled_trigamma(a) + a**2 * scaled_trigamma(b)) / total**2
        return self._log_beta(y, a, b), slope, information - slope * (b - a) / total

    def first_expectation(self, y: Array, mean: Array) -> tuple[Array, Array, Array]:
        """Expand about the overall level, since the log-likelihood is far from quadratic."""
        return self.expectation(y, mean, np.zeros(1))

    def expectation_and_statistics(
        self, y: Array, mean: Array, variance: Array
    ) -> tuple[tuple[Array, Array, Array], Sequence[Array]]:
        """Approximate the expected log-likelihood by a function whose curvature is positive.

        The statistics are the slope and the curvature in the logarithm of the precision.
        """
        # E[log p] is taken as log p(mean) - variance * I / 2, for Fisher's information
        # I = (1 - m)^2 g(a) + m^2 g(b). Here g(x) = x^2 trigamma(x) is 1 + x^2 / (x + 1/2), which
        # is within 2% of it, and h(x) = x g'(x).
        (a, b), total = self._shapes(mean), self._precision
        m, n = a / total, b / total
        (g_a, h_a), (g_b, h_b) = (
            (1 + x**2 / (x + 0.5), (x / (x + 0.5)) ** 2 * (x + 1)) for x in (a, b)
        )
        information = n**2 * g_a + m**2 * g_b
        in_mean = n**2 * (n * h_a - 2 * m * g_a) - m**2 * (m * h_b - 2 * n * g_b)
        in_precision = 0.5 * variance * (n**2 * h_a + m**2 * h_b)

        gap_a, gap_b = np.log(y) - digamma(a), np.log1p(-y) - digamma(b)
        value = self._log_beta(y, a, b) - 0.5 * variance * information
        slope = a * n * (gap_a - gap_b) - 0.5 * variance * in_mean
        first = total * digamma(total) + a * gap_a + b * gap_b - in_precision
        second = scaled_trigamma(a) + scaled_trigamma(b) - scaled_trigamma(total) - first
        return (value, slope, information), (first, second)

    _row_derivatives = expectation_and_statistics

    def describe_fit(self, diagnostics: Array) -> tuple[dict[str, Any], str | None]:
        """Report the precision."""
        return {"precision_": float(self._precision)}, None

    def predictive_moments(self, predictor: Predictor) -> tuple[Array, Array]:
        """Return the moments of a share whose mean is uncertain."""
        mean = predictor.expect(expit)
        between = predictor.expect(lambda point: (expit(point) - mean) ** 2)
        return mean, between + (mean * (1 - mean) - between) / (1 + self._precision)

    def cdf(self, y: Array, predictor: Array) -> Array:
        """Return the probability of a share up to y."""
        return betainc(*self._shapes(predictor), np.clip(y, 0.0, 1.0))

    def quantile(self, predictor: Predictor, level: float) -> Array:
        """Return a quantile of a new share."""
        return np.clip(super().quantile(predictor, level), 0.0, 1.0)

    def sample(self, predictor: Array, rng: np.random.Generator) -> Array:
        """Draw shares."""
        return np.clip(rng.beta(*self._shapes(predictor)), 1e-300, 1 - 1e-16)
