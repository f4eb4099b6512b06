"""Which features stand for one column of a raw table."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from latentmtl._typing import Array


@dataclass(frozen=True)
class FeatureMap:
    """The features that are not plain numbers. The default is a table that has none.

    Attributes
    ----------
    levels : tuple of range
        The features of each categorical column: an indicator for each level, or one for the
        second of two levels. A level that fit did not see is the mean of the levels' rows.
    gaps : tuple of int
        The indicators of missing numbers. Each directly follows its column.
    has_constant : bool
        Whether the model has an intercept, or needs none, so that only the differences between
        a column's levels matter.
    copies : int
        How many times in a row the engine has each feature: once for each class. Only ``sets``
        and what follows from it count the copies.
    """

    levels: tuple[range, ...] = ()
    gaps: tuple[int, ...] = ()
    has_constant: bool = True
    copies: int = 1

    @cached_property
    def sets(self) -> tuple[Array, ...]:
        """The places of each column's indicators, where it has one for every level."""
        return tuple(
            self.copies * np.array(own) + copy
            for own in self.levels
            if len(own) > 1
            for copy in range(self.copies)
        )

    @property
    def references(self) -> list[int]:
        """The first levels whose indicators add nothing to the others and the intercept."""
        return [int(own[0]) for own in self.sets[self.copies * (not self.has_constant) :]]

    def ties(self, n_features: int, first: int = 0) -> Array:
        """Label ``first`` other weights and then the features, giving each set one label."""
        result = np.arange(first + n_features)
        for own in self.sets:
            result[first + own] = first + own[0]
        return result

    def in_sets(self, n_features: int) -> Array:
        """Mark the features that belong to a set."""
        ties = self.ties(n_features)
        return np.bincount(ties)[ties] > 1

    def apart(self, correlation: Array) -> Array:
        """Return the features' correlation as if no level were correlated with anything."""
        if not self.sets:
            return correlation
        is_level = self.in_sets(len(correlation))
        return np.where(is_level | is_level[:, None], np.eye(len(is_level)), correlation)

    def with_common_scale(self, factor: Array) -> Array:
        """Give the levels of each set one factor, however rare they are.

        It gives a set of equally common levels the variance of one standardised column.
        """
        result = factor.copy()
        for own in self.sets:
            result[own] = (factor[own] > 0) / np.sqrt(1 - 1 / len(own))
        return result

    def about_their_mean(self, values: Array, axes: tuple[int, ...], first: int) -> Array:
        """Subtract each set's mean, on axes with ``first`` other entries before the features."""
        if not (self.sets and self.has_constant):
            return values
        result = values.copy()
        for axis in axes:
            view = np.moveaxis(result, axis, 0)
            for own in self.sets:
                view[first + own] -= view[first + own].mean(0)
        return result

    def by_column(self, X: Array) -> tuple[Array, Array]:
        """Undo the encoding of dense features.

        Returns
        -------
        values : ndarray of shape (n_rows, n_columns)
            Numbers with NaN for gaps, and levels as codes from zero. The level of the missing
            cells has a code like any other, and one that fit did not see is NaN.
        is_categorical : ndarray of shape (n_columns,)
            Which columns hold codes.
        """
        is_kept, is_categorical = np.ones(X.shape[1], bool), np.zeros(X.shape[1], bool)
        values = np.array(X, order="F")
        for j in self.gaps:
            values[X[:, j] == 1, j - 1], is_kept[j] = np.nan, False
        for own in self.levels:
            marks = X[:, own.start : own.stop]
            codes = marks[:, 0] if len(own) == 1 else marks.argmax(1)
            values[:, own.start] = np.where(marks[:, 0] % 1 == 0, codes, np.nan)
            is_kept[own.start + 1 : own.stop], is_categorical[own.start] = False, True
        return values[:, is_kept], is_categorical[is_kept]
