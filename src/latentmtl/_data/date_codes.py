"""Dates that a reader has taken for whole numbers, such as 202407 and 20240731.

As numbers, December would be 89 steps from January. Amounts are not mistaken for them: that every
one of them should end in a month, after a year, is far too unlikely.
"""

from typing import Any

import numpy as np

from latentmtl._typing import Array

MONTHS, DAYS = "months written as 202401", "days written as 20240131"
_FIRST_YEAR, _LAST_YEAR = 1900, 2100


def code_kind(values: Array) -> str | None:
    """Return the kind of date that all of these numbers are, if there is one. NaN is a gap."""
    first = values[np.argmax(values == values)] if len(values) else np.nan
    if not may_be_code(first):
        return None
    kind = DAYS if first > 1e7 else MONTHS
    return kind if (np.isnan(days_of(values, kind)) == np.isnan(values)).all() else None


def may_be_code(values: Any) -> Array:
    """Return where numbers are whole and of the size of such a date, which rules out most."""
    year = np.where(values > 1e7, values // 100, values) // 100
    return (year >= _FIRST_YEAR) & (year <= _LAST_YEAR) & (values % 1 == 0)


def days_of(values: Array, kind: str) -> Array:
    """Return days since 1970, and NaN for a number that is not a date of this kind."""
    codes = values if kind == DAYS else 100 * values + 1
    is_valid = may_be_code(values) & (codes > 1e7) & (codes < 1e8)
    year_month, day = np.divmod(np.where(is_valid, codes, 19700101).astype(np.int64), 100)
    year, month = np.divmod(year_month, 100)
    months = (12 * (year - 1970) + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1)
    is_valid &= (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
    return np.where(is_valid, days.astype(np.int64), np.nan)


def decoded(codes: Array, kind: str, subject: str) -> Array:
    """Do the same for the numbers of a column that held this kind in fit, and refuse any other."""
    days = days_of(codes, kind)
    if len(odd := codes[np.isnan(days) & ~np.isnan(codes)]):
        raise ValueError(
            f"{subject} held {kind} in fit, but {odd[0]:.10g} is not one. Correct it or, if the "
            "column is no date, subtract its least value and fit again."
        )
    return days


def look_like_weeks(values: Array) -> bool:
    """Return whether numbers are weeks such as 202452, on both sides of the turn of a year."""
    if not may_be_code(values).all() or values.max() > 1e7:
        return False
    year, week = np.divmod(values, 100)
    return bool(year.min() < year.max() and week.min() >= 1 and week.max() <= 53)
