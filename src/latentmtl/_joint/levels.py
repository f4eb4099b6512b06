"""A block's levels and the normal prior on their coefficients: independent, or chained in time.

Parameters are on scales where a step of one is large. The first are logarithms of standard
deviations, in standardised units.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from latentmtl._evidence.blocks import Block
from latentmtl._joint.pivots import ChainPivot
from latentmtl._typing import Array, Matrix

_LOG_DEVIATIONS = (np.log(1e-5), np.log(1e3))
_WIDEST = 2.5
"""The prior on a standard deviation is a gamma-like one, which falls off beyond this."""
_LOG_RATES = (np.log(1e-7), np.log(3.0))
_RATE_SPREAD = 1.5
"""The prior standard deviation of the logarithm of the rate at which a chain forgets."""


class Precision(NamedTuple):
    """The inverse of a block's prior covariance."""

    own: Array  # (L, W, W) within each level
    link: Array  # (L - 1,) between a level and the next; empty for independent levels
    log_determinant: float

    def times(self, values: Array) -> Array:
        """Multiply by coefficients of shape (L, W)."""
        result = np.einsum("lij,lj->li", self.own, values)
        if len(self.link):
            result[:-1, 0] += self.link * values[1:, 0]
            result[1:, 0] += self.link * values[:-1, 0]
        return result

    def trace_with(self, covariance: Array, with_next: Array) -> float:
        """Return the trace of the product with a covariance that is laid out in the same way."""
        return float(np.einsum("lij,lij->", self.own, covariance) + 2 * self.link @ with_next)


class Interpolation(NamedTuple):
    """The coefficients of n rows, as far as those of the known levels tell them."""

    weights: Matrix  # (n, L)
    unexplained: Array  # (n,) the share of the prior covariance that is left


def keys_of(block: Block, task: Array) -> Array:
    """Return each row's level. A time is the imaginary part, so keys sort by level, then time."""
    level = task if block.per_task else block.level
    level = np.zeros(len(task), np.intp) if level is None else level
    return level if block.time is None else level + 1j * block.time


def levels_of(keys: Array, width: int, covariance_type: str) -> "Levels":
    """Return the prior over these distinct, sorted keys."""
    if not np.iscomplexobj(keys):
        return IndependentLevels(keys, width, covariance_type)
    if width != 1:
        raise ValueError(f"A Block with a time has one column in its design, not {width}.")
    return ChainedLevels(keys, width, covariance_type)


@dataclass(frozen=True)
class Levels(ABC):
    """L levels of W coefficients."""

    keys: Array
    width: int
    covariance_type: str

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def n_deviations(self) -> int:
        """The number of parameters that are logarithms of standard deviations."""
        return 1 if self.covariance_type == "spherical" else self.width

    @property
    def n_links(self) -> int:
        """The length of ``Precision.link``."""
        return 0

    @property
    def time(self) -> Array | None:
        """Each level's time."""
        return None

    def persistence(self, parameters: Array) -> float:
        """Return the correlation across one step in time."""
        return 0.0

    @abstractmethod
    def start(self) -> Array:
        """Return the first parameters."""

    def limits(self) -> Array:
        """Return the least and greatest value of each parameter, as two rows."""
        result = np.repeat([[-1e4], [1e4]], len(self.start()), axis=1)
        result[:, : self.n_deviations] = np.array(_LOG_DEVIATIONS)[:, None]
        return result

    def penalty(self, parameters: Array) -> float:
        """Return minus the log prior, which keeps each variance off zero as that on Psi does."""
        spread = np.trace(self.covariance(parameters)) / self.width
        return float(0.5 * spread / _WIDEST**2 - parameters[: self.n_deviations].sum())

    @abstractmethod
    def covariance(self, parameters: Array) -> Array:
        """Return the covariance of one level's coefficients."""

    @abstractmethod
    def precision(self, parameters: Array) -> Precision:
        """Return the precision of all coefficients."""

    @abstractmethod
    def covariance_times(self, parameters: Array, values: Array) -> Array:
        """Multiply the covariance of all coefficients by values of shape (L, W, r)."""

    @abstractmethod
    def interpolate(self, parameters: Array, keys: Array) -> Interpolation:
        """Express the coefficients at any keys by those of these levels."""


