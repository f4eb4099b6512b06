"""Going on from a fitted model: ``partial_fit`` and ``warm_start``."""

import re
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from latentmtl._data.schema import Schema
from latentmtl._distributed import refuse_dask
from latentmtl._estimators import settings
from latentmtl._estimators.latent_settings import check_settings, specify
from latentmtl._estimators.transform import with_jacobian
from latentmtl._fitting.later_errors import without_later_errors
from latentmtl._fitting.refresh import refreshed
from latentmtl._fitting.streaming import taken_in
from latentmtl._formula import Formula
from latentmtl._model.fitted import FittedModel
from latentmtl._model.model import VariationalModel
from latentmtl._numerics.threads import threads
from latentmtl._selection.specification import Constraints, Specification
from latentmtl._selection.transform import log_jacobian
from latentmtl._warnings import DataWarning, warn

_OF_COLUMNS = ("coef_names_", "n_features_in_", "feature_names_in_")
_INSTEAD = "Use adapt, or fit on all the rows."
_NO_POINT_ESTIMATION = (
    "partial_fit cannot serve point estimation, which keeps no sums of the earlier rows. Use "
    "inference='variational' or adapt, or fit on all the rows."
)


def has_partial_fit(estimator: Any) -> bool:
    """Hide ``partial_fit`` under point estimation, since scikit-learn looks for it by name."""
    if settings.asks_for_points(estimator.inference):
        raise AttributeError(_NO_POINT_ESTIMATION)
    return True


def take_in(estimator: Any, X: Any, y: Any, sample_weight: Any, task: Any, classes: Any) -> None:
    """Carry out ``partial_fit``. The estimator changes only in the last step."""
    refuse_dask("partial_fit", X, y, sample_weight, task, instead=", or use adapt")
    if not estimator.__sklearn_is_fitted__():
        first = estimator._copy(_declared_classes=classes)
        first.fit(X, y, sample_weight, task=task)
        del first._declared_classes
        _check_classes(classes, first._schema)
        estimator.__dict__ = dict(vars(first))
        return
    _check_classes(classes, estimator._schema)
    schema, rows, subset = estimator._more_rows(X, y, sample_weight, task, as_new=False)
    model, rows = without_later_errors(_streamable(estimator._model), rows, subset)
    estimator._warn_of_additions(schema)
    with threads(estimator.n_jobs):
        jacobian = model.record.log_jacobian + log_jacobian(model.source(rows), schema.transform)
        model = (
            replace(model, record=replace(model.record, log_jacobian=jacobian))
            if jacobian
            else model
        )
        model = taken_in(model, rows, subset, partial(_refreshed, estimator, schema))
    # The other attributes have a row for each task, and are made when they are next read.
    kept = {k: v for k, v in vars(estimator).items() if not k.endswith("_") or k in _OF_COLUMNS}
    estimator.__dict__ = kept | {"_schema": schema, "_model": model}


def _streamable(model: FittedModel) -> VariationalModel:
    """Refuse a model that keeps no sums from which to learn the shared parameters again."""
    if not isinstance(model, VariationalModel):
        raise ValueError(_NO_POINT_ESTIMATION)
    if model.population.in_row_space:
        raise ValueError(
            f"partial_fit cannot serve wide data, and this model has few rows a task for its "
            f"{len(model.population.varying):,} weights. {_INSTEAD}"
        )
    return model.with_posterior("partial_fit")


def _check_classes(classes: Any, schema: Schema) -> None:
    """Refuse ``classes=`` that are not the model's own."""
    if classes is None or (schema.classes is not None and {*classes} == {*schema.classes}):
        return
    found = "no classes" if schema.classes is None else f"the classes {schema.classes.tolist()}"
    raise ValueError(
        f"classes={np.asarray(classes).tolist()}, but the model has {found}. The first call of "
        "partial_fit fixes them, under a likelihood for labels or ratings. Leave classes out."
    )


