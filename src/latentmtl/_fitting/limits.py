"""How far a fitted model's predictions may follow its columns."""

from dataclasses import replace

import numpy as np

from latentmtl._model.column_range import ColumnRange
from latentmtl._model.model import VariationalModel
from latentmtl._model.rate_ceiling import RateCeiling
from latentmtl._model.tail_bend import TailBend
from latentmtl._model.target_limits import TargetLimits
from latentmtl._selection.tails import may_level_off, without_clear_slope
from latentmtl._tables.source import Source
from latentmtl._typing import Array


def with_limits(
    model: VariationalModel, source: Source, earlier: ColumnRange | None = None
) -> VariationalModel:
    """Let a regression note how far its columns have gone, and where their effects level off.

    A source that keeps no rows cannot tell the latter, which then stays as it was ``earlier``.
    """
    profile, likelihood, population = source.profile, model.likelihood, model.population
    if profile is None or likelihood.is_classifier:
        return model
    found, ceiling = model.describe(), population.rate_ceiling
    # A rate would explode, however straight its logarithm has been.
    holds: Array | bool = likelihood.log_link and bool(population.regularization)
    is_judged = bool(population.regularization)
    is_unbounded = likelihood.identity_link or likelihood.log_link
    is_unclear = is_judged and is_unbounded and without_clear_slope(profile, found)
    if earlier is not None:
        holds = earlier.holds_columns & (profile.is_skewed | likelihood.log_link)
        if ceiling is not None:
            ceiling = RateCeiling.of(profile, np.isfinite(ceiling.reach), ceiling.top)
    elif is_judged and is_unbounded:
        levels_off = may_level_off(source, profile, found, population.scaling.y_origin)
        if likelihood.log_link:
            ceiling = RateCeiling.of(profile, levels_off).including(source, likelihood, found.coef)
            population = replace(population, tail_bend=_tail_bend(model, source, found.coef))
        else:
            holds = levels_off
    seen = ColumnRange.of(profile, found, population, holds, is_unclear)
    # A series may grow beyond all its targets.
    if is_judged and likelihood.identity_link and model.series is None and model.history:
        is_held, unit = profile.is_skewed & seen.holds_columns, population.scaling.y_scale
        limits = TargetLimits.of(profile, is_held, model.history.targets, unit)
        population = replace(population, target_limits=limits)
    return replace(model, column_range=seen, population=replace(population, rate_ceiling=ceiling))


def _tail_bend(model: VariationalModel, source: Source, coef: Array) -> TailBend | None:
    """Learn it with the effects held. A series' own level makes up for part of a wrong line."""
    profile, population = source.profile, model.population
    if model.series is not None or profile is None or not profile.is_skewed.any():
        return None
    if model.effects is not None:
        source = source.given(model.effects.layout.by_block(model.effects.means))
    return TailBend.learned(source, profile, population.likelihood, coef, population.dispersion)
