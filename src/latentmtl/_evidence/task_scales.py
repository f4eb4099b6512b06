"""A scale s for each task, which multiplies its noise and, to some power, its weights' spread.

The scales have a small model of their own, in which a task's weights are one normal about a
centre: see ``scale_curves.py``. So a task's scale follows from its own evidence, whatever the prior
is. The engine then takes the scales as given. It divides each task's evidence by s^2, and sees the
weights in units of the *size* ``s^power``: see ``own_units.py``.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import digamma, polygamma

from latentmtl._evidence.own_units import OwnUnits
from latentmtl._evidence.scale_curves import ScaleCurves, ScaleLaw
from latentmtl._numerics.special import inverse_trigamma
from latentmtl._typing import Array

_LEAST_NOISE = 1e-13
"""Relative to the variance of y. Below it, rounding would decide a task's evidence."""


@dataclass(frozen=True)
class ScalePrior:
    """What the tasks' scales have in common, in standardised units."""

    law: ScaleLaw
    centre: Array  # (D,) This and the next have a further row for any scaled effects.
    factor: Array  # (D, U) F, or its diagonal for wide data
    pivot: Array  # (D,) with the next two as in ``OwnUnits``
    is_scaled: Array
    scales_effects: bool = False
    exact_noise: float = 0.0  # the variance that a task with no residuals is taken to have
    mean_size: float = 1.0  # of ``s^power`` over the fitted tasks
    size_variance: float = 0.0  # over them, once it is divided by that mean
    are_known: bool = False  # from the dynamics of series, so that none is inferred here
    least_power: float = 0.1  # unless it is zero. Below 0.1, the sizes would hardly differ.

    def curves(self, evidence: Any, counts: Array) -> ScaleCurves:
        """Decompose evidence at unit noise, which holds no effects."""
        return ScaleCurves.of(evidence, counts, self.centre, self.factor)

    def scales(self, curves: ScaleCurves) -> "TaskScales":
        """Infer each task's scale."""
        padded = curves.with_noise_if_exact(self.exact_noise)
        found = padded.posterior(self.law)
        log_relative, freedom = as_gamma(found.mean, found.variance)
        log_relative = np.maximum(log_relative, np.log(_LEAST_NOISE / self.law.noise))
        correction = found.log_evidence - padded.at(self.law, log_relative)[0]
        padding = padded.residual - curves.residual
        return TaskScales(self, np.exp(log_relative), freedom, correction, padding)

    def without_rows(self) -> Array:
        """Return the relative noise variance of a task with no rows, and its degrees of freedom."""
        if self.are_known:
            return np.array([1.0, np.inf])
        log_relative, freedom = as_gamma(np.zeros(1), np.array([self.law.deviation**2]))
        return np.r_[np.exp(log_relative), freedom]

    def units(self, relative: Array, has_rows: Array) -> OwnUnits | None:
        """Return the units of tasks with this relative noise, unless all tasks have the same."""
        if not self.law.power:
            return None
        size = np.where(has_rows, relative ** (0.5 * self.law.power) / self.mean_size, 1.0)
        variance = self.size_variance * ~has_rows
        return OwnUnits(
            size, variance, self.pivot, self.is_scaled, self.scales_effects, self.law.power
        )


@dataclass(frozen=True)
class TaskScales:
    """The scales of some tasks."""

    prior: ScalePrior
    relative: Array  # (K,) s^2: a task's noise variance over the typical one
    freedom: Array  # (K,) the degrees of freedom of that
    correction: Array  # (K,) the log-evidence with s integrated out, less that at this s
    padding: Array  # (K,) the squares from ``ScaleCurves.with_noise_if_exact``

    @classmethod
    def known(cls, prior: ScalePrior, relative: Array, counts: Array) -> "TaskScales":
        """Take scales as given, for whitened evidence that has been multiplied by ``relative``."""
        freedom, correction = np.full(len(counts), np.inf), 0.5 * counts * np.log(relative)
        return cls(prior, relative, freedom, correction, np.zeros(len(counts)))

    def normalised(self, has_rows: Array) -> "TaskScales":
        """Let the sizes of these tasks average one."""
        size = self.relative[has_rows] ** (0.5 * self.prior.law.power)
        mean = float(size.mean())
        prior = replace(self.prior, mean_size=mean, size_variance=float(size.var()) / mean**2)
        return replace(self, prior=prior)


def as_gamma(mean: Array, variance: Array) -> tuple[Array, Array]:
    """Match a gamma distribution of ``1 / s^2`` to these moments of ``log s^2``.

    Returns minus the logarithm of its mean, and its degrees of freedom. The noise is then
    Student's t.
    """
    shape = inverse_trigamma(variance)
    return mean + digamma(shape) - np.log(shape), 2 * shape


def log_moments(freedom: Array) -> tuple[Array, Array]:
    """Undo :func:`as_gamma`: return the moments of ``log s^2``, less the logarithm that it gave."""
    shape = 0.5 * freedom
    return np.log(shape) - digamma(shape), polygamma(1, shape)
