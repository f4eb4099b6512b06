"""Where wide observations lie, and the kernels between the rows of each task."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse

from latentmtl._numerics.batches import Batch, batches
from latentmtl._numerics.linalg import dense
from latentmtl._numerics.threads import BLOCK_SIZE, blocks
from latentmtl._rows.scaling import Scaling
from latentmtl._typing import Array, Matrix


def scale_columns(X: Matrix, factors: Array) -> Matrix:
    """Multiply each column by a number, keeping a sparse matrix sparse."""
    if not sparse.issparse(X):
        return X * factors
    return sparse.csr_array((X.data * factors[X.indices], X.indices, X.indptr), shape=X.shape)


@dataclass(frozen=True, eq=False)
class WideRows:
    """Observations, each one a row of X in one task. Tasks may share rows, which are not copied."""

    X: Matrix
    scaling: Scaling
    row: Array
    task: Array
    n_tasks: int
    _cache: dict[object, object] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def batches(self) -> list[Batch]:
        """The observations of each task, in rectangles."""
        return list(batches(self.task, self.n_tasks, 0, has_kernels=True))

    @cached_property
    def _by_row(self) -> Matrix:
        return _indicator(self.row, self.X.shape[0])

    @cached_property
    def _by_task(self) -> Matrix:
        return _indicator(self.task, self.n_tasks)

    @cached_property
    def _shares_rows(self) -> bool:
        """Whether one Gram matrix of all rows is about as small as those of all tasks."""
        own = (np.bincount(self.task, minlength=1) ** 2).sum()
        return bool(self.X.shape[0] ** 2 <= max(4 * own, BLOCK_SIZE))

    def project(self, weights: Array) -> Array:
        """Return each observation's row of the design times a matrix."""
        return self.scaling.project(self.X, weights)[self.row]

    def transpose_times(self, values: Array) -> Array:
        """Sum each observation's row of the design times its values, of shape (D, n_values)."""
        return self.scaling.transpose_times(self.X, self._by_row @ values)

    def transpose_by_task(self, values: Array) -> Array:
        """Sum the design's rows times their values within each task, of shape (K, D)."""
        shape = (self.X.shape[0], self.n_tasks)
        return self.scaling.transpose_times(
            self.X, sparse.csr_array((values, (self.row, self.task)), shape)
        ).T

    def sum_by_task(self, values: Array) -> Array:
        """Sum values, which have observations on their first axis, within each task."""
        flat = values.reshape(len(values), int(np.prod(values.shape[1:])))
        return (self._by_task @ flat).reshape(self.n_tasks, *values.shape[1:])

    def multiply(self, matrices: list[Array], values: Array) -> Array:
        """Multiply values, of shape (n_observations, n_values), by their task's own matrix."""
        result = np.empty_like(values)
        for batch, matrix in zip(self.batches, matrices, strict=True):
            gathered = values[batch.index]
            if batch.filled is not None:
                gathered *= batch.filled[..., None]
            batch.store(result, matrix @ gathered)
        return result

    def curvature_times(self, matrices: list[Array], second: Array, step: Array) -> Array:
        """Sum ``design' matrix design step second`` over tasks, each with its own two matrices."""
        return self.transpose_mixed(self.multiply(matrices, self.project(step)), second)

    def transpose_mixed(self, values: Array, second: Array) -> Array:
        """Multiply the values in place by their task's matrix, then do ``transpose_times``."""
        for batch in self.batches:
            batch.store(values, values[batch.index] @ second[batch.tasks])
        return self.transpose_times(values)

    def designs(self) -> list[Array]:
        """Return each batch's rows of the design, of shape (k, n, D), with zeros as padding."""
        if "designs" not in self._cache:
            self._cache["designs"] = [
                self.scaling.design(self.X[self.row[batch.index.ravel()]]).reshape(
                    *batch.index.shape, -1
                )
                * (1.0 if batch.filled is None else batch.filled[..., None])
                for batch in self.batches
            ]
        return self._cache["designs"]  # type: ignore[return-value]

    def kernels(self, variances: Array) -> list[Array]:
        """Return ``design Psi design'`` for each batch, given Psi's diagonal."""
        level = variances[0] if self.scaling.intercept else 0.0
        slopes = variances[int(self.scaling.intercept) :]
        largest = slopes.max(initial=0.0)
        if ((slopes == largest) | (slopes == 0)).all():
            return [level + largest * kernel for kernel in self.unit_kernels(slopes > 0)]
        return [level + kernel for kernel in self._slope_kernels(slopes)]

    def unit_kernels(self, columns: Array) -> list[Array]:
        """Return the Gram matrices over these columns, which a spherical Psi needs only once."""
        key = columns.tobytes()
        if key not in self._cache:
            self._cache[key] = self._slope_kernels(columns.astype(float))
        return self._cache[key]  # type: ignore[return-value]

    def _slope_kernels(self, variances: Array) -> list[Array]:
        metric = variances * self.scaling.factor**2
        scaled_origin = metric * self.scaling.origin
        # Centring is a correction of rank two, so X stays as it is.
        correction = self.X @ scaled_origin - 0.5 * (scaled_origin @ self.scaling.origin)
        if self._shares_rows:
            whole = dense(scale_columns(self.X, metric) @ self.X.T)
        result = []
        for batch in self.batches:
            rows = self.row[batch.index]
            if not self._shares_rows:
                gram = _grams(self.X, rows, metric)
            else:
                rows = rows[:1] if (rows == rows[0]).all() else rows
                gram = whole[rows[:, :, None], rows[:, None, :]]
            result.append(gram - correction[rows][:, :, None] - correction[rows][:, None, :])
        return result

    def quadratic_diagonal(self, matrices: list[Array]) -> Array:
        """Return the diagonal of ``design' matrix design``, summed over tasks."""
        n_rows, scaling = self.X.shape[0], self.scaling
        summed = sparse.csr_array((n_rows, n_rows))
        for batch, matrix in zip(self.batches, matrices, strict=True):
            rows = self.row[batch.index]
            left, right = np.broadcast_arrays(rows[:, :, None], rows[:, None, :])
            summed += sparse.csr_array(
                (matrix.ravel(), (left.ravel(), right.ravel())), summed.shape
            )
        return design_diagonal(self.X, scaling, summed.toarray() if self._shares_rows else summed)

    def take(self, index: Array) -> tuple["WideRows", Array]:
        """Select tasks, or -1 for an empty one. Also returns where their observations were."""
        position = np.full(self.n_tasks, -1)
        position[index[index >= 0]] = np.flatnonzero(index >= 0)
        kept = np.flatnonzero(position[self.task] >= 0)
        used, row = np.unique(self.row[kept], return_inverse=True)
        X = self.X if len(used) == self.X.shape[0] else self.X[used]
        return WideRows(X, self.scaling, row, position[self.task[kept]], len(index)), kept

    def joined(self, other: "WideRows") -> "WideRows":
        """Return these observations followed by another set for the same tasks."""
        if not len(other.row):
            return self
        if other not in self._cache:
            is_sparse = sparse.issparse(self.X) or sparse.issparse(other.X)
            parts = [sparse.csr_array(X) if is_sparse else X for X in (self.X, other.X)]
            self._cache[other] = WideRows(
                sparse.vstack(parts, format="csr") if is_sparse else np.vstack(parts),
                self.scaling,
                np.concatenate([self.row, other.row + self.X.shape[0]]),
                np.concatenate([self.task, other.task]),
                self.n_tasks,
            )
        return self._cache[other]  # type: ignore[return-value]


