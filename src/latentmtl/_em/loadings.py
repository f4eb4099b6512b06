"""The M-step for the loadings ``W = [mean, task features, slopes between tasks, mixing]``."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from latentmtl._evidence.interface import LoadingsBound
from latentmtl._numerics.linalg import solve
from latentmtl._numerics.solvers import conjugate_gradients
from latentmtl._solvers.sparse.means import Border
from latentmtl._typing import Array
from latentmtl.priors._base import Expansion

_CONJUGATE_STEPS = 15
_PROXIMAL_STEPS = 40


@dataclass(frozen=True)
class LoadingsPrior:
    """Which loadings are learned, and the normal and Laplace priors on them.

    Where rows or tasks are too few to determine the loadings, a fixed prior would let them
    interpolate. So some weights also get the conjugate prior, whose variance is that of a
    task's own deviation, with a strength from 0 to 1 that fades as the data grow.
    """

    may_vary: Array  # (D,) which weights task features move
    varying: Array  # (D,) which of those have a variance, and so a row in the mixing matrix
    fit_mean: bool
    n_known: int  # columns before the mixing matrix
    n_between: int  # the last of those, which act on the centres and move the intercept alone
    ridge: Array  # (D,) precision of the fixed normal prior
    conjugate: Array  # (D,) which weights have the conjugate prior
    conjugate_strengths: tuple[float, float]  # for the mean, and for each other column
    l1: float
    mean_precision: Array | None  # (D, D) a learned prior on the mean, in place of the ridge
    references: tuple[Sequence[int], Sequence[int]] = ((), ())  # rows and columns not learned
    has_mean: Array | None = None  # (D,) False where a formula holds a mean at zero

    def free(self, shape: tuple[int, ...]) -> Array:
        """Return the mask of the entries that are learned."""
        result = self.may_vary[:, None].repeat(shape[1], axis=1)
        result[:, 0] = True if self.fit_mean else ~self.may_vary
        if self.has_mean is not None:
            result[:, 0] = self.has_mean
        result[1:, self.n_known - self.n_between : self.n_known] = False
        result[:, self.n_known :] = self.varying[:, None]
        rows, columns = self.references
        if rows or columns:
            result[list(rows), : self.n_known if self.l1 else None] = False
            result[:, list(columns)] = False
        return result

    def _strengths(self, width: int) -> Array:
        return np.array(self.conjugate_strengths[:1] + self.conjugate_strengths[1:] * (width - 1))

    @cached_property
    def _conjugate_places(self) -> tuple[Array, Array]:
        """Where the weights with the conjugate prior lie among all, and among those that vary."""
        return self.conjugate.nonzero()[0], self.conjugate[self.varying].nonzero()[0]

    def precision(self, loadings: Array, roots: Array) -> Array:
        """Return the normal prior's precision for each entry."""
        result = self.ridge[:, None].repeat(loadings.shape[1], axis=1)
        if self.mean_precision is not None:
            result[:, 0] = 0.0
        places, among_varying = self._conjugate_places
        if len(places) and any(self.conjugate_strengths[: loadings.shape[1]]):
            squares = roots.take(among_varying, 1) ** 2
            inverses = 1 / (squares if roots.ndim == 2 else squares.sum(2))
            mean = inverses[0] if len(roots) == 1 else inverses.mean(0)
            result[places] += mean[:, None] * self._strengths(loadings.shape[1])
        return result

    def _times(self, precision: Array, values: Array) -> Array:
        """Multiply by the whole precision matrix of the normal prior."""
        result = precision * values
        if self.mean_precision is not None:
            result[:, 0] += self.mean_precision @ values[:, 0]
        return result

    def gradient(self, loadings: Array, roots: Array) -> Array:
        """Return the gradient of the normal prior's log-density."""
        return -self._times(self.precision(loadings, roots), loadings)

    def matrix(self, loadings: Array, roots: Array) -> Array:
        """Return the normal prior's precision matrix over the flattened loadings."""
        return self._matrix(self.precision(loadings, roots))

    def _matrix(self, precision: Array) -> Array:
        result, width = np.diag(precision.ravel()), precision.shape[1]
        if self.mean_precision is not None:
            result[::width, ::width] += self.mean_precision
        return result

    def on_known(self, loadings: Array, roots: Array) -> Border:
        """Return the free loadings on the known regressors, and the normal prior on those."""
        free = self.free(loadings.shape)
        free[:, self.n_known :] = False
        precision = self.precision(loadings, roots)
        gradient = -self._times(precision, loadings)[free]
        return Border(free[:, : self.n_known], gradient, _among(self._matrix(precision), free))

    def conjugate_squares(self, loadings: Array, n_roots: int) -> Array:
        """Return the sums of squares that this prior divides by each variance in Psi."""
        squares = loadings**2 @ self._strengths(loadings.shape[1])
        return (self.conjugate * squares)[self.varying] / n_roots

    def penalty(self, loadings: Array, roots: Array) -> float:
        """Return minus the log prior."""
        if not (self.l1 or self.ridge[0]):
            return 0.0
        normal = -0.5 * np.vdot(self.gradient(loadings, roots), loadings)
        return float(normal + (self.l1 and self.l1 * np.abs(loadings[:, self.n_known :]).sum()))

    def updated(self, loadings: Array, roots: Array, bound: LoadingsBound) -> Array:
        """Maximise the bound plus the log prior: generalised least squares, or a lasso."""
        free, precision = self.free(loadings.shape), self.precision(loadings, roots)
        gradient = free * (bound.gradient - self._times(precision, loadings))
        has_lasso = self.l1 and loadings.shape[1] > self.n_known
        if bound.matrix is not None and not has_lasso:
            result = loadings.copy()
            matrix = _among(bound.matrix + self._matrix(precision), free)
            result[free] += solve(matrix, gradient[free])
            return result
        diagonal = np.maximum(bound.diagonal, 0.0) + precision + 1e-12
        if self.mean_precision is not None:
            diagonal[:, 0] += np.diag(self.mean_precision)

        def curvature(step: Array) -> Array:
            return free * (bound.curvature(step) + self._times(precision, step))

        if has_lasso:
            thresholds = self.l1 * (np.arange(loadings.shape[1]) >= self.n_known)
            return _lasso(loadings, gradient, curvature, diagonal, thresholds)
        return loadings + conjugate_gradients(
            curvature, gradient, lambda values: values / diagonal, _CONJUGATE_STEPS, 1e-4
        )

    def uncertainty(self, loadings: Array, roots: Array, bound: LoadingsBound) -> Array | None:
        """Return the loadings' covariance given Psi and s, of shape (D, T, D, T), if affordable."""
        if bound.matrix is None:
            return None
        free = self.free(loadings.shape)
        matrix = _among(bound.matrix + self.matrix(loadings, roots), free)
        result = np.zeros(bound.matrix.shape)
        result[np.ix_(free.ravel(), free.ravel())] = solve(matrix, np.eye(len(matrix)))
        return result.reshape(loadings.shape * 2)

    def expanded(self, loadings: Array, roots: Array, expansion: Expansion) -> tuple[Array, Array]:
        """Rescale and recentre s, by one Newton step of parameter expansion.

        With d the tasks' design, ``old s = T @ new s + Gamma d``. Returns the loadings that act on
        the new s, and T.
        """
        mixing = loadings[:, self.n_known :]
        size, first, last = mixing.shape[1], int(not self.fit_mean), len(expansion.score)
        precision = self.precision(loadings, roots)
        resistance, eye = (precision[:, self.n_known :] * mixing).T @ mixing, np.eye(size)
        result = loadings.copy()

        score = expansion.score[first:] - self._times(precision, loadings)[:, first:last].T @ mixing
        information = expansion.information[first * size :, first * size :].copy()
        for j, column in enumerate(precision.T[first:last]):
            own = slice(j * size, (j + 1) * size)
            information[own, own] += (mixing.T * column) @ mixing
        if self.mean_precision is not None:
            information[:size, :size] += mixing.T @ self.mean_precision @ mixing
        shift = solve(information, score.ravel()).reshape(score.shape)
        result[:, first:last] += mixing @ shift.T

        gradient = expansion.moment - expansion.count * eye - resistance
        curvature = 0.5 * (expansion.moment + expansion.moment.T) + expansion.count * eye
        curvature += 2 * resistance
        if self.l1:  # Only a rescaling keeps the zeros.
            l1_penalty = self.l1 * np.abs(mixing).sum(0)
            transform = eye + np.diag(
                (np.diag(gradient) - l1_penalty) / (np.diag(curvature) + 2 * l1_penalty)
            )
        else:
            transform = eye + solve(curvature, gradient)
        result[:, self.n_known :] = mixing @ transform
        return result, transform


