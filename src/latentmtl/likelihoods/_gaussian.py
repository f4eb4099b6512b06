"""Real targets with normal noise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import digamma, gammaln, ndtr, ndtri, polygamma, stdtr, stdtrit
from sklearn.metrics import r2_score

from latentmtl._checks import check_option
from latentmtl._evidence.interface import Evidence, Posterior, Table
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood, Predictor
from latentmtl.likelihoods._term import LikelihoodTerm, SufficientStatistics

_LOG_FLOOR = np.log(1e-9)
"""The smallest noise variance, relative to the variance of y."""
_SHORT_LOG_FLOOR = np.log(1e-5)
"""The same for rows so few that the weights can pass through them all. Repeated rows then drive
the noise to its floor, and at the usual one rounding would decide the fit."""
_LOG_SHAPES = (0.0, np.log(1e3))
"""The prior on a task's noise is worth from 2 to 2,000 rows."""
_FIRST_LOG_NOISE = np.log(0.5)
_LIFT = 1.0
"""The power of the noise variance in its prior, which keeps it off zero where Psi could do its
work, as on wide data."""


class GaussianLikelihood(Likelihood):
    """Normal noise around the linear predictor: regression.

    Parameters
    ----------
    noise : {"shared", "task"}, default="shared"
        One noise variance, or one for each task. The tasks' precisions then have a gamma prior
        whose level and strength are learned, so a task with few rows stays near the shared level.

    Attributes
    ----------
    noise_variance_ : float or ndarray of shape (n_tasks,)
        The noise variance, or each task's.
    shared_noise_variance_ : float
        The noise variance of a task with no rows.
    noise_strength_ : float
        How many rows the shared level is worth. Only with ``noise="task"``.
    """

    scale_free = True

    def __init__(self, noise: str = "shared") -> None:
        self.noise = noise

    @property
    def max_curvature(self) -> float | None:  # type: ignore[override]
        """One, at unit noise. Point estimation has no noise per task."""
        return 1.0 if self.noise == "shared" else None

    def check(self) -> None:
        """Refuse an unknown kind of noise."""
        check_option("noise", self.noise, ("shared", "task"))

    def expectation(self, y: Array, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        """Return minus half the expected squared error. The noise rescales it later."""
        residual = y - mean
        return -0.5 * (residual * residual + variance), residual, np.ones(residual.shape[-1:])

    def working_response(self, y: Array, offset: Array | None) -> Array:
        """Return y itself."""
        return y if offset is None else y - offset

    def _observe(
        self,
        table: Table,
        earlier: SufficientStatistics | None,
        strength: float = 0.0,
        is_short: bool = False,
    ) -> LikelihoodTerm:
        memory = SufficientStatistics((table.evidence(self.expectation),), table.counts)
        if earlier is not None:
            memory = earlier + memory
        lift = min(strength * _LIFT, memory.counts.sum() / 4)
        if self.noise == "task":
            return _TaskNoise(memory, lift)
        return _SharedNoise(memory, lift, _SHORT_LOG_FLOOR if strength and is_short else _LOG_FLOOR)

    def _recall(self, memory: SufficientStatistics, noise: Array) -> list[Evidence]:
        return [memory.evidence[0].rescaled(1 / noise[0], np.zeros(len(memory.counts)))]

    def _first_noise(self, memory: SufficientStatistics) -> Array:
        level, *shape = np.exp(memory.parameters)
        return np.array([level, 2 * shape[0] if shape else np.inf])

    def _describe(
        self, shared: Array, noise: Array, diagnostics: Array, scale: float
    ) -> tuple[dict[str, Any], str | None]:
        level = float(np.exp(shared[0]) * scale**2)
        attributes: dict[str, Any] = {"noise_variance_": level, "shared_noise_variance_": level}
        if self.noise == "task":
            attributes["noise_variance_"] = noise[0] * scale**2
            attributes["noise_strength_"] = float(2 * np.exp(shared[1]))
        return attributes, None

    def predictive_moments(self, predictor: Predictor) -> tuple[Array, Array]:
        """Add the noise to the predictor's variance."""
        mean, variance = predictor.moments()
        return mean, variance + predictor.noise[0]

    def quantile(self, predictor: Predictor, level: float) -> Array:
        """Invert the mixture's distribution function. Uncertain noise gives Student's tails."""
        noise, freedom = predictor.noise
        scale = np.sqrt(predictor.variance + noise)
        is_normal = self.noise == "shared"
        freedom = freedom * (scale**2 / noise) ** 2  # Satterthwaite's approximation.
        each = predictor.mean + scale * (ndtri(level) if is_normal else stdtrit(freedom, level))
        low, high = each.min(0), each.max(0)
        for _ in range(44 if len(each) > 1 else 0):
            middle = 0.5 * (low + high)
            z = (middle - predictor.mean) / scale
            below = predictor.average(ndtr(z) if is_normal else stdtr(freedom, z)) < level
            low, high = np.where(below, middle, low), np.where(below, high, middle)
        return 0.5 * (low + high)

    def score(self, y: Array, predicted: Array, weight: Array | None) -> float:
        """Return R squared."""
        return float(r2_score(y, predicted, sample_weight=weight))


@dataclass(frozen=True)
class _SharedNoise:
    """Sums of squares, formed once and rescaled. The state is the log noise variance."""

    sums: SufficientStatistics  # Its shared parameters, if it has any, are frozen.
    lift: float
    log_floor: float = _LOG_FLOOR

    is_local = False

    def start(self) -> Array:
        return self.sums.parameters if len(self.sums.parameters) else np.array([_FIRST_LOG_NOISE])

    def branched(self, state: Array, n_branches: int) -> Array:
        return state

    def evidence(self, state: Array) -> list[Evidence]:
        log_noise = max(state[0], self.log_floor)
        constant = -0.5 * self.sums.counts * (np.log(2 * np.pi) + log_noise)
        return [self.sums.evidence[0].rescaled(np.exp(-log_noise), constant)]

    def review(
        self, evidence: list[Evidence], posteriors: Callable[[], Sequence[Posterior]]
    ) -> tuple[float, list[Evidence]]:
        return 0.0, evidence

    def _squared_errors(
        self, state: Array, evidence: Any, posteriors: Sequence[Posterior]
    ) -> Array:
        expected = sum(own.regressors.responsibility * own.expected() for own in posteriors)
        return np.maximum(2 * (evidence.constant - expected), 0.0) * self.noise(state)[0]

    def update(
        self, state: Array, evidence: list[Evidence], posteriors: Callable[[], Sequence[Posterior]]
    ) -> Array:
        errors = self._squared_errors(state, evidence[0], posteriors())
        freedom = self.sums.counts.sum() - 2 * self.lift
        return np.log([max(errors.sum() / freedom, np.exp(self.log_floor))])

    def penalty(self, state: Array) -> float:
        return -self.lift * max(float(state[0]), self.log_floor)

    def noise(self, state: Array) -> Array:
        variance = np.exp(max(state[0], self.log_floor))
        return np.repeat([[variance], [np.inf]], len(self.sums.counts), 1)

    def memory(self, state: Array) -> SufficientStatistics:
        return SufficientStatistics(
            self.sums.evidence, self.sums.counts, np.maximum(state, self.log_floor)
        )


class _TaskNoise(_SharedNoise):
    """Precisions with a Gamma(shape, shape * level) prior, and a gamma posterior for each task.

    The state holds the logarithms of the level, the shape and each task's ``1 / E[precision]``.
    """

    is_local = True

    def start(self) -> Array:
        shared = (
            self.sums.parameters if len(self.sums.parameters) else np.array([_FIRST_LOG_NOISE, 2.0])
        )
        return np.concatenate([shared, np.full(len(self.sums.counts), shared[0])])

    @staticmethod
    def _shared(state: Array) -> Array:
        return np.array([max(state[0], _LOG_FLOOR), np.clip(state[1], *_LOG_SHAPES)])

    def noise(self, state: Array) -> Array:
        freedom = 2 * np.exp(self._shared(state)[1]) + self.sums.counts
        return np.stack([np.exp(np.maximum(state[2:], _LOG_FLOOR)), freedom])

    def evidence(self, state: Array) -> list[Evidence]:
        (level, shape), half = np.exp(self._shared(state)), 0.5 * self.sums.counts
        noise, own = self.noise(state)[0], shape + half
        # E[log precision] cancels between the likelihood and the divergence from the prior.
        constant = gammaln(own) - gammaln(shape) + shape * np.log(shape * level)
        constant += own * (1 - np.log(own * noise)) - shape * level / noise
        return [self.sums.evidence[0].rescaled(1 / noise, constant - half * np.log(2 * np.pi))]

    def update(
        self, state: Array, evidence: list[Evidence], posteriors: Callable[[], Sequence[Posterior]]
    ) -> Array:
        errors = 0.5 * self._squared_errors(state, evidence[0], posteriors())
        half, shared = 0.5 * self.sums.counts, self._shared(state)
        if not len(self.sums.parameters):
            shared = _update_noise_prior(shared, half, errors, self.lift)
        level, shape = np.exp(shared)
        own = np.log((shape * level + errors) / (shape + half))
        return np.concatenate([shared, np.maximum(own, _LOG_FLOOR)])

    def memory(self, state: Array) -> SufficientStatistics:
        return SufficientStatistics(self.sums.evidence, self.sums.counts, self._shared(state))


def _update_noise_prior(
    shared: Array, half_counts: Array, half_errors: Array, lift: float
) -> Array:
    """Raise the bound with the precisions integrated out, by guarded steps in level and shape."""

    def bound(point: Array) -> float:
        level, shape = np.exp(point)
        rate, own = shape * level, shape + half_counts
        terms = gammaln(own) - gammaln(shape) + shape * np.log(rate)
        return float((terms - own * np.log(rate + half_errors)).sum() + lift * point[0])

    for axis, limits in enumerate([(_LOG_FLOOR, np.inf), _LOG_SHAPES]):
        level, shape = np.exp(shared)
        own = shape + half_counts
        share = shape * level / (shape * level + half_errors)
        slope, bend = (shape - own * share).sum(), (own * share * (1 - share)).sum()
        if axis == 0:
            slope += lift
        else:
            direct = shape * (digamma(own) - digamma(shape) + np.log(share)).sum()
            bend -= direct + 2 * shape * (1 - share).sum()
            bend -= shape**2 * (polygamma(1, own) - polygamma(1, shape)).sum()
            slope += direct
        step = np.clip(slope / max(bend, abs(slope), 1e-12), -1.0, 1.0)
        before, tried = bound(shared), shared.copy()
        for length in 0.5 ** np.arange(6):
            tried[axis] = np.clip(shared[axis] + length * step, *limits)
            if bound(tried) >= before:
                shared = tried
                break
    return shared
