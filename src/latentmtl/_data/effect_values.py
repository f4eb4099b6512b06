"""Numbers and dates in the columns that effects read."""

import datetime as dt
from dataclasses import dataclass, replace
from typing import Any
from zoneinfo import ZoneInfo

import narwhals.stable.v2 as nw
import numpy as np

from latentmtl._data.ids import read_ids
from latentmtl._data.text_dates import TextDates, explain_dates, quarter_as_month, read_dates
from latentmtl._data.text_numbers import explain_text
from latentmtl._data.values import (
    as_array,
    as_floats,
    as_series,
    first_non_number,
    is_missing,
    is_usable,
)
from latentmtl._typing import Array

_DAY = np.timedelta64(1, "D")


@dataclass(frozen=True)
class Amounts:
    """Floats with NaN for gaps. Dates are days since 1970, in UTC, and durations are days."""

    values: Array
    kind: str  # "numbers", "dates", "dates with a time zone", "durations", or "gaps" for no value
    date_order: str | None = None  # see ``TextDates``
    zone: str | None = None  # of dates, as ``effects._time.time_zone`` takes it


def read_values(column: Any, name: str, date_order: str | None = None) -> Amounts:
    """Read numbers, dates or durations. ``date_order`` is as earlier rows have settled it."""
    values, series = as_array(column), as_series(column)
    is_present = ~is_missing(values)
    found = first_non_number(values[is_present])
    if (
        found is None
        and values.dtype.kind not in "Mm"
        and not (series is not None and series.dtype.is_temporal())
    ):
        if not is_usable((numbers := as_floats(values))[is_present]):
            raise ValueError(f"{name} holds infinity or a value too large to compute with.")
        return Amounts(numbers, "numbers" if is_present.any() else "gaps")
    result = np.full(len(values), np.nan)
    if not is_present.any():
        return Amounts(result, "gaps")
    if values.dtype.kind == "m" or isinstance(found, dt.timedelta):
        result[is_present] = values[is_present].astype("timedelta64[us]") / _DAY
        return Amounts(result, "durations")
    if values.dtype.kind != "M" and any(isinstance(each, str) for each in values[is_present]):
        from_text = _from_text(values[is_present], name, date_order)
        result[is_present] = from_text.days
        return Amounts(result, from_text.kind, from_text.order)
    result[is_present], has_zone = _days(values[is_present], name)
    has_zone |= (
        series is not None
        and isinstance(series.dtype, nw.Datetime)
        and bool(series.dtype.time_zone)
    )
    if not has_zone:
        return Amounts(result, "dates")
    return Amounts(result, "dates with a time zone", zone=_zone(series, found))


def _zone(series: Any, example: Any) -> str:
    """Name a column's time zone. One that has no name keeps its present offset from UTC."""
    if series is not None and isinstance(series.dtype, nw.Datetime):
        name, example = series.dtype.time_zone, series.drop_nulls()[0]
    else:
        name = str(getattr(example, "tzinfo", None))
    try:
        return ZoneInfo(str(name)).key
    except (KeyError, OSError, ValueError):
        return (example.strftime("%z") if isinstance(example, dt.datetime) else "") or "UTC"


def _days(values: Array, name: str) -> tuple[Array, bool]:
    """Read dates, timestamps and periods, and say whether they have a time zone."""
    found = first_non_number(values)
    if values.dtype.kind == "M" or isinstance(found, dt.date) or hasattr(found, "to_timestamp"):
        ids = read_ids(values, name)
        return ((ids.labels - np.datetime64(0, "us")) / _DAY)[ids.codes], ids.has_zone
    raise _needs_numbers(name, found)


def _from_text(values: Array, name: str, date_order: str | None) -> TextDates:
    """Read dates of which some or all are text, as in a spreadsheet that was partly typed."""
    cells = values.tolist()
    places = {cell: j for j, cell in enumerate(dict.fromkeys(cells))}
    texts = [quarter_as_month(str(cell)) for cell in places]
    if (found := read_dates(texts, date_order)) is not None:
        return replace(found, days=found.days[[places[cell] for cell in cells]])
    if explanation := explain_dates(texts, date_order) or explain_text(values):
        raise ValueError(f"{name} holds {explanation}")
    raise _needs_numbers(name, next(cell for cell in cells if isinstance(cell, str)))


def _needs_numbers(name: str, found: Any) -> ValueError:
    return ValueError(
        f"{name} holds values such as {found!r:.60}, but needs numbers or dates. Convert dates "
        "with pandas.to_datetime(column, format=...) or polars' str.to_date(format), and give "
        "categories as columns of 0 and 1."
    )


def as_given(values: Any, kind: str) -> Any:
    """Turn days since 1970 back into dates, if that is what they count."""
    if not kind.startswith("dates"):
        return values
    return np.datetime64(0, "s") + np.rint(values * 86_400).astype("timedelta64[s]")
