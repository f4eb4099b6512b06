"""Features in the coordinates that the optimiser works in.

Every penalty but ``components_l1`` is unchanged by a rotation of the weights, so the columns are
turned to their principal axes where that is cheap. That makes a diagonal preconditioner accurate,
and for wide data it leaves one coordinate per row instead of one per feature.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from latentmtl._numerics.linalg import dense
from latentmtl._point.observations import Observations
from latentmtl._rows.rows import column_extremes
from latentmtl._typing import Array, Matrix

_MAX_ROTATED_COLUMNS = 200
_MAX_SPANNING_ROWS = 2000


@dataclass(frozen=True)
class Features:
    """The matrix ``[constant, (matrix - center) @ rotation]``, which is never formed.

    Attributes
    ----------
    matrix : ndarray or CSR matrix of shape (n_rows, n_columns)
    center : ndarray of shape (n_columns,)
    rotation : ndarray of shape (n_columns, n_columns) or None
    constant : float
        The intercept's column: 1, or 0 for no intercept.
    power : ndarray of shape (1 + n_columns,)
        The mean square of each working column.
    """

    matrix: Matrix
    center: Array
    rotation: Array | None
    constant: float
    power: Array

    @cached_property
    def transposed(self) -> Matrix:
        """A view of the matrix, which for a sparse one takes longer to make than to use."""
        return self.matrix.T

    def take(self, rows: Array) -> "Features":
        """Return some of the rows, in the same coordinates."""
        return replace(self, matrix=self.matrix[rows])

    def expand(self, weights: Array) -> tuple[Array, Array]:
        """Return the intercepts, and the weights of ``matrix``, for columns of working weights."""
        slopes = weights[1:] if self.rotation is None else self.rotation @ weights[1:]
        return self.constant * weights[0] - self.center @ slopes, slopes

    def contract(self, totals: Array, products: Array) -> Array:
        """Apply the transpose of `expand`."""
        if np.count_nonzero(self.center):
            products -= self.center[:, None] * totals
        if self.rotation is not None:
            products = self.rotation.T @ products
        return np.concatenate([self.constant * totals[None], products])


class LinearMap:
    """The linear map from one column of weights per task to one predictor per observation."""

    def __init__(self, features: Features, observations: Observations) -> None:
        self.features, self.observations = features, observations
        if not observations.gridded:
            # Each observation's row, moved to where its task's weights lie in the flattened array.
            own = sparse.csr_array(features.matrix[observations.row])
            task = np.repeat(observations.task, np.diff(own.indptr))
            self._scattered = sparse.csr_array(
                (own.data, own.indices.astype(np.intp) * observations.n_tasks + task, own.indptr),
                shape=(len(observations.row), own.shape[1] * observations.n_tasks),
            )
            self._gathered = self._scattered.T

    def predict(self, weights: Array) -> Array:
        """Return the linear predictors, for weights of shape (1 + n_columns, n_tasks)."""
        intercepts, slopes = self.features.expand(weights)
        if not self.observations.gridded:
            return self._scattered @ slopes.ravel() + intercepts[self.observations.task]
        slopes = slopes.astype(self.features.matrix.dtype, copy=False)
        return (self.features.matrix @ slopes + intercepts).ravel()[self.observations.position]

    def transpose(self, values: Array) -> Array:
        """Return each task's sum of its observations' features times ``values``."""
        observations = self.observations
        if observations.gridded:
            grid = np.bincount(
                observations.position, values, observations.n_rows * observations.n_tasks
            )
            grid = grid.reshape(observations.n_rows, observations.n_tasks)
            matrix = self.features.transposed
            products = matrix @ grid.astype(matrix.dtype, copy=False)
            return self.features.contract(grid.sum(0), products)
        products = (self._gathered @ values).reshape(-1, observations.n_tasks)
        return self.features.contract(
            np.bincount(observations.task, values, observations.n_tasks), products
        )


@dataclass(frozen=True)
class Coordinates:
    """The informative columns of X, and the way back to them from working weights.

    Attributes
    ----------
    index : ndarray of shape (n_columns,)
        Positions in X.
    removed : ndarray of shape (n_columns,)
        What was already subtracted from the columns in ``plain.matrix``.
    plain : Features
        The centred columns, not rotated.
    working : Features
    span : ndarray of shape (n_rows, rank) or None
        For wide data, each working coordinate as a combination of the rows.
    size : float
        The squared length of a typical centred row, which sets the scale of the penalties.
    """

    index: Array
    removed: Array
    plain: Features
    working: Features
    span: Array | None
    size: float

    def export(self, weights: Array, n_features: int) -> Array:
        """Turn columns of working weights into rows of user's weights, intercept first."""
        if self.span is None:
            intercepts, slopes = self.working.expand(weights)
        else:
            dual = self.span @ weights[1:]
            slopes = self.plain.matrix.T @ dual - np.outer(self.plain.center, dual.sum(0))
            intercepts = self.plain.constant * weights[0] - self.plain.center @ slopes
        result = np.zeros((weights.shape[1], 1 + n_features))
        result[:, 0] = intercepts - self.removed @ slopes
        result[:, 1 + self.index] = slopes.T
        return result


