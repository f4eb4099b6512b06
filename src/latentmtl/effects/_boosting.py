"""Gradient boosting without each fold, in step, until the held-out rows gain no more.

The trees minimise squared error or, for rates, the Poisson deviance. All folds get one number of
trees, so that none is tuned on its own held-out rows alone.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from latentmtl._numerics.threads import blocks, run_blocks
from latentmtl._numerics.trees import BINS, grow_trees
from latentmtl._typing import Array
from latentmtl.effects._offset import WorkingRows
from latentmtl.effects._trees import BoostedTrees

_LEARNING_RATE = 0.1
_ROWS_PER_LEAF = 250
"""On average, as far as depths of 4 to 6 allow."""
LEAF_ROWS = 10
"""A leaf has at least so many rows, and is shrunk as if it had as many more that needed no step."""
_MOST_TREES, _PATIENCE, _LEAST_FALL = 500, 8, 1e-3
"""Boosting stops when so many trees have lowered the held-out loss by less than that share."""


class _Trees(NamedTuple):
    """One tree for each fold, as ``grow_trees`` gives them, but with the bins as packed bits."""

    column: Array
    left_bins: Array
    values: Array


def boost(rows: WorkingRows, rng: np.random.Generator) -> tuple[BoostedTrees, Array]:
    """Return the mean of the trees that were grown without each fold, and their predictions."""
    X, is_categorical = rows.features.as_read, rows.features.is_categorical
    edges = np.array([_edges(*each) for each in zip(X.T, is_categorical, strict=True)])
    bins = np.array([np.searchsorted(*each) for each in zip(edges, X.T, strict=True)])
    bins[np.isnan(X.T)] = BINS - 1

    # All folds start from the mean, so that one whose rates are all zero has a logarithm too.
    mean, n_folds = np.average(rows.target, weights=rows.weight), rows.fold.max() + 1
    fitted, held_out = np.full((n_folds, len(X)), mean), (rows.fold, np.arange(len(X)))
    grown, least, n_trees = [], np.inf, 0
    for added in islice(_rounds(rows, bins, fitted, rng), _MOST_TREES):
        grown.append(added)
        if (loss := rows._losses(fitted[held_out]).sum()) < (1 - _LEAST_FALL) * least:
            least, predicted, n_trees = loss, fitted[held_out], len(grown)
        if len(grown) == n_trees + _PATIENCE:
            break
    column, left_bins, values = map(np.concatenate, zip(*grown[:n_trees], strict=True))
    if rows.is_rate:
        mean, values = np.log(mean), np.log1p(values)
    trees = BoostedTrees._from_levels(
        mean, values / n_folds, column, left_bins, edges, is_categorical
    )
    return trees, predicted


def _rounds(
    rows: WorkingRows, bins: Array, fitted: Array, rng: np.random.Generator
) -> Iterator[_Trees]:
    """Add a tree to each fold's ``fitted`` values, again and again.

    A tree for rates multiplies them by one plus its value, which moves each leaf's total part of
    the way to the observed one. The exponential of a Newton step could go far beyond that.
    """
    n_folds, n_rows = fitted.shape
    depth = int(np.clip(np.log2(n_rows / _ROWS_PER_LEAF), 4, 6))
    weight = rows.weight / np.mean(rows.weight * fitted[0] if rows.is_rate else rows.weight)
    weight = weight * (rows.fold != np.arange(n_folds)[:, None])
    is_categorical, limits = 1.0 * rows.features.is_categorical, np.full(2, float(LEAF_ROWS))
    n_leaves, steps = 2**depth, np.empty(fitted.shape)
    goes_left = np.empty((n_folds, n_leaves - 1, BINS))

    def grow(own: slice) -> None:
        scale = fitted[own] if rows.is_rate else 1.0
        terms = weight[own] * (rows.target - fitted[own]), weight[own] * scale
        outputs = column[own], goes_left[own], values[own], steps[own]
        grow_trees(bins, is_categorical, *terms, offered[own], limits, *outputs)
        fitted[own] += _LEARNING_RATE * scale * steps[own]

    while True:
        # Each level of a tree chooses among half of the columns.
        offered = rng.random((n_folds, depth, len(bins))).argsort()[..., len(bins) // 2 :]
        column, values = np.empty((n_folds, n_leaves - 1)), np.empty((n_folds, n_leaves))
        run_blocks(grow, blocks(n_folds, bins.size))
        yield _Trees(column, np.packbits(goes_left > 0, axis=-1), _LEARNING_RATE * values)


def _edges(column: Array, is_categorical: bool) -> Array:
    """Return the upper ends of a column's bins, filled up with infinity. The gaps' bin has none."""
    known, count = column[~np.isnan(column)], BINS - 1
    values = np.arange(count) if is_categorical else np.unique(known)
    if len(values) > count:
        values = np.unique(np.quantile(known, (np.arange(count) + 0.5) / count, method="nearest"))
    middles = (values[1:] + values[:-1]) / 2
    return np.append(middles, np.full(count - len(middles), np.inf))
