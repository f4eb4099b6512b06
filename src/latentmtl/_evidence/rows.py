"""Validated rows, as the engine receives them."""

from dataclasses import dataclass, replace

import numpy as np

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
    """

    X: Matrix
    y: Array
    task: Array | None
    n_tasks: int
    sample_weight: Array | None = None
    offset: Array | None = None

    def observations(self) -> tuple[Array, Array, Array]:
        """Return the row, task and target of each observation."""
        if self.task is not None:
            return np.arange(len(self.y)), self.task, self.y
        task, row = np.nonzero(~np.isnan(self.y.T))
        return row, task, self.y[row, task]

    def counts(self) -> Array:
        """Return each task's total weight."""
        if self.task is not None:
            return np.bincount(self.task, self.sample_weight, self.n_tasks).astype(float)
        observed = ~np.isnan(self.y)
        return (
            observed.sum(0, dtype=float)
            if self.sample_weight is None
            else self.sample_weight @ observed
        )

    def renumbered(self, codes: Array, n_tasks: int) -> "Rows":
        """Return the same observations with task j called ``codes[j]``, among more tasks."""
        if self.task is not None:
            return replace(self, task=codes[self.task], n_tasks=n_tasks)
        y = np.full((len(self.y), n_tasks), np.nan)
        y[:, codes] = self.y
        return replace(self, y=y, n_tasks=n_tasks)
