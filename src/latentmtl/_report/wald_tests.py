"""Tests of linear combinations of estimates, whose covariance rests on estimated variances."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc, stdtr, stdtrit

from latentmtl._model.figures import CovarianceErrors
from latentmtl._numerics.rank import independent_columns
from latentmtl._typing import Array

METHODS = ("auto", "satterthwaite", "kenward-roger")
_MATERIAL = 1.05
"""A standard error that is too small by this factor makes a test at 5% reject about 6%."""


class Estimates(NamedTuple):
    """Combinations that are tested one at a time."""

    estimate: Array
    std: Array
    df: Array
    is_adjusted: Array  # by Kenward and Roger's method

    def p_values(self) -> Array:
        """Test each against zero, on both sides."""
        return 2 * stdtr(self.df, -np.abs(self.estimate) / self.std)

    def reach(self, coverage: Array | float) -> Array:
        """Return half the width of each interval."""
        # Next to no degrees of freedom mean a variance that the rows cannot tell from the term.
        return np.where(self.df < 0.1, np.inf, stdtrit(self.df, 0.5 + coverage / 2) * self.std)


class JointTest(NamedTuple):
    """An F test."""

    df: int
    df_denominator: float = np.nan
    statistic: float = np.nan

    @property
    def p_value(self) -> float:
        """The probability of a larger statistic. A Wald test is the limit of F tests."""
        return float(fdtrc(self.df, min(self.df_denominator, 1e9), self.statistic))


@dataclass(frozen=True)
class WaldTests:
    """The estimates of n terms, and all that their tests need. A combination is a row of n."""

    estimate: Array  # (n,)
    slopes: Array  # (n, J) in the model's parameters
    covariance: Array  # (J, J) of those
    estimable: Array  # (n, P) the slopes in the estimable loadings
    errors: CovarianceErrors | None  # None for infinite degrees of freedom
    method: str  # one of METHODS

    def _is_adjusted(self, inflation: Array) -> Array:
        """Say where to use Kenward and Roger's method, which multiplies variances by this."""
        if self.method == "auto":
            return inflation > _MATERIAL**2
        return np.full(np.shape(inflation), self.method == "kenward-roger")

    def each(self, rows: Array) -> Estimates:
        """Estimate each combination. One that the fit has no error for gets NaN for it."""
        slopes, estimate = rows @ self.slopes, rows @ self.estimate
        variance = np.where(slopes.any(1), _quadratic(slopes, self.covariance), np.nan)
        if (errors := self.errors) is None:
            never = np.zeros(len(rows), bool)
            return Estimates(estimate, np.sqrt(variance), np.full(len(rows), np.inf), never)
        rows = rows @ self.estimable
        wider = variance + np.maximum(_quadratic(rows, errors.added), 0.0)
        is_adjusted = self._is_adjusted(wider / variance)
        both = [
            _freedom(rows, errors.covariance, own) for own in (errors.expected, errors.observed)
        ]
        std, df = np.sqrt(np.where(is_adjusted, wider, variance)), np.where(is_adjusted, *both)
        # Combinations of a group's levels alone take their variance as known.
        df[~rows.any(1) & (std > 0)] = np.inf
        return Estimates(estimate, std, df, is_adjusted)

    def jointly(self, rows: Array) -> JointTest:
        """Test that the combinations are all zero. Any that the others determine do not count."""
        covariance = rows @ self.slopes @ self.covariance @ (rows @ self.slopes).T
        kept = np.flatnonzero(independent_columns(covariance))
        if not (count := len(kept)):
            return JointTest(0)
        # Satterthwaite's degrees of freedom are those of the principal axes, as in lmerTest.
        axes, sizes, _ = np.linalg.svd(np.linalg.cholesky(covariance[np.ix_(kept, kept)]))
        rows = axes.T @ rows[kept] / sizes[:, None]
        scores = rows @ self.estimate
        if (errors := self.errors) is None or not (rows @ self.estimable).any():
            return JointTest(count, np.inf, scores @ scores / count)
        rows = rows @ self.estimable
        wider = np.eye(count) + rows @ errors.added @ rows.T
        if self._is_adjusted(np.trace(wider) / count):
            df, factor = _kenward_roger(rows @ errors.expected @ rows.T)
            return JointTest(count, df, factor * scores @ np.linalg.solve(wider, scores) / count)
        each = _freedom(rows, errors.covariance, errors.observed)
        # F's mean is matched to that of the squared t statistics, if they have one.
        df = 2 + count / (1 / (each - 2)).sum() if each.min() > 2 else min(2.0, each.max())
        return JointTest(count, df, scores @ scores / count)


def _quadratic(rows: Array, matrix: Array) -> Array:
    return (rows @ matrix * rows).sum(-1)


def _freedom(rows: Array, covariance: Array, errors: Array) -> Array:
    """Return Satterthwaite's: twice a variance's square, over its squared error."""
    squares = sum((_quadratic(rows, each) ** 2 for each in errors), np.zeros(len(rows)))
    twice = 2 * _quadratic(rows, covariance) ** 2
    return np.divide(twice, squares, np.full(len(rows), np.nan), where=squares > 0)


def _kenward_roger(errors: Array) -> tuple[float, float]:
    """Return the denominator's degrees of freedom and the factor on F, in their symbols of 1997.

    ``errors`` holds the independent errors in the covariance of q standardised combinations.
    """
    q = errors.shape[1]
    a1, a2 = (np.einsum("aii->a", errors) ** 2).sum(), np.vdot(errors, errors)
    exact = 2 * q / a2, 1.0  # If only the covariance's scale is in doubt, as in a balanced design.
    if np.isclose(a1, q * a2, 1e-4):
        return exact
    b, g = (a1 + 6 * a2) / (2 * q), ((q + 1) * a1 - (q + 4) * a2) / ((q + 2) * a2)
    c1, c2, c3 = np.array([g, q - g, q + 2 - g]) / (3 * q + 2 * (1 - g))
    over_mean = 1 - a2 / q
    rho = (1 + c1 * b) * over_mean**2 / (q * (1 - c2 * b) ** 2 * (1 - c3 * b))
    df = 4 + (q + 2) / (q * rho - 1)
    # The moments that they match exist only beyond two degrees of freedom.
    return (df, over_mean * df / (df - 2)) if df > 2 and over_mean > 0 else exact
