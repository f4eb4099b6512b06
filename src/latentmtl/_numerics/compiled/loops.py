"""The compiled kernels. Each has a NumPy twin, named in its docstring, that it must equal.

All are compiled on import, for fixed types, so that no later fit waits for a compile.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit, types

from latentmtl._numerics.compiled.lanes import WIDTH, load, splat, store
from latentmtl._typing import Array


def _read(n_dimensions: int) -> Any:
    return types.Array(types.float64, n_dimensions, "C", readonly=True)


def _write(n_dimensions: int) -> Any:
    return types.Array(types.float64, n_dimensions, "C")


def _kernel(*arguments: Any) -> Callable[[Any], Any]:
    # NaN must survive, since it is how a matrix that is not positive definite shows.
    flags = {"reassoc", "contract", "nsz", "arcp"}
    return njit(types.void(*arguments), cache=True, nogil=True, fastmath=flags, error_model="numpy")


@njit(forceinline=True, _nrt=False)
def _inner(work: Array, left: int, right: int, width: int, start: int, stop: int) -> Any:
    """Return the inner product of two columns of ``work``, over a range of its rows."""
    total = splat(0.0)
    for row in range(start, stop):
        total = total + load(work, row * width + left) * load(work, row * width + right)
    return total


@njit(forceinline=True, _nrt=False)
def _mix(weights: Array, i: int, source: Array, first: int, step: int) -> Any:
    """Return a sum of rows of ``source``, skipping the zeros of a diagonal Psi."""
    total = splat(0.0)
    for j in range(len(weights)):
        if weights[j, i] != 0.0:
            total = total + splat(weights[j, i]) * load(source, first + j * step)
    return total


@njit(forceinline=True, _nrt=False)
def _scatter(source: Array, used: int, out: Array, first: int) -> None:
    """Copy each lane to its own task's row."""
    for w in range(used):
        for entry in range(out.shape[1]):
            out[first + w, entry] = source[entry, w]


@_kernel(_read(3), _read(1), _read(2), _write(3), _write(3))
def integrate(matrix: Array, scale: Array, factor: Array, marginal: Array, spread: Array) -> None:
    """Twin of ``weight_space._integrate``."""
    count, size, order = len(matrix), matrix.shape[1], factor.shape[1]
    flat = matrix.reshape(count, -1)
    flat_marginal, flat_spread = marginal.reshape(count, -1), spread.reshape(count, -1)
    # Each row of the work is [I + L'AL | L'A | I]. Elimination turns the first block into its
    # Cholesky factor, and whitens the others.
    middle, right, width = order, order + size, 2 * order + size
    work, square = np.empty((order * width, WIDTH)), np.zeros((size * size, WIDTH))
    pivot, product, log_determinant = np.empty(WIDTH), np.empty(WIDTH), np.empty(WIDTH)
    for first in range(0, count, WIDTH):
        used = min(WIDTH, count - first)
        for w in range(used):
            for entry in range(size * size):
                square[entry, w] = scale[first + w] * flat[first + w, entry]
        log_determinant[:], product[:] = 0.0, 1.0
        for i in range(order):
            row = i * width
            for j in range(size):
                store(work, row + middle + j, _mix(factor, i, square, j, size))
            own = _mix(factor, i, work, row + middle, 1) - _inner(work, i, i, width, 0, i)
            store(pivot, 0, splat(1.0) + own)
            for w in range(WIDTH):
                pivot[w] = 1.0 / np.sqrt(pivot[w])
                product[w] *= pivot[w]
            if i % 16 == 15 or i == order - 1:
                for w in range(WIDTH):
                    log_determinant[w] -= 2.0 * np.log(product[w])
                    product[w] = 1.0
            inverse = load(pivot, 0)
            for j in range(i + 1, order):
                store(work, row + j, _mix(factor, j, work, row + middle, 1))
            for j in range(i + 1, right):
                store(
                    work, row + j, (load(work, row + j) - _inner(work, i, j, width, 0, i)) * inverse
                )
            for j in range(i):
                earlier = _inner(work, i, right + j, width, j, i)
                store(work, row + right + j, splat(0.0) - earlier * inverse)
            store(work, row + right + i, inverse)

        for i in range(size):
            for j in range(i + 1):
                value = load(square, i * size + j) - _inner(
                    work, middle + i, middle + j, width, 0, order
                )
                store(square, i * size + j, value)
                store(square, j * size + i, value)
        store(square, size * size - 1, load(square, size * size - 1) + load(log_determinant, 0))
        _scatter(square, used, flat_marginal, first)
        for i in range(order):
            for j in range(i + 1):
                value = _inner(work, right + i, right + j, width, i, order)
                store(square, i * order + j, value)
                store(square, j * order + i, value)
        _scatter(square, used, flat_spread, first)


