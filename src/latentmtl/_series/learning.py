"""Learning the dynamics: each pass filters and smooths every task, and then all parts take a step.

Here the tasks' weights are states that never decay, about a mean, with a variance for each. That
working prior only serves to tell them from the dynamics. The engine fits the prior asked for.
"""

from typing import NamedTuple

import numpy as np

from latentmtl._numerics.kalman import Gaps, KalmanFilter
from latentmtl._numerics.threads import map_blocks
from latentmtl._rows.process import Process
from latentmtl._rows.scaling import reciprocal
from latentmtl._series.events import Events, revised
from latentmtl._series.panel import Panel, batches, grams, still
from latentmtl._series.pooling import Slopes
from latentmtl._series.shared import SharedEvidence, SharedStep
from latentmtl._series.state import Rules, Series, Sites, row_constants
from latentmtl._typing import Array
from latentmtl.likelihoods._standardised import StandardisedLikelihood

_LOADING_SPREAD = 0.25
"""How far loadings may be expected to differ with tasks' levels, where a link already lets large
tasks swing more."""
_DAMPING = 0.8


def weights_process(rules: Rules, panel: Panel) -> Process:
    """Return the working prior: on the design, and on blocks that have a level for each task."""
    names = [
        "intercept" if j < rules.scaling.intercept else "weight" for j in range(len(rules.may_vary))
    ]
    parts = [Process.of(names[j], 0.1, [j]) for j in np.flatnonzero(rules.may_vary).tolist()]
    first = len(rules.may_vary)
    for block in still(panel.rows.blocks):
        if block.per_task:
            parts.append(Process.of("weight", 0.1, range(first, first + block.design.shape[1])))
            first += block.design.shape[1]
    return Process.sum(parts)


class Pass(NamedTuple):
    """What filtering and smoothing every task has found."""

    slopes: Slopes
    freedom: Array  # (K, J) the degrees of freedom that each component takes
    log_likelihood: Array  # (K,)
    step_variances: Array  # (K,)
    duals: Array  # (n,)
    errors: Array  # (n,) the squared one-step errors, standardised
    fitted: Array  # (n,) the mean of eta, with the next its variance
    variance: Array
    events: Array  # (2, n) revised
    within: Array  # the sums of squares and products of the whitened features and residual


