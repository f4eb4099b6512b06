"""Each task's marginal likelihood as a function of its scale, and the posterior of that scale.

A task's weights are normal about a centre with the covariance ``C F F'``, and its noise has the
variance N. Let ``F'X'XF`` have the eigenvalues l_j, and let the residuals about the centre have the
squares p_j along the matching directions, and the sum of squares r in all others. For n rows,

    -2 log p(y | N, C) = n log(2 pi N) + r / N + sum_j [log(1 + l_j C / N) + p_j / (N + l_j C)].

So one eigendecomposition serves every scale s. With ``t = log s^2``, ``N = noise * exp(t)`` and
``C = spread * exp(power * t)``.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from latentmtl._evidence.row_space import RowEvidence
from latentmtl._numerics.compiled import twin
from latentmtl._numerics.linalg import outer, sandwich, spectrum, times
from latentmtl._typing import Array

_NODES, _NODE_SHARES = hermegauss(9)
_LOG_WEIGHTS = np.log(_NODE_SHARES / np.sqrt(2 * np.pi)) + 0.5 * _NODES**2
_ROUNDING = 1e-12
"""The relative size below which an eigenvalue or a sum of squares is rounding error."""
_MOST_STEPS, _LONGEST_STEP, _SETTLED = 60, 2.0, 1e-4


class ScaleLaw(NamedTuple):
    """How N and C depend on t, which is normal about zero."""

    noise: float
    spread: float
    power: float
    deviation: float  # of t


class ScalePosterior(NamedTuple):
    """Each task's posterior over t."""

    mean: Array
    variance: Array
    log_evidence: Array  # with t integrated out, but for the term in 2 pi
    scores: Array  # (4, K) its slopes in the law: in the power, and in the logarithms of the rest


@dataclass(frozen=True)
class ScaleCurves:
    """The figures in that formula. Tasks are on the last axis."""

    counts: Array  # (K,) n
    residual: Array  # (K,) r
    values: Array  # (U, K) l
    squares: Array  # (U, K) p

    @classmethod
    def of(cls, evidence: Any, counts: Array, centre: Array, factor: Array) -> Self:
        """Decompose evidence at unit noise. For wide data, ``factor`` is the diagonal of F."""
        find = _in_row_space if isinstance(evidence, RowEvidence) else _in_weight_space
        values, squares, total, magnitude = find(evidence, centre, factor)
        residual = total - squares.sum(1)
        residual = np.where(residual > _ROUNDING * magnitude, residual, 0.0)
        return cls(counts, residual, values.T.copy(), squares.T.copy())

    @property
    def freedom(self) -> Array:
        """The degrees of freedom of r."""
        return np.maximum(self.counts - (self.values > 0).sum(0), 0.0)

    def take(self, tasks: slice) -> Self:
        """Select tasks."""
        return type(self)(*(part[..., tasks].copy() for part in vars(self).values()))

    def with_noise_if_exact(self, variance: float) -> Self:
        """Give residuals of this variance to the tasks that have none, such as constant ones.

        Their targets are rounded, and would otherwise prove a scale of zero.
        """
        residual = np.where(self.residual > 0, self.residual, variance * self.freedom)
        return replace(self, residual=residual)

    def _terms(self, law: ScaleLaw, t: Array) -> tuple[Array, Array, Array, Array]:
        """Return r / N and, for each direction, C l / N, the noise's share, and p standardised."""
        precision = np.exp(-t) / law.noise
        ratio = self.values * (law.spread * np.exp(law.power * t) * precision)
        share = 1 / (1 + ratio)
        return self.residual * precision, ratio, share, self.squares * precision * share

    def at(self, law: ScaleLaw, t: Array) -> tuple[Array, Array, Array]:
        """Return the log-likelihood, and its slopes in log N and in log C."""
        residual, ratio, share, squares = self._terms(law, t)
        total = residual + squares.sum(0)
        value = self.counts * (t + np.log(law.noise)) + np.log1p(ratio).sum(0) + total
        in_spread = (ratio * share * (squares - 1)).sum(0)
        return -0.5 * value, 0.5 * (total - self.counts - in_spread), 0.5 * in_spread

    def mode(self, law: ScaleLaw) -> tuple[Array, Array]:
        """Find the most probable t by Newton steps, and the average information there."""
        prior = law.deviation**-2
        t = np.log((self.residual / law.noise + 2 * prior) / (self.freedom + 2 * prior))
        longest, last = np.full(len(t), _LONGEST_STEP), np.zeros(len(t))
        for _ in range(_MOST_STEPS):
            residual, _, share, squares = self._terms(law, t)
            rate = law.power + (1 - law.power) * share  # of each direction's log variance in t
            slope = residual - self.counts + (rate * (squares - 1) + 1).sum(0)
            information = 0.5 * (residual + (rate * rate * squares).sum(0)) + prior
            step = (0.5 * slope - prior * t) / information
            longest = np.where(step * last < 0, 0.5 * np.abs(last), longest)  # It has overshot.
            last = np.clip(step, -longest, longest)
            # A task stops on its own, so that its result does not depend on the others.
            is_moving = np.abs(last) > _SETTLED
            t, longest = t + last * is_moving, longest * is_moving
            if not is_moving.any():
                break
        return t, information

    def posterior(self, law: ScaleLaw) -> ScalePosterior:
        """Integrate over t, by Gauss-Hermite quadrature about its mode."""
        found = np.empty((7, len(self.counts)))
        result = ScalePosterior(found[0], found[1], found[2], found[3:])
        scale_posteriors(*vars(self).values(), np.array(law), _NODES, _LOG_WEIGHTS, *result)
        return result


