"""The tasks that a model knows: finding them by label, and their order in time."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from latentmtl._data import dates
from latentmtl._data.date_codes import code_kind, decoded
from latentmtl._data.ids import Ids, kind_of, quoted
from latentmtl._data.spelling import Spellings, tidy
from latentmtl._data.text_dates import read_dates
from latentmtl._typing import Array

_DAY = 86_400e6
_MONTH = 365.2425 / 12


@dataclass(frozen=True)
class Timeline:
    """Places ids on whole steps, with the first fitted task at zero."""

    origin: int
    step: float
    categories: Array | None
    code: str | None = None  # if the ids are integers that stand for dates; see ``date_codes``

    @classmethod
    def of(cls, ids: Ids) -> "Timeline":
        """Find the origin and the length of a step."""
        if ids.categories is not None:
            return cls(int(_find(ids.categories, ids.labels).min()), 1.0, ids.categories)
        if kind_of(ids.labels) == "strings":
            raise ValueError(
                f"The Markov prior needs task ids with an order, but these are strings such as "
                f"{ids.labels[0]!r} ('week10' sorts before 'week2'). Use integers, dates or an "
                "ordered categorical."
            )
        if ids.labels.dtype.kind in "iu" and (code := code_kind(ids.labels.astype(float))):
            return replace(cls.of(replace(ids, labels=_as_dates(ids.labels, code))), code=code)
        ticks = _ticks(ids.labels)
        if not np.diff(ticks).all():
            raise ValueError(
                "The Markov prior counts time in microseconds, but some task ids are closer than "
                f"that, such as {ids.labels[np.diff(ticks).argmin()]}. Number the periods "
                "0, 1, 2, ..."
            )
        step = _date_step(np.diff(ticks)) if kind_of(ids.labels) == "dates" else 1.0
        return cls(int(ticks[0]), step, None)

    def positions(self, labels: Array, categories: Array | None) -> Array:
        """Return each label's step. A date between two steps takes the nearer one."""
        if self.code is not None:
            labels = _as_dates(labels, self.code)
        if self.categories is None:
            return np.rint((_ticks(labels) - self.origin) / self.step).astype(np.int64)
        place = _find(_continued(self.categories, categories), labels)
        if (place < 0).any():
            raise ValueError(
                f"Task {quoted(labels[place < 0][0])} has no place in the order of the "
                "categories seen in fit. Give the ids as an ordered categorical that continues "
                "those categories."
            )
        return place - self.origin


def _as_dates(labels: Array, code: str) -> Array:
    return dates.from_days(decoded(labels.astype(float), code, "The column of task ids"))


def _ticks(labels: Array) -> Array:
    if labels.dtype == object:
        raise ValueError(
            f"The Markov prior counts gaps between ids as steps, but {labels.max()} is too large "
            "for that. Use dates, or number the periods 0, 1, 2, ..."
        )
    return (labels.astype(dates.MICROSECONDS) if kind_of(labels) == "dates" else labels).astype(
        np.int64
    )


def _continued(known: Array, given: Array | None) -> Array:
    """Return the given categories if they start with the known ones, and else the known."""
    return given if given is not None and np.array_equal(given[: len(known)], known) else known


def _date_step(gaps: Array) -> float:
    """Return the longest unit that divides the gaps: months, days, or else the shortest gap."""
    if not len(gaps) or gaps.min() < 0.9 * _DAY:
        return float(gaps.min()) if len(gaps) else _DAY
    days = np.gcd.reduce(np.rint(gaps / _DAY).astype(np.int64))
    months = np.rint(gaps / _DAY / _MONTH)
    is_monthly = months.min() >= 1 and np.abs(gaps / _DAY - months * _MONTH).max() < 4
    if is_monthly and not (days % 7 == 0 and days >= 14 and len(gaps) > 2):
        return float(np.gcd.reduce(months.astype(np.int64)) * _MONTH * _DAY)
    return float(days * _DAY)


def _find(known: Array, wanted: Array, order: Array | None = None) -> Array:
    """Return the place of each wanted label, or -1."""
    order = np.argsort(known) if order is None else order
    if known.dtype != wanted.dtype and known.dtype.kind == wanted.dtype.kind == "M":
        known, wanted = dates.in_one_unit(known, wanted)
    elif known.dtype != wanted.dtype:
        known, wanted = known.astype(object), wanted.astype(object)
    place = order[np.minimum(known.searchsorted(wanted, sorter=order), len(known) - 1)]
    return np.where(known[place] == wanted, place, -1)


