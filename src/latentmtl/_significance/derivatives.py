"""The derivatives of a linear mixed model's likelihood in its variances.

The rows have the covariance V, which the change a moves by ``V_a``. C is the covariance of the
known loadings, and P is the inverse of V with their directions taken out.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._joint.evidence import JointEvidence
from latentmtl._joint.levels import Precision
from latentmtl._joint.means import BorderedSystem
from latentmtl._joint.system import Branch, JointSystem
from latentmtl._numerics.linalg import apply, dot, invert, outer, sandwich, square_root
from latentmtl._significance.directions import Directions
from latentmtl._typing import Array
from latentmtl._variational.known_loadings import LoadingsShifts
from latentmtl.likelihoods._numerical import gradient_and_curvature

_UNIT = 4.0
"""Differences are taken in amounts over this, which makes their steps clear of rounding error."""
_INSIDE = 1e-3
"""What is added to each variance, so that no such step makes one negative."""
_SOLVER_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Derivatives:
    """In N changes. Where the first axis has length 2, it holds the plain and the restricted."""

    traces: Array  # (2, N) tr(P V_a), and first the same with the inverse of V
    products: Array  # (2, N, N) tr(P V_a P V_b), likewise
    residual: float  # y'P y
    squares: Array  # (N,) y'P V_a P y
    crossed: Array  # (N, N) y'P V_a P V_b P y
    covariance: Array  # (P, P) C
    slopes: Array  # (N, P, P) its derivatives
    # Minus its second derivatives, summed with the entries of a matrix of shape (N, N).
    bend: Callable[[Array], Array]

    def with_scale(self, n_rows: float) -> "Derivatives":
        """Add a last change that multiplies all of V, and so stands for that of the noise."""
        freedom = np.array([n_rows, max(n_rows - len(self.covariance), 0.0)])
        return Derivatives(
            np.column_stack([self.traces, freedom]),
            np.array(list(map(_bordered, self.products, self.traces, freedom))),
            self.residual,
            np.append(self.squares, self.residual),
            _bordered(self.crossed, self.squares, self.residual),
            self.covariance,
            np.concatenate([self.slopes, self.covariance[None]]),
            lambda shares: self.bend(shares[:-1, :-1]),
        )


def _bordered(matrix: Array, border: Array, corner: float) -> Array:
    return np.vstack([np.column_stack([matrix, border]), np.append(border, corner)])


def _factor(covariance: Array, varying: Array) -> Array:
    return np.eye(len(varying))[:, varying] @ square_root(covariance)


def _integrated(evidence: WeightEvidence, factor: Array, mean: Array) -> tuple[Array, Array, float]:
    """Return each task's information and score at its prior mean, and the sum of squares left."""
    curvature, extended = evidence.matrix[:, :-1, :-1], np.column_stack([mean, np.ones(len(mean))])
    psi = sandwich(invert(sandwich(curvature, factor) + np.eye(factor.shape[1]))[0], factor.T)
    pulled = apply(evidence.matrix, extended)
    own = apply(psi, pulled[:, :-1])
    left = float((dot(pulled, extended) - dot(own, pulled[:, :-1])).sum())
    return curvature - curvature @ psi @ curvature, apply(curvature, own) - pulled[:, :-1], left


@dataclass(frozen=True)
class TaskModel:
    """A linear mixed model with no effects."""

    evidence: WeightEvidence  # with a scale of one
    varying: Array  # (D,)
    known: Array  # (K, T)
    free: Array  # (D, T) the estimable loadings
    mean: Array  # (K, D) each task's prior mean

    def derivatives(self, directions: Sequence[Directions]) -> Derivatives:
        """Differentiate in closed form."""
        (own,), varying = directions, self.varying
        factor, changes = _factor(own.covariance, varying), own.changes
        information, score, residual = _integrated(self.evidence, factor, self.mean)
        information, score = information[:, varying][:, :, varying], score[:, varying]
        curvature = self.evidence.matrix[:, :-1, :-1]
        shifts = LoadingsShifts.of_tasks(curvature, factor, self.known, self.free)
        moved, flat = shifts.score[:, varying], changes.reshape(len(changes), -1)

        def paired(left: Array, right: Array) -> Array:
            """Sum ``tr(left A right B)`` over the tasks, for all changes A and B."""
            summed = np.tensordot(left, right, (0, 0)).transpose(1, 2, 0, 3)
            return flat @ summed.reshape(flat.shape[1], -1) @ flat.T

        slopes = np.tensordot(changes, np.tensordot(moved, moved, (0, 0)), ((1, 2), (0, 2)))
        pulls = np.tensordot(changes, np.tensordot(score, moved, (0, 0)), 2)
        traces, products = flat @ information.sum(0).ravel(), paired(information, information)
        lost = 2 * paired(information, moved @ moved.swapaxes(1, 2))
        lost -= np.tensordot(slopes, slopes, ((1, 2), (1, 2)))

        def bend(shares: Array) -> Array:
            twice = (flat.T @ shares @ flat).reshape(changes.shape[1:] * 2)
            pulled = np.tensordot(information, twice, ((1, 2), (1, 2))) @ moved
            total = np.tensordot(moved, pulled, ((0, 1), (0, 1)))
            total -= (slopes @ np.tensordot(shares, slopes, 1)).sum(0)
            return 2 * shifts.root @ total @ shifts.root.T

        return Derivatives(
            np.array([traces, traces - np.einsum("aii->a", slopes)]),
            np.array([products, products - lost]),
            residual,
            flat @ (score.T @ score).ravel(),
            paired(information, outer(score, score)) - pulls @ pulls.T,
            shifts.root @ shifts.root.T,
            shifts.root @ slopes @ shifts.root.T,
            bend,
        )


