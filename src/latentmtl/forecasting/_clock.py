"""A fitted model's times, and those that come next."""

from dataclasses import dataclass
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np

from latentmtl._data.effects import EffectReader, by_effect
from latentmtl._data.tables import make_frame
from latentmtl._estimators.base import check_model
from latentmtl._report.frames import frame_backend
from latentmtl._typing import Array
from latentmtl.effects import Season
from latentmtl.effects._time import DAYS_IN_YEAR, TimeEffect, on_local_clock

_MICROSECONDS = 86_400e6
_SHORTEST_MONTH, _MONTH = 27.5, DAYS_IN_YEAR / 12


def time_effect(effects: Any, purpose: str) -> TimeEffect:
    """Return the effect whose column is the time: a ``Drift``, or else a ``Season``."""
    found = [each for each in effects if isinstance(each, TimeEffect)]
    if not found:
        raise ValueError(
            f"{purpose} needs a model with a time, such as effects=[Drift('date'), Season('date')]."
        )
    return min(found, key=lambda each: isinstance(each, Season))


@dataclass(frozen=True)
class Clock:
    """The column of times. Dates and durations are in days, and dates in UTC."""

    reader: EffectReader
    effect: TimeEffect
    seen: Array  # the times that have rows, rising
    cycle: float  # the length of the shortest season, or zero
    backend: str

    @classmethod
    def of(cls, model: Any, purpose: str) -> Self:
        """Read it off a fitted model."""
        check_model(model, purpose)
        fit = model._fit_report()
        readers, backend = fit.schema.effects, frame_backend(fit.schema.columns.backend)
        effects = [each.effect for each in readers]
        effect = time_effect(effects, purpose)
        if fit.schema.classes is not None:
            raise ValueError(f"{purpose} needs a target that is a number. Use predict_proba.")
        place = [each is effect for each in effects].index(True)
        seen = effect._seen(by_effect(readers, fit.description.blocks)[place])
        seasons = [
            each for each in effects if isinstance(each, Season) and each.column == effect.column
        ]
        cycle = min((length for each in seasons for length in each._lengths), default=0.0)
        return cls(readers[place], effect, seen, cycle, backend)

    @property
    def kind(self) -> str:
        """One of "numbers", "dates" and "durations"."""
        return self.reader.kinds[self.effect.column].split()[0]

    def read(self, model: Any, X: Any) -> Array:
        """Return the times of some rows, on the grid of the model's own."""
        split = model._schema.read_unlabelled(X, model._model.likelihood)
        time = self.reader.rows(split.for_effects, split.features.shape[0])[1].time
        return self.effect._rounded(time)

    def next_times(self, count: int) -> Array:
        """Go on from the last time: by months, by days on the local clock, or by steps."""
        step, ahead, zone = self.effect.step_, np.arange(1, 1 + count), self.effect._zone
        if self.kind != "dates":
            return self.seen[-1] + step * ahead
        local = (
            np.round(on_local_clock(self.seen, zone) / step, 4) * step
            if step < 1
            else on_local_clock(self.seen, zone)
        )
        if (
            step > _SHORTEST_MONTH
            and (result := _by_months(local, round(step / _MONTH) * ahead)) is not None
        ):
            return _in_utc(result, zone)
        # Times of the week or of the day that never had rows, such as weekends, are passed over.
        span = local[-1] - local[0] + step
        cycle = 7 if span >= 14 else 1 if span >= 2 else 0
        n_slots = round(cycle / step)
        if n_slots < 2 or abs(n_slots * step - cycle) > 0.01 * step:
            n_slots = 1
        is_open = np.zeros(n_slots, bool)
        is_open[np.round((local - local[-1]) / step).astype(int) % n_slots] = True
        ahead = np.arange(1, 1 + (count + 1) * n_slots // is_open.sum() + n_slots)
        every = (
            self.seen[-1] + step * ahead if step < 0.9 else _in_utc(local[-1] + step * ahead, zone)
        )
        slots = np.round((on_local_clock(every, zone) - local[-1]) / step).astype(int) % n_slots
        return every[is_open[slots]][:count]

    def frame(self, columns: dict[Any, Array], times: list[Any]) -> Any:
        """Return a frame in which the columns called ``times`` are of the kind that fit saw."""
        result = nw.from_native(
            make_frame(
                columns | {name: self._as_given(columns[name]) for name in times}, self.backend
            )
        )
        if (zone := self.effect._zone) is not None:
            zone = f"{zone[:3]}:{zone[3:]}" if zone[0] in "+-" else zone
            result = result.with_columns(
                result[name].dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
                for name in times
            )
        return result.to_native()

    def _as_given(self, time: Array) -> Array:
        # Times are held to a small share of a step, so the last digits are rounding error.
        unit = 1.0 if self.kind == "numbers" else _MICROSECONDS
        digits = 3 - int(np.floor(np.log10(self.effect.step_ * unit)))
        if self.kind == "numbers":
            whole = np.round(time)
            return (
                whole.astype(np.int64)
                if np.allclose(time, whole, 0, 1e-4 * self.effect.step_)
                else time.round(digits + 1)
            )
        elapsed = np.round(time * unit, max(digits, -6)).round().astype("timedelta64[us]")
        return elapsed if self.kind == "durations" else np.datetime64(0, "us") + elapsed


def _by_months(local: Array, ahead: Array) -> Array | None:
    """Add months to the last of some dates, if they keep to one day of the month or to its last."""
    days = np.floor(local[-12:] + 1e-3)
    months = days.astype("datetime64[D]").astype("datetime64[M]")

    def first_days(months: Array) -> Array:
        return months.astype("datetime64[D]").astype(float)

    since = days - first_days(months)
    until = first_days(months + 1) - days
    later = months[-1] + ahead
    time_of_day, last_days = local[-1] - days[-1], first_days(later + 1) - 1
    if (until == 1).all():
        return last_days + time_of_day
    if ((since == since.max()) | (until == 1)).all():
        return np.minimum(first_days(later) + since.max(), last_days) + time_of_day
    return None


def _in_utc(local: Array, zone: str | None) -> Array:
    guess = 2 * local - on_local_clock(local, zone)
    return local - (on_local_clock(guess, zone) - guess)
