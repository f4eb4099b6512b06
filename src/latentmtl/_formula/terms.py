"""From the columns that a formula's parts encode to, to the model's weights and groupings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from latentmtl._formula.encoding import INTERCEPT
from latentmtl._formula.syntax import Bar, unsupported
from latentmtl._model.specification import Constraints
from latentmtl._numerics.rank import independent_columns
from latentmtl._typing import Array


def _key(name: str) -> tuple[str, ...]:
    """Make ``a:b`` and ``b:a`` the same column."""
    return tuple(sorted(name.split(":")))


def unaliased(names: Sequence[str], values: Array) -> Array:
    """Mark the columns that the earlier ones do not span. As in lme4, the others are dropped."""
    if INTERCEPT not in names:
        return independent_columns(values.T @ values)
    shifted = values - values[0]  # This leaves a constant column exactly zero.
    shifted -= shifted.mean(0)
    return independent_columns(shifted.T @ shifted) | (np.array(names) == INTERCEPT)


def check_bars(bars: Sequence[Bar], names: Sequence[Sequence[str]]) -> None:
    """Refuse a bar with nothing in it, and a weight that has two variances in one grouping."""
    seen = set()
    for bar, own in zip(bars, names, strict=True):
        if not own:
            raise unsupported(bar.text, "Nothing is left of the bar to vary.")
        for name in own:
            if (entry := (frozenset(bar.columns), _key(name))) in seen:
                reason = f"{name} already varies with {':'.join(bar.columns)} in an earlier term."
                raise unsupported(bar.text, f"{reason} To leave out an intercept, write 0 + x.")
            seen.add(entry)


def bars_of_tasks(
    bars: Sequence[Bar], names: Sequence[Sequence[str]], n_levels: Sequence[int]
) -> list[int]:
    """Return the bars that make up the tasks' Psi: those of the grouping with the most levels.

    Psi is full or diagonal. If that grouping's bars are together neither, it is the first's alone.
    """
    largest = set(bars[int(np.argmax(n_levels))].columns)
    own = [j for j, bar in enumerate(bars) if set(bar.columns) == largest]
    is_diagonal = all(len(names[j]) == 1 or not bars[j].is_correlated for j in own)
    return own if is_diagonal else own[:1]


@dataclass(frozen=True)
class TaskWeights:
    """The intercept, whether or not the model has one, and then the features."""

    names: list[str]
    has_mean: Array
    varies: Array
    is_correlated: bool

    @classmethod
    def of(cls, fixed: list[str], varying: list[str], is_correlated: bool) -> "TaskWeights":
        """Join the columns outside the bars with those in the tasks' bars."""
        by_key: dict[tuple[str, ...], str] = {}
        for name in (INTERCEPT, *fixed, *varying):
            by_key.setdefault(_key(name), name)
        has_mean, varies = (
            np.array([key in set(map(_key, names)) for key in by_key]) for names in (fixed, varying)
        )
        return cls(list(by_key.values()), has_mean, varies, is_correlated)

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
        if has_mean.all() and not (self.has_intercept and keeps_origin.any()):
            return None
        return Constraints(bool(self.varies[0]), has_mean, keeps_origin)
