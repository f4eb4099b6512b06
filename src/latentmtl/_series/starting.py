"""First estimates of the dynamics, and the loop that improves them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from latentmtl._rows.process import Process
from latentmtl._rows.rows import Rows
from latentmtl._series.events import Events
from latentmtl._series.learning import Step, step, weights_process
from latentmtl._series.panel import Panel, joined
from latentmtl._series.pooling import LOG_VARIANCES, Pooling
from latentmtl._series.shared import SharedSeries
from latentmtl._series.state import LEAST_LOADING, Rules, Series, Sites
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._standardised import StandardisedLikelihood

_NOISE_SHARE = 0.2
_WARM_UP_STEPS = 2
_OF_LEVEL = ("level", "trend", "shock")
MOST_STEPS, _SETTLED = 30, 0.02
"""Steps go on until two in a row change the bound by less than this for each task."""


def first_sites(rules: Rules, panel: Panel, likelihood: Likelihood) -> Sites:
    """Approximate the rows about their own targets. Under normal noise that is exact."""
    rows, scaling, zeros = panel.rows, rules.scaling, np.zeros(len(panel.task))
    standardised = StandardisedLikelihood(likelihood, scaling.y_scale)
    guess = likelihood.with_columns(rows.columns).working_response(rows.y, None) / scaling.y_scale
    terms = standardised.first_terms(rows.y / scaling.y_scale, guess, zeros, rows.columns)
    return Sites.of(terms, guess, zeros, is_exact=likelihood._has_exact_evidence)


def _log_steps(panel: Panel, values: Array) -> tuple[float, Array]:
    """Return the log variance of a step in a typical task, and each task's departure from it."""
    sizes = panel.by_task(panel.follows * np.abs(np.diff(values, prepend=0.0)))
    counts, varies = panel.by_task(panel.follows), sizes > 0
    logs = np.log(np.pi / 2 * (sizes[varies] / counts[varies]) ** 2)
    typical, departures = float(np.median(logs)) if varies.any() else np.log(0.5), 0.0 * sizes
    departures[varies] = (logs - typical) * counts[varies] / (counts[varies] + 2)
    return typical, departures


def first_estimates(rules: Rules, panel: Panel, likelihood: Likelihood, held: Array) -> Series:
    """Take every variance to be a usual share of that of a step in y."""
    sites = first_sites(rules, panel, likelihood)
    target = sites.target - rules.scaling.offset(panel.rows.offset) - held
    levels, has_rows = panel.task_means(target), np.diff(panel.edges) > 0
    log_unit, log_scales = _log_steps(panel, target)
    if not rules.has_noise:  # The steps are then mostly the likelihood's own noise.
        log_unit, log_scales = np.log(0.3 * np.exp(log_unit) + 0.01), 0 * log_scales

    process = Process.sum([rules.space.whole, weights_process(rules, panel)])
    names = np.array([*process.names, "noise"])
    guess = log_unit + np.log(np.append(process.shares, _NOISE_SHARE))
    guess[names == "intercept"] = np.log(levels[has_rows].var() + np.exp(log_unit))
    guess[names == "loading"] -= log_unit  # They multiply a series that is in y's units already.
    differs = names != "intercept"
    differs[-1] = rules.has_outliers
    scales = differs & (names != "loading")
    pooling = Pooling.about(
        np.clip(guess, *LOG_VARIANCES), differs, names == "loading", float(log_scales.var())
    )
    mean = np.zeros(len(rules.may_vary) + 1)
    centre = float(np.median(levels[has_rows]))
    return Series(
        rules=rules,
        panel=panel,
        likelihood=likelihood,
        held=held,
        sites=sites,
        events=Events.none(len(target)),
        pooling=pooling,
        log_variances=np.clip(guess + np.outer(log_scales, scales), *LOG_VARIANCES),
        step_variances=np.exp(log_unit + log_scales),
        levels=(levels - centre) * has_rows,
        usual_level=centre,
        mean=mean,
        shared=SharedSeries.zero(rules.space, panel.times, panel.inputs_by_time, np.exp(log_unit)),
    )


def _levels_beside(first: Series, earlier: Series) -> Array:
    """Measure new tasks' levels as an earlier fit did, but keep their loadings above zero.

    Far beyond the fitted levels they would all be zero, and the shared series have no evidence.
    """
    levels, slope = first.levels + first.usual_level - earlier.usual_level, earlier.mean[-1]
    if (is_far := 1 + slope * levels < LEAST_LOADING).any():
        levels[is_far] = (LEAST_LOADING - 1) / slope
    return levels


