"""Where a real-valued prediction levels off.

A task's slope on a skewed column is often learned from small values alone. At a large one, which
other tasks may well have had, it can carry the prediction far beyond any target. So where a
column's line is not borne out, its values beyond a standard deviation from its mean count only
until the prediction leaves the targets' range by a standard deviation of theirs.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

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
        found = [part.rounded() for _, part in source.map(lambda tasks: TargetRange.of)]
        ends = np.vstack(
            [self.extremes, *([own.least, own.greatest] for own in found if own.count)]
        )
        return replace(self, extremes=np.array([np.min(ends), np.max(ends)]))

    def applied(
        self, query: Query, mean_and_weights: Callable[[Query], tuple[Array, Array]]
    ) -> Query:
        """Return the query with such values brought in as far as need be.

        The function gives some rows' predictions, and their tasks' weights.
        """
        values = dense(query.X[:, self.features])
        beyond = values - np.clip(values, *self.trusted)
        # Where all tasks share the rows, each has met the large values itself.
        if query.task is None or not len(rows := np.flatnonzero(beyond.any(1))):
            return query
        mean, weights = mean_and_weights(some := query.take(rows))
        of_tails = (beyond[rows] * weights[:, 1 + self.features][some.task]).sum(1)
        excess = mean - np.clip(mean, *(self.extremes + np.array([-1, 1]) * self.margin))
        lost = np.clip(excess * np.sign(of_tails) * reciprocal(np.abs(of_tails)), 0.0, 1.0)
        if not lost.any():
            return query
        X = np.array(dense(query.X), float)
        X[np.ix_(rows, self.features)] -= lost[:, None] * beyond[rows]
        return replace(query, X=X)
