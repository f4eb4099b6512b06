"""Dates held as text. ISO 8601 is read; other spellings may be ambiguous, and are refused."""

import datetime as dt
import re

import numpy as np

from latentmtl._data.text_numbers import means_gap
from latentmtl._typing import Array

_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d.*)?", re.ASCII)
_MONTH = (
    r"(jan(uary?)?|feb(ruary?)?|m[aä]r(ch|z)?|apr(il)?|ma[yi]|jun[ei]?|jul[yi]?|aug(ust)?"
    r"|sep(t|tember)?|o[ck]t(ober)?|nov(ember)?|de[cz](ember)?)\.?"
)
_DAY = r"\d\d?(st|nd|rd|th|\.)?"
_SPELLINGS = (
    r"\d{4}([-/.]) ?\d\d?\2 ?\d\d?",
    r"\d\d?([-/.]) ?\d\d?\3 ?(\d\d|\d{4})",
    rf"{_DAY}[-/ ]?{_MONTH}[-/, ]*(\d\d|\d{{4}})",
    rf"{_MONTH}[-/ ]{_DAY}[-/, ]+(\d\d|\d{{4}})",
    rf"\d{{4}}[-/ ]{_MONTH}[-/ ]{_DAY}",
    r"\d{4}年\d\d?月\d\d?日",
    r"\d{8}T\d+",
    rf"(?:{_MONTH}[-/ ](\d\d|\d{{4}})|\d\d?-{_MONTH})\s*$",
    r"(?:(19|20)\d\d[-/](0[1-9]|1[0-2])|(0?[1-9]|1[0-2])[-/](19|20)\d\d)\s*$",
)
_DATE = re.compile(rf"\W*([a-z]+,? )?(?:{'|'.join(_SPELLINGS)})(?![\d])", re.IGNORECASE)
_CLOCK = re.compile(r"\s*(-?\d+ days?,? )?\d+:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?\s*", re.IGNORECASE)
_MOST_SLOTS = 24
"""A column may have this many times of day as its levels."""
_EPOCH = dt.datetime(1970, 1, 1)


def days_from_text(texts: list[str]) -> tuple[Array, bool] | None:
    """Return days since 1970 and whether they had a time zone, or None unless all are dates."""
    days, zones = np.full(len(texts), np.nan), set()
    for j, text in enumerate(texts):
        if (instant := _instant(text)) is not None:
            zones.add(instant.tzinfo is not None)
            days[j] = days_since_1970(instant)
        elif not means_gap(text):
            return None
    return (days, zones.pop()) if len(zones) == 1 else None


def days_since_1970(instant: dt.datetime) -> float:
    """Count the days, in UTC if the instant has a time zone."""
    return (instant - _EPOCH.replace(tzinfo=instant.tzinfo and dt.UTC)) / dt.timedelta(days=1)


def _instant(text: str) -> dt.datetime | None:
    try:
        return dt.datetime.fromisoformat(text.strip()) if _ISO.fullmatch(text.strip()) else None
    except ValueError:  # A code such as 2024-77-01.
        return None


def explain_dates(counts: dict[str, int]) -> str | None:
    """Say why text that is mostly dates or times cannot be read, or None for other text."""
    texts = [text for text in counts if not means_gap(text)]
    if 2 * sum(bool(_DATE.match(text)) for text in texts) > len(texts):
        odd = next((text for text in texts if _instant(text) is None), None)
        fault = f"{odd!r:.60} is not a date written as 2024-01-31 is"
        return (
            f"dates as text, and {'only some have a time zone' if odd is None else fault}. Convert "
            "them with pandas.to_datetime(column, format=...) or polars' str.to_date(format)."
        )
    clocks = [text for text in texts if _CLOCK.fullmatch(text)]
    if len(clocks) > max(_MOST_SLOTS, len(texts) / 2):
        return (
            f"times as text, such as {clocks[0]!r:.60}. Convert them to durations, as "
            "pandas.to_timedelta does, or to hours."
        )
    return None
