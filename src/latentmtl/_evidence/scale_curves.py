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
from latentmtl._numerics.linalg import apply, outer, sandwich
from latentmtl._typing import Array

_NODES, _NODE_SHARES = hermegauss(9)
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
    gradient: Array  # (4,) of its sum in the law: in the power, and in the logarithms of the rest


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
        return type(self)(*(part[..., tasks] for part in vars(self).values()))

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

    def _mode(self, law: ScaleLaw) -> tuple[Array, Array]:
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
        mode, information = self._mode(law)
        t = mode + _NODES[:, None] / np.sqrt(information)
        value, in_noise, in_spread = np.swapaxes([self.at(law, node) for node in t], 0, 1)
        standardised = (t / law.deviation) ** 2
        value += (np.log(_NODE_SHARES) + 0.5 * _NODES**2)[:, None] - 0.5 * standardised
        shares = np.exp(value - value.max(0))
        total = shares.sum(0)
        shares /= total
        log_evidence = value.max(0) + np.log(total / law.deviation)
        log_evidence -= 0.5 * np.log(2 * np.pi * information)
        slopes = in_noise, in_spread, t * in_spread, standardised - 1
        mean = (shares * t).sum(0)
        return ScalePosterior(
            mean,
            (shares * (t - mean) ** 2).sum(0),
            log_evidence,
            np.array([(shares * each).sum() for each in slopes]),
        )


def _is_real(values: Array) -> Array:
    return values > _ROUNDING * values.max(1, initial=0.0, keepdims=True) + 1e-100


def _in_weight_space(evidence: Any, centre: Array, factor: Array) -> tuple[Array, ...]:
    matrix, point = evidence.matrix, np.append(centre, 1.0)
    factor = np.diag(factor) if factor.ndim == 1 else factor
    values, vectors = np.linalg.eigh(sandwich(matrix[:, :-1, :-1], factor))
    product, is_real = matrix @ point, _is_real(values)
    along = apply(vectors.swapaxes(1, 2), product[:, :-1] @ factor)
    squares = np.divide(along**2, values, out=np.zeros_like(values), where=is_real)
    return values * is_real, squares, product @ point, np.einsum("kii,i->k", matrix, point**2)


def _in_row_space(evidence: RowEvidence, centre: Array, factor: Array) -> tuple[Array, ...]:
    rows, (curvature, shift, constant) = evidence.rows, evidence.quadratics
    fitted = rows.project(centre[:, None])[:, 0]
    residual = (shift - curvature * fitted) / np.sqrt(curvature)
    longest = max((batch.index.shape[1] for batch in rows.batches), default=0)
    values, squares = np.zeros((2, rows.n_tasks, longest))
    for batch, kernel in zip(rows.batches, rows.kernels(factor**2), strict=True):
        scale = np.sqrt(curvature[batch.index]) * (1 if batch.filled is None else batch.filled)
        own, vectors = np.linalg.eigh(kernel * outer(scale, scale))
        along, is_real = apply(vectors.swapaxes(1, 2), residual[batch.index]), _is_real(own)
        values[batch.tasks, : own.shape[1]] = own * is_real
        squares[batch.tasks, : own.shape[1]] = along**2 * is_real
    total = rows.sum_by_task(residual**2 - 2 * constant - shift**2 / curvature)
    return values, squares, total, rows.sum_by_task(curvature * fitted**2 - 2 * constant)