def smooth(series: Series, common: Array, turn: int | None) -> Pass:
    """Filter and smooth every task. ``common``, as in ``SharedEvidence``, leaves the features."""
    panel, space, shared = series.panel, series.rules.space, series.shared
    weights = weights_process(series.rules, panel)
    process = Process.sum([space.whole, weights])
    variances, noise = series.variances, series.noise
    loadings, influence, of_shared = series.loadings, series.influence, shared.parts.sum(1)
    # A level is a mean of the task's own targets, and must not help to explain that mean.
    along = of_shared[panel.moment] * space.is_loading.any()
    along = series.levels[panel.task] * (along - panel.task_means(along)[panel.task])
    rates = series.events.rates
    per_task = [each.design for each in still(panel.rows.blocks) if each.per_task]

    def work(batch: tuple[slice, slice]) -> tuple[Array, ...]:
        tasks, rows = batch
        edges = panel.edges[tasks.start : tasks.stop + 1] - rows.start
        task = panel.task[rows]
        moment = panel.moment[rows]
        gaps, features = Gaps.of(edges, panel.time[rows], process.rates), series.design[rows]
        design = np.hstack(
            [
                shared.own_design.take(moment, axis=0),
                space.slopes.design(panel.inputs[rows]),
                weights.design(np.hstack([features, *(each[rows] for each in per_task)])),
            ]
        )
        outliers, jumps = events = series.events.variances[:, rows]
        own = variances[tasks, :-1]
        factorised = KalmanFilter(
            gaps, design, own @ process.mixing.T, noise[rows] + outliers, jumps
        )

        target, loading = series.sites.target[rows], loadings[task]
        residual = target - series.offset[rows] - series.held[rows] - features @ series.mean[:-1]
        residual -= loading * of_shared[moment]
        within = features - loading[:, None] * common[moment]
        columns = np.column_stack([within, along[rows], residual])
        innovations, precision = factorised.innovations(columns), factorised.precision
        duals, left = (each[:, 0] for each in factorised.smooth(innovations[:, -1:]))
        errors, found = precision * innovations[:, -1] ** 2, factorised.information

        # A variance v whose part of V is v K has the gradient v (a'K a - tr(V^-1 K)) / 2 in its
        # logarithm, for the duals a, and the average information is that of the columns v K a.
        by_state, of_jumps = gaps.state_sums(design, duals)
        responses = by_state @ process.mixing * variances[task, :-1]
        responses = np.column_stack([responses, series.rules.has_noise * noise[rows] * duals])
        of_noise = series.rules.has_noise * (
            noise[rows] * found.diagonal + panel.frequency[rows] - 1
        )
        traces = np.column_stack([found.traces @ process.mixing * own, gaps.totals(of_noise)])
        gradient = 0.5 * (gaps.totals(responses * duals[:, None]) - traces)
        information = 0.5 * grams(
            factorised.innovations(responses) * np.sqrt(precision)[:, None], edges
        )

        if turn is not None:
            may_jump = space.has_level * panel.follows[rows]
            score = np.array([series.rules.has_outliers * duals, may_jump * of_jumps])
            events = revised(
                events, score, np.array([found.diagonal, found.of_jumps]), rates, edges, turn
            )
        log_precision = np.log(precision)
        return (
            gradient,
            information,
            traces,
            0.5 * gaps.totals(log_precision - errors - np.log(2 * np.pi)),
            gaps.totals(precision),
            duals,
            errors,
            target - left,
            found.variance,
            events.T,
            ((innovations.T * (precision * influence[task])) @ innovations)[None],
        )

    results = zip(*map_blocks(work, batches(panel.edges, len(process.rates))), strict=True)
    gradient, information, traces, value, precision, *by_row, events, within = map(
        np.concatenate, results
    )
    duals, errors, fitted, variance = by_row
    step_variances = np.where(
        precision > 0, np.diff(panel.edges) * reciprocal(precision), series.step_variances
    )
    return Pass(
        Slopes(gradient, information),
        traces,
        value,
        step_variances,
        duals,
        errors,
        fitted,
        variance,
        events.T.copy(),
        within.sum(0),
    )


class Step(NamedTuple):
    """The estimates after a step, and what was found at those before it."""

    series: Series
    found: Pass
    shared: SharedStep
    bound: float
    extra: float  # the part of that which is not the tasks' own log-likelihood


