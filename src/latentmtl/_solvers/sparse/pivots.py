"""Inverses of a batch of k fronts' own n unknowns: dense, or linked in a chain.

Both kinds take *half* of each symmetric matrix, whose sum with its transpose is the whole.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import blas, lapack

from latentmtl._numerics.chain import Chain
from latentmtl._numerics.linalg import invert
from latentmtl._numerics.products import add_product, product
from latentmtl._typing import Array

_LARGE = 100


@dataclass
class DensePivot:
    """Inverses of shape (k, n, n)."""

    inverse: Array
    log_determinant: float  # of all the matrices

    def _whole(self) -> Array:
        return self.inverse

    def solve(self, right: Array) -> Array:
        """Multiply the inverse by an array of shape (k, n, r)."""
        return product(self.inverse, right)

    def draw(self, noise: Array) -> Array:
        """Give standard normal noise of shape (k, n, r) the inverse as its covariance."""
        return product(np.linalg.cholesky(self._whole()), noise)

    def inverse_plus(self, left: Array, right: Array) -> Array:
        """Return ``inverse + left @ right.T``, laid out like the halves."""
        result = self.inverse.copy() if left.size else self.inverse
        add_product(result, left, right.swapaxes(1, 2))
        return result

    def entries(self, unknowns: Array) -> tuple[Array, Array, Array]:
        """Return the inverse's values, rows and columns, given the unknowns of shape (k, n)."""
        rows, columns = np.broadcast_arrays(unknowns[:, :, None], unknowns[:, None])
        return self._whole().ravel(), rows.ravel(), columns.ravel()


class LargePivot(DensePivot):
    """From large halves, which must be upper triangles. It spares all copies."""

    def __init__(self, halves: Array) -> None:
        self.inverse, self.log_determinant = np.ascontiguousarray(halves), 0.0
        for upper in self.inverse:  # LAPACK takes its transpose as a lower triangle, in place.
            upper[np.diag_indices(len(upper))] *= 2
            if lapack.dpotrf(upper.T, lower=True, overwrite_a=True, clean=False)[1]:
                raise np.linalg.LinAlgError("The effects' precision is not positive definite.")
            self.log_determinant += 2 * float(np.log(upper.diagonal()).sum())
            lapack.dpotri(upper.T, lower=True, overwrite_c=True)

    def solve(self, right: Array) -> Array:
        if not right.size:
            return right
        pairs = zip(self.inverse, right, strict=True)
        return np.array([blas.dsymm(1.0, upper.T, own, lower=True) for upper, own in pairs])

    def _whole(self) -> Array:
        return self.inverse + np.triu(self.inverse, 1).swapaxes(1, 2)


class ChainPivot:
    """From halves of shape (k, n, 2 W): each unknown's entries with its own step and the next."""

    def __init__(self, halves: Array) -> None:
        self._shape, self._width = halves.shape, halves.shape[2] // 2
        own, link = np.split(halves.reshape(-1, self._width, 2 * self._width), 2, axis=2)
        self._chain = Chain(own + own.swapaxes(1, 2), link[:-1])
        self.log_determinant = self._chain.log_determinant

    @cached_property
    def inverse(self) -> Array:
        """The band of the inverse, laid out like the halves."""
        return np.concatenate(self._chain.covariances, axis=2).reshape(self._shape)

    def _by_step(self, values: Array) -> Array:
        """Split the second axis into the steps and the unknowns of each."""
        k, n = self._shape[:2]
        return values.reshape(k, n // self._width, self._width, *values.shape[2:])

    def solve(self, right: Array) -> Array:
        """Multiply the whole inverse by an array of shape (k, n, r)."""
        k, n, count = right.shape
        return self._chain.solve(right.reshape(k * n, count)).reshape(right.shape)

    def draw(self, noise: Array) -> Array:
        """Give standard normal noise of shape (k, n, r) the inverse as its covariance."""
        return self._chain.draw(noise.reshape(-1, noise.shape[2])).reshape(noise.shape)

    def inverse_plus(self, left: Array, right: Array) -> Array:
        """Return the band of ``inverse + left @ right.T``, laid out like the halves."""
        result, left, right = map(self._by_step, (self.inverse.copy(), left, right))
        result[..., : self._width] += np.einsum("ktim,ktjm->ktij", left, right)
        result[:, :-1, :, self._width :] += np.einsum("ktim,ktjm->ktij", left[:, :-1], right[:, 1:])
        return result.reshape(self._shape)

    def entries(self, unknowns: Array) -> tuple[Array, ...]:
        """Return the values, rows and columns of the inverse's band."""
        own, with_next = np.split(self._by_step(self.inverse), 2, axis=3)
        rows, columns = self._by_step(unknowns)[..., None], self._by_step(unknowns)[..., None, :]
        parts = [
            np.broadcast_arrays(own, rows, columns),
            np.broadcast_arrays(with_next[:, :-1], rows[:, :-1], columns[:, 1:]),
            np.broadcast_arrays(with_next[:, :-1], columns[:, 1:], rows[:, :-1]),
        ]
        return tuple(np.concatenate(each, axis=1).ravel() for each in zip(*parts, strict=True))


def pivot_of(halves: Array, is_chain: bool) -> DensePivot | ChainPivot:
    """Invert a batch in the way that suits it."""
    if is_chain:
        return ChainPivot(halves)
    if halves.shape[1] >= _LARGE:
        return LargePivot(halves)
    matrices = halves + halves.swapaxes(1, 2)
    inverse, logs = (1 / matrices, np.log(matrices)) if halves.shape[1] == 1 else invert(matrices)
    return DensePivot(inverse, float(logs.sum()))
