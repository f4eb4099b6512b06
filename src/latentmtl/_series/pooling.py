"""The tasks' log variances, which are normal about a mean with spreads that are learned.

They move together with a task's scale, and each departs from that by its own spread. Every step
takes a task's log-likelihood as a quadratic in them, which makes this a linear mixed model.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from latentmtl._numerics.linalg import apply, diagonal, invert
from latentmtl._typing import Array

GUESS_SPREAD = 2.5
"""The prior standard deviation of a log variance about its first guess."""
_PRIOR_TASKS, _USUAL_SPREAD, _WIDEST_SPREAD = 4.0, 1.0, 6.0
"""The variance between tasks of a log variance has a prior that is worth so many tasks."""
_LOG_WIDEST_LOADING = np.log(0.5)
"""Loadings average one. Without a limit they could grow for ever, as the shared series shrinks."""
_NO_SPREAD = 1e-6
_LONGEST_STEP, _STEP_SHARE = 2.0, 0.8
"""The true curvature can be twice the average information, where whole steps would never settle."""
LOG_VARIANCES = (np.log(1e-11), np.log(1e4))
"""In standardised units. Beyond this ratio, rounding would swamp the filter."""


class Slopes(NamedTuple):
    """Some series' log-likelihoods as quadratics in their log variances."""

    gradient: Array  # (K, J)
    information: Array  # (K, J, J) the average of the observed and the expected

    @property
    def curvature(self) -> Array:
        """That, plus what the logarithm adds. Near a variance of zero it is all there is."""
        result = self.information.copy()
        diagonal(result)[:] += np.maximum(-self.gradient, 0.0)
        return result


def limited(old: Array, new: Array) -> Array:
    """Go towards new log variances as far as a quadratic can be trusted."""
    step = np.clip(_STEP_SHARE * (new - old), -_LONGEST_STEP, _LONGEST_STEP)
    return np.clip(old + step, *LOG_VARIANCES)


@dataclass(frozen=True)
class Pooling:
    """The distribution of the J log variances over tasks."""

    guess: Array  # the centre of the prior on the next
    mean: Array
    spreads: Array  # the variance of each one's own departure, then that of the log scale
    differs: Array  # which may differ between tasks
    is_loading: Array  # which are of loadings, and so do not follow a task's scale

    @classmethod
    def about(cls, guess: Array, differs: Array, is_loading: Array, scale_spread: float) -> Self:
        """Start from a guess."""
        spreads = np.append(
            np.full(len(guess), _USUAL_SPREAD / 2), scale_spread + _USUAL_SPREAD / 4
        )
        return cls(guess, guess, spreads, differs, is_loading)

    @cached_property
    def _directions(self) -> Array:
        return np.column_stack([np.diag(self.differs), self.differs & ~self.is_loading]).astype(
            float
        )

    @cached_property
    def covariance(self) -> Array:
        """The covariance between tasks."""
        fixed = _NO_SPREAD * np.eye(len(self.mean))
        return (self._directions * self.spreads) @ self._directions.T + fixed

    def step(self, log_variances: Array, slopes: Slopes, learns: bool) -> tuple[Self, Array]:
        """Return the distribution and the tasks' log variances after one Newton step."""
        curvature, precision = slopes.curvature, np.linalg.inv(self.covariance)
        posterior = invert(curvature + precision)[0]
        shift = slopes.gradient + apply(curvature, log_variances - self.mean)
        highest = np.where(self.is_loading, _LOG_WIDEST_LOADING, np.inf)
        if not learns:
            return self, limited(
                log_variances, np.minimum(self.mean + apply(posterior, shift), highest + 1)
            )

        # The mean, with the tasks' departures from it integrated out.
        information = (curvature - curvature @ posterior @ curvature).sum(0)
        gradient = precision @ apply(posterior, shift).sum(0)
        gradient -= (self.mean - self.guess) / GUESS_SPREAD**2
        change = np.linalg.solve(information + np.eye(len(gradient)) / GUESS_SPREAD**2, gradient)
        mean = limited(self.mean, np.minimum(self.mean + change, highest))
        departures = apply(posterior, shift - curvature @ (mean - self.mean))

        # A spread is its departures' sum of squares over their degrees of freedom (MacKay, 1992).
        directions = self._directions
        squares = ((departures @ precision @ directions * self.spreads) ** 2).sum(0)
        freedom = self.spreads * np.einsum("ia,ij,ja->a", directions, information, directions)
        spreads = (squares + _PRIOR_TASKS * _USUAL_SPREAD) / (freedom + _PRIOR_TASKS)
        spreads[:-1] = np.minimum(spreads[:-1], _WIDEST_SPREAD)
        moved = limited(
            log_variances + mean - self.mean, np.minimum(mean + departures, highest + 1)
        )
        return replace(self, mean=mean, spreads=spreads), moved

    def freedom(self, slopes: Slopes) -> Array:
        """Return how many of each task's log variances its own rows have set, in effect."""
        curvature = slopes.curvature
        posterior = invert(curvature + np.linalg.inv(self.covariance))[0]
        return np.einsum("kij,kij->k", posterior, curvature)

    def log_scales(self, log_variances: Array) -> Array:
        """Return the part of each task's departures that all its log variances have in common."""
        direction, precision = self._directions[:, -1], np.linalg.inv(self.covariance)
        return self.spreads[-1] * (log_variances - self.mean) @ precision @ direction

    def centred_on(self, log_variances: Array) -> Self:
        """Move the mean to the average scale of these tasks, so that it describes a typical one.

        Among few tasks, the prior on the mean can hold it away from them all.
        """
        direction, shift = self._directions[:, -1], self.log_scales(log_variances.mean(0))
        spread = max(self.spreads[-1] - shift**2, min(self.spreads[-1], _USUAL_SPREAD / 4))
        return replace(
            self, mean=self.mean + shift * direction, spreads=np.append(self.spreads[:-1], spread)
        )

    def log_prior(self, log_variances: Array, slopes: Slopes) -> Array:
        """Return what integrating them out adds to each task's log-likelihood, after Laplace."""
        precision, departures = np.linalg.inv(self.covariance), log_variances - self.mean
        volume = invert(slopes.curvature + precision)[1] + np.linalg.slogdet(self.covariance)[1]
        return -0.5 * (((departures @ precision) * departures).sum(1) + volume)
