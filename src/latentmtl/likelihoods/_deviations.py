"""Each task's own intercept in a likelihood's linear part: its *deviation* u ~ N(0, variance).

The posterior over u is normal, and independent of that over the weights. As for the weights, a
task's rows stand as a quadratic ``-precision u^2 / 2 + shift u``, which is made again about each
new posterior. A fitted likelihood keeps those two numbers for each task, so that rows can be added.
"""

from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from latentmtl._evidence.interface import Evidence
from latentmtl._typing import Array
from latentmtl.likelihoods._approximation import QuadraticApproximation
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._term import LazyPosteriors, Refit
from latentmtl.likelihoods._with_part import variance_left

_MOST_VARIANCE, _LONGEST_STEP = 50.0, 2.0
_VARIANCE_RATE = 1 / 16
"""Of an exponential prior on the variance, which takes it to zero where the rows say nothing."""


def has_deviations(likelihood: Likelihood) -> bool:
    """Say whether tasks may have them. Plain maximum likelihood fits only what was asked for."""
    may_vary = any(part["may_vary"] for part in likelihood._linear_parts.values())
    return may_vary and likelihood.regularization_ > 0


def without_deviations(likelihood: Likelihood) -> Likelihood:
    """Return a prepared likelihood whose parts are the same in all tasks."""
    result = copy(likelihood)
    if likelihood._linear_parts:
        result._linear_parts = {
            name: {**part, "may_vary": False} for name, part in likelihood._linear_parts.items()
        }
    return result


def _with_evidence(likelihood: Any, evidence: Array, variance: float) -> Any:
    result = copy(likelihood)
    result._task_evidence, result._task_variance = evidence, variance
    return result


def _evidence_of(likelihood: Any, count: int) -> Array:
    """Return a copy of the evidence, with none for further tasks up to this number."""
    evidence = likelihood._task_evidence
    return np.pad(evidence, ((0, 0), (0, max(0, count - evidence.shape[1]))))


def for_tasks(likelihood: Any, index: Array) -> Likelihood:
    """Return the likelihood of some old or new tasks, numbered from zero."""
    if not has_deviations(likelihood):
        return likelihood
    evidence = _evidence_of(likelihood, index.max() + 1)[:, index]
    return _with_evidence(likelihood, evidence, likelihood._task_variance)


def with_tasks(likelihood: Any, index: Array, theirs: Any) -> Likelihood:
    """Undo :func:`for_tasks`, once those tasks have seen more rows."""
    if not has_deviations(likelihood):
        return likelihood
    evidence = _evidence_of(likelihood, index.max() + 1)
    evidence[:, index] = theirs._task_evidence
    return _with_evidence(likelihood, evidence, likelihood._task_variance)


def with_deviations_relearned(before: Any, after: Any) -> Likelihood:
    """Follow a step in the parameters. The intercept and the variance then suit all evidence."""
    if not has_deviations(after):
        return after
    place, (precision, shift) = -after._width, after._task_evidence
    parameters, variance = after.parameters_.copy(), after._task_variance
    parameters[place] = before.parameters_[place]
    for _ in range(3):
        weight = variance_left(variance, precision)
        step = np.clip(weight @ shift / (weight @ precision + 1e-9), -1.0, 1.0)
        parameters[place], shift = parameters[place] + step, shift - step * precision
        variance = _likelier_variance(np.array([precision, shift]), variance)
    return _with_evidence(after.with_parameters(parameters), np.array([precision, shift]), variance)


def _likelier_variance(evidence: Array, variance: float) -> float:
    """Take a step of Fisher scoring. The evidence holds only nearby, so the step is limited."""
    left = variance_left(variance, evidence[0])
    precision, shift = (1 - left) / variance if variance > 1e-8 else evidence[0], left * evidence[1]
    slope = 0.5 * (shift @ shift - precision.sum()) - _VARIANCE_RATE
    information = 0.5 * np.abs(precision) @ np.maximum(np.abs(precision), shift**2)
    longest = 0.5 + variance
    step = np.clip(slope / (information + 1e-3), -variance, longest)
    return float(min(variance + step, _MOST_VARIANCE))


