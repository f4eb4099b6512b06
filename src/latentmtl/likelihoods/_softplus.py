"""Averages of the logistic function and its integral over a normal distribution.

``E[softplus(eta)]`` is needed for every row at every iteration. It depends on two numbers only, so
it is computed once by quadrature on a grid and then read from a bicubic spline. Slopes are those
of the spline itself, which keeps each step consistent with the objective.
"""

from functools import cache

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.interpolate import CubicSpline
from scipy.special import expit, log_ndtr, logsumexp, ndtr

from latentmtl._numerics.compiled import twin
from latentmtl._numerics.threads import blocks
from latentmtl._typing import Array

_NODES, _WEIGHTS = hermegauss(32)
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()
# Gauss-Hermite nodes miss the logistic function's bend when the normal is much wider than it.
# Then we average the other way round, over a logistic variable, by the trapezoid rule.
_WIDE = 1.2
_GRID = np.arange(-36.0, 37.0)
_DENSITY = expit(_GRID) * expit(-_GRID)
_DENSITY = _DENSITY / _DENSITY.sum()

_BASE_VARIANCE = np.pi**2 / 3
_MAX_RATIO, _RATIO_CELLS, _SHARE_CELLS = 12.0, 240, 32


def log_mean_sigmoid(mean: Array, variance: Array) -> Array:
    """Return ``log E[sigmoid(eta)]``, accurate far into the lower tail."""
    shape = mean.shape
    mean, deviation = mean.ravel(), np.sqrt(variance).ravel()
    result = -np.logaddexp(0.0, -mean)
    # sigmoid(x) = exp(x) sigmoid(-x) moves a far tail to where the nodes are.
    flipped = mean < -0.5 * deviation**2
    centre = np.where(flipped, -mean - deviation**2, mean)
    extra = np.where(flipped, mean + 0.5 * deviation**2, 0.0)
    narrow = np.flatnonzero((deviation > 0) & (deviation < _WIDE))
    for rows in (narrow[block] for block in blocks(len(narrow), len(_NODES))):
        values = expit(centre[rows, None] + deviation[rows, None] * _NODES)
        result[rows] = extra[rows] + np.log(values @ _WEIGHTS)
    wide = np.flatnonzero(deviation >= _WIDE)
    for rows in (wide[block] for block in blocks(len(wide), len(_GRID))):
        z = (centre[rows, None] - _GRID) / deviation[rows, None]
        if z[:, 0].min() > -20:
            result[rows] = extra[rows] + np.log(ndtr(z) @ _DENSITY)
        else:
            result[rows] = extra[rows] + logsumexp(log_ndtr(z) + np.log(_DENSITY), axis=1)
    return result.reshape(shape)


def _hinge(z: Array) -> Array:
    """Return ``E[max(z + N(0, 1), 0)]``."""
    return z * ndtr(z) + np.exp(-0.5 * z * z) / np.sqrt(2 * np.pi)


@cache
def spline() -> Array:
    """Return the spline's coefficients, of shape (16, cells), highest powers first.

    With ``t = sqrt(variance + pi^2 / 3)``, it gives ``E[softplus(eta)] / t`` for a mean of
    ``-ratio * t``, against the ratio and the logistic's share of t. Both are bounded.
    """
    ratio = np.linspace(0.0, _MAX_RATIO, _RATIO_CELLS + 1)[:, None]
    values = np.empty((_RATIO_CELLS + 1, _SHARE_CELLS + 1))
    for column, share in enumerate(np.linspace(0.0, 1.0, _SHARE_CELLS + 1)):
        unit, deviation = share / np.sqrt(_BASE_VARIANCE), np.sqrt(1 - share**2)  # Both over t.
        if deviation < _WIDE * unit:
            softplus = np.logaddexp(0.0, (deviation * _NODES - ratio) / unit)
            values[:, column] = unit * softplus @ _WEIGHTS
        else:
            values[:, column] = deviation * _hinge((unit * _GRID - ratio) / deviation) @ _DENSITY
    ends = ((1, np.full(_SHARE_CELLS + 1, -0.5 * _MAX_RATIO / _RATIO_CELLS)), "not-a-knot")
    along_ratio = CubicSpline(np.arange(_RATIO_CELLS + 1), values, bc_type=ends).c
    both = CubicSpline(np.arange(_SHARE_CELLS + 1), along_ratio, axis=2).c
    return np.ascontiguousarray(both.transpose(2, 0, 3, 1)).reshape(16, -1)


@cache
def _spline_by_cell() -> tuple[Array, Array]:
    grid = [_BASE_VARIANCE, _RATIO_CELLS / _MAX_RATIO, _RATIO_CELLS, _SHARE_CELLS]
    return np.ascontiguousarray(spline().T), np.array(grid)


def expected_log_likelihood(y: Array, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
    """Return ``E[y eta - softplus(eta)]``, its slope in the mean and its curvature."""
    if not y.shape == mean.shape == variance.shape:
        y, mean, variance = np.broadcast_arrays(y, mean, variance)
    result = np.empty((3, *y.shape))
    flat = y.ravel(), mean.ravel(), variance.ravel(), result.reshape(3, -1)
    logistic_terms(*_spline_by_cell(), *flat)
    return result[0], result[1], result[2]


@twin(lambda cells: True)
def logistic_terms(
    cells: Array, grid: Array, y: Array, mean: Array, variance: Array, out: Array
) -> None:
    """Write what :func:`expected_log_likelihood` returns, from a row of coefficients a cell."""
    base, density, n_across, n_up = grid
    width = np.sqrt(variance + base)
    across = np.fmin(np.abs(mean) / width * density, n_across - 1e-9)
    up = np.fmin(n_up * np.sqrt(base) / width, n_up - 1e-9)
    column, row = np.floor(across), np.floor(up)
    c = cells.take((column * n_up + row).astype(np.intp), axis=0, mode="clip")
    c = np.ascontiguousarray(c.T).reshape(4, 4, len(y))
    a, b = across - column, up - row
    by_share, along_ratio = _cubic(c, a)
    value, along_share = _cubic(by_share, b)
    along_ratio = ((along_ratio[0] * b + along_ratio[1]) * b + along_ratio[2]) * b + along_ratio[3]
    out[0] = y * mean - np.maximum(mean, 0.0) - width * value
    out[1] = y - 0.5 - np.copysign(0.5 + along_ratio * density, mean)
    out[2] = np.maximum((value - across * along_ratio - up * along_share) / width, 1e-9)


def _cubic(c: Array, x: Array) -> tuple[Array, Array]:
    """Return a cubic's value and slope by Horner's rule."""
    slope = c[0] * x
    value = slope + c[1]
    slope += value
    value *= x
    value += c[2]
    slope *= x
    slope += value
    value *= x
    value += c[3]
    return value, slope
