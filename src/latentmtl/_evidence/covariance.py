r"""The forms of Psi, each with its regularising prior and its closed-form update.

Psi is held as a root, L with ``Psi = L L'``, over the weights that vary. The regulariser is

    -pooling / 2 * logdet(Psi) - sum_g (pooling * size_g / 2 + lift) * log(tr_g(Psi^-1))
    - sum_j ridge_j * Psi_jj / 2,

where the groups g are the intercept and the slopes. The first two terms are an inverse Wishart
prior whose scale is learned for each group: ``pooling`` acts as that many extra tasks whose
weights vary equally and independently. ``lift`` keeps each scale off zero, as REML does.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from latentmtl._numerics.linalg import cholesky, lower_triangle, outer, packed_places, solve
from latentmtl._numerics.solvers import conjugate_gradients
from latentmtl._typing import Array

_POOLING = 6.0
_LIFT = 0.5
_MOST_RATIO = 4.0
"""By which a step of Fisher scoring may change a variance."""
_SOLVED_DIRECTLY, _SUMMED = 8, 16
"""The orders of a full Psi up to which its curvature is factored, and is formed at all."""


@dataclass(frozen=True)
class ExpandedStatistics:
    """The expected log-likelihood as a quadratic in L, for ``e = L u`` with q(u) held fixed."""

    count: float
    gradient: Array  # (V, V)
    scatter: Array  # (V, V) the weighted sum of E[u u']
    curvature: Any  # from ``CovarianceForm.curvature``

    def __add__(self, other: "ExpandedStatistics") -> "ExpandedStatistics":
        return ExpandedStatistics(
            self.count + other.count,
            self.gradient + other.gradient,
            self.scatter + other.scatter,
            self.curvature + other.curvature,
        )

    def update(self, form: "CovarianceForm", root: Array, conjugate_squares: Array) -> Array:
        """Take the M-step for Psi."""
        return form.expanded_update(root, self, conjugate_squares)


@dataclass(frozen=True)
class MarginalScores:
    """The marginal likelihood's squared gradient and its curvature in each weight, over tasks."""

    squared: Array  # (V,)
    information: Array  # (V,)

    def __add__(self, other: "MarginalScores") -> "MarginalScores":
        return MarginalScores(self.squared + other.squared, self.information + other.information)

    def update(self, form: "Diagonal", root: Array, conjugate_squares: Array) -> Array:
        """Take the M-step for Psi."""
        return form.majorised_update(root, self, conjugate_squares)


@dataclass(frozen=True)
class FisherScores:
    """The marginal likelihood's gradient and information in a relative change of each spread."""

    gradient: Array  # (V,)
    information: Array  # (V, V)

    def __add__(self, other: "FisherScores") -> "FisherScores":
        return FisherScores(self.gradient + other.gradient, self.information + other.information)

    def update(self, form: "Diagonal", root: Array, conjugate_squares: Array) -> Array:
        """Take the M-step for Psi."""
        return form.scoring_update(root, self, conjugate_squares)


