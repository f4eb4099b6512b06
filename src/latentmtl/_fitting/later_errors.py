"""Setting aside gross errors among rows that come after the fit, as in ``adapt`` or a stream.

The model has not seen these rows, so it can judge them at once. A task may also have changed, so a
far row is an error only if most of that task's rows in the same call are ordinary.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from latentmtl._fitting.far_rows import most_errors, with_no_weight
from latentmtl._fitting.gross_errors import LEAST_LIMIT
from latentmtl._model.model import VariationalModel
from latentmtl._model.record import SetAside
from latentmtl._numerics.linalg import dense
from latentmtl._rows.rows import Rows, column_extremes
from latentmtl._tables.query import Query, TaskSubset
from latentmtl._tables.source import Source
from latentmtl._typing import Array


class _Suspects(NamedTuple):
    """Observations that lie far from their predictions."""

    place: Array
    task: Array
    weight: Array
    y: Array
    feature: Array  # as in ``SetAside``
    value: Array
    is_judged: Array  # False where a column that has been constant until now may explain any y


def without_later_errors(model: Any, rows: Rows, subset: TaskSubset) -> tuple[Any, Rows]:
    """Return the model with any errors in its record, and the rows with no weight on those."""
    if not rows.y.size or not _can_judge(model, counts := rows.counts()):
        return model, rows
    n_rows, found = _suspects(model, subset, rows)
    model, are_errors = _judged(model, subset, found, counts, n_rows)
    return model, with_no_weight(found.place[are_errors], rows) if are_errors.any() else rows


def without_errors_in_parts(model: Any, source: Source, subset: TaskSubset) -> tuple[Any, Source]:
    """Do the same for rows in parts, across which a task may be spread."""
    if not _can_judge(model, source.counts):
        return model, source
    parts = list(source.map(lambda tasks: partial(_suspects, model, subset.take(tasks))))
    each = [own._replace(task=tasks[own.task]) for tasks, (_, own) in parts]
    found = _Suspects(*map(np.concatenate, zip(*each, strict=True)))
    n_rows = sum(count for _, (count, _) in parts)
    model, are_errors = _judged(model, subset, found, source.counts, n_rows)
    if not are_errors.any():
        return model, source
    owner = np.repeat(np.arange(len(each)), [len(own.place) for own in each])
    return model, source.changed_by_part(
        lambda part, tasks: partial(with_no_weight, found.place[are_errors & (owner == part)])
    )


def _can_judge(model: Any, counts: Array) -> bool:
    is_protected = isinstance(model, VariationalModel) and np.isfinite(model.record.error_limit)
    return bool(is_protected and counts.max() >= 3)


def _suspects(model: VariationalModel, subset: TaskSubset, rows: Rows) -> tuple[int, _Suspects]:
    """Return the number of observations, and the far ones."""
    query, (row, task, y) = Query.of(rows, subset), rows.observations()
    predicted = model.predict(query)
    residual = y - (predicted if rows.task is not None else predicted[row, task])
    feature = _far_features(model, rows, subset, residual)
    at = np.flatnonzero((feature >= 0) | _far_targets(model, rows, subset, residual))
    weight = np.ones(len(at)) if rows.sample_weight is None else rows.sample_weight[row[at]]
    X, scaling = dense(rows.X[row[at]]), model.population.scaling
    value = np.c_[X, y[at]][np.arange(len(at)), feature[at]]
    is_judged = ((scaling.origin == X) | (scaling.factor != 0)).all(1)
    return len(y), _Suspects(at, task[at], weight, y[at], feature[at], value, is_judged)


def _judged(
    model: VariationalModel, subset: TaskSubset, found: _Suspects, counts: Array, n_rows: int
) -> tuple[VariationalModel, Array]:
    """Return the model with the errors in its record, and which of the suspects those are."""
    are_few = 2 * np.bincount(found.task, found.weight, len(counts)) < counts
    at = are_few[found.task] & found.is_judged
    if not 0 < len(np.unique(found.y[at])) <= max(most_errors(n_rows), 2):
        return model, np.zeros(len(at), bool)
    task = subset.index[found.task[at]]
    errors = SetAside(task, np.full(len(task), -1), found.feature[at], found.value[at])
    if (earlier := model.record.set_aside) is not None:
        errors = SetAside(*map(np.concatenate, zip(earlier, errors, strict=True)))
    return replace(model, record=replace(model.record, set_aside=errors)), at


def _far_targets(model: VariationalModel, rows: Rows, subset: TaskSubset, residual: Array) -> Array:
    """Mark the observations that lie more deviations from their prediction than the limit."""
    (row, task, _), limit = rows.observations(), model.record.error_limit
    noise = model.posteriors(subset).noise[0, task] * model.population.scaling.y_scale**2
    if not rows.columns and (residual**2 <= limit**2 * noise).all():  # No variance need be found.
        return np.zeros(len(row), bool)
    variance = model.evaluate(
        Query.of(rows, subset), lambda likelihood, found: likelihood.predictive_moments(found)[1]
    )
    return residual**2 > limit**2 * (variance if rows.task is not None else variance[row, task])


def _far_features(
    model: VariationalModel, rows: Rows, subset: TaskSubset, residual: Array
) -> Array:
    """Return for each observation a feature whose far value y does not bear out, or -1."""
    scaling, (row, task, _) = model.population.scaling, rows.observations()
    reach = np.abs(np.array(column_extremes(rows.X)) - scaling.origin).max(0) * scaling.factor
    result = np.full(len(row), -1)
    for j in np.flatnonzero(reach > LEAST_LIMIT):
        gap = dense(rows.X[:, [j]])[row, 0] - scaling.origin[j]
        effect = model.mean_weights(subset)[task, 1 + j] * gap
        is_far = np.abs(gap) * scaling.factor[j] > LEAST_LIMIT
        result[is_far & (np.abs(residual + effect) < np.abs(residual))] = j
    return result
