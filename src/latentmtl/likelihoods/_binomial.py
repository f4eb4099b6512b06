"""Successes out of a known number of trials."""

from copy import copy
from typing import Any, Self

import numpy as np
from scipy.special import betainc, entr, expit, gammaln, rel_entr

from latentmtl._numerics.solvers import invert_cdf
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._beta_binomial import beta_binomial_cdf
from latentmtl.likelihoods._counts import on_counts
from latentmtl.likelihoods._logistic import LogisticLikelihood
from latentmtl.likelihoods._predictor import NODE_SHARES, NODES, Predictor
from latentmtl.likelihoods._target_model import cantelli_limits

_MOST_LEVERAGE = 0.95


class BinomialLikelihood(Likelihood):
    """The number of successes in a row's trials, whose log-odds are the linear predictor.

    It is the logistic model of a row for each trial, at the cost of one row for them all.
    ``predict`` gives the expected number; with one trial, that is the probability.

    If the successes vary more than independent trials would, the fit learns a correlation between
    the trials of a row. Large rows then count for less, and new ones are beta-binomial. With
    ``regularization=0`` the trials stay independent.

    Parameters
    ----------
    trials_column : str or int
        The column of X with each row's number of trials. It is not a feature, and rows to predict
        need it too.

    Attributes
    ----------
    correlation_ : float
        Between two trials of a row, if the fit has found one.
    """

    is_discrete = True
    logit_link = True
    non_negative = True
    loss_name = "mean_binomial_deviance"
    _correlation = 0.0

    def __init__(self, trials_column: str | int) -> None:
        self.trials_column = trials_column

    @property
    def _trials(self) -> Array:
        return self.columns_["trials_column"]

    @property
    def _dispersion(self) -> Array:
        """Each row's variance over that of independent trials."""
        return 1 + self._correlation * np.maximum(self._trials - 1, 0.0)

    def _with_correlation(self, correlation: float) -> Self:
        result = copy(self)
        result._correlation = correlation
        return result

    def column_names(self, has_targets: bool) -> dict[str, Any]:
        """Name the column of trials."""
        return {"trials_column": self.trials_column}

    def check_columns(self) -> None:
        """Refuse trials that are not whole numbers from 0 up."""
        wrong = self._trials[(self._trials < 0) | (self._trials != np.floor(self._trials))]
        if len(wrong):
            raise ValueError(
                f"The trials_column {self.trials_column!r} holds {wrong[0]}, but trials are whole "
                "numbers from 0 up. For an exposure, use likelihood='poisson' with its logarithm "
                "as the offset_column."
            )

    def check_targets(self, y: Array) -> None:
        """Refuse anything but whole numbers from 0 to the row's trials."""
        super().check_targets(y)
        if len(rows := np.flatnonzero(y > self._trials)):
            raise ValueError(
                f"y holds {y[rows[0]]:g} successes where the trials_column {self.trials_column!r} "
                f"has {self._trials[rows[0]]:g} trials. Trials count successes and failures "
                "together. For counts with no upper limit, use likelihood='negative_binomial'."
            )
        # A proportion times its trials is whole only up to rounding.
        if len(wrong := y[np.abs(y - np.round(y)) > 1e-9 * (1 + y)]):
            raise ValueError(
                f"y holds {wrong[0]}, but BinomialLikelihood needs whole numbers of successes. "
                "Multiply proportions by their trials and round them, or use "
                "likelihood='gaussian' for shares that count nothing."
            )

    def row_sizes(self) -> Array:
        """Return the trials, so that the model is that of a row for each."""
        return self._trials if self._trials.any() else np.full(self._trials.shape, 1e-100)

    def _share(self, y: Array) -> Array:
        return y / np.maximum(self._trials, 1.0)

    def working_response(self, y: Array, offset: Array | None) -> Array:
        """Return the mean of the single trials' working responses."""
        return LogisticLikelihood().working_response(self._share(y), offset)

    def _of_all_trials(
        self, y: Array, value: Array, slope: Array, curvature: Array
    ) -> tuple[Array, Array, Array]:
        """Scale up the terms of an average trial, and count the orders of the successes."""
        trials = self._trials
        whole, won, lost = (on_counts(_log_factorial, n) for n in (trials, y, trials - y))
        curvature = np.maximum(trials * curvature, 1e-12)
        value, slope, orders = trials * value, trials * slope, whole - won - lost
        if not self._correlation:
            return value + orders, slope, curvature
        # Efron's (1986) double binomial divides the deviance, and all but integrates to one.
        dispersion, share = self._dispersion, self._share(y)
        best = -trials * (entr(share) + entr(np.maximum(1 - share, 0.0)))
        value = best + orders + (value - best) / dispersion - 0.5 * np.log(dispersion)
        return value, slope / dispersion, curvature / dispersion

    def _excess_terms(self, y: Array, mean: Array, variance: Array) -> list[Array]:
        """Return each row's score for the correlation, minus its slope, and its variance."""
        _, slope, curvature = self.expectation(y, mean, variance)
        left, dispersion = 1 - np.minimum(curvature * variance, _MOST_LEVERAGE), self._dispersion
        rate, spread = np.maximum(self._trials - 1, 0.0) / dispersion, 2 + 1 / curvature
        weight = rate / spread  # A rare event's squared residual says little.
        return [
            weight * (slope**2 / curvature - left),
            weight * rate * left,
            weight * rate * left**2,
        ]

    def describe_fit(self, diagnostics: Array) -> tuple[dict[str, Any], str | None]:
        """Report any correlation."""
        return ({"correlation_": self._correlation} if self._correlation else {}), None

    def log_probability(self, y: Array, predictor: Array) -> Array:
        """Return the log-likelihood."""
        return self.log_density(y, predictor)[0]

    def log_density(self, y: Array, predictor: Array) -> tuple[Array, Array, Array]:
        """Return the log-likelihood and its derivatives."""
        return self._of_all_trials(y, *LogisticLikelihood().log_density(self._share(y), predictor))

    def expectation(self, y: Array, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        """Return the expected log-likelihood."""
        one = LogisticLikelihood().expectation(self._share(y), mean, variance)
        return self._of_all_trials(y, *one)

    def first_expectation(self, y: Array, mean: Array) -> tuple[Array, Array, Array]:
        """Expand about the row's own log-odds, with half a success and half a failure added."""
        guess = np.log((y + 0.5) / (self._trials - y + 0.5))
        value, slope, curvature = self.log_density(y, guess)
        gap = mean - guess
        return value + gap * (slope - 0.5 * curvature * gap), slope - curvature * gap, curvature

    def predictive_moments(self, predictor: Predictor) -> tuple[Array, Array]:
        """Return the moments of the successes. Trials vary together with their uncertain chance."""
        chance, of_one = LogisticLikelihood().predictive_moments(predictor)
        trials = self._trials
        # E[p^2] is E[p] less the expected curvature, but that loses the digits of a small variance.
        between = predictor.expect(lambda point: (expit(point) - chance) ** 2)
        between = between + self._correlation * (of_one - between)
        return trials * chance, trials * (of_one + np.maximum(trials - 1, 0) * between)

    def quantile(self, predictor: Predictor, level: float) -> Array:
        """Return the least number of successes whose cumulative probability reaches the level."""
        if not self._correlation:
            return super().quantile(predictor, level)
        # In each branch, one beta distribution takes the moments of the row's chance.
        points = predictor.mean[..., None] + np.sqrt(predictor.variance)[..., None] * NODES
        chance = np.clip(expit(points) @ NODE_SHARES, 1e-12, 1 - 1e-12)
        between = (expit(points) - chance[..., None]) ** 2 @ NODE_SHARES / (chance * (1 - chance))
        correlation = np.minimum(between + self._correlation * (1 - between), 1 - 1e-9)
        trials, shares, chance, correlation = (
            np.broadcast_to(each, predictor.mean.shape).reshape(len(points), -1)
            for each in (self._trials, predictor.weights, chance, correlation)
        )

        def cdf(y: Array, rows: Array) -> Array:
            below = beta_binomial_cdf(y, trials[:, rows], chance[:, rows], correlation[:, rows])
            return (shares[:, rows] * below).sum(0)

        limits = cantelli_limits(self, predictor, level)
        return invert_cdf(cdf, level, *limits, is_discrete=True).reshape(predictor.mean.shape[1:])

    def cdf(self, y: Array, predictor: Array) -> Array:
        """Return the probability of up to y successes."""
        if self._correlation:
            return beta_binomial_cdf(y, self._trials, expit(predictor), self._correlation)
        y = np.floor(y)
        below = betainc(np.maximum(self._trials - y, 1), np.maximum(y, 0) + 1, expit(-predictor))
        return np.where(y >= self._trials, 1.0, np.where(y < 0, 0.0, below))

    def sample(self, predictor: Array, rng: np.random.Generator) -> Array:
        """Draw successes."""
        chance = expit(predictor)
        if self._correlation:
            size = 1 / self._correlation - 1
            chance = rng.beta(size * chance + 1e-100, size * expit(-predictor) + 1e-100)
        return rng.binomial(self._trials.astype(np.int64), chance).astype(float)

    def loss(self, y: Array, predicted: Array) -> Array:
        """Return the binomial deviance."""
        failures = np.maximum(self._trials - predicted, 1e-16 * self._trials)
        return 2 * (rel_entr(y, predicted) + rel_entr(self._trials - y, failures))

    def score(self, y: Array, predicted: Array, weight: Array | None) -> float:
        """Return D squared: the share explained of the deviance that one chance for all leaves."""
        chance = np.average(y, weights=weight) / np.average(self.row_sizes(), weights=weight)
        left, at_first = (
            np.average(self.loss(y, each), weights=weight)
            for each in (predicted, chance * self._trials)
        )
        return float(1 - left / at_first) if at_first > 1e-9 else float(left <= 1e-9)


def _log_factorial(counts: Array) -> Array:
    return gammaln(counts + 1)
