"""The ways in which a covariance matrix may change, in units where a change of one is large."""

from dataclasses import dataclass
from typing import Self

import numpy as np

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
            members = np.eye(ties.max() + 1)[ties].T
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

    @property
    def in_root(self) -> Array:
        """The amount of each change that a unit of the same entry in the Cholesky root makes."""
        return (1 + self.is_variance) * np.sqrt(self.reliability)

    def bend_in_root(self, gradient: Array) -> Array:
        """Return what a function with this gradient adds to its Hessian in the root's entries."""
        by_entry = np.zeros((self.row.max() + 1,) * 2)
        by_entry[self.row, self.column] = gradient
        by_entry = by_entry + by_entry.T
        return by_entry[self.row[:, None], self.row] * (self.column[:, None] == self.column)
