"""Setting aside gross errors among rows that come after the fit, as in ``adapt`` or a stream.

The model has not seen these rows, so it can judge them at once. A task may also have changed, so a
far row is an error only if most of that task's rows in the same call are ordinary.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from latentmtl._fitting.far_rows import most_errors
from latentmtl._fitting.gross_errors import LEAST_LIMIT, with_no_weight
from latentmtl._model.model import VariationalModel
from latentmtl._model.record import SetAside
from latentmtl._numerics.linalg import dense
from latentmtl._rows.rows import Rows, column_extremes
from latentmtl._tables.query import Query, TaskSubset
from latentmtl._typing import Array


def without_later_errors(model: Any, rows: Rows, subset: TaskSubset) -> tuple[Any, Rows]:
    """Return the model with any errors in its record, and the rows with no weight on those."""
    if not isinstance(model, VariationalModel) or np.isinf(model.record.error_limit):
        return model, rows
    if not rows.y.size or (counts := rows.counts()).max() < 3:
        return model, rows
    query, (row, task, y) = Query.of(rows, subset), rows.observations()
    predicted = model.predict(query)
    residual = y - (predicted if rows.task is not None else predicted[row, task])
    weight = np.ones(len(y)) if rows.sample_weight is None else rows.sample_weight[row]
    feature = _far_features(model, rows, subset, residual)
    marked = (feature >= 0) | _far_targets(model, rows, subset, residual)
    marked &= (2 * np.bincount(task, weight * marked, len(counts)) < counts)[task]
    at, scaling = np.flatnonzero(marked), model.population.scaling
    # A column that has been constant until now may explain any y.
    at = at[((dense(rows.X[row[at]]) == scaling.origin) | (scaling.factor != 0)).all(1)]
    if not 0 < len(np.unique(y[at])) <= max(most_errors(len(y)), 2):
        return model, rows

    value = np.c_[dense(rows.X[row[at]]), y[at]][np.arange(len(at)), feature[at]]
    found = SetAside(subset.index[task[at]], np.full(len(at), -1), feature[at], value)
    if (earlier := model.record.set_aside) is not None:
        found = SetAside(*map(np.concatenate, zip(earlier, found, strict=True)))
    return replace(model, record=replace(model.record, set_aside=found)), with_no_weight(at, rows)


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