@dataclass(frozen=True)
class EffectsModel(TaskModel):
    """A linear mixed model with effects. The correlation along a chain is taken as known."""

    joint: JointEvidence  # with a scale of one
    priors: list[Precision]
    coefficients: Array  # flat
    budget: float

    def derivatives(self, directions: Sequence[Directions]) -> Derivatives:
        """Differentiate by differences, since the traces would need the whole inverse of V."""
        edges = np.cumsum([0, *map(len, directions)])
        inside = _INSIDE * np.concatenate([each.is_variance for each in directions])

        def figures(point: Array) -> Array:
            amounts = (inside[a:b] + _UNIT * point[a:b] for a, b in pairwise(edges))
            return self._figures(directions, list(amounts))

        size, count = len(inside), int(self.free.sum())
        found = np.array(gradient_and_curvature(figures, np.zeros(size)))
        first, second = found[:size].T / _UNIT, found[size:].T.reshape(-1, size, size) / _UNIT**2
        here = figures(np.zeros(size))
        return Derivatives(
            first[:2],
            second[:2],
            float(here[2]),
            -first[2],
            -0.5 * second[2],
            here[3:].reshape(count, count),
            first[3:].T.reshape(size, count, count),
            lambda shares: np.tensordot(second[3:], shares, 2).reshape(count, count),
        )

    def _figures(self, directions: Sequence[Directions], amounts: list[Array]) -> Array:
        """Return the log-determinant of V, that less the one of C, ``y'P y`` and the flat C."""
        factor = _factor(directions[0].moved(amounts[0]), self.varying)
        priors = list(map(_changed, self.priors, directions[1:], amounts[1:]))
        branch, count = Branch(self.joint, factor, np.ones(len(self.known))), int(self.free.sum())
        system = JointSystem([branch], priors, self.budget)
        bordered = BorderedSystem(system, self.known, self.free, np.zeros((count, count)))
        flat, step = bordered.optimum(
            [self.mean], self.coefficients, np.zeros(count), _SOLVER_TOLERANCE
        )
        change, coefficients = np.zeros(self.free.shape), self.joint.layout.by_block(flat)
        change[self.free] = step
        mean = self.mean + self.known @ change.T
        residual = _integrated(self.joint.given(coefficients), factor, mean)[2]
        residual += sum(np.vdot(b, p.times(b)) for p, b in zip(priors, coefficients, strict=True))
        covariance = bordered.loadings_error()[0]
        plain = system.factorisation.log_determinant - sum(each.log_determinant for each in priors)
        restricted = plain - np.linalg.slogdet(covariance)[1]
        return np.r_[plain, restricted, residual, covariance.ravel()]


def _changed(prior: Precision, directions: Directions, amounts: Array) -> Precision:
    """Return a block's precision after a change in the covariance of each level."""
    inverse, count = np.linalg.inv(directions.moved(amounts)), len(prior.own)
    if not len(prior.link):
        own = np.broadcast_to(inverse, prior.own.shape)
        return Precision(own, prior.link, count * np.linalg.slogdet(inverse)[1])
    ratio = (inverse @ directions.covariance).item()
    log_determinant = prior.log_determinant + count * np.log(ratio)
    return Precision(ratio * prior.own, ratio * prior.link, log_determinant)
