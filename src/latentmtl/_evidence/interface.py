"""The interface between the engine and the two spaces in which it can work.

Narrow data is summed into a matrix over the weights for each task. Wide data keeps one term for
each row, and works with matrices over a task's rows. The engine cannot tell them apart:

    Table --evidence--> Evidence --integrate--> Marginal --posterior--> Posterior
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeAlias

import numpy as np

from latentmtl._evidence.covariance import CovarianceForm
from latentmtl._evidence.latent import Regressors
from latentmtl._evidence.scaling import Scaling
from latentmtl._typing import Array, Matrix

SiteFunction: TypeAlias = Callable[[Array, Array, Array], tuple[Array, Array, Array]]
"""From y and the predictor's mean and variance to an expected log-likelihood, its slope in the
mean, and minus twice its slope in the variance."""


def sites(
    function: SiteFunction,
    y: Array,
    sample_weight: Array | None,
    offset: Array | float,
    mean: Array,
    variance: Array,
) -> tuple[Array, Array, Array]:
    """Return w, h and c of the quadratic ``-w eta^2 / 2 + h eta + c`` that stands for each row.

    Its expectation, and that expectation's slopes, agree with the function's.
    """
    value, slope, curvature = function(y, mean + offset, variance)
    shift = slope + curvature * mean
    constant = value - mean * slope + 0.5 * curvature * (variance - mean * mean)
    if sample_weight is None:
        return curvature, shift, constant
    return curvature * sample_weight, shift * sample_weight, constant * sample_weight


@dataclass(frozen=True)
class LoadingsBound:
    """The bound as a concave quadratic in the loadings, about their current value."""

    gradient: Array  # (D, T)
    curvature: Callable[[Array], Array]
    diagonal: Array  # (D, T) the curvature's diagonal, or an estimate of it
    matrix: Array | None = None  # (D * T, D * T) the curvature, where it is affordable

    def __add__(self, other: "LoadingsBound") -> "LoadingsBound":
        return LoadingsBound(
            self.gradient + other.gradient,
            lambda step: self.curvature(step) + other.curvature(step),
            self.diagonal + other.diagonal,
            None if self.matrix is None or other.matrix is None else self.matrix + other.matrix,
        )


class Posterior(Protocol):
    """Each task's belief about its weights, in one branch or averaged over all."""

    @property
    def regressors(self) -> Regressors:
        """The belief about s that this one was built on."""

    @property
    def mean(self) -> Array:
        """Mean weights, of shape (K, D)."""

    @property
    def covariance(self) -> Array:
        """Covariance of the weights, of shape (K, D, D)."""

    def expected(self, evidence: Any = None) -> Array:
        """Average each task's evidence, by default the one that this belief comes from."""

    def psi_statistics(self, form: CovarianceForm) -> Any:
        """Return statistics that add up over branches and can ``update`` Psi."""

    def with_uncertainty(self, uncertainty: Array | None, inflation: tuple[float, float]) -> Self:
        """Widen this belief by a covariance of the loadings, and by inflation about the spread.

        ``inflation`` holds the share by which Psi may be larger, and the same for the variance of s
        divided by that variance.
        """

    def variances(self, scaling: Scaling) -> Array:
        """Return the variance of each weight in the user's units, of shape (K, 1 + F)."""

    def predictor(self, scaling: Scaling, X: Matrix, task: Array | None) -> tuple[Array, Array]:
        """Return mean and variance of ``design @ weights``, in each row's task or in all."""

    def sample(self, n_samples: int, rng: np.random.Generator) -> Array:
        """Draw weights, of shape (n_samples, K, D)."""


class Marginal(Protocol):
    """Evidence with the task's own deviation e integrated out: a quadratic in ``W t``."""

    def quadratic(self, loadings: Array) -> Array:
        """Return Q of shape (K, T, T), such that the log-likelihood is ``-t'Qt / 2``."""

    def loadings_bound(self, loadings: Array, regressors: Regressors) -> LoadingsBound:
        """Return the expected log-likelihood as a function of the loadings."""

    def posterior(self, loadings: Array, regressors: Regressors) -> Posterior:
        """Combine q(theta | s) with a belief about s."""


class Evidence(Protocol):
    """Each task's log-likelihood, or a stand-in for it, as a quadratic in its weights."""

    @property
    def values(self) -> Array:
        """The numbers that define it, flat."""

    @property
    def magnitude(self) -> float:
        """Size of the terms that cancel in the bound, which sets its rounding error."""

    def with_values(self, values: Array) -> Self:
        """Return evidence of the same layout with other numbers."""

    def rescaled(self, scale: Array | float, constant: Array) -> Self:
        """Return ``scale * self + constant``, task by task."""

    def take(self, index: Array) -> Self:
        """Select tasks. An index of -1 gives a task with no rows."""

    def overwritten(self, index: Array, new: Self, total: int) -> Self:
        """Return evidence of ``total`` tasks in which those at ``index`` are replaced."""

    def __add__(self, other: Self) -> Self: ...

    def integrate(self, root: Array, varying: Array) -> Marginal:
        """Integrate out e, whose covariance has this root."""


class Table(Protocol):
    """The source of evidence: rows in memory or on a cluster."""

    @property
    def counts(self) -> Array:
        """Each task's total weight."""

    def evidence(self, function: SiteFunction, posterior: Any = None) -> Evidence:
        """Sum the rows' quadratics about a posterior, or about weights of zero."""


def evidence_for_each(
    table: Table, function: SiteFunction, posteriors: Sequence[Any]
) -> Iterable[Evidence]:
    """Sum the rows' quadratics about each posterior, in one pass if the table offers that."""
    if together := getattr(table, "evidence_for_each", None):
        return together(function, posteriors)
    return (table.evidence(function, posterior) for posterior in posteriors)
