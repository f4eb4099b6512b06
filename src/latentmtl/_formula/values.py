"""What an expression can stand for, and R's conversions between those kinds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from latentmtl._formula.limits import TermError
from latentmtl._typing import Array

Level = str | int | float | bool


class Contrasts(NamedTuple):
    """How a factor's levels become columns."""

    kind: str = "treatment"
    base: str | int | None = None  # the reference's text, or its number until the factor is known


TREATMENT = Contrasts()


@dataclass(frozen=True)
class Numbers:
    """Numbers, or truth values as 0 and 1. NaN is R's NA."""

    values: Array
    is_column: bool  # whether there is one for each row; if not, they are constants
    is_logical: bool = False

    @property
    def is_missing(self) -> Array:
        """Where there is no value."""
        return np.isnan(self.values)


@dataclass(frozen=True)
class Categorical:
    """Text, or a factor."""

    values: Array  # places among the levels, and -1 for NA
    is_column: bool
    levels: Sequence[Level]
    is_factor: bool = False
    is_ordered: bool = False
    contrasts: Contrasts = TREATMENT

    @property
    def is_missing(self) -> Array:
        """Where there is no value."""
        return self.values < 0

    def among(self, levels: Sequence[Level]) -> Array:
        """Return each value's place among other levels, or -1. As in R, levels match as text."""
        place = {as_text(level): j for j, level in enumerate(levels)}
        return np.array([*(place.get(as_text(own), -1) for own in self.levels), -1])[self.values]

    def cells(self) -> Array:
        """Return each value's level, and None for NA."""
        cells = np.array([*self.levels, None], object)[self.values]
        is_plain = not self.is_missing.any() and not any(isinstance(v, str) for v in self.levels)
        return np.array(self.levels)[self.values] if is_plain else cells

    def occurring(self) -> list[Level]:
        """Return the levels that some value has."""
        return [self.levels[j] for j in np.unique(self.values[self.values >= 0])]


@dataclass(frozen=True)
class Basis:
    """Several columns of numbers, as of a spline."""

    values: Array  # (n_rows, n_columns)
    is_column: bool = True

    @property
    def is_missing(self) -> Array:
        """Where a row has no values."""
        return np.asarray(np.isnan(self.values).any(1))


Value = Numbers | Categorical | Basis | Contrasts


def constant(*values: float, is_logical: bool = False) -> Numbers:
    """Return numbers that are the same for every row."""
    return Numbers(np.array(values, float), False, is_logical)


TRUE, FALSE = constant(1, is_logical=True), constant(0, is_logical=True)


def as_level(value: Any) -> Level:
    """Return the plain level that a cell stands for. As in R, 15 digits tell numbers apart."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, int | np.integer):
        return int(value)
    if isinstance(value, float | np.floating):
        rounded = float(value) if float(value).is_integer() else float(f"{value:.15g}")
        return int(rounded) if rounded.is_integer() and abs(rounded) < 1e18 else rounded
    return str(value)


def as_text(level: Level) -> str:
    """Write a level as R does."""
    return str(level).upper() if isinstance(level, bool) else str(level)


def _kind(value: Value) -> str:
    if isinstance(value, Categorical):
        return "a factor" if value.is_factor else "text"
    return {Numbers: "numbers", Basis: "several columns", Contrasts: "contrasts"}[type(value)]


def vector(value: Value) -> Numbers | Categorical:
    """Return a value that is numbers, text or a factor."""
    if not isinstance(value, Numbers | Categorical):
        raise TermError(f"It has {_kind(value)} where a single column is needed.")
    return value


def numbers(value: Value) -> Numbers:
    """Return a value that is numbers or truth values."""
    if not isinstance(value, Numbers):
        advice = " Convert the column to numbers first." if isinstance(value, Categorical) else ""
        raise TermError(f"It has {_kind(value)} where numbers are needed.{advice}")
    return value


def labels(value: Value) -> Categorical:
    """Return text or a factor as it is, and numbers as text whose levels are in numerical order."""
    if isinstance(own := vector(value), Categorical):
        return own
    distinct = np.unique(own.values[~own.is_missing])
    codes = np.where(own.is_missing, -1, np.searchsorted(distinct, own.values))
    cells = distinct.astype(bool if own.is_logical else float).tolist()
    each = Categorical(codes, own.is_column, list(map(as_level, cells)))
    levels = list(dict.fromkeys(each.levels))
    return Categorical(each.among(levels), own.is_column, levels)


def is_column(*values: Numbers | Categorical) -> bool:
    """Say whether these combine, entry by entry, into a column. R's recycling is refused."""
    result = any(value.is_column for value in values)
    lengths = {len(value.values) for value in values if not value.is_column} - {1}
    if len(lengths) > (not result):
        raise TermError("It pairs a list of constants with something of another length. Use %in%.")
    return result


def column(value: Value) -> Array:
    """Return the numbers of a column that a transformation learns from."""
    if not (own := numbers(value)).is_column:
        raise TermError("It has a constant where a column is needed.")
    if np.isinf(own.values).any():
        raise TermError("It is infinite in some rows. Drop them, or change the term.")
    return own.values


def constants(value: Value, argument: str) -> Array:
    """Return an argument that is a list of numbers."""
    if not isinstance(value, Numbers) or value.is_column or value.is_missing.any():
        raise TermError(f"{argument} must be constant numbers.")
    return value.values


def number(value: Value, argument: str) -> float:
    """Return an argument that is one finite number."""
    values = constants(value, argument)
    if len(values) != 1 or not np.isfinite(values[0]):
        raise TermError(f"{argument} must be one finite number.")
    return float(values[0])


def whole_number(value: Value, argument: str, least: int, most: int) -> int:
    """Return an argument that is a whole number within limits."""
    found = number(value, argument)
    if not (found.is_integer() and least <= found <= most):
        raise TermError(f"{argument} must be a whole number from {least} to {most:,}.")
    return int(found)


def flag(value: Value, argument: str) -> bool:
    """Return an argument that is TRUE or FALSE."""
    if (found := number(value, argument)) not in (0, 1):
        raise TermError(f"{argument} must be TRUE or FALSE.")
    return bool(found)


def level_list(value: Value, argument: str) -> list[Level]:
    """Return an argument that is a list of texts or numbers."""
    own = labels(value)
    if own.is_column or own.is_missing.any():
        raise TermError(f"{argument} must be constants, as in c('a', 'b').")
    return [own.levels[j] for j in own.values]


def text(value: Value, argument: str) -> str:
    """Return an argument that is one text."""
    if not isinstance(value, Categorical) or len(found := level_list(value, argument)) != 1:
        raise TermError(f"{argument} must be one text, in quotes.")
    return as_text(found[0])


def as_labels(each: Sequence[Level]) -> Categorical:
    """Return constant text, with its levels sorted."""
    levels = sorted(set(map(as_text, each)))
    return Categorical(Categorical(np.arange(len(each)), False, each).among(levels), False, levels)
