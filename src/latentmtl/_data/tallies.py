"""What the training rows show of a raw column. Tallies add up over parts of the rows."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from latentmtl._data.cells import Labels, read_cells
from latentmtl._data.date_codes import code_kind, days_of, look_like_weeks
from latentmtl._data.effect_values import Amounts
from latentmtl._data.text_levels import check_text
from latentmtl._typing import Array

_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|code|key|zip|zipcode|postcode|index|rownames)$)|[a-z]I[dD]$|^Unnamed: \d"
)
SAMPLE_ROWS = 1000
"""About this many rows are enough to judge what whole numbers look like."""


@dataclass(frozen=True)
class Tally:
    """The kind of a column, and its mean or its texts."""

    name: Any
    kind: str  # "text", or as ``Amounts`` or ``date_codes`` names it
    n_gaps: int
    mean: float = 0.0
    weight: float = 0.0  # of the rows in that mean
    counts: dict[str, int] = field(default_factory=dict)  # of the texts, in order of appearance
    is_declared: bool = False
    resembles: str | None = None  # see ``resemblance``
    date_order: str | None = None  # see ``TextDates``
    as_dates: "Tally | None" = None  # if the numbers are all dates, such as 202401

    @classmethod
    def of(cls, column: Any, name: Any, sample_weight: Array | None) -> "Tally":
        """Look at a column."""
        cells = read_cells(column, name)
        if isinstance(cells, Labels):
            n_gaps = int((cells.codes < 0).sum())
            return cls(name, "text", n_gaps, counts=cells.counts(), is_declared=cells.is_declared)
        as_dates = None
        if cells.kind == "numbers" and (kind := code_kind(cells.values)):
            as_dates = cls._of(Amounts(days_of(cells.values, kind), kind), name, sample_weight)
        return replace(cls._of(cells, name, sample_weight), as_dates=as_dates)

    @classmethod
    def _of(cls, cells: Amounts, name: Any, sample_weight: Array | None) -> "Tally":
        is_present = ~np.isnan(cells.values)
        values = cells.values[is_present]
        if not len(values):
            return cls(name, "gaps", len(is_present))
        share = None if sample_weight is None else sample_weight[is_present]
        # Measuring from one of the values keeps a constant exact.
        mean, weight = np.average(values - values[0], weights=share, returned=True)
        sample = values[:: 1 + len(values) // SAMPLE_ROWS]
        return cls(
            name,
            cells.kind,
            len(is_present) - len(values),
            float(values[0] + mean),
            float(weight),
            resembles=resemblance(name, sample) if cells.kind == "numbers" else None,
            date_order=cells.date_order,
        )

    @property
    def is_plain(self) -> bool:
        """Whether the column is numbers with no gaps."""
        return self.kind == "numbers" and not self.n_gaps and self.as_dates is None

    def check(self) -> None:
        """Refuse text that cannot be levels."""
        if self.kind == "text":
            check_text(self.name, self.counts, self.is_declared)

    def __add__(self, other: "Tally") -> "Tally":
        n_gaps = self.n_gaps + other.n_gaps
        if "gaps" in (self.kind, other.kind):
            filled = other if self.kind == "gaps" else self
            as_dates = filled.as_dates and replace(filled.as_dates, n_gaps=n_gaps)
            return replace(filled, n_gaps=n_gaps, as_dates=as_dates)
        if len({self.date_order, other.date_order} - {None}) > 1:
            raise ValueError(
                f"Column {self.name!r} of X holds dates with the day first in some partitions and "
                "the month first in others. Convert them with to_datetime(column, format=...)."
            )
        if self.kind != other.kind:
            for each in (self, other):
                each.check()
            texts = [*self.counts, *other.counts]
            raise ValueError(
                f"Column {self.name!r} of X holds {self.kind} in some partitions and {other.kind} "
                f"in others{f', such as {texts[0]!r:.60}' if texts else ''}. Give it one type."
            )
        counts, weight = Counter(self.counts), self.weight + other.weight
        counts.update(other.counts)
        mean = self.mean + (other.mean - self.mean) * other.weight / (weight or 1.0)
        first, second = self.as_dates, other.as_dates
        return replace(
            self,
            n_gaps=n_gaps,
            mean=mean,
            weight=weight,
            counts=counts,
            resembles=self.resembles or other.resembles,
            date_order=self.date_order or other.date_order,
            as_dates=first + second if first and second and first.kind == second.kind else None,
        )


def resemblance(name: Any, sample: Array) -> str | None:
    """Say whether some whole numbers look like "ids" or "weeks", which they are not taken for."""
    low, high = sample.min(), sample.max()
    if low < 0 or high < 2 or (sample % 1).any():
        return None
    if look_like_weeks(sample):
        return "weeks"
    if _ID_NAME.search(str(name)):
        return "ids"
    # Ids are handed out evenly, from one or from a round number. Ages, days and weeks are fewer.
    starts_as_ids = low <= 1 + (high - low) / 20 or low >= 10_000
    if high - low <= 60 or not starts_as_ids or len(np.unique(sample)) < 20:
        return None
    quartiles = (np.quantile(sample, [0.25, 0.5, 0.75]) - low) / (high - low)
    return "ids" if np.abs(quartiles - [0.25, 0.5, 0.75]).max() < 0.1 else None
