"""Boosted trees as plain arrays, and their predictions."""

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
        Zero where no row can come.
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
    def _from_levels(
        cls,
        baseline: float,
        leaf_values: Array,
        column: Array,
        left_bins: Array,
        edges: Array,
        is_categorical: Array,
    ) -> Self:
        """Keep the splits of full trees whose nodes are numbered level by level.

        Each node has a ``column``, or -1 if all its rows go left, and the bins that go left as
        packed bits. ``edges`` are the upper ends of each column's bins, of which the last is gaps.
        """
        n_leaves = leaf_values.shape[1]
        below = np.zeros(2 * n_leaves - 1, f"uint{n_leaves}")  # The leaves of each node, as bits.
        below[-n_leaves:] = 2 ** np.arange(n_leaves, dtype=below.dtype)
        for node in reversed(range(n_leaves - 1)):
            below[node] = below[2 * node + 1] | below[2 * node + 2]
        tree, nodes = np.nonzero(column >= 0)
        read, left_bins = column[tree, nodes].astype(np.int32), left_bins[tree, nodes]
        goes_left = np.unpackbits(left_bins, axis=1).astype(bool)
        return cls(
            baseline=float(baseline),
            leaf_values=leaf_values,
            is_categorical=is_categorical,
            tree=tree.astype(np.int32),
            column=read,
            leaves=np.column_stack([below[2 * nodes + 1], below[2 * nodes + 2]]),
            threshold=edges[read, goes_left[:, :-1].sum(1) - 1],
            gap_goes_left=goes_left[:, -1].copy(),
            left_codes=left_bins[is_categorical[read]],
        )

    @classmethod
    def _weighted_sum(cls, terms: Sequence[tuple[float, Self]]) -> Self:
        """Join sums of trees over the same columns, each times its factor."""
        factors, parts = zip(*terms, strict=True)
        values = [factor * part.leaf_values for factor, part in terms]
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
            table = np.zeros((len(ruled_out), len(self.leaf_values)), self.leaves.dtype)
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
            ruled_out = np.zeros((len(result[rows]), n_trees), self.leaves.dtype)
            for own, (_, _, table) in zip(bins, self._tables, strict=True):
                ruled_out |= table[own[rows]]
            # The lowest clear bit is the leaf, and a float's exponent tells which bit that is.
            lowest = (~ruled_out & (ruled_out + 1)).astype(np.float32)
            leaf = (lowest.view(np.int32) >> 23) - 127
            result[rows] += self.leaf_values.take(first_leaves + leaf).sum(1)
        return result
