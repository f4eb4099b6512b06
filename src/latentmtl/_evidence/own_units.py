"""Weights measured in each task's own units, so that one prior serves tasks of all sizes.

A task of *size* c has the weights ``theta = pivot + c (own - pivot)``, and priors and solvers see
only ``own``. Sizes average one, so the mean of ``own`` is the population's mean in y's units. For
amounts the pivot is near zero, and weights are proportional to size. Where it is the mean itself,
size scales nothing but a task's departure from the mean. This file converts both ways.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from latentmtl._evidence.latent import Regressors
from latentmtl._evidence.moments import predictor_moments
from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._numerics.linalg import apply, dot, outer
from latentmtl._numerics.memory import empty
from latentmtl._numerics.threads import blocks, run_blocks
from latentmtl._rows.scaling import Scaling
from latentmtl._typing import Array, Matrix

_EDGES = np.r_[-np.inf, np.linspace(-2.0, 2.5, 10), np.inf]
"""Of the strata, in standard deviations of the logarithm of a size."""
N_STRATA = len(_EDGES) - 1


@dataclass(frozen=True)
class OwnUnits:
    """The units of some tasks."""

    size: Array  # (K,) the mean of c
    size_variance: Array  # (K,) zero unless the task has no rows
    pivot: Array  # (D,)
    is_scaled: Array  # (D,) False for a weight that all tasks share
    scales_effects: bool  # whether c also multiplies what the effects add
    power: float  # c is proportional to this power of the noise's standard deviation

    @cached_property
    def stretch(self) -> Array:
        """The slope of each weight in its own one, of shape (K, D)."""
        return np.where(self.is_scaled, self.size[:, None], 1.0)

    @cached_property
    def shift(self) -> Array:
        """The weights where the own ones are zero, of shape (K, D)."""
        return (1 - self.stretch) * self.pivot

    @property
    def on_effects(self) -> Array:
        """What multiplies the effects in each task."""
        return self.size if self.scales_effects else np.ones(len(self.size))

    def with_scaled_effects(self, evidence: WeightEvidence) -> WeightEvidence:
        """Re-express evidence for coefficients in own units, and leave the weights as they are."""
        factor, cells = self.on_effects[:, None, None], evidence.layout.cells
        sums = {
            (a, b): own * factor[cells[a, b].task] ** (1 + bool(a))
            for (a, b), own in evidence.sums.items()
        }
        return replace(evidence, sums=sums)

    def evidence(self, evidence: WeightEvidence) -> WeightEvidence:
        """Re-express evidence for weights and coefficients in own units."""

        def converted(rows: Array, task: Array) -> Array:
            """Change the first axis of each matrix from ``[theta, 1]`` to ``[own, 1]``."""
            last = rows[:, -1] + apply(rows[:, :-1].swapaxes(1, 2), self.shift[task])
            return np.concatenate([rows[:, :-1] * self.stretch[task, :, None], last[:, None]], 1)

        matrix = empty(*evidence.matrix.shape)
        ones = np.ones((len(matrix), 1))
        stretch, origin = np.hstack([self.stretch, ones]), np.hstack([self.shift, ones])

        def work(at: slice) -> None:
            """Do so on both axes. Only the last row and column see the shift."""
            own, last = matrix[at], apply(evidence.matrix[at], origin[at])
            np.multiply(evidence.matrix[at], outer(stretch[at], stretch[at]), out=own)
            own[:, -1] = own[:, :, -1] = last * stretch[at]
            own[:, -1, -1] = dot(last, origin[at])

        run_blocks(work, blocks(len(matrix), matrix.shape[1] ** 2))
        sums = {
            (a, b): own if a else converted(own, evidence.layout.cells[a, b].task)
            for (a, b), own in self.with_scaled_effects(evidence).sums.items()
        }
        return replace(evidence, matrix=matrix, sums=sums)

    @cached_property
    def _log_variance(self) -> Array:
        """The variance of log c. A size that is unknown is log-normal."""
        return np.log1p(self.size_variance)

    @property
    def mean_noise(self) -> Array:
        """The mean of each task's noise variance, over that at its mean size."""
        order = 2 / self.power
        return np.exp(0.5 * order * (order - 1) * self._log_variance)

    def strata(self) -> list["Stratum"]:
        """Cut the sizes that are unknown into ranges."""
        if not self.size_variance.any():
            return [Stratum(1.0, self, np.ones(len(self.size)))]
        shares, deviation = np.diff(ndtr(_EDGES)), np.sqrt(self._log_variance)
        # Each is the mean of a power of c within the ranges, over its mean in all.
        first, second, noise = (
            np.diff(ndtr(_EDGES[:, None] - order * deviation), axis=0) / shares[:, None]
            for order in (1, 2, 2 / self.power)
        )
        variance = np.maximum((1 + self.size_variance) * second - first**2, 0.0) * (deviation > 0)
        return [
            Stratum(share, replace(self, size=self.size * mean, size_variance=own), factor)
            for share, mean, own, factor in zip(shares, first, variance, noise, strict=True)
        ]

    def converted_draws(self, own: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Convert draws of shape (K, D, S), and draw the sizes that are unknown.

        Also returns each noise variance over its mean, of shape (K, S).
        """
        squared = self._log_variance[:, None]
        error = np.sqrt(squared) * rng.standard_normal((len(own), own.shape[2])) - 0.5 * squared
        size, pivot = self.size[:, None] * np.exp(error), self.pivot[:, None]
        weights = np.where(self.is_scaled[:, None], pivot + size[:, None] * (own - pivot), own)
        return weights, np.exp(2 / self.power * error) / self.mean_noise[:, None]

    def covariance(self, own: Array) -> Array:
        """Convert each task's covariance of its weights."""
        is_uncertain = np.outer(self.is_scaled, self.is_scaled) * self.size_variance[:, None, None]
        return own * (outer(self.stretch, self.stretch) + is_uncertain)


class Stratum(NamedTuple):
    """A range of the sizes that are unknown."""

    share: float
    units: OwnUnits | None
    noise_factor: Array  # (K,) the noise variance in it, over the mean in all


@dataclass(frozen=True)
class InCommonUnits:
    """A posterior over weights in own units, converted to the units that all tasks share."""

    own: Any
    units: OwnUnits

    @property
    def regressors(self) -> Regressors:
        return self.own.regressors

    @cached_property
    def mean(self) -> Array:
        return self.units.shift + self.units.stretch * self.own.mean

    @cached_property
    def covariance(self) -> Array:
        units = self.units
        result, unsure = units.covariance(self.own.covariance), units.size_variance > 0
        reach = (self.own.mean[unsure] - units.pivot) * units.is_scaled
        result[unsure] += units.size_variance[unsure, None, None] * outer(reach, reach)
        return result

    def variances(self, scaling: Scaling) -> Array:
        return scaling.variances(self.covariance)

    def predictor(self, scaling: Scaling, X: Matrix, task: Array | None) -> tuple[Array, Array]:
        return predictor_moments(self.mean, self.covariance, scaling, X, task)
