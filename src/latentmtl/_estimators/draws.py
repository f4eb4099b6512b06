"""Joint draws of weights and of targets, from a user's arguments."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from latentmtl._checks import check_flag, check_number
from latentmtl._distributed import refuse_dask
from latentmtl._estimators.settings import generator
from latentmtl._numerics.memory import memory_limit
from latentmtl._typing import Array

_USABLE_MEMORY = 0.5
"""The share of memory that a result may fill. Whatever is done with it needs as much again."""
_FEATURE_SETS = 64
"""Draws of the task features of an unseen task whose own are not given."""


def check_size(shape: tuple[int, ...], advice: str) -> None:
    """Refuse draws of this shape if they would not fit in memory."""
    size, limit = 8 * math.prod(map(int, shape)), _USABLE_MEMORY * memory_limit()
    if size > limit:
        raise ValueError(
            f"Draws of the shape {shape} would take {size / 2**30:,.1f} GiB, and the memory here "
            f"has room for {limit / 2**30:,.1f} GiB. {advice}"
        )


def weight_draws(estimator: Any, n_samples: int, tasks: Any, random_state: Any) -> Array:
    """Return draws of shape (n_samples, n_tasks, 1 + F), as ``sample_coef`` is asked for them."""
    model, rng = estimator._posterior("sample_coef"), generator(random_state)
    check_number("n_samples", n_samples, 1, integer=True)
    levels = estimator._fit_report().levels if estimator._schema.columns.named_groups else None
    sample = partial(levels.sample, model) if levels else model.sample
    tasks = [tasks] if tasks is not None and np.ndim(tasks) == 0 else tasks
    shape = (
        n_samples,
        model.n_tasks if tasks is None else len(tasks),
        model.store.base.coef.shape[1] + len(levels or ()),
    )
    check_size(shape, "Lower n_samples, or name fewer tasks.")
    if tasks is None:
        return sample(model.select(np.arange(model.n_tasks)), n_samples, rng)
    if not len(tasks):
        return np.empty(shape)
    subset, place = estimator._schema.named(
        tasks, estimator.unknown_task, estimator._deliver_warning
    )
    if not subset.task_features.size or (subset.index < model.n_tasks).all():
        return sample(subset, n_samples, rng)[:, place]

    result, features = np.empty(shape), model.states.design[:, 1:]
    for some in np.array_split(rng.permutation(n_samples), min(n_samples, _FEATURE_SETS)):
        subset = replace(subset, task_features=rng.choice(features, len(subset.index)))
        result[some] = sample(subset, len(some), rng)[:, place]
    return result


def target_draws(
    estimator: Any, X: Any, task: Any, n_samples: int, noise: bool, random_state: Any
) -> Array:
    """Return what ``sample_y`` does."""
    model, rng = estimator._posterior("sample_y"), generator(random_state)
    check_number("n_samples", n_samples, 1, integer=True)
    check_flag("noise", noise)
    refuse_dask("sample_y", X, task)
    query, classes = estimator._query(X, task), estimator._schema.classes
    shape = query.shape
    if not noise and classes is not None and len(classes) > 2:
        shape += classes.shape
    check_size(
        (*shape, n_samples),
        "Lower n_samples or pass fewer rows. For sums of rows, latentmtl.decisions.totals works "
        "in blocks.",
    )
    has_labels = noise and classes is not None
    result = np.empty((*shape, n_samples), classes.dtype if has_labels else float)
    for run, values in model.target_sampler(query).runs(n_samples, noise, rng):
        result[..., run] = classes[values.astype(np.intp)] if has_labels else values
    return result
