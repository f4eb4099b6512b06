"""A fitted model's linear predictor on its own training rows, for the checks of the data."""

from collections.abc import Callable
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
    return long, row, fitted if long.offset is None else fitted + long.offset


def with_effects_as_offset(source: Source, model: FittedModel) -> Source:
    """Return the training rows with what the effects' blocks add to them in their offset."""
    if not source.layout.has_effects:
        return source
    found = model.with_posterior("effects")
    if found.population.predictors.has_situations:  # No check of labels looks at their predictors.
        return source
    unit, effects = found.population.scaling.y_scale, cast(FittedEffects, found.effects)
    return source.given([unit * own for own in effects.coefficients])
