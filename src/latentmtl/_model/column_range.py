"""How far beyond the training rows a column may go before its effect is guesswork."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from latentmtl._model.description import Description
from latentmtl._model.population import Population
from latentmtl._numerics.linalg import dense
from latentmtl._rows.profile import TWINS, ColumnProfile, widened_extremes
from latentmtl._rows.rows import column_extremes
from latentmtl._rows.scaling import reciprocal
from latentmtl._tables.query import Extrapolation
from latentmtl._typing import Array, Matrix

_WIDTHS = 10.0
"""An ordinary column, such as a year, may go this many times its range beyond that range."""


@dataclass(frozen=True)
class ColumnRange:
    """The values that each column has taken, and a margin around them."""

    extremes: Array  # (2, F)
    margin: Array  # (F,)
    holds_columns: Array | bool  # where a value beyond the margin is replaced by the limit

    @classmethod
    def of(
        cls,
        profile: ColumnProfile,
        model: Description,
        population: Population,
        holds_columns: Array | bool,
        is_unclear: Array | bool,
    ) -> Self:
        """Set the margins by what each column can do to some task's prediction.

        A skewed column may go as far as doubles a rate, or moves y by a standard deviation. No
        column may multiply a rate by more than 100. An ordinary column whose slope ``is_unclear``
        is held once it has gone both that far and the width of its range.
        """
        is_log = population.likelihood.log_link
        slopes = np.abs(model.coef[:, 1:]) + (
            0.0 if model.coef_std is None else model.coef_std[:, 1:]
        )
        per_unit = 1 / np.maximum(slopes.max(0), 1e-200)
        ordinary = np.where(is_unclear, 1.0, _WIDTHS) * np.ptp(profile.extremes, axis=0)
        if is_log:
            narrow, ordinary = np.log(2) * per_unit, np.minimum(ordinary, np.log(100) * per_unit)
        else:
            narrow = population.scaling.y_scale * per_unit
        is_held = profile.is_skewed & holds_columns
        margin = np.where(is_held | profile.has_rare_values, narrow, np.maximum(narrow, ordinary))
        # Twins may have large slopes that cancel, so they are held together, and equally far out.
        twins = (np.abs(profile.correlation) > TWINS) & is_held & profile.is_skewed[:, None]
        reach = np.where(twins, margin * reciprocal(profile.spread), np.inf).min(1, initial=np.inf)
        is_twin = np.asarray(twins.any(1))
        margin[is_twin] = reach[is_twin] * profile.spread[is_twin]
        holds_columns = is_twin | holds_columns | is_unclear
        return cls(_rounded_out(profile.extremes), margin, holds_columns)

    def including(self, X: Matrix) -> Self:
        """Return the range that also covers these rows."""
        widened = widened_extremes(self.extremes, column_extremes(X))
        is_new = widened != self.extremes
        return replace(self, extremes=np.where(is_new, _rounded_out(widened), widened))

    def check(self, X: Matrix) -> Extrapolation | None:
        """Find values beyond the margins."""
        low, high = self.extremes[0] - self.margin, self.extremes[1] + self.margin
        least, greatest = column_extremes(X)
        is_far = (least < low) | (greatest > high)
        if not is_far.any():
            return None
        is_held = is_far & self.holds_columns
        j = int((is_held if is_held.any() else is_far).argmax())
        value = greatest[j] if greatest[j] > high[j] else least[j]
        held = None
        if is_held.any():
            held = np.clip(dense(X), *np.where(is_held, [low, high], [[-np.inf], [np.inf]]))
        return Extrapolation(j, float(value), tuple(self.extremes[:, j]), held)


def _rounded_out(extremes: Array) -> Array:
    """Round to about a hundredth of the range, so that a model holds no value of a training row."""
    size = np.where(np.ptp(extremes, axis=0) > 0, np.ptp(extremes, axis=0), np.abs(extremes[0]))
    step = 10 ** np.floor(np.log10(np.where(size > 0, size, 1.0)) - 1.5)
    return np.array([np.floor(extremes[0] / step), np.ceil(extremes[1] / step)]) * step
