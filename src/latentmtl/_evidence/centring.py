"""Columns that are measured from each task's own mean, which is called its *centre*.

A column may differ far more between tasks than within them, as a date of entry or a usual price
does. Its slope within a task then need not be the slope between tasks. Following Mundlak (1978),
such a column x enters as ``b_k (x - centre_k) + between * centre_k``. The engine works with the
weights of that form, and this file converts to and from weights on x itself.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from latentmtl._evidence.interface import Posterior
from latentmtl._evidence.latent import Regressors
from latentmtl._evidence.moments import predictor_moments
from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._numerics.linalg import apply, dense, mirror, outer, square_root, transpose
from latentmtl._rows.rows import Rows
from latentmtl._rows.scaling import Scaling, reciprocal
from latentmtl._typing import Array, Matrix


@dataclass(frozen=True)
class Centring:
    """Which of the D columns of the design are centred, and what their centres are like."""

    columns: Array  # (C,) places in the design, whose first column is the intercept
    whitening: Array  # (C, B) takes centres to uncorrelated regressors of the intercept
    reliability: Array  # (C, D) predicts a task's centres from one of its rows
    on_task_features: Array  # (C, 1 + Z) what a one and its task features add to that
    error: Array  # (C, C) the covariance of that prediction's error

    def centres(self, rows: Rows, scaling: Scaling) -> Array:
        """Return each task's mean of the centred columns; zero for a task with no rows."""
        return column_means(rows, scaling, self.columns - 1)

    def offsets(self, centres: Array) -> Array:
        """Return what centring subtracts from each column of each task's design."""
        result = np.zeros((len(centres), self.reliability.shape[1]))
        result[:, self.columns] = centres
        return result

    def centred(self, evidence: Any, shift: Array) -> WeightEvidence:
        """Re-express evidence for columns from which ``shift``, of shape (K, C), is subtracted."""
        matrix, sums = evidence.matrix.copy(), dict(evidence.sums)
        matrix[:, self.columns] -= shift[:, :, None] * matrix[:, :1]
        matrix[:, :, self.columns] -= matrix[:, :, :1] * shift[:, None]
        for pair in (pair for pair in sums if pair[0] == 0):
            sums[pair] = sums[pair].copy()
            by_cell = shift[evidence.layout.cells[pair].task, :, None]
            sums[pair][:, self.columns] -= by_cell * sums[pair][:, :1]
        return replace(evidence, matrix=mirror(matrix), sums=sums)

    def uncentring(self, centres: Array) -> Array:
        """Return each task's matrix from its centred weights to weights on the columns as given."""
        result = np.tile(np.eye(self.reliability.shape[1]), (len(centres), 1, 1))
        result[:, 0, self.columns] = -centres
        return result

    def uncentred(
        self, posterior: Posterior, centres: Array, is_unknown: Array, between: Array
    ) -> "Uncentred":
        """Convert a posterior.

        A task with no rows has only the part of its centres that its task features predict. The
        rest is predicted from the very row that is asked about, so its slopes are mostly those
        ``between`` tasks, and what that prediction misses widens its intercept.
        """
        matrix = self.uncentring(centres)
        matrix[np.ix_(is_unknown, np.ones(matrix.shape[1], bool), self.columns)] -= (
            self.reliability.T
        )
        shift = np.outer(is_unknown, between @ self.reliability)
        missed = np.zeros(len(centres))
        if is_unknown.any():
            gap = between - posterior.mean[is_unknown][:, self.columns]
            slopes = posterior.covariance[np.ix_(is_unknown, self.columns, self.columns)]
            missed[is_unknown] = ((outer(gap, gap) + slopes) * self.error).sum((1, 2))
        return Uncentred(posterior, matrix, shift, missed)

    def uncentred_draws(
        self,
        weights: Array,
        centres: Array,
        is_unknown: Array,
        between: Array,
        rng: np.random.Generator,
    ) -> Array:
        """Convert draws of shape (K, D, S) in the same way."""
        result, slopes = weights.copy(), weights[:, self.columns]
        result[:, 0] -= np.einsum("kc,kcs->ks", centres, slopes)
        gap = between[:, None] - slopes[is_unknown]
        missed = square_root(self.error) @ rng.standard_normal(gap.shape)
        result[is_unknown] += self.reliability.T @ gap
        result[is_unknown, 0] += (gap * missed).sum(1)
        return result


def column_means(rows: Rows, scaling: Scaling, features: Array) -> Array:
    """Return each task's mean of some standardised features."""
    long, row = rows.by_observation()
    chosen = dense(rows.X[:, features])[row]
    chosen = (chosen - scaling.origin[features]) * scaling.factor[features]
    if long.sample_weight is not None:
        chosen *= long.sample_weight[:, None]
    sums = [np.bincount(long.observations()[1], values, rows.n_tasks) for values in chosen.T]
    return np.transpose(sums) * reciprocal(rows.counts())[:, None]


@dataclass(frozen=True)
class Uncentred:
    """The posterior of ``matrix @ weights + shift``, with extra variance in the intercept."""

    centred: Posterior
    matrix: Array  # (K, D, D)
    shift: Array  # (K, D)
    intercept_variance: Array  # (K,)

    @property
    def regressors(self) -> Regressors:
        return self.centred.regressors

    @cached_property
    def mean(self) -> Array:
        return apply(self.matrix, self.centred.mean) + self.shift

    @cached_property
    def covariance(self) -> Array:
        result = self.matrix @ self.centred.covariance @ transpose(self.matrix)
        result[:, 0, 0] += self.intercept_variance
        return result

    def variances(self, scaling: Scaling) -> Array:
        return scaling.variances(self.covariance)

    def predictor(self, scaling: Scaling, X: Matrix, task: Array | None) -> tuple[Array, Array]:
        return predictor_moments(self.mean, self.covariance, scaling, X, task)
