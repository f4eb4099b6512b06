"""Learning a softmax model's shared parameters again, from the evidence that it keeps."""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np

from latentmtl._evidence.rows import Rows, column_extremes
from latentmtl._evidence.scaling import reciprocal
from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._model.specification import Specification
from latentmtl._softmax.fit import for_choices, for_classes
from latentmtl._softmax.models import ChoiceModel, SoftmaxModel
from latentmtl._softmax.sources import ChoiceSource
from latentmtl._variational.building import build_model
from latentmtl._variational.cost import Plan
from latentmtl._variational.search import Search
from latentmtl._variational.setup import Setup
from latentmtl._variational.stored_rows import Settled, _StoredTable
from latentmtl.likelihoods import ChoiceLikelihood, Likelihood


def with_woken_columns(model: SoftmaxModel, rows: Rows) -> SoftmaxModel:
    """Give a scale to any column that had dropped out, if it moves in these rows.

    All earlier rows lay at its origin, so their evidence holds in any scale.
    """
    scaling, likelihood = model.population.scaling, model.likelihood
    if isinstance(model, ChoiceModel):
        rows = ChoiceSource(rows, cast(ChoiceLikelihood, likelihood)).rows
    if scaling.factor.all() or not len(rows.y):
        return model
    extremes = np.repeat(column_extremes(rows.X), model.n_predictors, axis=1)
    reach = np.abs(extremes - scaling.origin).max(0)
    has_woken = (scaling.factor == 0) & (reach > 1e-12 * np.abs(scaling.origin))
    if not has_woken.any():
        return model
    scaling = replace(scaling, factor=np.where(has_woken, reciprocal(reach), scaling.factor))
    population = replace(model.population, scaling=scaling, feature_spread=None)
    return replace(model, population=population)


def relearned(
    model: SoftmaxModel,
    specification: Specification,
    rng: np.random.Generator,
    report: Callable[[float], None],
) -> SoftmaxModel:
    """Search again in the first fit's units, with each situation held at its quadratic."""
    old, statistics = model.population, model.states.statistics
    if isinstance(model, ChoiceModel):
        specification = for_choices(specification, is_logistic=False)
    else:
        specification = for_classes(specification, model.n_predictors)
    specification = replace(specification, likelihood=cast(Likelihood, Settled(old.likelihood)))
    (evidence,), plan = statistics.evidence, Plan(old.covariance_type, False, False, 0.0, 0.0)
    table = _StoredTable(statistics.counts, old.scaling, cast(WeightEvidence, evidence))
    setup = Setup.of(table, specification, plan, model.select(np.arange(model.n_tasks)))
    setup = replace(setup, feature_spread=old.feature_spread)
    search = Search(setup.problem, specification, float(table.counts.sum()), rng, report)
    new = build_model(search.run(), setup)
    return replace(model, population=new.population, states=new.states, record=new.record)
