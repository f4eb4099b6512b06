"""How the weights of a task with no rows depart from a draw from the prior.

The prior takes a task's weights to be independent of its columns. Where they are not, a row of an
unseen task says something of the task: a large workforce means a large firm. So its weights w,
whose mean under the prior is m, become ``m + shift + sqrt(kept) (w - m)``, and its intercept gains
``level_variance``. ``_fitting/unseen_tasks.py`` learns those.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from latentmtl._evidence.interface import Posterior
from latentmtl._evidence.latent import Regressors
from latentmtl._evidence.moments import predictor_moments
from latentmtl._rows.process import ONE
from latentmtl._rows.scaling import Scaling
from latentmtl._series.state import Series
from latentmtl._typing import Array, Matrix


class UnseenSeries(NamedTuple):
    """The correction of series with no rows, at some times."""

    line: Array | float  # what is added to each row
    kept: Array | float  # the share of its own process' variance that stays
    error: Array  # (n, 1) how each row moves with the line's one standard normal error


@dataclass(frozen=True)
class UnseenTasks:
    """The correction, in standardised units."""

    shift: Array  # (1 + F, P) for each of a row's P linear predictors
    kept: float  # the share of a task's own variance that stays, in its weights and its series
    level_variance: float
    trend: float = 0.0  # what each step adds to a series, from the next
    middle_time: float = 0.0

    def of_series(self, series: Series, time: Array) -> UnseenSeries:
        """Return what it does to a series beside its weights.

        The line cancels the growth that all tasks' columns share. Beyond the fitted times that may
        go on or stop, so half of it goes on, give or take the other half. Nor can
        columns foretell the steps that a level takes there.
        """
        beyond = time - np.clip(time, series.shared.times[0], series.shared.last_fitted)
        line = self.trend * (time - self.middle_time - 0.5 * beyond)
        process = series.rules.space.whole
        is_level = process.input == ONE
        variances = (process.mixing @ np.exp(series.pooling.mean[: len(process.names)]))[is_level]
        remembered = np.exp(-np.outer(np.abs(beyond), process.rates[is_level])) @ variances
        correlation = remembered / variances.sum() if variances.any() else 1.0
        kept = 1 - (1 - self.kept) * correlation**2
        return UnseenSeries(line, kept, 0.5 * self.trend * beyond[:, None])

    def change(self, departures: Array) -> Array:
        """Return what is added to weights that lie so far from m, on the last axis."""
        return self.shift.ravel() + (np.sqrt(self.kept) - 1) * departures

    def change_in_draws(self, departures: Array, rng: np.random.Generator) -> Array:
        """Do the same for draws of shape (K, D, S), and draw the levels' further error."""
        result = self.change(departures.swapaxes(1, 2)).swapaxes(1, 2)
        levels = result[:, : self.shift.shape[1]]
        levels += np.sqrt(self.level_variance) * rng.standard_normal(levels.shape)
        return result


@dataclass(frozen=True)
class WithUnseenTasks:
    """A posterior in which some of the tasks are corrected so."""

    plain: Posterior
    correction: UnseenTasks
    is_unseen: Array  # (K,)
    prior_mean: Array  # (K, D) over all branches

    @property
    def regressors(self) -> Regressors:
        return self.plain.regressors

    @cached_property
    def mean(self) -> Array:
        change = self.correction.change(self.plain.mean - self.prior_mean)
        return self.plain.mean + self.is_unseen[:, None] * change

    @cached_property
    def covariance(self) -> Array:
        factor = np.where(self.is_unseen, self.correction.kept, 1.0)
        result = factor[:, None, None] * self.plain.covariance
        levels = np.arange(self.correction.shift.shape[1])
        result[:, levels, levels] += self.is_unseen[:, None] * self.correction.level_variance
        return result

    def variances(self, scaling: Scaling) -> Array:
        return scaling.variances(self.covariance)

    def predictor(self, scaling: Scaling, X: Matrix, task: Array | None) -> tuple[Array, Array]:
        return predictor_moments(self.mean, self.covariance, scaling, X, task)