def _refreshed(
    estimator: Any, schema: Schema, model: VariationalModel, scale: float
) -> VariationalModel:
    """Learn the shared parameters again, and give the warnings that are new."""
    has_formula, before = isinstance(schema.columns.preprocessor, Formula), estimator._model
    if has_formula:  # It has been read, and is no transformer.
        estimator = clone(estimator).set_params(preprocessor=None)
    check_settings(estimator, prior := settings.resolve_prior(estimator.prior))
    specification = specify(estimator, schema, prior, model.likelihood)
    if has_formula:
        specification = _as_the_formula_had_it(specification, model)
    name, rng = type(estimator).__name__, settings.generator(estimator.random_state)
    if not schema.task_feature_factor.all():
        column = schema.columns.task_feature_column(int(schema.task_feature_factor.argmin()))
        warn(
            f"The task feature {column!r} was the same in every task of the "
            "first batch, so partial_fit leaves it out. Begin with a batch in which it differs.",
            DataWarning,
        )
    with settings.progress(estimator.verbose, name) as report:
        result = refreshed(model, specification, scale, rng, report)
    kind = partial(re.sub, r"[\d.,]+", "")  # A warning is not new because its figures are.
    known = set(map(kind, before.describe().warnings))
    for message in result.describe().warnings:
        if kind(message) not in known:
            warn(message, DataWarning)
    if not result.record.converged:
        warn(
            f"{name} did not converge in {len(result.record.objectives)} iterations as partial_fit "
            "learned the shared parameters again. Raise max_iter or tol.",
            ConvergenceWarning,
        )
    return cast(VariationalModel, with_jacobian(result, model.record.log_jacobian))


def _as_the_formula_had_it(specification: Specification, model: VariationalModel) -> Specification:
    """Read off a model the settings that its formula stood for."""
    population, step = model.population, model.population.predictors.copies
    has_intercept, form = population.scaling.intercept, specification.covariance_type
    may_vary, has_mean = (
        np.r_[np.zeros(int(not has_intercept), bool), each[::step]]
        for each in (population.may_vary, model.record.details.free[:, 0])
    )
    constraints = Constraints(may_vary[0], has_mean, population.scaling.origin[::step] == 0)
    is_free = has_mean[int(not has_intercept) :].all() and may_vary[0] == has_intercept
    is_free &= not (has_intercept and constraints.keeps_origin.any())
    return replace(
        specification,
        may_vary=may_vary[1:],
        fit_intercept=has_intercept,
        covariance_type=population.covariance_type if form == "auto" else form,
        constraints=None if is_free else constraints,
    )


def earlier_fit(
    estimator: Any, schema: Schema, specification: Specification
) -> VariationalModel | None:
    """Return the last fit, if this one can start from it. Otherwise warn, and say why not."""
    if "_model" not in vars(estimator):
        return None
    before, model = estimator._schema, estimator._model
    reason = "it cannot serve point estimation"
    if isinstance(model, VariationalModel) and not settings.asks_for_points(estimator.inference):
        if (changed := _changed(model, before, schema, specification)) is None:
            return model
        reason = f"{changed} changed since the last fit"
    warn(f"warm_start=True starts afresh, because {reason}. Set warm_start=False for such a fit.")
    return None


def _changed(
    earlier: VariationalModel, before: Schema, now: Schema, specification: Specification
) -> str | None:
    population, size = earlier.population, earlier.mixing.shape[1]
    is_same = {
        "the features": np.array_equal(before.columns.feature_names, now.columns.feature_names),
        "task_features": len(before.task_feature_origin) == len(now.task_feature_origin),
        "the classes": np.array_equal(np.asarray(before.classes), np.asarray(now.classes)),
        "the likelihood": type(population.likelihood) is type(specification.likelihood),
        "the effects": [repr(e.effect) for e in before.effects]
        == [repr(e.effect) for e in now.effects],
        "target_transform": before.transform == now.transform,
        "the prior": repr(population.prior) == repr(specification.prior),
        "n_components": specification.n_components in (None, size),
    }
    return next((name for name, same in is_same.items() if not same), None)
