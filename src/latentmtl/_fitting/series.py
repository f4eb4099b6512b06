"""A fit with a ``Drift`` or a ``Season``: first their dynamics, then the rest on whitened rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np

from latentmtl._evidence.levels import keys_of
from latentmtl._fitting.building import build_model
from latentmtl._fitting.fit import find_best_run
from latentmtl._fitting.limits import with_limits
from latentmtl._fitting.settled import Settled
from latentmtl._fitting.unseen_tasks import with_unseen_tasks
from latentmtl._model.history import History
from latentmtl._model.model import VariationalModel
from latentmtl._model.record import target_sums
from latentmtl._model.series import FittedSeries
from latentmtl._numerics.linalg import dense, dot
from latentmtl._numerics.memory import memory_limit
from latentmtl._rows.profile import ColumnProfile
from latentmtl._rows.rows import Rows, column_extremes
from latentmtl._selection import cost
from latentmtl._selection.search import Search
from latentmtl._selection.setup import Setup
from latentmtl._selection.specification import Specification
from latentmtl._selection.units import standardise
from latentmtl._series.evidence import LocalColumns, WhitenedSource
from latentmtl._series.learning import Step
from latentmtl._series.panel import Panel, StateSpace, moving, sampled_tasks, still
from latentmtl._series.starting import (
    MOST_STEPS,
    first_estimates,
    resumed,
    settled,
    warmed_up,
)
from latentmtl._series.state import Rules, Series
from latentmtl._tables.query import TaskSubset
from latentmtl._tables.source import LocalSource, Source
from latentmtl._tables.views import SummedTable
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._evidence_rule import evidence_rule
from latentmtl.likelihoods._standardised import StandardisedLikelihood

_FEWEST_TO_LOAD = 8
"""Fewer tasks make up so much of the shared series that their loadings on it cannot be told."""
_SAMPLED_ROWS, _SAMPLED_TASKS, _STEPS_ON_ALL = 50_000, 50, 3
"""What tasks share is learned on a sample with so many of each, and finished in so many steps."""
_ROUGH_STEPS = 8
_STRAIGHT = 0.99
"""The share of a feature's variance within tasks that time must explain."""
_WEIGHT_PRECISION, _INTERCEPT_PRECISION, _AT_ZERO = 0.1, 0.01, 1e12
_BYTES_IN_ROW, _BYTES_IN_CELL = 400, 250


def fit_series(
    rows: Rows,
    specification: Specification,
    subset: TaskSubset,
    rng: np.random.Generator,
    report: Callable[[float], None],
) -> VariationalModel:
    """Fit the model to rows in long form, some of whose blocks have dynamics."""
    if rows.X.shape[1] > cost.WIDE_FROM - 2:
        raise ValueError(
            f"effects need narrow data, but X has {rows.X.shape[1]:,} features. Use at most "
            f"{cost.WIDE_FROM - 2}."
        )
    asked_for = specification.likelihood
    if (wider := asked_for._wider_family()) is not None:  # Else levels would soak up dispersion.
        specification = replace(specification, likelihood=wider)
    last = learn_dynamics(rows, specification, subset, report)
    pooling = last.series.pooling.centred_on(last.series.log_variances)
    last = last._replace(series=last.series.moved(pooling=pooling))
    fitted = FittedSeries.of(last)
    source = fitted.source()
    specification = _on_whitened(specification, last, source)
    plan = cost.plan(source, specification)
    cost.check_memory(plan, source, specification)
    found = find_best_run(source, specification, plan, subset, rng, report)
    model = build_model(found.run, found.setup)
    likelihood, dispersion = last.series.likelihood, 1.0
    if wider is not None:
        mean_count = source.targets.total / source.targets.count
        dispersion = asked_for._dispersion_under(likelihood, mean_count)
        likelihood = asked_for._predicting_as(likelihood)
        model = replace(model, population=replace(model.population, likelihood=likelihood))
    *statistics, count = _diagnostics(last, likelihood)
    record = replace(
        model.record,
        diagnostics=np.append(likelihood._allowing_for(dispersion, np.array(statistics)), count),
        warnings=model.record.warnings + found.warnings,
        candidates=found.candidates,
        details=replace(model.record.details, target_sums=target_sums(rows)),
    )
    history = History.of(source.profile, model.population, float(source.counts.sum()))
    model = replace(model, record=record, history=history, series=fitted)
    source.profile = source.profile and _without_outliers(source.profile, last.series)
    return with_unseen_tasks(with_limits(model, source), source.profile, specification)


