"""What a model leaves of its rows, and how an offset effect is fitted to that out of fold."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from latentmtl._model.model import VariationalModel
from latentmtl._numerics.linalg import dense
from latentmtl._rows.rows import Rows
from latentmtl._rows.scaling import reciprocal
from latentmtl._series.conditioning import Asked
from latentmtl._series.learning import smooth
from latentmtl._series.panel import Panel
from latentmtl._tables.query import Query, TaskSubset
from latentmtl._typing import Array
from latentmtl.effects import EffectFeatures, OffsetEffect, WorkingRows
from latentmtl.effects._offset import FOLDS
from latentmtl.likelihoods import Predictor
from latentmtl.likelihoods._evidence_rule import evidence_rule

LEAST_GAIN = 3.0
"""In log-evidence. Choosing when to stop boosting gains a little even on noise."""
_MOST_LEVERAGE = 0.9
_LONGEST_STEP = 4.0
"""In a log rate or log-odds. A row of little curvature, as a zero is, would ask for any length."""


class NewtonStep(NamedTuple):
    """Each row's log-likelihood as a quadratic in its linear predictor, about the fitted one."""

    mean: Array  # of that predictor, with the next its variance
    variance: Array
    residual: Array  # the way from the mean to the top of the quadratic
    weight: Array  # its curvature
    leverage: Array

    @property
    def left_out(self) -> tuple[Array, Array]:
        """The mean and variance, were that row alone left out."""
        kept = 1 - self.leverage
        return self.mean - self.residual * self.leverage / kept, self.variance / kept


@dataclass(frozen=True)
class Residuals:
    """What a model leaves of the rows that it was fitted to."""

    model: VariationalModel
    rows: Rows
    subset: TaskSubset

    @cached_property
    def task(self) -> Array:
        """Each row's task."""
        return self.rows.observations()[1]

    @cached_property
    def _query(self) -> Query:
        return Query.of(self.rows, self.subset)

    @cached_property
    def _predictor(self) -> Predictor:
        return self.model.predictor(self._query)

    @cached_property
    def block_parts(self) -> list[Array]:
        """What each block adds to the rows."""
        return self.model.block_parts(self._query)

    @cached_property
    def as_new(self) -> tuple[Array, Array]:
        """The mean and variance of each row's linear predictor, were its task new."""
        query = replace(self._query, subset=self.model.as_new_tasks(self.subset))
        return self.model.predictor(query).moments()

    @cached_property
    def newton_step(self) -> NewtonStep:
        """Each row's working residual, and all that goes with it."""
        if (filtered := self.model.filtered(self._query)) is not None:
            return _from_smoother(filtered.asked, self.rows)
        rows, likelihood = self.rows, self.model.likelihood
        mean, variance = self._predictor.moments()
        rule = evidence_rule(likelihood.with_columns(rows.columns))
        slope, curvature = rule._working_terms(rows.y, mean, variance, self._predictor.noise[0])
        if not likelihood.identity_link:
            curvature = np.maximum(curvature, np.abs(slope) / _LONGEST_STEP)
        weight = curvature / self.model.population.dispersion
        weight = weight if rows.sample_weight is None else weight * rows.sample_weight
        residual = slope / np.maximum(curvature, 1e-6 * np.mean(curvature))
        leverage = np.minimum(weight * variance, _MOST_LEVERAGE)
        return NewtonStep(mean, variance, residual, weight, leverage)

    def with_slopes(self) -> Array:
        """Return residuals that still hold what the features add, but no level and no offset."""
        step, task, model = self.newton_step, self.task, self.model
        X = np.average(dense(self.rows.X), axis=0, weights=self.rows.sample_weight)
        at_means = replace(
            self._query, X=np.tile(X, (len(task), 1)), subset=model.as_new_tasks(self.subset)
        )
        line = self.as_new[0] - model.predictor(at_means).moments()[0]
        own = self._predictor.moments()[0] - sum(self.block_parts)
        own = own - self._query.shifted(np.zeros(len(own)))
        totals = np.bincount(task, step.weight * (own - line)), np.bincount(task, step.weight)
        own = own - (totals[0] * reciprocal(totals[1]))[task]
        return own - np.average(own, weights=step.weight) + step.residual

    def with_levels(self, block: int | None, unit: Array) -> tuple[Array, Array]:
        """Return residuals that still hold a block's levels, or the tasks', and their precision."""
        mean, _, residual, weight, _ = self.newton_step
        levels = mean - self.as_new[0] if block is None else self.block_parts[block]
        # The rows of a unit share its level, so that together they tell no more than it does.
        variance = np.average(levels**2, weights=weight)
        return levels + residual, weight / (1 + variance * np.bincount(unit, weight)[unit])


def _from_smoother(asked: Asked, rows: Rows) -> NewtonStep:
    """Take the step of series from their smoother, which alone knows its outliers and shocks.

    The leverages are near one wherever a series has little noise.
    """
    series, place = asked.series, Panel.of(rows)[2]
    found = smooth(series, np.zeros((len(series.panel.times), series.design.shape[1])), None)
    noise, unit = (series.noise + series.events.outliers)[place], series.rules.scaling.y_scale
    # A task's own series makes up for part of any error in the shared one.
    own = found.variance[place]
    variance = own + (asked.loadings * (1 - own / noise)) ** 2 * asked.shared_variance
    frequency = 1.0 if rows.sample_weight is None else rows.sample_weight
    return NewtonStep(
        mean=unit * found.fitted[place],
        variance=unit**2 * variance,
        residual=unit * (series.sites.target - found.fitted)[place],
        weight=frequency / (series.panel.frequency[place] * unit**2 * noise),
        leverage=np.minimum(variance / noise, np.maximum(own / noise, _MOST_LEVERAGE) - 1e-9),
    )


def in_order(rows: WorkingRows, size: Any = 1.0) -> tuple[WorkingRows, Array]:
    """Return the rows as an effect sees them, in units of ``size``, and their order.

    A tree breaks ties by rounding error. So the effect gets the rows in an order of their own, and
    without the last digits, which depend on the order that they came in.
    """
    features, order = rows.features, np.lexsort([rows.y, rows.task, *rows.features.numbers.T])
    rounded = np.array([rows.target / size, rows.weight * size**2], np.float32)
    target, weight = rounded[:, order].astype(float)
    features = replace(features, numbers=features.numbers[order], as_read=features.as_read[order])
    task, y, fold = rows.task[order], rows.y[order], rows.fold[order]
    return WorkingRows(features, task, y, target, weight, fold, rows.is_rate), order


def cross_fitted(
    effect: OffsetEffect, rows: WorkingRows, rng: np.random.Generator, size: Any = 1.0
) -> tuple[OffsetEffect, Array]:
    """Return the tuned effect, and its predictions times ``size``."""
    seen, order = in_order(rows, size)
    tuned, learned = effect.cross_fitted(seen, rng)
    return tuned, size * learned[np.argsort(order)]


def distinct_rows(features: EffectFeatures, task: Array, y: Array) -> Array:
    """Rank the distinct rows, so that no order, repeat or change of units matters."""
    columns = np.column_stack([features.numbers, task, y])
    return np.unique(columns, axis=0, return_inverse=True)[1].ravel()


def dealt(unit: Array, rng: np.random.Generator) -> Array:
    """Deal out whole units to the folds."""
    return rng.permutation(unit.max() + 1)[unit] % FOLDS
