"""Fitting a model that has an effect which is an offset."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from latentmtl._data.offset_effect import OffsetReader
from latentmtl._data.schema import Schema
from latentmtl._estimators import settings
from latentmtl._fitting.alternation import learn_offset, whole_refit
from latentmtl._fitting.cross_fitting import Residuals
from latentmtl._fitting.inference import fit_with_offset
from latentmtl._fitting.series import fit_series
from latentmtl._fitting.stacking import learn_stack, stacked
from latentmtl._model.model import VariationalModel
from latentmtl._rows.rows import Rows
from latentmtl._selection.specification import Specification
from latentmtl._series.panel import moving
from latentmtl._tables.query import Query, TaskSubset
from latentmtl._tables.source import LocalSource
from latentmtl.effects import OffsetEffect
from latentmtl.effects._offset import Stack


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
) -> tuple[Schema, LocalSource, VariationalModel]:
    """Return the schema with that effect fitted, the rows that the model saw, and the model."""
    readers: Any = schema.effects
    reader, given = OffsetReader.of(place, readers), readers[place].effect
    features = reader.features(schema.columns, Query.of(source.rows, subset))
    may_scale = schema.layout != "columns"  # The tasks of a 2-D y share each row's offset.
    learn = partial(learn_offset, effect=given, features=features, may_scale=may_scale, rng=rng)
    if moving(source.rows.blocks):
        fit = partial(
            fit_series, specification=specification, subset=subset, rng=rng, report=report
        )
        effect, best = learn(whole_refit(fit, source.rows, subset))
        source, model = LocalSource(best.rows), best.residuals.model
    else:
        effect, source, model = fit_with_offset(source, specification, learn, subset, rng, report)
    return _with_effect(replace(schema, offset_reader=reader), effect), source, model


def fit_stack(
    schema: Schema, given: Rows, seen: Any, model: Any, subset: TaskSubset, rng: np.random.Generator
) -> Schema:
    """Fit copies of any such effect straight to the target, once the model is finished.

    The model has ``seen`` the rows that were ``given``, but with the effect in their offset.
    """
    if (reader := schema.offset_reader) is None:
        return schema
    effect: Any = schema.effects[reader.place].effect
    rows = replace(seen.rows, blocks=given.blocks)
    features = reader.features(schema.columns, Query.of(rows, subset))
    stack = learn_stack(Residuals(model, rows, subset), given.offset, clone(effect), features, rng)
    return _with_effect(schema, effect._with_stack(stack))


def _with_effect(schema: Any, effect: OffsetEffect) -> Schema:
    readers, place = list(schema.effects), schema.offset_reader.place
    readers[place] = replace(readers[place], effect=effect)
    result: Schema = replace(schema, effects=tuple(readers))
    return result


def with_stack(
    schema: Schema, model: Any, as_read: Query, query: Query, are_added: bool = False
) -> Query:
    """Average the model with any regressors that were fitted straight to the target."""
    if (reader := schema.offset_reader) is None:
        return query
    effect: Any = schema.effects[reader.place].effect
    if effect._stack is None:
        return query
    return stacked(
        Stack(*effect._stack), model, query, reader.features(schema.columns, as_read), are_added
    )