def _without_outliers(profile: ColumnProfile, series: Series) -> ColumnProfile:
    """End a long tail at the last row that bears its line out, as where rows are set aside."""
    is_ordinary = series.events.outliers == 0
    if is_ordinary.all() or not profile.has_long_tail.any():
        return profile
    extremes = column_extremes(series.panel.rows.X[is_ordinary])
    return replace(profile, extremes=np.where(profile.has_long_tail, extremes, profile.extremes))


def learn_dynamics(
    rows: Rows,
    specification: Specification,
    subset: TaskSubset,
    report: Callable[[float], None],
    most_steps: int = MOST_STEPS,
) -> Step:
    """Learn the dynamics under a working prior on the weights, and return the last step."""
    panel = Panel.of(rows)[0]
    rules = _rules(panel, specification)
    plain = LocalSource(replace(panel.rows, blocks=still(panel.rows.blocks)))
    _check_memory(panel, rules)
    nothing: Any = SummedTable(plain.counts, rules.scaling, cast(Any, None))
    likelihood = specification.likelihood
    if not likelihood._has_exact_evidence:  # The term starts its parameters.
        term = cast(Any, evidence_rule(likelihood)._term(nothing, specification.regularization))
        likelihood = term.likelihood

    # Effects that tasks share come first, or the shared series would take over those of time.
    has_shared = any(not each.per_task for each in plain.rows.blocks)
    held = np.zeros(len(panel.task))
    if has_shared:
        held = _shared_effects(plain, replace(specification, layout=plain.layout), subset, panel)
    series = first_estimates(rules, panel, likelihood, held)
    sample = sampled_tasks(rows.n_tasks, len(rows.y), _SAMPLED_TASKS, _SAMPLED_ROWS)
    if len(sample) > rows.n_tasks / 2:
        last = settled(warmed_up(series), True, report, most_steps)
    else:
        part, own = Panel(panel.rows.of_tasks(sample)), np.isin(panel.task, sample)
        earlier = settled(
            warmed_up(first_estimates(rules, part, likelihood, held[own])), True, report
        )
        last = settled(resumed(series, earlier.series, sample), True, report, _STEPS_ON_ALL)
    if not has_shared:
        return last
    source = WhitenedSource(last.series, last.extra)
    held = _shared_effects(source, _on_whitened(specification, last, source), subset, panel)
    return settled(last.series.moved(held=held), True, report, most_steps)


def rough_series_bound(rows: Rows, specification: Specification, subset: TaskSubset) -> float:
    """Return the bound after a few steps, in the units of the rows."""
    last = learn_dynamics(rows, specification, subset, lambda bound: None, _ROUGH_STEPS)
    return last.bound - float(rows.counts().sum() * np.log(last.series.rules.scaling.y_scale))


def _rules(panel: Panel, specification: Specification) -> Rules:
    likelihood, blocks = specification.likelihood, moving(panel.rows.blocks)
    scaling = standardise(
        LocalSource(replace(panel.rows, blocks=())), specification, keep_scale=False
    )
    has_noise = likelihood._has_exact_evidence
    has_repeats = bool(((np.diff(panel.task) == 0) & (np.diff(panel.time) == 0)).any())
    space = StateSpace.of(
        blocks,
        has_line=_has_line(panel),
        has_loadings=panel.rows.n_tasks >= _FEWEST_TO_LOAD,
        has_shocks=has_repeats or bool((panel.frequency > 1).any()),
    )
    first = specification.n_intercepts
    precision = np.r_[
        np.full(first, _INTERCEPT_PRECISION), np.full(len(scaling.factor), _WEIGHT_PRECISION)
    ]
    has_mean = specification.fit_mean & (
        True if specification.has_mean is None else specification.has_mean
    )
    return Rules(
        space=space,
        scaling=scaling,
        may_vary=np.r_[np.ones(first, bool), specification.may_vary & (scaling.factor != 0)],
        mean_precision=np.where(has_mean, precision, _AT_ZERO),
        has_noise=has_noise,
        has_outliers=has_noise and getattr(likelihood, "noise", None) != "shared",
    )


