"""Showing a likelihood the training rows as a whole, before the fit."""

from functools import partial

import numpy as np

from latentmtl._rows.rows import Rows
from latentmtl._tables.linear_parts import with_parts
from latentmtl._tables.source import Source
from latentmtl._typing import Array
from latentmtl.likelihoods import Likelihood, TrainingSummary
from latentmtl.likelihoods._optional import is_summarised, part_requests_of

_MOST_SENT = 4096
"""A partition with more distinct values sends this many of its quantiles."""


def prepare(
    likelihood: Likelihood,
    source: Source,
    has_mean_intercept: bool,
    names: dict[str, list[str]] | None = None,
) -> Likelihood:
    """Return the likelihood to fit. Only one that asks for it costs a pass over the rows.

    ``names`` are those of the slopes in each of its linear parts, for a fit that will be reported.
    """
    likelihood = with_parts(likelihood, source, names or {})
    if not is_summarised(likelihood):
        return likelihood
    most = _MOST_SENT if source.rows is None else np.inf
    parts = [part for _, part in source.map(lambda tasks: partial(_summarise, likelihood, most))]
    values, totals = parts[0] if len(parts) == 1 else _tally(*np.hstack(parts))
    return likelihood.prepared(TrainingSummary(values, totals / totals.sum(), has_mean_intercept))


def wants_summary(likelihood: Likelihood) -> bool:
    """Say whether the likelihood must see all rows before it can be used."""
    return bool(part_requests_of(likelihood)) or is_summarised(likelihood)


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
