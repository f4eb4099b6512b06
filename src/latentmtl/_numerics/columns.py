"""Passes over a dense X as the user gave it: the twins of compiled/columns.h."""

import numpy as np

from latentmtl._numerics.compiled import MAX_ORDER, twin
from latentmtl._numerics.linalg import dot
from latentmtl._numerics.threads import blocks
from latentmtl._typing import Array


def _is_narrow(X: Array) -> bool:
    return X.shape[1] <= MAX_ORDER


@twin(_is_narrow)
def deviation_sums(X: Array, share: Array | float, origin: Array, out: Array) -> None:
    """Sum each column's weighted distances from an origin, and their squares."""
    share, out[:] = np.full(len(X), share), 0.0
    for block in blocks(*X.shape):
        deviation = np.subtract(X[block].T, origin[:, None], order="C")
        out[0] += deviation @ share[block]
        out[1] += np.square(deviation, out=deviation) @ share[block]


@twin(_is_narrow)
def profile_sums(
    X: Array,
    share: Array | float,
    task: Array,
    origin: Array,
    factor: Array,
    products: Array,
    powers: Array,
    by_task: Array,
    extremes: Array,
) -> None:
    """Add to the standardised columns' weighted sums, and widen the extremes of X itself.

    ``powers`` has rows for the fourth and third powers.
    """
    share = np.full(len(X), share)
    for block in blocks(len(X), 4 * X.shape[1]):
        # With the rows on the last axis, every loop is a long one.
        columns = np.array(X[block].T, order="C")
        np.minimum(extremes[0], columns.min(1), out=extremes[0])
        np.maximum(extremes[1], columns.max(1), out=extremes[1])
        columns -= origin[:, None]
        columns *= factor[:, None]
        weighted = columns * share[block]
        products += weighted @ columns.T
        _add_by_task(by_task, task[block], weighted)
        squares = columns * columns
        powers[1] += dot(weighted, squares)
        squares *= columns
        powers[0] += dot(weighted, squares)


def _add_by_task(totals: Array, task: Array, values: Array) -> None:
    """Add values, with rows on their last axis, to their tasks' totals."""
    starts = np.flatnonzero(np.r_[True, task[1:] != task[:-1]])
    runs = np.add.reduceat(values, starts, axis=1)
    for total, own in zip(totals.T, runs, strict=True):
        np.add.at(total, task[starts], own)


@twin(_is_narrow)
def own_predictors(X: Array, task: Array, weights: Array, out: Array) -> None:
    """Apply to each row the weights of its own task, intercept first."""
    for block in blocks(len(X), weights.shape[1]):
        own = weights.take(task[block], axis=0)
        np.add(own[:, 0], dot(X[block], own[:, 1:]), out=out[block])
