"""Where a real-valued prediction levels off.

A task's slope on a skewed column is often learned from small values alone. At a large one, which
other tasks may well have had, it can carry the prediction far beyond any target. So where a
column's line is not borne out, its values beyond a standard deviation from its mean count only
until the prediction leaves the targets' range by a standard deviation of theirs. A slope that is
well known is kept: the prediction moves by no more than its own error allows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from latentmtl._model.rate_ceiling import SURE
from latentmtl._numerics.linalg import dense
from latentmtl._rows.profile import ColumnProfile
from latentmtl._rows.scaling import reciprocal
from latentmtl._rows.target_range import TargetRange
from latentmtl._tables.query import Query
from latentmtl._tables.source import Source
from latentmtl._typing import Array


@dataclass(frozen=True)
class TargetLimits:
    """Those columns, and that range."""

    features: Array  # (C,)
    trusted: Array  # (2, C) the values between which they always count in full
    extremes: Array  # (2,) of the targets
    margin: float

    @classmethod
    def of(
        cls, profile: ColumnProfile, may_level_off: Array, targets: TargetRange, margin: float
    ) -> Self | None:
        """Describe the columns, if there are any."""
        if not (len(features := np.flatnonzero(may_level_off)) and targets.count):
            return None
        trusted = profile.mean[features] + np.outer([-1, 1], profile.spread[features])
        return cls(features, trusted, np.array([targets.least, targets.greatest]), margin)

    def including(self, source: Source) -> Self:
        """Widen the range to these rows' targets."""
        if not (found := source.targets.rounded()).count:
            return self
        least, greatest = self.extremes
        return replace(
            self, extremes=np.array([min(least, found.least), max(greatest, found.greatest)])
        )

    def applied(
        self, query: Query, moments: Callable[[Query], tuple[Array, Array, Array]]
    ) -> Query:
        """Return the query with such values brought in as far as need be.

        The function gives some rows' predictions, and their tasks' weights and their variances.
        """
        values = dense(query.X[:, self.features])
        beyond = values - np.clip(values, *self.trusted)
        rows = np.flatnonzero(beyond.any(1))
        # Where all tasks share the rows, each has met the large values. Offsets have no range.
        if query.task is None or query.offset is not None or not len(rows):
            return query
        mean, weights, variance = moments(some := query.take(rows))
        of_tails = (beyond[rows] * weights[:, 1 + self.features][some.task]).sum(1)
        error = np.sqrt((beyond[rows] ** 2 * variance[:, 1 + self.features][some.task]).sum(1))
        excess = mean - np.clip(mean, *(self.extremes + np.array([-1, 1]) * self.margin))
        taken = np.clip(excess * np.sign(of_tails), 0.0, np.minimum(np.abs(of_tails), SURE * error))
        if not taken.any():
            return query
        X, added = np.array(dense(query.X), float), np.zeros(len(beyond))
        X[np.ix_(rows, self.features)] -= (taken * reciprocal(np.abs(of_tails)))[:, None] * beyond[
            rows
        ]
        added[rows] = (taken / SURE) ** 2  # The line may hold after all.
        added += 0.0 if query.added_variance is None else query.added_variance
        return replace(query, X=X, added_variance=added)
