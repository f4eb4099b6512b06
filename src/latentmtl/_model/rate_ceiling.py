"""Where a rate levels off, under a log link.

A straight line in the logarithm is a fair guess among the training rows, but an error in it
multiplies the rate. Several columns together, a long tail or an uncertain slope can then give a
rate that nothing in the data supports. So a row's linear predictor is split in two: its value were
every column at its mean, and the *lift* that the columns add. The lift is normal, and is censored
where the rate reaches the highest that was seen.

Growth that the data show is left alone. Offsets and the levels of tasks and effects are no part
of the lift, and the ceiling rises to make room for as much of the lift as is clearly established.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, TypeAlias

import numpy as np
from scipy.special import log_ndtr, ndtr

from latentmtl._numerics.linalg import dense
from latentmtl._rows.blocks import Block
from latentmtl._rows.profile import TWINS, ColumnProfile
from latentmtl._rows.rows import Rows
from latentmtl._tables.query import Query, linear_predictor
from latentmtl._tables.source import Source
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood

Moments: TypeAlias = tuple[Array, Array]
"""The mean and the variance of linear predictors, with the branches on the first axis."""

SURE = 3.0
"""The standard deviations within which a normal variable is taken to lie."""


@dataclass(frozen=True)
class RateCeiling:
    """The highest rate in the rows so far, and the values of the columns that are typical."""

    top: float  # its logarithm, without the offset
    centre: Array  # (F,) the columns' means
    reach: Array  # (F,) how far from those a line is trusted: not into a tail that may level off

    @classmethod
    def of(cls, profile: ColumnProfile, may_level_off: Array, top: float = -np.inf) -> Self:
        """Describe the columns."""
        # Twins may have large slopes that cancel, so they are trusted equally far.
        is_limited = (np.abs(profile.correlation) > TWINS) @ may_level_off
        return cls(top, profile.mean, np.where(is_limited, profile.spread, np.inf))

    def including(self, source: Source, likelihood: Likelihood, coef: Array | None = None) -> Self:
        """Raise the ceiling to these rows' rates, and to any that the tasks' weights give them.

        The latter matter where targets are censored.
        """
        parts = source.map(
            lambda tasks: partial(self._highest, likelihood, None if coef is None else coef[tasks])
        )
        # Rounded, so that a model holds no value of a training row.
        return replace(
            self, top=max(self.top, *(float(np.ceil(20 * top) / 20) for _, top in parts))
        )

    def _highest(self, likelihood: Likelihood, coef: Array | None, rows: Rows) -> float:
        long, row = rows.by_observation()
        found = likelihood.with_columns(long.columns).working_response(long.y, long.offset)
        if coef is not None:
            fitted = linear_predictor(self._trusted(dense(rows.X)), rows.task, coef)
            if rows.task is None:
                fitted = fitted[row, long.observations()[1]]
            found = np.maximum(found, fitted)
        counts = True if long.sample_weight is None else long.sample_weight > 0
        return float(np.max(found, initial=-np.inf, where=counts))

    def _trusted(self, X: Array) -> Array:
        return np.clip(X, self.centre - self.reach, self.centre + self.reach)

    def applied(self, query: Query, own: Moments, moments: Callable[[Query], Moments]) -> Moments:
        """Level off the query's ``own`` moments. ``moments`` gives those of any other rows."""
        mean, variance = own
        # A mean rate rests on the normal that is centred at mean + variance.
        may_pass = mean + variance + 2 * SURE * np.sqrt(variance) > query.shifted(
            np.full(query.shape, self.top)
        )
        rows = np.flatnonzero(may_pass.any((0, 2) if query.task is None else 0))
        if not len(rows):
            return own
        some = query.take(rows)
        if query.task is not None:
            some = replace(some, task=query.task[rows], subset=query.subset)
        X = dense(some.X)
        usual = tuple(map(_at_usual_slopes, some.blocks))
        base, base_variance = moments(
            replace(some, X=np.tile(self.centre, (len(X), 1)), blocks=usual)
        )
        line, line_variance = mean[:, rows], variance[:, rows]
        if ((trusted := self._trusted(X)) != X).any():
            line, line_variance = moments(replace(some, X=trusted))

        error = np.sqrt(np.maximum(line_variance - base_variance, 1e-20))
        established = ndtr((line - base) / error - SURE) * (line - base + SURE * error)
        top = some.shifted(np.full(some.shape, self.top))
        of_lift = np.maximum(variance[:, rows] - base_variance, 1e-20)
        of_level = variance[:, rows] - of_lift
        room = np.maximum(top - base - 0.5 * base_variance, np.maximum(established, 0.0))
        # Where the row is better known than the centre, the lift takes up the difference.
        level = base + 0.5 * (base_variance - of_level)
        lift, of_lift = _censored(mean[:, rows] - level, of_lift, room)
        mean, variance = mean.copy(), variance.copy()
        mean[:, rows], variance[:, rows] = level + lift, np.maximum(of_level + of_lift, 0.0)
        return mean, variance


def _at_usual_slopes(block: Block) -> Block:
    if block.usual_design is None:
        return block
    return replace(block, design=np.tile(block.usual_design, (len(block.design), 1)))


def _censored(mean: Array, variance: Array, limit: Array) -> Moments:
    """Return the normal that has the variance of min(u, limit), and the mean of its exponential."""
    deviation = np.sqrt(variance)
    z = (limit - mean) / deviation
    log_mean = np.logaddexp(mean + 0.5 * variance + log_ndtr(z - deviation), limit + log_ndtr(-z))
    z = np.clip(z, -30.0, 30.0)
    density, above = np.exp(-0.5 * z**2) / np.sqrt(2 * np.pi), ndtr(-z)
    share = ndtr(z) - z * density + z**2 * above - (z * above - density) ** 2
    variance = variance * np.clip(share, 0.0, 1.0)
    return log_mean - 0.5 * variance, variance
