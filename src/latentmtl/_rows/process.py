"""Random functions of time, described as the Kalman filter needs them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from latentmtl._typing import Array

ONE = -1
"""The place of a column of ones among a process' inputs."""
SHOCK_RATE = 100.0
"""The rate of a state that is new at every time."""


@dataclass(frozen=True)
class Process:
    """A sum of J independent *components*, whose variances are learned, over S states.

    Each state multiplies one input, or a harmonic of it, and decays at its own rate. A component
    gives some variance to several states, as a season does to its harmonics.
    """

    names: tuple[str, ...]  # of the components
    shares: Array  # (J,) a first guess of each variance, over that of one step's change in y
    mixing: Array  # (S, J) what a unit of each variance gives to each state
    rates: Array  # (S,) for each step
    input: Array  # (S,) its place among the inputs
    order: Array  # (S,) j for the cosine of j turns of the input, -j for the sine, 0 for itself

    @classmethod
    def of(cls, name: str, share: float, inputs: Sequence[int], rate: float = 0.0) -> Self:
        """Return one component: weights on these inputs that all have the same variance."""
        count = len(inputs)
        states = np.full(count, rate), np.array(inputs, np.intp), np.zeros(count, np.intp)
        return cls((name,), np.array([share]), np.ones((count, 1)), *states)

    @classmethod
    def sum(cls, parts: Sequence["Process"]) -> Self:
        """Join processes that have the same inputs."""
        floats, places = np.zeros(0), np.zeros(0, np.intp)
        ends = np.cumsum([(0, 0), *(each.mixing.shape for each in parts)], axis=0).tolist()
        mixing = np.zeros(ends[-1])
        for each, (top, left), (bottom, right) in zip(parts, ends, ends[1:], strict=False):
            mixing[top:bottom, left:right] = each.mixing
        return cls(
            tuple(name for each in parts for name in each.names),
            np.concatenate([floats, *(each.shares for each in parts)]),
            mixing,
            np.concatenate([floats, *(each.rates for each in parts)]),
            np.concatenate([places, *(each.input for each in parts)]),
            np.concatenate([places, *(each.order for each in parts)]),
        )

    def shifted(self, count: int) -> Self:
        """Return the same process, for inputs that have so many others before them."""
        return replace(self, input=np.where(self.input == ONE, ONE, self.input + count))

    def design(self, inputs: Array) -> Array:
        """Return what each state multiplies in each row."""
        result = np.column_stack([inputs, np.ones(len(inputs))]).take(self.input, axis=1)
        if (turns := self.order != 0).any():
            order = self.order[turns]
            result[:, turns] = np.cos(
                2 * np.pi * (np.abs(order) * result[:, turns] - (order < 0) / 4)
            )
        return result


class Dynamics(NamedTuple):
    """How a block's share of the linear predictor moves in time. Its design holds the inputs.

    Those of ``own`` and ``shared`` depend on the time alone.
    """

    own: Process  # of each task
    shared: Process
    slopes: Process  # of each task too, on inputs that differ between rows of one time
    has_level: bool = False  # whether the first state of the first two is a level that may jump
    trend_share: float = 1.0  # what a calendar says of the first guess for trends


@dataclass(frozen=True)
class DynamicsEstimate:
    """What a fit has found of such a block, in the units of the linear predictor."""

    typical: Array  # the variances of ``own`` and then of ``slopes``, in a typical task
    shared: Array  # those of ``shared``
    time: Array  # (T,) the times that have rows
    shared_slope: float  # the change in the shared part over the step after the last
    n_jumps: int
    n_outliers: int

    def by_class(self) -> list[Self]:
        """Return it alone, as ``BlockEstimate`` does where there is one predictor."""
        return [self]
