"""Telling values that stand apart from a sample's tail from those that continue it."""

import numpy as np

from latentmtl._typing import Array

REFERENCE = 50
"""How many of the next largest values describe the tail, at most."""
_FEWEST = 5
_LIGHTEST_TAIL = 0.15
"""About the tail index that a normal sample shows. Tied values would show none."""


def standing_apart(sizes: Array, count: float, most: int, chance: float) -> Array:
    """Return the places of the largest sizes, if the tail of the others cannot have led to them.

    The k values below each candidate are taken for a Pareto tail, with Hill's estimate of its
    index. That is heavier than a normal's, a gamma's or a log-normal's, so real skewed data pass.
    A candidate stands apart if that tail expects fewer than ``chance`` values beyond it, allowing
    for the error in the index. ``sizes`` need only hold the largest of a sample of ``count``.
    """
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes > 0)]
    k = min(_tail_length(count), len(order) - 2)
    most = min(most, len(order) - k - 1)
    if k < _FEWEST or most < 1:
        return order[:0]
    logs = np.log(sizes[order[: most + k + 1]])
    sums, threshold = np.cumsum(logs), logs[k + 1 :]
    index = np.maximum((sums[k:-1] - sums[:most]) / k - threshold, _LIGHTEST_TAIL)
    expected = k * (1 + (logs[:most] - threshold) / (k * index)) ** -k
    return order[: np.flatnonzero(expected < chance).max(initial=-1) + 1]


def reach_of_tail(sizes: Array, count: float, chance: float) -> float:
    """Return the size from which a further value would stand apart from all of these."""
    logs = np.log(np.sort(sizes[sizes > 0])[::-1][: _tail_length(count) + 1])
    if (k := len(logs) - 1) < _FEWEST:
        return np.inf
    index = max(logs[:k].mean() - logs[k], _LIGHTEST_TAIL)
    return float(np.exp(min(logs[k] + k * index * ((k / chance) ** (1 / k) - 1), 100.0)))


def _tail_length(count: float) -> int:
    return int(np.clip(count // 5, 2 * _FEWEST, REFERENCE))


def beyond_normal(count: float) -> float:
    """Return a number of standard deviations that a normal sample of this size seldom reaches."""
    return float(np.sqrt(2 * np.log(max(count, 2.0))) + 1)
