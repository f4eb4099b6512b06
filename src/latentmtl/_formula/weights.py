"""From the columns that a formula's parts encode to, to the model's weights and groupings."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from latentmtl._formula.limits import unsupported
from latentmtl._formula.model_matrix import INTERCEPT, Column
from latentmtl._formula.syntax import Bar
from latentmtl._selection.specification import Constraints
from latentmtl._typing import Array


def check_bars(bars: Sequence[Bar], columns: Sequence[Sequence[Column]]) -> None:
    """Refuse a weight that has two variances in one grouping."""
    seen = set()
    for bar, own in zip(bars, columns, strict=True):
        for name, key in own:
            if (entry := (frozenset(bar.columns), key)) in seen:
                reason = f"{name} already varies with {':'.join(bar.columns)} in an earlier term."
                raise unsupported(bar.text, f"{reason} To leave out an intercept, write 0 + x.")
            seen.add(entry)


def bars_of_tasks(
    bars: Sequence[Bar], columns: Sequence[Sequence[Column]], n_levels: Sequence[int]
) -> list[int]:
    """Return the bars that make up the tasks' Psi: those of the grouping with the most levels.

    Psi is full or diagonal. If that grouping's bars are together neither, it is the first's alone.
    """
    if not bars:
        return []
    largest = set(bars[int(np.argmax(n_levels))].columns)
    own = [j for j, bar in enumerate(bars) if set(bar.columns) == largest]
    is_diagonal = all(len(columns[j]) == 1 or not bars[j].is_correlated for j in own)
    return own if is_diagonal else own[:1]


@dataclass(frozen=True)
class TaskWeights:
    """The intercept, whether or not the model has one, and then the features."""

    columns: list[Column]
    has_mean: Array
    varies: Array
    is_correlated: bool

    @classmethod
    def of(cls, fixed: list[Column], varying: list[Column], is_correlated: bool) -> "TaskWeights":
        """Join the columns outside the bars with those in the tasks' bars."""
        by_key: dict[Any, Column] = {}
        for column in (Column(INTERCEPT, frozenset()), *fixed, *varying):
            by_key.setdefault(column.key, column)
        names = Counter(column.name for column in by_key.values() if column.key)
        if repeated := [name for name, count in names.items() if count > 1]:
            raise unsupported(repeated[0], "Two columns get this name. Rename or leave out one.")
        keys = [{column.key for column in each} for each in (fixed, varying)]
        has_mean, varies = (np.array([key in own for key in by_key]) for own in keys)
        return cls(list(by_key.values()), has_mean, varies, is_correlated)

    @property
    def names(self) -> list[str]:
        """The name of each weight."""
        return [column.name for column in self.columns]

    @property
    def has_intercept(self) -> bool:
        """Whether the intercept has a mean or a variance."""
        return bool(self.has_mean[0] or self.varies[0])

    def constraints(self) -> Constraints | None:
        """Return what the estimator's own settings cannot say, if there is any."""
        has_mean = (
            self.has_mean | np.r_[not self.has_intercept, np.zeros(len(self.names) - 1, bool)]
        )
        # Centring a column moves its mean and its variance into the intercept's.
        takes_variance = self.varies[0] and self.is_correlated
        keeps_origin = (self.varies[1:] & (not takes_variance)) | ~self.has_mean[0]
        if has_mean.all() and self.varies.any() and not (self.has_intercept and keeps_origin.any()):
            return None
        return Constraints(bool(self.varies[0]), has_mean, keeps_origin)
