"""Averaging a finished model with regressors that were fitted straight to its target.

A model can be wrong in ways that no offset mends. A task's slope may follow its noisiest rows, a
line may run on where the target levels off, and a negative binomial may match the zeros at the cost
of the mean. So two more copies of the offset effect learn the target itself. One is held out by
whole tasks, and the other by rows, and is also shown the task, unless tasks are too many for
categories. Each gets the share in the prediction that held-out rows give it, as in stacking, and
the first has a share of its own in tasks with no rows.

Under a log link the copies learn the rate, and are averaged and judged as rates, by the Poisson
deviance. Targets that do not add up to their rates, such as durations, get no copies. Under other
links they learn the working response, which for Gaussian noise is y.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from latentmtl._fitting.cross_fitting import (
    LEAST_GAIN,
    Residuals,
    cross_fitted,
    dealt,
    distinct_rows,
    in_order,
)
from latentmtl._model.model import VariationalModel
from latentmtl._rows.blocks import Block
from latentmtl._rows.scaling import reciprocal
from latentmtl._tables.query import Query, linear_predictor
from latentmtl._typing import Array
from latentmtl.effects import EffectFeatures, OffsetEffect, WorkingRows
from latentmtl.effects._offset import MOST_CATEGORIES, Stack
from latentmtl.likelihoods import Likelihood, Predictor

_SHARES = np.linspace(0, 1, 21)
_LEAST_RATE = 1e-12
"""What a regressor's rate is raised to. Least squares can give less than none."""


def learn_stack(
    residuals: Residuals,
    offset: Array | None,
    effect: OffsetEffect,
    features: EffectFeatures,
    rng: np.random.Generator,
) -> Stack | None:
    """Fit the two copies and their shares. ``offset`` is the user's part of the rows' own."""
    likelihood = residuals.model.likelihood
    rows, task, is_rate = residuals.rows, residuals.task, _has_rates(likelihood)
    if likelihood.log_link and not is_rate:  # The mean of a working response would miss the total.
        return None
    step = residuals.newton_step
    given, origin = np.zeros(len(task)) if offset is None else offset, 0.0
    if is_rate:
        frequency = np.ones(len(task)) if rows.sample_weight is None else rows.sample_weight
        target, weight = rows.y * np.exp(-given), frequency * np.exp(given)
        weight_in_task = weight * reciprocal(np.bincount(task, frequency))[task]
    else:
        target, weight = step.mean + step.residual - given, step.weight * (1 - step.leverage)
        origin = float(np.average(target, weights=weight))
        target = target - origin  # The copies get it in single precision.
        weight_in_task = residuals.with_levels(None, task)[1]
    if not np.ptp(target[weight > 0]):
        return None
    as_new, left_out = (
        np.exp(mean + variance / 2 - given) if is_rate else mean - given - origin
        for mean, variance in (residuals.as_new, step.left_out)
    )

    time, distinct = _time(rows.blocks), distinct_rows(features, task, rows.y)
    blind, seeing = _shown(features, time, task, rows.n_tasks)
    by_tasks = WorkingRows(blind, task, rows.y, target, weight_in_task, dealt(task, rng), is_rate)
    by_rows = WorkingRows(seeing, task, rows.y, target, weight, dealt(distinct, rng), is_rate)
    first, of_first = cross_fitted(effect, by_tasks, rng)
    has_first, has_second = of_first.any(), rows.n_tasks <= MOST_CATEGORIES
    second, of_second = cross_fitted(effect, by_rows, rng) if has_second else (first, of_first)
    if not of_second.any():  # The rows are too few to hold any out.
        return None
    if is_rate:
        of_first, of_second = np.maximum([of_first, of_second], _LEAST_RATE)

    mix = has_first * _share(by_rows, distinct, of_second, of_first) if has_second else 1.0
    direct = (1 - mix) * of_second + mix * of_first
    in_known, noise_share = _share(by_rows, distinct, left_out, direct), 1.0
    if likelihood._has_exact_evidence and in_known:
        averaged = (1 - in_known) * left_out + in_known * direct
        noise_share = min(by_rows._losses(averaged).sum() / by_rows._losses(left_out).sum(), 1.0)
    # The model has seen the very tasks that it takes as new, so its lead rules nothing out.
    in_new = has_first * _share(by_tasks, task, as_new, of_first, may_be_none=False)
    shares = np.array([[in_known * mix, in_known * (1 - mix)], [in_new, 0.0]])
    copies = (
        first.fitted_to(in_order(by_tasks)[0]) if shares[:, 0].any() else None,
        second.fitted_to(in_order(by_rows)[0]) if shares[:, 1].any() else None,
    )
    last_time = np.inf if time is None else float(time.max())
    coef = residuals.model.states.coef
    return Stack(copies, origin, shares, rows.counts(), coef, last_time, float(noise_share))


