"""Linear algebra on stacks of small matrices, with tasks on the first axis."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from latentmtl._numerics.compiled import are_small, fill_vectors, twin
from latentmtl._numerics.threads import blocks, run_blocks
from latentmtl._typing import Array, Matrix

_LAPACK_FROM_ORDER = 33
_LAPACK_UP_TO_COUNT = 8
COPIED_ENTRIES = 128**2
"""A matrix of this size takes longer to copy for one row than a loop takes to visit its task."""


def members(labels: Array) -> Iterator[tuple[int, Array]]:
    """Pair each distinct label with the places that have it."""
    order = np.argsort(labels, kind="stable")
    distinct, starts = np.unique(labels[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts)[1:], strict=True)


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
    result = np.empty((len(symmetric), common.shape[1], common.shape[1]))
    sandwiches(symmetric, common, result)
    return result


@twin(are_small)
def sandwiches(symmetric: Array, common: Array, out: Array) -> None:
    """Write what :func:`sandwich` returns."""
    count, size, width = len(symmetric), *common.shape
    crossed = transpose(times(symmetric, common)).reshape(count * width, size)
    np.matmul(crossed, common, out=out.reshape(count * width, width))


def apply(matrices: Array, vectors: Array) -> Array:
    """Multiply each matrix by its own vector."""
    if vectors.shape[-1] == 1:
        return matrices[..., 0] * vectors
    return np.einsum("...ij,...j->...i", matrices, vectors)


def outer(left: Array, right: Array) -> Array:
    """Return the outer product of each pair of vectors."""
    return np.einsum("...i,...j->...ij", left, right)


def squares_by_column(vectors: Array) -> Array:
    """Return each vector's outer product with itself, with the vectors on the last axis.

    That layout makes every loop a long one.
    """
    columns = np.ascontiguousarray(vectors.T)
    return columns[:, None] * columns


def dot(left: Array, right: Array) -> Array:
    """Return the inner product of each pair of vectors."""
    return np.einsum("...i,...i->...", left, right)


def diagonal(matrices: Array) -> Array:
    """Return a writable view of each matrix's diagonal."""
    return np.einsum("...ii->...i", matrices)


@cache
def lower_triangle(order: int) -> tuple[Array, Array]:
    """Return the rows and columns of the entries that a packed symmetric matrix holds."""
    rows, columns = np.tril_indices(order)
    return rows, columns


@cache
def packed_places(order: int) -> Array:
    """Return where each entry of a symmetric matrix lies in its packed lower triangle."""
    rows, columns = lower_triangle(order)
    result = np.empty((order, order), np.intp)
    result[rows, columns] = result[columns, rows] = np.arange(len(rows))
    return result


def packed(matrices: Array) -> Array:
    """Return the lower triangles, with a column for each matrix."""
    return matrices.transpose(1, 2, 0)[lower_triangle(matrices.shape[1])]


def quadratic_forms(matrices: Array, points: Array) -> Array:
    """Return ``v' matrix v`` for each task, where v is its point followed by a one."""
    extended = np.hstack([points, np.ones((len(points), 1))])
    return dot(apply(matrices, extended), extended)


def mirror(matrices: Array) -> Array:
    """Copy each lower triangle to the upper one, in place, which makes symmetry exact."""
    for i in range(1, matrices.shape[-1]):
        matrices[..., :i, i] = matrices[..., i, :i]
    return matrices


def gram(matrices: Array, out: Array | None = None) -> Array:
    """Return ``matrix.T @ matrix`` for each matrix."""
    # Given one buffer twice, NumPy calls a BLAS routine that is slow on small matrices.
    return np.matmul(matrices.copy().swapaxes(1, 2), matrices, out=out)


def whitener(matrices: Array) -> tuple[Array, Array]:
    """Invert the Cholesky factor of each positive definite matrix.

    Returns lower triangular ``R`` with ``R.T @ R`` the inverse, and the log-determinants. A matrix
    that is not positive definite gives NaN, which the caller's guard on the objective rejects.
    """
    result, log_determinant = np.empty(matrices.shape), np.empty(len(matrices))
    inverse_roots(matrices, result, log_determinant)
    return result, log_determinant


