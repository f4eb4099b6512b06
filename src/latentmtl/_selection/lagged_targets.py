"""The log-evidence that centring gains for no good reason, if a column is a lag of the target.

A task's mean of such a column holds the very values that are to be predicted. It gives the task's
level away, which looks like a gain but forecasts worse. The means of a target and of its lag differ
only by the two ends of the series. So the sign of a lag is that it leaves the tasks' mean targets
with no more variance than twice that of the mean of as many independent rows.
"""

import numpy as np

from latentmtl._rows.scaling import reciprocal
from latentmtl._tables.source import Source
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood

_LEFT_BY_A_LAG = 2.0
_MOST_LEAK = 3.0
"""The most that a lagged target gains in each task."""


def leak_through_centres(source: Source, likelihood: Likelihood, centres: Array) -> float:
    """Return that gain for each task. ``centres`` has the tasks' means of the columns, (K, C)."""
    has_spread = source.counts > 1
    if np.count_nonzero(has_spread) < 3:
        return _MOST_LEAK
    centres = centres[has_spread] - centres[has_spread].mean(0)
    ratios = []
    for means, variances in source.targets_by_task(likelihood)[..., has_spread]:
        noise, means = np.mean(variances / (source.counts[has_spread] - 1)), means - means.mean()
        left = means @ means - (means @ centres) ** 2 * reciprocal((centres**2).sum(0))
        ratios.append(left.min() / (len(means) - 2) / (noise + 1e-300))
    # Where levels keep r times the noise's variance, the leak gains about log(1 + 1 / r) / 2. This
    # is above that where r < 1, and falls away faster.
    excess = min(max(min(ratios) - _LEFT_BY_A_LAG, 0.0), 1e100)
    return float(np.log1p(1 / (excess**2 + np.exp(-_MOST_LEAK))))
