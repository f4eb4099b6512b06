"""Going on from a fitted model: ``partial_fit`` and ``warm_start``."""

from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from latentmtl._data.schema import Schema
from latentmtl._distributed import refuse_dask
from latentmtl._estimators import settings
from latentmtl._estimators.latent_settings import check_settings, specify
from latentmtl._formula import Formula
from latentmtl._model.fitted import FittedModel
from latentmtl._model.specification import Specification
from latentmtl._numerics.threads import threads
from latentmtl._variational.model import VariationalModel
from latentmtl._variational.refresh import refreshed
from latentmtl._variational.streaming import StreamedModel
from latentmtl._warnings import DataWarning, warn

_OF_COLUMNS = ("coef_names_", "n_features_in_", "feature_names_in_")
_INSTEAD = "Use adapt, or fit on all the rows."


def has_partial_fit(estimator: Any) -> bool:
    """Hide ``partial_fit`` under settings that it cannot serve."""
    if estimator.effects is not None and estimator.effects not in ([], ()):
        raise AttributeError(f"partial_fit cannot serve effects={estimator.effects!r}. {_INSTEAD}")
    if estimator.inference not in ("auto", "variational"):
        raise AttributeError(f"partial_fit cannot serve point estimation. {_INSTEAD}")
    if isinstance(estimator.preprocessor, Formula):
        raise AttributeError(f"partial_fit cannot serve a formula. {_INSTEAD}")
    return True


def take_in(estimator: Any, X: Any, y: Any, sample_weight: Any, task: Any, classes: Any) -> None:
    """Carry out ``partial_fit``. The estimator changes only in the last step."""
    refuse_dask("partial_fit", X, y, sample_weight, task, instead=", or use adapt")
    if not estimator.__sklearn_is_fitted__():
        first = object.__new__(type(estimator))
        first.__dict__ = vars(estimator) | {"_declared_classes": classes}
        first.fit(X, y, sample_weight, task=task)
        del first._declared_classes
        _check_classes(classes, first._schema)
        estimator.__dict__ = dict(vars(first))
        return
    _check_classes(classes, estimator._schema)
    schema, rows, subset = estimator._more_rows(X, y, sample_weight, task, as_new=False)
    model = _as_stream(schema, estimator._model)
    estimator._warn_of_additions(schema)
    with threads(estimator.n_jobs):
        model = model.including(rows, subset)
    if model.is_due:
        check_settings(estimator, prior := settings.resolve_prior(estimator.prior))
        specification = specify(estimator, schema, prior, model.likelihood)
        model = _learn_again(estimator, schema, model, specification)
    # The other attributes have a row for each task, and are made when they are next read.
    kept = {k: v for k, v in vars(estimator).items() if not k.endswith("_") or k in _OF_COLUMNS}
    estimator.__dict__ = kept | {"_schema": schema, "_model": model}


def _obstacle(schema: Schema, model: FittedModel) -> str | None:
    """Name what a model has beyond each task's evidence about its weights, if anything."""
    if grouped := list(schema.columns.grouped):
        return f"column {grouped[0]!r}, whose many levels make it a Group effect"
    if schema.effects:
        return "effects"
    if type(model) in (VariationalModel, StreamedModel):
        return None
    if isinstance(model, VariationalModel):
        return f"a softmax over several classes or alternatives ({model.likelihood!r})"
    return "point estimation"


def _as_stream(schema: Schema, model: Any) -> StreamedModel:
    """Return a fitted model in the form that takes in rows, or refuse it."""
    if (obstacle := _obstacle(schema, model)) is not None:
        raise ValueError(f"partial_fit cannot serve {obstacle}. {_INSTEAD}")
    if isinstance(model, StreamedModel):
        return model
    if model.population.in_row_space:
        raise ValueError(
            f"partial_fit cannot serve wide data, and this model has few rows a task for its "
            f"{len(model.population.varying):,} weights. {_INSTEAD}"
        )
    return StreamedModel.of(model)


def _check_classes(classes: Any, schema: Schema) -> None:
    """Refuse ``classes=`` that are not the model's own."""
    if classes is None or (schema.classes is not None and {*classes} == {*schema.classes}):
        return
    found = "no classes" if schema.classes is None else f"the classes {schema.classes.tolist()}"
    raise ValueError(
        f"classes={np.asarray(classes).tolist()}, but the model has {found}. The first call of "
        "partial_fit fixes them, under a likelihood for labels or ratings. Leave classes out."
    )


def _learn_again(
    estimator: Any, schema: Schema, model: StreamedModel, specification: Specification
) -> StreamedModel:
    """Refresh the shared parameters, and give the warnings that are new."""
    name, rng = type(estimator).__name__, settings.generator(estimator.random_state)
    if not schema.task_feature_factor.all():
        column = schema.columns.task_feature_column(int(schema.task_feature_factor.argmin()))
        warn(
            f"The task feature {column!r} was the same in every task of the "
            "first batch, so partial_fit leaves it out. Begin with a batch in which it differs.",
            DataWarning,
        )
    with threads(estimator.n_jobs), settings.progress(estimator.verbose, name) as report:
        result = refreshed(model.merged, specification, rng, report)
    for message in set(result.describe().warnings) - set(model.describe().warnings):
        warn(message, DataWarning)
    if not result.record.converged:
        warn(
            f"{name} did not converge in {len(result.record.objectives)} iterations as partial_fit "
            "learned the shared parameters again. Raise max_iter or tol.",
            ConvergenceWarning,
        )
    return StreamedModel.of(result)


def earlier_fit(
    estimator: Any, schema: Schema, specification: Specification
) -> VariationalModel | None:
    """Return the last fit, if this one can start from it. Otherwise warn, and say why not."""
    if "_model" not in vars(estimator):
        return None
    before, model = estimator._schema, estimator._model
    obstacle = _obstacle(before, model) or _obstacle(schema, model)
    if estimator.inference not in ("auto", "variational"):
        obstacle = "point estimation"
    if obstacle is not None:
        reason = f"it cannot serve {obstacle}"
    else:
        earlier = model.with_posterior("warm_start=True")
        if (changed := _changed(earlier, before, schema, specification)) is None:
            return earlier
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
        "the prior": repr(population.prior) == repr(specification.prior),
        "n_components": specification.n_components in (None, size),
    }
    return next((name for name, same in is_same.items() if not same), None)
