"""The series m that all tasks share.

Given m, the tasks are independent. Their log-likelihood in m is at least that of one *average
series*, whose own process has the harmonic sums of their variances, since tasks that all moved
alike could explain no more than they do apart. So each step fits m to that one series. The bound is
exact where the tasks have the same times and, up to a scale, the same variances.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from latentmtl._numerics.kalman import Gaps, KalmanFilter, decays
from latentmtl._numerics.linalg import inverse_root
from latentmtl._series.events import Events, revised
from latentmtl._series.panel import StateSpace
from latentmtl._series.pooling import GUESS_SPREAD, Slopes, limited
from latentmtl._typing import Array

_FLAT = 10.0
"""The variance of the average series' intercept, which keeps m from standing in for one."""


_LEAST_RATES = np.array([0.03, 0.0])
"""Of outliers and of jumps. Holidays are about this share of days, and all tasks have them."""


class SharedEvidence(NamedTuple):
    """What the tasks' rows say of m, and of the mean weights, about their present values."""

    gradient: Array  # (T,) in m
    noise: Array  # (T,) of the average series
    variances: Array  # of its own components
    common: Array  # (T, D) the part of each feature that all tasks have in common
    within_gradient: Array  # (D,) in the mean weights, from the rest of the features and the prior
    within_curvature: Array


class SharedStep(NamedTuple):
    """The result of one step."""

    shared: "SharedSeries"
    change: Array  # (D,) in the mean weights
    added_covariance: Array  # what not knowing m adds to theirs
    lost: Array  # half the degrees of freedom that m takes from each variance in ``SharedEvidence``
    lost_by_time: Array  # the same for the noise
    variance: Array  # (T,) what not knowing m adds to a row's linear predictor
    errors: Array  # (T,) the average series' squared one-step errors, standardised
    freedom: float  # how many of its variances those have set, in effect
    bound: float  # what m adds to the tasks' log-likelihoods at its mean


