"""The log-evidence that centring gains for no good reason, if a column is a lag of the target.

A task's mean of such a column holds the very values that are to be predicted. It gives the task's
level away, which looks like a gain but forecasts worse. A lag shows two signs:

1. The means of a target and of its lag differ only by the two ends of the series. So a regression
   of the one on the other leaves at most twice the variance of the mean of as many independent
   rows. A moving average of lags leaves a little more.
2. The two hold the same values, so a task whose targets happen to spread widely has a column that
   does too, beyond what the slope between them accounts for.
"""

import numpy as np
from scipy.stats import rankdata

from latentmtl._rows.scaling import reciprocal
from latentmtl._rows.task_moments import TaskMoments
from latentmtl._typing import Array

_LEFT_BY_A_LAG = 3.0
_WINDOW = 5.0
"""A moving average of so many lags has at least the target's variance within tasks over this."""
_LEAST_TIE = 0.1
"""Fisher's z of the correlation of the spreads, which must also be two standard errors."""
MOST_LEAK = 4.0
"""The most that a lagged target gains in each task."""


def leak_through_centres(moments: TaskMoments) -> float:
    """Return that gain for each task, were these columns centred."""
    has_spread, n_targets = moments.counts > 1, len(moments.products)
    if (n_tasks := np.count_nonzero(has_spread)) < 4:
        return MOST_LEAK
    counts, means = moments.counts[has_spread], moments.means[:, has_spread]
    variances = moments.squares[:, has_spread] / (counts - 1)
    squares = moments.squares.sum(1)
    explained = moments.products.sum(2) ** 2 * reciprocal(
        np.outer(squares[:n_targets], squares[n_targets:])
    )
    # The column may be a lag of an amount whose logarithm is modelled.
    is_amount = np.r_[np.zeros(n_targets, bool), (means[n_targets:] > 0).all(1)]
    explained = np.hstack([explained, explained[:, is_amount[n_targets:]]])
    variances = np.vstack([variances, variances[is_amount] / means[is_amount] ** 2])
    means = np.vstack([means, np.log(means[is_amount])])

    # Each of these has a row for each target, and a column for each column.
    correlation = _correlations(means, n_targets)
    of_target, of_column = np.split(means.var(1), [n_targets])
    within_target, within_column = np.split(variances @ counts / counts.sum(), [n_targets])
    noise = np.mean(variances[:n_targets] / counts, axis=1) + 1e-100 * (1 + of_target)
    left = (1 - correlation**2) * (of_target / noise)[:, None] * n_tasks / (n_tasks - 2)
    moves = correlation**2 * np.outer(
        of_target * reciprocal(within_target), within_column * reciprocal(of_column)
    )
    # The share of the noise that a column may hold, going by how far it moves within tasks, or by
    # how much less than the noise it leaves.
    held = np.minimum(np.maximum(_WINDOW * moves, 1 - left), 1.0)
    # The spread of two rows rests on one step, which a lag does not share.
    if moments.has_target_squares and np.median(counts) > 2:
        ranks = rankdata(_rounded(variances), axis=1)
        ties = np.arctanh(0.999 * np.array([_correlations(ranks, n_targets), explained]))
        held *= ties[0] - ties[1] > max(_LEAST_TIE, 2 / np.sqrt(n_tasks - 3))
    # Where r times the noise's variance is left, the leak gains about log(1 + held / r) / 2. This
    # is above that while r is small, and falls away faster.
    excess = np.maximum(left - _LEFT_BY_A_LAG * held, 0.0)
    return float(np.log1p(held / (excess**2 + np.exp(-MOST_LEAK))).max())


def _correlations(values: Array, n_targets: int) -> Array:
    """Return those of the first rows with the others, and zero for a constant."""
    values = values - values.mean(1, keepdims=True)
    values *= reciprocal(np.linalg.norm(values, axis=1))[:, None]
    return values[:n_targets] @ values[n_targets:].T


def _rounded(variances: Array) -> Array:
    """Let variances that differ only by rounding tie, as those of labels and counts often do."""
    return np.round(np.sqrt(variances * reciprocal(variances.mean(1))[:, None]), 6)
