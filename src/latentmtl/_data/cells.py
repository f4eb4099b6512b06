"""One column of a raw table, as numbers or as labels."""

import datetime as dt
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any
from uuid import UUID

import narwhals.stable.v2 as nw
import numpy as np

from latentmtl._data.effect_values import Amounts, read_values
from latentmtl._data.tables import as_matrix, not_numeric, numbers_of
from latentmtl._data.text_dates import read_dates
from latentmtl._data.values import (
    as_floats,
    first_non_number,
    is_missing,
    is_text,
    is_usable,
    series_values,
    split_objects,
    split_series,
)
from latentmtl._typing import Array

_CONVERT = "Convert it to numbers, text or dates, or drop it."
_MICROSECONDS_A_DAY = 86_400e6


@dataclass(frozen=True)
class Labels:
    """Each row's label, as a code into texts that are in order of appearance. A gap is -1."""

    texts: list[str]
    codes: Array
    is_declared: bool  # whether the column's type says that these are categories

    def counts(self) -> dict[str, int]:
        """Count the rows of each text."""
        result = dict.fromkeys(self.texts, 0)
        rows = np.bincount(self.codes + 1, minlength=len(self.texts) + 1)[1:]
        for text, count in zip(self.texts, rows.tolist(), strict=True):
            result[text] += count
        return result


def read_cells(column: Any, name: Any, date_order: str | None = None) -> Amounts | Labels:
    """Read a narwhals series or a flat array as what it holds.

    ``date_order`` is that of day and month in its text, if earlier rows have settled it.
    """
    if isinstance(column, nw.Series):
        dtype = column.dtype
        if dtype.is_numeric():
            return _amounts(as_floats(series_values(column)), "numbers", name)
        if dtype in (nw.Categorical, nw.Enum) or (dtype == nw.String and _holds_text(column)):
            return _as_dates_if_possible(read_as_labels(column, name), date_order)
        if isinstance(dtype, nw.Datetime):
            ticks = as_floats(series_values(column.dt.timestamp("us")))
            kind = "dates with a time zone" if dtype.time_zone else "dates"
            return _amounts(ticks / _MICROSECONDS_A_DAY, kind, name)
        if dtype.is_nested():
            raise ValueError(not_numeric(name, str(dtype).partition("(")[0], _CONVERT))
    values = series_values(column) if isinstance(column, nw.Series) else column
    found = first_non_number(values)
    if values.dtype.kind in "Mm" or isinstance(found, dt.date | dt.timedelta) or _is_period(found):
        amounts = read_values(values, f"Column {name!r} of X", date_order)
        return replace(_amounts(amounts.values, amounts.kind, name), date_order=amounts.date_order)
    if isinstance(found, str | UUID) or type(found).__name__ == "Interval":
        return _as_dates_if_possible(read_as_labels(column, name), date_order)
    return _amounts(numbers_of(values, name, _CONVERT), "numbers", name)


def _holds_text(series: Any) -> bool:
    """Look for oneself: narwhals takes a column of objects that starts with many gaps for text."""
    if not series.implementation.is_pandas() or series.to_native().dtype != object:
        return True
    return all(isinstance(cell, str) for cell in series.to_native().dropna().iloc[:1])


def _is_period(value: Any) -> bool:
    return hasattr(value, "to_timestamp")


def _amounts(values: Array, kind: str, name: Any) -> Amounts:
    if is_usable(values):
        return Amounts(values, kind)
    present = values[~np.isnan(values), None]
    as_matrix(present, [name], filling="or make infinity a missing value")  # It refuses that.
    return Amounts(values, kind if present.size else "gaps")


def _as_dates_if_possible(labels: Labels, date_order: str | None) -> Amounts | Labels:
    if not any(map(str.strip, labels.texts)):
        return Amounts(np.full(len(labels.codes), np.nan), "gaps")
    found = None if labels.is_declared else read_dates(labels.texts, date_order)
    if found is None:
        return labels
    return Amounts(np.append(found.days, np.nan)[labels.codes], found.kind, found.order)


def read_as_labels(column: Any, name: Any) -> Labels:
    """Read any column as labels, so that the number 3 and the text '3' are one level."""
    try:
        distinct, codes = _split(column)
    except TypeError as error:  # Lists and the like cannot be hashed.
        raise ValueError(not_numeric(name, f"values of an {error}", _CONVERT)) from error
    is_declared = isinstance(column, nw.Series) and column.dtype in (nw.Categorical, nw.Enum)
    return Labels([_text(value) for value in distinct], codes, is_declared)


def _split(column: Any) -> tuple[Any, Array]:
    """Return the distinct values, and each row's place among them or -1."""
    if isinstance(column, nw.Series):
        if column.implementation.is_pandas() or is_text(column):
            return split_series(column)
        column = np.fromiter(column.to_list(), object, len(column))
    is_present, codes = ~is_missing(column), np.full(len(column), -1)
    distinct, codes[is_present] = split_objects(column[is_present].tolist())
    return distinct, codes


def _text(value: Any) -> str:
    is_whole = isinstance(value, Real) and not isinstance(value, bool) and value % 1 == 0
    return str(int(value)) if is_whole else str(value)
