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

from latentmtl._numerics.chain import Chain
from latentmtl._numerics.linalg import apply
from latentmtl._rows.blocks import Block
from latentmtl._typing import Array, Matrix

_LOG_DEVIATIONS = (np.log(1e-5), np.log(1e3))
_WIDEST = 2.5
"""The prior on a standard deviation is a gamma-like one, which falls off beyond this."""
_LOG_RATES = (np.log(1e-7), np.log(3.0))
_RATE_SPREAD = 1.5
"""The prior standard deviation of the logarithm of the rate at which a chain forgets."""


class Precision(NamedTuple):
    """The inverse of a block's prior covariance, which is block tridiagonal."""

    own: Array  # (L, W, W) within each level
    link: Array  # (L - 1, W, W) symmetric, between a level and the next; none if independent
    log_determinant: float

    def times(self, values: Array) -> Array:
        """Multiply by coefficients of shape (L, W)."""
        result = apply(self.own, values)
        if len(self.link):
            result[:-1] += apply(self.link, values[1:])
            result[1:] += apply(self.link, values[:-1])
        return result

    def trace_with(self, covariance: Array, with_next: Array) -> float:
        """Return the trace of the product with a covariance that is laid out in the same way."""
        within = np.einsum("lij,lij->", self.own, covariance)
        return float(within + 2 * np.vdot(self.link, with_next))


class Interpolation(NamedTuple):
    """The coefficients of n rows, as far as those of the known levels tell them."""

    weights: Matrix  # (n, L)
    unexplained: Array  # (n,) the share of the prior covariance that is left


def keys_of(block: Block, task: Array) -> Array:
    """Return each row's level. A time is the imaginary part, so keys sort by level, then time."""
    level = task if block.per_task else block.level
    level = np.zeros(len(task), np.intp) if level is None else level
    return level if block.time is None else level + 1j * block.time


def levels_of(keys: Array, n_terms: int, covariance_type: str, copies: int) -> "Levels":
    """Return the prior over these distinct, sorted keys."""
    kind = ChainedLevels if np.iscomplexobj(keys) else IndependentLevels
    return kind(keys, n_terms, covariance_type, copies)


@dataclass(frozen=True)
class Levels(ABC):
    """L levels of W coefficients: one for each term and, within a term, for each class.

    The terms have the covariance ``U D U'``, and the classes are independent. The parameters are
    the logarithms of the roots of D, then U's entries below its ones, then any about time.
    """

    keys: Array
    n_terms: int
    covariance_type: str
    copies: int  # the number of classes if each has coefficients of its own, and otherwise one

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def width(self) -> int:
        """W."""
        return self.n_terms * self.copies

    @property
    def n_deviations(self) -> int:
        """The number of parameters that are logarithms of standard deviations."""
        return 1 if self.covariance_type == "spherical" else self.n_terms

    @property
    def _n_correlations(self) -> int:
        return self.n_terms * (self.n_terms - 1) // 2 if self.covariance_type == "full" else 0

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

    def start(self) -> Array:
        """Return the first parameters."""
        return np.r_[np.full(self.n_deviations, np.log(0.3)), np.zeros(self._n_correlations)]

    def limits(self) -> Array:
        """Return the least and greatest value of each parameter, as two rows."""
        result = np.repeat([[-1e4], [1e4]], len(self.start()), axis=1)
        result[:, : self.n_deviations] = np.array(_LOG_DEVIATIONS)[:, None]
        return result

    def penalty(self, parameters: Array) -> float:
        """Return minus the log prior, which keeps each variance off zero as that on Psi does."""
        spread = (self.root(parameters) ** 2).sum() / self.n_terms
        return float(0.5 * spread / _WIDEST**2 - parameters[: self.n_deviations].sum())

    def root(self, parameters: Array) -> Array:
        """Return the lower triangular root of :meth:`covariance`."""
        unit = np.eye(self.n_terms)
        if count := self._n_correlations:
            unit[np.tri(self.n_terms, k=-1, dtype=bool)] = parameters[self.n_deviations :][:count]
        return unit * np.exp(parameters[: self.n_deviations])

    def covariance(self, parameters: Array) -> Array:
        """Return the covariance of one level's terms."""
        root = self.root(parameters)
        return root @ root.T

    def for_all_copies(self, matrix: Array) -> Array:
        """Turn a matrix over the terms into one over a level's coefficients."""
        return matrix if self.copies == 1 else np.kron(matrix, np.eye(self.copies))

    def _of_one_level(self, root: Array) -> tuple[Array, float]:
        """Return one level's precision and its log-determinant."""
        inverse = np.linalg.inv(root)
        log_determinant = -2 * self.copies * np.log(root.diagonal()).sum()
        return self.for_all_copies(inverse.T @ inverse), float(log_determinant)

    def correlation_curvature(self, parameters: Array, mean: Array, covariance: Array) -> Array:
        """Return what the likelihood's curvature gains because the covariance is quadratic in U."""
        return np.zeros((len(parameters),) * 2)

    @abstractmethod
    def precision(self, parameters: Array, root: Array | None = None) -> Precision:
        """Return the precision of all coefficients. ``root`` replaces that of the parameters."""

    @abstractmethod
    def covariance_times(self, parameters: Array, values: Array) -> Array:
        """Multiply the covariance of all coefficients by values of shape (L, W, r)."""

    @abstractmethod
    def interpolate(self, parameters: Array, keys: Array) -> Interpolation:
        """Express the coefficients at any keys by those of these levels."""


