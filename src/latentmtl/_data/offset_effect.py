"""What an effect that is an offset is shown of the rows, and what it adds to them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from latentmtl._data.columns import ColumnLayout
from latentmtl._data.effects import EffectReader
from latentmtl._numerics.linalg import dense
from latentmtl._tables.query import Query
from latentmtl._typing import Array
from latentmtl.effects import EffectFeatures
from latentmtl.effects._offset import MOST_CATEGORIES


@dataclass(frozen=True)
class OffsetReader:
    """Which of a model's effects is the offset, and which blocks' levels it is shown."""

    place: int
    groups: tuple[tuple[int, int], ...]  # the place of a block, and how many levels the fit had

    @classmethod
    def of(cls, place: int, readers: Sequence[EffectReader]) -> "OffsetReader":
        """Choose the groupings that have few enough levels."""
        starts = np.cumsum([0, *(reader.n_blocks for reader in readers)]).tolist()
        groups = [
            (start, len(reader.levels))
            for start, reader in zip(starts, readers, strict=False)
            if reader.n_blocks and 0 < len(reader.levels) <= MOST_CATEGORIES
        ]
        return cls(place, tuple(groups))

    def features(self, columns: ColumnLayout, query: Query) -> EffectFeatures:
        """Gather what the effect may depend on."""
        X = dense(query.X)
        # The columns of a 2-D y have no task features.
        of_tasks = X[:, :0] if query.task is None else query.subset.task_features[query.task]
        as_read, is_categorical = columns.feature_map.by_column(X)
        levels: list[Any] = [(query.blocks[block].level, count) for block, count in self.groups]
        labels = [np.where(level < count, level, np.nan) for level, count in levels]
        return EffectFeatures(
            numbers=np.hstack([X, of_tasks]),
            as_read=np.column_stack([as_read, of_tasks, *labels]),
            is_categorical=np.r_[
                is_categorical, [False] * of_tasks.shape[1], [True] * len(labels)
            ].astype(bool),
            n_groups=len(labels),
        )


def added(first: Array | None, second: Array) -> Array:
    """Add to an offset or a variance that may be absent."""
    return second if first is None else first + second
