"""The ways in which a raw column becomes features: as an amount, as levels, or as a grouping."""

import datetime as dt
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from latentmtl._checks import check_unknown_task
from latentmtl._data.cells import Labels, read_as_labels, read_cells
from latentmtl._data.date_codes import DAYS, MONTHS, decoded
from latentmtl._data.ids import Ids
from latentmtl._data.spelling import Spellings, gap_words, means_gap, tidy
from latentmtl._data.text_dates import days_since_1970, explain_dates
from latentmtl._data.text_levels import MISSING
from latentmtl._data.text_numbers import explain_numbers
from latentmtl._data.values import LARGEST
from latentmtl._tables.query import UnseenLevels
from latentmtl._text import counted
from latentmtl._typing import Array
from latentmtl._warnings import DataWarning, UnseenTaskWarning


@dataclass
class Surprises:
    """What rows hold that fit did not see."""

    warnings: list[str] = field(default_factory=list)  # each a DataWarning
    unseen: list[str] = field(default_factory=list)  # a sentence for each column with new levels
    levels: list[UnseenLevels] = field(default_factory=list)

    def report(self, policy: str, deliver: Callable[..., None]) -> None:
        """Apply ``unknown_task`` to new levels. ``deliver`` takes a warning's message and class."""
        if self.unseen:
            check_unknown_task(policy)
        if self.unseen and policy == "error":
            advice = "Fit again with them, or set unknown_task='prior'."
            raise ValueError(" ".join([*self.unseen, advice, *self.warnings]))
        for text in self.warnings:
            deliver(text, DataWarning)
        if self.unseen and policy == "warn":
            advice = "They get the average level. If that is expected, set unknown_task='prior'."
            deliver(" ".join([*self.unseen, advice]), UnseenTaskWarning)

    def for_training(self) -> tuple[str, ...]:
        """Return the warnings about rows that a fitted model is to take in."""
        advice = "They count as the average level. Only a new fit gives them weights of their own."
        return (*self.warnings, *(f"{text} {advice}" for text in self.unseen))


@dataclass(frozen=True)
class AmountColumn:
    """Numbers, or days. A gap gets the mean and, if fit had gaps, an indicator."""

    name: Any
    kind: str  # as ``Amounts`` or ``date_codes`` names it
    mean: float
    n_gaps: int = 0
    date_order: str | None = None  # see ``TextDates``

    @property
    def has_indicator(self) -> bool:
        """Whether a second feature marks the gaps."""
        return self.n_gaps > 0 and self.kind != "gaps"

    @cached_property
    def feature_names(self) -> list[str]:
        """What its features are called."""
        return [str(self.name)] + [f"{self.name}={MISSING}"] * self.has_indicator

    def write(self, column: Any, out: Array, start: int, surprises: Surprises) -> None:
        """Fill in this column's features, which are rows of ``out`` from ``start``."""
        if self.kind == "gaps":  # Nothing was learned about it.
            return
        values = self._values(column)
        is_gap = np.isnan(values)
        out[start] = np.where(is_gap, self.mean, values)
        if self.has_indicator:
            out[start + 1] = is_gap
        elif is_gap.any():
            surprises.warnings.append(_new_gaps(self.name, is_gap, "the training mean"))

    def _values(self, column: Any) -> Array:
        cells = read_cells(column, self.name, self.date_order)
        is_coded = self.kind in (DAYS, MONTHS)
        if not isinstance(cells, Labels):
            if cells.kind in ("dates" if is_coded else self.kind, "gaps"):
                return cells.values
            if is_coded and cells.kind == "numbers":
                return decoded(cells.values, self.kind, f"Column {self.name!r} of X")
            found = f"{cells.kind}. Convert it."
        elif self.kind == "numbers":
            counts = {text: count for text, count in cells.counts().items() if count}
            found = explain_numbers(counts, len(cells.codes))
        elif self.kind != "durations" and all(map(means_gap, cells.texts)):
            return np.full(len(cells.codes), np.nan)
        elif cells.is_declared:
            found = "categories. Convert them."
        else:
            found = (
                explain_dates(cells.texts, self.date_order)
                or f"text such as {cells.texts[0]!r:.60}."
            )
        raise ValueError(
            f"Column {self.name!r} of X held {self.kind} in fit, but now holds {found}"
        )

    def of_cell(self, cell: Any) -> tuple[float, ...] | None:
        """Return the features of one ordinary cell, and None for any other."""
        if self.kind == "dates" and isinstance(cell, dt.datetime) and cell.tzinfo is None:
            cell = days_since_1970(cell)
        elif self.kind != "numbers" or type(cell) not in (float, int, bool):
            return None
        if not abs(cell) <= LARGEST:
            return (self.mean, 1.0) if self.n_gaps and cell != cell else None
        return (cell, 0.0) if self.n_gaps else (cell,)

    def describe(self) -> str:
        """Say what was done with the column."""
        if self.kind == "gaps":
            return "no values: left out"
        units = {"numbers": "", "durations": " as days"}.get(self.kind, " as days since 1970")
        gaps = f"; {counted(self.n_gaps, 'gap')}: the mean, and an indicator"
        return self.kind + units + gaps * self.has_indicator


