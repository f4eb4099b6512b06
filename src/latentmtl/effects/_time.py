"""What the effects of time have in common: its steps, and the calendar."""

import datetime as dt
from collections.abc import Sequence
from copy import copy
from typing import Any, Self
from zoneinfo import ZoneInfo

import numpy as np

from latentmtl._typing import Array
from latentmtl.effects._base import Effect, EffectRows

_MOST_STEPS = 1000
"""Where times are as good as continuous, a step is no shorter than the span over this."""
_ROUNDING = 1e-5
"""Times that differ by less than this share of a step are one time."""
_SECONDS = 86_400
DAYS_IN_YEAR = 365.2425


class TimeEffect(Effect):
    """An effect that a Kalman filter can integrate out, or else that is plain blocks."""

    column: Any
    step_: float
    _zone: str | None = None
    _repeats = _is_filtered = False
    _resolution = 0.0  # Models from format 2 round no times.

    def check(self) -> None:
        """Refuse anything but one column."""
        if self.column is None or isinstance(self.column, list | tuple):
            raise ValueError(
                f"{type(self).__name__} has column={self.column!r}. Name one column of times; a "
                "year and a month must first be joined into a date."
            )

    def _measured(self, rows: EffectRows) -> Self:
        """Return a copy that knows the middle of the times, their span and the length of a step."""
        times = np.unique(np.asarray(rows.time))
        gaps, times = np.diff(times)[are_apart(times)], _without_strays(times)
        span = float(np.ptp(times))
        if not (len(gaps) and span):
            raise ValueError(
                f"{self.name} needs two times or more, but all rows have the same. Leave it out."
            )
        result, step = copy(self), float(np.median(gaps))
        is_regular = np.mean(np.abs(gaps / step - 1) < 0.1) > 0.4
        result.step_ = step if is_regular else max(step, span / _MOST_STEPS)
        result._resolution = float(2 ** np.floor(np.log2(_ROUNDING * result.step_)))
        result._middle, result._reach = (times[0] + times[-1]) / 2, span / 2
        result._zone = rows.zone
        return result

    def _rounded(self, time: Any) -> Array:
        return np.round(time / self._resolution) * self._resolution if self._resolution else time

    def _steps(self, time: Any) -> Array:
        """Count steps from the middle."""
        return (self._rounded(time) - self._middle) / self.step_

    def _seen(self, estimates: Sequence[Any]) -> Array:
        """Return the times that have rows, or the first and last if no block keeps them."""
        steps = [each.time for each in estimates if each.time is not None]
        return self._middle + (
            self.step_ * np.unique(steps[-1]) if steps else self._reach * np.array([-1, 1])
        )

    def _rows_at(self, steps: Any) -> EffectRows:
        """Undo that, for ``grid``."""
        time = self._middle + self.step_ * np.asarray(steps)
        return EffectRows(None, time, np.full((len(time), len(self.columns().values)), np.nan))


def _without_strays(times: Array) -> Array:
    """Drop dates such as a placeholder of 1970, which must set neither the span nor the step."""
    low, high = np.quantile(times, [0.1, 0.9], method="nearest")
    return times[np.abs(times - (low + high) / 2) <= 2 * (high - low)]


def are_apart(times: Array) -> Array:
    """Say which of some distinct, rising times differ from the next by more than rounding."""
    usual = _without_strays(times)
    least = _ROUNDING * np.ptp(usual) / len(usual) + 4 * np.spacing(np.abs(usual).max())
    return np.diff(times) > least


def with_filter(effects: Sequence[Effect]) -> tuple[Effect, ...]:
    """Hand a ``Drift`` to the Kalman filter with the seasons on its column, or else the first's.

    The filter follows one level, so beside another effect that wanders all stay plain blocks.
    """
    of_time = [each for each in effects if each.columns().time is not None]
    wandering = [each for each in of_time if not getattr(each, "_repeats", False)]
    if len(wandering) > 1 or not all(isinstance(each, TimeEffect) for each in of_time):
        return tuple(effects)
    result = list(effects)
    for j, each in enumerate(effects):
        if isinstance(each, TimeEffect) and each.column == (wandering + of_time)[0].columns().time:
            result[j] = own = copy(each)
            own._is_filtered = True
    return tuple(result)


def is_filtered(effect: Effect) -> bool:
    """Say whether an effect was handed to the filter."""
    return isinstance(effect, TimeEffect) and effect._is_filtered


def in_days(period: Any) -> Any:
    """Turn a duration into a number of days, and leave anything else as it is."""
    if isinstance(period, dt.timedelta | np.timedelta64):
        return float(np.timedelta64(period) / np.timedelta64(1, "D"))
    return period


def on_local_clock(days: Array, zone: str | None) -> Array:
    """Turn days since 1970 in UTC into those that the clocks of a time zone show."""
    if zone is None:
        return days
    clock, epoch = time_zone(zone), dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
    # Clocks change on a quarter of an hour.
    quarters, place = np.unique(np.floor(np.nan_to_num(days) * 96 + 1e-6), return_inverse=True)
    instants = (epoch + dt.timedelta(minutes=15 * each) for each in quarters.tolist())
    offsets = [each.astimezone(clock).utcoffset() or dt.timedelta() for each in instants]
    return days + np.array([each.total_seconds() for each in offsets])[place] / _SECONDS


def time_zone(name: str) -> dt.tzinfo:
    """Look up a zone such as "Europe/Berlin", or a fixed one such as "+01:00"."""
    if name[0] in "+-":
        return dt.datetime.strptime(name, "%z").tzinfo or dt.UTC
    return dt.UTC if name == "UTC" else ZoneInfo(name)


def share_of_year(days: Array) -> Array:
    """Give every month a twelfth of the year, so that a date has one place in all years."""
    months = np.floor(days + 1e-9).astype("datetime64[D]").astype("datetime64[M]")
    first, after = (each.astype("datetime64[D]").astype(float) for each in (months, months + 1))
    return (months.astype(int) % 12 + (days - first) / (after - first)) / 12
