"""Observations in one canonical form, whatever layout they came in."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from latentmtl._rows.rows import Rows, column_extremes
from latentmtl._typing import Array, Matrix

# A product for every row and task beats one per observation until this many are thrown away.
_MAX_WASTE = 12


@dataclass(frozen=True)
class Observations:
    """Observations that point into a matrix of distinct rows.

    Attributes
    ----------
    row, task, y, sample_weight, offset : ndarray of shape (n_observations,)
    n_rows, n_tasks : int
    gridded : bool
        Whether to multiply every row by every task's weights and pick out the observed pairs.
    """

    row: Array
    task: Array
    y: Array
    sample_weight: Array
    offset: Array
    n_rows: int
    n_tasks: int
    gridded: bool

    @cached_property
    def position(self) -> Array:
        """Each observation's place in a flattened (n_rows, n_tasks) array."""
        return self.row * self.n_tasks + self.task

    def by_task(self, values: Array) -> Array:
        """Return each task's weighted sum of ``values``."""
        return np.bincount(self.task, self.sample_weight * values, self.n_tasks)

    def row_shares(self) -> Array:
        """Return each row's share of the total weight."""
        return np.bincount(self.row, self.sample_weight, self.n_rows) / self.sample_weight.sum()

    def density(self) -> float:
        """Return the share of pairs of a row and a task that are observed."""
        return len(np.unique(self.position)) / (self.n_rows * self.n_tasks)

    def has_contrast(self) -> Array:
        """Return whether each task has seen two different values of y."""
        any_value = np.zeros(self.n_tasks)
        any_value[self.task] = self.y
        return self.by_task(self.y != any_value[self.task]) > 0

    def select(self, sample_weight: Array) -> tuple["Observations", Array]:
        """Return the observations whose new sample weight is positive, and their rows of X."""
        keep = sample_weight > 0
        used, row = np.unique(self.row[keep], return_inverse=True)
        observations = replace(
            self,
            row=row,
            task=self.task[keep],
            y=self.y[keep],
            sample_weight=sample_weight[keep],
            offset=self.offset[keep],
            n_rows=len(used),
        )
        return observations, used


def gather(rows: Rows, rng: np.random.Generator) -> tuple[Matrix, Observations]:
    """Return the distinct observed rows of X, in a random order, and the distinct observations.

    The order depends only on the rows' contents and on ``rng``. So folds cut from it are the same
    for shuffled, repeated or weighted rows, for sparse and dense X, and for either layout.
    """
    row, task, y = rows.observations()
    sample_weight = np.ones(len(row)) if rows.sample_weight is None else rows.sample_weight[row]
    offset = np.zeros(len(row)) if rows.offset is None else rows.offset[row]
    observed, row = np.unique(row, return_inverse=True)
    X = rows.X[observed]
    if sparse.issparse(X):
        X = sparse.csr_array(X)
        X.sum_duplicates()
    _, first, distinct = np.unique(_fingerprints(X, rng), return_index=True, return_inverse=True)
    row = distinct[row]
    keys = (offset, y, task.astype(np.intp), row)
    order = np.lexsort(keys)
    differs = np.any([np.diff(key[order]) != 0 for key in keys], axis=0)
    starts = np.flatnonzero(np.r_[True, differs])
    sample_weight = np.add.reduceat(sample_weight[order], starts)
    offset, y, task, row = (key[order[starts]] for key in keys)
    gridded = rows.task is None or len(first) * rows.n_tasks <= _MAX_WASTE * len(row)
    return X[first], Observations(
        row, task, y, sample_weight, offset, len(first), rows.n_tasks, gridded
    )


def _fingerprints(X: Matrix, rng: np.random.Generator) -> Array:
    """Return two random projections of each row, as a complex number."""
    low, high = column_extremes(X)
    differs = high > low
    directions = np.zeros((X.shape[1], 2))
    draws = np.random.default_rng(rng.integers(2**63)).standard_normal((differs.sum(), 2))
    directions[differs] = draws / (high - low)[differs, None]
    # Unlike BLAS, the sparse product rounds equal rows equally wherever they stand.
    return (sparse.csr_array(X) @ directions) @ np.array([1, 1j])
