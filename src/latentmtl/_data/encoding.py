"""The columns of a raw frame as features: choosing how in fit, and doing so."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from latentmtl._data.raw_columns import AmountColumn, LevelColumn, RawColumn, Surprises
from latentmtl._data.tables import finite_numbers, take_column, take_columns
from latentmtl._data.tallies import SAMPLE_ROWS, Tally, resemblance
from latentmtl._data.text_levels import MISSING, in_order, levels_of
from latentmtl._rows.feature_map import FeatureMap
from latentmtl._rows.scaling import Moments
from latentmtl._selection.cost import MEMORY_LIMIT, WIDE_FROM
from latentmtl._typing import Array, Matrix

FEW_LEVELS = 24
"""A column with more becomes a ``Group``. See docs/benchmarks/messy.md."""
_FEW_TOGETHER, _VERY_FEW = 48, 8
"""While all columns together have more levels than the first, so does one above the second."""
MOST_INDICATORS = 200
"""For one column that cannot be a ``Group``."""
MOST_TASK_LEVELS = 50
"""For one task feature, each of whose levels moves every weight."""
_NARROW = WIDE_FROM - 2
"""The most features beside which effects can be fitted."""
_CALENDAR = (
    "Column {!r} of X looks like weeks written as 202452, but is taken as a number, so the turn "
    "of a year is a long gap. Calendars of weeks differ, so convert it to dates by your own."
)


@dataclass(frozen=True)
class LevelRules:
    """What the estimator's settings allow a column of levels to become."""

    has_constant: bool = True  # see FeatureMap
    obstacle: str | None = None  # what rules out a Group, in words that follow "with"
    needs_own_weights: bool = False  # whether tasks must differ in the levels, if they can at all
    fixed: Any = None  # the columns whose levels must not be pooled

    def given(self, y: Array) -> "LevelRules":
        """Let the columns of a 2-D y, which are different targets, have weights of their own."""
        return replace(self, needs_own_weights=True) if y.ndim == 2 else self


