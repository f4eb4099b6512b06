"""What the columns look like: how they correlate, how heavy their tails are, how tasks differ."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from latentmtl._numerics.columns import profile_sums
from latentmtl._numerics.linalg import dense
from latentmtl._numerics.threads import blocks
from latentmtl._rows.rows import Rows
from latentmtl._rows.scaling import Scaling, reciprocal
from latentmtl._typing import Array

TWINS = 0.8
"""The correlation above which two columns can do each other's work."""
_MOST_VALUES = 10_000
_HEAVY_KURTOSIS = 10.0
_CONSTANT_SHARE = 1e-12
"""Below this share of its variance, what a column does within tasks is lost to rounding."""


@dataclass(frozen=True)
class ColumnProfile:
    """Figures about the columns once they are centred and have unit variance."""

    mean: Array  # (F,) in the user's units
    spread: Array  # (F,) their standard deviations; zero for a constant column
    extremes: Array  # (2, F) their least and greatest values, in the user's units
    correlation: Array  # (F, F)
    kurtosis: Array  # (F,) 3 for a normal column, and about 1 / p for a flag that is rarely set
    skewness: Array  # (F,)
    task_means: Array  # (K, F)
    between: Array  # (F, F) the covariance of those means over the rows

    @property
    def within_share(self) -> Array:
        """The share of each column's variance that lies within tasks."""
        return np.maximum(np.diag(self.correlation) - np.diag(self.between), 0.0)

    @property
    def has_rare_values(self) -> Array:
        """Whether a few rows hold most of each column's variance."""
        return self.kurtosis > _HEAVY_KURTOSIS

    @property
    def has_long_tail(self) -> Array:
        """Whether each column is an amount with a few very large values. A rare flag is not."""
        return self.has_rare_values & ~self.is_flag

    @property
    def is_skewed(self) -> Array:
        """Whether new rows can be expected to reach well beyond each column's range."""
        return self.has_rare_values | (np.abs(self.skewness) > 1)

    @property
    def is_flag(self) -> Array:
        """Whether each column has two values, the one case of equality in Pearson's inequality."""
        return self.kurtosis < (1 + 1e-6) * (1 + self.skewness**2)

    @property
    def moves_within_tasks(self) -> Array:
        """Whether each column takes more than one value in some task."""
        return self.within_share > _CONSTANT_SHARE

    def repeated(self, copies: int) -> "ColumnProfile":
        """Describe each column so many times in a row, with no correlation between the copies."""
        if copies == 1:
            return self
        fields = {name: values.repeat(copies, axis=-1) for name, values in vars(self).items()}
        for name in ("correlation", "between"):
            fields[name] = np.kron(getattr(self, name), np.eye(copies))
        return ColumnProfile(**fields)

    def correlation_about(self, is_centred: bool) -> Array:
        """Return the correlations: about the means, or about zero for a model with no intercept."""
        if is_centred:
            return self.correlation
        moments = self.correlation * np.outer(self.spread, self.spread)
        return normalised(moments + np.outer(self.mean, self.mean))


def column_sums(scaling: Scaling, rows: Rows) -> tuple[Array, Array, Array, Array]:
    """Return sums of products, of other powers and within tasks, and the columns' extremes."""
    n_rows, width = rows.X.shape
    products, powers = np.zeros((width, width)), np.zeros((2, width))
    by_task, extremes = np.zeros((rows.n_tasks, width)), no_extremes(width)
    for block in blocks(n_rows, width if rows.task is not None else width + rows.n_tasks):
        X = dense(rows.X[block])
        share: Any = 1.0 if rows.sample_weight is None else rows.sample_weight[block]
        if rows.task is None:  # A row counts once for each task that observes it.
            members = ~np.isnan(rows.y[block].T) * share
            by_task += members @ ((X - scaling.origin) * scaling.factor)
            share, task, totals = members.sum(0), np.zeros(len(X), np.intp), np.zeros((1, width))
        else:
            task, totals = rows.task[block], by_task
            if not np.all(is_kept := share > 0):  # Rows that were set aside are no extremes.
                X, share, task = X[is_kept], share[is_kept], task[is_kept]
            if not len(X):
                continue
        sums = products, powers, totals, extremes
        profile_sums(X, share, task, scaling.origin, scaling.factor, *sums)
    return products, powers, by_task, extremes


def distinct_values(columns: Array, rows: Rows) -> list[Array]:
    """Return each column's sorted values over their weights, merged in runs if they are many."""
    long, row = rows.by_observation()
    share, result = np.bincount(row, long.sample_weight, rows.X.shape[0]), []
    for j in columns:
        column = dense(rows.X[:, [j]]).ravel()
        if rows.sample_weight is None and rows.task is not None:  # This sorts far more quickly.
            values, weights = np.unique(column, return_counts=True)
        else:
            values, place = np.unique(column, return_inverse=True)
            weights = np.bincount(place, share)
        starts = np.arange(0, len(values), 1 + len(values) // _MOST_VALUES)
        result.append(np.array([values[starts], np.add.reduceat(weights, starts)]))
    return result


def median_and_spread(values: Array, weights: Array) -> tuple[float, float]:
    """Return the median, and the median deviation of the other values as a normal's spread.

    In the spread each value counts once. So a column that is mostly zero has one too, and a code
    such as 9999 is one outlier however many rows hold it.
    """
    order = np.argsort(values)
    median = values[order[np.searchsorted(weights[order].cumsum(), weights.sum() / 2)]]
    others = np.unique(values[values != median])
    return median, np.median(np.abs(others - median)) / ndtri(0.75) if len(others) else 0.0


def no_extremes(width: int) -> Array:
    """Return the least and greatest values of columns that have no rows."""
    return np.repeat([[np.inf], [-np.inf]], width, axis=1)


def widened_extremes(extremes: Array, others: Any) -> Array:
    """Combine two pairs of least and greatest values."""
    return np.array([np.minimum(extremes[0], others[0]), np.maximum(extremes[1], others[1])])


def within_task_powers(columns: Array, task_means: Array, rows: Rows) -> Array:
    """Sum the squares and fourth powers of some columns less their task's mean."""
    long, row = rows.by_observation()
    squares = (dense(rows.X[:, columns])[row] - task_means[long.observations()[1]]) ** 2
    share = np.ones(len(squares)) if long.sample_weight is None else long.sample_weight
    return np.array([share @ squares, share @ squares**2])


def normalised(moments: Array) -> Array:
    """Scale second moments to a unit diagonal, or to zero for a column of zeros."""
    factor = reciprocal(np.sqrt(np.maximum(np.diag(moments), 0.0)))
    return moments * np.outer(factor, factor)
