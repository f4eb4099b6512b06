"""Whether the rows show that a skewed column's effect stays straight in its tail.

The effects of amounts often level off, and a straight line then overshoots without limit at a value
beyond the training rows. So the column x is set against its logarithm h, in a least-squares fit
beside the other columns. The line is borne out if x still has a clear slope there.
"""

from functools import partial
from typing import Any

import numpy as np

from latentmtl._model.description import Description
from latentmtl._numerics.linalg import dense
from latentmtl._numerics.threads import blocks
from latentmtl._rows.profile import TWINS, ColumnProfile
from latentmtl._rows.rows import Rows
from latentmtl._rows.scaling import reciprocal
from latentmtl._tables.source import Source
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood

_CLEAR = 2.0
"""The t statistic of a clear slope."""


def may_level_off(
    source: Source, profile: ColumnProfile, model: Description, y_origin: float
) -> Array:
    """Mark the skewed columns whose line is not borne out, given the tasks' own slopes."""
    result = profile.is_skewed & ~profile.is_flag
    if not len(tailed := np.flatnonzero(result)):
        return result
    add_up = partial(
        _sums, model.likelihood, profile.mean, y_origin, tailed, source.robust_moments(tailed)
    )
    width, n_rows = len(result) + len(tailed) + 1, source.counts.sum()
    products, by_task = np.zeros((width, width)), np.zeros((len(source.counts), width))
    for tasks, part in source.map(lambda tasks: add_up):
        products += part[0]
        by_task[tasks] += part[1]
    pooled = products - np.outer(by_task.sum(0), by_task.sum(0)) / n_rows
    within = products - (by_task.T * reciprocal(source.counts)) @ by_task

    std: Any = model.coef_std
    for place, j in enumerate(tailed):
        # A close twin would take the column's part, and hide a slope that they have together.
        others = np.flatnonzero(np.abs(profile.correlation[j]) <= TWINS)
        chosen = np.r_[j, len(result) + place, others, width - 1]
        fits = [(pooled, n_rows - 1)]
        fits += [(within, n_rows - len(source.counts))] * bool(profile.moves_within_tasks[j])
        of_line, of_log = np.transpose(
            [_t_statistics(m[np.ix_(chosen, chosen)], n) for m, n in fits]
        )
        is_straight = (of_line > _CLEAR).any()
        if model.likelihood.log_link:  # There, a line that is mostly a curve still explodes.
            is_straight &= of_line[-1] > of_log[-1]
        # Slopes of both signs cancel in that fit, but each task may show its own.
        are_clear = np.median(np.abs(model.coef[:, 1 + j]) * reciprocal(std[:, 1 + j])) > _CLEAR
        result[j] = not (is_straight or (are_clear and (of_log < _CLEAR).all()))
    return result


def without_clear_slope(profile: ColumnProfile, model: Description) -> Array:
    """Mark the ordinary columns whose slope may be noise in every task."""
    std: Any = model.coef_std
    is_clear = (np.abs(model.coef[:, 1:]) > _CLEAR * std[:, 1:]).any(0)
    # A twin may cancel the slope, and a slope within tasks does not span the column's range.
    is_alone = (np.abs(profile.correlation) > TWINS).sum(1) == 1
    is_alone[[j - 1 for j in model.between_coef]] = False
    return ~(is_clear | profile.is_skewed | profile.is_flag) & is_alone


def _sums(
    likelihood: Likelihood, mean: Array, y_origin: float, tailed: Array, robust: Array, rows: Rows
) -> tuple[Array, Array]:
    """Return the cross products of [X, h, y], and their sums in each task."""
    long, row = rows.by_observation()
    place, task = np.arange(rows.X.shape[0])[row], long.observations()[1]
    y = long.y - y_origin - (0.0 if long.offset is None else long.offset)
    if likelihood.log_link:
        y = likelihood.with_columns(long.columns).working_response(long.y, long.offset) - y_origin
    share = np.ones(len(y)) if long.sample_weight is None else long.sample_weight
    width = len(mean) + len(tailed) + 1
    products, by_task = np.zeros((width, width)), np.zeros((width, rows.n_tasks))
    for block in blocks(len(y), width):
        X = dense(rows.X[place[block]])
        logs = np.arcsinh((X[:, tailed] - robust[0]) / robust[1])
        values = np.column_stack([X - mean, logs, y[block]])
        weighted = values.T * share[block]
        products += weighted @ values
        by_task += [np.bincount(task[block], each, rows.n_tasks) for each in weighted]
    return products, by_task.T


def _t_statistics(products: Array, freedom: float) -> Array:
    """Regress the last column on the others, and return the t of the first two.

    They are positive where the slope has the sign that the first column has without the second.
    """
    unit = reciprocal(np.sqrt(np.maximum(np.diag(products), 0.0)))
    products = products * np.outer(unit, unit)
    inverse = np.linalg.pinv(products[:-1, :-1], 1e-10, hermitian=True)
    slopes = inverse @ products[:-1, -1]
    noise = max(1 - slopes @ products[:-1, -1], 1e-12) / max(freedom - len(slopes), 1.0)
    sign = np.sign(slopes[0] * inverse[1, 1] - slopes[1] * inverse[0, 1])
    return sign * slopes[:2] * reciprocal(np.sqrt(noise * np.diag(inverse)[:2]))
