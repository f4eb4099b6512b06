"""Choosing the power of ``target_transform``, and the rows on that scale."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from latentmtl._rows.rows import Rows
from latentmtl._rows.transform import BoxCox
from latentmtl._tables.source import Source
from latentmtl._typing import Array

_POWERS = (0.5, 0.0)
"""What "auto" compares with no transform."""
_CLEAR_GAIN = 2.0
"""The log-evidence by which a transform must beat y itself."""
_SMALL_SHARE, _OCTAVES = 0.05, np.arange(-1080, 1030, 0.25)
"""Zeros are shifted by half the value that this share of the positive targets are below."""


def transforms_for(source: Source, asked: Any) -> list[BoxCox]:
    """Return the transform that was asked for, or those that "auto" may choose."""
    parts = [part for _, part in source.map(lambda tasks: _sizes)]
    least, least_positive = np.min([each[0] for each in parts], axis=0)
    floor = float(least_positive / 2) if np.isfinite(least_positive) else 1.0
    if asked != "auto":
        power = 0.0 if asked == "log" else float(asked)
        return [BoxCox(power, floor=floor * bool(power))]
    if least < 0 or not np.isfinite(least_positive):
        return []
    below = np.sum([each[1] for each in parts], axis=0).cumsum()
    small = max(2 ** _OCTAVES[np.argmax(below > _SMALL_SHARE * below[-1])], least_positive)
    return [BoxCox(power, 0.0 if least else float(small / 2), floor) for power in _POWERS]


def _sizes(rows: Rows) -> tuple[Array, Array]:
    """Return the least target and the least positive one, and a histogram of the positive ones."""
    long = rows.by_observation()[0]
    is_positive = long.y > 0
    positive = long.y[is_positive]
    share = None if long.sample_weight is None else long.sample_weight[is_positive]
    counts = np.bincount(
        np.searchsorted(_OCTAVES, np.log2(positive), "right") - 1, share, len(_OCTAVES)
    )
    return np.array([long.y.min(initial=np.inf), positive.min(initial=np.inf)]), counts


def log_jacobian(source: Source, transform: BoxCox | None) -> float:
    """Return what turns the log-likelihood of these transformed targets into that of y."""
    if transform is None:
        return 0.0
    return float(sum(part for _, part in source.map(lambda tasks: partial(_log_slopes, transform))))


def _log_slopes(transform: BoxCox, rows: Rows) -> float:
    long = rows.by_observation()[0]
    slopes = transform.log_slope(long.y)
    return float(slopes.sum() if long.sample_weight is None else slopes @ long.sample_weight)


def transformed(source: Source, transform: BoxCox | None) -> Source:
    """Return the rows with their targets on that scale."""
    return source if transform is None else source.with_targets(transform.forward)


def best_transform(
    source: Source, candidates: list[BoxCox], rough_bound: Callable[[Source], float]
) -> BoxCox | None:
    """Compare the evidence for y itself, given that of a rough fit on each scale."""

    def evidence(transform: BoxCox | None) -> float:
        own = transformed(source, transform)
        return rough_bound(own) + log_jacobian(own, transform)

    if not candidates:
        return None
    root, logarithm = map(evidence, candidates)
    if logarithm > root + _CLEAR_GAIN:  # The evidence is concave in the power.
        return candidates[1]
    if not max(root, logarithm) > evidence(None) + _CLEAR_GAIN:
        return None
    return candidates[int(logarithm > root)]
