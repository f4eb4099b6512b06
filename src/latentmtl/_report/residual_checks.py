"""Whether one normal noise level suits all the rows of a Gaussian fit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from latentmtl._data.schema import Schema
from latentmtl._model.description import Description
from latentmtl._model.fitted import FittedModel
from latentmtl._numerics.columns import tally_sizes
from latentmtl._report.training_rows import feature_map, fitted_observations
from latentmtl._rows.rows import Rows
from latentmtl._tables.source import Source
from latentmtl._text import counted, one_line, task_names
from latentmtl._typing import Array, Matrix
from latentmtl.likelihoods._base import Likelihood

_GROSS = 8.0
"""Robust standard deviations beyond which a residual is gross."""
_MOST_GROSS, _HARMFUL_SHARE = 0.05, 0.5
"""Gross residuals matter if they are at most this share of rows, yet hold that of the squares."""
_FAR, _NEAR = (1.645, 0.1, 0.35), (0.25, 0.2, 0.65)
"""A distance in standard deviations; the share of normal residuals beyond it, or within it; and
the share from which a task's own noise is clearly another."""
_MOST_SORTED = 20_000


@dataclass(frozen=True)
class Residuals:
    """What one part of the rows has to say. Distances are in the fitted noise's deviations."""

    n_far: Array  # for each of its tasks
    n_near: Array
    n_gross: int
    gross_squares: float
    squares: float
    worst: tuple[float, float, int, int]  # the residual's size, y, its task and its row


def residual_reader(
    source: Source, model: FittedModel, description: Description
) -> Callable[[Array], Callable[[Rows], Residuals] | None]:
    """Return what ``Source.map`` needs to summarise the residuals, if they can say anything."""
    counts = source.counts
    noise = description.likelihood_attributes.get("noise_variance_")
    if noise is None or counts.sum() < 4 * description.coef.shape[1]:
        return lambda tasks: None
    deviation = np.broadcast_to(np.sqrt(noise), counts.shape)
    # A task's own weights take up some of its residuals.
    left = 1 - description.design.has_variance.sum() / np.maximum(counts, 1)
    near = _NEAR[0] * np.sqrt(np.maximum(left, 0.0))
    features = feature_map(source, model)
    return lambda tasks: partial(
        _residuals,
        model.likelihood,
        features,
        description.coef[tasks],
        deviation[tasks],
        near[tasks],
    )


def check_residuals(
    schema: Schema, source: Source, parts: list[tuple[Array, Residuals]], n_rows: Array
) -> str | None:
    """Return a warning about gross outliers, if one is due."""
    # Rows of no weight have been dropped, which shifts the positions of the others.
    has_positions = source.rows is not None and source.rows.sample_weight is None
    return _outliers(schema, parts, n_rows.sum(), has_positions)


def _residuals(
    likelihood: Likelihood,
    features: Callable[[Matrix], Matrix],
    coef: Array,
    deviation: Array,
    near: Array,
    rows: Rows,
) -> Residuals:
    long, row, fitted = fitted_observations(features, coef, rows)
    task: Any = long.task
    size = np.subtract(long.y, fitted, out=fitted)
    some = long.y if long.columns else long.y[:1]
    precision = likelihood.with_columns(long.columns).log_density(some, some)[2]
    n_far, n_near = np.zeros((2, rows.n_tasks))
    limits = near, np.array(_FAR[:1])
    tally_sizes(size, np.sqrt(precision), task, deviation, *limits, size, n_far, n_near)
    robust = np.quantile(size[:: 1 + len(size) // _MOST_SORTED], 0.9) / _FAR[0]
    # In an exact fit the noise is at its floor, and what is left within it is no error.
    gross, worst = size[size > max(_GROSS * robust, 1.0)], int(size.argmax())
    return Residuals(
        n_far=n_far,
        n_near=n_near,
        n_gross=len(gross),
        gross_squares=float(gross @ gross),
        squares=float(size @ size),
        worst=(float(size[worst]), float(long.y[worst]), int(task[worst]), int(row[worst])),
    )


def _outliers(
    schema: Schema, parts: list[tuple[Array, Residuals]], n_rows: float, has_positions: bool
) -> str | None:
    count = sum(part.n_gross for _, part in parts)
    share = sum(part.gross_squares for _, part in parts)
    share /= max(sum(part.squares for _, part in parts), 1e-300)
    if not count or count > max(1, _MOST_GROSS * n_rows) or share < _HARMFUL_SHARE:
        return None
    tasks, part = max(parts, key=lambda each: each[1].worst)
    _, y, task, row = part.worst
    name = one_line(task_names(schema.tasks.labels[tasks[[task]]])[0], 20)
    return (
        f"Outliers dominate the fit: {counted(count, 'row')} of {n_rows:,.0f} gave {share:.0%} of "
        f"the squared error. The most extreme is y={y:.6g} in task {name}"
        f"{f', at position {row} of X' if has_positions else ''}. Correct or drop such rows, or "
        "use likelihood='student_t'."
    )
