"""Preparing effects on the client, from a few rows of each partition that stand for all of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from latentmtl._data.arguments import Arguments
from latentmtl._data.columns import ColumnLayout
from latentmtl._data.effects import EffectReader, Reading, gathered
from latentmtl._data.levels import LevelIndex
from latentmtl._data.tables import as_frame
from latentmtl._typing import Array
from latentmtl.effects import Effect, EffectRows

_QUANTILES, _FEWEST_QUANTILES = 200_000, 200
"""How many values of a column reach the client in all, and at least from each partition."""


def quantiles_for_each(n_partitions: int) -> int:
    """Return how many values of a column one partition may send."""
    return max(_QUANTILES // n_partitions, _FEWEST_QUANTILES)


@dataclass(frozen=True)
class EffectSample:
    """The effects' columns in rows that hold every level, and the quantiles of the numbers."""

    frame: Any
    weights: Array  # (n_effects, n_rows) how many rows each stands for, which may be none

    @classmethod
    def of(cls, effects: Sequence[Effect], X: Any, given: Arguments, size: int) -> Self:
        """Choose among a partition's rows. ``X`` holds those that were read into ``given``."""
        share = np.ones(len(X)) if given.sample_weight is None else given.sample_weight
        weights, is_sent = np.zeros((len(effects), len(X))), np.zeros(len(X), bool)
        for effect, own in zip(effects, weights, strict=True):
            reader = EffectReader(effect, LevelIndex(), {}, 0)
            rows = reader.rows(given.split.for_effects, len(X))[1]
            own[:] = _thinned(numbers := _numbers(rows), share, size)
            is_sent |= own > 0
            for sign in (1, -1):  # The extremes of each column.
                is_sent[np.nan_to_num(sign * numbers, nan=-np.inf).argmax(0)] = True
            if rows.level is not None:
                is_sent[np.unique(rows.level, return_index=True)[1]] = True
        names = list(dict.fromkeys(map(given.columns.name, given.columns.places.effects.values())))
        return cls(X[names].iloc[is_sent], weights[:, is_sent])


def _numbers(rows: EffectRows) -> Array:
    return rows.values if rows.time is None else np.column_stack([rows.time, rows.values])


def _thinned(numbers: Array, share: Array, size: int) -> Array:
    """Move the rows' weights to one row of each distinct value, or else to ``size`` quantiles."""
    _, first, place = np.unique(
        np.column_stack([np.nan_to_num(numbers, nan=np.inf), np.zeros(len(share))]),
        axis=0,
        return_index=True,
        return_inverse=True,
    )
    totals = np.bincount(place.ravel(), share)
    if len(totals) > size:
        step = totals.sum() / size
        middles = np.searchsorted(totals.cumsum(), step * (np.arange(size) + 0.5))
        totals = step * np.bincount(middles, minlength=len(totals))
    return np.bincount(first, totals, len(share))


def learn_effects(
    effects: Sequence[Effect], columns: ColumnLayout, samples: Sequence[EffectSample]
) -> tuple[tuple[EffectReader, ...], Reading]:
    """Prepare each effect for the rows of all partitions."""
    values, weights = _joined(columns, samples)
    pairs = zip(effects, weights, strict=True)
    return gathered([EffectReader.learn(each, values, len(own), own) for each, own in pairs])


def read_effects(
    readers: Sequence[EffectReader], columns: ColumnLayout, samples: Sequence[EffectSample]
) -> tuple[tuple[EffectReader, ...], Reading]:
    """Let fitted effects know the levels of further partitions too."""
    values, weights = _joined(columns, samples)
    return gathered([each.read(values, weights.shape[1]) for each in readers])


def _joined(columns: ColumnLayout, samples: Sequence[EffectSample]) -> tuple[dict[Any, Any], Array]:
    import pandas as pd

    frame = pd.concat([each.frame for each in samples], ignore_index=True)
    return columns.for_effects(as_frame(frame)), np.hstack([each.weights for each in samples])
