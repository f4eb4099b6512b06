"""Durations."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import gamma

from latentmtl._typing import Array
from latentmtl.likelihoods._counts import rate_moments, rate_of
from latentmtl.likelihoods._one_pass import OnePassLikelihood
from latentmtl.likelihoods._predictor import Predictor

_MOST_SCALE = 20.0


class WeibullLikelihood(OnePassLikelihood):
    """Durations T with ``log T = predictor + scale * W``, where ``exp(W)`` is standard exponential.

    This is the accelerated failure time model of R's ``survreg``: a weight of 0.1 makes all
    durations about 10% longer. The hazard rises with age if the scale is below one, and falls if it
    is above. Wrap it in :class:`CensoredLikelihood` where some durations have not yet ended.

    Attributes
    ----------
    scale_ : float
        That of ``survreg``.
    shape_ : float
        The Weibull shape, ``1 / scale_``.
    """

    non_negative = True
    log_link = True
    loss_name = "mean_gamma_deviance"
    _deviance_power = 2.0
    _targets_sum_to_rates = False

    @property
    def _scale(self) -> Any:
        return np.exp(self.parameters_[0])

    def check_targets(self, y: Array) -> None:
        """Refuse durations that are not positive."""
        if len(wrong := y[y <= 0]):
            advice = "Correct such rows, or use likelihood='gaussian' or 'student_t'."
            if not wrong[0]:
                advice = (
                    "If they were rounded down, add half a unit to them. If they never began, use "
                    "likelihood='hurdle_gamma'."
                )
            raise ValueError(
                f"y holds {wrong[0]:g}, but WeibullLikelihood needs durations above 0. {advice}"
            )

    def initial_parameters(self, spread: float) -> Array:
        """Start the logarithm of the scale, at a constant hazard."""
        return np.zeros(1)

    def parameter_limits(self, spread: float) -> tuple[Any, Any]:
        """Keep the scale above zero, and the mean duration finite."""
        return 0.5 * np.log(self.least_noise_), np.log(_MOST_SCALE)

    def parameter_penalty(self) -> float:
        """Keep the noise off zero where Psi could do its work, as under the Gaussian."""
        return -2 * self.regularization_ * self.parameters_[0]

    def working_response(self, y: Array, offset: Array | None) -> Array:
        """Return the logarithm of the duration."""
        return np.log(y) - (0.0 if offset is None else offset)

    def log_density(self, y: Array, predictor: Array) -> tuple[Array, Array, Array]:
        """Return the log-likelihood and its derivatives."""
        return self.expectation(y, predictor, np.zeros(1))

    def expectation_and_statistics(
        self, y: Array, mean: Array, variance: Array
    ) -> tuple[tuple[Array, Array, Array], Sequence[Array]]:
        """Return the expected log-likelihood, which has a closed form.

        The statistics are the slope and the curvature in the logarithm of the scale.
        """
        scale, log_y = self._scale, np.log(y)
        # With z = (log y - predictor) / scale, the log-density is z - exp(z) - log(scale y).
        z, u = (log_y - mean) / scale, variance / scale**2
        hazard = rate_of(z + 0.5 * u)
        value = z - hazard - self.parameters_[0] - log_y
        terms = value, (hazard - 1) / scale, np.maximum(hazard, 1e-9) / scale**2
        return terms, (hazard * (z + u) - z - 1, hazard * ((z + u) ** 2 + z + 2 * u) - z)

    _row_derivatives = expectation_and_statistics

    def describe_fit(self, diagnostics: Array) -> tuple[dict[str, Any], str | None]:
        """Report the scale and the shape."""
        return {"scale_": float(self._scale), "shape_": float(1 / self._scale)}, None

    def predictive_moments(self, predictor: Predictor) -> tuple[Array, Array]:
        """Return the moments of a duration."""
        (mean, variance), first = rate_moments(predictor), gamma(1 + self._scale)
        of_noise = gamma(1 + 2 * self._scale) - first**2
        return first * mean, first**2 * variance + of_noise * (variance + mean**2)

    def cdf(self, y: Array, predictor: Array) -> Array:
        """Return the probability of a duration up to y."""
        return (y > 0) * self._cdf_of_noise(np.log(np.maximum(y, 1e-300)) - predictor)

    def _cdf_of_noise(self, noise: Array) -> Array:
        return -np.expm1(-rate_of(noise / self._scale))

    def quantile(self, predictor: Predictor, level: float) -> Array:
        """Work with log y, in which the noise is added."""

        def inverse(probability: float) -> float:
            return float(self._scale * np.log(-np.log1p(-probability)))

        return rate_of(predictor.quantile_with_noise(level, self._cdf_of_noise, inverse))

    def sample(self, predictor: Array, rng: np.random.Generator) -> Array:
        """Draw durations."""
        return rate_of(predictor - self._scale * rng.gumbel(size=predictor.shape))