def resumed(first: Series, earlier: Series, tasks: Array) -> Series:
    """Give first estimates what an earlier fit has found. ``tasks`` are its places among theirs."""
    pooling, panel = earlier.pooling, first.panel
    log_variances = pooling.mean + first.log_variances - first.pooling.mean
    step_variances = first.step_variances * np.median(
        earlier.step_variances / first.step_variances[tasks]
    )
    levels = _levels_beside(first, earlier)
    has_rows = np.diff(earlier.panel.edges) > 0
    for own, known in (
        (log_variances, earlier.log_variances),
        (step_variances, earlier.step_variances),
        (levels, earlier.levels),
    ):
        own[tasks[has_rows]] = known[has_rows]
    return first.moved(
        likelihood=earlier.likelihood,
        pooling=pooling,
        log_variances=np.clip(log_variances, *LOG_VARIANCES),
        step_variances=step_variances,
        levels=levels * (np.diff(panel.edges) > 0),
        usual_level=earlier.usual_level,
        mean=earlier.mean,
        shared=earlier.shared.including(panel.times, panel.inputs_by_time)[0],
    )


def extended(series: Series, rows: Rows, held: Callable[[Panel], Array]) -> Step:
    """Add rows, of tasks that are numbered as in the model, and keep what tasks have in common."""
    old = series.panel.rows
    panel, order, _ = Panel.of(joined([replace(old, n_tasks=rows.n_tasks), rows]))
    first = first_estimates(series.rules, panel, series.likelihood, held(panel))
    is_old, events = order < len(old.y), np.zeros((2, len(order)))
    events[:, is_old] = series.events.variances[:, order[is_old]]
    sites = Sites(
        *(
            np.where(is_old, known.take(order, mode="clip"), own)
            for known, own in zip(series.sites, first.sites, strict=True)
        )
    )
    result = resumed(first, series, np.arange(old.n_tasks)).moved(
        events=Events(events), sites=sites
    )
    return settled(warmed_up(result, learns=False), False, lambda bound: None)


def alone(series: Series, rows: Rows) -> Step:
    """Do the same for rows whose tasks and times are all taken as new."""
    panel = Panel.of(rows)[0]
    first = first_estimates(series.rules, panel, series.likelihood, np.zeros(len(rows.y)))
    result = first.moved(
        pooling=series.pooling,
        log_variances=np.clip(
            series.pooling.mean + first.log_variances - first.pooling.mean, *LOG_VARIANCES
        ),
        levels=_levels_beside(first, series),
        mean=series.mean,
        shared=replace(first.shared, log_variances=series.shared.log_variances),
    )
    return settled(warmed_up(result, learns=False), False, lambda bound: None)


def settled(
    series: Series,
    learns: bool,
    report: Callable[[float], None],
    most_steps: int = MOST_STEPS,
) -> Step:
    """Take steps until little changes."""
    bounds = [np.inf, -np.inf]
    for turn in range(most_steps):
        last = step(series, turn, learns)
        series = last.series
        bounds.append(last.bound)
        report(last.bound)
        if np.ptp(bounds[-3:]) < _SETTLED * (len(series.levels) + 10):
            break
    return last


def warmed_up(series: Series, learns: bool = True) -> Series:
    """Find the shared series first, or the tasks' own variances would take it over."""
    for turn in range(_WARM_UP_STEPS):
        series = step(series, turn, learns, warms_up=True).series
    return _without_season_in_guess(series) if learns and series.rules.has_noise else series


def _without_season_in_guess(series: Series) -> Series:
    """Guess the variances of levels and noise again, from the steps that the season leaves."""
    panel, space, shared = series.panel, series.rules.space, series.shared
    target = series.sites.target - series.offset - series.held
    season = (
        series.loadings[panel.task] * shared.parts[:, int(space.has_level) :].sum(1)[panel.moment]
    )
    change = min(_log_steps(panel, target - season)[0] - _log_steps(panel, target)[0], 0.0)
    of_trends = np.log(min(each.trend_share for each in space.dynamics))

    def moved(guess: Array, names: tuple[str, ...]) -> Array:
        shift = change * np.isin(names, _OF_LEVEL) + of_trends * (np.array(names) == "trend")
        return guess + np.pad(shift, (0, len(guess) - len(names)))

    own = moved(series.pooling.guess, space.whole.names)
    own[-1] += change
    return series.moved(
        pooling=replace(series.pooling, guess=own),
        shared=replace(shared, guess=moved(shared.guess, space.shared.names)),
    )