def design_diagonal(X: Matrix, scaling: Scaling, matrix: Matrix) -> Array:
    """Return the diagonal of ``design' matrix design`` for a symmetric matrix over the rows."""
    raw = np.zeros(X.shape[1])
    if sparse.issparse(X) and sparse.issparse(matrix):
        raw[:] = np.ravel(X.multiply(matrix @ X).sum(axis=0))
    elif sparse.issparse(X):
        columns = sparse.csr_array(X.T)
        used = np.flatnonzero(np.diff(columns.indptr))
        for block in blocks(len(used), X.shape[0] // 8):
            part = columns[used[block]]
            raw[used[block]] = np.ravel(part.multiply(part @ matrix).sum(axis=1))
    else:
        raw[:] = np.einsum("ij,ij->j", X, matrix @ X)
    totals = np.ravel(matrix.sum(axis=0))
    centred = raw - scaling.origin * (2 * (X.T @ totals) - scaling.origin * totals.sum())
    slopes = centred * scaling.factor**2
    return np.concatenate([[totals.sum()], slopes]) if scaling.intercept else slopes


def _indicator(codes: Array, size: int) -> Matrix:
    count = len(codes)
    return sparse.csr_array((np.ones(count), (codes, np.arange(count))), (size, count))


def _grams(X: Matrix, rows: Array, metric: Array) -> Array:
    """Return the Gram matrix of each set of rows."""
    count, size = rows.shape
    result = np.zeros((count, size, size))
    if not sparse.issparse(X):
        for block in blocks(count, size * X.shape[1]):
            chosen = X[rows[block]]
            result[block] = (chosen * metric) @ chosen.swapaxes(1, 2)
        return result
    # With a range of columns for each task, one sparse product is block diagonal.
    chosen = scale_columns(X[rows.ravel()], np.sqrt(metric)).tocoo()
    keys = chosen.row.astype(np.int64) // size * X.shape[1] + chosen.col
    columns = np.unique(keys, return_inverse=True)[1]
    apart = sparse.csr_array((chosen.data, (chosen.row, columns)), (rows.size, len(keys) + 1))
    product = (apart @ apart.T).tocoo()
    result.reshape(-1, size)[product.row, product.col % size] = product.data
    return result
