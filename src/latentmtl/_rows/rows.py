"""Validated rows, as the engine receives them."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from latentmtl._rows.blocks import Block
from latentmtl._typing import Array, Matrix


@dataclass(frozen=True)
class Rows:
    """Observations in the user's units, in long form or as one X for all tasks.

    Attributes
    ----------
    X : ndarray or CSR matrix of shape (n_rows, n_features)
        Finite float64 features, with no intercept column. Never written to.
    y : ndarray of shape (n_rows,) or (n_rows, n_tasks)
        Float targets, 0 or 1 for labels. NaN marks an unobserved cell of a 2-D ``y``.
    task : ndarray of shape (n_rows,) or None
        Each row's task code, in any order. None with a 2-D ``y``.
    n_tasks : int
        Number of tasks. A task may have no rows.
    sample_weight, offset : ndarray of shape (n_rows,) or None
        Positive frequency weights, and a term added to the linear predictor.
    columns : dict of ndarray of shape (n_rows,)
        The likelihood's own columns, by the name of the argument that names each.
    blocks : tuple of Block
        Those of all effects, in their order.
    """

    X: Matrix
    y: Array
    task: Array | None
    n_tasks: int
    sample_weight: Array | None = None
    offset: Array | None = None
    columns: dict[str, Array] = field(default_factory=dict)
    blocks: tuple[Block, ...] = ()

    def observations(self) -> tuple[Array, Array, Array]:
        """Return the row, task and target of each observation."""
        if self.task is not None:
            return np.arange(len(self.y)), self.task, self.y
        task, row = np.nonzero(~np.isnan(self.y.T))
        return row, task, self.y[row, task]

    def counts(self) -> Array:
        """Return each task's total weight."""
        return self._counts.copy()

    @cached_property
    def _counts(self) -> Array:
        if self.task is not None:
            return np.bincount(self.task, self.sample_weight, self.n_tasks).astype(float)
        observed = ~np.isnan(self.y)
        return (
            observed.sum(0, dtype=float)
            if self.sample_weight is None
            else self.sample_weight @ observed
        )

    def take(self, index: Array) -> "Rows":
        """Select rows, and keep all tasks."""
        return replace(
            self.beside(index),
            X=self.X[index],
            y=self.y[index],
            task=None if self.task is None else self.task[index],
        )

    def beside(self, index: Array) -> "Rows":
        """Select some rows' sample weights, offsets, columns and blocks, and leave the rest."""
        return replace(
            self,
            sample_weight=None if self.sample_weight is None else self.sample_weight[index],
            offset=None if self.offset is None else self.offset[index],
            columns={name: values[index] for name, values in self.columns.items()},
            blocks=tuple(block.take(index) for block in self.blocks),
        )

    def by_observation(self) -> tuple["Rows", Array]:
        """Return long form, but with X left as it is, and each observation's row of X."""
        row, task, y = self.observations()
        return self if self.task is not None else replace(self.beside(row), y=y, task=task), row

    def melted(self) -> "Rows":
        """Return long form, in which the cells of a 2-D y come task by task."""
        if self.task is not None:
            return self
        long, row = self.by_observation()
        return replace(long, X=self.X[row])

    def of_tasks(self, tasks: Array) -> "Rows":
        """Select some tasks' rows, and number those tasks from zero."""
        if self.task is None:
            return replace(self, y=self.y[:, tasks], n_tasks=len(tasks))
        places = np.full(self.n_tasks, -1)
        places[tasks] = np.arange(len(tasks))
        return self.take(np.flatnonzero((places >= 0)[self.task])).renumbered(places, len(tasks))

    def renumbered(self, codes: Array, n_tasks: int) -> "Rows":
        """Return the same observations with task j called ``codes[j]``, among more tasks."""
        if self.task is not None:
            return replace(self, task=codes[self.task], n_tasks=n_tasks)
        y = np.full((len(self.y), n_tasks), np.nan)
        y[:, codes] = self.y
        return replace(self, y=y, n_tasks=n_tasks)


def column_extremes(X: Matrix) -> tuple[Array, Array]:
    """Return each column's least and greatest value."""
    if type(X) is np.ndarray and len(X) == 1:
        return X[0], X[0]
    if sparse.issparse(X) and X.shape[1]:
        return X.min(axis=0).toarray().ravel(), X.max(axis=0).toarray().ravel()
    if sparse.issparse(X):
        return np.zeros(0), np.zeros(0)
    return X.min(axis=0), X.max(axis=0)
