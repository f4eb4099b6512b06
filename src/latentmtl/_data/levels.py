"""The levels of a grouping: the labels of one column, or their combinations over several."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from latentmtl._data.ids import Ids, quoted, read_ids
from latentmtl._data.task_index import TaskIndex
from latentmtl._typing import Array

_SHIFT = 2**32
"""A pair of codes is one integer, with the first in its high half."""


@dataclass(frozen=True)
class LevelIndex:
    """Numbers levels in the order in which they became known."""

    labels: tuple[TaskIndex, ...] = ()  # of each column
    pairs: tuple[TaskIndex, ...] = ()  # of each later column's code with those before it

    def __len__(self) -> int:
        return len((self.pairs or self.labels)[-1].labels) if self.labels else 0

    def read(self, names: Sequence[Any], columns: Sequence[Any]) -> tuple["LevelIndex", Array]:
        """Return the index extended by new levels, and each row's level."""
        labels, pairs, level = [], [], np.zeros(0, np.intp)
        for j, (name, column) in enumerate(zip(names, columns, strict=True)):
            try:
                ids, known = read_ids(column, "It"), self.labels[j] if self.labels else None
                index, codes = _extended(known, ids)
            except ValueError as error:
                raise ValueError(_about_levels(name, str(error))) from None
            labels.append(index)
            if j:
                ids = read_ids(level.astype(np.int64) * _SHIFT + codes, "It")
                index, codes = _extended(self.pairs[j - 1] if self.pairs else None, ids)
                pairs.append(index)
            level = codes
        return LevelIndex(tuple(labels), tuple(pairs)), level

    def by_column(self, level: Array) -> list[Array]:
        """Return each column's label in these levels."""
        result = []
        for labels, pairs in zip(self.labels[:0:-1], self.pairs[::-1], strict=True):
            level, codes = np.divmod(pairs.labels[level], _SHIFT)
            result.append(labels.labels[codes])
        return [self.labels[0].labels[level], *result[::-1]]

    def all_labels(self) -> Array:
        """Return the label of each level; tuples where there are several columns."""
        first, *others = self.by_column(np.arange(len(self)))
        if not others:
            return first
        columns = (each if each.dtype.kind == "M" else each.tolist() for each in (first, *others))
        return np.fromiter(zip(*columns, strict=True), object, len(first))

    def quoted(self, level: int) -> str:
        """Write a level for a message."""
        return ", ".join(quoted(each[0]) for each in self.by_column(np.array([level])))


def _extended(known: TaskIndex | None, ids: Ids) -> tuple[TaskIndex, Array]:
    """Return an index that holds these ids, and each row's place in it."""
    if known is None:
        ids.check_spelling()
        return TaskIndex.of(ids.labels, None, ids.has_zone), ids.codes
    ids = known.recognise(ids)
    place = known.find(ids.labels)
    new = ids.labels[place < 0]
    place[place < 0] = len(known.labels) + np.arange(len(new))
    return known.extended(new), place[ids.codes]


def _about_levels(name: Any, message: str) -> str:
    """Reword a message about task ids, which are read by the same rules."""
    for old, new in (("Task ids", "Labels"), ("task ids", "labels"), ("tasks", "levels")):
        message = message.replace(old, new)
    return f"In the grouping column {name!r}: {message}"
