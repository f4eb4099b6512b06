"""Reading the effects' columns, in fit and after it, and turning them into blocks."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np

from latentmtl._checks import check_unknown_task
from latentmtl._data.date_codes import DAYS, MONTHS, code_kind, decoded, look_like_weeks
from latentmtl._data.effect_values import Amounts, read_values
from latentmtl._data.levels import LevelIndex
from latentmtl._rows.blocks import Block, BlockEstimate
from latentmtl._typing import Array
from latentmtl._warnings import DataWarning, UnseenTaskWarning
from latentmtl.effects import Effect, EffectRows

MOST_LEVELS = 10_000_000
MOST_COEFFICIENTS = 200
"""For one level of a block."""


@dataclass(frozen=True)
class Reading:
    """What reading some rows has found."""

    blocks: tuple[Block, ...]
    warnings: tuple[str, ...]
    unseen: tuple[str, ...]  # a sentence for each effect that met new levels

    def report(self, policy: str, deliver: Callable[..., None]) -> None:
        """Apply ``unknown_task`` to new levels. ``deliver`` takes a warning's message and class."""
        check_unknown_task(policy)
        if self.unseen and policy == "error":
            advice = "Add them with adapt, or set unknown_task='prior'."
            raise ValueError(" ".join([*self.unseen, advice, *self.warnings]))
        for text in self.warnings:
            deliver(text, DataWarning)
        if self.unseen and policy == "warn":
            advice = "They get the prior. If new levels are expected, set unknown_task='prior'."
            deliver(" ".join([*self.unseen, advice]), UnseenTaskWarning)


@dataclass(frozen=True)
class EffectReader:
    """An effect, and what the fit has seen of its columns."""

    effect: Effect
    levels: LevelIndex
    kinds: dict[Any, str]  # of its time and its values, as ``read_values`` names them
    n_blocks: int
    date_orders: dict[Any, str | None] = field(default_factory=dict)  # or as in ``date_codes``

    @classmethod
    def learn(
        cls, effect: Effect, columns: dict[Any, Any], n_rows: int, sample_weight: Array | None
    ) -> tuple["EffectReader", Reading]:
        """Prepare an effect for the training rows."""
        reader, rows = cls(effect, LevelIndex(), {}, 0).rows(columns, n_rows)
        _check_levels(effect, len(reader.levels), n_rows)
        effect = effect.prepared(replace(rows, sample_weight=sample_weight))
        blocks = tuple(effect.blocks(rows))
        if (width := max((each.design.shape[1] for each in blocks), default=0)) > MOST_COEFFICIENTS:
            raise ValueError(
                f"{effect.name} has {width:,} coefficients for each level; the limit is "
                f"{MOST_COEFFICIENTS}. Give it fewer slopes."
            )
        warnings = _weeks_warning(effect, rows)
        return replace(reader, effect=effect, n_blocks=len(blocks)), Reading(blocks, warnings, ())

    def read(self, columns: dict[Any, Any], n_rows: int) -> tuple["EffectReader", Reading]:
        """Read rows after the fit. The reader returned knows their levels too."""
        reader, rows = self.rows(columns, n_rows)
        unseen = []
        if rows.level is not None and len(new := rows.level[rows.level >= len(self.levels)]):
            unseen.append(
                f"{len(new)} of {n_rows} rows have levels of {self.effect.name} that were not seen "
                f"in fit, such as {reader.levels.quoted(new[0])}."
            )
        return reader, Reading(tuple(self.effect.blocks(rows)), (), tuple(unseen))

    def rows(self, columns: dict[Any, Any], n_rows: int) -> tuple["EffectReader", EffectRows]:
        """Read the effect's own columns."""
        names, kinds = self.effect.columns(), dict(self.kinds)
        orders, read = dict(self.date_orders), []

        def numbers(name: Any) -> Array:
            title = f"The column {name!r} of {type(self.effect).__name__}"
            code = orders.get(name) if orders.get(name) in (DAYS, MONTHS) else None
            found = read_values(columns[name], title, None if code else orders.get(name))
            if name == names.time and found.kind == "numbers":
                code = code if name in kinds else code_kind(found.values)
                if code is not None:
                    found = Amounts(decoded(found.values, code, title), "dates", code)
            read.append(found)
            values, kind, orders[name] = (
                found.values,
                found.kind,
                found.date_order or orders.get(name),
            )
            if kind != "gaps" and kinds.setdefault(name, kind) != kind:
                raise ValueError(
                    f"{title} held {kinds[name]} in fit, but now holds {kind}. Convert it."
                )
            return values

        time = None if names.time is None else numbers(names.time)
        if time is not None and np.isnan(time).any():
            raise ValueError(
                f"The column {names.time!r} of {type(self.effect).__name__} has missing times in "
                f"{np.isnan(time).sum()} rows. Drop those rows, or fill them in."
            )
        values = np.reshape([numbers(name) for name in names.values], (-1, n_rows)).T
        levels, level = self.levels.read(names.levels, [columns[c] for c in names.levels])
        rows = EffectRows(level if names.levels else None, time, values)
        if read:
            rows = replace(rows, kind=read[0].kind.split()[0], zone=read[0].zone)
        return replace(self, levels=levels, kinds=kinds, date_orders=orders), rows


