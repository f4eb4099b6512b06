"""Real targets of which some are only known to lie beyond a limit."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.optimize import minimize
from scipy.special import erfcx, log_ndtr, ndtr

from latentmtl._typing import Array
from latentmtl.likelihoods._gaussian import GaussianLikelihood
from latentmtl.likelihoods._one_pass import OnePassLikelihood
from latentmtl.likelihoods._predictor import Predictor
from latentmtl.likelihoods._training_summary import TrainingSummary

FLAGS = "censoring_column"
CANNOT_SIMULATE = (
    "check_prior cannot simulate censored rows, since the limits of the others are not known. "
    "Compare priors by evidence_scorer instead."
)

_HALF_LOG_TAU = 0.5 * np.log(2 * np.pi)
_RULES = [
    (0.03, hermegauss(3)),
    (0.3, hermegauss(5)),
    (1.5, hermegauss(12)),
    (np.inf, hermegauss(40)),
]
"""Gauss-Hermite rules, and up to which variance of the predictor, over the noise's, each serves."""


class CensoredGaussianLikelihood(OnePassLikelihood):
    """Normal noise, where some rows hold a limit in place of the truth: the Tobit model.

    Sales on a day that sold out say only that demand was at least as much. ``predict`` and the
    intervals are about the uncensored truth.

    Parameters
    ----------
    censoring_column : str or int
        The column of X that is 1 where the truth is at least y, -1 where it is at most y, and 0
        where it is y. It is not a feature, and rows to predict do not need it.

    Attributes
    ----------
    scale_ : float
        The noise's standard deviation.
    """

    identity_link = True
    loss_name = "censored_log_loss"

    def __init__(self, censoring_column: str | int) -> None:
        self.censoring_column = censoring_column

    @property
    def _scale(self) -> float:
        return float(np.exp(self.parameters_[0]))

    @property
    def _side(self) -> Array:
        return self.columns_[FLAGS]

    def column_names(self, has_targets: bool) -> dict[str, Any]:
        """Name the column of flags, which say how to read y."""
        return {FLAGS: self.censoring_column} if has_targets else {}

    def check_targets(self, y: Array) -> None:
        """Refuse flags other than -1, 0 and 1."""
        check_flags(self.censoring_column, self._side)

    def summarised(self, y: Array, offset: Array | None) -> Array:
        """Return the flags."""
        return self._side

    def prepared(self, summary: TrainingSummary) -> Self:
        """Refuse rows that are all censored on one side, which any large level would fit."""
        check_some_are_known(self.censoring_column, summary)
        return self

    def initial_parameters(self, spread: float) -> Array:
        """Start the logarithm of the scale."""
        return np.log([0.7 * spread])

    def parameter_limits(self, spread: float) -> tuple[Any, Any]:
        """Keep the scale above zero, and finite."""
        return tuple(np.log(spread * np.array([self.least_noise_**0.5, 1e3])))

    def parameter_penalty(self) -> float:
        """Keep the noise off zero where Psi could do its work, as under the Gaussian."""
        return -2 * self.regularization_ * self.parameters_[0]

    def working_response(self, y: Array, offset: Array | None) -> Array:
        """Return y itself."""
        return y if offset is None else y - offset

    def log_density(self, y: Array, predictor: Array) -> tuple[Array, Array, Array]:
        """Return the log-likelihood and its derivatives."""
        return self.expectation(y, predictor, np.zeros(1))

    def expectation_and_statistics(
        self, y: Array, mean: Array, variance: Array
    ) -> tuple[tuple[Array, Array, Array], Sequence[Array]]:
        """Return the expected log-likelihood: exact, but by quadrature in censored rows.

        The statistics are the slope in the log of the scale, and how much of a row each is worth.
        """
        scale = self._scale
        z, u, side = np.broadcast_arrays((mean - y) / scale, variance / scale**2, self._side)
        z, rows = np.ascontiguousarray(z), np.flatnonzero(side != 0)
        value = -0.5 * (z * z + u) - (_HALF_LOG_TAU + self.parameters_[0])
        slope, curvature, is_exact = -z, np.ones(z.shape), side == 0
        sign = side.take(rows)
        own = _average_log_cdf(sign * z.take(rows), u.take(rows))
        for whole, part in zip(
            (value, slope, curvature), (own[0], sign * own[1], own[2]), strict=True
        ):
            whole.put(rows, part)
        in_scale = u * curvature - z * slope - is_exact
        return (value, slope / scale, curvature / scale**2), (in_scale, curvature)

    def update_parameters(self, sums: Array) -> Array:
        """Move the scale as far as would be exact if no row were censored."""
        slope, worth = sums
        penalty = 2 * self.regularization_
        factor = 1 + (slope + penalty) / max(worth - penalty, 0.5 * worth)
        return self.parameters_ + 0.5 * np.log(np.clip(factor, 1e-2, 1e2))

    def describe_fit(self, diagnostics: Array) -> tuple[dict[str, Any], str | None]:
        """Report the scale."""
        return {"scale_": self._scale}, None

    def predictive_moments(self, predictor: Predictor) -> tuple[Array, Array]:
        """Return the moments of the uncensored truth."""
        mean, variance = predictor.moments()
        return mean, variance + self._scale**2

    def cdf(self, y: Array, predictor: Array) -> Array:
        """Return the probability that the truth is at most y."""
        return ndtr((y - predictor) / self._scale)

    def quantile(self, predictor: Predictor, level: float) -> Array:
        """Return a quantile of the uncensored truth."""
        noise = np.stack([np.full(predictor.mean.shape[1:], v) for v in (self._scale**2, np.inf)])
        noisy = Predictor(predictor.weights, predictor.mean, predictor.variance, noise)
        return GaussianLikelihood().quantile(noisy, level)

    def sample(self, predictor: Array, rng: np.random.Generator) -> Array:
        """Draw the truth, unless some of the rows at hand are censored."""
        if np.any(self.columns_.get(FLAGS, 0)):
            raise ValueError(CANNOT_SIMULATE)
        return rng.normal(predictor, self._scale)

    def loss(self, y: Array, predicted: Array) -> Array:
        """Return minus the log-likelihood, which lets a prediction pass a limit."""
        return -self.log_probability(y, predicted)

    def score(self, y: Array, predicted: Array, weight: Array | None) -> float:
        """Return the likelihood-ratio R squared, which without censoring is R squared itself."""
        if np.ptp(y) == 0:  # There is nothing to explain, as with R squared of a constant.
            return float(np.array_equal(y, predicted))
        shares = np.ones(len(y)) / len(y) if weight is None else weight / weight.sum()
        unit = y.std()
        left = self._least_loss((y - predicted) / unit, shares, has_level=False)
        at_first = self._least_loss((y - y.mean()) / unit, shares, has_level=True)
        return float(-np.expm1(2 * (left - at_first)))

    def _least_loss(self, y: Array, shares: Array, has_level: bool) -> float:
        """Return the mean loss at the best scale, and at the best level or else at zero."""

        def mean_loss(point: Array) -> tuple[float, Array]:
            (value, slope, _), (in_scale, _) = self.with_parameters(
                point[:1]
            ).expectation_and_statistics(y, point[1:], np.zeros(1))
            return float(-shares @ value), -np.array([shares @ in_scale, shares @ slope])

        limits = [(-20.0, 20.0), (None, None) if has_level else (0.0, 0.0)]
        return float(minimize(mean_loss, np.zeros(2), jac=True, bounds=limits, tol=1e-13).fun)


