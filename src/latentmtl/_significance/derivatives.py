"""The derivatives of a linear mixed model's likelihood in its variances.

The rows have the covariance V, which the change a moves by ``V_a``. C is the covariance of the
known loadings, and P is the inverse of V with their directions taken out. Where an array's first
axis has length 2, it holds the figure of the plain likelihood and that of the restricted one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag

from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._numerics.linalg import (
    apply,
    cholesky,
    inverse_root,
    invert,
    outer,
    sandwich,
    square_root,
    times,
)
from latentmtl._significance.directions import Directions, moved_covariances
from latentmtl._solvers.sparse.means import Border, BorderedSystem, summed_information
from latentmtl._solvers.sparse.posterior import EffectUncertainty
from latentmtl._solvers.sparse.system import Branch, JointSystem
from latentmtl._typing import Array

_STEP = 5e-5
"""Of the differences. Twice this is added to each variance, so that covariances stay definite."""
_SOLVER_TOLERANCE = 1e-12


class Gradient(NamedTuple):
    """The parts of the deviance, and their first derivatives in N changes."""

    log_determinants: Array  # (2,) that of V, and that less the one of C
    residual: float  # y'P y
    covariance: Array  # (P, P) C
    traces: Array  # (2, N) tr(P V_a), and first the same with the inverse of V
    squares: Array  # (N,) y'P V_a P y
    slopes: Callable[[], Array]  # (N, P, P) the derivatives of C, which a profile does not need


class Curvature(NamedTuple):
    """Their second derivatives."""

    products: Array  # (2, N, N) tr(P V_a P V_b), and first the same with the inverse of V
    crossed: Array  # (N, N) y'P V_a P V_b P y
    of_covariance: Callable[[Array], Array]  # minus those of C, summed with weights (N, N)


def _gradient(
    log_determinant: float, residual: float, root: Array, sources: Sequence[tuple[Array, ...]]
) -> Gradient:
    """Sum over each source's levels, whose design is Z.

    A source gives its changes, the sum of ``Z'V⁻¹Z``, and two arrays of shape (L, W, 1 + P). Summed
    over levels, their products are those of ``Z'P y`` and ``Z'V⁻¹X root`` with themselves.
    """
    traces = np.concatenate([np.tensordot(changes, total) for changes, total, *_ in sources])
    diagonals = np.concatenate(
        [
            np.tensordot(changes, np.einsum("lvp,lwp->vwp", left, right))
            for changes, _, left, right in sources
        ]
    )

    def slopes() -> Array:
        parts = [
            np.tensordot(
                changes, np.tensordot(left[..., 1:], right[..., 1:], (0, 0)), ((1, 2), (0, 2))
            )
            for changes, _, left, right in sources
        ]
        return root @ np.concatenate(parts) @ root.T

    return Gradient(
        log_determinant - np.array([0.0, 2 * np.log(np.diag(root)).sum()]),
        residual,
        root @ root.T,
        np.array([traces, traces - diagonals[:, 1:].sum(1)]),
        diagonals[:, 0],
        cache(slopes),
    )


class _ResidualSums(NamedTuple):
    """Sums of products in each task, of its rows' residuals r about its prior mean.

    Z is the design of the varying weights.
    """

    score: Array  # (K, D) the whole design times r
    squares: float  # r'r, over all tasks
    information: Array  # (K, V, V) Z'Z

    @classmethod
    def of(cls, evidence: WeightEvidence, mean: Array, varying: Array) -> Self:
        extended, places = np.column_stack([mean, np.ones(len(mean))]), np.flatnonzero(varying)
        product = apply(evidence.matrix, extended)
        information = evidence.matrix[:, places[:, None], places]
        return cls(-product[:, :-1], float(np.vdot(product, extended)), information)

    def posterior(self, root: Array) -> tuple[Array, float]:
        """Return the covariance S of each task's own deviation, and the log-determinant of V.

        By Woodbury's identity, the inverse of V is ``I - Z S Z'``.
        """
        spread, log_determinant = invert(sandwich(self.information, root) + np.eye(len(root)))
        return sandwich(spread, root.T), float(log_determinant.sum())


@dataclass(frozen=True)
class TaskModel:
    """A linear mixed model with no effects."""

    evidence: WeightEvidence  # with a scale of one
    varying: Array  # (D,)
    known: Array  # (K, T)
    free: Array  # (D, T) the estimable loadings
    mean: Array  # (K, D) each task's prior mean

    @cached_property
    def _sums(self) -> tuple[_ResidualSums, Array, Array]:
        """What no variance changes: the residuals' sums, ``Z'[r, X]`` and ``[r, X]'[r, X]``."""
        matrix, (weight, regressor) = self.evidence.matrix, np.nonzero(self.free)
        own = _ResidualSums.of(self.evidence, self.mean, self.varying)
        with_design = matrix[:, np.flatnonzero(self.varying)[:, None], weight]
        with_design *= self.known[:, None, regressor]
        products = block_diag(
            own.squares, summed_information(matrix[:, :-1, :-1], self.known, self.free)
        )
        products[0, 1:] = products[1:, 0] = (own.score.T @ self.known)[self.free]
        return own, np.dstack([own.score[:, self.varying], with_design]), products

    def _by_task(self, own: Directions, amounts: Array) -> tuple[Gradient, Array, Array, Array]:
        """Return the gradient, the root of C, and the tasks' arrays that ``_gradient`` sums."""
        residuals, crossed, products = self._sums
        spread, log_determinant = residuals.posterior(square_root(own.moved(amounts)))
        # Put the inverse of V between the two sides of each sum.
        gain, information = spread @ crossed, residuals.information
        products = products - np.tensordot(crossed, gain, ((0, 1), (0, 1)))
        crossed = crossed - information @ gain
        information = information - information @ spread @ information
        # Step to the best loadings, in units of their errors.
        root = inverse_root(products[1:, 1:])
        step, moved = products[0, 1:] @ root, -times(crossed[..., 1:], root)
        scores = np.dstack([crossed[..., 0] + moved @ step, moved])
        source = own.changes, information.sum(0), scores, scores
        found = _gradient(log_determinant, products[0, 0] - step @ step, root, [source])
        return found, root, information, scores

    def gradient(self, directions: Sequence[Directions], amounts: Array) -> Gradient:
        """Evaluate it after so much of each change."""
        return self._by_task(directions[0], amounts)[0]

    def derivatives(self, directions: Sequence[Directions]) -> tuple[Gradient, Curvature]:
        """Differentiate twice at the fit, in closed form."""
        changes = directions[0].changes
        gradient, root, information, scores = self._by_task(directions[0], np.zeros(len(changes)))
        score, moved, size = scores[..., 0], scores[..., 1:], changes.shape[1] ** 2
        flat = changes.reshape(len(changes), size)

        def paired(left: Array, right: Array) -> Array:
            """Sum ``tr(left A right B)`` over the tasks, for all changes A and B."""
            summed = np.tensordot(left, right, (0, 0)).transpose(1, 2, 0, 3)
            return flat @ summed.reshape(size, size) @ flat.T

        inverse = np.linalg.inv(root)
        slopes = inverse @ gradient.slopes() @ inverse.T
        with_y = np.tensordot(changes, np.tensordot(score, moved, (0, 0)), 2)
        products = paired(information, information)
        lost = 2 * paired(information, moved @ moved.swapaxes(1, 2))
        lost -= np.tensordot(slopes, slopes, ((1, 2), (1, 2)))

        def of_covariance(weights: Array) -> Array:
            twice = (flat.T @ weights @ flat).reshape(changes.shape[1:] * 2)
            weighted = np.tensordot(information, twice, ((1, 2), (1, 2))) @ moved
            total = np.tensordot(moved, weighted, ((0, 1), (0, 1)))
            total -= (slopes @ np.tensordot(weights, slopes, 1)).sum(0)
            return 2 * root @ total @ root.T

        crossed = paired(information, outer(score, score)) - with_y @ with_y.T
        return gradient, Curvature(np.array([products, products - lost]), crossed, of_covariance)


