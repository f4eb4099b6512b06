"""Passes over a rectangle of k tasks by n rows: the twins of compiled/rows.h.

A *design* has the shape (k, D, n), or (1, D, n) if the tasks share their rows. ``tasks`` are
their places in the arrays that hold all tasks.
"""

import numpy as np

from latentmtl._evidence.interface import RowTerms, row_quadratics
from latentmtl._numerics.compiled import twin
from latentmtl._numerics.linalg import mirror
from latentmtl._typing import Array

_MOST_WEIGHTS, _FEW_FLOATS = 40, 1000


def _pays(design: Array) -> bool:
    """Say whether BLAS would be slower: it needs many weights, or a few tasks with many rows."""
    count, size, n_rows = design.shape
    return size <= _MOST_WEIGHTS and (count > 2 or n_rows * size <= _FEW_FLOATS)


@twin(lambda X: True)
def standardised(X: Array, index: Array, origin: Array, factor: Array, design: Array) -> None:
    """Lay out some rows of X as a design, after a column of ones if there is room for one."""
    flat, first = index.ravel(), design.shape[1] - X.shape[1]
    is_run = flat[-1] - flat[0] == len(flat) - 1 and (flat[1:] > flat[:-1]).all()
    columns = (X[flat[0] : flat[-1] + 1] if is_run else X[flat]).T - origin[:, None]
    design[:, :first] = 1.0
    columns = columns.reshape(-1, *index.shape).swapaxes(0, 1)
    np.multiply(columns, factor[:, None], out=design[:, first:])


@twin(_pays)
def row_moments(
    design: Array, tasks: Array, mean: Array, covariance: Array, level: Array, variance: Array
) -> None:
    """Find the mean and variance of each row's linear predictor."""
    stacked = np.concatenate([covariance[tasks], mean[tasks, None]], axis=1) @ design
    level[:] = stacked[:, -1]
    np.maximum(np.einsum("...dn,...dn->...n", stacked[:, :-1], design), 0.0, out=variance)


@twin(_pays)
def sum_quadratics(
    design: Array,
    value: Array,
    slope: Array,
    curvature: Array,
    mean: Array,
    variance: Array,
    sample_weight: Array | float,
    tasks: Array,
    sums: Array,
) -> None:
    """Sum the rows' quadratics by task. Equal rows and curvatures share one Gram matrix."""
    weight = None if np.all(sample_weight == 1.0) else np.asarray(sample_weight)
    terms = RowTerms(value, slope, curvature)
    curvature, shift, constant = row_quadratics(terms, mean, variance, weight)
    out = np.empty((len(tasks), *sums.shape[1:]))
    out[:, :-1, :-1] = (design * curvature[..., None, :]) @ design.swapaxes(1, 2)
    out[:, -1, :-1] = -np.einsum("...dn,...n->...d", design, shift)
    out[:, -1, -1] = -2.0 * np.einsum("kn->k", constant)
    sums[tasks] = mirror(out)