def check_flags(column: Any, flags: Array) -> None:
    """Refuse flags other than -1, 0 and 1."""
    if len(wrong := flags[~np.isin(flags, (-1, 0, 1))]):
        raise ValueError(
            f"The censoring_column {column!r} holds {wrong[0]:g}. Use 1 where "
            "the truth is at least y, -1 where it is at most y, and 0 where it is y."
        )


def check_some_are_known(column: Any, summary: TrainingSummary) -> None:
    """Refuse flags that all censor on one side."""
    if len(summary.values) == 1 and summary.values[0]:
        raise ValueError(
            f"The censoring_column {column!r} is {summary.values[0]:g} in every "
            "row, so the truth has a limit on one side only. Rows that hold the truth take 0."
        )


def _log_cdf(z: Array) -> tuple[Array, Array]:
    """Return the logarithm of the normal distribution function, and its slope."""
    value = log_ndtr(z)
    slope = np.exp(np.minimum(-0.5 * z * z - _HALF_LOG_TAU - value, 50.0))
    if z.min() < -20:  # The two exponents cancel.
        slope[z < -20] = np.sqrt(2 / np.pi) / erfcx(-z[z < -20] / np.sqrt(2))
    return value, slope


def _average_log_cdf(mean: Array, variance: Array) -> Array:
    """Average that logarithm over a normal, with the slope and curvature of the same sum."""
    result, least = np.empty((3, len(mean))), 1e-8
    if len(rows := np.flatnonzero(~(variance >= least))):
        value, slope = _log_cdf(mean[rows])
        result[:, rows] = (
            value,
            slope,
            np.where(mean[rows] < -1e4, 1.0, slope * (slope + mean[rows])),
        )
    for most, (nodes, shares) in _RULES:
        if len(rows := np.flatnonzero((least <= variance) & (variance < most))):
            deviation, shares = np.sqrt(variance[rows]), shares / shares.sum()
            value, slope = _log_cdf(mean[rows] + nodes[:, None] * deviation)
            result[:, rows] = shares @ value, shares @ slope, -(shares * nodes) @ slope / deviation
        least = most
    result[2] = np.maximum(result[2], 1e-9)
    return result
