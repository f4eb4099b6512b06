"""Whether some fixed effects have no finite maximum-likelihood estimate."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from latentmtl._formula.limits import unsupported
from latentmtl._typing import Array

_FIRST_ROWS = 300
_ROUNDING = 1e-7


def check_separation(
    matrix: Array, names: Sequence[str], has_intercept: bool, below: Array, above: Array
) -> None:
    """Refuse a design in which the likelihood grows without end along some direction.

    Along it, each row's predictor stays at or over the threshold numbered ``below``, and at or
    under that numbered ``above``, and some row moves away from one. -1 is no threshold, as below a
    count of zero. Threshold 0 stays where it is, and only ratings have others.
    """
    if not matrix.size or min(below.min(), above.min()) >= 0:
        return
    row = np.r_[np.flatnonzero(below >= 0), np.flatnonzero(above >= 0)]
    sign = np.r_[np.ones((below >= 0).sum()), -np.ones((above >= 0).sum())]
    threshold = np.r_[below[below >= 0], above[above >= 0]]
    direction = _direction(_scaled(matrix, has_intercept), row, sign, threshold, has_intercept)
    if direction is None:
        return
    sizes = np.abs(direction[int(has_intercept) :])
    order = np.argsort(-sizes, kind="stable")[: (sizes > 1e-6 * np.abs(direction).max()).sum()]
    first, *others = [names[j + has_intercept] for j in order[:5]] or names[:1]
    together = f"Together with {', '.join(others)}, it" if others else "It"
    raise unsupported(
        first,
        f"{together} picks out rows whose targets are all at one extreme, such as all events or "
        "all zero (separation), so its maximum-likelihood weight is infinite. Merge levels, leave "
        "it out, or use regularization='auto', which gives finite weights.",
    )


def _scaled(matrix: Array, has_intercept: bool) -> Array:
    """Bring each column's usual values near one, whatever its outliers. Zeros stay zeros."""
    result = matrix.copy(order="F")
    for column in result.T[int(has_intercept) :]:
        if has_intercept and column.all():
            column -= np.median(column)
        column /= np.median(np.abs(column[column != 0]))
    return result


def _direction(
    matrix: Array, row: Array, sign: Array, threshold: Array, has_intercept: bool
) -> Array | None:
    """Find the weights of least L1 norm whose margins are all at least 0, and average 1.

    The linear program starts on a few rows, and takes in those that its solution violates. If some
    rows allow no solution, neither do all.
    """
    n_weights, n_thresholds = matrix.shape[1], threshold.max() + 1
    scale = sign / np.maximum(np.abs(matrix).max(1), 1)[row]
    mean_margin = np.r_[
        np.bincount(row, scale, len(matrix)) @ matrix, -np.bincount(threshold, scale)[1:]
    ] / len(row)
    cost = 1.0 * (np.arange(len(mean_margin)) < n_weights)
    cost[0] = not has_intercept
    active = np.arange(0, len(row), max(1, len(row) // (_FIRST_ROWS + 5 * n_weights)))
    while True:
        own = np.hstack([matrix[row[active]], -np.eye(n_thresholds)[threshold[active], 1:]])
        margins = sparse.csr_array(scale[active, None] * own)
        found = linprog(  # The unknowns are the positive and the negative parts.
            np.tile(cost, 2),
            A_ub=sparse.hstack([-margins, margins]),
            b_ub=np.zeros(len(active)),
            A_eq=[np.r_[mean_margin, -mean_margin]],
            b_eq=[1.0],
        )
        if not found.success:
            return None
        weights, thresholds = np.split(np.subtract(*np.split(found.x, 2)), [n_weights])
        every = scale * ((matrix @ weights)[row] - np.r_[0, thresholds][threshold])
        if not len(violated := np.flatnonzero(every < -_ROUNDING)):
            return weights
        if not len(new := np.setdiff1d(violated, active)):
            return None  # The solution rested on the solver's tolerance.
        active = np.r_[active, new[np.argsort(every[new])[: len(active)]]]