def choose_coordinates(
    X: Matrix, mask: Array, shares: Array, *, center: bool, intercept: bool, rotate: bool
) -> Coordinates:
    """Choose working coordinates for the columns in ``mask``, given each row's share of weight."""
    low, high = column_extremes(X)
    index = np.flatnonzero(mask & (high > low if center else (high != 0) | (low != 0)))
    matrix = X[:, index]
    removed, mean = np.zeros(len(index)), np.zeros(len(index))
    if center and not sparse.issparse(matrix):
        removed = shares @ matrix
        matrix = matrix - removed
    elif center:
        # Columns with no zeros can be centred at no cost, and only they can be far off centre.
        full = np.bincount(matrix.indices, minlength=len(index)) == matrix.shape[0]
        removed = np.where(full, shares @ matrix, 0)
        matrix.data -= removed[matrix.indices]
        mean = shares @ matrix
    power = np.maximum(shares @ (matrix * matrix) - mean**2, 0)
    # Capped, so that one column in large units does not set the penalty for all the others.
    size = float(np.minimum(power, 30 * np.median(power)).sum()) if len(index) else 0.0
    size = size or 1.0
    constant = float(intercept)
    plain = Features(matrix, mean, None, constant, np.r_[constant**2, power])

    working, span = plain, None
    if rotate and 0 < len(index) <= _MAX_ROTATED_COLUMNS:
        working = _principal_axes(plain, shares)
    elif rotate and len(shares) <= min(_MAX_SPANNING_ROWS, len(index)):
        working, span = _row_span(plain, shares)
    return Coordinates(index, removed, plain, working, span, size)


def _principal_axes(plain: Features, shares: Array) -> Features:
    moments = dense(plain.matrix.T @ (sparse.diags_array(shares) @ plain.matrix))
    power, rotation = linalg.eigh(moments - np.outer(plain.center, plain.center))
    return replace(plain, rotation=rotation, power=np.r_[plain.power[0], np.maximum(power, 0)])


def _row_span(plain: Features, shares: Array) -> tuple[Features, Array]:
    along_center = plain.matrix @ plain.center
    gram = dense(plain.matrix @ plain.matrix.T) + plain.center @ plain.center
    gram -= along_center + along_center[:, None]
    values, vectors = linalg.eigh(gram, overwrite_a=True, driver="evd")
    keep = values > values[-1] * np.finfo(float).eps * 10
    vectors, lengths = vectors[:, keep], np.sqrt(values[keep])
    scores = np.ascontiguousarray(vectors * lengths)
    power = np.r_[plain.power[0], shares @ scores**2]
    return Features(scores, np.zeros(keep.sum()), None, plain.constant, power), vectors / lengths
