"""Which tasks and rows a fitted model is asked about."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from scipy import sparse

from latentmtl._evidence.interface import with_task_numbers
from latentmtl._numerics.columns import own_predictors
from latentmtl._numerics.threads import blocks, run_blocks
from latentmtl._rows.blocks import Block
from latentmtl._rows.rows import Rows
from latentmtl._rows.transform import BoxCox
from latentmtl._typing import Array, Matrix
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._retransformed import Retransformed


@dataclass(frozen=True)
class TaskSubset:
    """Distinct tasks, each either one of a model's K tasks or new."""

    index: Array  # (m,) place in the model; new tasks count on from K
    task_features: Array  # (m, Z) standardised task features
    position: Array  # (m,) steps from the first fitted task, under an ordered prior
    # (m, C) of new tasks. If they are given, the row that is asked about says nothing of its task.
    centres: Array | None = None

    def take(self, chosen: Array) -> "TaskSubset":
        """Keep or reorder tasks."""
        centres = None if self.centres is None else self.centres[chosen]
        return TaskSubset(
            self.index[chosen], self.task_features[chosen], self.position[chosen], centres
        )


@dataclass(frozen=True)
class UnseenLevels:
    """The rows in which one column has a level that fit did not see."""

    rows: Array
    features: slice  # that column's
    known: Array  # (levels, width) what those features are in each level that fit saw
    of_tasks: bool = False  # whether they are task features


@dataclass(frozen=True)
class Query:
    """Rows to predict."""

    X: Matrix
    offset: Array | None
    task: Array | None  # codes into the subset; None: every row in every task
    subset: TaskSubset
    columns: dict[str, Array]  # the likelihood's own
    blocks: tuple[Block, ...] = ()  # as in Rows
    added_variance: Array | None = None  # of each row's predictor, for what fit never saw
    unseen: tuple[UnseenLevels, ...] = ()
    transform: BoxCox | None = None  # to undo, if figures are wanted in y's units
    learned_offset: Array | None = None  # the part of the offset that an effect gives
    cell_offset: Array | None = None  # more of it for each row and task, if every row is in all
    noise_share: Array | None = None  # of Gaussian noise that this leaves, shaped like predictions

    @classmethod
    def of(cls, rows: Rows, subset: TaskSubset) -> "Query":
        """Ask about rows that have targets."""
        return cls(rows.X, rows.offset, rows.task, subset, rows.columns, rows.blocks)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the predictions."""
        return (*self.X.shape[:1], *(self.subset.index.shape if self.task is None else ()))

    def take(self, rows: Array, tasks: Array | None = None) -> "Query":
        """Keep some rows and their tasks. ``tasks`` chooses where every row is in every task."""
        task = None
        places = (rows,) if tasks is None or self.task is not None else np.ix_(rows, tasks)
        cells, noise_share = (
            None if each is None else each[places] for each in (self.cell_offset, self.noise_share)
        )
        if self.task is not None:
            tasks, task = np.unique(self.task[rows], return_inverse=True)
        return replace(
            self,
            X=self.X[rows],
            offset=None if self.offset is None else self.offset[rows],
            added_variance=None if self.added_variance is None else self.added_variance[rows],
            learned_offset=None if self.learned_offset is None else self.learned_offset[rows],
            cell_offset=cells,
            noise_share=noise_share,
            task=task,
            subset=self.subset if tasks is None else self.subset.take(tasks),
            columns={name: values[rows] for name, values in self.columns.items()},
            blocks=tuple(block.take(rows) for block in self.blocks),
            unseen=tuple(
                replace(each, rows=np.flatnonzero(np.isin(rows, each.rows))) for each in self.unseen
            ),
        )

    def as_rows(self) -> Rows:
        """Return the same rows with targets of zero."""
        y, n_tasks = np.zeros(self.shape), len(self.subset.index)
        return Rows(self.X, y, self.task, n_tasks, None, self.offset, self.columns, self.blocks)

    def unmelted(self, values: Array) -> Array:
        """Shape values for the rows of ``as_rows().melted()`` like the predictions."""
        if self.task is not None:
            return values
        return values.reshape(len(self.subset.index), -1, *values.shape[1:]).swapaxes(0, 1)

    def by_row(self, values: Array) -> Array:
        """Spread values, with tasks on the second of two axes, over the predictions."""
        return values[:, None] if self.task is None else values[:, self.task]

    def likelihood_for_rows(self, likelihood: Likelihood) -> Likelihood:
        """Give the likelihood its columns, shaped to broadcast against the predictions."""
        shape = (-1, 1) if self.task is None else (-1,)
        columns = {name: values.reshape(shape) for name, values in self.columns.items()}
        result = likelihood.with_columns(
            with_task_numbers(columns, self.by_row(self.subset.index[None])[0])
        )
        return (
            result
            if self.transform is None
            else cast(Likelihood, Retransformed(result, self.transform))
        )

    def shifted(self, predictor: Array) -> Array:
        """Add the offset."""
        if self.cell_offset is not None:
            predictor = predictor + self.cell_offset
        if self.offset is None:
            return predictor
        return predictor + (self.offset[:, None] if self.task is None else self.offset)

    def linear(self, weights: Array) -> Array:
        """Return the linear predictor for the subset's weights, intercept first."""
        return self.shifted(linear_predictor(self.X, self.task, weights))


def linear_predictor(X: Matrix, task: Array | None, weights: Array) -> Array:
    """Apply each row's own task's weights or, with no task numbers, every task's."""
    if task is None:
        return X @ weights[:, 1:].T + weights[:, 0]
    if sparse.issparse(X):
        row = np.repeat(np.arange(len(task)), np.diff(X.indptr))
        products = X.data * weights[task[row], X.indices + 1]
        return np.bincount(row, products, len(task)) + weights[task, 0]
    result = np.empty(len(task))
    weights = np.ascontiguousarray(weights)
    run_blocks(
        lambda block: own_predictors(X[block], task[block], weights, result[block]),
        blocks(len(task), 1),
    )
    return result


@dataclass(frozen=True)
class Extrapolation:
    """A column of a query that lies far outside all that the model has seen."""

    feature: int
    value: float
    seen: tuple[float, ...]  # its least and greatest training value
    held: Array | None  # X with such values brought back, if the model predicts from those
