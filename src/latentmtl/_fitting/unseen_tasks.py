"""The regression that predicts a task with no rows, where tasks' weights go with their columns.

A fit learns slopes mostly within tasks. For a task that it has not seen, the best line is the one
across all tasks' rows. So each fitted task's departure from the prediction for an unseen one is
regressed on its columns. Ridge penalties are weighed by how well they predict tasks left out.
"""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logsumexp, softmax

from latentmtl._fitting.departures import Departures, of_series, of_weights
from latentmtl._model.model import VariationalModel
from latentmtl._model.task_states import mixture_moments
from latentmtl._model.task_store import TaskStore
from latentmtl._model.unseen_tasks import UnseenTasks
from latentmtl._rows.profile import ColumnProfile
from latentmtl._selection.specification import Specification
from latentmtl._selection.units import differs_between_tasks
from latentmtl._typing import Array

_N_FOLDS = 20
_NEGLIGIBLE = 0.01
"""A smaller share of the tasks' variance is not worth a prediction that the mean weights lack."""
_PENALTIES = np.logspace(-4, 1, 11)
"""The grid of ridge penalties, in units of each column's variance."""
_SHARES = np.logspace(-4, 0, 13)
"""The grid of the shares of a variance that may be left."""
_MOST_TASKS, _FEWEST_TASKS, _MOST_FLOATS, _MOST_ROWS = 2000, 100, 2**21, 50_000
"""The size of the sample of tasks, as far as their covariances and their series' rows allow."""


def with_unseen_tasks(
    model: VariationalModel, profile: ColumnProfile | None, specification: Specification
) -> VariationalModel:
    """Return the model with that correction, if it predicts tasks that are left out better."""
    population, counts = model.population, model.states.statistics.counts
    is_as_asked = not population.regularization or population.is_flat or specification.constraints
    # A task on a chain is predicted from its neighbours, and one task's choices share no level.
    has_no_usual_level = population.prior.ordered or not specification.has_mean_intercept
    if profile is None or is_as_asked or has_no_usual_level or np.count_nonzero(counts) < 3:
        return model
    # In a long tail, the few tasks that have met large values are those with other slopes.
    if not (differs_between_tasks(profile, counts) | profile.has_long_tail).any():
        return model

    tasks, middle_time, time_unit = _sample(model, profile), 0.0, 1.0
    if model.series is None:
        found = of_weights(model, profile, tasks)
    else:
        panel = model.series.series.panel
        middle_time, time_unit = float(panel.time.mean()), float(panel.time.std()) or 1.0
        found = of_series(model, panel.rows.of_tasks(tasks), tasks, middle_time, time_unit)
    # A large task has more rows to predict, but no more than one departure to learn from.
    shares = counts[tasks] / (counts[tasks] + np.median(counts[tasks]))
    shares /= shares.sum()
    if (regression := _cross_validated(found, shares)) is None:
        return model
    shift, left_out, chance = regression
    kept, level_variance = _variances(found, found.left_by(left_out), shares)
    kept, level_variance = 1 - chance * (1 - kept), chance * level_variance
    if population.likelihood.log_link:
        shift[0] += _smearing(found, shift, kept * found.prior_variance + level_variance, shares)
    trend = 0.0
    if model.series is not None:
        shift, trend = shift[:-1], float(shift[-1, 0] / time_unit)
    correction = UnseenTasks(shift, kept, level_variance, trend, middle_time)
    population = replace(population, unseen_tasks=correction, new_task_correction=(0.0, 1.0))
    return _with_empty_tasks_corrected(replace(model, population=population))


def _sample(model: VariationalModel, profile: ColumnProfile) -> Array:
    """Spread a sample over the tasks, in an order that does not depend on their names."""
    counts = model.states.statistics.counts
    tasks = np.flatnonzero(counts)
    tasks = tasks[np.argsort(profile.task_means[tasks].sum(1).round(8), kind="stable")]
    size = min(_MOST_TASKS, _MOST_FLOATS // model.population.scaling.n_weights**2)
    if model.series is not None:
        size = min(size, _MOST_ROWS * len(tasks) // len(model.series.series.panel.task))
    size = min(max(size, _FEWEST_TASKS), len(tasks))
    return tasks[(2 * np.arange(size) + 1) * len(tasks) // (2 * size)]


def _cross_validated(found: Departures, shares: Array) -> tuple[Array, Array, float] | None:
    """Return the regression, (J, P), each task's fitted without it, and the chance that it is due.

    None stands for no regression at all, if that does as well.
    """
    fold = np.arange(len(shares)) % _N_FOLDS
    # The last row leaves no task out.
    used = (fold != np.arange(fold.max() + 2)[:, None]) * shares
    gram, cross = (np.tensordot(used, each, 1) for each in (found.gram, found.cross))
    penalty = np.maximum(np.diag(gram[-1]) - gram[-1, 0] ** 2, 1.0)
    penalty[0] = 0.0
    shifts = np.linalg.solve(gram + _PENALTIES[:, None, None, None] * np.diag(penalty), cross[None])
    shifts = np.concatenate([np.zeros_like(shifts[:1]), shifts])
    losses = np.array([shares @ found.left_by(each[fold]) for each in shifts])
    losses += shares @ found.posterior_variance
    if not 0 < losses.min() < (1 - _NEGLIGIBLE) * losses[0]:
        return None
    # A task's rows have one departure, so each task counts as one normal observation of it.
    weights = softmax(-0.5 * np.log(losses) / (shares @ shares))
    averaged = np.tensordot(weights, shifts, 1)
    # The largest penalties are as good as none, so the best one stands for all.
    chance = expit(0.5 * np.log(losses[0] / losses.min()) / (shares @ shares))
    return averaged[-1], averaged[fold], float(chance)


def _variances(found: Departures, left: Array, shares: Array) -> tuple[float, float]:
    """Return the posterior means of ``kept`` and ``level_variance``, given what is ``left``."""
    copies = found.cross.shape[2]
    squares = np.maximum(left, 0.0) + found.posterior_variance
    kept, added = np.meshgrid(_SHARES, 2 * _SHARES * (shares @ squares))
    variance = kept.reshape(-1, 1) * found.prior_variance + added.reshape(-1, 1)
    weights = softmax(-0.5 * (np.log(variance) + squares / variance) @ shares / (shares @ shares))
    return float(weights @ kept.ravel()), float(weights @ added.ravel()) / max(copies - 1, 1)


def _smearing(found: Departures, shift: Array, variance: Array, shares: Array) -> float:
    """Return what makes the mean rate right, though the departures that are left are not normal."""
    level = found.cross[:, 0, 0] - found.gram[:, 0] @ shift[:, 0]
    around = found.left_by(shift) - level**2 + found.posterior_variance
    return float(logsumexp(level + 0.5 * (around - variance), b=shares))


def _with_empty_tasks_corrected(model: VariationalModel) -> VariationalModel:
    """Give the tasks that came without an observation the weights of unseen ones."""
    states = model.states
    if not len(empty := np.flatnonzero(states.statistics.counts == 0)):
        return model
    coef, std = states.coef.copy(), states.coef_std.copy()
    posteriors = model.posteriors(model.select(empty)).by_marginal()
    coef[empty], variance = mixture_moments(posteriors, model.population.scaling)
    std[empty] = np.sqrt(np.maximum(variance, 0.0))
    return replace(model, store=TaskStore.of(replace(states, coef=coef, coef_std=std)))
