"""Fitting an effect that is an offset, before the model itself."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from latentmtl._data.offset_effect import OffsetReader
from latentmtl._data.schema import Schema
from latentmtl._inference import fit_offset
from latentmtl._model.query import Query, TaskSubset
from latentmtl._model.specification import Specification
from latentmtl.effects import OffsetEffect


def with_offset_effect(
    schema: Schema,
    source: Any,
    specification: Specification,
    subset: TaskSubset,
    rng: np.random.Generator,
    report: Callable[[float], None],
) -> tuple[Schema, Any]:
    """Return the schema with any such effect fitted, and the rows that the model is to see."""
    readers = list(schema.effects)
    found = [
        (j, each.effect) for j, each in enumerate(readers) if isinstance(each.effect, OffsetEffect)
    ]
    if not found:
        return schema, source
    if len(found) > 1:
        raise ValueError(
            f"effects holds {found[0][1]!r} and {found[1][1]!r}, but a model can have only one "
            "such shared function. Keep one."
        )
    place, effect = found[0]
    reader = OffsetReader.of(place, readers)
    features = reader.features(schema.columns, Query.of(source.rows, subset))
    effect, source = fit_offset(source, specification, effect, features, subset, rng, report)
    readers[place] = replace(readers[place], effect=effect)
    return replace(schema, effects=tuple(readers), offset_reader=reader), source
