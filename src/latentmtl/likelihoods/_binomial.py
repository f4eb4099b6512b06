"""Successes out of a known number of trials."""

from typing import Any

import numpy as np
from scipy.special import betainc, expit, gammaln, rel_entr

from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._counts import on_counts
from latentmtl.likelihoods._logistic import LogisticLikelihood
from latentmtl.likelihoods._predictor import Predictor


class BinomialLikelihood(Likelihood):
    """The number of successes in a row's trials, whose log-odds are the linear predictor.

    It is the logistic model of a row for each trial, at the cost of one row for them all.
    ``predict`` gives the expected number; with one trial, that is the probability.

    Parameters
    ----------
    trials_column : str or int
        The column of X with each row's number of trials. It is not a feature, and rows to predict
        need it too.
    """

    is_discrete = True
    logit_link = True
    non_negative = True
    loss_name = "mean_binomial_deviance"

    def __init__(self, trials_column: str | int) -> None:
        self.trials_column = trials_column

    @property
    def _trials(self) -> Array:
        return self.columns_["trials_column"]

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
        return trials * value + (whole - won - lost), trials * slope, curvature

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
        return trials * chance, trials * (of_one + np.maximum(trials - 1, 0) * between)

    def cdf(self, y: Array, predictor: Array) -> Array:
        """Return the probability of up to y successes."""
        y = np.floor(y)
        below = betainc(np.maximum(self._trials - y, 1), np.maximum(y, 0) + 1, expit(-predictor))
        return np.where(y >= self._trials, 1.0, np.where(y < 0, 0.0, below))

    def sample(self, predictor: Array, rng: np.random.Generator) -> Array:
        """Draw successes."""
        return rng.binomial(self._trials.astype(np.int64), expit(predictor)).astype(float)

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