def _check_levels(effect: Effect, n_levels: int, n_rows: int) -> None:
    if n_levels > MOST_LEVELS:
        raise ValueError(
            f"{effect.name} has {n_levels:,} levels; the limit is {MOST_LEVELS:,}. Merge rare ones."
        )
    if n_levels == 1 and n_rows > 1:
        raise ValueError(
            f"{effect.name} has one level, which cannot be told from the mean intercept. Leave the "
            "effect out, and drop its column."
        )


def _weeks_warning(effect: Effect, rows: EffectRows) -> tuple[str, ...]:
    if rows.time is None or rows.kind != "numbers" or not look_like_weeks(rows.time):
        return ()
    return (
        f"The times of {effect.name} look like weeks written as {rows.time.min():.0f}, but are "
        "taken as numbers, so the turn of a year is a long gap. Convert them to dates.",
    )


def gathered(
    results: Sequence[tuple[EffectReader, Reading]],
) -> tuple[tuple[EffectReader, ...], Reading]:
    """Join what each effect has found."""
    readings = [reading for _, reading in results]
    return tuple(reader for reader, _ in results), Reading(
        tuple(block for each in readings for block in each.blocks),
        tuple(dict.fromkeys(text for each in readings for text in each.warnings)),
        tuple(text for each in readings for text in each.unseen),
    )


def by_effect(readers: Sequence[EffectReader], of_blocks: Sequence[Any]) -> list[list[Any]]:
    """Give each effect its share of something that there is one of for each block."""
    remaining = iter(of_blocks)
    return [list(islice(remaining, reader.n_blocks)) for reader in readers]


def fitted_effects(
    readers: Sequence[EffectReader], estimates: Sequence[BlockEstimate]
) -> list[Effect]:
    """Return a copy of each effect with its fitted attributes."""
    result = []
    for reader, own in zip(readers, by_effect(readers, estimates), strict=True):
        levels = reader.levels.all_labels() if len(reader.levels) else None
        effect: Any = copy(reader.effect)
        split = zip(*(each.by_class() for each in own), strict=True) if own else [()]
        first, *others = (effect.describe(list(each), levels) for each in split)
        for name, value in first.items():
            values = [value, *(each[name] for each in others)]
            differs = any(not np.array_equal(value, each) for each in values[1:])
            if others and (differs or name in effect.per_class):
                value = np.stack(values, axis=min(np.ndim(value), 1))
            setattr(effect, name, value)
        result.append(effect)
    return result
