"""The training rows that lie farthest out, gathered from wherever the rows are."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from latentmtl._fitting.training_rows import feature_map, fitted_observations
from latentmtl._model.fitted import FittedModel
from latentmtl._numerics.linalg import dense
from latentmtl._numerics.tails import REFERENCE, beyond_normal, standing_apart
from latentmtl._numerics.threads import blocks, map_blocks
from latentmtl._rows.rows import Rows
from latentmtl._tables.source import Source
from latentmtl._typing import Array, Matrix
from latentmtl.likelihoods._base import Likelihood

_SHARE_OF_ERRORS, _FEWEST_ERRORS, _MOST_ERRORS = 0.01, 3, 2000
"""Far rows that come more often than this are a feature of the data, and no errors."""
_SHARE_APART, _MOST_APART = 0.1, 20_000
UNEXPLAINED = 0.25
"""A far target is not explained if this share of its distance is left in its residual."""
_LEADING_SHARE = 0.3
"""A row with this share of its task's squared residuals may have set the task's scale."""
_MOST_SORTED = 20_000


def most_errors(count: float) -> int:
    """Return how many of so many rows may be taken for gross errors."""
    return int(
        min(np.clip(_SHARE_OF_ERRORS * count, _FEWEST_ERRORS, _MOST_ERRORS), most_apart(count))
    )


def most_apart(count: float) -> int:
    """Return how many of so many rows may stand apart from the rest at all."""
    return int(np.clip(_SHARE_APART * count, 1, _MOST_APART))


def with_no_weight(places: Array, rows: Rows) -> Rows:
    """Give some observations no weight. They keep their place, so the effects keep their levels."""
    long = rows.melted()
    weight = np.ones(len(long.y)) if long.sample_weight is None else long.sample_weight.copy()
    weight[places] = 0.0
    return replace(long, sample_weight=weight)


@dataclass(frozen=True)
class RowSearch:
    """What to look for in one part of the rows, whose tasks it describes."""

    likelihood: Likelihood
    features: Callable[[Matrix], Matrix]
    coef: Array  # (K, 1 + F)
    noise: Array  # (K,) in a row of the typical precision
    counts: Array  # (K,)
    total: float  # the rows in all parts
    columns: Array | None  # the features whose far values are wanted; None if X is not

    def residuals(self, rows: Rows) -> tuple[Rows, Array, Array, Array]:
        """Return the observations, each one's row of X, its residual and its precision."""
        long, row, fitted = fitted_observations(self.features, self.coef, rows)
        some = long.y if long.columns else long.y[:1]
        precision = self.likelihood.with_columns(long.columns).expectation(some, some, 0 * some)[2]
        return long, row, long.y - fitted, np.broadcast_to(precision, fitted.shape)

    def largest_square(self, rows: Rows) -> float:
        """Return the largest squared residual, over its noise variance."""

        def work(block: Any) -> float:
            long, _, residual, precision = self.residuals(rows.take(block))
            return float(np.max(residual**2 * precision / self.noise[long.task], initial=0.0))

        return max(map_blocks(work, blocks(len(rows.y), 2 * rows.y[:1].size)), default=0.0)

    def far_rows(self, rows: Rows) -> tuple[dict[str, Array], Array]:
        """Return the fields of ``FarRows``, with the medians and ``n_other`` apart."""
        long, row, residual, precision = self.residuals(rows)
        task: Any = long.task
        weight = np.ones(len(row)) if long.sample_weight is None else long.sample_weight
        squares = residual**2 * precision / self.noise[task]
        few = most_errors(self.total) + REFERENCE
        is_far = (weight == 0) | (weight * squares > _LEADING_SHARE * self.counts[task])
        is_far[_largest(squares, few + 1)] = True
        summaries = []
        for j in (None, *(() if self.columns is None else self.columns)):
            values = long.y if j is None else dense(rows.X[:, [j]])[row, 0]
            median = np.quantile(values[:: 1 + len(row) // _MOST_SORTED], 0.5, method="lower")
            count = most_apart(self.total) + REFERENCE if j is None else few
            is_far[_largest(np.abs(values - median), count + 1)] = True
            summaries.append([median, np.count_nonzero(values != median)])
        at = np.flatnonzero(is_far)
        found = {"place": at, "row": row[at], "task": task[at], "y": long.y[at]}
        found |= {"residual": residual[at], "precision": precision[at], "weight": weight[at]}
        X = np.zeros((len(at), 0)) if self.columns is None else dense(rows.X[row[at]])
        return found | {"X": X}, np.array(summaries)


@dataclass(frozen=True)
class FarRows:
    """Observations whose target, residual or features are among the most extreme."""

    part: Array  # of the source
    place: Array  # among that part's observations
    row: Array  # of that part's X
    task: Array
    y: Array
    residual: Array
    precision: Array  # over the typical one
    weight: Array  # zero if the row has been set aside
    X: Array
    medians: Array  # of y, and then of each column that was looked at
    n_other: Array  # how many of all the rows differ from those

    @classmethod
    def of(cls, source: Source, search_for: Callable[[Array], RowSearch]) -> Self:
        """Gather them in one pass. The source's effects must be in its offset."""
        parts, summaries = [], []
        found = source.map(lambda tasks: search_for(tasks).far_rows)
        for number, (tasks, (own, summary)) in enumerate(found):
            parts.append(own | {"task": tasks[own["task"]], "part": 0 * own["place"] + number})
            summaries.append(summary)
        medians, n_other = np.transpose(summaries)
        fields = {name: np.concatenate([own[name] for own in parts]) for name in parts[0]}
        middle = np.quantile(medians, 0.5, axis=1, method="lower")
        return cls(**fields, medians=middle, n_other=n_other.sum(1))

    def marked(self, places: Array) -> Array:
        """Turn places among these rows into a mask."""
        return np.isin(np.arange(len(self.y)), places)

    def with_far_targets(self, among: Array, chance: float) -> Array:
        """Mark the rows whose y stands apart. Those at the median, such as zeros, do not count."""
        count, sizes = self.n_other[0], np.abs(self.y - self.medians[0]) * among
        return self.marked(standing_apart(sizes, count, most_apart(count), chance))

    def in_minority(self, marked: Array, counts: Array) -> Array:
        """Unmark rows that are most of their task, which is then simply unlike the others."""
        weight = np.where(self.weight > 0, self.weight, 1.0) * marked
        far, n_far = (np.bincount(self.task, each, len(counts)) for each in (weight, marked))
        is_alone = (n_far == 1) & (counts < 2) & (far >= counts)
        return marked & ((2 * far <= counts) | is_alone)[self.task]


def searches(
    source: Source, model: FittedModel, coef: Array, noise: Array, columns: Array | None
) -> Callable[[Array], RowSearch]:
    """Return what describes a part's tasks, given their places in the model."""
    features, counts, total = feature_map(source, model), source.counts, float(source.counts.sum())
    return lambda tasks: RowSearch(
        model.likelihood, features, coef[tasks], noise[tasks], counts[tasks], total, columns
    )


def has_far_targets(source: Source) -> bool:
    """Say, in a quick pass, whether any y lies twice as far out as normal ones do."""
    lows, highs, *quantiles = np.transpose([own for _, own in source.map(lambda tasks: _outline)])
    lower, middle, upper = np.median(quantiles, axis=1)
    reach = max(highs.max() - middle, middle - lows.min())
    return bool(reach > (upper - lower) * beyond_normal(source.counts.sum()))


def _outline(rows: Rows) -> Array:
    """Return the extremes of y, and the quantiles that a normal's mean and deviation give."""
    y = rows.y if rows.task is not None else rows.observations()[2]
    some = np.sort(y[:: 1 + len(y) // _MOST_SORTED])
    places = np.array([0.16, 0.5, 0.84]) * (len(some) - 1)
    return np.concatenate([[y.min(), y.max()], np.interp(places, np.arange(len(some)), some)])


def _largest(sizes: Array, count: int) -> Array:
    return np.arange(len(sizes)) if count >= len(sizes) else np.argpartition(sizes, -count)[-count:]
