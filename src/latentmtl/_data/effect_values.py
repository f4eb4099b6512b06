"""Numbers and dates in the columns that effects read."""

import datetime as dt
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from latentmtl._data import dates
from latentmtl._data.ids import read_ids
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


def read_values(column: Any, name: str) -> tuple[Array, str]:
    """Return floats with NaN for gaps, and the kind of thing that they count.

    Dates are days since 1970, in UTC if they have a time zone. Durations are days.
    """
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
        return numbers, "numbers" if is_present.any() else "gaps"
    result = np.full(len(values), np.nan)
    if not is_present.any():
        return result, "gaps"
    if values.dtype.kind == "m" or isinstance(found, dt.timedelta):
        result[is_present] = values[is_present].astype("timedelta64[us]") / _DAY
        return result, "durations"
    result[is_present], has_zone = _days(values[is_present], name)
    has_zone |= (
        series is not None
        and isinstance(series.dtype, nw.Datetime)
        and bool(series.dtype.time_zone)
    )
    return result, "dates with a time zone" if has_zone else "dates"


def _days(values: Array, name: str) -> tuple[Array, bool]:
    """Read dates, also as text in the one spelling that is never ambiguous."""
    found = first_non_number(values)
    is_text = isinstance(found, str) and values.dtype.kind != "M"
    if is_text and (explanation := explain_text(values)):
        raise ValueError(f"{name} holds {explanation}")
    if (
        is_text
        or values.dtype.kind == "M"
        or isinstance(found, dt.date)
        or hasattr(found, "to_timestamp")
    ):
        ids = read_ids(values, name)
        if (instants := dates.parse_days(ids.labels) if is_text else ids.labels) is not None:
            return ((instants - np.datetime64(0, "us")) / _DAY)[ids.codes], ids.has_zone
    raise ValueError(
        f"{name} holds values such as {found!r:.60}, but needs numbers or dates. Convert dates "
        "with pandas.to_datetime(column, format=...) or polars' str.to_date(format), and give "
        "categories as columns of 0 and 1."
    )


def as_given(values: Any, kind: str) -> Any:
    """Turn days since 1970 back into dates, if that is what they count."""
    if not kind.startswith("dates"):
        return values
    return np.datetime64(0, "s") + np.rint(values * 86_400).astype("timedelta64[s]")
