"""Tasks that a likelihood with heavy tails has set aside whole, as if their rows were errors."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import bdtrc

from latentmtl._data.schema import Schema
from latentmtl._fitting.training_rows import (
    feature_map,
    fitted_observations,
    with_effects_as_offset,
)
from latentmtl._model.fitted import FittedModel
from latentmtl._rows.rows import Rows
from latentmtl._tables.source import Source
from latentmtl._text import counted, one_line, task_names
from latentmtl._typing import Array, Matrix
from latentmtl.likelihoods import Likelihood

_FAR = 10.0
"""A residual of this many times the noise's scale has next to no influence."""


def check_ignored_tasks(
    schema: Schema, source: Source, model: FittedModel, coef: Array, n_rows: Array
) -> str | None:
    """Warn if most rows of some tasks are gross outliers, and chance does not explain it."""
    if not (model.likelihood.identity_link and len(model.likelihood.parameters_)):
        return None
    source, n_far = with_effects_as_offset(source, model), np.zeros(len(n_rows))
    count = partial(_count_far, model.likelihood, feature_map(source, model))
    for tasks, part in source.map(lambda tasks: partial(count, coef[tasks])):
        n_far[tasks] += part
    tasks = np.flatnonzero(n_far > n_rows / 2)
    by_chance = bdtrc(n_far[tasks] - 1, n_rows[tasks].astype(int), n_far.sum() / n_rows.sum())
    tasks = tasks[by_chance * len(n_rows) < 1e-3]
    if not len(tasks):
        return None
    names = ", ".join(one_line(name, 20) for name in task_names(schema.tasks.labels[tasks[:3]]))
    return (
        f"Most rows of {counted(len(tasks), 'task')}, such as {names}, lie so far from the fit "
        "that they count as errors, so predictions for them may be far off. If those tasks are "
        "simply much larger or noisier, use likelihood='gamma', the logarithm of y, or "
        "the default likelihood."
    )


def _count_far(
    likelihood: Likelihood, features: Callable[[Matrix], Matrix], coef: Array, rows: Rows
) -> Array:
    """Count each task's rows that are far off, and where the log-likelihood is convex."""
    long, _, fitted = fitted_observations(features, coef, rows)
    task = long.observations()[1]
    likelihood = likelihood.with_columns(long.columns)
    curvature, at_peak = (likelihood.log_density(long.y, each)[2] for each in (fitted, long.y))
    is_far = (curvature < 0) & ((long.y - fitted) ** 2 * at_peak > _FAR**2)
    return np.bincount(task, is_far, rows.n_tasks)
