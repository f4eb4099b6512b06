"""Dates as ids: their unit, their time zone and their spelling as text."""

import datetime as dt
import re
from typing import Any

import numpy as np

from latentmtl._typing import Array

MICROSECONDS = "datetime64[us]"
_NANOSECONDS = "datetime64[ns]"
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)


def in_usual_unit(instants: Array) -> Array:
    """Copy instants as microseconds, or as nanoseconds if that would round any."""
    rounded = instants.astype(MICROSECONDS)
    is_finer = np.datetime_data(instants.dtype)[0] in ("ns", "ps", "fs", "as")
    return instants.astype(_NANOSECONDS) if is_finer and (rounded != instants).any() else rounded


def in_one_unit(first: Array, second: Array) -> tuple[Array, Array]:
    """Give two arrays of instants, of which one needs nanoseconds, that unit."""
    return _in_nanoseconds(first), _in_nanoseconds(second)


def _in_nanoseconds(instants: Array) -> Array:
    beyond = instants[np.abs(instants.astype("datetime64[D]").astype(np.int64)) > 106_750]
    if len(beyond):
        raise ValueError(
            f"Some task ids need nanoseconds, which cannot reach the id {beyond[0]}. Round the ids "
            "to microseconds."
        )
    return instants.astype(_NANOSECONDS, copy=False)


def as_instants(values: list[Any]) -> Array:
    """Convert dates and timestamps, those with a time zone to UTC."""
    instants = [_instant(value) for value in values]
    rounded = np.array(instants, MICROSECONDS)
    if all(each == whole for each, whole in zip(instants, rounded, strict=True)):
        return rounded
    return np.array(instants, _in_nanoseconds(rounded).dtype)


def _instant(value: Any) -> np.datetime64:
    if hasattr(value, "to_datetime64"):  # pandas' own, which keeps nanoseconds and is in UTC
        return value.to_datetime64()
    if getattr(value, "tzinfo", None) is not None:
        value = value.astimezone(dt.UTC).replace(tzinfo=None)
    return np.datetime64(value)


def have_zone(values: Array, name: str) -> bool:
    """Return whether timestamps have a time zone, which all or none must."""
    if values.dtype != object:
        return False
    found = {getattr(value, "tzinfo", None) is not None for value in values.flat}
    if len(found) > 1:
        raise mixed_zones(name)
    return True in found


def mixed_zones(name: str) -> ValueError:
    """Return the refusal of ids of which only some have a time zone."""
    return ValueError(
        f"{name} mixes ids that have a time zone with ids that have none. Give each its zone."
    )


def from_days(days: Array) -> Array:
    """Turn days since 1970 into instants, to the millisecond."""
    return np.rint(days * 86_400e3).astype("datetime64[ms]").astype(MICROSECONDS)


def are_iso_days(texts: Array) -> bool:
    """Return whether strings are all written as 2024-01-31 is."""
    return all(map(_ISO_DAY.fullmatch, texts))


def spell_days(instants: Array) -> Array | None:
    """Write instants as 2024-01-31 is, if none has a time of day."""
    days = instants.astype("datetime64[D]")
    return days.astype(str).astype(object) if (days == instants).all() else None
