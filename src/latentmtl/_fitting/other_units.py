"""Targets that were entered in other units, such as cents among dollars or grams among kilograms.

They can be too many for single slips, and need not stand apart one by one. What gives them away is
that a power of ten takes them all back to their predictions. Ten itself does not count, since real
peaks reach it.
"""

from functools import partial

import numpy as np
from scipy.special import ndtri

from latentmtl._fitting.far_rows import most_apart, with_no_weight
from latentmtl._numerics.tails import REFERENCE
from latentmtl._rows.rows import Rows
from latentmtl._tables.source import Source
from latentmtl._typing import Array

_FACTORS = np.array([100.0, 1000.0])
_HALFWAY = 0.5 * np.log(_FACTORS[0])


def in_second_mode(source: Source) -> dict[int, Array]:
    """Find in each part the targets that are ten times their task's others, if those form a mode.

    A real tail thins out, so most of its rows beyond 10 times the usual size lie below 32 times.
    In a mode most lie above, by two standard errors.
    """
    found = _far_above_others(source, {})
    logs = np.concatenate([own for _, own in found])
    excess = np.sum(logs > 1.5 * _HALFWAY) - 0.5 * len(logs)
    if not (excess >= np.sqrt(len(logs)) and 0 < len(logs) <= most_apart(source.counts.sum())):
        return {}
    # They may have hidden further ones in their tasks.
    found = _far_above_others(source, {part: places for part, (places, _) in enumerate(found)})
    return {part: places for part, (places, _) in enumerate(found)}


def _far_above_others(source: Source, known: dict[int, Array]) -> list[tuple[Array, Array]]:
    """Return each part's places, and the logarithms of the ratios to the others' geometric mean.

    The known ones do not count among the others. If there are any, a target that has no others is
    compared with all tasks.
    """
    if known:
        source = source.changed_by_part(lambda part, tasks: partial(with_no_weight, known[part]))
    sums = np.zeros((2, len(source.counts)))
    for tasks, part in source.map(lambda tasks: _log_sums):
        sums[:, tasks] += part
    usual = sums[1].sum() / sums[0].sum() if known else np.inf
    return [own for _, own in source.map(lambda tasks: partial(_far_above, sums[:, tasks], usual))]


def _logs(rows: Rows) -> tuple[Array, Array, Array]:
    """Return each observation's task, whether it counts, and the logarithm of its size."""
    long = rows.by_observation()[0]
    task, counts = long.observations()[1], long.y != 0
    logs = np.log(np.where(counts, np.abs(long.y), np.finfo(float).tiny))
    return task, counts if long.sample_weight is None else counts & (long.sample_weight > 0), logs


def _log_sums(rows: Rows) -> Array:
    task, counts, logs = _logs(rows)
    return np.array([np.bincount(task, each, rows.n_tasks) for each in (counts, counts * logs)])


def _far_above(sums: Array, usual: float, rows: Rows) -> tuple[Array, Array]:
    task, counts, logs = _logs(rows)
    n_others, total = sums[0, task] - counts, sums[1, task] - counts * logs
    logs -= np.where(n_others > 0, total / np.maximum(n_others, 1), usual)
    places = np.flatnonzero(logs > _HALFWAY)
    return places, logs[places]


def restored_by_units(y: Array, fitted: Array, deviation: Array, limit: float) -> Array:
    """Mark the far targets that a factor brings within ``limit`` deviations, or 32 times nearer.

    None is marked unless they then scatter as ordinary rows do, within four standard errors.
    """
    if not len(y):
        return np.zeros(len(y), bool)
    each = (y / _FACTORS[:, None] - fitted) / deviation
    residuals = np.take_along_axis(each, np.abs(each).argmin(0)[None], 0)[0]
    # About the error of a median. No model holds so well that more rows would make it smaller.
    slack = 4 * np.sqrt(0.5 * np.pi / min(len(y), REFERENCE))
    is_centred = abs(np.median(residuals)) < slack
    is_narrow = np.median(np.abs(residuals)) < ndtri(0.75) * (1 + slack)
    reach = np.maximum(limit, np.abs(y - fitted) / deviation * np.exp(-1.5 * _HALFWAY))
    return (np.abs(residuals) < reach) & (is_centred and is_narrow)