@dataclass(frozen=True)
class SharedSeries:
    """The posterior over m, in standardised units."""

    space: StateSpace
    times: Array  # (T,)
    inputs: Array  # (T, ...) of the processes
    last_fitted: float  # the last of them before any rows were added
    guess: Array  # the centre of the prior on the next
    log_variances: Array
    events: Events
    duals: Array  # (T,) the mean of m is its prior covariance times these
    noise: Array  # as in ``SharedEvidence``, with the next
    own_variances: Array

    @classmethod
    def zero(cls, space: StateSpace, times: Array, inputs: Array, unit: float) -> Self:
        """Start with nothing shared. ``unit`` is the variance of a typical step in y."""
        guess, zeros = np.log(unit * space.shared.shares), np.zeros(len(times))
        own = np.zeros(len(space.own.names))
        return cls(
            space,
            times,
            inputs,
            times[-1],
            guess,
            guess,
            Events.none(len(times)),
            zeros,
            zeros + 1,
            own,
        )

    def including(self, times: Array, inputs: Array) -> tuple[Self, Array]:
        """Return the same posterior at further times too, and their places."""
        every, first, place = np.unique(np.r_[self.times, times], True, True)
        old, new = np.split(place, [len(self.times)])

        def spread(values: Array, fill: float) -> Array:
            result = np.full((*values.shape[:-1], len(every)), fill)
            result[..., old] = values
            return result

        result = replace(
            self,
            times=every,
            inputs=np.vstack([self.inputs, inputs])[first],
            events=Events(spread(self.events.variances, 0.0)),
            duals=spread(self.duals, 0.0),
            noise=spread(self.noise, np.inf),
        )
        return result, new

    @cached_property
    def _distinct_gaps(self) -> tuple[Array, Array]:
        return np.unique(np.diff(self.times, prepend=self.times[0]), return_inverse=True)

    def _gaps(self, rates: Array) -> Gaps:
        distinct, gap = self._distinct_gaps
        return Gaps(np.array([0, len(gap)]), gap, decays(distinct, rates))

    @cached_property
    def _design(self) -> Array:
        return self.space.shared.design(self.inputs)

    @cached_property
    def parts(self) -> Array:
        """The mean of m, with a column for each block. The intercepts hold its average."""
        process, ones = self.space.shared, np.ones((len(self.times), 1))
        by_state, of_jumps = self._gaps(process.rates).state_sums(self._design, self.duals)
        result = by_state * (process.mixing @ np.exp(self.log_variances)) @ self.space.shared_blocks
        jumps = (self.events.jumps * of_jumps)[:, None]
        earlier = self._gaps(process.rates[:1]).sweep(1, ones, ones, 0 * self.duals, jumps)
        result[:, 0] += (earlier + jumps)[:, 0] + self.events.outliers * self.duals
        return result - result[np.isfinite(self.noise) & (self.times <= self.last_fitted)].mean(0)

    @cached_property
    def own_design(self) -> Array:
        """What the states of ``space.own`` multiply at each time."""
        return self.space.own.design(np.hstack([self.inputs, self.parts]))

    @cached_property
    def _given(self) -> KalmanFilter:
        """The average series as it would be if m were known. Its loadings are one by definition."""
        own, count = self.space.unloaded, len(self.times)
        variances = own.mixing @ self.own_variances[~self.space.is_loading]
        design = np.column_stack([own.design(self.inputs), np.ones(count)])
        gaps = self._gaps(np.append(own.rates, 0.0))
        return KalmanFilter(
            gaps, design, np.append(variances, _FLAT)[None], self.noise, np.zeros(count)
        )

    def _whole(self, given: KalmanFilter, design: Array, common: Array) -> KalmanFilter:
        """Add m to that, and standard normal weights on the ``common`` columns."""
        shared, count = self.space.shared, common.shape[1]
        of_shared = shared.mixing @ np.exp(self.log_variances)
        return KalmanFilter(
            self._gaps(np.r_[shared.rates, self.space.unloaded.rates, np.zeros(1 + count)]),
            np.hstack([design, given.design, common]),
            np.r_[of_shared, given.variances[0], np.ones(count)][None],
            self.noise + self.events.outliers,
            self.events.jumps,
        )

    @cached_property
    def variance(self) -> Array:
        """What not knowing m adds to the variance of a task's linear predictor at each time."""
        whole = self._whole(self._given, self._design, np.zeros((len(self.times), 0)))
        return _added_variance(whole, self._given, self.events.outliers)

    @property
    def n_effective(self) -> float:
        """The degrees of freedom that m takes from the average series."""
        whole = self._whole(self._given, self._design, np.zeros((len(self.times), 0)))
        return float(self.noise @ (self._given.information.diagonal - whole.information.diagonal))

    def _asking(self, moment: Array) -> tuple[Self, Array]:
        """Repeat some of the times, which must rise, as rows that are only asked about."""
        every = np.sort(np.r_[np.arange(len(self.times)), moment])
        is_asked = np.r_[False, np.diff(every) == 0]
        twice = replace(
            self,
            times=self.times[every],
            inputs=self.inputs[every],
            events=Events(self.events.variances[:, every] * ~is_asked),
            noise=np.where(is_asked, np.inf, self.noise[every]),
        )
        return twice, is_asked

    def errors(self, moment: Array, count: int, rng: np.random.Generator) -> Array:
        """Draw errors at some times, with that variance and the average series' correlations."""
        asked, place = np.unique(moment, return_inverse=True)
        twice, is_asked = self._asking(asked)
        whole = twice._whole(twice._given, twice._design, np.zeros((len(is_asked), 0)))
        factor = self.variance[asked] / (whole.information.variance[is_asked] + 1e-300)
        return (np.sqrt(factor)[:, None] * whole.errors(count, rng)[is_asked])[place]

    def part(self, block: int, times: Array, inputs: Array) -> tuple[Array, Array]:
        """Return the mean and variance of one block's share of m, whose ``inputs`` these are."""
        start, every = sum(self.space.widths[:block]), np.zeros((len(times), self.inputs.shape[1]))
        every[:, start : start + inputs.shape[1]] = inputs
        result, place = self.including(times, every)
        twice, is_asked = result._asking(place)
        given = twice._given
        given.design[is_asked] = 0.0
        design = twice._design * np.where(
            is_asked[:, None], self.space.shared_blocks[:, block], 1.0
        )
        # The level is measured from its average, which the intercepts hold.
        given.design[is_asked, -1] = self.space.dynamics[block].has_level
        whole = twice._whole(given, design, np.zeros((len(is_asked), 0)))
        return result.parts[place, block], whole.information.variance[is_asked]

    def step(self, evidence: SharedEvidence, n_steps: int, turn: int | None) -> SharedStep:
        """Fit m to the average series, after so many steps in its variances.

        Events are revised if ``turn``, the number of this step, is given.
        """
        root = inverse_root(evidence.within_curvature)
        change, common = root @ (root.T @ evidence.within_gradient), evidence.common @ root
        result = replace(self, noise=evidence.noise, own_variances=evidence.variances)
        given, own = result._given, self.space.own
        whole = result._whole(given, self._design, common)
        # The average series is the one whose own gradient in m is that of the tasks.
        by_state = self._gaps(own.rates).state_sums(self.own_design, evidence.gradient)[0]
        observed = self.parts.sum(1) + by_state @ (own.mixing @ evidence.variances)
        observed += evidence.noise * evidence.gradient - evidence.common @ change

        freedom = 0.0
        for count in range(n_steps + (turn is not None)):
            innovations = whole.innovations(observed[:, None])
            duals = whole.smooth(innovations)[0][:, 0]
            by_state, of_jumps = whole.gaps.state_sums(whole.design, duals)
            if count < n_steps:
                log_variances, freedom = result._better_variances(whole, duals, by_state)
                result = replace(result, log_variances=log_variances)
            elif self.space.has_level and turn is not None:
                of_jumps[0] = 0.0
                found = whole.information
                arguments = np.array([duals, of_jumps]), np.array([found.diagonal, found.of_jumps])
                events = result.events
                variances = revised(
                    events.variances,
                    *arguments,
                    np.maximum(events.rates, _LEAST_RATES),
                    whole.gaps.edges,
                    turn,
                )
                if not (variances.any() or events.variances.any()):
                    break
                result = replace(result, events=Events(variances))
            whole = result._whole(given, self._design, common)

        innovations = whole.innovations(observed[:, None])
        duals = whole.smooth(innovations)[0][:, 0]
        result = replace(result, duals=duals)
        vars(result)["_design"] = self._design
        first, states = self._design.shape[1], given.design.shape[1]
        traces = given.information.traces[0] - whole.information.traces[0, first : first + states]
        lost = np.zeros(len(evidence.variances))
        is_kept = ~self.space.is_loading
        lost[is_kept] = (
            0.5 * evidence.variances[is_kept] * (traces[:-1] @ self.space.unloaded.mixing)
        )
        left = observed - result.parts.sum(1) - common @ (common.T @ duals)
        errors = whole.precision * innovations[:, 0] ** 2
        bound = np.log(whole.precision / given.precision).sum() - errors.sum()
        left -= left.mean()
        bound += given.precision @ given.innovations(left[:, None])[:, 0] ** 2

        # The covariance of the weights on the common columns, with m unknown and with m known.
        unknown = np.eye(len(root)) - _information(whole, common)
        known = np.linalg.inv(np.eye(len(root)) + _information(given, common))
        return SharedStep(
            shared=result,
            change=change + root @ (common.T @ duals),
            added_covariance=root @ (unknown - known) @ root.T,
            lost=lost,
            lost_by_time=0.5
            * evidence.noise
            * (given.information.diagonal - whole.information.diagonal),
            variance=_added_variance(whole, given, result.events.outliers),
            errors=errors,
            freedom=freedom,
            bound=0.5 * float(bound - np.linalg.slogdet(known)[1]) + result.events.log_prior,
        )

    def _better_variances(
        self, whole: KalmanFilter, duals: Array, by_state: Array
    ) -> tuple[Array, float]:
        """Take a Newton step in the log variances of m, and count those that the data set."""
        mixing = self.space.shared.mixing * np.exp(self.log_variances)
        responses = by_state[:, : len(mixing)] @ mixing
        gradient = 0.5 * (duals @ responses - whole.information.traces[0, : len(mixing)] @ mixing)
        curvature = Slopes(gradient[None], 0.5 * _information(whole, responses)[None]).curvature[0]
        gradient -= (self.log_variances - self.guess) / GUESS_SPREAD**2
        posterior = np.linalg.inv(curvature + np.eye(len(gradient)) / GUESS_SPREAD**2)
        moved = limited(self.log_variances, self.log_variances + posterior @ gradient)
        return moved, float(np.vdot(posterior, curvature))


def _information(factorised: KalmanFilter, columns: Array) -> Array:
    """Return ``columns' V^-1 columns``."""
    innovations = factorised.innovations(columns)
    return (innovations.T * factorised.precision) @ innovations


def _added_variance(whole: KalmanFilter, given: KalmanFilter, outliers: Array) -> Array:
    """At an outlier of m, the average series is known as well as its noise allows."""
    known = np.where(
        outliers > 0,
        1 / np.maximum(given.precision, 1e-300) - given.spread,
        whole.information.variance,
    )
    return np.maximum(known - given.information.variance, 0.0)
