"""The change of units between the user's rows and the standardised ones inside."""

from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np
from scipy import sparse

from latentmtl._numerics.columns import deviation_sums
from latentmtl._numerics.threads import blocks, map_blocks
from latentmtl._typing import Array, Matrix


@dataclass(frozen=True)
class Moments:
    """Weighted means and variances of columns. They add up over parts of the rows."""

    count: float  # the sum of the sample weights
    mean: Array
    variance: Array

    @classmethod
    def of(cls, X: Matrix, sample_weight: Array | None) -> "Moments":
        """Summarise the columns of a dense or sparse matrix that has rows."""
        n_rows, n_columns = X.shape
        total = float(n_rows if sample_weight is None else sample_weight.sum())
        if sparse.issparse(X):
            share = np.ones(n_rows) if sample_weight is None else sample_weight
            mean = X.T @ share / total
            by_entry = np.repeat(share, np.diff(X.indptr))
            stored = np.bincount(X.indices, by_entry * (X.data - mean[X.indices]) ** 2, n_columns)
            is_full = np.bincount(X.indices, minlength=n_columns) == n_rows
            zeros = np.where(is_full, 0.0, total - np.bincount(X.indices, by_entry, n_columns))
            return cls(total, mean, (stored + np.maximum(zeros, 0.0) * mean**2) / total)

        # Measuring from the first row keeps the digits of shifted columns, and constants exact.
        def work(block: slice) -> Array:
            sums = np.empty((2, n_columns))
            deviation_sums(
                X[block], 1.0 if sample_weight is None else sample_weight[block], X[0], sums
            )
            return sums

        first, second = reduce(add, map_blocks(work, blocks(n_rows, n_columns // 4)))
        first /= total
        return cls(total, X[0] + first, np.maximum(second / total - first**2, 0.0))

    def __add__(self, other: "Moments") -> "Moments":
        share = other.count / (self.count + other.count)
        gap = other.mean - self.mean
        within = (1 - share) * self.variance + share * other.variance
        return Moments(
            self.count + other.count,
            self.mean + share * gap,
            within + share * (1 - share) * gap**2,
        )

    def repeated(self, copies: int) -> "Moments":
        """Describe each column so many times in a row."""
        return Moments(self.count, self.mean.repeat(copies), self.variance.repeat(copies))

    def standardise(self, centre: bool) -> tuple[Array, Array]:
        """Return each column's origin and spread about it, which is zero for a constant."""
        if not centre:
            return np.zeros_like(self.mean), np.sqrt(self.variance + self.mean**2)
        spread = np.sqrt(self.variance)
        return self.mean, np.where(spread > 1e-13 * np.abs(self.mean), spread, 0.0)


def reciprocal(spread: Array) -> Array:
    """Return ``1 / spread``, and zero for a constant column, which drops out of the model."""
    return np.divide(1.0, spread, out=np.zeros_like(spread), where=spread > 0)


@dataclass(frozen=True)
class Scaling:
    """The user's predictor is ``y_origin + y_scale * design @ weights + offset``.

    The design is ``(X - origin) * factor``, after a column of ones if there is an intercept. In
    the user's units the intercept always comes first, and is zero if there is none.
    """

    origin: Array
    factor: Array
    intercept: bool
    y_origin: float
    y_scale: float

    @property
    def n_weights(self) -> int:
        """Number of columns in the design."""
        return len(self.factor) + self.intercept

    def design(self, X: Matrix) -> Array:
        """Build the dense design for a block of rows."""
        result = np.ones((X.shape[0], self.n_weights))
        dense = X.toarray() if sparse.issparse(X) else X
        result[:, int(self.intercept) :] = (dense - self.origin) * self.factor
        return result

    def project(self, X: Matrix, weights: Array) -> Array:
        """Return ``design @ weights`` without building the design."""
        slopes = weights[int(self.intercept) :] * self.factor[:, None]
        return X @ slopes + (weights[0] - self.origin @ slopes if self.intercept else 0.0)

    def transpose_times(self, X: Matrix, values: Matrix) -> Array:
        """Return ``design.T @ values`` without building the design."""
        product = (values.T @ X).T  # BLAS is quicker with the thin matrix first.
        product = product.toarray() if sparse.issparse(product) else product
        totals = np.asarray(values.sum(axis=0)).reshape(1, -1)
        slopes = (product - self.origin[:, None] * totals) * self.factor[:, None]
        return np.vstack([totals, slopes]) if self.intercept else slopes

    def offset(self, offset: Array | None) -> Array | float:
        """Return what is added to ``design @ weights``, in standardised units."""
        return (self.y_origin + (0.0 if offset is None else offset)) / self.y_scale

    def directions(self, weights: Array) -> Array:
        """Express differences of weights, on the last axis, in the user's units."""
        if weights.size > self.n_weights**3:  # For many short rows, BLAS beats NumPy's own loops.
            return weights @ self.directions(np.eye(self.n_weights))
        result = np.zeros((*weights.shape[:-1], len(self.factor) + 1))
        np.multiply(
            weights[..., int(self.intercept) :], self.factor * self.y_scale, result[..., 1:]
        )
        if self.intercept:
            result[..., 0] = self.y_scale * weights[..., 0] - result[..., 1:] @ self.origin
        return result

    def converted(self, weights: Array, other: "Scaling") -> Array:
        """Express differences of weights in other units. A column that drops out gets none."""
        given = self.directions(weights)
        slopes = given[..., 1:] * reciprocal(other.factor * other.y_scale)
        level = (given[..., :1] + given[..., 1:] @ other.origin[:, None]) / other.y_scale
        return np.concatenate([level, slopes], axis=-1) if other.intercept else slopes

    def weights(self, weights: Array) -> Array:
        """Express weights, on the last axis, in the user's units."""
        result = self.directions(weights)
        result[..., 0] += self.y_origin
        return result

    def covariance(self, covariance: Array) -> Array:
        """Express covariance matrices in the user's units."""
        return self.directions(self.directions(covariance).swapaxes(-1, -2))

    def variances(self, covariance: Array) -> Array:
        """Return only the diagonals of :meth:`covariance`, for a stack of matrices."""
        change = self.directions(np.eye(self.n_weights))
        # Only the intercept draws on more than one weight.
        result = np.einsum("kii->ki", covariance) @ change**2
        pairs = np.outer(change[:, 0], change[:, 0]).ravel()
        result[:, 0] = covariance.reshape(-1, len(pairs)) @ pairs
        return result

    def independent_variances(self, variances: Array) -> Array:
        """Return the variances in the user's units of weights that are independent inside."""
        result = self.directions(np.sqrt(variances)) ** 2
        if self.intercept:
            result[..., 0] = self.y_scale**2 * variances[..., 0] + result[..., 1:] @ self.origin**2
        return result
