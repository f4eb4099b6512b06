"""Ridge fits that share nothing, for all tasks and several targets or penalties at once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
from scipy import sparse

from latentmtl._numerics.solvers import conjugate_gradients
from latentmtl._typing import Array, Matrix
from latentmtl.likelihoods import Likelihood
from latentmtl.likelihoods._standardised import StandardisedLikelihood

_NEWTON_STEPS, _CONJUGATE_STEPS, _HALVINGS = 40, 60, 30
_WEIGHT_VARIANCE = 2.5**2

LogDensity: TypeAlias = Callable[[Array, Array], tuple[Array, Array, Array]]


def weak_penalty(likelihood: Likelihood) -> float:
    """Return a penalty that only keeps standardised weights finite, as when classes separate."""
    return 1e-9 if likelihood.identity_link else 1 / _WEIGHT_VARIANCE


@dataclass(frozen=True)
class Separate:
    """A design in which every task has columns of its own."""

    matrix: sparse.csr_array  # (n, K * D)
    members: sparse.csr_array  # (K, n)

    @classmethod
    def of(cls, design: Matrix, task: Array, n_tasks: int) -> "Separate":
        """Move each row's entries to its task's columns."""
        design = sparse.csr_array(design)
        n_rows, width = design.shape
        columns = design.indices + width * np.repeat(task.astype(np.int64), np.diff(design.indptr))
        return cls(
            sparse.csr_array((design.data, columns, design.indptr), (n_rows, n_tasks * width)),
            sparse.csr_array((np.ones(n_rows), (task, np.arange(n_rows))), (n_tasks, n_rows)),
        )

    @property
    def shape(self) -> tuple[int, int]:
        """The number of tasks, and of weights in each."""
        n_tasks = self.members.shape[0]
        return n_tasks, self.matrix.shape[1] // n_tasks

    def apply(self, weights: Array) -> Array:
        """Take weights of shape (K, D, B) to linear predictors of shape (n, B)."""
        return self.matrix @ weights.reshape(self.matrix.shape[1], -1)

    def transpose_times(self, values: Array) -> Array:
        """Apply the transpose."""
        return (self.matrix.T @ values).reshape(*self.shape, -1)

    def fit(
        self,
        log_density: LogDensity,
        y: Array,
        offset: Array | float,
        sample_weight: Array | None,
        penalty: Array | float,
        tolerance: float,
    ) -> Array:
        """Maximise each task's log-likelihood less ``penalty * weights**2 / 2``.

        y of shape (n, B) and the penalty of shape (D, B) broadcast to B problems, and the result
        has shape (K, D, B). Newton's steps come from conjugate gradients, so wide and sparse
        designs need no matrix over the weights. ``tolerance`` is in log-likelihood for each task.
        """
        count = max(y.shape[1], *np.shape(penalty)[1:], 1)
        share = np.ones((len(y), 1)) if sample_weight is None else sample_weight[:, None]
        shift = np.reshape(offset, (-1, 1))
        squares = Separate(self.matrix.power(2), self.members)

        def evaluate(weights: Array) -> tuple[Array, Array, Array]:
            value, slope, curvature = log_density(y, self.apply(weights) + shift)
            # Where an outlier bends the log-likelihood upwards, its squared slope is a safe guide.
            curvature = np.where(curvature < 0, slope**2, curvature)
            objective = self.members @ (share * value) - 0.5 * _dot(penalty * weights, weights)
            return (
                objective,
                self.transpose_times(share * slope) - penalty * weights,
                share * curvature,
            )

        weights = np.zeros((*self.shape, count))
        objective, gradient, curvature = evaluate(weights)
        for _ in range(_NEWTON_STEPS):
            diagonal = squares.transpose_times(curvature) + penalty
            step = self._newton_step(curvature, penalty, diagonal, gradient)
            length = (_dot(step, gradient) > tolerance).astype(float)
            if not length.any():
                return weights + step
            for _ in range(_HALVINGS):
                tried = evaluate(weights + length[:, None] * step)
                fell = ~(tried[0] >= objective - 1e-12 * np.abs(objective))
                if not fell.any():
                    break
                length[fell] *= 0.25
            weights += length[:, None] * step
            objective, gradient, curvature = tried
        return weights

    def _newton_step(
        self, curvature: Array, penalty: Array | float, diagonal: Array, gradient: Array
    ) -> Array:
        return conjugate_gradients(
            lambda step: self.transpose_times(curvature * self.apply(step)) + penalty * step,
            gradient,
            lambda residual: residual / diagonal,
            _CONJUGATE_STEPS,
            reduction=1e-8,
            inner=lambda first, second: _dot(first, second)[:, None],
        )


def _dot(first: Array, second: Array) -> Array:
    return np.einsum("kdb,kdb->kb", first, second)


def log_density_of(likelihood: StandardisedLikelihood, columns: dict[str, Array]) -> LogDensity:
    """Return the log-density of some rows, for several problems side by side."""
    return partial(likelihood.log_density, columns={k: v[:, None] for k, v in columns.items()})