@dataclass(frozen=True)
class CovarianceForm(ABC):
    """A family of matrices Psi, and the regulariser on it."""

    varying: Array  # (D,) which weights differ between tasks
    n_intercepts: int
    strength: float
    ridge: Array  # (V,)
    columns: Array  # (V,) a label for each, which the levels of a column share

    @cached_property
    def groups(self) -> Array:
        """The group of each varying weight."""
        is_slope = np.arange(len(self.ridge)) >= self.n_intercepts
        return is_slope.astype(np.intp) * bool(self.n_intercepts)

    @cached_property
    def shares(self) -> Array:
        """How much each weight counts in the regulariser."""
        return np.ones(len(self.ridge))

    @property
    @abstractmethod
    def pooling(self) -> float:
        """Number of extra tasks that the regulariser is worth."""

    @property
    @abstractmethod
    def n_parameters(self) -> int:
        """Number of free entries of Psi."""

    @abstractmethod
    def root(self, deviations: Array) -> Array:
        """Return a root of this form with about these standard deviations."""

    @abstractmethod
    def directions(self, root: Array) -> Array:
        """Return a change of the root for each free entry of Psi."""

    @abstractmethod
    def penalty(self, root: Array) -> float:
        """Return minus the regulariser."""

    @abstractmethod
    def curvature(self, entries: Array, moments: Array) -> Any:
        """Sum over tasks as much of the curvature in L as this form needs.

        The arguments have a column for each task. They are the packed lower triangles of its
        evidence among the varying weights, and of its weighted ``E[u u']``.
        """

    @abstractmethod
    def expanded_update(
        self, root: Array, expanded: ExpandedStatistics, conjugate_squares: Array
    ) -> Array:
        """Regress on u, then standardise u again: the M-step with parameter expansion.

        ``conjugate_squares`` is a sum of squares that the objective divides by each variance.
        """

    @cached_property
    def _of_groups(self) -> tuple[Array, Array]:
        """Each group's size, and twice the factor on its term in the regulariser."""
        sizes = np.bincount(self.groups, self.shares)
        return sizes, self.pooling * sizes + 2 * _LIFT * self.strength

    def _scale(self, precisions: Array) -> Array:
        """Return the inverse Wishart scale that touches the regulariser."""
        totals = np.bincount(self.groups, self.shares * precisions)
        return self.shares * (self._of_groups[1] / totals)[self.groups]

    def _groups_term(self, precisions: Array) -> float:
        """Return minus the regulariser's sum over the groups."""
        totals, (sizes, shape) = np.bincount(self.groups, self.shares * precisions), self._of_groups
        return 0.5 * float(shape @ np.log(totals / sizes))


def variances(root: Array, varying: Array) -> Array:
    """Return the diagonal of Psi over all weights."""
    result = np.zeros(len(varying))
    result[varying] = root**2 if root.ndim == 1 else (root**2).sum(1)
    return result


def factor(root: Array, varying: Array) -> Array:
    """Return L as a dense matrix with a row for every weight."""
    result = np.zeros((len(varying), len(root)))
    result[varying] = np.diag(root) if root.ndim == 1 else root
    return result


def _positive_root(ridge: Array | float, count: Array | float, scatter: Array) -> Array:
    """Solve ``ridge * x**2 + count * x = scatter``."""
    return 2 * scatter / (count + np.sqrt(count**2 + 4 * ridge * scatter) + 1e-300)


