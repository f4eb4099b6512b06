"""Setting aside the rows that can only be gross errors, such as a misplaced decimal or a 999.

A gross error drags a fit so far that its own residual says little. So rows are first suspected,
from a fit to all, and then judged by a fit without them. A row is an error if it stands apart from
the tail of all other rows, however heavy that is: see ``_numerics/tails.py``.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from latentmtl._evidence.free_weights import residual_squares
from latentmtl._fitting.far_rows import (
    UNEXPLAINED,
    FarRows,
    has_far_targets,
    most_apart,
    most_errors,
    searches,
    with_no_weight,
)
from latentmtl._fitting.other_units import in_second_mode, restored_by_units
from latentmtl._fitting.training_rows import with_effects_as_offset
from latentmtl._model.fitted import FittedModel
from latentmtl._model.model import VariationalModel
from latentmtl._model.record import SetAside
from latentmtl._numerics.linalg import dot, outer
from latentmtl._numerics.tails import beyond_normal, reach_of_tail, standing_apart
from latentmtl._numerics.threads import blocks
from latentmtl._rows.rows import Rows
from latentmtl._selection.specification import Specification
from latentmtl._tables.source import Source
from latentmtl._typing import Array
from latentmtl.likelihoods._gaussian import GaussianLikelihood

_SUSPECT, _ERROR = 0.2, 0.04
"""How many rows so far out the others' tail may expect, for a row to be the one or the other."""
_IF_SKEWED = 0.1
"""A factor on the latter for targets whose noise is skewed. Their tail may be as heavy as it is
taken to be, and one real row can hold much of their total."""
LEAST_LIMIT = 20.0
"""The deviations from which a later row is an error, where the fit has met only light tails."""
_ROUNDING = 1e-10
_USUAL_STRENGTH = 20.0
"""How many rows the typical noise is worth beside a task's own, if the fit has no scales."""

Extra = TypeVar("Extra")
Fit = Callable[[Source], tuple[Extra, Source, FittedModel]]
"""Returns anything that the caller needs, the rows with any offset that it learned, and a model."""


def without_gross_errors(
    fit: Fit[Extra], source: Source, specification: Specification
) -> tuple[Extra, Source, FittedModel]:
    """Fit the rows or, if the default noise finds errors among them, the others."""
    extra, seen, model = fit(source)
    if not isinstance(model, VariationalModel) or not _is_protected(model, specification):
        return extra, seen, model
    extremes = None if seen.profile is None else seen.profile.extremes
    screening = _Screening(seen, model, source.counts, extremes)
    first = extra, seen, replace(model, record=replace(model.record, error_limit=screening.limit))
    second_mode = in_second_mode(source) if screening.may_have_other_units else {}
    if not (second_mode or (screening.is_needed and screening.suspects.any())):
        return first

    def fit_without(
        rows: FarRows, marked: Array, more: dict[int, Array]
    ) -> tuple[Extra, Source, VariationalModel]:
        def without(part: int, tasks: Array) -> Callable[[Rows], Rows]:
            places = rows.place[marked & (rows.part == part)]
            return partial(with_no_weight, np.r_[places, more.get(part, places[:0])])

        result: Any = fit(source.changed_by_part(without))
        return result

    extra, seen, model = fit_without(screening.rows, screening.suspects, second_mode)
    screening = _Screening(seen, model, source.counts, extremes)
    rows, (errors, columns) = screening.rows, screening.errors(bool(second_mode))
    if not errors.any():
        return first
    if (errors != (rows.weight == 0)).any():
        extra, seen, model = fit_without(rows, errors, {})
    # Rows of no weight were dropped as they were read, which shifts the positions of the others.
    has_positions = source.rows is not None and source.rows.sample_weight is None
    has_positions = has_positions and source.rows.task is not None  # type: ignore[union-attr]
    values = np.where(columns < 0, rows.y, np.c_[rows.X, rows.y][np.arange(len(errors)), columns])
    found = rows.task, np.where(has_positions, rows.row, -1), columns, values
    set_aside = SetAside(*(each[errors] for each in found))
    record = replace(model.record, set_aside=set_aside, error_limit=screening.limit)
    return extra, seen, replace(model, record=record)


