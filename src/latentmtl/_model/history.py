"""What ``partial_fit`` needs to know of past rows, beyond each task's evidence."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from latentmtl._model.population import Population
from latentmtl._numerics.linalg import dense
from latentmtl._numerics.threads import blocks
from latentmtl._rows.profile import ColumnProfile
from latentmtl._rows.rows import Rows
from latentmtl._rows.scaling import reciprocal
from latentmtl._rows.target_range import TargetRange
from latentmtl._typing import Array

_NORMAL_TAILS = np.array([[3.0], [0.0]])


@dataclass(frozen=True)
class History:
    """How many rows the shared parameters rest on, and running sums over the columns."""

    n_fitted: float
    n_summed: float
    origin: Array  # (F,)
    sums: Array  # (4, F) of the first four powers of the distances from the origin
    # The likelihood's ``parameter_statistics`` over the rows since then, followed by their number.
    parameter_sums: Array = field(default_factory=lambda: np.zeros(0))
    targets: TargetRange = field(default_factory=TargetRange)

    @classmethod
    def of(cls, profile: ColumnProfile | None, population: Population, n_rows: float) -> Self:
        """Start from a fit's profile, if it made one."""
        if profile is None:
            origin = population.scaling.origin[:: population.predictors.copies]
            return cls(n_rows, 0.0, origin, np.zeros((4, len(origin))))
        ones = np.ones(len(profile.mean))
        shapes = [0 * ones, ones, profile.skewness, profile.kurtosis]
        sums = n_rows * np.array(shapes) * profile.spread ** np.array([[1], [2], [3], [4]])
        return cls(n_rows, n_rows, profile.mean, sums)

    def including(self, rows: Rows) -> Self:
        """Add rows to the sums."""
        long, row = rows.by_observation()
        share, sums = np.bincount(row, long.sample_weight, rows.X.shape[0]), self.sums.copy()
        for block in blocks(len(share), sums.size):
            x = dense(rows.X[block]) - self.origin
            square = x * x
            sums += share[block] @ np.array([x, square, square * x, square * square])
        n_summed, targets = self.n_summed + float(share.sum()), self.targets + TargetRange.of(rows)
        return replace(self, n_summed=n_summed, sums=sums, targets=targets.rounded())

    def mean_squares(self) -> Array:
        """Return each column's mean square about zero."""
        mean, second, _, _ = self.sums / max(self.n_summed, 1e-300)
        return second + self.origin * (2 * mean + self.origin) * bool(self.n_summed)

    def tails(self) -> Array:
        """Return each column's kurtosis and skewness, as in ``ColumnProfile``."""
        mean, second, third, fourth = self.sums / max(self.n_summed, 1e-300)
        unit = reciprocal(np.sqrt(np.maximum(second - mean**2, 0.0)))
        mean, second = mean * unit, second * unit**2
        third, fourth = third * unit**3, fourth * unit**4
        kurtosis = fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4
        skewness = third - 3 * mean * second + 2 * mean**3
        return np.where(unit > 0, [kurtosis, skewness], _NORMAL_TAILS)
