"""Dates held as text. dateutil reads them, and whatever it would have to guess is refused."""

import datetime as dt
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from dateutil import parser

from latentmtl._data.spelling import means_gap, tidy
from latentmtl._data.text_numbers import is_number
from latentmtl._typing import Array

_ORDERS = {"day first": "%d %m %y", "month first": "%m %d %y", "year first": "%y %m %d"}
_NEEDS_ORDER = re.compile(r"\D*(\d\d?)[-/. ] ?(-?\d\d?)[-/. ] ?(?:\d\d)?(-?\d\d?)(?!\d)")
_YEAR_AND_TERM = re.compile(r"\s*\d{4}\W\d\s*")
"""2023-2 is as likely a quarter or a term as a month."""
_QUARTER = re.compile(r"\s*(?:(\d{4})\W?Q([1-4])|Q([1-4])\W?(\d{4}))\s*", re.IGNORECASE)
_FILLERS = (dt.datetime(4, 1, 1), dt.datetime(8, 3, 2))
"""What comes out differently under these two defaults is not in the text."""
_YEARS = range(1678, 2262)
"""Those that data frames can hold."""
_MEANT_AS_DATE = re.compile(r"[12]\d{3}\D+\d\d?\D+\d\d?(?!\d)|(?<!\d)\d\d?\W+\w+\W+[12]\d{3}")
_CLOCK = re.compile(r"\s*(-?\d+ days?,? )?\d+:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?\s*", re.IGNORECASE)
_MOST_SLOTS = 24
"""A column may have this many times of day as its levels."""
_EPOCH, _WORDS = dt.datetime(1970, 1, 1), parser.parserinfo()


@dataclass(frozen=True)
class TextDates:
    """What some texts say."""

    days: Array  # since 1970, in UTC if they have a time zone; NaN for a gap
    has_zone: bool
    order: str | None  # of day, month and year, if some are written as 31/01/2024 is

    @property
    def kind(self) -> str:
        """What ``read_values`` calls them."""
        return "dates with a time zone" if self.has_zone else "dates"


def read_dates(texts: Sequence[str], order: str | None = None) -> TextDates | None:
    """Read texts that are all dates or gaps in exactly one order. Otherwise return None.

    ``order`` is given if earlier rows have settled it.
    """
    is_open = order is None and any(map(_NEEDS_ORDER.match, texts))
    readings = [_in_order(texts, each) for each in (list(_ORDERS) if is_open else [order])]
    possible = [each for each in readings if each is not None]
    return possible[0] if len(possible) == 1 else None


def quarter_as_month(text: str) -> str:
    """Turn 2024 Q2 or Q2-2024 into 2024-04, and leave any other text as it is."""
    if (found := _QUARTER.fullmatch(text)) is None:
        return text
    return f"{found[1] or found[4]}-{3 * int(found[2] or found[3]) - 2:02}"


def _in_order(texts: Sequence[str], order: str | None) -> TextDates | None:
    days, zones = np.full(len(texts), np.nan), set()
    for j, text in enumerate(texts):
        if (instant := _instant(text, order)) is not None:
            zones.add(instant.tzinfo is not None)
            days[j] = days_since_1970(instant)
        elif not means_gap(text):
            return None
    return TextDates(days, zones.pop(), order) if len(zones) == 1 else None


def days_since_1970(instant: dt.datetime) -> float:
    """Count the days, in UTC if the instant has a time zone."""
    return (instant - _EPOCH.replace(tzinfo=instant.tzinfo and dt.UTC)) / dt.timedelta(days=1)


def _instant(text: str, order: str | None) -> dt.datetime | None:
    """Read a text that gives a year and a month, unless dateutil had to guess."""
    if text[4:8:3] == "--":  # ISO 8601, in which long columns of timestamps come, is 200x quicker.
        with suppress(ValueError):
            return dt.datetime.fromisoformat(text)
    if len(text) > 60 or is_number(text) or _YEAR_AND_TERM.fullmatch(text):
        return None
    numbers = _NEEDS_ORDER.match(text := tidy(text))
    flags = {f"{each}first": bool(numbers) and order == f"{each} first" for each in ("day", "year")}
    try:
        found, other = (parser.parse(text, default=d, tzinfos=_offset, **flags) for d in _FILLERS)
    except (ValueError, ArithmeticError):
        return None
    if (found.year, found.month) != (other.year, other.month) or found.year not in _YEARS:
        return None
    # Jul-23 may lack the day or the year, and programs differ on the century of 01-Jul-65.
    if str(found.year) not in text and (found.day != other.day or found.year >= 2050):
        return None
    if numbers is None:
        return found
    # dateutil tries other orders where the one that it was given is impossible.
    is_short = order != "year first" or str(found.year) not in text
    written = " ".join(each.zfill(2) for each in numbers.groups())
    return found if order and is_short and found.strftime(_ORDERS[order]) == written else None


def _offset(name: str | None, seconds: int | None) -> int | None:
    """Take a time zone by its offset alone. A name such as CST stands for several."""
    if name is not None and seconds is None:
        raise ValueError(name)
    return seconds


def _is_meant_as_date(text: str) -> bool:
    """Return whether a text has the parts of a date, though it is ambiguous or not in English."""
    names_month = any(map(_WORDS.month, re.findall(r"[^\W\d]+", text)))
    if _MEANT_AS_DATE.search(text) or (names_month and re.fullmatch(r"\w+\W\d+|\d+\W\w+.*", text)):
        return True
    return any(_instant(text, each) for each in _ORDERS)


def explain_dates(texts: Sequence[str], order: str | None = None) -> str | None:
    """Say why text that is mostly dates or times cannot be read, or None for other text."""
    texts = [text for text in texts if not means_gap(text)]
    sample = sorted(texts)[:: 1 + len(texts) // 50]
    if 2 * sum(len(text) <= 60 and _is_meant_as_date(text) for text in sample) > len(sample):
        return (
            f"dates as text{_fault(texts, order)}. Convert them with "
            "pandas.to_datetime(column, format=...) or polars' str.to_date(format)."
        )
    clocks = [text for text in texts if _CLOCK.fullmatch(text)]
    if len(clocks) > max(_MOST_SLOTS, len(texts) / 2):
        return (
            f"times as text, such as {clocks[0]!r:.60}. Convert them to durations, as "
            "pandas.to_timedelta does, or to hours."
        )
    return None


def _fault(texts: list[str], order: str | None) -> str:
    """Name the first text that keeps these from being read."""
    orders, zones = [order] if order else list(_ORDERS), set()
    for text in texts:
        found = {each: instant for each in orders if (instant := _instant(text, each))}
        if not found:
            how = f" that has the {orders[0]}" if len(orders) == 1 else " with one plain meaning"
            return f", and {text!r:.60} is not a date{how}"
        orders = list(found)
        zones.add(found[orders[0]].tzinfo is not None)
    if len(zones) > 1:
        return ", and only some have a time zone"
    unsure = next(filter(_NEEDS_ORDER.match, texts), None)
    if unsure is None or len(orders) == 1:
        return ""
    return f", and {unsure!r:.60} may have the {' or the '.join(orders)}"