def _is_protected(model: VariationalModel, specification: Specification) -> bool:
    likelihood, population = model.likelihood, model.population
    if not isinstance(likelihood, GaussianLikelihood) or likelihood.noise == "shared":
        return False
    is_wide = population.is_wide or population.in_row_space
    return bool(specification.regularization) and likelihood._learns_noise and not is_wide


@dataclass(frozen=True)
class _Screening:
    """Compares the farthest rows with a model, which may or may not have seen them."""

    source: Source
    model: VariationalModel
    counts: Array  # (K,) before any row was set aside
    extremes: Array | None  # (2, F) of the columns, likewise

    @cached_property
    def _columns(self) -> Array:
        """The features that have values farther out than normal ones."""
        if (profile := self.source.profile) is None or self.extremes is None:
            return np.zeros(0, np.intp)
        reach = np.abs(self.extremes - profile.mean).max(0)
        return np.flatnonzero(reach > profile.spread * beyond_normal(self.counts.sum()))

    @cached_property
    def _given_effects(self) -> Source:
        return with_effects_as_offset(self.source, self.model)

    @cached_property
    def _noise(self) -> Array:
        return self.model.states.noise[0] * self.model.population.scaling.y_scale**2

    @cached_property
    def _has_skewed_noise(self) -> bool:
        deviation = np.average(np.sqrt(self._noise), weights=self.source.counts)
        return self.source.targets.is_skewed_at(deviation)

    @property
    def _chance(self) -> float:
        """How many targets as far out as an error the others' tail may expect."""
        return _ERROR * _IF_SKEWED if self._has_skewed_noise else _ERROR

    @property
    def _searches(self) -> Any:
        return searches(self.source, self.model, self.model.states.coef, self._noise, self._columns)

    @cached_property
    def is_needed(self) -> bool:
        """Whether any row can be an error. A task's own scale would hide its residual."""
        population = self.model.population
        if population.scales or len(self._columns):
            return True
        # So would the weights of a task that has no rows to spare.
        if self.counts.min() <= 2 * population.varying.sum() and has_far_targets(self.source):
            return True
        search_for = self._searches
        parts = self._given_effects.map(lambda tasks: search_for(tasks).largest_square)
        return max(own for _, own in parts) > beyond_normal(self.counts.sum()) ** 2

    @property
    def may_have_other_units(self) -> bool:
        """Whether y is skewed or a residual is far out, as such targets would make them."""
        if self.source.targets.is_skewed_at(self.model.population.scaling.y_scale):
            return True
        return self.is_needed and self._studentised.max() > beyond_normal(self.counts.sum())

    @cached_property
    def rows(self) -> FarRows:
        """The rows that may be errors, and those that show the tails."""
        return FarRows.of(self._given_effects, self._searches)

    @property
    def limit(self) -> float:
        """The size of a studentised residual from which a later row is an error."""
        if not self.is_needed:
            return LEAST_LIMIT
        sizes = self._telling_residuals[self.rows.weight > 0]
        return max(LEAST_LIMIT, reach_of_tail(sizes, self.rows.n_other[0], self._chance))

    @cached_property
    def suspects(self) -> Array:
        """Mark the rows whose target, residual or feature stands apart.

        Less is asked of a suspect than of an error, because a fit that it has dragged hides a part
        of it. Within twice the reach of normal noise, a row is judged as it stands.
        """
        rows = self.rows
        values = [self._with_far_value(place) for place in range(len(self._columns))]
        clear = [self._with_far_targets(_ERROR), self._with_far_residuals(_ERROR), *values]
        each = [self._with_far_targets(_SUSPECT), self._with_far_residuals(_SUSPECT), *values]
        is_large = self._studentised > 2 * beyond_normal(rows.n_other[0])
        if not (np.any(clear) or np.any(is_large & each)):
            return np.zeros(len(is_large), bool)
        return np.logical_or.reduce(
            [self._if_few(rows.in_minority(own, self.counts)) for own in each]
        )

    def errors(self, has_second_mode: bool) -> tuple[Array, Array]:
        """Mark the errors. Also return the feature at fault in each row, or -1 for its target."""
        rows, coef = self.rows, self.model.states.coef
        # Residuals can have a heavier tail than y. A far y is enough where an ordinary one was due.
        marked = self._with_far_targets(self._chance) & (
            self._studentised > beyond_normal(rows.n_other[0])
        )
        marked &= np.abs(rows.residual) > (1 - UNEXPLAINED) * np.abs(rows.y - rows.medians[0])
        marked &= (
            np.bincount(rows.task, rows.weight == 0)[rows.task] == 1
        )  # Several may be a trend.
        marked |= self._with_far_residuals(self._chance) & ~self._is_extrapolated
        marked = rows.in_minority(marked, self.counts)
        result, columns = self._if_few(marked & self._is_no_giant()), np.full(len(marked), -1)
        if has_second_mode:
            result = result | self._in_other_units()
        for place, j in enumerate(self._columns):
            # A value is an error if y suits an ordinary value better than it suits this one.
            effect = coef[rows.task, 1 + j] * (rows.X[:, j] - rows.medians[1 + place])
            is_wrong = rows.in_minority(self._with_far_value(place), self.counts) & (
                rows.weight == 0
            )
            is_wrong &= np.abs(rows.residual + effect) < np.abs(rows.residual)
            is_wrong &= ~self._is_of_unseen_kind
            result, columns = result | is_wrong, np.where(is_wrong, j, columns)
        return result, columns

    def _in_other_units(self) -> Array:
        """Mark the suspects that a change of units accounts for, however many they are."""
        rows, limit = self.rows, beyond_normal(self.counts.sum())
        if self._has_skewed_noise:  # There, any far target looks ordinary once it is divided.
            return np.zeros(len(rows.y), bool)
        at = np.flatnonzero((rows.weight == 0) & (self._studentised > limit))
        y, residual = rows.y[at], rows.residual[at]
        deviation = np.abs(residual) / self._studentised[at]
        return rows.marked(at[restored_by_units(y, y - residual, deviation, limit)])

    @property
    def _is_extrapolated(self) -> Array:
        """Mark the rows beyond the fitted ones in a long tail, where the line may be at fault."""
        profile: Any = self.source.profile
        least, greatest = profile.extremes[:, self._columns]
        values = self.rows.X[:, self._columns]
        return np.asarray(((values < least) | (values > greatest)).any(1))

    @property
    def _is_of_unseen_kind(self) -> Array:
        """Mark the rows that alone move some column, such as a flag, which may account for them."""
        profile: Any = self.source.profile
        least, greatest = profile.extremes
        return np.asarray(((least != self.rows.X) & (least == greatest)).any(1))

    def _if_few(self, marked: Array) -> Array:
        """Unmark all rows if they are too many for errors. A code that is repeated counts once."""
        return marked & (len(np.unique(self.rows.y[marked])) <= most_errors(self.rows.n_other[0]))

    def _with_far_targets(self, chance: float) -> Array:
        """Mark them, unless the other rows foretell them, as under a rare flag or on a holiday."""
        rows = self.rows
        distance = np.abs(rows.y - rows.medians[0])
        is_odd = np.abs(rows.residual) > UNEXPLAINED * self._left * distance
        is_odd |= (self.counts[rows.task] < 2) & (rows.weight > 0)  # Its own task explains any y.
        return rows.with_far_targets(rows.weight >= 0, chance) & is_odd

    def _with_far_value(self, place: int) -> Array:
        rows, count = self.rows, self.rows.n_other[1 + place]
        sizes = np.abs(rows.X[:, self._columns[place]] - rows.medians[1 + place])
        return rows.marked(standing_apart(sizes, count, most_errors(count), _ERROR))

    @property
    def _telling_residuals(self) -> Array:
        """The studentised ones. Among many zeros, only the other targets are compared."""
        rows = self.rows
        is_common = (rows.y == rows.medians[0]) & (2 * rows.n_other[0] < self.counts.sum())
        return self._studentised * ~is_common

    def _with_far_residuals(self, chance: float) -> Array:
        rows, count, sizes = self.rows, self.rows.n_other[0], self._telling_residuals
        marked = rows.marked(standing_apart(sizes, count, most_apart(count), chance))
        return marked & (sizes > beyond_normal(count))

    def _is_no_giant(self) -> Array:
        """Mark all but the rows that are their whole task, and as large as tasks can be."""
        rows, statistics = self.rows, self.model.states.statistics
        scaling, has_rows = self.model.population.scaling, statistics.counts > 0
        evidence: Any = statistics.evidence[0]
        sizes = np.sqrt(np.abs(evidence.matrix[has_rows, -1, -1]) / statistics.counts[has_rows])
        alone = np.flatnonzero(self.counts[rows.task] < 2)
        alone = alone[rows.weight[alone] == 0]
        sizes = np.r_[np.abs(rows.y[alone] - scaling.y_origin) / scaling.y_scale, sizes]
        apart = standing_apart(sizes, len(sizes), most_apart(len(sizes)), _ERROR)
        return has_rows[rows.task] | rows.marked(alone[apart[apart < len(alone)]])

    @cached_property
    def _ratio(self) -> Array:
        """The variance of each row's fitted value, over that of its noise."""
        rows, scaling = self.rows, self.model.population.scaling
        distinct = np.unique(rows.task, return_inverse=True)
        tasks, variance = self.model.posteriors(self.model.select(distinct[0])), np.zeros(1)
        for own in tasks.branches():
            found = tasks.reported(own, widen=False).predictor(scaling, rows.X, distinct[1])[1]
            variance = variance + own.regressors.responsibility[distinct[1]] * found
        return variance * rows.precision / self.model.states.noise[0, rows.task]

    @property
    def _left(self) -> Array:
        """The share of each row's residual that its own task's weights have not taken up."""
        return np.maximum(1 - self.rows.weight * self._ratio, 1e-6)

    @cached_property
    def _studentised(self) -> Array:
        """Return the size of each residual, over its deviation under a fit without that row."""
        rows = self.rows
        scaling = self.model.population.scaling
        ratio = self._ratio
        left = self._left
        noise, is_seen = self.model.states.noise[0, rows.task], rows.weight > 0
        factor = np.where(is_seen, left * (left + ratio), 1 + ratio)
        noise = np.where(is_seen, self._noise_without_each(noise), noise)
        return np.abs(rows.residual) / scaling.y_scale * np.sqrt(rows.precision / (noise * factor))

    def _noise_without_each(self, fitted: Array) -> Array:
        """Estimate the noise variance of each row's task from its other rows, if they show it."""
        rows, population, states = self.rows, self.model.population, self.model.states
        scaling, coef = population.scaling, states.coef[rows.task]
        evidence: Any = states.statistics.evidence[0]
        if population.centring is not None:
            evidence = population.centring.centred(evidence, -states.centres)
        target = rows.residual + coef[:, 0] + dot(rows.X, coef[:, 1:]) - scaling.y_origin
        row = np.c_[scaling.design(rows.X), -target / scaling.y_scale]
        slopes = np.divide(
            coef[:, 1:],
            scaling.factor * scaling.y_scale,
            out=0 * coef[:, 1:],
            where=scaling.factor != 0,
        )
        weights = np.c_[np.zeros((len(row), int(scaling.intercept))), slopes]
        counts, (squares, freedom) = states.statistics.counts[rows.task], np.empty((2, 2, len(row)))
        is_level = np.arange(len(population.varying)) < scaling.intercept
        for at in blocks(len(row), row.shape[1] ** 2):
            own = outer(row[at], row[at] * (rows.weight * rows.precision)[at, None])
            others = evidence.matrix[rows.task[at]] - own, (counts - rows.weight)[at]
            squares[0, at], freedom[0, at] = residual_squares(
                *others, weights[at], population.varying
            )
            # Rows too few for free slopes still bound the noise, by the spread of their targets.
            squares[1, at], freedom[1, at] = residual_squares(*others, 0 * weights[at], is_level)

        scales, typical = population.scales, states.statistics.typical_noise
        strength = _USUAL_STRENGTH if scales is None else scales.without_rows()[1]
        variance = np.maximum(
            squares / np.maximum(freedom, 0.5), 1e-4 * np.minimum(typical, fitted)
        )
        pooled = typical * (variance / typical) ** (freedom / np.maximum(freedom + strength, 0.5))
        bound = np.where(
            freedom[1] > 0.5, np.minimum(np.maximum(variance[1], pooled[1]), fitted), fitted
        )
        # Other targets that are all alike, such as zeros, say nothing of how far this one may go.
        total = evidence.matrix[rows.task, -1, -1] - row[:, -1] ** 2 * rows.weight * rows.precision
        is_constant = (np.abs(squares[1]) < _ROUNDING * total) & (freedom[1] > 0.5)
        return np.where(is_constant, fitted, np.where(freedom[0] > 0.5, pooled[0], bound))
