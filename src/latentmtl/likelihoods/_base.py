"""The interface that every likelihood shares."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator

from latentmtl._evidence.interface import Table
from latentmtl._typing import Array
from latentmtl.likelihoods._term import LikelihoodTerm, QuadraticApproximation, SufficientStatistics


@dataclass(frozen=True)
class Predictor:
    """A mixture of normal distributions over each row's linear predictor, in the user's units."""

    weights: Array  # (n_branches, ...)
    mean: Array
    variance: Array
    noise: Array  # (2, ...) variance and degrees of freedom, for a likelihood that has noise

    def average(self, values: Array) -> Array:
        """Average over the branches."""
        return (self.weights * values).sum(0)

    def moments(self) -> tuple[Array, Array]:
        """Return the mean and variance, the spread between branches included."""
        mean = self.average(self.mean)
        return mean, self.average(self.variance + (self.mean - mean) ** 2)


class Likelihood(BaseEstimator, ABC):
    """Base class of the likelihoods.

    A likelihood needs only to average a row's log-likelihood over a normal linear predictor
    (:meth:`expectation`) and to predict. It then works with every prior and every layout of data.

    Attributes
    ----------
    is_classifier : bool
        Whether y holds two classes, which the likelihood sees as 0 and 1.
    scale_free : bool
        Whether y is in the linear predictor's units, and so can be standardised with it.
    non_negative : bool
        Whether negative targets are refused.
    log_link : bool
        Whether the linear predictor is the logarithm of a rate.
    max_curvature : float or None
        A bound on minus the second derivative, which point estimation needs.
    """

    is_classifier: ClassVar[bool] = False
    scale_free: ClassVar[bool] = False
    non_negative: ClassVar[bool] = False
    log_link: ClassVar[bool] = False
    max_curvature: ClassVar[float | None] = None

    def check(self) -> None:
        """Raise ``ValueError`` if a setting is not valid."""

    @abstractmethod
    def expectation(self, y: Array, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        """Average each row's log-likelihood, or a lower bound on it, over a normal predictor.

        Parameters
        ----------
        y, mean, variance : ndarray
            Targets and the predictor's moments. They broadcast.

        Returns
        -------
        value, slope, curvature : ndarray
            The average, its derivative in the mean, and minus twice that in the variance.
        """

    def log_density(self, y: Array, predictor: Array) -> tuple[Array, Array, Array]:
        """Evaluate each row's log-likelihood at a known linear predictor.

        Parameters
        ----------
        y, predictor : ndarray
            Targets and linear predictors.

        Returns
        -------
        value, slope, curvature : ndarray
            The log-likelihood, its derivative, and minus its second derivative.
        """
        return self.expectation(y, predictor, np.zeros(1))

    @abstractmethod
    def working_response(self, y: Array, offset: Array | None) -> Array:
        """Guess each row's linear predictor from its target alone.

        Parameters
        ----------
        y : ndarray
            Targets.
        offset : ndarray or None
            Subtracted from the guess.

        Returns
        -------
        ndarray
            Finite values, which centre the model and start the fit.
        """

    def _first_expectation(self, y: Array, mean: Array, _: Array) -> tuple[Array, Array, Array]:
        """Expand the log-likelihood about the working response, which cannot overshoot."""
        guess = self.working_response(y, None)
        value, slope, curvature = self.log_density(y, guess)
        gap = mean - guess
        return value + gap * (slope - 0.5 * curvature * gap), slope - curvature * gap, curvature

    def _observe(
        self,
        table: Table,
        earlier: SufficientStatistics | None,
        strength: float = 0.0,
        is_short: bool = False,
    ) -> LikelihoodTerm:
        """Bind to rows, regularised so strongly, or with a memory's frozen parameters."""
        return QuadraticApproximation(
            table, self.expectation, table.evidence(self._first_expectation), earlier
        )

    def _recall(self, memory: SufficientStatistics, noise: Array) -> list[Any]:
        """Return the evidence that a fitted model's posteriors rest on."""
        return list(memory.evidence)

    def _first_noise(self, memory: SufficientStatistics) -> Array:
        """Return the noise variance and its degrees of freedom for a task with no rows."""
        return np.zeros(2)

    def _diagnose(self, table: Table, posteriors: Any) -> Array:
        """Return statistics of the fit for :meth:`_describe`."""
        return np.zeros(0)

    def _describe(
        self, shared: Array, noise: Array, diagnostics: Array, scale: float
    ) -> tuple[dict[str, Any], str | None]:
        """Return the fitted attributes of ``likelihood_``, and a warning if one is due."""
        return {}, None

    @abstractmethod
    def predictive_moments(self, predictor: Predictor) -> tuple[Array, Array]:
        """Return the mean and variance of a new target.

        Parameters
        ----------
        predictor : object
            Has ``weights``, ``mean`` and ``variance``, with branches on the first axis, and
            ``average(values)`` to sum over them.

        Returns
        -------
        mean, variance : ndarray
            One value for each row.
        """

    def quantile(self, predictor: Predictor, level: float) -> Array:
        """Return a quantile of a new target.

        Parameters
        ----------
        predictor : object
            As in :meth:`predictive_moments`.
        level : float
            Between 0 and 1.

        Returns
        -------
        ndarray
            One value for each row.
        """
        raise NotImplementedError(f"{type(self).__name__} has no quantiles.")

    @abstractmethod
    def score(self, y: Array, predicted: Array, weight: Array | None) -> float:
        """Score predictions; higher is better.

        Parameters
        ----------
        y, predicted : ndarray of shape (n_rows,)
            Targets and what ``predict`` gave.
        weight : ndarray of shape (n_rows,) or None
            Weights of the rows.

        Returns
        -------
        float
            What the estimator's ``score`` returns.
        """
