"""Where a fit's rows come from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial, reduce
from operator import add
from typing import TypeVar

import numpy as np

from latentmtl._evidence.centring import Centring
from latentmtl._evidence.interface import Table
from latentmtl._evidence.layout import NO_EFFECTS, Layout, Places
from latentmtl._numerics.products import At, add_product
from latentmtl._rows.profile import (
    ColumnProfile,
    column_sums,
    distinct_values,
    median_and_spread,
    no_extremes,
    widened_extremes,
    within_task_powers,
)
from latentmtl._rows.rows import Rows, column_extremes
from latentmtl._rows.scaling import Moments, Scaling, reciprocal
from latentmtl._rows.target_range import TargetRange
from latentmtl._rows.task_moments import TaskMoments
from latentmtl._tables.joint_table import JointTable, PlacedRows
from latentmtl._tables.predictors import ONE_PREDICTOR, OnePredictor
from latentmtl._tables.row_table import RowTable
from latentmtl._tables.views import CentredTable
from latentmtl._tables.weight_table import WeightTable
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._optional import row_sizes_of

Result = TypeVar("Result")


class Source(ABC):
    """Rows, wherever they are. Everything that it returns is a sum over them."""

    counts: Array  # (K,) each task's observations, by their sample weights
    predictors: OnePredictor = ONE_PREDICTOR
    rows: Rows | None = None  # if they are in memory, which wide data needs
    profile: ColumnProfile | None = None  # once ``profile_columns`` has made it

    @property
    def layout(self) -> Layout:
        """The levels and cells of the effects' blocks."""
        return NO_EFFECTS

    @abstractmethod
    def moments(self, likelihood: Likelihood) -> tuple[Moments, Moments]:
        """Summarise the columns and the likelihood's working response."""

    @abstractmethod
    def table(
        self,
        scaling: Scaling,
        in_row_space: bool = False,
        centring: Centring | None = None,
        centres: Array | None = None,
    ) -> Table:
        """Standardise the rows, subtract any centres of their tasks, and lay them out."""

    @abstractmethod
    def map(
        self, function_for: Callable[[Array], Callable[[Rows], Result]]
    ) -> Iterable[tuple[Array, Result]]:
        """Apply a function to each part of the rows, and yield the part's tasks and the result.

        A part numbers its tasks from zero. ``function_for`` gets their places in the model, so
        that only what belongs to them need be sent there.
        """

    def of_tasks(self, tasks: Array) -> "Source | None":
        """Return some tasks, in rising order, as a source of their own, if that can be done."""
        return None

    def with_targets(self, function: Callable[[Array], Array]) -> "Source":
        """Return the same rows with a function applied to each target."""
        return self.changed(partial(_with_targets, function))

    def changed(self, function: Callable[[Rows], Rows]) -> "Source":
        """Return the same rows with other targets or sample weights."""
        raise NotImplementedError

    def renumbered(self, codes: Array, n_tasks: int) -> "Source":
        """Return the same rows with task j called ``codes[j]``, among more tasks."""
        raise NotImplementedError

    def moved_to(self, layout: Layout, places: Places) -> "Source":
        """Return the same rows in a layout that holds their own."""
        raise NotImplementedError

    def with_predictors(self, predictors: OnePredictor) -> "Source":
        """Return the same rows with these linear predictors."""
        raise NotImplementedError

    @abstractmethod
    def given(self, coefficients: Sequence[Array]) -> "Source":
        """Return the rows with no blocks, and with what these coefficients add in their offset."""

    def changed_by_part(
        self, function_for: Callable[[int, Array], Callable[[Rows], Rows]]
    ) -> "Source":
        """Return other rows of the same tasks. Parts are numbered in the order of :meth:`map`."""
        raise NotImplementedError

    def centres(self, centring: Centring, scaling: Scaling) -> Array:
        """Return each task's mean of the centred columns; zero for a task with no rows."""
        sums = np.zeros((len(self.counts), len(centring.columns)))
        for tasks, part in self.map(lambda tasks: partial(_centre_sums, centring, scaling)):
            sums[tasks] += part
        return sums * reciprocal(self.counts)[:, None]

    def task_moments(self, likelihood: Likelihood, features: Array) -> TaskMoments:
        """Return those of y, of the likelihood's working response, and of some columns."""
        parts = self.map(lambda tasks: partial(_task_moments, likelihood, features))
        return reduce(add, (part.placed(tasks, len(self.counts)) for tasks, part in parts))

    def extremes(self) -> Array:
        """Return two rows of X's width: each column's least and greatest value."""
        return reduce(widened_extremes, (part for _, part in self.map(lambda tasks: _extremes)))

    @cached_property
    def targets(self) -> TargetRange:
        """The total and the extremes of y."""
        return sum((part for _, part in self.map(lambda tasks: TargetRange.of)), TargetRange())

    def within_task_powers(self, features: Array, task_means: Array) -> Array:
        """Average the squares and fourth powers of some columns less their task's mean."""
        parts = self.map(lambda tasks: partial(within_task_powers, features, task_means[tasks]))
        return np.sum([sums for _, sums in parts], axis=0) / self.counts.sum()

    def robust_moments(self, features: Array) -> Array:
        """Return the medians of some columns over their spreads, which a few rows cannot sway."""
        find = partial(_distinct_values, self.predictors, features)
        by_column = zip(*(part for _, part in self.map(lambda tasks: find)), strict=True)
        return np.transpose([median_and_spread(*np.hstack(each)) for each in by_column])

    def profile_columns(self, features: Moments) -> ColumnProfile:
        """Describe the columns, which must be few, in one pass over the rows."""
        mean, spread = features.standardise(centre=True)
        sums = partial(
            _column_sums, self.predictors, Scaling(mean, reciprocal(spread), False, 0.0, 1.0)
        )
        products, powers = np.zeros((len(mean), len(mean))), np.zeros((2, len(mean)))
        by_task, extremes = np.zeros((len(self.counts), len(mean))), no_extremes(len(mean))
        for tasks, part in self.map(lambda tasks: sums):
            products += part[0]
            powers += part[1]
            by_task[tasks] += part[2]
            extremes = widened_extremes(extremes, part[3])
        total, task_means = self.counts.sum(), by_task * reciprocal(self.counts)[:, None]
        kurtosis, skewness = powers / total
        between = by_task.T @ task_means / total
        self.profile = ColumnProfile(
            mean,
            spread,
            extremes,
            products / total,
            kurtosis,
            skewness,
            task_means,
            between,
        )
        return self.profile


