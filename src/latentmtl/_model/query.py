"""Which tasks and rows a fitted model is asked about."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from latentmtl._numerics.linalg import dot
from latentmtl._numerics.threads import blocks
from latentmtl._typing import Array, Matrix
from latentmtl.likelihoods._base import Likelihood


@dataclass(frozen=True)
class TaskSubset:
    """Distinct tasks, each either one of a model's K tasks or new."""

    index: Array  # (m,) place in the model; new tasks count on from K
    task_features: Array  # (m, Z) standardised task features
    position: Array  # (m,) steps from the first fitted task, under an ordered prior

    def take(self, chosen: Array) -> "TaskSubset":
        """Keep or reorder tasks."""
        return TaskSubset(self.index[chosen], self.task_features[chosen], self.position[chosen])


@dataclass(frozen=True)
class Query:
    """Rows to predict."""

    X: Matrix
    offset: Array | None
    task: Array | None  # codes into the subset; None: every row in every task
    subset: TaskSubset
    columns: dict[str, Array]  # the likelihood's own

    def by_row(self, values: Array) -> Array:
        """Spread values, with tasks on the second of two axes, over the predictions."""
        return values[:, None] if self.task is None else values[:, self.task]

    def likelihood_for_rows(self, likelihood: Likelihood) -> Likelihood:
        """Give the likelihood its columns, shaped to broadcast against the predictions."""
        shape = (-1, 1) if self.task is None else (-1,)
        return likelihood.with_columns({k: v.reshape(shape) for k, v in self.columns.items()})

    def shifted(self, predictor: Array) -> Array:
        """Add the offset."""
        if self.offset is None:
            return predictor
        return predictor + (self.offset[:, None] if self.task is None else self.offset)

    def linear(self, weights: Array) -> Array:
        """Return the linear predictor for the subset's weights, intercept first."""
        if self.task is None:
            return self.shifted(self.X @ weights[:, 1:].T + weights[:, 0])
        if sparse.issparse(self.X):
            row = np.repeat(np.arange(len(self.task)), np.diff(self.X.indptr))
            products = self.X.data * weights[self.task[row], self.X.indices + 1]
            return self.shifted(np.bincount(row, products, len(self.task)) + weights[self.task, 0])
        result = weights[self.task, 0]
        for block in blocks(len(result), weights.shape[1]):
            result[block] += dot(self.X[block], weights[self.task[block], 1:])
        return self.shifted(result)
