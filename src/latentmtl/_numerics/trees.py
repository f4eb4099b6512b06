"""Regression trees on binned columns, grown level by level from histograms."""

import numpy as np

from latentmtl._numerics.compiled import twin
from latentmtl._typing import Array

BINS = 256


@twin(lambda bins: True)
def grow_trees(
    bins: Array,
    is_categorical: Array,
    slope: Array,
    curvature: Array,
    columns: Array,
    limits: Array,
    column: Array,
    goes_left: Array,
    values: Array,
    steps: Array,
) -> None:
    """Grow a tree for each row of ``slope`` and ``curvature``, whose leaves take Newton steps.

    ``bins`` is (columns, rows), and ``columns`` says which of those each level of each tree may
    split. ``limits`` are a ridge and the fewest rows in a leaf. With G and H a node's sums of the
    slope and the curvature, its value is G / (H + ridge), and the best split raises G times that
    value the most. Rows of no curvature only follow the splits.

    A tree's nodes are numbered level by level. Each gets the ``column`` that it splits, or -1, and
    a one in ``goes_left`` for each bin that does. ``values`` are the leaves', ``steps`` the rows'.
    """
    (n_trees, depth, n_columns), (ridge, fewest) = columns.shape, limits
    tree, row = np.nonzero(curvature > 0)
    terms = slope[tree, row], curvature[tree, row], np.ones(len(row))
    for_columns = [np.tile(each, n_columns) for each in terms]
    node = np.broadcast_to(np.arange(n_trees)[:, None], slope.shape)  # among all trees' in a level
    for level in range(depth):
        width, own, nodes = 2**level, node[tree, row], np.arange(n_trees * 2**level)
        cells = (n_columns * own + np.arange(n_columns)[:, None]) * BINS
        cells += bins[columns[tree, level].T, row]
        size = len(nodes) * n_columns * BINS
        sums = np.array([np.bincount(cells.ravel(), each, size) for each in for_columns])
        sums = sums.reshape(3, len(nodes), n_columns, BINS)
        totals = np.array([np.bincount(own, each, len(nodes)) for each in terms])[..., None, None]

        offered = columns[nodes // width, level]
        best, sides = _best_splits(sums, totals, is_categorical[offered] != 0, ridge, fewest)
        chosen, places = offered[nodes, best], slice(width - 1, 2 * width - 1)
        column[:, places] = np.where(best < 0, -1, chosen).reshape(n_trees, width)
        goes_left[:, places] = sides.reshape(n_trees, width, BINS)
        node = 2 * node + ~sides[node, bins[chosen[node], np.arange(bins.shape[1])]]
    in_leaves = [np.bincount(node[tree, row], each, values.size) for each in terms[:2]]
    values[:] = (in_leaves[0] / (in_leaves[1] + ridge)).reshape(values.shape)
    values.take(node, out=steps)


def _best_splits(
    sums: Array, totals: Array, is_categorical: Array, ridge: float, fewest: float
) -> tuple[Array, Array]:
    """Return the best of each node's histograms, or -1 if none gains, and the bins that go left.

    ``sums`` are the slope, the curvature and the count, by node, histogram and bin.
    """
    # Numbers are split in the order of their bins, and categories in that of their shrunken means.
    is_seen, key = sums[2] > 0, np.broadcast_to(np.arange(BINS), sums.shape[1:]).astype(float)
    (slope, curvature, count), whole = (
        sums[:, is_categorical],
        totals[:, is_categorical.nonzero()[0], 0],
    )
    with np.errstate(invalid="ignore"):
        means = (slope / curvature - whole[0] / whole[1]) * curvature / (curvature + ridge)
    key[is_categorical] = np.where(count > 0, means, 0.0)
    order = np.argsort(np.where(is_seen, key, np.inf), kind="stable")
    order = order[..., : max(2, is_seen.sum(-1).max())]
    order = order + np.arange(0, key.size, BINS).reshape(*key.shape[:2], 1)
    ranked, left = key.take(order), sums.reshape(3, -1).take(order[..., :-1], axis=1).cumsum(-1)

    right = totals - left
    on_left, on_right, unsplit = (
        each[0] ** 2 / (each[1] + ridge) for each in (left, right, totals)
    )
    is_allowed = (np.minimum(left[2], right[2]) >= fewest) & (ranked[..., :-1] < ranked[..., 1:])
    gain, nodes = np.where(is_allowed, on_left + on_right - unsplit, 0.0), np.arange(len(key))
    best, cut = np.divmod(gain.reshape(len(key), -1).argmax(1), gain.shape[-1])
    middle = (ranked[nodes, best, cut] + ranked[nodes, best, cut + 1]) / 2
    gains = gain[nodes, best, cut] > 0
    return np.where(gains, best, -1), key[nodes, best] <= np.where(gains, middle, np.inf)[:, None]
