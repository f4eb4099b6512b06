"""How far tasks and the effects' levels spread: deviations, correlations and shares."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from latentmtl._data.effects import by_effect, fitted_effects
from latentmtl._model.figures import FitFigures, VarianceLimits
from latentmtl._model.model import VariationalModel
from latentmtl._report.frames import frame_like_input
from latentmtl._report.report import Report
from latentmtl._rows.blocks import BlockEstimate
from latentmtl._significance.directions import Directions
from latentmtl._significance.figures import DerivedFigures, figures_of
from latentmtl._significance.intervals import variance_limits
from latentmtl._significance.parameters import count_fitted_rows
from latentmtl._typing import Array
from latentmtl.effects import Effect
from latentmtl.effects._time import is_filtered

RESIDUAL = "residual"


class Deviation(NamedTuple):
    """How far one term spreads between the levels of a grouping."""

    group: str
    term: str
    std: float


class Correlation(NamedTuple):
    """That of two terms between the levels of a grouping."""

    group: str
    first: str
    second: str
    value: float


def _task_group(fit: Report) -> str:
    columns = fit.schema.columns
    return "task" if columns.places.task is None else str(columns.name(columns.places.task))


def _effect_group(effect: Effect) -> str:
    return ":".join(map(str, effect.columns().levels)) or effect.name


def _varying(fit: Report) -> Array:
    return np.flatnonzero(fit.design.has_variance & (fit.design.units != 0))


def _of_effects(fit: Report, blocks: Sequence[BlockEstimate]) -> list[Deviation]:
    return [
        Deviation(_effect_group(effect), term, std)
        for effect in fitted_effects(fit.schema.effects, blocks)
        for term, std, _ in effect.summary_rows()
        if not np.isnan(std)
    ]


def deviations(fit: Report) -> list[Deviation]:
    """Return the tasks' and then the effects'."""
    spread = np.sqrt(fit.model.population_variances().between)
    of_tasks = [Deviation(_task_group(fit), fit.names[j], spread[j]) for j in _varying(fit)]
    return of_tasks + _of_effects(fit, fit.description.blocks)


def _slopes(fit: Report, model: VariationalModel, directions: list[Directions]) -> Array:
    """Return the slope of each of the ``deviations``' squares in each change."""
    scaling, varying = model.population.scaling, model.population.varying
    change = scaling.directions(np.eye(len(varying))[varying])[:, _varying(fit)]
    of_tasks = (directions[0].changes @ change * change).sum(1).T
    blocks = fit.description.blocks

    def variances(estimates: Sequence[BlockEstimate]) -> Array:
        return np.array([each.std**2 for each in _of_effects(fit, estimates)])

    # An effect reports its variances in its own units, which are linear in its blocks'.
    fitted, of_effects = variances(blocks), []
    places = [b for b, each in enumerate(blocks) if isinstance(each, BlockEstimate)]
    for b, own in zip(places, directions[1:], strict=True):
        for step in 1e-4 * np.eye(len(own)):
            moved = replace(blocks[b], prior_covariance=scaling.y_scale**2 * own.moved(step))
            gain = variances([*blocks[:b], moved, *blocks[b + 1 :]]) - fitted
            of_effects.append(1e4 * gain)
    result = np.zeros(np.add(of_tasks.shape, (len(fitted), len(of_effects))))
    result[: len(of_tasks), : len(directions[0])] = of_tasks
    result[len(of_tasks) :, len(directions[0]) :] = np.transpose(of_effects)
    return result


def _with_noise(fit: Report) -> list[Deviation]:
    noise = fit.description.likelihood_attributes
    if "shared_noise_variance_" not in noise:
        return deviations(fit)
    typical = "shared_noise_variance_" if np.ndim(noise["noise_variance_"]) else "noise_variance_"
    return [*deviations(fit), Deviation(RESIDUAL, "noise", np.sqrt(noise[typical]))]


def deviation_limits(fit: Report, figures: DerivedFigures | FitFigures) -> VarianceLimits | None:
    """Return the limits of the squares of the table's deviations, if they can be found."""
    if isinstance(figures, FitFigures):
        return figures.limits
    if not (rows := _with_noise(fit)) or (errors := figures.variance_errors) is None:
        return None
    slopes = _slopes(fit, figures.model, errors.directions)
    slopes = np.pad(slopes, ((0, len(rows) - len(slopes)), (0, 0)))
    least, shown = np.zeros(len(rows)), _varying(fit)
    if (by_quadrature := figures.model.record.details.variance_errors) is not None:
        least[: len(shown)] = by_quadrature[shown]
    return variance_limits(errors, np.array([each.std**2 for each in rows]), slopes, least)


def variance_table(fit: Report, coverage: float) -> Any:
    """Return a row for each deviation, and for the noise."""
    found = deviation_limits(fit, figures_of(fit.model.with_posterior("variance_table")))
    group, term, std = np.array(_with_noise(fit), object).reshape(-1, 3).T
    lower, upper = np.full((2, len(std)), np.nan) if found is None else np.sqrt(found.at(coverage))
    if "noise_strength_" in fit.description.likelihood_attributes:
        lower[-1] = upper[-1] = np.nan  # How far the tasks' noise spreads would widen this one.
    # The weights are fitted with the dynamics and the noise of any series held.
    if held := [_effect_group(e.effect) for e in fit.schema.effects if is_filtered(e.effect)]:
        is_held = np.isin(group, [*held, RESIDUAL])
        lower[is_held] = upper[is_held] = np.nan
    std = std.astype(float)
    columns = {"group": group, "term": term, "std": std, "lower": lower, "upper": upper}
    return frame_like_input(fit, columns)


def _pairs(group: str, names: Sequence[str], covariance: Array) -> Iterator[Correlation]:
    spread = np.sqrt(np.diag(covariance))
    for i, j in combinations(range(len(names)), 2):
        if covariance[i, j]:
            yield Correlation(group, names[i], names[j], covariance[i, j] / (spread[i] * spread[j]))


def correlations(fit: Report, model: VariationalModel) -> list[Correlation]:
    """Return those that the model learns. A diagonal covariance has none."""
    population = model.population
    result: list[Correlation] = []
    is_learned = population.roots.ndim == 3 or model.mixing.size
    if is_learned and (between := model.between_covariance()) is not None:
        shown = _varying(fit)
        covariance = population.scaling.covariance(between)[np.ix_(shown, shown)]
        result += _pairs(_task_group(fit), list(fit.names[shown]), covariance)
    for effect in fitted_effects(fit.schema.effects, fit.description.blocks):
        names = [term for term, _, _ in effect.summary_rows()]
        if np.shape(covariance := getattr(effect, "covariance_", ())) == (len(names),) * 2:
            result += _pairs(_effect_group(effect), names, np.asarray(covariance))
    return result


def variance_shares(fit: Report, model: VariationalModel) -> dict[str, float]:
    """Return what each grouping, and Gaussian noise, adds to an average row's variance.

    A grouping's slopes count by the squares of their columns.
    """
    if model.series is not None or (spreads := figures_of(model).spreads) is None:
        return {}
    totals = {_task_group(fit): spreads[0]} if model.population.varying.any() else {}
    of_effects = by_effect(fit.schema.effects, list(spreads[1:]))
    for reader, own in zip(fit.schema.effects, of_effects, strict=True):
        if spread := sum(own):
            name = _effect_group(reader.effect)
            totals[name] = totals.get(name, 0.0) + spread
    if model.likelihood._has_exact_evidence:
        totals[RESIDUAL] = count_fitted_rows(model)
    return {name: spread / (sum(totals.values()) or 1.0) for name, spread in totals.items()}
