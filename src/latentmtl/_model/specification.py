"""What to fit, and which tasks a request is about, in terms that need no frames."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from latentmtl._numerics.linalg import dot
from latentmtl._numerics.threads import blocks
from latentmtl._typing import Array, Matrix
from latentmtl.likelihoods import Likelihood
from latentmtl.priors import Prior


@dataclass(frozen=True)
class Specification:
    """An estimator's settings, checked and resolved."""

    prior: Prior
    likelihood: Likelihood
    n_components: int | None  # None: choose
    covariance_type: str
    varying: Array  # (F,) False for a shared feature
    fit_intercept: bool
    fit_mean: bool
    regularization: float
    components_l1: float
    n_init: int
    max_iter: int
    tol: float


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

    def by_row(self, values: Array) -> Array:
        """Spread values, with tasks on the second of two axes, over the predictions."""
        return values[:, None] if self.task is None else values[:, self.task]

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
