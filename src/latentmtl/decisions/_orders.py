"""The newsvendor's problem: how much to order when too few and too many both cost."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from latentmtl._data.values import as_series, series_values
from latentmtl._distributed import refuse_dask
from latentmtl._estimators.base import check_model
from latentmtl._tables.query import Query
from latentmtl._typing import Array
from latentmtl.decisions._arguments import column_of

_NEAR = 0.02
"""Between levels this close in standard deviations, a continuous quantile is as good as linear."""


def order_quantity(
    model: Any, X: Any, *, underage: Any, overage: Any, random_state: Any = 0, task: Any = None
) -> Array:
    """Return the order for each row that has the least expected cost.

    It is the quantile of demand at the level ``underage / (underage + overage)``, or zero if that
    is negative. Under a censored likelihood it is of the demand, and not of the sales.

    Parameters
    ----------
    model : LatentMTL or BottleneckMTL
        Fitted, with demand as its target, and not by point estimation.
    X : data frame, array-like or sparse matrix of shape (n_rows, n_columns)
        The rows to order for, as for ``predict``. A frame may have further columns.
    underage : float, array-like of shape (n_rows,) or str
        The cost of a unit too few, such as the margin that is lost; or the column that holds it.
    overage : float, array-like of shape (n_rows,) or str
        The cost of a unit too many, such as that of a return; or the column that holds it.
    random_state : int, RandomState or Generator, default=0
        Taken as by the other functions here. Quantiles need no draws, so it changes nothing.
    task : array-like of shape (n_rows,) or scalar, default=None
        Task ids, for a model without a ``task_column``.

    Returns
    -------
    ndarray
        Shaped like the result of ``predict``. Under a likelihood of counts, whole numbers.

    Examples
    --------
    >>> import pandas as pd
    >>> from latentmtl import LatentMTL, decisions
    >>> X = pd.DataFrame({"outlet": ["kiosk", "station"] * 5})
    >>> model = LatentMTL(likelihood="poisson", task_column="outlet")
    >>> model = model.fit(X, [1, 20, 3, 25, 0, 14, 2, 22, 4, 19])
    >>> decisions.order_quantity(model, X[:2], underage=3, overage=1)
    array([ 3., 25.])
    """
    check_model(model, "order_quantity")
    refuse_dask("order_quantity", X, task)
    if model._schema.classes is not None:
        raise ValueError(
            "order_quantity needs a model of amounts or counts, but this one predicts labels. For "
            "the number of rows in a class, use decisions.totals."
        )
    model._uncertain("order_quantity")
    query = model._query(X, task)
    too_few = _costs(X, "underage", underage, query.shape[0])
    too_many = _costs(X, "overage", overage, query.shape[0])
    level = too_few / np.maximum(too_few + too_many, 1e-300)
    if (is_free := (level == 1) | (too_many == 0)).any():
        raise ValueError(
            f"overage holds {too_many[is_free][0]:g}, so no order would be large enough. Give a "
            "unit too many a cost above zero."
        )
    result, rows = np.zeros(query.shape), np.flatnonzero(level > 0)
    rows = rows[np.argsort(level[rows], kind="stable")]
    # Rows of nearly one level go together. Counts may need to be split further.
    bins = np.floor(ndtri(level[rows]) / _NEAR)
    for some in np.split(rows, np.flatnonzero(np.diff(bins)) + 1) if len(rows) else []:
        result[some] = _quantiles(model, query.take(some), level[some])
    return np.maximum(result, 0.0)


def _costs(X: Any, argument: str, given: Any, n_rows: int) -> Array:
    """Read a number, an array or a column's name."""
    series = as_series(given)
    values = column_of(X, argument, given)[1] if isinstance(given, str) else given
    try:
        costs = np.asarray(values if series is None else series_values(series), float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{argument} must hold numbers, but: {error}.") from error
    if costs.shape not in ((), (n_rows,)):
        raise ValueError(
            f"{argument} has the shape {costs.shape}, but X has {n_rows} rows. Give one cost for "
            "all rows, or one for each."
        )
    if (is_wrong := ~(np.isfinite(costs) & (costs >= 0))).any():
        raise ValueError(
            f"{argument} holds {costs[is_wrong][0]:g}, but a cost must be a finite number from 0 "
            "up. Give what one unit loses, as a positive number."
        )
    return np.broadcast_to(costs, n_rows)


def _quantiles(model: Any, query: Query, level: Array) -> Array:
    """Return each row's quantile at its own level. The levels rise, and are near each other."""
    ends = model._quantiles(model._model, query, np.unique(level[[0, -1]]).tolist())
    low, high = ends[..., 0], ends[..., -1]
    if level[0] == level[-1]:
        return low
    if not model._model.likelihood.is_discrete:
        z = ndtri(level)
        return low + ((z - z[0]) / max(z[-1] - z[0], 1e-300) * (high - low).T).T
    undecided = np.flatnonzero((low != high).reshape(len(level), -1).any(1))
    for half in filter(len, np.array_split(undecided, 2)):
        low[half] = _quantiles(model, query.take(half), level[half])
    return low
