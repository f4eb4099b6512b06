"""Counts."""

from collections.abc import Sequence
from copy import copy
from typing import Any, Self

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import gammaincc, gammaln, ndtr

from latentmtl._numerics.solvers import invert_cdf
from latentmtl._numerics.threads import blocks
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._counts import draw_counts, on_counts, rate_moments, rate_of
from latentmtl.likelihoods._negative_binomial import NegativeBinomialLikelihood
from latentmtl.likelihoods._predictor import Predictor
from latentmtl.likelihoods._target_model import cantelli_limits

OVERDISPERSED = 1.5
_NODES, _WEIGHTS = hermegauss(24)
_GAMMA_GRID = np.arange(-14.0, 6.1, 0.5)


class PoissonLikelihood(Likelihood):
    """Counts whose log rate is the linear predictor.

    Give the logarithm of an exposure as the estimator's ``offset_column``. If the counts vary more
    than Poisson counts do, the rows count for less, and new counts are negative binomial. With
    ``regularization=0`` the model stays Poisson, and the fit warns.

    Attributes
    ----------
    dispersion_ : float
        The variance over that of Poisson counts: about one if they are such.
    shape_ : float
        That of the negative binomial, if new counts follow one.
    """

    is_discrete = True
    non_negative = True
    log_link = True
    _deviance_power = 1.0
    _log_shape: float | None = None

    @property
    def _of_new_counts(self) -> NegativeBinomialLikelihood | None:
        """Their distribution, if the fit has found it to be wider."""
        if self._log_shape is None:
            return None
        return NegativeBinomialLikelihood().with_parameters(np.array([self._log_shape]))

    def log_density(self, y: Array, predictor: Array) -> tuple[Array, Array, Array]:
        """Return the log-likelihood and its derivatives."""
        return self.expectation(y, predictor, np.zeros(1))

    def expectation(self, y: Array, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        """Return the expected log-likelihood, which has a closed form."""
        rate = rate_of(mean + 0.5 * variance)
        return y * mean - rate - on_counts(_log_factorial, y), y - rate, np.maximum(rate, 1e-9)

    def working_response(self, y: Array, offset: Array | None) -> Array:
        """Return the logarithm of the count plus a half."""
        return np.log(y + 0.5) - (0.0 if offset is None else offset)

    def diagnostic_statistics(self, y: Array, mean: Array, variance: Array) -> Sequence[Array]:
        """Return each squared Pearson residual, plus the leverage by which the fit shrank it."""
        rate = rate_of(mean + 0.5 * variance)
        # The constant keeps rare events from swamping the sum, and leaves its expectation at one.
        return [((y - rate) ** 2 + 0.1) / (rate + 0.1) + np.minimum(rate * variance, 1.0)]

    def _wider_family(self) -> Likelihood:
        return NegativeBinomialLikelihood()

    def _dispersion_under(self, wider: Any, mean_count: float) -> float:
        return float(1 + mean_count / wider.describe_fit(np.zeros(1))[0]["shape_"])

    def _predicting_as(self, wider: Any) -> Self:
        result = copy(self)
        result._log_shape = None if wider is None else float(wider.parameters_[0])
        return result

    def _allowing_for(self, dispersion: float, diagnostics: Array) -> Array:
        # Where slopes have soaked up the excess, the residuals no longer show it.
        return np.maximum(diagnostics, dispersion) if dispersion > 1 else diagnostics

    def describe_fit(self, diagnostics: Array) -> tuple[dict[str, Any], str | None]:
        """Report the dispersion, and warn if it is large and the model does not allow for it."""
        dispersion, n_rows = diagnostics
        if (wider := self._of_new_counts) is not None:
            return {"dispersion_": float(dispersion)} | wider.describe_fit(diagnostics)[0], None
        warning = (
            f"The counts are overdispersed: their variance is {dispersion:.1f} times a Poisson's, "
            "so intervals will be too narrow. Use likelihood='negative_binomial'. Check too that "
            "no feature is missing, and that any offset is a logarithm."
        )
        is_due = dispersion > max(OVERDISPERSED, 1 + 4 * np.sqrt(2 / n_rows))
        return {"dispersion_": float(dispersion)}, warning if is_due else None

    def predictive_moments(self, predictor: Predictor) -> tuple[Array, Array]:
        """Return the moments of a Poisson count with a log-normal rate."""
        if self._of_new_counts is not None:
            return self._of_new_counts.predictive_moments(predictor)
        mean, of_rate = rate_moments(predictor)
        return mean, mean + of_rate

    def cdf(self, y: Array, predictor: Array) -> Array:
        """Return the probability of a count up to y."""
        if self._of_new_counts is not None:
            return self._of_new_counts.cdf(y, predictor)
        return gammaincc(np.floor(y) + 1, rate_of(predictor))

    def quantile(self, predictor: Predictor, level: float) -> Array:
        """Return the smallest count whose cumulative probability reaches the level."""
        if self._of_new_counts is not None:
            return self._of_new_counts.quantile(predictor, level)
        probability, mean, variance = (
            part.reshape(len(part), -1)
            for part in (predictor.weights, predictor.mean, predictor.variance)
        )

        def cdf(counts: Array, rows: Array) -> Array:
            below = _cumulative(counts, mean[:, rows], variance[:, rows])
            return (probability[:, rows] * below).sum(0)

        limits = cantelli_limits(self, predictor, level)
        return invert_cdf(cdf, level, *limits, is_discrete=True).reshape(predictor.mean.shape[1:])

    def sample(self, predictor: Array, rng: np.random.Generator) -> Array:
        """Draw counts."""
        if self._of_new_counts is not None:
            return self._of_new_counts.sample(predictor, rng)
        return draw_counts(predictor, rng)


def _log_factorial(counts: Array) -> Array:
    return gammaln(counts + 1)


def _cumulative(count: Array, mean: Array, variance: Array) -> Array:
    """Return ``P(y <= count)``, which is ``P(log Gamma(count + 1) > eta)``.

    The quadrature runs over whichever of the two variables is narrower.
    """
    shape = mean.shape
    order = np.broadcast_to(count + 1, shape).ravel()
    mean, deviation = mean.ravel(), np.sqrt(variance).ravel()
    result = np.empty(mean.shape)
    is_narrow = deviation**2 * order < 1
    narrow, wide = np.flatnonzero(is_narrow), np.flatnonzero(~is_narrow)
    for rows in (narrow[block] for block in blocks(len(narrow), len(_NODES))):
        rates = rate_of(mean[rows, None] + deviation[rows, None] * _NODES)
        result[rows] = gammaincc(order[rows, None], rates) @ _WEIGHTS / _WEIGHTS.sum()
    for rows in (wide[block] for block in blocks(len(wide), len(_GAMMA_GRID))):
        gap = _GAMMA_GRID / np.sqrt(order[rows, None])
        density = np.exp(order[rows, None] * (gap - np.expm1(gap)))
        z = (np.log(order[rows, None]) + gap - mean[rows, None]) / deviation[rows, None]
        result[rows] = (density * ndtr(z)).sum(1) / density.sum(1)
    return result.reshape(shape)