def _with_targets(function: Callable[[Array], Array], rows: Rows) -> Rows:
    return replace(rows, y=function(rows.y))


def _column_sums(predictors: OnePredictor, scaling: Scaling, rows: Rows) -> tuple[Array, ...]:
    return column_sums(scaling, predictors.measured(rows))


def _distinct_values(predictors: OnePredictor, columns: Array, rows: Rows) -> list[Array]:
    return distinct_values(columns, predictors.measured(rows))


def _centre_sums(centring: Centring, scaling: Scaling, rows: Rows) -> Array:
    return centring.centres(rows, scaling) * rows.counts()[:, None]


def _task_moments(likelihood: Likelihood, features: Array, rows: Rows) -> TaskMoments:
    long = rows.by_observation()[0]
    working = likelihood.with_columns(long.columns).working_response(long.y, long.offset)
    return TaskMoments.of(rows, np.array([long.y, working]), features)


def _extremes(rows: Rows) -> Array:
    return np.array(column_extremes(rows.X))


class LocalSource(Source):
    """Rows in memory."""

    rows: Rows

    def __init__(
        self, rows: Rows, predictors: OnePredictor = ONE_PREDICTOR, placed: PlacedRows | None = None
    ) -> None:
        self.rows, self.predictors = rows.melted() if rows.blocks else rows, predictors
        self.counts = predictors.counts(rows)
        self._placed = placed and replace(placed, rows=self.rows)

    @property
    def placed(self) -> PlacedRows:
        """The rows in the layout of their effects."""
        if self._placed is None:
            self._placed = PlacedRows.of(self.rows, self.predictors)
        return self._placed

    @property
    def layout(self) -> Layout:
        return self.placed.layout if self.rows.blocks else NO_EFFECTS

    def moments(self, likelihood: Likelihood) -> tuple[Moments, Moments]:
        rows = self.predictors.measured(self.rows)
        long, row = rows.by_observation() if rows.task is None else (rows, None)
        likelihood, sizes = likelihood.with_columns(long.columns), long.sample_weight
        if (own := row_sizes_of(likelihood)) is not None:
            sizes = own if sizes is None else own * sizes
        # A row counts once for each task that observes it, as in long form.
        by_row = sizes if row is None else np.bincount(row, sizes, len(rows.y)).astype(float)
        response = likelihood.working_response(long.y, long.offset)
        return Moments.of(rows.X, by_row), Moments.of(response[:, None], sizes)

    def table(
        self,
        scaling: Scaling,
        in_row_space: bool = False,
        centring: Centring | None = None,
        centres: Array | None = None,
    ) -> Table:
        offsets = None if centring is None or centres is None else centring.offsets(centres)
        if self.rows.blocks:
            return JointTable(self.placed, self.counts, self.predictors.units(scaling), offsets)
        if in_row_space:
            return RowTable(self.rows, scaling)
        if centring is None or centres is None:
            return self.predictors.table(self.rows, scaling)
        if self.rows.task is None:  # The tasks share one design.
            return CentredTable(WeightTable(self.rows, scaling), centring, centres)
        return WeightTable(self.rows, scaling, offsets)

    def map(
        self, function_for: Callable[[Array], Callable[[Rows], Result]]
    ) -> Iterable[tuple[Array, Result]]:
        tasks = np.arange(self.rows.n_tasks)
        return [(tasks, function_for(tasks)(self.rows))]

    def of_tasks(self, tasks: Array) -> Source | None:
        return LocalSource(self.rows.of_tasks(tasks), self.predictors)

    def renumbered(self, codes: Array, n_tasks: int) -> "LocalSource":
        return LocalSource(self.rows.renumbered(codes, n_tasks), self.predictors)

    def moved_to(self, layout: Layout, places: Places) -> "LocalSource":
        return LocalSource(self.rows, self.predictors, self.placed.moved_to(layout, places))

    def with_predictors(self, predictors: OnePredictor) -> "LocalSource":
        return LocalSource(self.rows, predictors)

    def given(self, coefficients: Sequence[Array]) -> "LocalSource":
        rows, placed = self.rows, self.placed
        offset = np.zeros(len(rows.y)) if rows.offset is None else rows.offset.astype(float)
        for b, (design, own) in enumerate(zip(placed.designs, coefficients, strict=True), 1):
            by_cell = At(own[placed.layout.cells[0, b].second, :, None], placed.places.cells[0, b])
            add_product(offset[:, None, None], design[:, None], by_cell)
        result = LocalSource(replace(rows, offset=offset, blocks=()), self.predictors)
        result.profile = self.profile
        return result

    def changed(self, function: Callable[[Rows], Rows]) -> "LocalSource":
        return LocalSource(function(self.rows), self.predictors, self._placed)

    def changed_by_part(
        self, function_for: Callable[[int, Array], Callable[[Rows], Rows]]
    ) -> "LocalSource":
        rows = function_for(0, np.arange(self.rows.n_tasks))(self.rows)
        return LocalSource(rows, self.predictors)

    def with_offset(self, offset: Array) -> "LocalSource":
        """Return the same rows with another offset."""
        return LocalSource(replace(self.rows, offset=offset), self.predictors, self._placed)