def eliminated(likelihood: Any, sums: Array) -> Array:
    """Add up the tasks' statistics, with the deviations following the parameters to their best.

    A deviation moves its rows as the part's intercept does, so the two have the same derivatives.
    """
    (slope, crossed, spread), size = _in_deviations(likelihood, sums), len(likelihood.parameters_)
    total = sums.sum(1)
    total[:size] -= crossed @ (spread * slope)
    total[size:] -= ((crossed * spread) @ crossed.T).ravel()
    return total


def _in_deviations(likelihood: Any, sums: Array) -> tuple[Array, Array, Array]:
    """Return the log posterior's slope in each, its curvature with the parameters, and 1 / own."""
    size, variance = len(likelihood.parameters_), likelihood._task_variance
    place, (precision, shift) = size - likelihood._width, _evidence_of(likelihood, sums.shape[1])
    crossed = sums[size:].reshape(size, size, -1)[place]
    slope = sums[place] - shift * variance_left(variance, precision)
    return slope, crossed, variance * variance_left(variance, crossed[place])


@dataclass(frozen=True)
class WithDeviations(QuadraticApproximation):
    """After the parameters, the state holds the variance, and each task's precision and shift."""

    @property
    def _n_front(self) -> int:
        return self.n_learned + 1 + 2 * len(self.table.counts)

    @property
    def _earlier(self) -> Array:
        """The evidence from the rows that a fitted model has already seen."""
        count = len(self.table.counts)
        return (
            np.zeros((2, count)) if self.earlier is None else _evidence_of(self.likelihood, count)
        )

    def start(self) -> Array:
        likelihood: Any = self.likelihood
        own = np.append(likelihood._task_variance, self._earlier)
        return np.insert(super().start(), self.n_learned, own)

    def likelihood_at(self, state: Array) -> Likelihood:
        result, own = super().likelihood_at(state), state[self.n_learned : self._n_front]
        if not len(own):  # The state holds the parameters alone.
            return result
        evidence = own[1:].reshape(2, -1).copy()
        return _with_evidence(result, evidence, float(np.clip(own[0], 0.0, _MOST_VARIANCE)))

    def refit(self, state: Array, evidence: list[Evidence], posteriors: LazyPosteriors) -> Refit:
        likelihood: Any = self.likelihood_at(state)
        (precision, shift), prior = likelihood._task_evidence, likelihood._task_variance
        # With s = 1 / (1 + prior precision), u has the variance prior s and the mean prior s shift.
        left = variance_left(prior, precision)
        mean, found = prior * left * shift, super().refit(state, evidence, posteriors)
        divergence = 0.5 * (mean * left * shift + left - 1 - np.log(left))
        earlier = self._earlier[1] * mean - 0.5 * self._earlier[0] * (mean**2 + prior * left)
        return replace(found, correction=found.correction + float((earlier - divergence).sum()))

    def _updated_front(self, state: Array, refit: Refit) -> Array:
        """Take one Newton step in the parameters and the deviations, and learn their variance."""
        likelihood: Any = self.likelihood_at(state)
        sums, earlier, prior = refit.parameter_sums, self._earlier, likelihood._task_variance
        point, place = likelihood.parameters_, len(likelihood.parameters_) - likelihood._width
        moved = (
            likelihood.update_parameters(eliminated(likelihood, sums)) if self.n_learned else point
        )
        crossed = _in_deviations(likelihood, sums)[1]
        mean = likelihood._deviations(np.arange(sums.shape[1]))[0]
        shift = sums[place] + crossed[place] * mean - (moved - point) @ crossed
        precision, shift = earlier[0] + crossed[place], earlier[1] + shift
        variance = (
            _likelier_variance(np.array([precision, shift]), prior) if self.n_learned else prior
        )
        if variance:  # Where the rows have little curvature, Newton's step has no limit.
            spread = variance * variance_left(variance, precision)
            shift = np.clip(spread * shift, mean - _LONGEST_STEP, mean + _LONGEST_STEP) / spread
        return np.r_[moved[: self.n_learned], variance, precision, shift]

    def penalty(self, state: Array) -> float:
        likelihood: Any = self.likelihood_at(state)
        return likelihood.parameter_penalty() + _VARIANCE_RATE * likelihood._task_variance