def _share(
    rows: WorkingRows, unit: Array, first: Array, second: Array, may_be_none: bool = True
) -> float:
    """Return the second prediction's share in an average with the first.

    Each unit counts as one normal observation, so the likelihood is a power of the loss. The share
    is its posterior mean under a flat prior, which is near a half where the units are too few to
    tell. If it ``may_be_none``, it is zero unless some share gains enough over that.
    """
    losses = np.array([rows._losses((1 - a) * first + a * second).sum() for a in _SHARES])
    weight = np.bincount(unit, rows.weight)
    count = weight.sum() ** 2 / (weight @ weight)
    evidence = -0.5 * count * np.log(np.maximum(losses, np.finfo(float).tiny))
    if may_be_none and not evidence.max() > evidence[0] + LEAST_GAIN:
        return 0.0
    return float(softmax(evidence) @ _SHARES)


def stacked(
    stack: Stack, model: VariationalModel, query: Query, features: EffectFeatures, are_added: bool
) -> Query:
    """Move the query's offset by what it takes for the model to predict the average.

    In a fitted task that move never changes, so it is an offset of rows that ``are_added`` too.
    """
    rows, row = query.as_rows().by_observation()
    index, task, time = query.subset.index, rows.observations()[1], _time(rows.blocks)
    # The copies know nothing of tasks that were added since, nor of the way a series will go on.
    counts = model.store.take(np.where(index < model.n_tasks, index, -1)).statistics.counts
    fitted = np.where(index < len(stack.counts), stack.counts.take(index, mode="clip"), 0.0)
    still_holds = 1.0 * (fitted > 0)[task]
    if time is not None:
        still_holds = still_holds * (time <= stack.last_time)
    has_rows = (counts > 0)[task, None]
    shares = np.where(
        has_rows, still_holds[:, None] * stack.shares[0], stack.shares[1] * (not are_added)
    )
    if not shares.any():
        return query

    features = replace(features, numbers=features.numbers[row], as_read=features.as_read[row])
    shown, direct = _shown(features, time, index[task], len(stack.counts)), np.zeros(shares.shape)
    for j in np.flatnonzero(shares.any(0)):
        direct[:, j] = stack.origin + stack.copies[j].offset(shown[j])[0]
    # What further rows have taught a task's weights moves the copies' predictions too.
    change = model.store.coef(np.where(fitted > 0, index, -1)) - stack.coef.take(
        index, 0, mode="clip"
    )
    since = linear_predictor(query.X[row], task, (fitted > 0)[:, None] * change)[:, None]
    learned: Any = query.learned_offset
    own = replace(query, offset=learned, transform=None)
    if _has_rates(model.likelihood):
        log_rate = model.evaluate(own, _log_rate).T.reshape(-1, 1)
        ratios = np.log(np.maximum(direct, _LEAST_RATE)) + since - log_rate
        left = np.maximum(1 - shares.sum(1), 0.0)
        shift = logsumexp(np.c_[np.zeros(len(left)), ratios], axis=1, b=np.c_[left, shares])
    else:
        linear = sum(model.block_parts(own), own.linear(model.mean_weights(own.subset)))
        shift = (shares * (direct + since - linear.T.reshape(-1, 1))).sum(1)
    if stack.noise_share < 1:
        explained = has_rows[:, 0] * still_holds * (1 - stack.noise_share)
        query = replace(query, noise_share=query.unmelted(1 - explained))
    if query.task is None:
        return replace(query, cell_offset=query.unmelted(shift))
    return replace(query, offset=query.shifted(shift), learned_offset=learned + shift)


def _log_rate(likelihood: Likelihood, predictor: Predictor) -> Array:
    mean, variance = predictor.moments()
    return mean + variance / 2


def _has_rates(likelihood: Likelihood) -> bool:
    return bool(likelihood.log_link and likelihood._targets_sum_to_rates)


def _time(blocks: tuple[Block, ...]) -> Array | None:
    return next((block.time for block in blocks if block.time is not None), None)


def _shown(
    features: EffectFeatures, time: Array | None, task: Array, n_tasks: int
) -> tuple[EffectFeatures, EffectFeatures]:
    """Return what each copy is shown: any time too, and for the second the task's number."""
    numbers, as_read, is_categorical = features.numbers, features.as_read, features.is_categorical
    if time is not None:
        numbers, as_read = np.c_[numbers, time], np.c_[as_read, time]
        is_categorical = np.append(is_categorical, False)
    blind = EffectFeatures(numbers, as_read, is_categorical, 0)
    as_read = np.c_[as_read, np.where(task < n_tasks, task, np.nan)]
    return blind, EffectFeatures(numbers, as_read, np.append(is_categorical, True), 0)
