"""Boosted trees as plain arrays, which outlive the version of scikit-learn that grew them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np

from latentmtl._typing import Array

_CODES = 256
_CELLS_AT_ONCE = 2**16


@dataclass(frozen=True, eq=False, repr=False)
class BoostedTrees:
    """A sum of regression trees: the ``estimator_`` of the default :class:`Boosted`.

    Each split rules out the leaves on the side that a row does not take, which leaves the row one
    leaf in each tree.

    Attributes
    ----------
    baseline : float
        What is added to the trees.
    leaf_values : ndarray of shape (n_trees, n_leaves)
        Zero where a tree has fewer leaves.
    is_categorical : ndarray of shape (n_columns,)
        Which columns hold codes from 0 to 254.
    tree, column : ndarray of shape (n_splits,)
        The tree that each split is in, and the column that it reads.
    leaves : ndarray of shape (n_splits, 2)
        The leaves to its left and to its right, as bits.
    threshold : ndarray of shape (n_splits,)
        Numbers up to this go left.
    gap_goes_left : ndarray of shape (n_splits,)
        Where NaN goes.
    left_codes : ndarray of shape (n_splits_of_codes, 32)
        For each split of a categorical column, the codes that go left, as packed bits.
    """

    baseline: float
    leaf_values: Array
    is_categorical: Array
    tree: Array
    column: Array
    leaves: Array
    threshold: Array
    gap_goes_left: Array
    left_codes: Array

    def __repr__(self) -> str:
        return "BoostedTrees(n_trees={}, n_leaves={})".format(*self.leaf_values.shape)

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @classmethod
    def from_sklearn(cls, booster: Any, n_trees: int | None = None) -> Self:
        """Copy the trees of a fitted ``HistGradientBoostingRegressor``.

        Parameters
        ----------
        booster : HistGradientBoostingRegressor
            With squared error, at most 32 leaves, and categories that are codes from 0 to 254.
        n_trees : int, default=None
            How many of its first trees to take. The default is all.

        Returns
        -------
        BoostedTrees
            Trees that predict as it does.
        """
        # scikit-learn has no public view of these trees. It moves the categorical columns to the
        # front, and numbers again the codes that it has seen. Other codes are gaps to it.
        is_categorical, seen = np.zeros(booster.n_features_in_, bool), []
        if booster.is_categorical_ is not None:
            is_categorical = np.array(booster.is_categorical_)
            categories = booster._preprocessor.named_transformers_["encoder"].categories_
            seen = [each[~np.isnan(each)].astype(int) for each in categories]
        places = np.argsort(~is_categorical, kind="stable")

        trees = [each for (each,) in booster._predictors[:n_trees]]
        most_leaves = max(int(each.nodes["is_leaf"].sum()) for each in trees)
        leaf_values = np.zeros((len(trees), most_leaves))
        splits, numbers, leaves, left_codes = [], [], [], []
        for number, tree in enumerate(trees):
            nodes, is_leaf = tree.nodes, tree.nodes["is_leaf"].astype(bool)
            leaf_values[number, : is_leaf.sum()] = nodes["value"][is_leaf]
            own = nodes[~is_leaf]
            below = _leaves_below(nodes["left"], nodes["right"], is_leaf)
            splits.append(own)
            numbers.append(np.full(len(own), number, np.int32))
            leaves.append(np.column_stack([below[own["left"]], below[own["right"]]]))
            for split in own[own["is_categorical"].astype(bool)]:
                codes = seen[split["feature_idx"]]
                word, bit = np.divmod(np.arange(len(codes)), 32)
                goes_left = np.full(_CODES, bool(split["missing_go_to_left"]))
                goes_left[codes] = tree.raw_left_cat_bitsets[split["bitset_idx"], word] >> bit & 1
                left_codes.append(np.packbits(goes_left))
        every = np.concatenate(splits)
        return cls(
            baseline=float(booster._baseline_prediction.item()),
            leaf_values=leaf_values,
            is_categorical=is_categorical,
            tree=np.concatenate(numbers),
            column=places[every["feature_idx"]].astype(np.int32),
            leaves=np.vstack(leaves),
            threshold=np.array(every["num_threshold"]),
            gap_goes_left=every["missing_go_to_left"].astype(bool),
            left_codes=np.array(left_codes, np.uint8).reshape(-1, _CODES // 8),
        )

    @classmethod
    def _weighted_sum(cls, terms: Sequence[tuple[float, Self]]) -> Self:
        """Join sums of trees over the same columns, each times its factor."""
        factors, parts = zip(*terms, strict=True)
        width = max(part.leaf_values.shape[1] for part in parts)
        values = [
            np.pad(factor * part.leaf_values, [(0, 0), (0, width - part.leaf_values.shape[1])])
            for factor, part in terms
        ]
        firsts = np.cumsum([0, *map(len, values[:-1])], dtype=np.int32)
        of_splits = ("column", "leaves", "threshold", "gap_goes_left", "left_codes")
        return cls(
            baseline=float(np.dot(factors, [part.baseline for part in parts])),
            leaf_values=np.vstack(values),
            is_categorical=parts[0].is_categorical,
            tree=np.concatenate([a + part.tree for a, part in zip(firsts, parts, strict=True)]),
            **{name: np.concatenate([getattr(part, name) for part in parts]) for name in of_splits},
        )

    @cached_property
    def _tables(self) -> list[tuple[int, Array, Array]]:
        """Each column in use, its bins' upper ends, and the leaves that each bin rules out.

        A table has a row for each bin, then one for gaps, and a column for each tree.
        """
        result, code_splits = [], self.column[self.is_categorical[self.column]]
        for j in np.unique(self.column).tolist():
            own = self.column == j
            if self.is_categorical[j]:
                ends = np.arange(_CODES - 1.0)
                goes_left = np.unpackbits(self.left_codes[code_splits == j], axis=1).T
            else:
                ends = np.unique(self.threshold[own])
                goes_left = np.append(ends, np.inf)[:, None] <= self.threshold[own]
            left, right = self.leaves[own].T
            ruled_out = np.where(np.vstack([goes_left, self.gap_goes_left[own]]), right, left)
            trees, first = np.unique(self.tree[own], return_index=True)
            table = np.zeros((len(ruled_out), len(self.leaf_values)), np.uint32)
            table[:, trees] = np.bitwise_or.reduceat(ruled_out, first, axis=1)
            result.append((j, ends, table))
        return result

    def predict(self, X: Any) -> Array:
        """Add up the trees.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            Numbers and codes, with NaN for gaps.

        Returns
        -------
        ndarray of shape (n_rows,)
            The sums.
        """
        X, (n_trees, n_leaves) = np.asarray(X, float), self.leaf_values.shape
        if X.shape[1:] != self.is_categorical.shape:
            raise ValueError(
                f"X has the shape {X.shape}, but the trees read {len(self.is_categorical)} "
                "columns. For the boosted part of a prediction, use the model's explain."
            )
        bins = [
            np.where(np.isnan(X[:, j]), len(table) - 1, np.searchsorted(ends, X[:, j]))
            for j, ends, table in self._tables
        ]
        result, size = np.full(len(X), self.baseline), max(1, _CELLS_AT_ONCE // n_trees)
        first_leaves = n_leaves * np.arange(n_trees, dtype=np.int32)
        for start in range(0, len(X), size):
            rows = slice(start, start + size)
            ruled_out = np.zeros((len(result[rows]), n_trees), np.uint32)
            for own, (_, _, table) in zip(bins, self._tables, strict=True):
                ruled_out |= table[own[rows]]
            # The lowest clear bit is the leaf, and a float's exponent tells which bit that is.
            lowest = (~ruled_out & (ruled_out + np.uint32(1))).astype(np.float32)
            leaf = (lowest.view(np.int32) >> 23) - 127
            result[rows] += self.leaf_values.take(first_leaves + leaf).sum(1)
        return result


def _leaves_below(left: Array, right: Array, is_leaf: Array) -> Array:
    """Return the leaves at or below each node, as bits. Children come after their parents."""
    result = np.zeros(len(is_leaf), np.uint32)
    result[is_leaf] = 2 ** np.arange(is_leaf.sum(), dtype=np.uint32)
    for node in np.flatnonzero(~is_leaf)[::-1]:
        result[node] = result[left[node]] | result[right[node]]
    return result
