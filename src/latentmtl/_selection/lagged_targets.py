"""The log-evidence that centring gains for no good reason, if a column is a lag of the target.

A task's mean of such a column holds the very values that are to be predicted. It gives the task's
level away, which looks like a gain but forecasts worse. The sign of that is in the regression of
the tasks' mean targets on their means of the column. The means of a target and of its lag differ
only by the two ends of the series, so what is left has at most twice the variance of the mean of
as many independent rows. A moving average of lags leaves a little more.
"""

import numpy as np

from latentmtl._rows.profile import ColumnProfile
from latentmtl._rows.scaling import reciprocal
from latentmtl._tables.source import Source
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood

_LEFT_BY_A_LAG = 3.0
_WINDOW = 5.0
"""A moving average of so many lags has at least the target's variance within tasks over this."""
_MOST_LEAK = 4.0
"""The most that a lagged target gains in each task."""


def leak_through_centres(
    source: Source, likelihood: Likelihood, profile: ColumnProfile, features: Array
) -> float:
    """Return that gain for each task, were these features centred."""
    has_spread = source.counts > 1
    if np.count_nonzero(has_spread) < 3:
        return _MOST_LEAK
    counts, centres = source.counts[has_spread], profile.task_means[np.ix_(has_spread, features)]
    centres, leaks = centres - centres.mean(0), []
    for means, variances in source.targets_by_task(likelihood)[..., has_spread]:
        means, variances = means - means.mean(), variances + 1e-100
        slopes = means @ centres * reciprocal((centres**2).sum(0))
        left = ((means[:, None] - slopes * centres) ** 2).sum(0) / (len(means) - 2)
        left /= np.mean(variances / (counts - 1))
        # The share of the noise that a column may hold, going by how far it moves within tasks, or
        # by how much less than the noise it leaves.
        moves = slopes**2 * profile.within_share[features] / np.average(variances, weights=counts)
        held = np.minimum(np.maximum(_WINDOW * moves, 1 - left), 1.0)
        # Where r times the noise's variance is left, the leak gains about log(1 + held / r) / 2.
        # This is above that while r is small, and falls away faster.
        excess = np.maximum(left - _LEFT_BY_A_LAG * held, 0.0)
        leaks.append(np.log1p(held / (excess**2 + np.exp(-_MOST_LEAK))).max())
    return float(max(leaks))
