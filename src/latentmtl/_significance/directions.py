"""The ways in which a covariance matrix may change, in units where a change of one is large."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import block_diag

from latentmtl._typing import Array


@dataclass(frozen=True)
class Directions:
    """N changes to the covariance of one level's W coefficients. The likelihood is smooth in them.

    In a basis where the covariance is diagonal, each changes one entry and its mirror image.
    """

    covariance: Array  # (W, W)
    changes: Array  # (N, W, W)
    row: Array  # (N,) of that entry
    column: Array  # (N,) at most the row
    reliability: Array  # (N,) the covariance in that basis, at the column: from 0 to 1

    @classmethod
    def of(cls, covariance: Array, information: Array, ties: Array | None) -> Self:
        """Measure changes against the variance of a typical level's own estimate.

        ``information`` is a typical level's. With ``ties`` only variances change, and those with
        the same label change together; with None, every entry may.
        """
        if ties is not None:
            members = np.eye(ties.max(initial=-1) + 1)[ties].T
            variance, typical = (
                members @ np.diag(each) / members.sum(1) for each in (covariance, information)
            )
            total, place = variance + 1 / np.maximum(typical, 1e-12), np.arange(len(members))
            changes = (total[:, None] * members)[:, None] * np.eye(len(ties))
            return cls(covariance, changes, place, place, variance / total)
        floor = 1e-9 * np.diag(information) + 1e-12
        root = np.linalg.cholesky(covariance + np.linalg.inv(information + np.diag(floor)))
        inverse = np.linalg.inv(root)
        values, vectors = np.linalg.eigh(inverse @ covariance @ inverse.T)
        basis, (row, column) = (root @ vectors[:, ::-1]).T, np.tril_indices(len(root))
        halves = basis[row, :, None] * basis[column, None]
        changes = halves + (row != column)[:, None, None] * halves.swapaxes(1, 2)
        return cls(covariance, changes, row, column, np.maximum(values[::-1], 0.0)[column])

    def __len__(self) -> int:
        return len(self.changes)

    @property
    def is_variance(self) -> Array:
        """Which changes are to the diagonal."""
        return self.row == self.column

    def moved(self, amounts: Array) -> Array:
        """Return the covariance after so much of each change."""
        return self.covariance + np.tensordot(amounts, self.changes, 1)


def _by_source(directions: Sequence[Directions], values: Array) -> list[Array]:
    """Cut a value for each change into each source's. Any further ones are left off."""
    return np.split(values, np.cumsum(list(map(len, directions))))[:-1]


def moved_covariances(directions: Sequence[Directions], amounts: Array) -> list[Array]:
    """Return each source's covariance after so much of each change."""
    return list(map(Directions.moved, directions, _by_source(directions, amounts)))


def root_hessian(directions: Sequence[Directions], gradient: Array) -> Array:
    """Return the Hessian of ``gradient @ amounts`` in the entries of the Cholesky roots.

    The amounts are quadratic in those entries, so its product with them is the gradient there.
    """
    blocks = []
    for own, values in zip(directions, _by_source(directions, gradient), strict=True):
        by_entry = np.zeros((len(own.covariance),) * 2)
        by_entry[own.row, own.column] = values
        is_same_column = own.column[:, None] == own.column
        blocks.append((by_entry + by_entry.T)[own.row[:, None], own.row] * is_same_column)
    return block_diag(*blocks)


def root_amounts(directions: Sequence[Directions], entries: Array) -> Array:
    """Return the amounts of the changes that give the Cholesky roots these entries."""
    amounts = []
    for own, values in zip(directions, _by_source(directions, entries), strict=True):
        root = np.zeros((len(own.covariance),) * 2)
        root[own.row, own.column] = values
        amounts.append((root @ root.T)[own.row, own.column] - own.is_variance * own.reliability)
    return np.concatenate(amounts)