class KnownLevels:
    """The levels that a column had in fit."""

    def __init__(self, levels: Collection[str]) -> None:
        self._in_order, self.levels = levels, set(levels)

    @cached_property
    def spellings(self) -> Spellings:
        """Needed only where a text is not a level as it stands."""
        return Spellings.of(self._in_order)

    def _tidied(self, text: str) -> str:
        return self.spellings.by_tidy.get(key := tidy(text), key or MISSING)

    def spell(self, labels: Labels, name: Any) -> list[str]:
        """Return the level of each text, which may be a new one, and last that of a gap."""
        found = [text if text in self.levels else self._tidied(text) for text in labels.texts]
        new = [level for level in found if level not in self.levels]
        gaps = set(gap_words(new, among=self.levels)) if new else set()
        if new and not labels.is_declared:
            subject = f"In column {name!r} of X, the levels"
            self.spellings.refuse_other_case((each for each in new if each not in gaps), subject)
        return [*(MISSING if level in gaps else level for level in found), MISSING]


@dataclass(frozen=True)
class LevelColumn:
    """A few levels, each with an indicator. Of two, the first may need none."""

    name: Any
    levels: tuple[str, ...]
    has_base: bool  # whether the first level is the one from which the other is measured

    @cached_property
    def feature_names(self) -> list[str]:
        """What its features are called."""
        return [f"{self.name}={level}" for level in self.levels[self.has_base :]]

    @cached_property
    def known(self) -> KnownLevels:
        """Finds its levels by any spelling."""
        return KnownLevels(self.levels)

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def _features(self) -> Array:
        """The features of each level, and last those of the average level."""
        own = np.eye(len(self.levels))[:, int(self.has_base) :]
        return np.vstack([own, own.mean(0)])

    def write(self, column: Any, out: Array, start: int, surprises: Surprises) -> None:
        """Fill in this column's features, which are rows of ``out`` from ``start``."""
        labels = read_as_labels(column, self.name)
        found = self.known.spell(labels, self.name)
        codes = np.array([self._codes.get(level, -1) for level in found])[labels.codes]
        own = slice(start, start + len(self.feature_names))
        np.take(self._features.T, codes, axis=1, out=out[own], mode="wrap")
        if not (is_unknown := codes < 0).any():
            return
        surprises.levels.append(UnseenLevels(np.flatnonzero(is_unknown), own, self._features[:-1]))
        is_gap = np.array([level == MISSING for level in found])[labels.codes]
        if (is_gap & is_unknown).any():
            surprises.warnings.append(_new_gaps(self.name, is_gap, "the average level"))
        if len(codes := labels.codes[is_unknown & ~is_gap]):
            surprises.unseen.append(
                f"{len(codes)} of {len(is_gap)} rows have levels of column {self.name!r} that were "
                f"not seen in fit, such as {found[codes[0]]!r:.60}."
            )

    def as_ids(self, column: Any) -> Ids:
        """Read the column for a ``Group``, in place of indicators."""
        labels = read_as_labels(column, self.name)
        found = np.array(self.known.spell(labels, self.name), object)
        ids = Ids(found, labels.codes % len(found), is_declared=lambda: True)
        ids = ids.take(np.arange(len(labels.codes)))
        return ids.relabelled(ids.labels)

    @cached_property
    def _by_level(self) -> dict[str, list[float]]:
        return dict(zip(self.levels, self._features.tolist(), strict=False))

    def of_cell(self, cell: Any) -> list[float] | None:
        """Return the features of one ordinary cell, and None for any other."""
        return self._by_level.get(cell) if type(cell) is str else None

    def describe(self) -> str:
        """Say what was done with the column."""
        gaps = ", one for gaps" * (MISSING in self.levels)
        if self.has_base:
            return f"2 levels: a weight for {self.levels[1]!r:.20} against {self.levels[0]!r:.20}"
        return f"{counted(len(self.levels), 'level')}{gaps}: a weight for each"


RawColumn = AmountColumn | LevelColumn


def _new_gaps(name: Any, is_gap: Array, filling: str) -> str:
    return (
        f"Column {name!r} of X is missing in {is_gap.sum()} of {len(is_gap)} rows, but had no gaps "
        f"in fit. Those rows get {filling}. Fill them in if you know better."
    )
