"""The Gaussian likelihood's term in the bound: exact evidence, and the noise that scales it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import digamma, gammaln, polygamma

from latentmtl._evidence.interface import Evidence, Posterior, Table
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._standardised import StandardisedLikelihood
from latentmtl.likelihoods._term import LazyPosteriors, LikelihoodTerm, Refit, SufficientStatistics

_LOG_FLOOR = np.log(1e-9)
"""The smallest noise variance, relative to the variance of y."""
_SHORT_LOG_FLOOR = np.log(1e-5)
"""The same for rows so few that the weights can pass through them all. Repeated rows then drive
the noise to its floor, and at the usual one rounding would decide the fit."""
_LOG_SHAPES = (0.0, np.log(1e3))
"""The prior on a task's noise is worth from 2 to 2,000 rows."""
_FIRST_LOG_NOISE = np.log(0.5)
_PRIOR_POWER = 1.0
"""The power of the noise variance in its prior, which keeps it off zero where Psi could do its
work, as on wide data."""


def noise_term(
    likelihood: Likelihood,
    table: Table,
    earlier: SufficientStatistics | None,
    regularization: float,
    per_task: bool,
) -> LikelihoodTerm:
    """Sum the rows' squares and products, once, and add them to any from earlier rows."""
    function = StandardisedLikelihood(likelihood, table.scaling.y_scale).learning_terms
    (squares,) = table.evidence_for_each(function, [None])
    sums = SufficientStatistics((squares.evidence,), table.counts)
    sums = sums if earlier is None else earlier + sums
    power = min(regularization * _PRIOR_POWER, sums.counts.sum() / 4)
    constant = squares.statistics.sum(0)
    if per_task:
        return _TaskNoise(likelihood, sums, constant, power)
    has_few_rows = regularization and table.counts.sum() < 2 * table.scaling.n_weights
    log_floor = _SHORT_LOG_FLOOR if has_few_rows else _LOG_FLOOR
    return _SharedNoise(likelihood, sums, constant, power, log_floor)


@dataclass(frozen=True)
class _SharedNoise:
    """Sums of squares, formed once and rescaled. The state is the log noise variance."""

    likelihood: Likelihood
    sums: SufficientStatistics  # If they come with parameters, those are frozen.
    constant: Array  # (K,) half the sum of the log precisions, over the rows that are new
    prior_power: float
    log_floor: float = _LOG_FLOOR

    has_task_state = False
    n_shared = 1

    def start(self) -> Array:
        return self.sums.parameters if len(self.sums.parameters) else np.array([_FIRST_LOG_NOISE])

    def for_branches(self, state: Array, n_branches: int) -> Array:
        return state

    def evidence(self, state: Array) -> list[Evidence]:
        log_noise = max(state[0], self.log_floor)
        constant = self.constant - 0.5 * self.sums.counts * (np.log(2 * np.pi) + log_noise)
        return [self.sums.evidence[0].rescaled(np.exp(-log_noise), constant)]

    def likelihood_at(self, state: Array) -> Likelihood:
        return self.likelihood

    def refit(self, state: Array, evidence: list[Evidence], posteriors: LazyPosteriors) -> Refit:
        return Refit(0.0, evidence)

    def _squared_errors(
        self, state: Array, evidence: Any, posteriors: Sequence[Posterior]
    ) -> Array:
        expected = sum(own.regressors.responsibility * own.expected() for own in posteriors)
        return np.maximum(2 * (evidence.constant - expected), 0.0) * self.noise(state)[0]

    def update(self, state: Array, refit: Refit, posteriors: LazyPosteriors) -> Array:
        errors = self._squared_errors(state, refit.evidence[0], posteriors())
        freedom = self.sums.counts.sum() - 2 * self.prior_power
        return np.log([max(errors.sum() / freedom, np.exp(self.log_floor))])

    def log_noise_slope(self, state: Array, updated: Array) -> float | None:
        if len(state) > 1 or min(state[0], updated[0]) <= self.log_floor + 1e-9:
            return None
        freedom = self.sums.counts.sum() - 2 * self.prior_power
        return float(0.5 * freedom * np.expm1(updated[0] - state[0]))

    def penalty(self, state: Array) -> float:
        return -self.prior_power * max(float(state[0]), self.log_floor)

    def noise(self, state: Array) -> Array:
        variance = np.exp(max(state[0], self.log_floor))
        return np.repeat([[variance], [np.inf]], len(self.sums.counts), 1)

    def sufficient_statistics(self, state: Array) -> SufficientStatistics:
        return SufficientStatistics(
            self.sums.evidence, self.sums.counts, np.maximum(state, self.log_floor)
        )


class _TaskNoise(_SharedNoise):
    """Precisions with a Gamma(shape, shape * level) prior, and a gamma posterior for each task.

    The state holds the logarithms of the level, the shape and each task's ``1 / E[precision]``.
    """

    has_task_state = True
    n_shared = 2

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
        constant = self.constant + gammaln(own) - gammaln(shape) + shape * np.log(shape * level)
        constant += own * (1 - np.log(own * noise)) - shape * level / noise
        return [self.sums.evidence[0].rescaled(1 / noise, constant - half * np.log(2 * np.pi))]

    def update(self, state: Array, refit: Refit, posteriors: LazyPosteriors) -> Array:
        errors = 0.5 * self._squared_errors(state, refit.evidence[0], posteriors())
        half, shared = 0.5 * self.sums.counts, self._shared(state)
        if not len(self.sums.parameters):
            shared = _update_noise_prior(shared, half, errors, self.prior_power)
        level, shape = np.exp(shared)
        own = np.log((shape * level + errors) / (shape + half))
        return np.concatenate([shared, np.maximum(own, _LOG_FLOOR)])

    def sufficient_statistics(self, state: Array) -> SufficientStatistics:
        return SufficientStatistics(self.sums.evidence, self.sums.counts, self._shared(state))


def _update_noise_prior(
    shared: Array, half_counts: Array, half_errors: Array, prior_power: float
) -> Array:
    """Raise the bound with the precisions integrated out, by guarded steps in level and shape."""

    def bound(point: Array) -> float:
        level, shape = np.exp(point)
        rate, own = shape * level, shape + half_counts
        terms = gammaln(own) - gammaln(shape) + shape * np.log(rate)
        return float((terms - own * np.log(rate + half_errors)).sum() + prior_power * point[0])

    for axis, limits in enumerate([(_LOG_FLOOR, np.inf), _LOG_SHAPES]):
        level, shape = np.exp(shared)
        own = shape + half_counts
        share = shape * level / (shape * level + half_errors)
        slope, bend = (shape - own * share).sum(), (own * share * (1 - share)).sum()
        if axis == 0:
            slope += prior_power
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
