"""Inverses of a batch of k fronts' own n unknowns: dense, or linked in a chain.

Both kinds take *half* of each symmetric matrix, whose sum with its transpose is the whole.
"""

import numpy as np
from scipy.linalg import blas, lapack

from latentmtl._numerics.linalg import dot, invert
from latentmtl._typing import Array

_LARGE = 100


class DensePivot:
    """From halves of shape (k, n, n)."""

    inverse: Array

    def __init__(self, halves: Array) -> None:
        matrices = halves + halves.swapaxes(1, 2)
        is_scalar = halves.shape[1] == 1
        self.inverse, logs = (1 / matrices, np.log(matrices)) if is_scalar else invert(matrices)
        self.log_determinant = float(logs.sum())

    def _whole(self) -> Array:
        return self.inverse

    def solve(self, right: Array) -> Array:
        """Multiply the inverse by an array of shape (k, n, r)."""
        return self.inverse * right if right.shape[1] == 1 else self.inverse @ right

    def inverse_plus(self, left: Array, right: Array) -> Array:
        """Return ``inverse + left @ right.T``, laid out like the halves."""
        return self.inverse + left @ right.swapaxes(1, 2) if left.size else self.inverse

    def entries(self, unknowns: Array) -> tuple[Array, Array, Array]:
        """Return the inverse's values, rows and columns, given the unknowns of shape (k, n)."""
        rows, columns = np.broadcast_arrays(unknowns[:, :, None], unknowns[:, None])
        return self._whole().ravel(), rows.ravel(), columns.ravel()


class LargePivot(DensePivot):
    """The same for large matrices, whose halves must be upper triangles. It spares all copies."""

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
    """From halves of shape (k, n, 2): half of each diagonal entry, and the link to the next.

    This is a Kalman smoother in information form. All chains are solved as one tridiagonal system.
    """

    def __init__(self, halves: Array) -> None:
        # LAPACK's wrapper needs two unknowns or more, so an unlinked one is added at the end.
        diagonal, links = np.append(2 * halves[..., 0], 1.0), halves[..., 1].ravel()
        self._pivots, self._gains, failed = lapack.dpttrf(diagonal, links)
        if failed:
            raise np.linalg.LinAlgError("A chain's precision is not positive definite.")
        self.log_determinant = float(np.log(self._pivots).sum())
        # Backwards along the chain, variance[i] = 1 / pivot[i] + gain[i]**2 * variance[i + 1].
        bands = np.array([np.append(0.0, -(self._gains**2)), np.ones(len(diagonal))])
        variances = lapack.dtbtrs(bands, 1 / self._pivots)[0]
        with_next = -self._gains * variances[1:]
        self.inverse = np.column_stack([variances[:-1], with_next]).reshape(halves.shape)

    def solve(self, right: Array) -> Array:
        """Multiply the whole inverse by an array of shape (k, n, r)."""
        if not right.size:
            return right
        padded = np.zeros((len(self._pivots), right.shape[2]), order="F")
        padded[:-1] = right.reshape(-1, right.shape[2])
        solved = lapack.dpttrs(self._pivots, self._gains, padded, overwrite_b=True)[0]
        return np.ascontiguousarray(solved[:-1]).reshape(right.shape)

    def inverse_plus(self, left: Array, right: Array) -> Array:
        """Return the band of ``inverse + left @ right.T``, laid out like the halves."""
        result = self.inverse.copy()
        result[..., 0] += dot(left, right)
        result[:, :-1, 1] += dot(left[:, :-1], right[:, 1:])
        return result

    def entries(self, unknowns: Array) -> tuple[Array, Array, Array]:
        """Return the values, rows and columns of the inverse's band."""
        with_next, this, following = self.inverse[:, :-1, 1], unknowns[:, :-1], unknowns[:, 1:]
        return (
            np.hstack([self.inverse[..., 0], with_next, with_next]).ravel(),
            np.hstack([unknowns, this, following]).ravel(),
            np.hstack([unknowns, following, this]).ravel(),
        )


def pivot_of(halves: Array, is_chain: bool) -> DensePivot | ChainPivot:
    """Invert a batch in the way that suits it."""
    if is_chain:
        return ChainPivot(halves)
    return LargePivot(halves) if halves.shape[1] >= _LARGE else DensePivot(halves)