@dataclass(frozen=True)
class EffectsModel(TaskModel):
    """A linear mixed model with effects. The correlation along a chain is taken as known."""

    joint: WeightEvidence  # with a scale of one
    parameters: Array  # of the blocks' priors
    coefficients: Array  # flat
    budget: float

    def gradient(self, directions: Sequence[Directions], amounts: Array) -> Gradient:
        """Evaluate it from one factorisation.

        Coefficients of prior precision Q and posterior covariance S have ``Z'V⁻¹Z = Q - Q S Q``,
        and Q times their mean is ``Z'P y``.
        """
        psi, *covariances = moved_covariances(directions, amounts)
        of_psi, layout, count = square_root(psi), self.joint.layout, int(self.free.sum())
        factor = np.eye(len(self.varying))[:, self.varying] @ of_psi
        blocks = zip(layout.with_parameters(self.parameters), covariances, strict=True)
        priors = [levels.precision(own, cholesky(each)) for (levels, own), each in blocks]
        branch = Branch(self.joint, factor, np.ones(len(self.known)))
        system = JointSystem([branch], priors, self.budget)
        bordered = BorderedSystem(system, self.known, Border.flat(self.free))
        flat, step = bordered.optimum([self.mean], self.coefficients, _SOLVER_TOLERANCE)
        change = np.zeros(self.free.shape)
        change[self.free] = step
        given = self.joint.given(layout.by_block(flat))
        residuals = _ResidualSums.of(given, self.mean + self.known @ change.T, self.varying)
        score = residuals.score[:, self.varying]
        own = apply(residuals.posterior(of_psi)[0], score)
        residual = residuals.squares - float(np.vdot(own, score))
        score = score - apply(residuals.information, own)
        information, response = bordered.loadings_information()
        root, found = inverse_root(information), system.covariances
        of_tasks, of_blocks = np.split(response @ root, [system.n_own])

        inverse = np.linalg.inv(of_psi)
        added = EffectUncertainty(branch, found.with_own[0], found.among).own_covariance
        explained = (np.eye(len(psi)) - branch.spread[0] - added).sum(0)
        moved = inverse.T @ of_tasks.reshape(len(score), len(psi), count)
        scores = np.dstack([score, moved])
        sources = [(directions[0].changes, inverse.T @ explained @ inverse, scores, scores)]
        for b, values in enumerate(layout.by_block(np.column_stack([flat, of_blocks]))):
            prior, for_copies = priors[b], layout.levels[b].for_all_copies
            inverse = for_copies(np.linalg.inv(covariances[b]))
            scores = np.dstack([prior.times(each) for each in np.moveaxis(values, 2, 0)])
            lagged = (prior.link @ (found.with_next[b] + found.with_next[b].swapaxes(1, 2))).sum(0)
            left = (prior.own @ found.levels[b]).sum(0) + lagged
            total = (len(values) * np.eye(len(inverse)) - left) @ inverse
            sources.append((for_copies(directions[1 + b].changes), total, scores, inverse @ values))
            residual += np.vdot(scores[..., 0], values[..., 0])
        of_priors = sum(each.log_determinant for each in priors)
        return _gradient(system.factorisation.log_determinant - of_priors, residual, root, sources)

    def derivatives(self, directions: Sequence[Directions]) -> tuple[Gradient, Curvature]:
        """Take differences of the gradient, as a closed form would need the whole inverse of V."""
        inside = 2 * _STEP * np.concatenate([each.is_variance for each in directions])
        here = self.gradient(directions, inside)
        beside = [self.gradient(directions, inside + step) for step in _STEP * np.eye(len(inside))]
        products = np.stack([here.traces - each.traces for each in beside], axis=1) / _STEP
        crossed = np.array([here.squares - each.squares for each in beside]) / (2 * _STEP)
        second = np.array([here.slopes() - each.slopes() for each in beside]) / _STEP
        return here, Curvature(
            0.5 * (products + products.swapaxes(1, 2)),
            0.5 * (crossed + crossed.T),
            lambda weights: np.tensordot(weights, second),
        )


def with_scale(first: Gradient, second: Curvature, n_rows: float) -> tuple[Gradient, Curvature]:
    """Add a last change that multiplies all of V, and so stands for that of the noise."""

    def bordered(matrix: Array, border: Array, corner: float) -> Array:
        result = block_diag(matrix, corner)
        result[-1, :-1] = result[:-1, -1] = border
        return result

    freedom = np.array([n_rows, max(n_rows - len(first.covariance), 0.0)])
    return first._replace(
        traces=np.column_stack([first.traces, freedom]),
        squares=np.append(first.squares, first.residual),
        slopes=lambda: np.concatenate([first.slopes(), first.covariance[None]]),
    ), Curvature(
        np.array(list(map(bordered, second.products, first.traces, freedom))),
        bordered(second.crossed, first.squares, first.residual),
        lambda weights: second.of_covariance(weights[:-1, :-1]),
    )