class IndependentLevels(Levels):
    """The covariance is ``U D U'``. After D's, the parameters are U's entries below its ones."""

    def start(self) -> Array:
        n_below = self.width * (self.width - 1) // 2 if self.covariance_type == "full" else 0
        return np.r_[np.full(self.n_deviations, np.log(0.3)), np.zeros(n_below)]

    def _root(self, parameters: Array) -> Array:
        unit = np.eye(self.width)
        if len(below := parameters[self.n_deviations :]):
            unit[np.tri(self.width, k=-1, dtype=bool)] = below
        return unit * np.exp(parameters[: self.n_deviations])

    def covariance(self, parameters: Array) -> Array:
        root = self._root(parameters)
        return root @ root.T

    def precision(self, parameters: Array) -> Precision:
        inverse = np.linalg.inv(self._root(parameters))
        own = np.broadcast_to(inverse.T @ inverse, (len(self), *inverse.shape))
        log_determinant = -2 * len(self) * self.width * parameters[: self.n_deviations].mean()
        return Precision(own, np.zeros(0), float(log_determinant))

    def covariance_times(self, parameters: Array, values: Array) -> Array:
        return self.covariance(parameters) @ values

    def interpolate(self, parameters: Array, keys: Array) -> Interpolation:
        place = np.minimum(np.searchsorted(self.keys, keys), len(self) - 1)
        is_known = (self.keys[place] == keys).astype(float)
        weights = sparse.csr_array(
            (is_known, place, np.arange(len(keys) + 1)), (len(keys), len(self))
        )
        return Interpolation(weights, 1 - is_known)


class ChainedLevels(Levels):
    """Ornstein-Uhlenbeck processes, one for each real part of the keys.

    The parameters are the logarithms of the standard deviation of one step's innovation, and of
    the rate of forgetting. Unlike the stationary variance, they stay apart in a random walk.
    """

    @property
    def n_links(self) -> int:
        return len(self) - 1

    @property
    def time(self) -> Array:
        return self.keys.imag

    @cached_property
    def _gaps(self) -> tuple[Array, Array]:
        """The distinct times from one key to the next, and which each key has."""
        return np.unique(_gap(self.keys[:-1], self.keys[1:]), return_inverse=True)

    @cached_property
    def _usual_log_rate(self) -> float:
        """That of a chain that forgets a few times over the span of the data."""
        return float(np.log(3 / (np.ptp(self.time) + 5)))

    def persistence(self, parameters: Array) -> float:
        return float(np.exp(-np.exp(parameters[1])))

    def start(self) -> Array:
        return np.array([np.log(0.3) + 0.5 * self._usual_log_rate, self._usual_log_rate])

    def limits(self) -> Array:
        return np.array([_LOG_DEVIATIONS, _LOG_RATES]).T

    def penalty(self, parameters: Array) -> float:
        of_rate = 0.5 * ((parameters[1] - self._usual_log_rate) / _RATE_SPREAD) ** 2
        return super().penalty(parameters) + float(of_rate)

    def covariance(self, parameters: Array) -> Array:
        return np.full((1, 1), np.exp(2 * parameters[0]) / _fresh_share(np.exp(parameters[1])))

    def precision(self, parameters: Array) -> Precision:
        variance, (gaps, which) = self.covariance(parameters)[0, 0], self._gaps
        decay = np.exp(parameters[1]) * gaps
        kept, innovation = np.exp(-decay), variance * _fresh_share(decay)
        own = np.append(1 / variance, (1 / innovation)[which])
        own[:-1] += (kept**2 / innovation)[which]
        log_determinant = -np.log(variance) - np.log(innovation)[which].sum()
        return Precision(own[:, None, None], (-kept / innovation)[which], float(log_determinant))

    def covariance_times(self, parameters: Array, values: Array) -> Array:
        own, link, _ = self.precision(parameters)
        pivot = ChainPivot(np.column_stack([0.5 * own.ravel(), np.append(link, 0.0)])[None])
        return pivot.solve(values.swapaxes(0, 1)).swapaxes(0, 1)

    def interpolate(self, parameters: Array, keys: Array) -> Interpolation:
        after = np.searchsorted(self.keys, keys, side="right")
        places = np.clip(np.column_stack([after - 1, after]), 0, len(self) - 1)
        rate = np.exp(parameters[1])
        since = np.where(after > 0, rate * _gap(self.keys[places[:, 0]], keys), np.inf)
        until = np.where(after < len(self), rate * _gap(keys, self.keys[places[:, 1]]), np.inf)
        # The bridge between the known times on either side, of which one or both may be missing.
        behind, ahead, whole = (_fresh_share(each) for each in (since, until, since + until))
        shares = np.column_stack([np.exp(-since) * ahead, np.exp(-until) * behind]) / whole[:, None]
        weights = sparse.csr_array(
            (shares.ravel(), places.ravel(), 2 * np.arange(len(keys) + 1)), (len(keys), len(self))
        )
        return Interpolation(weights, behind * ahead / whole)


def _gap(earlier: Array, later: Array) -> Array:
    """Return the time between keys, which is infinite if they are on different chains."""
    return np.where(earlier.real == later.real, later.imag - earlier.imag, np.inf)


def _fresh_share(decay: Array) -> Array:
    """Return the share of the variance that is new once correlation has fallen to exp(-decay)."""
    return -np.expm1(-2 * decay)
