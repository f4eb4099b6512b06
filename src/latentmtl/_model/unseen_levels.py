"""How much less is known of a row whose level was not seen in fit."""

from dataclasses import replace

import numpy as np

from latentmtl._model.fitted import FittedModel
from latentmtl._tables.query import Query, UnseenLevels
from latentmtl._typing import Array


def with_unseen_variance(model: FittedModel, query: Query) -> Query:
    """Take each unseen level for one more draw from the population of its column's levels.

    The query's X is as it was read, and has not passed through ``model.features``.
    """
    if not query.unseen or model.likelihood._has_alternatives:  # Those have no one predictor.
        return query
    by_row = np.zeros(query.X.shape[0])
    for unseen in query.unseen:
        if (count := len(unseen.known)) > 1:
            own = query.take(unseen.rows)
            centre, at_average = _moments(model, own)
            total, squares, variance = np.zeros((3, *centre.shape))
            for level in unseen.known:
                mean, own_variance = _moments(model, _at_level(own, unseen, level))
                total += mean - centre
                squares += (mean - centre) ** 2
                variance += own_variance - at_average
            # The expected sum of squares of the levels about their mean, given the rows.
            scatter = np.maximum(squares - total**2 / count + variance, 0.0)
            added = scatter / (count - 1) * (1 + 1 / count)
            by_row[unseen.rows] += added.reshape(len(added), -1).mean(1)
    return replace(query, added_variance=by_row)


def _at_level(query: Query, unseen: UnseenLevels, level: Array) -> Query:
    values = (query.subset.task_features if unseen.of_tasks else query.X).copy()
    values[:, unseen.features] = level
    if unseen.of_tasks:
        return replace(query, subset=replace(query.subset, task_features=values))
    return replace(query, X=values)


def _moments(model: FittedModel, query: Query) -> tuple[Array, Array]:
    """Return the mean and the variance of each row's linear predictor."""
    found = model.predictor(replace(query, X=model.features(query.X)))
    mean = (found.weights * found.mean).sum(0)
    return mean, (found.weights * (found.variance + (found.mean - mean) ** 2)).sum(0)