@twin(lambda counts: True)
def scale_posteriors(
    counts: Array,
    residual: Array,
    values: Array,
    squares: Array,
    numbers: Array,
    nodes: Array,
    log_weights: Array,
    mean: Array,
    variance: Array,
    log_evidence: Array,
    scores: Array,
) -> None:
    """Write a ``ScalePosterior``, given the fields of ``ScaleCurves`` and the law's numbers."""
    curves, law = ScaleCurves(counts, residual, values, squares), ScaleLaw(*numbers)
    mode, information = curves.mode(law)
    t = mode + nodes[:, None] / np.sqrt(information)
    value, in_noise, in_spread = np.swapaxes([curves.at(law, node) for node in t], 0, 1)
    standardised = (t / law.deviation) ** 2
    value += log_weights[:, None] - 0.5 * standardised
    shares = np.exp(value - value.max(0))
    total = shares.sum(0)
    shares /= total
    log_evidence[:] = value.max(0) + np.log(total / law.deviation) - 0.5 * np.log(information)
    mean[:] = (shares * t).sum(0)
    variance[:] = (shares * (t - mean) ** 2).sum(0)
    slopes = in_noise, in_spread, t * in_spread, standardised - 1
    scores[:] = [(shares * each).sum(0) for each in slopes]


def _is_real(values: Array) -> Array:
    return values > _ROUNDING * values.max(1, initial=0.0, keepdims=True) + 1e-100


def _in_weight_space(evidence: Any, centre: Array, factor: Array) -> tuple[Array, ...]:
    matrix, point = evidence.matrix, np.append(centre, 1.0)
    factor = np.diag(factor) if factor.ndim == 1 else factor
    factor = np.vstack([factor, np.zeros(factor.shape[1])])  # The last row of a matrix is y's.
    product = times(matrix, point[:, None])[:, :, 0]
    values, along = spectrum(sandwich(matrix, factor), product @ factor)
    is_real = _is_real(values)
    squares = np.divide(along, values, out=np.zeros_like(values), where=is_real)
    return values * is_real, squares, product @ point, np.einsum("kii,i->k", matrix, point**2)


def _in_row_space(evidence: RowEvidence, centre: Array, factor: Array) -> tuple[Array, ...]:
    rows, (curvature, shift, constant) = evidence.rows, evidence.quadratics
    fitted = rows.project(centre[:, None])[:, 0]
    residual = (shift - curvature * fitted) / np.sqrt(curvature)
    longest = max((batch.index.shape[1] for batch in rows.batches), default=0)
    values, squares = np.zeros((2, rows.n_tasks, longest))
    for batch, kernel in zip(rows.batches, rows.kernels(factor**2), strict=True):
        scale = np.sqrt(curvature[batch.index]) * (1 if batch.filled is None else batch.filled)
        own, along = spectrum(kernel * outer(scale, scale), residual[batch.index])
        is_real = _is_real(own)
        values[batch.tasks, : own.shape[1]] = own * is_real
        squares[batch.tasks, : own.shape[1]] = along * is_real
    total = rows.sum_by_task(residual**2 - 2 * constant - shift**2 / curvature)
    return values, squares, total, rows.sum_by_task(curvature * fitted**2 - 2 * constant)