class Diagonal(CovarianceForm):
    """A variance for each column. The root is the vector of the weights' standard deviations."""

    @property
    def pooling(self) -> float:
        return _POOLING * self.strength

    @cached_property
    def ties(self) -> Array:
        """Weights with the same label share one variance."""
        return np.unique(self.columns, return_inverse=True)[1]

    @cached_property
    def shares(self) -> Array:
        return 1 / np.bincount(self.columns)[self.columns]

    @cached_property
    def _own_priors(self) -> tuple[Array, Array]:
        """Each weight's pooling and ridge. A column's levels together count as one weight."""
        return self.pooling * self.shares, self.ridge * self.shares

    @property
    def n_parameters(self) -> int:
        return int(self.ties.max(initial=-1)) + 1

    @cached_property
    def _members(self) -> Array:
        """Indicators of each weight's variance, of shape (V, n_parameters)."""
        return np.eye(self.n_parameters)[self.ties]

    @cached_property
    def _tie_sizes(self) -> Array:
        return np.bincount(self.ties)

    def _tie(self, values: Array) -> Array:
        """Average over the weights that share a variance."""
        if len(self._tie_sizes) == len(values):
            return values
        return (np.bincount(self.ties, values) / self._tie_sizes)[self.ties]

    def root(self, deviations: Array) -> Array:
        return np.sqrt(self._tie(deviations**2))

    def directions(self, root: Array) -> Array:
        return self._members.T * np.copysign(1.0, root)

    def penalty(self, root: Array) -> float:
        if not self.strength:
            return 0.0
        psi, (pooling, ridge) = root**2, self._own_priors
        shared = pooling @ np.log(psi) + ridge @ psi
        return 0.5 * float(shared) + self._groups_term(1 / psi)

    def curvature(self, entries: Array, moments: Array) -> Array:
        return np.einsum("pk,pk->p", entries, moments)

    def _of_prior(self, root: Array, conjugate_squares: Array) -> tuple[Any, Any, Any]:
        """Return the prior's inverse Wishart scale, and its gradient and curvature in the root."""
        if not self.strength:
            return 0.0, 0.0, 0.0
        psi, (pooling, ridge) = root**2, self._own_priors
        scale = self._scale(1 / psi) + conjugate_squares
        # The prior resists changes in the ratios of variances far more than a common change.
        resistance = (pooling + (scale - conjugate_squares) / psi) / root
        same = self.groups[:, None] == self.groups
        totals = np.bincount(self.groups, resistance * root)[self.groups]
        relief = np.maximum(1 - 4 * _LIFT * self.strength / totals, 0.0) / totals
        curvature = np.diag(resistance / root + ridge + 3 * conjugate_squares / psi**2)
        curvature -= same * ((resistance * relief)[:, None] * resistance)
        return scale, (scale / psi - pooling) / root - ridge * root, curvature

    def expanded_update(
        self, root: Array, expanded: ExpandedStatistics, conjugate_squares: Array
    ) -> Array:
        scale, gradient, curvature = self._of_prior(root, conjugate_squares)
        gradient = gradient + expanded.gradient.diagonal()
        curvature = curvature + expanded.curvature[packed_places(len(root))]
        members, (pooling, ridge) = self._members, self._own_priors
        moved = root + members @ solve(members.T @ curvature @ members, gradient @ members)
        scatter = self._tie(moved**2 * expanded.scatter.diagonal() + scale)
        psi = _positive_root(self._tie(ridge), expanded.count + pooling, scatter)
        return np.copysign(np.sqrt(psi), root if self.strength else moved)

    def scoring_update(self, root: Array, scores: FisherScores, conjugate_squares: Array) -> Array:
        """Take a step of Fisher scoring in the variances.

        EM is slow where each task says little of a weight, as short ones do, and this is not.
        """
        _, gradient, curvature = self._of_prior(root, conjugate_squares)
        members = self._members
        gradient = (scores.gradient + gradient * root) @ members
        curvature = members.T @ (scores.information + curvature * np.outer(root, root)) @ members
        # A variance changes by twice its spread's share. Those that pass a limit farthest stay at
        # it, and the others' step is found again, since it counted on their going on.
        change, is_free = np.zeros(len(gradient)), np.ones(len(gradient), bool)
        while is_free.any():
            rest = 2 * gradient - curvature @ (change * ~is_free)
            wanted = solve(curvature[is_free][:, is_free], rest[is_free])
            change[is_free] = np.clip(wanted, 1 / _MOST_RATIO - 1, _MOST_RATIO - 1)
            if not (beyond := np.abs(wanted - change[is_free])).max() > 0:
                break
            is_free[is_free] = beyond < 0.5 * beyond.max()
        return root * np.sqrt(1 + change[self.ties])

    def majorised_update(
        self, root: Array, scores: MarginalScores, conjugate_squares: Array
    ) -> Array:
        """Maximise the bound that replaces each log-determinant by its tangent.

        It needs no matrix over the weights, so it serves wide data.
        """
        psi = root**2
        above, below = scores.squared * psi**2, scores.information
        if self.strength:
            above = above + self._scale(1 / psi) + conjugate_squares
            below = below + self._own_priors[0] / psi + self._own_priors[1]
        return (np.maximum(self._tie(above), 0.0) / np.maximum(self._tie(below), 1e-300)) ** 0.25


class Spherical(Diagonal):
    """One variance for all slopes, and one for the intercept."""

    @property
    def pooling(self) -> float:
        return 0.0

    @cached_property
    def ties(self) -> Array:
        return self.groups


@cache
def _kronecker_places(order: int) -> Array:
    """Return where each entry of the curvature in L lies among the products of packed entries."""
    places, size = packed_places(order), order * (order + 1) // 2
    return (size * places[:, None, :, None] + places[:, None]).reshape(order**2, order**2)


