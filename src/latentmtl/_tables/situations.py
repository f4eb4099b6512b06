"""Observations with several linear predictors, summed into the usual evidence.

In a *situation* one of several *alternatives* is taken: a product from a shelf, or a class from
all the classes. Only differences between their predictors, the *utilities*, matter. So one
alternative is the *reference*, and the m others are measured from it. In training rows the
reference is the one that was taken.

The function that a table sums gets the utilities' mean, of shape (..., m), and a root of their
covariance, (..., m, r). Its slope has the shape (..., m), and its curvature (..., m, m).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from latentmtl._evidence.interface import RowFunction, RowSums
from latentmtl._evidence.moments import WeightMoments
from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._numerics.batches import Batch
from latentmtl._numerics.linalg import apply, cholesky_roots, diagonal, dot
from latentmtl._numerics.threads import map_blocks
from latentmtl._rows.rows import Rows
from latentmtl._rows.scaling import Scaling
from latentmtl._typing import Array


class SituationBlock(Protocol):
    """k tasks by n situations, each with a reference and m other alternatives."""

    @property
    def tasks(self) -> Array:
        """Of shape (k,). A task that is cut into pieces appears once for each."""

    @property
    def sample_weight(self) -> Array:
        """Of shape (k, n), with zeros for padding."""

    @property
    def offset(self) -> Array:
        """What is added to the utilities, of shape (k, n, m)."""

    @property
    def places(self) -> Array:
        """Where each alternative's prediction belongs, of shape (k, n, 1 + m), reference first."""

    def utilities(self, mean: Array, covariance: Array) -> tuple[Array, Array]:
        """Return the utilities' mean and root under these k tasks' weights, without the offset."""

    def in_weights(self, curvature: Array, slope: Array) -> tuple[Array, Array]:
        """Sum each task's derivatives in the utilities, weighted, into those in its weights."""


def padded_weights(batch: Batch, rows: Rows, index: Array) -> Array:
    """Return the sample weights of the rows at ``index``, and zero for the batch's padding."""
    result = np.ones(index.shape) if rows.sample_weight is None else rows.sample_weight[index]
    return result if batch.filled is None else result * batch.filled


def covariance_root(covariance: Array) -> Array:
    """Return Cholesky factors, also where alternatives are alike. The input is overwritten."""
    variances = diagonal(covariance)
    variances += 1e-10 * np.abs(variances).max(-1, keepdims=True) + 1e-14
    root, stacked = np.empty(covariance.shape), (-1, *covariance.shape[-2:])
    cholesky_roots(covariance.reshape(stacked), root.reshape(stacked))
    return root


def from_reference(size: int) -> Array:
    """Return the matrix, (size - 1, size), that measures utilities from the first."""
    return np.eye(size)[1:] - np.eye(size)[0]


def situation_quadratics(
    function: RowFunction, mean: Array, root: Array, offset: Array, sample_weight: Array
) -> tuple[Array, Array, Array]:
    """Return H, h and c of the quadratic ``-u'Hu / 2 + h'u + c`` in each situation's utilities u.

    As in ``row_quadratics``, its expectation has the situation's value, slope and curvature.
    """
    value, slope, curvature, _ = function(np.ones(1), mean + offset, root, {})
    at_mean = apply(curvature, mean)
    spread = np.einsum("...ir,...ir->...", curvature @ root, root)
    constant = value - dot(mean, slope + 0.5 * at_mean) + 0.5 * spread
    share = sample_weight[..., None]
    return curvature * share[..., None], (slope + at_mean) * share, constant * sample_weight


@dataclass(frozen=True)
class SituationTable:
    """A ``Table`` whose observations are situations."""

    blocks: list[SituationBlock]
    counts: Array
    scaling: Scaling

    def evidence_for_each(
        self, function: RowFunction, posteriors: Sequence[WeightMoments | None]
    ) -> list[RowSums]:
        """Sum the situations' quadratics about each posterior. None stands for weights of zero."""
        no_statistics = np.zeros((0, len(self.counts)))
        return [RowSums(self._evidence(function, each), no_statistics) for each in posteriors]

    def _evidence(self, function: RowFunction, posterior: WeightMoments | None) -> WeightEvidence:
        n_tasks, size = len(self.counts), self.scaling.n_weights
        if posterior is None:
            weights, covariance = np.zeros((n_tasks, size)), np.zeros((n_tasks, size, size))
        else:
            weights, covariance = posterior.mean, posterior.covariance

        def work(block: SituationBlock) -> Array:
            own, spread = weights[block.tasks], covariance[block.tasks]
            mean, root = block.utilities(own, spread)
            value, slope, curvature, _ = function(np.ones(1), mean + block.offset, root, {})
            curvature, slope = block.in_weights(curvature, slope)
            # As in ``row_quadratics``, but for all of a task's situations at once.
            at_mean, summed = apply(curvature, own), np.empty((len(own), size + 1, size + 1))
            summed[:, :-1, :-1] = curvature
            summed[:, -1, :-1] = summed[:, :-1, -1] = -(slope + at_mean)
            summed[:, -1, -1] = dot(own, 2 * slope + at_mean) - 2 * dot(value, block.sample_weight)
            summed[:, -1, -1] -= np.einsum("kij,kij->k", curvature, spread)
            return summed

        matrix = np.zeros((n_tasks, size + 1, size + 1))
        for block, summed in zip(self.blocks, map_blocks(work, self.blocks), strict=True):
            if (block.tasks[1:] == block.tasks[:-1]).any():
                np.add.at(matrix, block.tasks, summed)
            else:
                matrix[block.tasks] += summed
        return WeightEvidence(matrix)