@dataclass(frozen=True)
class TaskIndex:
    """The labels of a model's tasks, in the order of its arrays."""

    labels: Array
    order: Array  # sorts the labels, so that a look-up need not read them all
    timeline: Timeline | None
    has_zone: bool | None = None  # whether dates came with a time zone; None if not recorded

    @classmethod
    def of(
        cls, labels: Array, timeline: Timeline | None, has_zone: bool | None = None
    ) -> "TaskIndex":
        """Index distinct labels."""
        return cls(labels, np.argsort(labels, kind="stable"), timeline, has_zone)

    def recognise(self, ids: Ids) -> Ids:
        """Return ids in the form that the model's have, or refuse dates that cannot be compared."""
        own, given = kind_of(self.labels), kind_of(ids.labels)
        if own == given == "strings":
            return self._respelled(ids)
        # Dask turns date objects into text, so one table may come in either form.
        if (own, given) == ("dates", "strings") and ids.categories is None:
            if (found := read_dates(ids.labels.tolist())) is None or np.isnan(found.days).any():
                return ids
            ids = replace(ids.relabelled(dates.from_days(found.days)), has_zone=found.has_zone)
            given = "dates"
        if (own, given) == ("strings", "dates") and not ids.has_zone:
            texts = dates.spell_days(ids.labels)
            if texts is not None and dates.are_iso_days(self.labels[self.order[[0, -1]]]):
                return ids.relabelled(texts)
        if not own == given == "dates":
            return ids
        if self.has_zone is None:  # Saved by a release that rounded ids, and forgot their zone.
            return ids.relabelled(ids.labels.astype(dates.MICROSECONDS))
        if self.has_zone and not ids.has_zone:
            raise ValueError(
                "The model was fitted with task ids that have a time zone, but got ids with none, "
                f"such as {ids.labels[0]}. Give them their zone, as dt.tz_localize does; tasks_ "
                "is in UTC."
            )
        if ids.has_zone and not self.has_zone:
            raise ValueError(
                "The model was fitted with task ids that have no time zone, but got ids with one. "
                "Convert them to the clock that fit had and remove the zone, as "
                "dt.tz_localize(None) does."
            )
        return ids

    @cached_property
    def _spellings(self) -> Spellings:
        return Spellings.of(self.labels)

    def _respelled(self, ids: Ids) -> Ids:
        """Spell ids as the model does. One that it knows exactly as it was typed is that task."""
        typed = ids.as_typed or ids
        is_unknown = _find(self.labels, typed.labels, self.order) < 0
        if not is_unknown.any():
            return typed
        known, labels = self._spellings, typed.labels.copy()
        keys, own = list(map(tidy, labels[is_unknown])), {tidy(each): each for each in ids.labels}
        ids.check_new([own[key] for key in keys if key not in known.by_tidy], known)
        labels[is_unknown] = [known.by_tidy.get(key, own[key]) for key in keys]
        return replace(typed.relabelled(labels), categories=ids.categories)

    def find(self, labels: Array) -> Array:
        """Return each label's place, or -1 for one that is not known."""
        if labels is self.labels:  # as in a fit
            return np.arange(len(labels))
        if len(labels) and kind_of(labels) != kind_of(self.labels):
            raise ValueError(
                f"The model was fitted with task ids that are {kind_of(self.labels)}, such as "
                f"{quoted(self.labels[0])}, but got {kind_of(labels)}, such as "
                f"{quoted(labels[0])}. Convert the ids to the type that fit had. (Dask turns a "
                "column of Python objects into strings, unless dataframe.convert-string is off.)"
            )
        return _find(self.labels, labels, self.order)

    def positions(self, labels: Array, categories: Array | None) -> Array:
        """Return each label's step under an ordered prior, and zeros otherwise."""
        if self.timeline is None:
            return np.zeros(len(labels), np.int64)
        return self.timeline.positions(labels, categories)

    def extended(self, new: Array, categories: Array | None = None) -> "TaskIndex":
        """Append labels that are not yet known, which came with these ordered categories."""
        if not len(new):
            return self
        known = self.labels
        if known.dtype != new.dtype and kind_of(new) == "dates":
            known, new = dates.in_one_unit(known, new)
        labels = np.concatenate([known, new])
        rank = np.argsort(new, kind="stable")
        slots = np.searchsorted(labels[: len(self.labels)], new[rank], sorter=self.order)
        order = np.insert(self.order, slots, len(self.labels) + rank)
        timeline = self.timeline
        if timeline is not None and timeline.categories is not None:
            timeline = replace(timeline, categories=_continued(timeline.categories, categories))
        result = TaskIndex(labels, order, timeline, self.has_zone)
        if kind_of(new) == "strings":  # So that a stream of new tasks never reads all ids again.
            vars(result)["_spellings"] = self._spellings + Spellings.of(new)
        return result
