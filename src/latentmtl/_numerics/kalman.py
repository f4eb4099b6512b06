"""The Kalman filter and smoother, for many series at once and at any times.

A row is ``z'x + noise``. Each of the S states in x is stationary and decays at its own rate, so two
rows of a series that are a time t apart have the covariance ``sum_i c_i z_i z'_i exp(-rate_i t)``.
Some c may be negative, as long as that sum is a covariance. The first state may also jump.

With V the covariance of a series' rows, everything here costs time in proportion to their number
(Durbin and Koopman, 2012, chapter 4).
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from latentmtl._numerics.compiled import twin
from latentmtl._numerics.linalg import apply, dot, outer
from latentmtl._typing import Array

_NEXT_TO_NONE = 1e-6


def decays(gaps: Array, rates: Array) -> Array:
    """Return what is left of each state after each gap. Subnormal numbers would be slow."""
    return np.exp(-np.minimum(gaps[:, None] * rates, 100.0))


class Gaps(NamedTuple):
    """Series that lie end to end, each in the order of time."""

    edges: Array  # (K + 1,) where each starts
    gap: Array  # (n,) which row of the next leads up to each row
    decays: Array  # (G, S) what is left of each state after a gap

    @classmethod
    def of(cls, edges: Array, time: Array, rates: Array, since: Array | None = None) -> "Gaps":
        """Measure the gaps. ``since`` is the time of each series' state before its first row."""
        gaps, has_rows = np.diff(time, prepend=time[:1]), np.diff(edges) > 0
        first = edges[:-1][has_rows]
        gaps[first] = 0.0 if since is None else time[first] - since[has_rows]
        distinct, gap = np.unique(gaps, return_inverse=True)
        return cls(edges, gap, decays(distinct, rates))

    def totals(self, values: Array) -> Array:
        """Sum over each series' rows."""
        result = np.zeros((len(self.edges) - 1, *values.shape[1:]))
        has_rows = np.diff(self.edges) > 0
        result[has_rows] = np.add.reduceat(values, self.edges[:-1][has_rows])
        return result

    def sweep(
        self,
        direction: int,
        reads: Array,
        writes: Array,
        feedback: Array,
        inputs: Array,
        ends: Array | None = None,
    ) -> Array:
        """Return what each row reads from a state, and then add ``inputs`` less feedback to it."""
        out = np.empty(inputs.shape)
        ends = np.zeros((0, inputs.shape[1], reads.shape[1])) if ends is None else ends
        sweep(*self, float(direction), reads, writes, feedback, inputs, ends, out)
        return out

    def state_sums(self, design: Array, values: Array) -> tuple[Array, Array]:
        """Multiply values by each state's covariance at c = 1, and sum them back from each row.

        The second result, for the first state alone, is a jump's score if the values are duals.
        """
        of_level, by_state = np.empty(len(values)), np.empty(design.shape)
        state_sums(*self, design, values, of_level, by_state)
        return by_state, of_level


class Information(NamedTuple):
    """What the smoother knows without looking at any values."""

    diagonal: Array  # (n,) of V's inverse
    variance: Array  # (n,) of z'x, given all rows
    of_jumps: Array  # (n,) the information about a jump just before each row
    traces: Array  # (K, S) of V's inverse times each state's covariance at c = 1


class KalmanFilter:
    """The factorised V. A row of infinite noise is only asked about.

    ``explained``, of shape (K, S, S), is what earlier rows have taken off the states' covariance.
    It is overwritten with the same after the last row.
    """

    def __init__(
        self,
        gaps: Gaps,
        design: Array,
        variances: Array,
        noise: Array,
        jumps: Array,
        explained: Array | None = None,
    ) -> None:
        self.gaps, self.design, self.variances = gaps, design, variances
        self._noise, self._jumps = noise, jumps
        self._before = None if explained is None else explained.copy()
        self.gains, self.spread = np.empty(design.shape), np.empty(len(design))
        ends = np.zeros((0, *design.shape[1:] * 2)) if explained is None else explained
        filter_gains(*gaps, design, variances, noise, jumps, ends, self.gains, self.spread)
        self.precision = 1 / (self.spread + noise)  # of each row, given the earlier ones

    def innovations(self, columns: Array, states: Array | None = None) -> Array:
        """Return what the earlier rows fail to predict of each column.

        ``states``, of shape (K, C, S), are the means before the first row, and after the last.
        """
        inputs = self.precision[:, None] * columns
        return columns - self.gaps.sweep(1, self.design, self.gains, self.precision, inputs, states)

    def smooth(self, innovations: Array) -> tuple[Array, Array]:
        """Return the *duals*, which are V's inverse times the columns, and the columns less z'x."""
        precision = self.precision[:, None]
        inputs = precision * innovations
        left = innovations - self.gaps.sweep(-1, self.gains, self.design, self.precision, inputs)
        return precision * left, (1 - precision * self.spread[:, None]) * left

    def errors(self, count: int, rng: np.random.Generator, given: Array | None = None) -> Array:
        """Draw the errors of the smoothed ``z'x``, jointly, in the rows that are asked about.

        All rows are drawn from the prior, those asked about with next to no noise, and the others
        are then smoothed (Durbin and Koopman, 2002). The standard normal innovations of the rows
        that are asked about may be ``given``.
        """
        noise = np.where(np.isinf(self._noise), _NEXT_TO_NONE * self.spread + 1e-300, self._noise)
        before = None if self._before is None else self._before.copy()
        prior = KalmanFilter(self.gaps, self.design, self.variances, noise, self._jumps, before)
        root, normal = np.sqrt(prior.precision)[:, None], rng.standard_normal((len(noise), count))
        if given is not None:
            normal[np.isinf(self._noise)] = given
        drawn = normal / root + self.gaps.sweep(
            1, self.design, prior.gains, np.zeros(len(noise)), root * normal
        )
        return self.smooth(self.innovations(drawn))[1]

    @cached_property
    def information(self) -> Information:
        """The result of the backward pass."""
        traces = np.empty((len(self.gaps.edges) - 1, self.design.shape[1]))
        of_jumps, later = np.empty((2, len(self.design)))
        later_information(
            *self.gaps, self.design, self.gains, self.precision, traces, of_jumps, later
        )
        precision, left = self.precision, 1 - self.precision * self.spread
        variance = np.maximum(left * (self.spread - left * later), 0.0)
        return Information(precision + precision**2 * later, variance, of_jumps, traces)


