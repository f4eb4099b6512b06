"""The interface between the engine and the two spaces in which it can work.

*Evidence* is a task's log-likelihood as a quadratic in its weights. Narrow data is summed into a
matrix over the weights for each task. Wide data keeps a quadratic for each row, and works with
matrices over a task's rows. The engine cannot tell them apart:

    Table --evidence_for_each--> Evidence --a solver--> Marginal --posterior--> Posterior
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

import numpy as np

from latentmtl._evidence.covariance import CovarianceForm
from latentmtl._evidence.latent import Regressors
from latentmtl._rows.scaling import Scaling
from latentmtl._typing import Array, Matrix

TASK = "task_number"
"""Among a likelihood's columns, one that it has only if it needs to know each row's task."""


def with_task_numbers(columns: dict[str, Array], task: Array) -> dict[str, Array]:
    """Fill in that column, if it is there."""
    return columns | {TASK: task} if TASK in columns else columns


class Products(NamedTuple):
    """Many statistics at once: each row's entries of ``left`` times those of ``right``.

    The entries lie on a last axis, and those of ``right`` change fastest.
    """

    left: Array
    right: Array


class RowTerms(NamedTuple):
    """What a likelihood says of each row, given the mean and variance of its linear predictor."""

    value: Array  # the expected log-likelihood
    slope: Array  # its derivative in the mean
    curvature: Array  # minus twice its derivative in the variance
    statistics: Sequence[Any] = ()  # arrays or ``Products``, to be summed within each task


RowFunction: TypeAlias = Callable[[Array, Array, Array, dict[str, Array]], RowTerms]
"""Takes y, the linear predictor's mean and variance, and the likelihood's own columns."""


def row_quadratics(
    terms: RowTerms, mean: Array, variance: Array, sample_weight: Array | None
) -> tuple[Array, Array, Array]:
    """Return w, h and c of the quadratic ``-w eta^2 / 2 + h eta + c`` that stands for each row.

    Where eta has this mean and variance, the quadratic's expectation has the row's value, slope
    and curvature.
    """
    value, slope, curvature, _ = terms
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
    """Each task's posterior over its weights, in one branch or averaged over all."""

    @property
    def regressors(self) -> Regressors:
        """The posterior over s that this one was built on."""

    @property
    def mean(self) -> Array:
        """Mean weights, of shape (K, D)."""

    @property
    def covariance(self) -> Array:
        """Covariance of the weights, of shape (K, D, D)."""

    def expected(self, evidence: Any = None) -> Array:
        """Average each task's evidence, by default the one that this posterior comes from."""

    def psi_statistics(self, form: CovarianceForm) -> Any:
        """Return statistics that add up over branches and can ``update`` Psi."""

    def with_uncertainty(
        self, uncertainty: Array | None, inflation: tuple[float, float], omitted: Array | None
    ) -> Self:
        """Widen this posterior by the error in the shared parameters.

        ``uncertainty`` is the covariance of the loadings. ``inflation`` holds the share by which
        Psi may exceed its estimate, and that share for the variance of s, times its precision.
        ``omitted`` holds any variances that Psi leaves out, but that the data allow.
        """

    def variances(self, scaling: Scaling) -> Array:
        """Return the variance of each weight in the user's units, of shape (K, 1 + F)."""

    def predictor(self, scaling: Scaling, X: Matrix, task: Array | None) -> tuple[Array, Array]:
        """Return mean and variance of ``design @ weights``, in each row's task or in all."""


class Marginal(Protocol):
    """Evidence with the task's own deviation e integrated out: a quadratic in ``W t``."""

    def quadratic(self, loadings: Array) -> Array:
        """Return Q of shape (K, T, T), such that the log-likelihood is ``-t'Qt / 2``."""

    def loadings_bound(self, loadings: Array, regressors: Regressors) -> LoadingsBound:
        """Return the expected log-likelihood as a function of the loadings."""

    def posterior(self, loadings: Array, regressors: Regressors) -> Posterior:
        """Combine q(theta | s) with a posterior over s."""

    def sampler(
        self, excess: float, omitted: Array | None
    ) -> Callable[[Array, np.random.Generator], Array]:
        """Return what takes draws of ``W t``, of shape (K, D, S), to draws of the weights.

        ``excess`` is the share by which Psi may exceed its estimate, and ``omitted`` is as in
        ``Posterior.with_uncertainty``.
        """


class Evidence(Protocol):
    """Each task's log-likelihood, or a stand-in for it, as a quadratic in its weights."""

    @property
    def values(self) -> Array:
        """The numbers that define it, flat."""

    @property
    def digest(self) -> Array:
        """A few linear functions of those, flat, that show where a step has changed them."""

    @property
    def magnitude(self) -> float:
        """Size of the terms that cancel in the bound, which sets its rounding error."""

    def with_values(self, values: Array) -> Self:
        """Return evidence of the same layout with other numbers."""

    def to_keep(self) -> Self:
        """Return a copy that is symmetric to the last bit, so that a saved model holds half."""

    def rescaled(self, scale: Array | float, constant: Array) -> Self:
        """Return ``scale * self + constant``, task by task."""

    def take(self, index: Array) -> Self:
        """Select tasks. An index of -1 gives a task with no rows."""

    def overwritten(self, index: Array, new: Self, total: int) -> Self:
        """Return evidence of ``total`` tasks in which those at ``index`` are replaced."""

    def __add__(self, other: Self) -> Self: ...


class RowSums(NamedTuple):
    """The result of one pass over the rows."""

    evidence: Evidence
    statistics: Array  # (n_statistics, K) of RowTerms, summed with the sample weights


class Table(Protocol):
    """Standardised rows, in memory or on a cluster."""

    @property
    def counts(self) -> Array:
        """Each task's total sample weight."""

    @property
    def scaling(self) -> Scaling:
        """The units that the rows are in."""

    def evidence_for_each(self, function: RowFunction, posteriors: Sequence[Any]) -> list[RowSums]:
        """Sum the rows' quadratics about each posterior. None stands for weights of zero."""