class Full(CovarianceForm):
    """Any covariance matrix, singular ones included. The root is a square matrix."""

    @property
    def pooling(self) -> float:
        return (_POOLING + len(self.ridge)) * self.strength

    @property
    def n_parameters(self) -> int:
        return len(self.ridge) * (len(self.ridge) + 1) // 2

    def root(self, deviations: Array) -> Array:
        return np.diag(deviations)

    def directions(self, root: Array) -> Array:
        # Along the principal axes, the lower triangle reaches every Psi and rotates none.
        (left, _, right), (rows, columns) = np.linalg.svd(root), lower_triangle(len(root))
        return outer(left.T[rows], right[columns])

    def penalty(self, root: Array) -> float:
        if not self.strength:
            return 0.0
        precisions = (np.linalg.inv(root) ** 2).sum(0)
        shared = self.pooling * np.linalg.slogdet(root)[1] + 0.5 * self.ridge[0] * (root**2).sum()
        return float(shared) + self._groups_term(precisions)

    def curvature(self, entries: Array, moments: Array) -> Any:
        """Return the sums of all products or, if those are too many, a list of their factors."""
        return entries @ moments.T if len(self.ridge) <= _SUMMED else [(entries, moments)]

    def _step(
        self, expanded: ExpandedStatistics, gradient: Array, stiffness: Array, soft: Array
    ) -> Array:
        """Solve ``sum_k A_k step E[u u']_k + stiffness step - soft <soft, step> = gradient``."""
        order, places = len(gradient), packed_places(len(gradient))
        summed = expanded.curvature
        if order <= _SUMMED:
            matrix = summed.take(_kronecker_places(order), mode="clip")
            if order <= _SOLVED_DIRECTLY:
                if self.strength:
                    on_columns = stiffness[:, None, :, None] * np.eye(order)[:, None]
                    matrix += on_columns.reshape(matrix.shape) - np.outer(soft, soft)
                return solve(matrix, gradient.ravel()).reshape(order, order)
            typical = summed[:, places.diagonal()].sum(1)

            def of_tasks(step: Array) -> Array:
                return (matrix @ step.ravel()).reshape(order, order)
        else:
            entries, moments = (np.hstack(part) for part in zip(*summed, strict=True))
            typical = entries @ moments[places.diagonal()].sum(0)
            # With tasks on the last axis, the sum over them is two plain matrix products.
            a, uu = (part[places].reshape(order, -1) for part in (entries, moments))

            def of_tasks(step: Array) -> Array:
                moved = (step @ uu).reshape(order, order, -1)
                return a @ moved.swapaxes(0, 1).reshape(order, -1).T

        def curvature(step: Array) -> Array:
            return of_tasks(step) + stiffness @ step - soft * np.vdot(soft, step)

        # E[u u'] averages to the identity, which makes the summed evidence a close preconditioner.
        inverse = solve(typical[places] / order + stiffness, np.eye(order))
        return conjugate_gradients(curvature, gradient, inverse.__matmul__, 4, 1e-2)

    def expanded_update(
        self, root: Array, expanded: ExpandedStatistics, conjugate_squares: Array
    ) -> Array:
        if not self.strength:
            nothing = np.zeros(root.shape)
            moved = root + self._step(expanded, expanded.gradient, nothing, nothing)
            # A cluster with no tasks has no scatter, and keeps its Psi.
            spread = (expanded.scatter + 1e-12 * np.eye(len(root))) / (expanded.count + 1e-12)
            return moved @ cholesky(spread)
        gradient, ridge = expanded.gradient, self.ridge[0]
        inverse = np.linalg.inv(root)
        precision = inverse.T @ inverse
        scale = self._scale(precision.diagonal())
        gradient = gradient + (precision * scale) @ inverse.T - self.pooling * inverse.T
        gradient -= ridge * root
        stiffness = self.pooling * precision + (precision * scale) @ precision
        soft = stiffness @ root  # The prior hardly resists a change of the whole scale.
        total = np.vdot(soft, root)
        soft *= np.sqrt(max(1 - 8 * _LIFT * self.strength / total, 0.0) / total)
        stiffness += ridge * np.eye(len(root))
        moved = root + self._step(expanded, gradient, stiffness, soft)
        values, vectors = np.linalg.eigh(moved @ expanded.scatter @ moved.T + np.diag(scale))
        psi = _positive_root(ridge, expanded.count + self.pooling, np.maximum(values, 0.0))
        # Of all roots, the one closest to the last keeps the iterates smooth for extrapolation.
        left, _, right = np.linalg.svd(np.sqrt(psi)[:, None] * (vectors.T @ moved))
        return (vectors * np.sqrt(psi)) @ left @ right


FORMS: dict[str, type[CovarianceForm]] = {"spherical": Spherical, "diag": Diagonal, "full": Full}
