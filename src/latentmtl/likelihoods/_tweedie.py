"""Amounts with exact zeros."""

from collections.abc import Sequence
from copy import copy
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.special import expit

from latentmtl._typing import Array
from latentmtl.likelihoods._compound_poisson import compound_cdf, remainder, remainder_derivatives
from latentmtl.likelihoods._counts import rate_moments, rate_of
from latentmtl.likelihoods._one_pass import OnePassLikelihood
from latentmtl.likelihoods._predictor import Predictor
from latentmtl.likelihoods._training_summary import TrainingSummary

_MOST_LOGIT = 4.0
"""Of the power less one, which is so kept between 1.02 and 1.98."""
_MOST_AMOUNTS = 1e9
"""With more in a sum, the logarithm of a Poisson probability is lost to rounding."""


class TweedieLikelihood(OnePassLikelihood):
    """Amounts with mean m and variance ``dispersion * m**power``, where log m is the predictor.

    y is the sum of a Poisson number of gamma amounts, as a year's claims or a day's rain is. It is
    exactly zero when there are none, which is likelier where the mean is low.

    Parameters
    ----------
    power : float or "auto", default="auto"
        Strictly between 1, for a multiple of a count, and 2, for a gamma. "auto" learns it.
        ``score`` uses the deviance of this power or, so that fits can be compared, of 1.5.

    Attributes
    ----------
    power_ : float
        The power.
    dispersion_ : float
        In the units of y to the power ``2 - power_``.
    """

    non_negative = True
    log_link = True
    loss_name = "mean_tweedie_deviance"
    _may_be_tempered = True

    # The parameters are the log dispersion of y over its mean, and the logit of the power less one.
    _log_mean = 0.0
    _first_log_dispersion = 0.0

    def __init__(self, power: float | str = "auto") -> None:
        self.power = power

    @property
    def _power(self) -> float:
        return float(1 + expit(self.parameters_[1]) if self.power == "auto" else self.power)

    @property
    def _log_dispersion(self) -> Any:
        return self.parameters_[0] + (2 - self._power) * self._log_mean

    @property
    def _deviance_power(self) -> float:
        return 1.5 if self.power == "auto" else float(self.power)

    def check(self) -> None:
        """Refuse a power that gives no zeros or no amounts."""
        power: Any = self.power
        is_number = isinstance(power, Real)
        if not (1 < power < 2 if is_number else isinstance(power, str) and power == "auto"):
            raise ValueError(
                f"power={power!r} is not valid. Use 'auto' or a number strictly between 1 and 2. "
                "For 1 use likelihood='poisson', and for 2 'gamma'."
            )

    def summarised(self, y: Array, offset: Array | None) -> Array:
        """Return the targets."""
        return y

    def prepared(self, summary: TrainingSummary) -> Self:
        """Take the mean target as the unit."""
        mean, result = summary.shares @ summary.values, copy(self)
        if not mean:
            raise ValueError(
                "y is 0 in every row, so TweedieLikelihood has no amount to learn from."
            )
        squared_variation = summary.shares @ (summary.values / mean - 1) ** 2
        result._log_mean = float(np.log(mean))
        result._first_log_dispersion = float(np.log(np.clip(0.5 * squared_variation, 1e-2, 10)))
        return result

    def initial_parameters(self, spread: float) -> Array:
        """Start from half of y's variance, and a power of 1.5."""
        return np.array([self._first_log_dispersion, 0.0][: 1 + (self.power == "auto")])

    def parameter_limits(self, spread: float) -> tuple[Any, Any]:
        """Keep the dispersion above zero, and the power off 1 and 2."""
        limits = np.array([(np.log(self.least_noise_), 30.0), (-_MOST_LOGIT, _MOST_LOGIT)])
        return tuple(limits[: 1 + (self.power == "auto")].T)

    def parameter_penalty(self) -> float:
        """Keep the noise off zero where Psi could do its work, as under the Gaussian."""
        return -self.regularization_ * self.parameters_[0]

    def working_response(self, y: Array, offset: Array | None) -> Array:
        """Return the logarithm of a value between the amount and the mean amount."""
        return np.log(0.7 * y + 0.3 * np.exp(self._log_mean)) - (0.0 if offset is None else offset)

    def log_density(self, y: Array, predictor: Array) -> tuple[Array, Array, Array]:
        """Return the log-likelihood and its derivatives."""
        return self.expectation(y, predictor, np.zeros(1))

    def expectation(self, y: Array, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        """Return the expected log-likelihood, which has a closed form in the predictor."""
        return self._terms(y, mean, variance)[0]

    def _terms(self, y: Array, mean: Array, variance: Array) -> tuple[Any, tuple[Array, ...]]:
        """Return the expectation, and what it is made of.

        The log-density is ``-rate - amount + (y > 0) (saturated + R(t) - log y)``. For the mean m,
        the rate of amounts is ``m^(2-p) / (dispersion (2-p))``, and the amount is y over the scale
        of their gamma, ``y m^(1-p) / (dispersion (p-1))``. At m = y they sum to ``saturated``.
        """
        low, high, log_dispersion = self._power - 1, 2 - self._power, self._log_dispersion
        rate = rate_of(high * (mean + 0.5 * high * variance) - log_dispersion) / high
        amount = y * rate_of(low * (0.5 * low * variance - mean) - log_dispersion) / low
        log_y = np.log(np.where(y > 0, y, 1.0))
        t = high * log_y - log_dispersion - np.log(high)
        saturated = (y > 0) * np.exp(t) / low
        value = saturated - rate - amount + (y > 0) * (remainder(t, self._power) - log_y)
        curvature = np.maximum(high**2 * rate + low**2 * amount, 1e-9)
        return (value, low * amount - high * rate, curvature), (rate, amount, saturated, log_y, t)

    def expectation_and_statistics(
        self, y: Array, mean: Array, variance: Array
    ) -> tuple[tuple[Array, Array, Array], Sequence[Array]]:
        """Add the slopes and curvatures in the parameters."""
        terms, (rate, amount, saturated, log_y, t) = self._terms(y, mean, variance)
        low, high, mean = self._power - 1, 2 - self._power, mean - self._log_mean
        in_t, in_tt, in_p, in_pp, in_tp = (
            (y > 0) * each for each in remainder_derivatives(t, self._power)
        )
        # Each of the three exponentials has the slope -1 in the log dispersion, as t has.
        total = saturated - rate - amount
        first, second = -total - in_t, total + in_tt
        if self.power != "auto":
            return terms, (first, -second)
        t_p = self._log_mean - log_y + 1 / high
        exponentials = [  # with the first and second derivative of each one's logarithm in p
            (saturated, t_p - 1 / low, 1 / high**2 + 1 / low**2),
            (-rate, 1 / high - mean - high * variance, variance + 1 / high**2),
            (-amount, low * variance - mean - 1 / low, variance + 1 / low**2),
        ]
        moved = sum(each * one for each, one, _ in exponentials)
        slope = moved + in_t * t_p + in_p
        twice = sum(each * (one**2 + two) for each, one, two in exponentials)
        twice = twice + t_p * (in_tt * t_p + 2 * in_tp) + in_t / high**2 + in_pp
        change = low * high  # of the power with its parameter
        crossed = change * (moved + in_tt * t_p + in_tp)
        in_logit = -change * (change * twice + (high - low) * slope)
        return terms, (first, change * slope, -second, crossed, crossed, in_logit)

    _row_derivatives = expectation_and_statistics

    def describe_fit(self, diagnostics: Array) -> tuple[dict[str, Any], str | None]:
        """Report the power and the dispersion."""
        return {"power_": self._power, "dispersion_": float(np.exp(self._log_dispersion))}, None

    def predictive_moments(self, predictor: Predictor) -> tuple[Array, Array]:
        """Return the moments of an amount whose mean is log-normal."""
        power, (mean, of_mean) = self._power, rate_moments(predictor)
        powers = rate_of(power * (predictor.mean + 0.5 * power * predictor.variance))
        return mean, of_mean + np.exp(self._log_dispersion) * predictor.average(powers)

    def _as_a_sum(self, predictor: Array) -> tuple[Array, float, Array]:
        """Return the expected number of amounts, and the shape and scale of each."""
        low, high = self._power - 1, 2 - self._power
        rate = np.minimum(rate_of(high * predictor - self._log_dispersion) / high, _MOST_AMOUNTS)
        return rate, high / low, rate_of(predictor) / rate * low / high

    def cdf(self, y: Array, predictor: Array) -> Array:
        """Return the probability of an amount up to y. At 0 it is that of a zero."""
        rate, shape, scale = self._as_a_sum(predictor)
        return (y >= 0) * compound_cdf(y / scale, rate, shape)

    def sample(self, predictor: Array, rng: np.random.Generator) -> Array:
        """Draw the number of amounts, and then their sum."""
        rate, shape, scale = self._as_a_sum(predictor)
        return rng.gamma(shape * rng.poisson(rate), scale)
