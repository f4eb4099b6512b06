"""Series as they stand between two steps of learning: the rows, and all estimates."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from latentmtl._evidence.interface import RowTerms
from latentmtl._rows.scaling import Scaling
from latentmtl._series.events import Events
from latentmtl._series.panel import Panel, StateSpace
from latentmtl._series.pooling import Pooling
from latentmtl._series.shared import SharedSeries
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood

_MOST_INFLUENCE = 4.0
"""No task counts for more than so many typical ones in what tasks share. One that is constant
would otherwise hold the shared series at zero."""
_LONGEST_MOVE = 2.0
"""How far a row's quadratic may reach from the mean at which it is made, in standardised units."""
LEAST_LOADING = 0.05


class Sites(NamedTuple):
    """Each row's log-likelihood as ``constant - weight * (target - eta)^2 / 2``, at unit noise."""

    target: Array
    weight: Array
    constant: Array

    @classmethod
    def of(cls, terms: RowTerms, mean: Array, variance: Array, is_exact: bool) -> Self:
        """Match the rows' expected log-likelihoods about these moments of eta."""
        value, slope, weight = np.broadcast_arrays(*terms[:3])
        if not is_exact:
            weight = np.maximum(weight, np.abs(slope) / _LONGEST_MOVE + 1e-10)
        move = slope / weight
        return cls(mean + move, weight, value + 0.5 * weight * (move**2 + variance))


@dataclass(frozen=True)
class Rules:
    """What a fit was told, and never changes."""

    space: StateSpace
    scaling: Scaling
    may_vary: Array  # (D,) which weights differ between tasks
    mean_precision: Array  # (D,) of the prior on their mean
    has_noise: bool  # whether the sites are exact up to a noise variance, which is learned
    has_outliers: bool


@dataclass(frozen=True)
class Series:
    """The rows, and all that is known of their dynamics, in standardised units."""

    rules: Rules
    panel: Panel
    likelihood: Likelihood
    held: Array  # (n,) what other effects add
    sites: Sites
    events: Events
    pooling: Pooling
    log_variances: Array  # (K, J) of ``process``, and then of the noise
    step_variances: Array  # (K,) the typical variance of a row, given the earlier ones
    levels: Array  # (K,) each task's mean target, less the next
    usual_level: float
    mean: Array  # (D + 1,) the mean weights, and the slope of a task's loading in its level
    shared: SharedSeries

    @cached_property
    def design(self) -> Array:
        """The standardised features."""
        return self.rules.scaling.design(self.panel.rows.X)

    @cached_property
    def offset(self) -> Array:
        """What is known of each row's linear predictor beforehand."""
        return np.broadcast_to(self.rules.scaling.offset(self.panel.rows.offset), len(self.held))

    @property
    def loadings(self) -> Array:
        """How far each task is expected to follow the shared series. Large amounts swing more."""
        return np.maximum(1 + self.mean[-1] * self.levels, 0.0)

    @cached_property
    def variances(self) -> Array:
        """Those of each task's components and noise. A loading errs in proportion to its mean."""
        size = np.maximum(self.loadings, LEAST_LOADING)[:, None] ** (2 * self.pooling.is_loading)
        return size * np.exp(self.log_variances)

    @property
    def scales(self) -> Array | None:
        """Each task's variances over those of a typical one, if tasks have their own noise."""
        if not self.rules.has_outliers:
            return None
        return np.exp(self.pooling.log_scales(self.log_variances))

    @property
    def influence(self) -> Array:
        """How much each task's rows count in what tasks share."""
        precision = self.loadings**2 / self.step_variances
        typical = np.median(precision[np.diff(self.panel.edges) > 0])
        return _MOST_INFLUENCE * typical / np.maximum(precision, _MOST_INFLUENCE * typical)

    @cached_property
    def noise(self) -> Array:
        """Each row's noise variance, outliers aside."""
        unit = np.exp(self.log_variances[:, -1])[self.panel.task] if self.rules.has_noise else 1.0
        return unit / (self.sites.weight * self.panel.frequency)

    def moved(self, **changes: object) -> Self:
        """Return the same rows with other estimates."""
        result = replace(self, **changes)  # type: ignore[arg-type]
        vars(result).update(design=self.design, offset=self.offset)
        return result


def row_constants(series: Series) -> Array:
    """Return what each row's log-likelihood has beyond a normal density of its target."""
    frequency, sites = series.panel.frequency, series.sites
    result = 0.5 * np.log(2 * np.pi * series.noise)
    if series.rules.has_noise:
        return result - 0.5 * frequency * np.log(2 * np.pi * series.noise * frequency)
    return result + frequency * sites.constant