def _has_line(panel: Panel) -> bool:
    """Say whether some feature is a straight line in time, with one slope in all tasks."""
    X, time = dense(panel.rows.X), panel.time - panel.task_means(panel.time)[panel.task]
    columns = (each - panel.task_means(each)[panel.task] for each in X.T)
    return any((each @ time) ** 2 > _STRAIGHT * (each @ each) * (time @ time) for each in columns)


def _check_memory(panel: Panel, rules: Rules) -> None:
    """Refuse a fit whose arrays cannot fit, before the large ones are allocated."""
    n_tasks = panel.rows.n_tasks
    n_weights = len(rules.may_vary)
    width = LocalColumns.of(panel).starts[-1]
    n_variances = len(rules.space.whole.names) + n_weights + 1
    of_rows = len(panel.task) * (_BYTES_IN_ROW + 24 * n_weights) + 48 * n_tasks * n_variances**2
    of_levels = _BYTES_IN_CELL * n_tasks * float(width) ** 2
    if of_rows + of_levels <= memory_limit():
        return
    advice = "Fit fewer series at a time, or a shorter history."
    if of_levels > of_rows:
        advice = (
            f"A series meets up to {width:,} coefficients of the other effects, and the filter "
            "links each two of them. Drift already has a level for each time; drop or merge the "
            "groups that change within a series."
        )
    raise ValueError(
        f"Fitting {n_tasks:,} series with {len(panel.task):,} rows needs about "
        f"{(of_rows + of_levels) / 2**30:,.1f} GiB of memory, but there are "
        f"{memory_limit() / 2**30:,.1f} GiB. {advice}"
    )


def _on_whitened(specification: Specification, last: Step, source: Source) -> Specification:
    """Return the settings for evidence that has nothing left of the likelihood to learn."""
    likelihood: Any = Settled(last.series.likelihood, last.series.scales)
    return replace(specification, likelihood=likelihood, layout=source.layout)


def _shared_effects(
    source: Source, specification: Specification, subset: TaskSubset, panel: Panel
) -> Array:
    """Return what the blocks that tasks share add to each row, in a rough fit."""
    table = source.table(standardise(source, specification, keep_scale=False), False)
    plan = cost.plan(source, specification)
    setup = Setup.of(table, specification, plan, subset).with_form("diag")
    count, rng = float(source.counts.sum()), np.random.default_rng(0)
    state = Search(
        setup.problem, specification, count, rng, lambda _: None
    ).without_components.state
    result, layout = np.zeros(len(panel.task)), source.layout
    for block, levels, means in zip(
        still(panel.rows.blocks), layout.levels, layout.by_block(state.effect_means), strict=True
    ):
        if not block.per_task:
            result += dot(
                block.design, means[np.searchsorted(levels.keys, keys_of(block, panel.task))]
            )
    return result


def _diagnostics(last: Step, likelihood: Likelihood) -> Array:
    """Return the mean of each of the likelihood's diagnostic statistics, and the number of rows."""
    series, rows = last.series, last.series.panel.rows
    unit, frequency = series.rules.scaling.y_scale, series.panel.frequency
    function = StandardisedLikelihood(likelihood, unit).diagnostics
    terms = function(rows.y / unit, last.found.fitted, last.found.variance, rows.columns)
    return np.array(
        [*(np.average(each, weights=frequency) for each in terms.statistics), frequency.sum()]
    )