@dataclass(frozen=True)
class Encoding:
    """How some columns of a frame are read."""

    names: tuple[Any, ...]
    means: Array  # of each column that is an amount
    raw: dict[int, RawColumn] = field(default_factory=dict)  # all but plain numbers, by place
    has_constant: bool = True
    grouped: dict[Any, LevelColumn] = field(default_factory=dict)  # further columns, by name
    resemblances: dict[Any, str] = field(default_factory=dict)  # of whole numbers
    names_groups: bool = True  # whether their levels are in coef_, which format 2 did not have

    @classmethod
    def of_numbers(cls, names: Sequence[Any], X: Matrix, sample_weight: Array | None) -> "Encoding":
        """Describe finite numbers, which stay as they are."""
        means, found = Moments.of(X, sample_weight).mean if X.shape[0] else np.zeros(len(names)), {}
        if X.shape[0] and not sparse.issparse(X):
            for j in np.flatnonzero((X[:5] % 1 == 0).all(0)).tolist():
                found[names[j]] = resemblance(names[j], X[:: 1 + len(X) // SAMPLE_ROWS, j])
        return cls(tuple(names), means, resemblances={k: v for k, v in found.items() if v})

    @classmethod
    def of_features(cls, tallies: Sequence[Tally], rules: LevelRules) -> "Encoding":
        """Choose how to read the features. ``rules.fixed`` must be a collection of names."""
        levels = _levels(tallies)
        return cls._of(tallies, levels, _grouped(tallies, levels, rules), rules.has_constant)

    @classmethod
    def of_task_features(cls, tallies: Sequence[Tally]) -> "Encoding":
        """Choose how to read the task features."""
        levels = _levels(tallies)
        for name, own in levels.items():
            if len(own) > MOST_TASK_LEVELS:
                raise ValueError(
                    f"task_features holds {name!r}, which has {len(own):,} levels; the limit is "
                    f"{MOST_TASK_LEVELS}. Merge rare ones, or give it as effects=[{name!r}]."
                )
        return cls._of(tallies, levels, [], has_constant=True)

    @classmethod
    def _of(
        cls,
        tallies: Sequence[Tally],
        levels: dict[Any, tuple[str, ...]],
        grouped: list[Any],
        has_constant: bool,
    ) -> "Encoding":
        kept = [each.as_dates or each for each in tallies if each.name not in grouped]
        raw = dict[int, RawColumn]()
        for j, each in enumerate(kept):
            if own := levels.get(each.name):
                raw[j] = LevelColumn(each.name, own, has_base=has_constant and len(own) == 2)
            elif not each.is_plain:
                raw[j] = AmountColumn(each.name, each.kind, each.mean, each.n_gaps, each.date_order)
        return cls(
            names=tuple(each.name for each in kept),
            means=np.array([each.mean for each in kept]),
            raw=raw,
            has_constant=has_constant,
            grouped={k: LevelColumn(k, own, False) for k, own in levels.items() if k in grouped},
            resemblances={each.name: each.resembles for each in kept if each.resembles},
        )

    @property
    def warnings(self) -> tuple[str, ...]:
        """What the numbers alone cannot settle."""
        return tuple(_CALENDAR.format(k) for k, v in self.resemblances.items() if v == "weeks")

    @cached_property
    def columns(self) -> list[RawColumn]:
        """The reader of every column."""
        return [
            self.raw.get(j) or AmountColumn(name, "numbers", float(self.means[j]))
            for j, name in enumerate(self.names)
        ]

    @cached_property
    def feature_names(self) -> list[str]:
        """What the features are called."""
        if not self.raw:
            return [str(name) for name in self.names]
        return [name for column in self.columns for name in column.feature_names]

    @cached_property
    def sources(self) -> Array:
        """The place among ``names`` of each feature's column."""
        widths = np.ones(len(self.names), np.intp)
        widths[list(self.raw)] = [len(column.feature_names) for column in self.raw.values()]
        return np.repeat(np.arange(len(widths)), widths)

    @cached_property
    def feature_map(self) -> FeatureMap:
        """Which features are levels, and which mark gaps."""
        levels, gaps = [], []
        for j, column in self.raw.items():
            start, stop = np.searchsorted(self.sources, [j, j + 1]).tolist()
            if isinstance(column, LevelColumn):
                levels.append(range(start, stop))
            elif column.has_indicator:
                gaps.append(start + 1)
        return FeatureMap(tuple(levels), tuple(gaps), self.has_constant)

    def reads(self, table: Any) -> bool:
        """Return whether it applies. An array in place of a frame of numbers may have no gaps."""
        return bool(self.raw) or isinstance(table, nw.DataFrame)

    def encode(self, table: Any, positions: Sequence[int], surprises: Surprises) -> Matrix:
        """Return the features of a frame or an array that has the columns at these positions."""
        if not self.raw and (plain := finite_numbers(take_columns(table, positions))) is not None:
            return plain
        shape = (len(self.sources), table.shape[0])
        if 8 * shape[0] * shape[1] > MEMORY_LIMIT:
            raise ValueError(
                f"The {shape[1]:,} rows of X give {shape[0]:,} features, which need "
                f"{shape[0] * shape[1] / 2**27:,.0f} GiB of memory; the limit is "
                f"{MEMORY_LIMIT / 2**30:.0f} GiB. Merge rare levels, or use a Dask DataFrame."
            )
        out, start = np.zeros(shape), 0
        for column, position in zip(self.columns, positions, strict=True):
            column.write(take_column(table, position), out, start, surprises)
            start += len(column.feature_names)
        return out.T

    def encode_cells(self, rows: Sequence[Any], positions: Sequence[int]) -> Array | None:
        """Encode a few rows of Python objects, or return None if a cell needs more."""
        values: list[float] = []
        for row in rows:
            for column, position in zip(self.columns, positions, strict=True):
                if (own := column.of_cell(row[position])) is None:
                    return None
                values += own
        return np.array(values, float).reshape(len(rows), len(self.sources))


def _levels(tallies: Sequence[Tally]) -> dict[Any, tuple[str, ...]]:
    """Return the levels of each column of text."""
    result = {}
    for each in tallies:
        each.check()
        if each.kind == "text":
            texts = [text for text, count in each.counts.items() if count]
            found = set(levels_of(texts, each.is_declared).values())
            result[each.name] = in_order(found | {MISSING} if each.n_gaps else found)
    return result


def _grouped(
    tallies: Sequence[Tally], levels: dict[Any, tuple[str, ...]], rules: LevelRules
) -> list[Any]:
    """Choose the columns that become groups, and refuse those too large to be indicators."""
    sizes = {name: len(own) for name, own in levels.items()}
    free = sorted(
        (name for name in sizes if name not in (rules.fixed or ())), key=sizes.__getitem__
    )
    widths = {name: 1 if size == 2 and rules.has_constant else size for name, size in sizes.items()}
    width = sum(widths.get(each.name, 1 + bool(each.n_gaps)) for each in tallies)
    grouped, obstacle = list[Any](), rules.obstacle
    while free:
        most = _most_levels(sum(map(widths.__getitem__, free)), width)
        most = MOST_INDICATORS if rules.needs_own_weights and not grouped else most
        if sizes[free[-1]] <= most:
            break
        grouped.append(free.pop())
        width -= widths[grouped[-1]]
    if width > _NARROW:
        obstacle = obstacle or f"over {_NARROW} other features"
    grouped = [] if obstacle else grouped
    for name, size in sizes.items():
        if size > MOST_INDICATORS and name not in grouped:
            is_fixed = name in (rules.fixed or ())
            cause = "regularization=0 and shared_features" if is_fixed else str(obstacle)
            raise too_many_levels(name, f"{size:,}", cause)
    return grouped


def _most_levels(n_indicators: int, n_features: int) -> int:
    """Return how many levels a column may keep. The cost is that of all features together."""
    if n_features > _NARROW:
        return 2
    return _VERY_FEW if n_indicators > _FEW_TOGETHER else FEW_LEVELS


def too_many_levels(name: Any, count: str, obstacle: str) -> ValueError:
    """Return the refusal of a column that can be neither a group nor indicators."""
    return ValueError(
        f"Column {name!r} of X has {count} levels. It cannot become a Group effect with "
        f"{obstacle}, and the limit for a weight for each level is {MOST_INDICATORS}. Merge rare "
        "levels, drop the column or, if it holds the task ids, name it as task_column."
    )