class IndependentLevels(Levels):
    """Levels that know nothing of each other."""

    def precision(self, parameters: Array, root: Array | None = None) -> Precision:
        within, log_determinant = self._of_one_level(
            self.root(parameters) if root is None else root
        )
        own = np.broadcast_to(within, (len(self), *within.shape))
        return Precision(own, own[:0], len(self) * log_determinant)

    def correlation_curvature(self, parameters: Array, mean: Array, covariance: Array) -> Array:
        result, first = np.zeros((len(parameters),) * 2), self.n_deviations
        if not self._n_correlations:
            return result
        # The slope in the covariance S is G = S⁻¹ (sum of E[bb'] - L S) S⁻¹ / 2. The curvature
        # between U[i, j] and U[k, j] is -2 D[j] G[i, k], of which the concave part is kept.
        shape, prior = (self.n_terms, self.copies) * 2, self.covariance(parameters)
        squares = np.einsum("icjc->ij", (mean.T @ mean + covariance.sum(0)).reshape(shape))
        inverse = np.linalg.inv(prior)
        values, vectors = np.linalg.eigh(
            inverse @ (len(self) * self.copies * prior - squares) @ inverse
        )
        concave = (vectors * np.maximum(values, 0.0)) @ vectors.T
        i, j = np.tril_indices(self.n_terms, -1)
        result[first:, first:] = (
            concave[i[:, None], i] * (j[:, None] == j) * np.exp(2 * parameters[j])
        )
        return result

    def covariance_times(self, parameters: Array, values: Array) -> Array:
        return self.for_all_copies(self.covariance(parameters)) @ values

    def interpolate(self, parameters: Array, keys: Array) -> Interpolation:
        place = np.minimum(np.searchsorted(self.keys, keys), len(self) - 1)
        is_known = (self.keys[place] == keys).astype(float)
        weights = sparse.csr_array(
            (is_known, place, np.arange(len(keys) + 1)), (len(keys), len(self))
        )
        return Interpolation(weights, 1 - is_known)


class ChainedLevels(Levels):
    """Ornstein-Uhlenbeck processes, one for each real part of the keys.

    The first parameters describe one step's innovation, and the last is the logarithm of the rate
    of forgetting. Unlike the stationary variance, they stay apart in a random walk.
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
        return float(np.exp(-np.exp(parameters[-1])))

    def start(self) -> Array:
        result = np.append(super().start(), self._usual_log_rate)
        result[: self.n_deviations] += 0.5 * self._usual_log_rate
        return result

    def limits(self) -> Array:
        return np.column_stack([super().limits()[:, :-1], _LOG_RATES])

    def penalty(self, parameters: Array) -> float:
        of_rate = 0.5 * ((parameters[-1] - self._usual_log_rate) / _RATE_SPREAD) ** 2
        return super().penalty(parameters) + float(of_rate)

    def root(self, parameters: Array) -> Array:
        return super().root(parameters) / np.sqrt(_fresh_share(np.exp(parameters[-1])))

    def precision(self, parameters: Array, root: Array | None = None) -> Precision:
        # It is the Kronecker product of one level's precision with that of a chain of variance
        # one, in which x[t + 1] = kept * x[t] + an innovation of variance fresh.
        within, log_determinant = self._of_one_level(
            self.root(parameters) if root is None else root
        )
        gaps, which = self._gaps
        decay = np.exp(parameters[-1]) * gaps
        kept, fresh = np.exp(-decay), _fresh_share(decay)
        own = np.append(1.0, (1 / fresh)[which])
        own[:-1] += (kept**2 / fresh)[which]
        return Precision(
            own[:, None, None] * within,
            (-kept / fresh)[which, None, None] * within,
            len(self) * log_determinant - self.width * float(np.log(fresh)[which].sum()),
        )

    def covariance_times(self, parameters: Array, values: Array) -> Array:
        own, link, _ = self.precision(parameters)
        return Chain(own, link).solve(values.reshape(-1, values.shape[2])).reshape(values.shape)

    def interpolate(self, parameters: Array, keys: Array) -> Interpolation:
        after = np.searchsorted(self.keys, keys, side="right")
        places = np.clip(np.column_stack([after - 1, after]), 0, len(self) - 1)
        rate = np.exp(parameters[-1])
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
