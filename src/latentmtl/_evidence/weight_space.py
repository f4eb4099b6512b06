"""Evidence and marginals as one small matrix over the weights for each task."""

from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import add

import numpy as np

from latentmtl._evidence import covariance as forms
from latentmtl._evidence import task_kernels
from latentmtl._evidence.interface import LoadingsBound
from latentmtl._evidence.latent import Regressors
from latentmtl._evidence.task_kernels import with_constant
from latentmtl._evidence.weight_posterior import WeightPosterior, part_of, second_moments
from latentmtl._numerics.compiled import kernels
from latentmtl._numerics.linalg import (
    mirror,
    sandwiches,
)
from latentmtl._numerics.memory import LARGE, empty
from latentmtl._numerics.threads import blocks, map_blocks, run_blocks
from latentmtl._typing import Array

_MOST_FORMED_AGAIN = 8
"""The most weights for which each pass may form a marginal's matrices again."""


@dataclass(frozen=True)
class WeightEvidence:
    """The log-likelihood ``-scale * v'Qv / 2 + constant`` of each task, with ``v = [theta, 1]``.

    So ``Q = [[A, -b], [-b', -2c]]``. Keeping the scale apart lets a change of noise reuse Q.
    """

    matrix: Array  # (K, D + 1, D + 1)
    scale: Array | float = 1.0
    constant: Array | float = 0.0

    @property
    def values(self) -> Array:
        return self.matrix.reshape(-1)

    @cached_property
    def magnitude(self) -> float:
        return float(np.abs(self.scale * self.matrix[:, -1, -1]).sum())

    def with_values(self, values: Array) -> "WeightEvidence":
        return WeightEvidence(values.reshape(self.matrix.shape))

    def to_keep(self) -> "WeightEvidence":
        return replace(self, matrix=mirror(self.matrix.copy()))

    def rescaled(self, scale: Array | float, constant: Array) -> "WeightEvidence":
        return WeightEvidence(self.matrix, scale, constant)

    def take(self, index: Array) -> "WeightEvidence":
        matrix = self.matrix[index]
        matrix[index < 0] = 0.0
        return WeightEvidence(matrix)

    def overwritten(self, index: Array, new: "WeightEvidence", total: int) -> "WeightEvidence":
        matrix = np.empty((total, *self.matrix.shape[1:]))
        matrix[: len(self.matrix)], matrix[index] = self.matrix, new.matrix
        return WeightEvidence(matrix)

    def __add__(self, other: "WeightEvidence") -> "WeightEvidence":
        return WeightEvidence(self.matrix + other.matrix)

    def integrate(self, root: Array, varying: Array) -> "WeightMarginal":
        marginal = WeightMarginal(self, root, varying, forms.factor(root, varying))
        # Forming a great many small matrices again in each pass is as quick, and saves memory.
        if self.matrix.size < LARGE or len(varying) > _MOST_FORMED_AGAIN or not kernels():
            marginal.keep()
        return marginal


@dataclass(frozen=True)
class WeightMarginal:
    """Evidence about the prior mean ``W t``, and the covariance of u given it."""

    evidence: WeightEvidence
    root: Array
    varying: Array
    factor: Array  # (D, V)
    _kept: dict[str, Array] = field(default_factory=dict, init=False, repr=False)

    @property
    def matrix(self) -> Array:
        """Of shape (K, D + 1, D + 1), laid out as the evidence's."""
        return self.keep()["matrix"]

    @property
    def spread(self) -> Array:
        """The covariance of u, of shape (K, V, V)."""
        return self.keep()["spread"]

    @cached_property
    def blocks(self) -> list[slice]:
        """The blocks of tasks in which passes go. A kernel works on eight at a time."""
        count, size = self.evidence.matrix.shape[:2]
        return blocks(count, size * size, multiple=8)

    def keep(self) -> dict[str, Array]:
        """Form all tasks' matrices, unless that has been done, and return them by name."""
        if "matrix" not in self._kept:
            shape, order = self.evidence.matrix.shape, len(self.root)
            matrix, spread = empty(*shape), empty(shape[0], order, order)
            run_blocks(lambda at: self._integrate(at, matrix[at], spread[at]), self.blocks)
            self._kept.update(matrix=matrix, spread=spread)
        return self._kept

    def of(self, block: slice) -> tuple[Array, Array]:
        """Return ``matrix`` and ``spread`` for some tasks."""
        if "matrix" in self._kept:
            return self._kept["matrix"][block], self._kept["spread"][block]
        shape, order = self.evidence.matrix[block].shape, len(self.root)
        results = np.empty(shape), np.empty((shape[0], order, order))
        self._integrate(block, *results)
        return results

    def _integrate(self, block: slice, matrix: Array, spread: Array) -> None:
        given = self.evidence
        own = given.matrix[block], part_of(given.scale, block), part_of(given.constant, block)
        task_kernels.integrate(*own, self.factor, matrix, spread)

    def quadratic(self, loadings: Array) -> Array:
        extended, width = with_constant(loadings), loadings.shape[1]
        result = empty(len(self.evidence.matrix), width, width)
        if width > 1:
            run_blocks(lambda at: sandwiches(self.of(at)[0], extended, result[at]), self.blocks)
            return result

        def work(block: slice) -> Array:
            """Take one product over the flattened matrices, and their sum for the next M-step."""
            flat = self.of(block)[0].reshape(-1, len(extended) ** 2)
            np.dot(flat, (extended * extended.T).ravel(), out=result[block, 0, 0])
            return np.ones((1, len(flat))) @ flat

        self._kept["sum"] = reduce(add, map_blocks(work, self.blocks))
        return result

    def loadings_bound(self, loadings: Array, regressors: Regressors) -> LoadingsBound:
        size, width = len(loadings) + 1, loadings.shape[1]

        def work(block: slice) -> Array:
            second = second_moments(regressors, block) * regressors.responsibility[block]
            return second @ self.of(block)[0].reshape(-1, size * size)

        summed = self._kept.get("sum")
        if summed is None or width > 1 or (regressors.responsibility != 1).any():
            summed = reduce(add, map_blocks(work, self.blocks))
        summed = summed.T.reshape(size, size, width, width)
        gradient = -np.einsum("ijab,jb->ia", summed[:-1], with_constant(loadings))
        matrix = summed[:-1, :-1].transpose(0, 2, 1, 3).reshape(loadings.size, loadings.size)
        return LoadingsBound(
            gradient,
            lambda step: (matrix @ step.ravel()).reshape(step.shape),
            matrix.diagonal().reshape(loadings.shape),
            matrix,
        )

    def posterior(self, loadings: Array, regressors: Regressors) -> WeightPosterior:
        return WeightPosterior(self, loadings, regressors)
