"""How much each attribute can move a respondent's utility."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from latentmtl._typing import Array
from latentmtl.choice._respondents import Respondents


def importances(
    model: Any,
    X: Any,
    *,
    coverage: float = 0.9,
    tasks: Any = None,
    attributes: Mapping[str, Any] | None = None,
    n_samples: int = 1000,
    random_state: Any = 0,
) -> Any:
    """Return each attribute's share of the range of utility, averaged over the respondents.

    For one respondent, an attribute's range is the gap in utility between the best and the worst
    of its values in X. The ranges are divided by their sum. So an attribute on which people
    disagree is important, even if they like no value better on average.

    Parameters
    ----------
    model : LatentMTL
        Fitted with a :class:`~latentmtl.likelihoods.ChoiceLikelihood`.
    X : data frame or array-like
        Alternatives that span the values of interest, such as those of the survey. Leave out the
        rows for "none", whose zeros are no product's price.
    coverage : float, default=0.9
        The probability that the interval holds the average.
    tasks : array-like, default=None
        Some of ``tasks_``; by default all.
    attributes : dict, default=None
        Takes an attribute's name to the features that make it up, such as indicators of your own
        making, or a price and its square. The levels of a text or categorical column are found
        without it.
    n_samples : int, default=1000
        The number of draws from the posterior.
    random_state : int, RandomState or Generator, default=0
        Seeds the draws.

    Returns
    -------
    data frame
        ``attribute``, ``importance``, ``lower`` and ``upper``. The importances sum to one.
    """
    respondents = Respondents.of(model, tasks, "importances")
    features = respondents.read(X, "X")[0]
    groups = respondents.attributes(attributes, with_gaps=True)
    values = [(own, _extreme_rows(features[:, own])) for own in groups.values()]
    if all(len(rows) == 1 for _, rows in values):
        raise ValueError("No attribute varies in X, so none has a range. Give several products.")

    def importance(weights: Array) -> Array:
        ranges = np.array([np.ptp(weights[..., own] @ rows.T, axis=-1) for own, rows in values])
        return (ranges / ranges.sum(0)).mean(-1).T

    width = 2 * len(values) + max(len(rows) for _, rows in values)
    mean, lower, upper = respondents.summarise(importance, width, coverage, n_samples, random_state)
    names = np.array(list(groups), object)
    return respondents.frame(
        {"attribute": names, "importance": mean, "lower": lower, "upper": upper}
    )


def _extreme_rows(columns: Array) -> Array:
    """Return distinct rows, among which are the best and the worst under any weights."""
    if columns.shape[1] == 1:
        columns = np.array([columns.min(0), columns.max(0)])
    return np.unique(columns, axis=0)
