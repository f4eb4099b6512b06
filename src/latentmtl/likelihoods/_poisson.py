"""Counts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import gammaincc, gammaln, ndtr
from sklearn.metrics import d2_tweedie_score

from latentmtl._numerics.solvers import invert_cdf
from latentmtl._numerics.threads import blocks
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._numerical import cantelli_limits
from latentmtl.likelihoods._predictor import Predictor

_MAX_LOG_RATE = 200.0
_OVERDISPERSED = 1.5
_NODES, _WEIGHTS = hermegauss(24)
_GAMMA_GRID = np.arange(-14.0, 6.1, 0.5)


class PoissonLikelihood(Likelihood):
    """Counts whose log rate is the linear predictor.

    Give the logarithm of an exposure as the estimator's ``offset_column``.

    Attributes
    ----------
    dispersion_ : float
        Pearson's statistic for each row: about one for Poisson counts. The fit warns above 1.5,
        since intervals are then too narrow.
    """

    is_discrete = True
    non_negative = True
    log_link = True

    def expectation(self, y: Array, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        """Return the expected log-likelihood, which has a closed form."""
        rate = _rate(mean + 0.5 * variance)
        return y * mean - rate - gammaln(y + 1), y - rate, np.maximum(rate, 1e-9)

    def working_response(self, y: Array, offset: Array | None) -> Array:
        """Return the logarithm of the count plus a half."""
        return np.log(y + 0.5) - (0.0 if offset is None else offset)

    def diagnostic_statistics(self, y: Array, mean: Array, variance: Array) -> Sequence[Array]:
        """Return each squared Pearson residual, plus the leverage by which the fit shrank it."""
        rate = _rate(mean + 0.5 * variance)
        # The constant keeps rare events from swamping the sum, and leaves its expectation at one.
        return [((y - rate) ** 2 + 0.1) / (rate + 0.1) + np.minimum(rate * variance, 1.0)]

    def _wider_family(self) -> Likelihood:
        from latentmtl.likelihoods import NegativeBinomialLikelihood  # It is built on this class.

        return NegativeBinomialLikelihood()

    def _dispersion_under(self, wider: Any, mean_count: float) -> float:
        return float(1 + mean_count / wider.describe_fit(np.zeros(1))[0]["shape_"])

    def _allowing_for(self, dispersion: float, diagnostics: Array) -> Array:
        # Where slopes have soaked up the excess, the residuals no longer show it.
        return np.maximum(diagnostics, dispersion) if dispersion > 1 else diagnostics

    def describe_fit(self, diagnostics: Array) -> tuple[dict[str, Any], str | None]:
        """Report the dispersion, and warn if it is too large for Poisson counts."""
        dispersion, n_rows = diagnostics
        warning = (
            f"The counts are overdispersed: their variance is {dispersion:.1f} times a Poisson's, "
            "so intervals will be too narrow. Use likelihood='negative_binomial'. Check too that "
            "no feature is missing, and that any offset is a logarithm."
        )
        is_due = dispersion > max(_OVERDISPERSED, 1 + 4 * np.sqrt(2 / n_rows))
        return {"dispersion_": float(dispersion)}, warning if is_due else None

    def predictive_moments(self, predictor: Predictor) -> tuple[Array, Array]:
        """Return the moments of a Poisson count with a log-normal rate."""
        rates = _rate(predictor.mean + 0.5 * predictor.variance)
        mean = predictor.average(rates)
        within = rates**2 * np.expm1(np.minimum(predictor.variance, _MAX_LOG_RATE))
        return mean, mean + predictor.average(within + (rates - mean) ** 2)

    def quantile(self, predictor: Predictor, level: float) -> Array:
        """Return the smallest count whose cumulative probability reaches the level."""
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
        return rng.poisson(np.exp(np.minimum(predictor, 25.0))).astype(float)

    def score(self, y: Array, predicted: Array, weight: Array | None) -> float:
        """Return D squared, the share of Poisson deviance that is explained."""
        if np.ptp(y) == 0:  # There is none to explain, as with R squared of a constant.
            return float(np.array_equal(y, predicted))
        return float(d2_tweedie_score(y, predicted, sample_weight=weight, power=1))


def _rate(log_rate: Array) -> Array:
    return np.exp(np.clip(log_rate, -_MAX_LOG_RATE, _MAX_LOG_RATE))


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
        rates = _rate(mean[rows, None] + deviation[rows, None] * _NODES)
        result[rows] = gammaincc(order[rows, None], rates) @ _WEIGHTS / _WEIGHTS.sum()
    for rows in (wide[block] for block in blocks(len(wide), len(_GAMMA_GRID))):
        gap = _GAMMA_GRID / np.sqrt(order[rows, None])
        density = np.exp(order[rows, None] * (gap - np.expm1(gap)))
        z = (np.log(order[rows, None]) + gap - mean[rows, None]) / deviation[rows, None]
        result[rows] = (density * ndtr(z)).sum(1) / density.sum(1)
    return result.reshape(shape)