@twin(are_small)
def inverse_roots(matrices: Array, roots: Array, log_determinant: Array) -> None:
    """Write what :func:`whitener` returns."""
    count, order = matrices.shape[:2]
    if order >= _LAPACK_FROM_ORDER or (order and count <= _LAPACK_UP_TO_COUNT):
        for matrix, out in zip(matrices, roots, strict=True):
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
        roots[:] = work[:, order:].transpose(2, 0, 1)
    log_determinant[:] = -2.0 * np.log(diagonal(roots)) @ np.ones(order)


def invert(matrices: Array) -> tuple[Array, Array]:
    """Return the inverse and log-determinant of each positive definite matrix."""
    result, log_determinant = np.empty(matrices.shape), np.zeros(len(matrices))
    if matrices.size:
        run_blocks(
            lambda block: inverses(matrices[block], result[block], log_determinant[block]),
            blocks(len(matrices), matrices[0].size),
        )
    return result, log_determinant


@twin(are_small)
def inverses(matrices: Array, out: Array, log_determinant: Array) -> None:
    """Write what :func:`invert` returns."""
    root, log_determinant[:] = whitener(matrices)
    mirror(gram(root, out=out))


@twin(are_small)
def cholesky_roots(matrices: Array, out: Array) -> None:
    """Write lower Cholesky factors. An indefinite matrix gives NaN, or raises ``LinAlgError``."""
    out[:] = np.linalg.cholesky(matrices)


def spectrum(symmetric: Array, vectors: Array) -> tuple[Array, Array]:
    """Return each matrix's rising eigenvalues, and its vector's square along each eigenvector."""
    values, squares = np.empty((2, *vectors.shape))
    spectra(symmetric, vectors, values, squares)
    return values, squares


@twin(fill_vectors)
def spectra(symmetric: Array, vectors: Array, values: Array, squares: Array) -> None:
    """Write what :func:`spectrum` returns."""
    values[:], directions = np.linalg.eigh(symmetric)
    squares[:] = apply(directions.swapaxes(1, 2), vectors) ** 2


def cholesky(matrix: Array) -> Array:
    """Do as ``np.linalg.cholesky`` does for one matrix, with a tenth of the overhead."""
    factor, failed = lapack.dpotrf(matrix, lower=True)
    if failed:
        raise np.linalg.LinAlgError("Matrix is not positive definite")
    return factor


def square_root(covariances: Array) -> Array:
    """Return ``R`` with ``R @ R.T`` equal to each covariance, which may be singular."""
    values, vectors = np.linalg.eigh(covariances)
    return vectors * np.sqrt(np.maximum(values, 0.0))[..., None, :]


def solve(curvature: Array, gradient: Array) -> Array:
    """Take a Newton step with a curvature that may be singular; flat directions stay put."""
    if not gradient.size:
        return gradient
    damped = _damped(curvature)
    _, step, failed = lapack.dposv(damped, gradient)
    if not failed:
        return step
    if not np.isfinite(damped).all():
        return np.zeros_like(gradient)
    return np.linalg.pinv(damped, 1e-8, hermitian=True) @ gradient


def inverse_root(curvature: Array) -> Array:
    """Return ``R`` with ``R @ R.T`` the inverse that :func:`solve` applies."""
    if not curvature.size:
        return curvature
    factor, failed = lapack.dpotrf(_damped(curvature))
    if failed:
        return square_root(solve(curvature, np.eye(len(curvature))))
    return np.asarray(lapack.dtrtri(factor)[0])


def _damped(curvature: Array) -> Array:
    result, sizes = curvature.copy(), np.abs(curvature.diagonal())
    result.ravel()[:: len(result) + 1] += 1e-10 * sizes + (1e-13 * sizes.max() + 1e-300)
    return result


def dense(matrix: Matrix) -> Array:
    """Return a product, which is sparse if both its factors were, as an array."""
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)
