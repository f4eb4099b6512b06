"""Whether some fixed effects have no finite maximum-likelihood estimate."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from latentmtl._data import targets
from latentmtl._data.values import series_values
from latentmtl._formula.formula import formula_frame
from latentmtl._formula.groupings import level_codes
from latentmtl._formula.limits import unsupported
from latentmtl._formula.model_matrix import INTERCEPT
from latentmtl._formula.translation import Translation
from latentmtl._numerics.linalg import outer
from latentmtl._typing import Array
from latentmtl.likelihoods import Likelihood
from latentmtl.likelihoods._censored_gaussian import FLAGS
from latentmtl.likelihoods._choice import SITUATION

SEPARATION = (
    "picks out rows whose targets are all at one extreme, such as all events, all zero or all "
    "censored (separation), so its maximum-likelihood weight is infinite. Merge levels, leave it "
    "out, or use regularization='auto', which gives finite weights."
)
_FIRST_ROWS = 300
_ROUNDING = 1e-7
_MOST_GAPS = 2**26
"""Several classes are checked if their differences take at most 512 MiB."""


def check_separation(found: Translation, y: Any, likelihood: Likelihood) -> None:
    """Refuse fixed effects along which the likelihood grows without end."""
    matrix, names, frame = found.fixed_matrix, found.fixed_names, formula_frame(found.frame)
    has_intercept, columns = bool(found.weights.has_mean[0]), likelihood.column_names(True)
    if not matrix.size or not set(columns.values()) <= set(frame.columns):
        return  # Here and below, input that is not valid is left for the fit to name.
    target = targets.read_target(y, len(frame), "LatentMTL", is_long=True)
    has_classes = likelihood.is_classifier or likelihood.is_ordered
    classes = targets.find_classes(target, likelihood) if has_classes else None
    values = targets.encode(target.values, likelihood, classes)
    n_classes = 0 if classes is None else len(classes)
    if SITUATION in columns:
        numbers = {SITUATION: level_codes(frame, (found.task_column, columns[SITUATION]))}
    else:
        numbers = {key: series_values(frame.get_column(name)) for key, name in columns.items()}
        if any(each.dtype.kind not in "bfiu" for each in numbers.values()):
            return
    places = separating_columns(matrix, has_intercept, values, n_classes, likelihood, numbers)
    if places:
        first, *others = [names[j] for j in places if names[j] != INTERCEPT][:5] or names[:1]
        together = f"Together with {', '.join(others)}, it" if others else "It"
        raise unsupported(first, f"{together} {SEPARATION}")


def separating_columns(
    matrix: Array,
    has_intercept: bool,
    y: Array,
    n_classes: int,
    likelihood: Likelihood,
    columns: dict[str, Array],
) -> list[int]:
    """Return the places of columns whose weights would be infinite, the most important first.

    Any intercept is the first column. ``columns`` are the likelihood's own.
    """
    copies = 1
    if SITUATION in columns or (n_classes > 2 and not likelihood.is_ordered):
        # The one that was chosen must gain on each of the others, as an event does on a threshold.
        matrix = _scaled(matrix, has_intercept)
        if SITUATION in columns:
            matrix = _gaps_in_situations(matrix, y == 1, columns[SITUATION].astype(np.intp))
        else:
            matrix, copies = _gaps_between_classes(matrix, y.astype(int), n_classes), n_classes - 1
        below, above, has_intercept = np.zeros(len(matrix), int), np.full(len(matrix), -1), False
    else:
        below, above = _thresholds_around(y, n_classes, likelihood, columns)
    if not matrix.size or min(below.min(), above.min()) >= 0:
        return []
    return list(dict.fromkeys(j // copies for j in _moved(matrix, has_intercept, below, above)))


def _thresholds_around(
    y: Array, n_classes: int, likelihood: Likelihood, columns: dict[str, Array]
) -> tuple[Array, Array]:
    """Return the thresholds below and above each row's predictor, or -1 for none.

    A row's likelihood is greatest at an infinite predictor if it is all failures, all successes, a
    zero under a log link, a rating at an end of the scale, or censored. Threshold 0 stays where it
    is, and only ratings have others.
    """
    if n_classes:
        rank = y.astype(int)
        return rank - 1, np.where(rank < n_classes - 1, rank, -1)
    side = columns.get(FLAGS, np.zeros(len(y)))
    is_least = (y == 0) & (likelihood.log_link or likelihood.logit_link)
    is_most = y == columns.get("trials_column", np.inf)
    return np.where(is_least | (side < 0), -1, 0), np.where(is_most | (side > 0), -1, 0)


def _gaps_in_situations(matrix: Array, is_chosen: Array, situation: Array) -> Array:
    """Return the chosen row less each other one, in the situations that have one choice."""
    chosen = np.zeros(situation.max() + 1, np.intp)
    chosen[situation[is_chosen]] = np.flatnonzero(is_chosen)
    others = ~is_chosen & (np.bincount(situation, is_chosen)[situation] == 1)
    return matrix[chosen[situation[others]]] - matrix[others]


def _gaps_between_classes(matrix: Array, label: Array, n_classes: int) -> Array:
    """Return the same for classes, each with its own weights. The first has none."""
    if matrix.size * (n_classes - 1) ** 2 > _MOST_GAPS:
        return matrix[:0]
    each = np.eye(n_classes)[:, 1:]
    gaps = [outer(matrix, each[label] - each[(label + j) % n_classes]) for j in range(1, n_classes)]
    return np.reshape(gaps, (-1, matrix.shape[1] * (n_classes - 1)))


def _moved(matrix: Array, has_intercept: bool, below: Array, above: Array) -> list[int]:
    """Find weights along which no row crosses its thresholds, and some row moves away from one."""
    row = np.r_[np.flatnonzero(below >= 0), np.flatnonzero(above >= 0)]
    sign = np.r_[np.ones((below >= 0).sum()), -np.ones((above >= 0).sum())]
    threshold = np.r_[below[below >= 0], above[above >= 0]]
    if not len(row):
        return []
    direction = _direction(_scaled(matrix, has_intercept), row, sign, threshold, has_intercept)
    if direction is None:
        return []
    sizes = np.abs(direction)
    return list(np.argsort(-sizes, kind="stable")[: (sizes > 1e-6 * sizes.max()).sum()])


def _scaled(matrix: Array, has_intercept: bool) -> Array:
    """Bring each column's usual values near one, whatever its outliers. Zeros stay zeros."""
    result = matrix.copy(order="F")
    for column in result.T[int(has_intercept) :]:
        if has_intercept and column.all():
            column -= np.median(column)
        if column.any():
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