@_kernel(_read(2), _read(3), _read(1), _write(3))
def second_moments(mean: Array, covariance: Array, weight: Array, out: Array) -> None:
    """Twin of ``linalg.second_moments``."""
    for k in range(len(mean)):
        for i in range(mean.shape[1]):
            for j in range(mean.shape[1]):
                out[k, i, j] = weight[k] * (covariance[k, i, j] + mean[k, i] * mean[k, j])


@_kernel(_read(3), _read(2), _write(1))
def quadratic_forms(matrices: Array, points: Array, out: Array) -> None:
    """Twin of ``linalg.quadratic_forms``."""
    last = points.shape[1]
    for k in range(len(points)):
        total = matrices[k, last, last]
        for i in range(last):
            row = 2.0 * matrices[k, i, last]
            for j in range(last):
                row += matrices[k, i, j] * points[k, j]
            total += row * points[k, i]
        out[k] = total


@_kernel(_read(3), _read(2), _read(3), _write(2), _write(2))
def predictor(design: Array, mean: Array, covariance: Array, level: Array, variance: Array) -> None:
    """Twin of ``weight_table._predictor``."""
    size, n_rows = design.shape[1:]
    pulled = np.empty(n_rows)
    for k in range(len(mean)):
        own = k % len(design)
        for n in range(n_rows):
            level[k, n] = variance[k, n] = 0.0
        for i in range(size):
            weight, entry = mean[k, i], covariance[k, i, i]
            for n in range(n_rows):
                level[k, n] += weight * design[own, i, n]
                pulled[n] = entry * design[own, i, n]
            for j in range(i):
                entry = 2.0 * covariance[k, i, j]
                for n in range(n_rows):
                    pulled[n] += entry * design[own, j, n]
            for n in range(n_rows):
                variance[k, n] += pulled[n] * design[own, i, n]
        for n in range(n_rows):
            if variance[k, n] < 0.0:
                variance[k, n] = 0.0


@_kernel(_read(3), _read(2), _read(2), _read(2), _write(3))
def sum_quadratics(
    columns: Array, curvature: Array, shift: Array, constant: Array, out: Array
) -> None:
    """Twin of ``weight_table._sum``, for tasks that have their own rows."""
    size, n_rows = columns.shape[1:]
    for k in range(len(shift)):
        own = k % len(curvature)
        total = 0.0
        for n in range(n_rows):
            total += constant[k, n]
        out[k, size, size] = -2.0 * total
        for i in range(size):
            total = 0.0
            for n in range(n_rows):
                total += columns[k, i, n] * shift[k, n]
            out[k, i, size] = out[k, size, i] = -total
            for j in range(i + 1):
                total = 0.0
                for n in range(n_rows):
                    total += columns[k, i, n] * curvature[own, n] * columns[k, j, n]
                out[k, i, j] = out[k, j, i] = total


@_kernel(_read(2), _read(1), _read(1), _read(1), _read(1), _write(2))
def logistic(
    spline: Array, grid: Array, y: Array, mean: Array, variance: Array, out: Array
) -> None:
    """Twin of ``_softplus.expected_log_likelihood``, with a row of ``spline`` for each cell."""
    base, density, n_across, n_up = grid
    for n in range(len(y)):
        inverse = 1.0 / np.sqrt(variance[n] + base)
        across, up = abs(mean[n]) * inverse * density, n_up * np.sqrt(base) * inverse
        across = across if across < n_across - 1e-9 else n_across - 1e-9
        up = up if up < n_up - 1e-9 else n_up - 1e-9
        column, row = int(across), int(up)
        cell, a, b = column * int(n_up) + row, across - column, up - row
        value = along_ratio = along_share = 0.0
        for j in range(4):
            c0, c1, c2 = spline[cell, j], spline[cell, 4 + j], spline[cell, 8 + j]
            along_share = along_share * b + value
            value = value * b + ((c0 * a + c1) * a + c2) * a + spline[cell, 12 + j]
            along_ratio = along_ratio * b + (3.0 * c0 * a + 2.0 * c1) * a + c2
        width = (variance[n] + base) * inverse
        out[0, n] = y[n] * mean[n] - max(mean[n], 0.0) - width * value
        out[1, n] = y[n] - 0.5 - np.copysign(0.5 + along_ratio * density, mean[n])
        out[2, n] = max((value - across * along_ratio - up * along_share) * inverse, 1e-9)
