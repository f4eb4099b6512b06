"""A fitted model's linear predictor on its own training rows, for the checks of the data."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from latentmtl._model.effects import FittedEffects
from latentmtl._model.fitted import FittedModel
from latentmtl._rows.rows import Rows
from latentmtl._tables.query import linear_predictor
from latentmtl._tables.source import Source
from latentmtl._typing import Array, Matrix


def feature_map(source: Source, model: FittedModel) -> Callable[[Matrix], Matrix]:
    """Return what turns a part's X into the columns that the weights multiply."""
    # Partitions get no copy of the model. Only a network changes the columns, and it is in memory.
    return np.asarray if source.rows is None else model.features


def fitted_observations(
    features: Callable[[Matrix], Matrix], coef: Array, rows: Rows
) -> tuple[Rows, Array, Array]:
    """Return the observations, the row of X for each, and its linear predictor with any offset."""
    long, row = rows.by_observation()
    fitted = linear_predictor(features(rows.X), rows.task, coef)
    if rows.task is None:
        fitted = fitted[row, long.observations()[1]]
    if long.offset is not None:
        fitted += long.offset
    return long, row, fitted


def with_effects_as_offset(source: Source, model: FittedModel) -> Source:
    """Return the training rows with what the effects' blocks add to them in their offset."""
    if not source.layout.has_effects:
        return source
    found = model.with_posterior("effects")
    if found.population.predictors.has_situations:  # No check of labels looks at their predictors.
        return source
    unit, effects = found.population.scaling.y_scale, cast(FittedEffects, found.effects)
    scaled = source
    if (units := effects.units) is not None and units.scales_effects:
        scaled = source.changed_by_part(lambda part, tasks: partial(_with_sizes, units.size[tasks]))
        scaled.profile = source.profile
    return scaled.given([unit * own for own in effects.coefficients])


def _with_sizes(sizes: Array, rows: Rows) -> Rows:
    """Multiply what the blocks add to each row by its task's size."""
    size = sizes[rows.observations()[1], None]
    return replace(rows, blocks=tuple(replace(b, design=b.design * size) for b in rows.blocks))
