"""Taking in a stream of rows: each batch as in ``adapt``, and now and then a refresh of the rest.

A likelihood's parameters cannot be read off the stored evidence, so they are learned by online EM
(Cappé and Moulines, 2009). They stay fixed between refreshes, which lets the statistics of their
M-step add up over the batches.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from latentmtl._em.row_sums import sum_statistics
from latentmtl._evidence.interface import RowFunction, RowTerms
from latentmtl._fitting.stream_dispersion import (
    dispersion_terms,
    has_dispersion,
    with_learned_dispersion,
)
from latentmtl._model.adding import Addition
from latentmtl._model.history import History
from latentmtl._model.model import VariationalModel
from latentmtl._rows.rows import Rows, column_extremes
from latentmtl._rows.scaling import reciprocal
from latentmtl._tables.query import TaskSubset
from latentmtl._typing import Array, Matrix
from latentmtl.likelihoods._deviations import for_tasks, with_deviations_relearned
from latentmtl.likelihoods._standardised import StandardisedLikelihood

_GROWTH = 1.1
"""The shared parameters are due to be learned again once the rows have grown by this factor."""


def taken_in(
    model: VariationalModel,
    rows: Rows,
    subset: TaskSubset,
    refresh: Callable[[VariationalModel, float], VariationalModel],
) -> VariationalModel:
    """Add a batch. ``refresh`` is called when it is due, with a factor for the stored evidence."""
    if model.series is not None:  # It keeps its rows, from which everything is learned again.
        model = model.adapt(rows, subset)
        is_due = model.store.n_rows >= _GROWTH * cast(History, model.history).n_fitted
        return refresh(model, 1.0) if is_due else model
    source, measured = model.source(rows), model.population.predictors.measured(rows)
    model = _with_new_columns(model, measured.X)
    addition = model.added(source, subset)
    history = cast(History, model.history).including(measured)
    model = model.with_added(addition, source)
    has_parameters = len(model.likelihood.parameters_) > 0
    if has_parameters or has_dispersion(model):
        terms: RowFunction = partial(dispersion_terms, model.population)
        if has_parameters:
            terms = _standardised(model, addition).learning_terms
        sums = np.append(_summed(addition, terms), source.counts.sum())
        earlier = history.parameter_sums if len(history.parameter_sums) else 0.0
        history = replace(history, parameter_sums=earlier + sums)
    model = replace(model, history=history)
    if model.store.n_rows < _GROWTH * history.n_fitted:
        return model
    if has_dispersion(model) and history.parameter_sums[-1]:
        step = _step(history.parameter_sums[-1] / model.store.n_rows)
        updated = with_learned_dispersion(model, history.parameter_sums, step)
        return refresh(updated, model.population.dispersion / updated.population.dispersion)
    if not has_parameters:
        return refresh(model, 1.0)
    updated = _with_learned_parameters(model, history.parameter_sums)
    # The earlier rows' quadratics were made under the old parameters. This batch shows how much
    # more or less a row says under the new ones.
    before, after = (
        _summed(addition, partial(_curvature, _standardised(m, addition))) for m in (model, updated)
    )
    return refresh(updated, float(after[0] / before[0]))


def _standardised(model: VariationalModel, addition: Addition) -> StandardisedLikelihood:
    likelihood = for_tasks(model.likelihood, addition.before.subset.index)
    return StandardisedLikelihood(likelihood, model.population.scaling.y_scale)


def _summed(addition: Addition, function: RowFunction) -> Array:
    """Sum a function's statistics over the batch, under the posteriors that have seen it."""
    return sum_statistics(addition.table, function, addition.last.posteriors()).sum(1)


def _curvature(likelihood: StandardisedLikelihood, *rows: Any) -> RowTerms:
    terms = likelihood.expectation(*rows)
    return terms._replace(statistics=[terms.curvature])


def _step(share: float) -> float:
    """Return the weight of the last ``share`` of the rows.

    The early rows were judged by poor parameters, so the last share q of the rows gets the share
    ``1 - (1 - q)**a`` of the weight. If an EM step covers the fraction f of the way, the first
    batch's error fades as ``rows**(-a f)``. With a = 3 that outruns the sampling error wherever
    f is above a sixth.
    """
    return 1 - (1 - share) ** 3


def _with_learned_parameters(model: VariationalModel, sums: Array) -> VariationalModel:
    """Move the parameters towards the M-step that the rows since the last refresh call for."""
    likelihood, share = model.likelihood, sums[-1] / model.store.n_rows
    change = likelihood.update_parameters(sums[:-1] / share) - likelihood.parameters_
    likelihood = likelihood.with_parameters(likelihood.parameters_ + _step(share) * change)
    likelihood = with_deviations_relearned(model.likelihood, likelihood)
    if likelihood._part_covariance is not None:
        likelihood._part_covariance = (1 - share) * likelihood._part_covariance
    return replace(model, population=replace(model.population, likelihood=likelihood))


def _with_new_columns(model: VariationalModel, X: Matrix) -> VariationalModel:
    """Give a scale to any column that was constant until now, and so had dropped out.

    All earlier rows lay at its origin, so their evidence holds in any scale. A refresh is then due.
    """
    population, scaling = model.population, model.population.scaling
    if scaling.factor.all() or not X.shape[0]:
        return model
    extremes = np.repeat(column_extremes(X), population.predictors.copies, axis=1)
    reach = np.abs(extremes - scaling.origin).max(0)
    has_moved = (scaling.factor == 0) & (reach > 1e-12 * np.abs(scaling.origin))
    if not has_moved.any():
        return model
    scaling = replace(scaling, factor=np.where(has_moved, reciprocal(reach), scaling.factor))
    history = replace(cast(History, model.history), n_fitted=0.0)
    return replace(model, population=replace(population, scaling=scaling), history=history)