def _steps(edges: Array, direction: float) -> Iterator[tuple[Array, Array]]:
    """Yield the series that have a first row and those rows, then the same for the second."""
    lengths = np.diff(edges)
    for step in range(lengths.max(initial=0)):
        series = np.flatnonzero(lengths > step)
        yield series, edges[series] + step if direction > 0 else edges[series + 1] - 1 - step


def _always(edges: Array) -> bool:
    return True


@twin(_always)
def filter_gains(
    edges: Array,
    gap: Array,
    decays: Array,
    design: Array,
    variances: Array,
    noise: Array,
    jumps: Array,
    ends: Array,
    gains: Array,
    spread: Array,
) -> None:
    """Write ``P z`` and ``z'P z``, for the covariance P of the states given the earlier rows."""
    explained = ends if len(ends) else np.zeros((len(variances), *ends.shape[1:]))
    for k, n in _steps(edges, 1):
        own = explained[k] * outer(decays[gap[n]], decays[gap[n]])
        own[:, 0, 0] -= jumps[n]
        gains[n] = gain = variances[k] * design[n] - apply(own, design[n])
        spread[n] = np.maximum(dot(gain, design[n]), 0.0)
        explained[k] = own + outer(gain / (spread[n] + noise[n])[:, None], gain)


@twin(_always)
def sweep(
    edges: Array,
    gap: Array,
    decays: Array,
    direction: float,
    reads: Array,
    writes: Array,
    feedback: Array,
    inputs: Array,
    ends: Array,
    out: Array,
) -> None:
    """Write what :meth:`Gaps.sweep` returns."""
    states = ends if len(ends) else np.zeros((len(edges) - 1, *ends.shape[1:]))
    for k, n in _steps(edges, direction):
        decay = decays[gap[n], None]
        own = states[k] * decay if direction > 0 else states[k]
        out[n] = apply(own, reads[n])
        own += outer(inputs[n] - feedback[n, None] * out[n], writes[n])
        states[k] = own if direction > 0 else own * decay


@twin(_always)
def later_information(
    edges: Array,
    gap: Array,
    decays: Array,
    design: Array,
    gains: Array,
    precision: Array,
    traces: Array,
    of_level: Array,
    of_row: Array,
) -> None:
    """Carry back the information N that the rows from each one on hold about its state."""
    information = np.zeros((*traces.shape, traces.shape[1]))
    traces[:] = 0.0
    for k, n in _steps(edges, -1):
        own, p, decay = information[k], precision[n, None], decays[gap[n]]
        product = apply(own, gains[n])
        of_row[n] = dot(product, gains[n])
        change = 0.5 * (p + p * p * of_row[n, None]) * design[n] - p * product
        own += outer(change, design[n]) + outer(design[n], change)
        of_level[n] = own[:, 0, 0]
        traces[k] += np.einsum("kii->ki", own) * (1 - decay**2)
        information[k] = own * outer(decay, decay)
    traces += np.einsum("kii->ki", information)


@twin(_always)
def state_sums(
    edges: Array,
    gap: Array,
    decays: Array,
    design: Array,
    values: Array,
    of_level: Array,
    out: Array,
) -> None:
    """Write what :meth:`Gaps.state_sums` returns."""
    earlier, later = np.zeros((2, len(edges) - 1, design.shape[1]))
    for k, n in _steps(edges, 1):
        out[n] = earlier[k] * decays[gap[n]]
        earlier[k] = out[n] + design[n] * values[n, None]
    for k, n in _steps(edges, -1):
        own = later[k] + design[n] * values[n, None]
        out[n], of_level[n] = design[n] * (out[n] + own), own[:, 0]
        later[k] = own * decays[gap[n]]
