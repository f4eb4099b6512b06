"""Where a fit's rows come from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial, reduce
from typing import TypeVar

import numpy as np

from latentmtl._evidence.centring import CentredTable, Centring
from latentmtl._evidence.interface import Table
from latentmtl._evidence.row_space import RowTable
from latentmtl._evidence.rows import Rows, column_extremes
from latentmtl._evidence.scaling import Moments, Scaling, reciprocal
from latentmtl._evidence.weight_table import WeightTable
from latentmtl._joint.layout import Layout, Placement
from latentmtl._joint.table import JointTable
from latentmtl._model.profile import (
    ColumnProfile,
    column_sums,
    no_extremes,
    widened_extremes,
    within_task_powers,
)
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood

Result = TypeVar("Result")


class Source(ABC):
    """Rows, wherever they are. Everything that it returns is a sum over them."""

    counts: Array  # (K,) each task's total sample weight
    rows: Rows | None = None  # if they are in memory, which wide data needs
    profile: ColumnProfile | None = None  # once ``profile_columns`` has made it
    layout: Layout | None = None  # of the effects' blocks, if the rows have any

    @abstractmethod
    def moments(self, likelihood: Likelihood) -> tuple[Moments, Moments]:
        """Summarise the features and the likelihood's working response."""

    @abstractmethod
    def table(self, scaling: Scaling, in_row_space: bool) -> Table:
        """Standardise the rows and lay them out."""

    def centred_table(self, scaling: Scaling, centring: Centring, centres: Array) -> Table:
        """Lay out the rows with each task's centres subtracted."""
        return CentredTable(self.table(scaling, False), centring, centres)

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
        # Subclasses hold more than rows that belong to single tasks.
        return LocalSource(self.rows.of_tasks(tasks)) if type(self) is LocalSource else None

    def renumbered(self, codes: Array, n_tasks: int) -> "Source":
        """Return the same rows with task j called ``codes[j]``, among more tasks."""
        assert self.rows is not None
        return LocalSource(self.rows.renumbered(codes, n_tasks))

    def centres(self, centring: Centring, scaling: Scaling) -> Array:
        """Return each task's mean of the centred columns; zero for a task with no rows."""
        sums = np.zeros((len(self.counts), len(centring.columns)))
        for tasks, part in self.map(lambda tasks: partial(_centre_sums, centring, scaling)):
            sums[tasks] += part
        return sums * reciprocal(self.counts)[:, None]

    def extremes(self) -> Array:
        """Return two rows of X's width: each column's least and greatest value."""
        return reduce(widened_extremes, (part for _, part in self.map(lambda tasks: _extremes)))

    def within_task_powers(self, features: Array, task_means: Array) -> Array:
        """Average the squares and fourth powers of some columns less their task's mean."""
        parts = self.map(lambda tasks: partial(within_task_powers, features, task_means[tasks]))
        return np.sum([sums for _, sums in parts], axis=0) / self.counts.sum()

    def profile_columns(self, features: Moments) -> ColumnProfile:
        """Describe the columns, which must be few, in one pass over the rows."""
        mean, spread = features.standardise(centre=True)
        sums = partial(column_sums, Scaling(mean, reciprocal(spread), False, 0.0, 1.0))
        products, powers = np.zeros((len(mean), len(mean))), np.zeros((3, len(mean)))
        by_task, extremes = np.zeros((len(self.counts), len(mean))), no_extremes(len(mean))
        for tasks, part in self.map(lambda tasks: sums):
            products += part[0]
            powers += part[1]
            by_task[tasks] += part[2]
            extremes = widened_extremes(extremes, part[3])
        total, task_means = self.counts.sum(), by_task * reciprocal(self.counts)[:, None]
        kurtosis, skewness, deviation = powers / total
        between = by_task.T @ task_means / total
        self.profile = ColumnProfile(
            mean,
            spread,
            extremes,
            products / total,
            kurtosis,
            skewness,
            deviation,
            task_means,
            between,
        )
        return self.profile


def _centre_sums(centring: Centring, scaling: Scaling, rows: Rows) -> Array:
    return centring.centres(rows, scaling) * rows.counts()[:, None]


def _extremes(rows: Rows) -> Array:
    return np.array(column_extremes(rows.X))


class LocalSource(Source):
    """Rows in memory."""

    rows: Rows

    def __init__(self, rows: Rows) -> None:
        self.rows, self.counts = rows, rows.counts()

    def moments(self, likelihood: Likelihood) -> tuple[Moments, Moments]:
        rows = self.rows
        long, row = rows.by_observation() if rows.task is None else (rows, None)
        likelihood, sizes = likelihood.with_columns(long.columns), long.sample_weight
        if (own := likelihood.row_sizes()) is not None:
            sizes = own if sizes is None else own * sizes
        # A row counts once for each task that observes it, as in long form.
        by_row = sizes if row is None else np.bincount(row, sizes, len(rows.y)).astype(float)
        response = likelihood.working_response(long.y, long.offset)
        return Moments.of(rows.X, by_row), Moments.of(response[:, None], sizes)

    def table(self, scaling: Scaling, in_row_space: bool) -> Table:
        return RowTable(self.rows, scaling) if in_row_space else WeightTable(self.rows, scaling)

    def centred_table(self, scaling: Scaling, centring: Centring, centres: Array) -> Table:
        if self.rows.task is None:  # The tasks share one design.
            return super().centred_table(scaling, centring, centres)
        return WeightTable(self.rows, scaling, centring.offsets(centres))

    def with_offset(self, offset: Array) -> "LocalSource":
        """Return the same rows with another offset."""
        return LocalSource(replace(self.rows, offset=offset))

    def map(
        self, function_for: Callable[[Array], Callable[[Rows], Result]]
    ) -> Iterable[tuple[Array, Result]]:
        tasks = np.arange(self.rows.n_tasks)
        return [(tasks, function_for(tasks)(self.rows))]


class JointSource(LocalSource):
    """Rows in memory and in long form, whose effects have coefficients."""

    def __init__(self, rows: Rows, placement: Placement | None = None) -> None:
        super().__init__(rows)
        self.placement = placement or Placement.of(
            rows.blocks, rows.observations()[1], rows.n_tasks
        )
        self.layout = self.placement.layout

    def table(self, scaling: Scaling, in_row_space: bool) -> Table:
        return JointTable(self.rows, scaling, self.placement)

    def centred_table(self, scaling: Scaling, centring: Centring, centres: Array) -> Table:
        return JointTable(self.rows, scaling, self.placement, centring.offsets(centres))

    def with_offset(self, offset: Array) -> "JointSource":
        return JointSource(replace(self.rows, offset=offset), self.placement)


def source_of(rows: Rows) -> LocalSource:
    """Return the source that suits rows in memory."""
    return JointSource(rows) if rows.blocks else LocalSource(rows)
