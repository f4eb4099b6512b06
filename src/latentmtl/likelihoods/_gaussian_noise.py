"""The Gaussian likelihood's term in the bound: exact evidence, and the noise that scales it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from latentmtl._evidence.interface import Evidence, Table
from latentmtl._evidence.own_units import OwnUnits
from latentmtl._evidence.short_tasks import ShortEvidence
from latentmtl._evidence.task_scales import ScalePrior, TaskScales
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._standardised import StandardisedLikelihood
from latentmtl.likelihoods._term import LazyPosteriors, Refit, SufficientStatistics

_LOG_FLOOR = np.log(1e-9)
"""The smallest noise variance, relative to the variance of y."""
_SHORT_LOG_FLOOR = np.log(1e-5)
"""The same for rows so few that the weights can pass through them all. Repeated rows then drive
the noise to its floor, and at the usual one rounding would decide the fit."""
_FIRST_LOG_NOISE = np.log(0.5)
_PRIOR_POWER = 1.0
"""The power of the noise variance in its prior, which keeps it off zero where Psi could do its
work, as on wide data."""


def noise_term(
    likelihood: Likelihood,
    table: Table,
    earlier: SufficientStatistics | None,
    regularization: float,
) -> "NoiseTerm":
    """Sum the rows' squares and products, once, and add them to any from earlier rows."""
    function = StandardisedLikelihood(likelihood, table.scaling.y_scale).learning_terms
    (squares,) = table.evidence_for_each(function, [None])
    sums = SufficientStatistics((squares.evidence,), table.counts)
    sums = sums if earlier is None else earlier + sums
    power = min(regularization * _PRIOR_POWER, sums.counts.sum() / 4)
    constant = squares.statistics.sum(0)
    has_few_rows = regularization and table.counts.sum() < 2 * table.scaling.n_weights
    log_floor = _SHORT_LOG_FLOOR if has_few_rows else _LOG_FLOOR
    return NoiseTerm(likelihood, sums, constant, power, log_floor)


def new_task_noise(statistics: SufficientStatistics, scales: ScalePrior | None) -> Array:
    """Return the noise variance of a task with no rows, and its degrees of freedom."""
    if not len(statistics.parameters):  # The likelihood is not Gaussian.
        return np.zeros(2)
    typical, *shape = np.exp(statistics.parameters)  # See _gamma_precisions.py for the second.
    if scales is not None:
        return scales.without_rows() * [typical, 1.0]
    return np.array([typical, 2 * shape[0] if shape else np.inf])


@dataclass(frozen=True)
class NoiseTerm:
    """Sums of squares, formed once and rescaled. The state is the log of the typical variance."""

    likelihood: Likelihood
    sums: SufficientStatistics  # If they come with parameters, those are frozen.
    constant: Array  # (K,) half the sum of the log precisions, over the rows that are new
    prior_power: float
    log_floor: float = _LOG_FLOOR
    scales: TaskScales | None = None  # which are taken as given
    known: float | None = None  # the state, where standard errors give it

    has_task_state = False
    n_shared = 1

    @cached_property
    def units(self) -> OwnUnits | None:
        """The tasks' own units, if they have any."""
        if self.scales is None:
            return None
        return self.scales.prior.units(self.scales.relative, self.sums.counts > 0)

    @cached_property
    def _in_own_units(self) -> Evidence:
        return self.sums.evidence[0] if self.units is None else self.units.evidence(self._summed)

    @property
    def _summed(self) -> Any:
        """The evidence in the form that a model keeps."""
        (evidence,) = self.sums.evidence
        return evidence.summed if isinstance(evidence, ShortEvidence) else evidence

    def _log_noise(self, state: Array) -> float:
        return max(float(state[0]), self.log_floor) if self.known is None else self.known

    def _variances(self, state: Array) -> Any:
        typical = np.exp(self._log_noise(state))
        return typical if self.scales is None else typical * self.scales.relative

    def start(self) -> Array:
        if self.known is not None:
            return np.array([self.known])
        return self.sums.parameters if len(self.sums.parameters) else np.array([_FIRST_LOG_NOISE])

    def for_branches(self, state: Array, n_branches: int) -> Array:
        return state

    def evidence(self, state: Array) -> list[Evidence]:
        noise = self._variances(state)
        constant = self.constant - 0.5 * self.sums.counts * np.log(2 * np.pi * noise)
        if self.scales is not None:
            constant += self.scales.correction - 0.5 * self.scales.padding / noise
        return [self._in_own_units.rescaled(1 / noise, constant)]

    def digest(self, state: Array) -> Array:
        return state

    def likelihood_at(self, state: Array) -> Likelihood:
        return self.likelihood

    def refit(self, state: Array, evidence: list[Evidence], posteriors: LazyPosteriors) -> Refit:
        return Refit(0.0, evidence)

    @staticmethod
    def standardised_errors(refit: Refit, posteriors: LazyPosteriors) -> Array:
        """Return each task's expected sum of squared residuals, over its noise variance."""
        evidence: Any = refit.evidence[0]
        expected = sum(own.regressors.responsibility * own.expected() for own in posteriors())
        return np.maximum(2 * (evidence.constant - expected), 0.0)

    def update(self, state: Array, refit: Refit, posteriors: LazyPosteriors) -> Array:
        if self.known is not None:
            return np.array([self.known])
        errors = self.standardised_errors(refit, posteriors) * np.exp(self._log_noise(state))
        if self.scales is not None:
            errors += self.scales.padding / self.scales.relative
        freedom = self.sums.counts.sum() - 2 * self.prior_power
        return np.log([max(errors.sum() / freedom, np.exp(self.log_floor))])

    def log_noise_slope(self, state: Array, updated: Array) -> float | None:
        if self.known is not None or min(state[0], updated[0]) <= self.log_floor + 1e-9:
            return None
        freedom = self.sums.counts.sum() - 2 * self.prior_power
        return float(0.5 * freedom * np.expm1(updated[0] - state[0]))

    def log_noise_score(self, state: Array, squares: float) -> float:
        """Return the log-likelihood's slope in the state, given the standardised squares."""
        if self.scales is not None:
            squares += np.sum(self.scales.padding / self._variances(state))
        return float(0.5 * (squares - self.sums.counts.sum()))

    def penalty(self, state: Array) -> float:
        return -self.prior_power * self._log_noise(state)

    def noise(self, state: Array) -> Array:
        result = np.empty((2, len(self.sums.counts)))
        result[0] = self._variances(state)
        result[1] = np.inf if self.scales is None else self.scales.freedom
        return result

    def sufficient_statistics(self, state: Array) -> SufficientStatistics:
        return SufficientStatistics(
            (self._summed,),
            self.sums.counts,
            np.r_[self._log_noise(state), np.maximum(state[1:], self.log_floor)],
        )
