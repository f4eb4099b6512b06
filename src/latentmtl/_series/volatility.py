"""How large the next errors will be, going by the last ones."""

from typing import Any

import numpy as np

from latentmtl._series.panel import Panel
from latentmtl._typing import Array

_DISCOUNT, _PRIOR_ROWS = 0.85, 5.0
"""What an error counts for one step later, and how many errors the long-run variance is worth."""
_LARGEST_SQUARE, _QUICKEST_DISCOUNT = 9.0, 0.5

SCALES, SCALE_SHARES = np.array([0.55, 1.2, 3.4]), np.array([0.4, 0.5, 0.1])
"""The variance ahead is not known. These factors on it give errors the tails of Student's t with
about 8 degrees of freedom, which is what the discounted errors and the prior are worth."""


def volatilities(panel: Panel, errors: Array) -> Array:
    """Return a factor on the variances of each task, and then on those of a new task.

    ``errors`` are the rows' squared one-step errors, standardised. A task's recent ones are pooled
    with those of all tasks, which count less than their number because they come together. Still
    they are many, so their very last ones show how volatility has changed for all.
    """
    errors, root = np.minimum(errors, _LARGEST_SQUARE), np.sqrt(panel.rows.n_tasks)
    common = recent_mean(panel.time, errors, 1 / root)
    latest = recent_mean(panel.time, errors, 1 / root, max(_DISCOUNT**root, _QUICKEST_DISCOUNT))
    weights = _DISCOUNT ** (panel.last_times[panel.task] - panel.time)
    own = _PRIOR_ROWS + panel.by_task(weights * errors) / common
    return latest * np.append(own / (_PRIOR_ROWS + panel.by_task(weights)), 1.0)


def optimism(freedom: Any, n_rows: Any) -> Array:
    """Return how much larger new errors are expected to be, if so many variances were fitted."""
    return 1 + np.asarray(freedom) / np.maximum(n_rows, 1)


def recent_mean(
    time: Array, errors: Array, worth: float = 1.0, discount: float = _DISCOUNT
) -> float:
    """Return that factor for one stream of errors, each of which is worth so many rows."""
    weights = worth * discount ** (time.max() - time)
    total = _PRIOR_ROWS + weights @ np.minimum(errors, _LARGEST_SQUARE)
    return float(total / (_PRIOR_ROWS + weights.sum()))
