"""Fitting a model that has an effect which is an offset."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from latentmtl._data.offset_effect import OffsetReader
from latentmtl._data.schema import Schema
from latentmtl._estimators import settings
from latentmtl._fitting.inference import fit_with_offset
from latentmtl._model.fitted import FittedModel
from latentmtl._model.model import VariationalModel
from latentmtl._rows.rows import Rows
from latentmtl._selection.specification import Specification
from latentmtl._tables.query import Query, TaskSubset
from latentmtl._tables.source import Source
from latentmtl._typing import Array
from latentmtl.effects import OffsetEffect


def offset_effect_place(schema: Schema, inference: Any) -> int | None:
    """Find such an effect, of which a model may have one."""
    effects = [reader.effect for reader in schema.effects]
    places = [j for j, effect in enumerate(effects) if isinstance(effect, OffsetEffect)]
    if len(places) > 1:
        raise ValueError(
            f"effects holds {effects[places[0]]!r} and {effects[places[1]]!r}, but a model can "
            "have only one such shared function. Keep one."
        )
    if places and settings.asks_for_points(inference):
        raise ValueError("Point estimation cannot serve effects. Use inference='variational'.")
    return places[0] if places else None


def fit_offset_effect(
    schema: Schema,
    place: int,
    source: Any,
    specification: Specification,
    subset: TaskSubset,
    rng: np.random.Generator,
    report: Callable[[float], None],
    series: tuple[Rows, Callable[[Rows], VariationalModel]] | None = None,
) -> tuple[Schema, Source, FittedModel]:
    """Return the schema with that effect fitted, the rows that the model saw, and the model.

    ``series`` are rows with dynamics, for which the source stands in, and what fits them.
    """
    readers: list[Any] = list(schema.effects)
    reader, as_read = OffsetReader.of(place, readers), series[0] if series else source.rows
    features = reader.features(schema.columns, Query.of(as_read, subset))
    may_scale = schema.layout != "columns"  # The tasks of a 2-D y share each row's offset.

    def fit_series(offset: Array | None) -> tuple[Rows, VariationalModel]:
        assert series is not None
        rows = replace(as_read, offset=offset)
        return rows, series[1](rows)

    rest = features, may_scale, subset, rng, report, fit_series if series else None
    effect, source, model = fit_with_offset(source, specification, readers[place].effect, *rest)
    readers[place] = replace(readers[place], effect=effect)
    return replace(schema, effects=tuple(readers), offset_reader=reader), source, model
