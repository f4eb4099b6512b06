"""Sums of future targets, with intervals."""

from typing import Any

import numpy as np

from latentmtl._distributed import refuse_dask
from latentmtl._estimators.base import check_model
from latentmtl._estimators.settings import generator
from latentmtl._report.frames import frame_like_input
from latentmtl._tables.query import Query
from latentmtl._typing import Array
from latentmtl.decisions._arguments import Groups, interval_levels
from latentmtl.decisions._sums import GroupSums


def totals(
    model: Any,
    X: Any,
    by: Any = None,
    *,
    coverage: float = 0.9,
    n_samples: int = 1000,
    random_state: Any = 0,
    task: Any = None,
) -> Any:
    """Forecast the sum of y over the rows of X, or over each group of them.

    The errors of rows do not cancel where they share a task, a group, a time or the population's
    mean. The intervals come from joint draws, which allow for that. They are made in blocks, so
    memory does not grow with the rows times the draws.

    Parameters
    ----------
    model : LatentMTL or BottleneckMTL
        Fitted, and not by point estimation.
    X : data frame, array-like or sparse matrix of shape (n_rows, n_columns)
        The rows to add up, as for ``predict``. A frame may have further columns.
    by : str, int or list of them, default=None
        Columns of X, which need not be features. "task" also stands for the ids in ``task``, or
        for the columns of a 2-D y. By default there is one total.
    coverage : float, default=0.9
        The probability that a total lies from ``lower`` to ``upper``.
    n_samples : int, default=1000
        The number of draws.
    random_state : int, RandomState or Generator, default=0
        Seeds the draws.
    task : array-like of shape (n_rows,) or scalar, default=None
        Task ids, for a model without a ``task_column``.

    Returns
    -------
    data frame
        The columns in ``by``, then ``mean``, ``lower`` and ``upper``. The mean is the sum of the
        predictions. A classifier counts the rows of the second class or, with three classes or
        more, those of each ``class``.

    Examples
    --------
    >>> from latentmtl import LatentMTL, decisions
    >>> from latentmtl.datasets import make_tasks
    >>> data = make_tasks(n_tasks=30, random_state=0)
    >>> model = LatentMTL(0, task_column="task").fit(data.data, data.target)
    >>> decisions.totals(model, data.data, by="task").columns.tolist()
    ['task', 'mean', 'lower', 'upper']
    """
    check_model(model, "totals")
    refuse_dask("totals", X, task)
    levels, query = interval_levels(coverage, n_samples), model._query(X, task)
    groups = Groups.of(model, X, by, task, query.shape)
    mean, (lower, upper) = summed(model, query, groups.codes, levels, n_samples, random_state)
    figures = {"mean": mean, "lower": lower, "upper": upper}
    return frame_like_input(model._fit_report(), groups.table(model._schema.classes, figures))


def summed(
    model: Any, query: Query, group: Array, levels: Any, n_samples: int, random_state: Any
) -> tuple[Array, Array]:
    """Return the mean of each group's total, and a row of its quantiles for each level."""
    posterior, rng = model._posterior("totals").with_error_of_the_mean(), generator(random_state)
    sums = GroupSums(model, query, group, np.ones(query.shape))
    is_whole = posterior.likelihood.is_discrete or posterior.likelihood.is_classifier
    method: Any = "inverted_cdf" if is_whole else "median_unbiased"
    quantiles = [
        np.quantile(draws, levels, axis=1, method=method, overwrite_input=True)
        for draws in sums.draws(posterior, n_samples, True, rng)
    ]
    return sums.means(), np.hstack(quantiles)
