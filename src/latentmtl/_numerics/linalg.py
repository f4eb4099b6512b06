"""Linear algebra on stacks of small matrices, with tasks on the first axis."""

import numpy as np
from scipy.linalg import lapack

from latentmtl._numerics.compiled import kernels
from latentmtl._typing import Array

_LAPACK_FROM_ORDER = 33
_LAPACK_UP_TO_COUNT = 8


def transpose(matrices: Array) -> Array:
    """Return each matrix transposed, as a contiguous copy: BLAS is slow on small views."""
    return np.ascontiguousarray(matrices.swapaxes(-1, -2))


def times(matrices: Array, common: Array) -> Array:
    """Multiply each matrix by one common matrix on the right, in a single BLAS call."""
    count, height, inner = matrices.shape
    return (matrices.reshape(count * height, inner) @ common).reshape(
        count, height, common.shape[1]
    )


def sandwich(symmetric: Array, common: Array) -> Array:
    """Return ``common.T @ matrix @ common`` for each symmetric matrix."""
    return times(transpose(times(symmetric, common)), common)


def apply(matrices: Array, vectors: Array) -> Array:
    """Multiply each matrix by its own vector."""
    if vectors.shape[-1] == 1:
        return matrices[..., 0] * vectors
    return np.einsum("...ij,...j->...i", matrices, vectors)


def outer(left: Array, right: Array) -> Array:
    """Return the outer product of each pair of vectors."""
    return np.einsum("...i,...j->...ij", left, right)


def dot(left: Array, right: Array) -> Array:
    """Return the inner product of each pair of vectors."""
    return np.einsum("...i,...i->...", left, right)


def diagonal(matrices: Array) -> Array:
    """Return a writable view of each matrix's diagonal."""
    return np.einsum("...ii->...i", matrices)


def second_moments(mean: Array, covariance: Array, weight: Array) -> Array:
    """Return ``weight * (covariance + mean mean')`` for each task."""
    if fast := kernels():
        result = np.empty(covariance.shape)
        fast.second_moments(mean, covariance, np.ascontiguousarray(weight), result)
        return result
    result = outer(mean * weight[:, None], mean)
    result += covariance * (weight[0] if (weight == weight[0]).all() else weight[:, None, None])
    return result


def quadratic_forms(matrices: Array, points: Array) -> Array:
    """Return ``v' matrix v`` for each task, where v is its point followed by a one."""
    if fast := kernels():
        result = np.empty(len(points))
        fast.quadratic_forms(np.ascontiguousarray(matrices), points, result)
        return result
    extended = np.hstack([points, np.ones((len(points), 1))])
    return dot(apply(matrices, extended), extended)


def gram(matrices: Array, out: Array | None = None) -> Array:
    """Return ``matrix.T @ matrix`` for each matrix."""
    # Given one buffer twice, NumPy calls a BLAS routine that is slow on small matrices.
    return np.matmul(matrices.copy().swapaxes(1, 2), matrices, out=out)


def whitener(matrices: Array) -> tuple[Array, Array]:
    """Invert the Cholesky factor of each positive definite matrix.

    Returns lower triangular ``R`` with ``R.T @ R`` the inverse, and the log-determinants. A matrix
    that is not positive definite gives NaN, which the caller's guard on the objective rejects.
    """
    count, order = matrices.shape[:2]
    if order >= _LAPACK_FROM_ORDER or count <= _LAPACK_UP_TO_COUNT:
        result = np.empty(matrices.shape)
        for matrix, out in zip(matrices, result, strict=True):
            factor, failed = lapack.dpotrf(matrix.T, lower=False)
            out[:] = np.nan if failed else lapack.dtrtri(factor, overwrite_c=True)[0].T
    else:
        # Eliminate [M | I] row by row with tasks on the last axis, so every loop is a long one.
        work = np.zeros((order, 2 * order, count))
        work[:, :order] = matrices.transpose(1, 2, 0)
        for j in range(order):
            work[j, order + j] = 1.0
            row = work[j, j : order + j + 1]
            if j:
                row -= np.einsum("ik,ilk->lk", work[:j, j], work[:j, j : order + j + 1])
            row *= 1.0 / np.sqrt(row[0])
        result = np.ascontiguousarray(work[:, order:].transpose(2, 0, 1))
    return result, -2.0 * np.log(diagonal(result)) @ np.ones(order)


def invert(matrices: Array) -> tuple[Array, Array]:
    """Return the inverse and log-determinant of each positive definite matrix."""
    if not matrices.size:
        return matrices, np.zeros(len(matrices))
    root, log_determinant = whitener(matrices)
    return gram(root), log_determinant


def square_root(covariances: Array) -> Array:
    """Return ``R`` with ``R @ R.T`` equal to each covariance, which may be singular."""
    values, vectors = np.linalg.eigh(covariances)
    return vectors * np.sqrt(np.maximum(values, 0.0))[..., None, :]


def solve(curvature: Array, gradient: Array) -> Array:
    """Take a Newton step with a curvature that may be singular; flat directions stay put."""
    if not gradient.size:
        return gradient
    damped, sizes = curvature.copy(), np.abs(curvature.diagonal())
    damped.ravel()[:: len(damped) + 1] += 1e-10 * sizes + (1e-13 * sizes.max() + 1e-300)
    _, step, failed = lapack.dposv(damped, gradient)
    if not failed:
        return step
    if not np.isfinite(damped).all():
        return np.zeros_like(gradient)
    return np.linalg.pinv(damped, 1e-8, hermitian=True) @ gradient