def step(series: Series, turn: int, learns: bool, warms_up: bool = False) -> Step:
    """Improve every part. Unless it ``learns``, only m, the tasks and their variances move."""
    panel, rules, task = series.panel, series.rules, series.panel.task
    weighted_loadings = series.influence * series.loadings
    shares = weighted_loadings * series.loadings
    by_row = shares[task] / (series.noise + series.events.outliers)
    noise = 1 / (panel.by_time(by_row) + 1e-12)
    common = np.zeros((len(noise), series.design.shape[1]))
    if learns:
        common = _common(
            panel,
            series.design,
            rules.scaling.intercept,
            weighted_loadings[task] / (series.noise + series.events.outliers),
            noise,
        )
    event_turn = None if warms_up else turn
    found = smooth(series, common, event_turn)

    # The average series has the components that depend on time alone.
    places = slice(len(rules.space.own.names))
    precisions = (shares * (np.diff(panel.edges) > 0))[:, None] / series.variances[:, places]
    variances = 1 / precisions.sum(0)
    prior = np.append(rules.mean_precision, _precision_of_loading_slope(series))
    within_gradient = found.within[:-1, -1] - prior * series.mean
    curvature = found.within[:-1, :-1] + np.diag(prior + 1e12 * (not learns))
    if learns and rules.space.is_loading.any():
        # Loadings multiply m's error too. Else they would grow, to make something of mere noise.
        precision = (np.diff(panel.edges) > 0) * series.influence / series.step_variances
        of_error = series.shared.n_effective * precision / (precision @ series.loadings**2)
        within_gradient[-1] -= of_error @ (series.loadings * series.levels)
        curvature[-1, -1] += of_error @ series.levels**2
    gradient = panel.by_time(weighted_loadings[task] * found.duals)
    common = np.column_stack([common, np.zeros(len(noise))])
    evidence = SharedEvidence(gradient, noise, variances, common, within_gradient, curvature)
    of_shared = series.shared.step(evidence, 3 * learns if warms_up else 1, event_turn)

    # Give back to the tasks' variances the degrees of freedom that m has taken.
    slopes = Slopes(found.slopes.gradient.copy(), found.slopes.information)
    slopes.gradient[:, places] += precisions * variances * of_shared.lost
    is_loading = series.pooling.is_loading  # One task's worth goes to making them average one.
    slopes.gradient[:, is_loading] += 0.5 * found.freedom[:, is_loading] / len(series.levels)
    if rules.has_noise:
        leverage = by_row * (noise * of_shared.lost_by_time)[panel.moment]
        slopes.gradient[:, -1] += panel.by_task(leverage * (series.events.outliers == 0))
    extra = of_shared.bound + series.events.log_prior
    extra += series.pooling.log_prior(series.log_variances, slopes).sum()
    bound = extra + found.log_likelihood.sum() + row_constants(series).sum()

    mean = series.mean + learns * of_shared.change
    if learns:  # No task is expected to move against the others.
        mean[-1] /= max(1.0, -(mean[-1] * series.levels).min())
    result = series.moved(
        shared=of_shared.shared,
        mean=mean,
        events=Events(found.events),
        step_variances=found.step_variances,
    )
    if not warms_up:
        pooling, log_variances = series.pooling.step(series.log_variances, slopes, learns)
        result = result.moved(pooling=pooling, log_variances=log_variances)
    if not rules.has_noise:
        variance = found.variance + series.loadings[task] ** 2 * of_shared.variance[panel.moment]
        result = _with_sites_at(result, found.fitted, variance, learns and not warms_up)
    return Step(result, found, of_shared, float(bound), float(extra))


def _precision_of_loading_slope(series: Series) -> float:
    """Return that of the prior on the slope of a task's loading in its level."""
    if series.likelihood.identity_link:
        return 0.01
    return 0.01 + float(np.var(series.levels)) / _LOADING_SPREAD**2


def _common(panel: Panel, design: Array, first: int, weights: Array, noise: Array) -> Array:
    """Return each feature's weighted mean at each time.

    Where most times have one row, that says nothing of a feature unless it is smooth in time.
    """
    result = np.transpose([panel.by_time(weights * each) * noise for each in design.T])
    result = result.reshape(len(noise), design.shape[1])
    result[:, :first] = 0.0
    result -= result.mean(0)
    if 2 * len(noise) <= len(design):
        return result
    return result * (np.mean(np.diff(result, axis=0) ** 2, axis=0) <= result.var(0) + 1e-12)


def _with_sites_at(series: Series, mean: Array, variance: Array, learns: bool) -> Series:
    """Approximate the rows again about these moments, and update the likelihood's parameters."""
    rows, old, likelihood = series.panel.rows, series.sites, series.likelihood
    standardised = StandardisedLikelihood(likelihood, series.rules.scaling.y_scale)
    learns = learns and bool(len(likelihood.parameters_))
    function = standardised.learning_terms if learns else standardised.expectation
    terms = function(rows.y / standardised.y_scale, mean, variance, rows.columns)
    new = Sites.of(terms, mean, variance, is_exact=False)
    weight = _DAMPING * new.weight + (1 - _DAMPING) * old.weight
    target = (
        _DAMPING * new.weight * new.target + (1 - _DAMPING) * old.weight * old.target
    ) / weight
    constant = terms.value + 0.5 * weight * ((target - mean) ** 2 + variance)
    if learns:
        sums = [np.sum(series.panel.frequency * each) for each in terms.statistics]
        likelihood = likelihood.with_parameters(likelihood.update_parameters(np.array(sums)))
    return series.moved(sites=Sites(target, weight, constant), likelihood=likelihood)
