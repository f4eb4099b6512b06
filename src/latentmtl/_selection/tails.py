"""Whether the rows show that a skewed column's effect stays straight in its tail.

The effects of amounts often level off, and a straight line then overshoots without limit at a value
beyond the training rows. So the column x is set against its logarithm h, in a least-squares fit
beside the other columns. The line is borne out if x still has a clear slope there.
"""

from collections.abc import Callable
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
_FAR_ABOVE = np.log(10)


def may_level_off(
    source: Source, profile: ColumnProfile, model: Description, y_origin: float
) -> Array:
    """Mark the skewed columns whose line is not borne out, given the tasks' own slopes."""
    result = profile.is_skewed & ~profile.is_flag
    if not len(tailed := np.flatnonzero(result)):
        return result
    add_up = partial(_sums, profile.mean, y_origin, tailed, source.robust_moments(tailed))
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
        # Slopes of both signs cancel in that fit, but each task may show its own.
        are_clear = np.median(np.abs(model.coef[:, 1 + j]) * reciprocal(std[:, 1 + j])) > _CLEAR
        result[j] = not (is_straight or (are_clear and (of_log < _CLEAR).all()))
    return result


def without_clear_slope(profile: ColumnProfile, model: Description) -> Array:
    """Mark the ordinary columns whose slope may be noise in every task."""
    std: Any = model.coef_std
    is_clear = (np.abs(model.coef[:, 1:]) > _CLEAR * std[:, 1:]).any(0)
    return ~(is_clear | profile.is_skewed | profile.is_flag) & _is_alone(profile, model)


def _is_alone(profile: ColumnProfile, model: Description) -> Array:
    """Mark the columns whose own slope says what they do over their range."""
    # A twin may cancel the slope, and a slope within tasks does not span the column's range.
    result = (np.abs(profile.correlation) > TWINS).sum(1) == 1
    result[[j - 1 for j in model.between_coef]] = False
    return result


def rate_ceilings(source: Source, profile: ColumnProfile, model: Description) -> Array:
    """Return where to hold each column whose line overshoots even within the training rows.

    Under a log link the many small values set the slope. If that takes a typical row far above the
    largest rate that was seen, or less far in several tasks, the column is held where the line
    meets the mean rate of the rows beyond. A column's line includes the twins that rise with it,
    and since their slopes may cancel, all of them are held or none.
    """
    result, are_twins = np.full(len(profile.mean), np.inf), np.abs(profile.correlation) > TWINS
    slopes = (profile.correlation * are_twins) @ (model.mean[1:] * profile.spread)
    slopes, is_alone = slopes * reciprocal(profile.spread), _is_alone(profile, model)
    may_explode = profile.has_long_tail & (slopes > 0)
    may_explode[[j - 1 for j in model.between_coef]] = False
    if not may_explode.any():
        return result
    largest = max(_of_each_part(source, partial(_top, model.likelihood)))
    room = largest - model.mean[0] - model.mean[1:] @ profile.mean
    excess = slopes * (profile.extremes[1] - profile.mean) - room
    for j in np.flatnonzero(may_explode & (excess > 0) & (room > 0)).tolist():
        if excess[j] <= _FAR_ABOVE or not is_alone[j]:
            meets = profile.mean[j] + room / slopes[j]
            if _excess_in_tasks(source, model, largest, j, meets, slopes[j]) <= _FAR_ABOVE:
                continue
        rise = np.linspace(0, room, 30)
        grid = profile.mean[j] + rise / slopes[j]
        add_up = partial(_rates_beyond, model.likelihood, largest, j, grid)
        total, count = np.sum(_of_each_part(source, add_up), axis=0)
        result[j] = grid[np.argmax(count * np.exp(rise - room) >= total)]
    return np.where((are_twins & np.isinf(result)).any(1), np.inf, result)


def _excess_in_tasks(
    source: Source, model: Description, largest: float, j: int, meets: float, slope: float
) -> float:
    """Add up, over the tasks, how far the logarithm of a rate goes above the ``largest`` seen.

    A sound rate of ten times that has about one chance in ten, and such chances multiply. A row
    counts as far as both its task's weights and the column's line beyond ``meets`` take it there.
    """
    coef, total = model.coef, np.zeros(len(model.coef))
    above = partial(_most_above, largest, j, meets, slope)
    for tasks, part in source.map(lambda tasks: partial(above, coef[tasks])):
        total[tasks] = np.maximum(total[tasks], part)
    return float(total.sum())


def _most_above(
    largest: float, j: int, meets: float, slope: float, coef: Array, rows: Rows
) -> Array:
    long, row = rows.by_observation()
    of_line = slope * (dense(rows.X[:, [j]]).ravel()[row] - meets)
    far, result = np.flatnonzero(of_line > 0), np.zeros(len(coef))
    X, task = dense(rows.X[np.arange(rows.X.shape[0])[row][far]]), long.observations()[1][far]
    fitted = coef[task, 0] + (X * coef[task, 1:]).sum(1)
    np.maximum.at(result, task, np.minimum(of_line[far], fitted - largest))
    return result


def _of_each_part(source: Source, function: Callable[[Rows], Any]) -> list[Any]:
    return [part for _, part in source.map(lambda tasks: function)]


def _rates_beyond(likelihood: Likelihood, unit: float, j: int, grid: Array, rows: Rows) -> Array:
    """Sum the rates over ``exp(unit)``, and the rows, where a column is above each limit."""
    long, row = rows.by_observation()
    rates = np.exp(_log_rates(likelihood, long) - unit)
    share = np.ones(len(rates)) if long.sample_weight is None else long.sample_weight
    place = np.searchsorted(grid, dense(rows.X[:, [j]]).ravel()[row])
    sums = np.array([np.bincount(place, each, len(grid) + 1) for each in (share * rates, share)])
    return sums[:, :0:-1].cumsum(1)[:, ::-1]


def _log_rates(likelihood: Likelihood, long: Rows) -> Array:
    return likelihood.with_columns(long.columns).working_response(long.y, long.offset)


def _top(likelihood: Likelihood, rows: Rows) -> float:
    return float(np.max(_log_rates(likelihood, rows.by_observation()[0]), initial=-np.inf))


def _sums(
    mean: Array, y_origin: float, tailed: Array, robust: Array, rows: Rows
) -> tuple[Array, Array]:
    """Return the cross products of [X, h, y], and their sums in each task."""
    long, row = rows.by_observation()
    place, task = np.arange(rows.X.shape[0])[row], long.observations()[1]
    y = long.y - y_origin - (0.0 if long.offset is None else long.offset)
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
