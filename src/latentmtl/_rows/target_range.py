"""Where the mean of the targets lies between their extremes, which shows any skew."""

from dataclasses import dataclass, replace

import numpy as np

from latentmtl._rows.rows import Rows

_LEAST_ROOM = 1.5
"""In standard deviations. Symmetric values go farther both ways: even uniform ones reach 1.7."""


@dataclass(frozen=True)
class TargetRange:
    """The count, sum and extremes of y, in its own units. They add up over parts of the rows."""

    count: float = 0.0
    total: float = 0.0
    least: float = 0.0
    greatest: float = 0.0

    @classmethod
    def of(cls, rows: Rows) -> "TargetRange":
        """Summarise the observations that have weight."""
        long = rows.by_observation()[0]
        y, weight = long.y, long.sample_weight
        count, total = (len(y), y.sum()) if weight is None else (weight.sum(), weight @ y)
        y = y if weight is None else y[weight > 0]
        return cls(*map(float, (count, total, y.min(), y.max()))) if len(y) else cls()

    def __add__(self, other: "TargetRange") -> "TargetRange":
        if not (self.count and other.count):
            return self if self.count else other
        extremes = min(self.least, other.least), max(self.greatest, other.greatest)
        return TargetRange(self.count + other.count, self.total + other.total, *extremes)

    def rounded(self) -> "TargetRange":
        """Move the extremes out by under 1% of their distance, so that no row's y is kept."""
        mean, extremes = self.total / (self.count or 1.0), np.array([self.least, self.greatest])
        distance = np.abs(extremes - mean)
        step = [-1, 1] * 10 ** np.floor(np.log10(np.where(distance > 0, distance, 1.0)) - 2)
        least, greatest = (np.ceil(extremes / step) * step).tolist()
        return replace(self, least=least, greatest=greatest)

    @property
    def room(self) -> float:
        """The distance from the mean to the nearer extreme. For amounts it is about the mean."""
        if not self.count:
            return np.inf
        mean = self.total / self.count
        return min(mean - self.least, self.greatest - mean)

    def is_skewed_at(self, deviation: float) -> bool:
        """Say whether values with this standard deviation can only be skewed, for lack of room."""
        return bool(0 < self.room < _LEAST_ROOM * deviation)
