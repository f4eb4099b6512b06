"""The derivatives of a linear mixed model's likelihood in its variances.

The rows have the covariance V, which the change a moves by ``V_a``. C is the covariance of the
known loadings, and P is the inverse of V with their directions taken out. Where an array's first
axis has length 2, it holds the figure of the plain likelihood and that of the restricted one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._numerics.linalg import (
    apply,
    cholesky,
    dot,
    inverse_root,
    invert,
    outer,
    sandwich,
    square_root,
)
from latentmtl._significance.directions import Directions, moved_covariances
from latentmtl._solvers.loadings_error import LoadingsError
from latentmtl._solvers.sparse.means import Border, BorderedSystem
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
    slopes: Array  # (N, P, P) the derivatives of C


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
    products = np.concatenate(
        [
            np.tensordot(changes, np.tensordot(left, right, (0, 0)), ((1, 2), (0, 2)))
            for changes, _, left, right in sources
        ]
    )
    slopes = products[:, 1:, 1:]
    return Gradient(
        log_determinant - np.array([0.0, 2 * np.log(np.diag(root)).sum()]),
        residual,
        root @ root.T,
        np.array([traces, traces - np.einsum("aii->a", slopes)]),
        products[:, 0, 0],
        root @ slopes @ root.T,
    )


def _integrated(evidence: WeightEvidence, factor: Array, mean: Array) -> tuple[Array, ...]:
    """Integrate each task's own deviation out, about its prior mean.

    Return its information, its score, its sum of squares and its log-determinant.
    """
    curvature, extended = evidence.matrix[:, :-1, :-1], np.column_stack([mean, np.ones(len(mean))])
    spread, log_determinant = invert(sandwich(curvature, factor) + np.eye(factor.shape[1]))
    psi, pulled = sandwich(spread, factor.T), apply(evidence.matrix, extended)
    own = apply(psi, pulled[:, :-1])
    score = apply(curvature, own) - pulled[:, :-1]
    squares = dot(pulled, extended) - dot(own, pulled[:, :-1])
    return curvature - curvature @ psi @ curvature, score, squares, log_determinant


@dataclass(frozen=True)
class TaskModel:
    """A linear mixed model with no effects."""

    evidence: WeightEvidence  # with a scale of one
    varying: Array  # (D,)
    known: Array  # (K, T)
    free: Array  # (D, T) the estimable loadings
    mean: Array  # (K, D) each task's prior mean

    def _factor(self, covariance: Array) -> Array:
        return np.eye(len(self.varying))[:, self.varying] @ square_root(covariance)

    def _by_task(self, own: Directions, amounts: Array) -> tuple[Gradient, Array, Array, Array]:
        """Return the gradient, the root of C, and the tasks' arrays that ``_gradient`` sums."""
        factor, varying = self._factor(own.moved(amounts)), self.varying
        information, score, squares, log_determinant = _integrated(self.evidence, factor, self.mean)
        shifts = LoadingsError.of_tasks(self.evidence, factor, self.known, Border.flat(self.free))
        step = (score.T @ self.known)[self.free] @ shifts.root  # To the best loadings.
        scores = np.dstack([score + shifts.score @ step, shifts.score])[:, varying]
        information = information[:, varying][:, :, varying]
        source = own.changes, information.sum(0), scores, scores
        found = _gradient(log_determinant.sum(), squares.sum() - step @ step, shifts.root, [source])
        return found, shifts.root, information, scores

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
        slopes = inverse @ gradient.slopes @ inverse.T
        with_y = np.tensordot(changes, np.tensordot(score, moved, (0, 0)), 2)
        products = paired(information, information)
        lost = 2 * paired(information, moved @ moved.swapaxes(1, 2))
        lost -= np.tensordot(slopes, slopes, ((1, 2), (1, 2)))

        def of_covariance(weights: Array) -> Array:
            twice = (flat.T @ weights @ flat).reshape(changes.shape[1:] * 2)
            pulled = np.tensordot(information, twice, ((1, 2), (1, 2))) @ moved
            total = np.tensordot(moved, pulled, ((0, 1), (0, 1)))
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
        factor, layout, count = self._factor(psi), self.joint.layout, int(self.free.sum())
        blocks = zip(layout.with_parameters(self.parameters), covariances, strict=True)
        priors = [levels.precision(own, cholesky(each)) for (levels, own), each in blocks]
        branch = Branch(self.joint, factor, np.ones(len(self.known)))
        system = JointSystem([branch], priors, self.budget)
        bordered = BorderedSystem(system, self.known, Border.flat(self.free))
        flat, step = bordered.optimum([self.mean], self.coefficients, _SOLVER_TOLERANCE)
        change = np.zeros(self.free.shape)
        change[self.free] = step
        given = self.joint.given(layout.by_block(flat))
        _, score, squares, _ = _integrated(given, factor, self.mean + self.known @ change.T)
        information, response = bordered.loadings_information()
        root, found = inverse_root(information), system.covariances
        of_tasks, of_blocks = np.split(response @ root, [system.n_own])

        inverse = np.linalg.inv(factor[self.varying])
        added = EffectUncertainty(branch, found.with_own[0], found.among).own_covariance
        explained = (np.eye(len(psi)) - branch.spread[0] - added).sum(0)
        moved = inverse.T @ of_tasks.reshape(len(score), len(psi), count)
        scores = np.dstack([score[:, self.varying], moved])
        sources = [(directions[0].changes, inverse.T @ explained @ inverse, scores, scores)]
        residual = squares.sum()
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
        second = np.array([here.slopes - each.slopes for each in beside]) / _STEP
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
        slopes=np.concatenate([first.slopes, first.covariance[None]]),
    ), Curvature(
        np.array(list(map(bordered, second.products, first.traces, freedom))),
        bordered(second.crossed, first.squares, first.residual),
        lambda weights: second.of_covariance(weights[:-1, :-1]),
    )