def _among(matrix: Array, free: Array) -> Array:
    """Keep the rows and columns of the free loadings."""
    places = free.ravel().nonzero()[0]
    return matrix if len(places) == free.size else matrix.take(places, 0).take(places, 1)


def _lasso(
    start: Array, gradient: Array, curvature: Callable[[Array], Array], diagonal: Array, l1: Array
) -> Array:
    """Take accelerated proximal gradient steps, keeping only those that gain."""
    point = ahead = start
    curved = curved_ahead = np.zeros_like(start)  # The curvature times the distance from the start.
    best, stiffness, momentum = -(l1 * np.abs(start)).sum(), 1.0, 0
    for _ in range(_PROXIMAL_STEPS):
        target = ahead + (gradient - curved_ahead) / (stiffness * diagonal)
        tried = np.sign(target) * np.maximum(np.abs(target) - l1 / (stiffness * diagonal), 0.0)
        curved_tried = curvature(tried - start)
        value = np.vdot(gradient - 0.5 * curved_tried, tried - start) - (l1 * np.abs(tried)).sum()
        if value < best:
            stiffness *= 1.5 if momentum else 2.0
            ahead, curved_ahead, momentum = point, curved, 0
            continue
        momentum += 1
        carry = (momentum - 1) / (momentum + 2)
        ahead = tried + carry * (tried - point)
        curved_ahead = curved_tried + carry * (curved_tried - curved)
        point, curved, best = tried, curved_tried, value
    return point
