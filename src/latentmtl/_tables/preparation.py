"""Showing a likelihood the training rows as a whole, before the fit."""

from functools import partial

import numpy as np

from latentmtl._rows.rows import Rows
from latentmtl._tables.source import Source
from latentmtl._typing import Array
from latentmtl.likelihoods import Likelihood, TrainingSummary

_MOST_SENT = 4096
"""A partition with more distinct values sends this many of its quantiles."""


def prepare(likelihood: Likelihood, source: Source, has_mean_intercept: bool) -> Likelihood:
    """Return the likelihood to fit. Only one that asks for it costs a pass over the rows."""
    if not wants_summary(likelihood):
        return likelihood
    most = _MOST_SENT if source.rows is None else np.inf
    parts = [part for _, part in source.map(lambda tasks: partial(_summarise, likelihood, most))]
    values, totals = parts[0] if len(parts) == 1 else _tally(*np.hstack(parts))
    return likelihood.prepared(TrainingSummary(values, totals / totals.sum(), has_mean_intercept))


def wants_summary(likelihood: Likelihood) -> bool:
    """Ask the likelihood, about no rows."""
    columns = dict.fromkeys(likelihood.column_names(has_targets=True), np.zeros(0))
    return likelihood.with_columns(columns).summarised(np.zeros(0), None) is not None


def _summarise(likelihood: Likelihood, most: float, rows: Rows) -> Array:
    long = rows.by_observation()[0] if rows.task is None else rows
    each = likelihood.with_columns(long.columns).summarised(long.y, long.offset)
    values, totals = _tally(np.asarray(each), long.sample_weight)
    if len(values) <= most:
        return np.array([values, totals])
    step = totals.sum() / most
    places = np.searchsorted(np.cumsum(totals), step * (np.arange(most) + 0.5))
    return np.array([values[places], np.full(len(places), step)])


def _tally(values: Array, sample_weight: Array | None) -> tuple[Array, Array]:
    """Return the distinct values, rising, and the total sample weight of each."""
    if sample_weight is None:
        return np.unique(values, return_counts=True)
    distinct, place = np.unique(values, return_inverse=True)
    return distinct, np.bincount(place, sample_weight)
