"""Targets that were entered in other units, such as cents among dollars or grams among kilograms.

They can be too many for single slips, and need not stand apart one by one. What gives them away is
that a power of ten takes them all back to their predictions. Ten itself does not count, since real
peaks reach it.
"""

from functools import partial

import numpy as np
from scipy.special import ndtri

from latentmtl._fitting.far_rows import most_apart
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
    sums = np.zeros((2, len(source.counts)))
    for tasks, part in source.map(lambda tasks: _log_sums):
        sums[:, tasks] += part
    found = [own for _, own in source.map(lambda tasks: partial(_far_above, sums[:, tasks]))]
    logs = np.concatenate([own for _, own in found])
    excess = np.sum(logs > 1.5 * _HALFWAY) - 0.5 * len(logs)
    is_mode = excess >= np.sqrt(len(logs)) and 0 < len(logs) <= most_apart(sums[0].sum())
    return {part: places for part, (places, _) in enumerate(found)} if is_mode else {}


def _logs(rows: Rows) -> tuple[Array, Array, Array]:
    """Return each observation's task, whether it has a logarithm, and that of its size."""
    _, task, y = rows.observations()
    return task, y != 0, np.log(np.where(y != 0, np.abs(y), 1.0))


def _log_sums(rows: Rows) -> Array:
    task, *values = _logs(rows)
    return np.array([np.bincount(task, each, rows.n_tasks) for each in values])


def _far_above(sums: Array, rows: Rows) -> tuple[Array, Array]:
    """Return those places, and the logarithms of the ratios to the others' geometric mean."""
    task, has_log, logs = _logs(rows)
    n_others = sums[0, task] - 1
    logs = logs - (sums[1, task] - logs) / np.maximum(n_others, 1)
    places = np.flatnonzero(has_log & (n_others > 0) & (logs > _HALFWAY))
    return places, logs[places]


def restored_by_units(y: Array, fitted: Array, deviation: Array, limit: float) -> Array:
    """Mark the far targets that a factor brings within ``limit`` deviations of their predictions.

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
    return (np.abs(residuals) < limit) & (is_centred and is_narrow)
