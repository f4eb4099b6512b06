"""Turning a formula into an estimator's settings: when it is made, and once it sees the data."""

from dataclasses import replace
from typing import Any

import numpy as np

from latentmtl._data import targets
from latentmtl._data.schema import Schema
from latentmtl._data.tables import length, take_rows
from latentmtl._data.values import as_array, as_floats, first_non_number
from latentmtl._distributed import refuse_dask
from latentmtl._estimators import settings
from latentmtl._estimators.learning import learn
from latentmtl._formula import responses
from latentmtl._formula.formula import OFFSET, TRIALS, Formula, formula_frame
from latentmtl._formula.identifiability import check_variances
from latentmtl._formula.layout import FormulaFeatures, FormulaLayout
from latentmtl._formula.limits import unsupported
from latentmtl._formula.linear_parts import with_part_formulas
from latentmtl._formula.separation import check_separation
from latentmtl._formula.translation import Translation, model_frame, response_levels, translate
from latentmtl._model.fitted import FittedModel
from latentmtl._tables.source import Source
from latentmtl._typing import Array
from latentmtl._warnings import DataWarning, warn
from latentmtl.likelihoods import (
    BinomialLikelihood,
    Likelihood,
    LogisticLikelihood,
)
from latentmtl.likelihoods._censored_gaussian import FLAGS

_TAKEN_OVER = {
    "task_column": (None, "The bar whose grouping has the most levels gives the tasks."),
    "shared_features": (None, "All that no bar names is shared."),
    "offset_column": (None, "Write offset(...) in the formula."),
    "fit_intercept": (True, "Write 0 + in the formula."),
    "fit_mean": (True, "A weight has a mean if the formula names it outside the bars."),
}


def formula_settings(formula: Formula, params: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments of the estimator, with lme4's defaults for those that are not given."""
    parsed, has_parts = formula._parsed(), bool(formula._part_terms())
    if params.get("preprocessor") is not None:
        raise ValueError("The formula is the preprocessor. Write transformations in the formula.")
    _check_taken_over(params)
    likelihood = params.get("likelihood", "gaussian" if parsed.trials is None else "binomial")
    if likelihood == "binomial":  # R's name for both. As an object, it keeps to two classes.
        likelihood = LogisticLikelihood()
    is_logistic = likelihood == "logistic" or isinstance(likelihood, LogisticLikelihood)
    if parsed.trials is not None and is_logistic:
        likelihood = BinomialLikelihood(TRIALS)
    defaults: dict[str, Any] = {}
    if params.get("n_components", "auto" if "prior" in params else 0) == 0:
        is_gaussian = settings.resolve_likelihood(likelihood)._has_exact_evidence and not has_parts
        defaults = {"n_components": 0, "regularization": "reml" if is_gaussian else 0}
    return defaults | params | {"likelihood": likelihood, "preprocessor": formula}


def _check_taken_over(params: dict[str, Any]) -> None:
    for name, (default, advice) in _TAKEN_OVER.items():
        value = params.get(name, default)
        if not (value is None if default is None else value):
            raise ValueError(f"{name}={value!r} does not go with a formula. {advice}")


def _in_rows(rows: Array, X: Any, *others: Any) -> list[Any]:
    """Take some rows of X, and of y and the weights where they have one for each."""
    for name, each in zip(("y", "sample_weight"), others, strict=False):
        if np.ndim(each):
            targets.check_length(name, length(each), length(X))
    if len(rows) == length(X):
        return [X, *others]
    return [take_rows(X, rows), *(take_rows(v, rows) if np.ndim(v) else v for v in others)]


def complete_rows(formula: Formula, X: Any, y: Any, *others: Any) -> list[Any]:
    """Drop the rows from X, y and their kin that a fitted formula would have left out."""
    return _in_rows(
        formula._complete_rows(formula_frame(X), with_response=y is None), X, y, *others
    )


def rows_to_score(estimator: Any, X: Any, y: Any, sample_weight: Any) -> list[Any]:
    """Leave out, with a warning, the rows that any formula of the model would not have fitted."""
    if not isinstance(formula := estimator._schema.columns.preprocessor, Formula):
        return [X, y, sample_weight]
    complete = complete_rows(formula, X, y, sample_weight)
    if not (n_kept := length(complete[0])):
        raise ValueError("Every row has a missing value in a column of the formula. Fill them in.")
    if n_left_out := length(X) - n_kept:
        warn(
            f"{n_left_out:,} of {length(X):,} rows are left out of the score, since they have "
            "missing values.",
            DataWarning,
        )
    return complete


def _without_zero_weights(X: Any, y: Any, sample_weight: Any) -> list[Any]:
    """Drop rows of weight zero, so that their levels and values do not count."""
    weights = as_array(sample_weight)
    if weights.ndim != 1 or first_non_number(weights) is not None:
        return [X, y, sample_weight]
    live = np.flatnonzero(as_floats(weights) != 0)
    return _in_rows(live if len(live) else np.arange(length(X)), X, y, sample_weight)


def targets_of(estimator: Any, X: Any, y: Any) -> Any:
    """Return y, which a model that was fitted by a formula can take from X."""
    formula = estimator._schema.columns.preprocessor
    return formula._targets(X, y) if isinstance(formula, Formula) else y


def with_targets(estimator: Any, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
    """Return rows after the fit with their y. Proportions become counts, as they did in fit."""
    formula, y = estimator._schema.columns.preprocessor, targets_of(estimator, X, y)
    if isinstance(formula, Formula) and formula._is_proportion:
        trials = targets.read_weights(sample_weight, length(X))
        targets.check_length("y", length(y), length(X))
        if trials is not None or responses.is_proportion(y):
            return *responses.as_counts(X, y, trials, formula._left_side), None
    return X, y, sample_weight


def fit_formula(
    estimator: Any, X: Any, y: Any, sample_weight: Any, task: Any
) -> tuple[Schema, Source, FittedModel]:
    """Expand the frame, and fit it with the settings that the formula stands for."""
    refuse_dask("A formula", X, y, sample_weight)
    _check_taken_over(vars(estimator))
    if task is not None:
        raise ValueError("The formula's bars give the tasks. Leave out task=.")
    formula, likelihood = estimator.preprocessor, settings.resolve_likelihood(estimator.likelihood)
    parsed = formula._parsed()
    if not len(formula_frame(X)):
        raise ValueError("X has no rows. Give at least one.")
    X, y, sample_weight = _without_zero_weights(X, y, sample_weight)
    variables = model_frame(parsed, formula_frame(X), y is None, formula._part_terms().values())
    X, y, sample_weight = _in_rows(variables.rows, X, y, sample_weight)
    frame, sample_weight = formula_frame(X), targets.read_weights(sample_weight, length(X))
    passed, is_restricted = _named_elsewhere(estimator), settings.is_reml(estimator.regularization)
    is_unregularised = settings.is_unregularised(estimator.regularization)
    needs_tasks = not is_unregularised or _relates_tasks(estimator)
    found = translate(formula, frame, variables, passed, sample_weight, is_restricted, needs_tasks)

    likelihood = with_part_formulas(estimator.likelihood, found.linear_parts)
    levels = response_levels(parsed, frame, variables) if y is None else None
    y, classes = found.formula._targets(X, y), None
    if parsed.trials is not None:
        if not isinstance(likelihood, BinomialLikelihood):
            reason = f"cbind is for binomial data, not for {likelihood!r}."
            raise unsupported(parsed.left_side, reason)
        likelihood = BinomialLikelihood(TRIALS)
    elif isinstance(likelihood, LogisticLikelihood) and responses.is_proportion(y):
        expanded, y = responses.as_counts(found.frame, y, sample_weight, parsed.left_side)
        found.formula._is_proportion = True
        found.formula._passed.append(TRIALS)
        found, likelihood = replace(found, frame=expanded), BinomialLikelihood(TRIALS)
        sample_weight = None
    elif isinstance(likelihood, LogisticLikelihood) or likelihood.is_ordered:
        is_binary = isinstance(estimator.likelihood, LogisticLikelihood)
        y, classes = responses.numbered(y, levels, likelihood, is_binary, parsed.left_side)

    ready = _with_settings(estimator, found, likelihood)
    warnings = variables.warnings + found.warnings
    if is_unregularised:
        warnings += _check_estimable(ready, found, y, sample_weight)
    schema, source, model = learn(
        ready, found.frame, y, sample_weight, None, found.weights.constraints()
    )
    schema = replace(
        schema,
        columns=FormulaLayout.around(schema.columns, found.formula),
        classes=schema.classes if classes is None else classes,
        warnings=warnings + schema.warnings,
    )
    return schema, source, model


def _check_estimable(
    estimator: Any, found: Translation, y: Any, sample_weight: Array | None
) -> tuple[str, ...]:
    """Refuse parameters that only a prior could determine, and return any warnings."""
    likelihood = estimator.likelihood
    check_separation(found, y, likelihood)
    # Classes and ratings have noise too, in the latent variable whose scale it sets. Known
    # precisions or repeated rows can tell noise from a random effect for each row.
    has_noise = (
        (not likelihood.is_discrete or likelihood.is_classifier or likelihood.is_ordered)
        and likelihood.column_names(True).keys() <= {FLAGS}
        and (sample_weight is None or bool((sample_weight == 1).all()))
    )
    is_restricted = settings.is_reml(estimator.regularization)
    fixed = found.fixed_matrix if is_restricted else None
    return check_variances(found.random_terms, has_noise, fixed)


def _relates_tasks(estimator: Any) -> bool:
    """Say whether some argument beside the formula may refer to the tasks."""
    has_others = estimator.task_features is not None or bool(estimator.effects)
    return has_others or estimator.n_components != 0


def _named_elsewhere(estimator: Any) -> list[str]:
    """Return the columns that the likelihood, the effects and ``task_features`` read."""
    names = list(settings.resolve_likelihood(estimator.likelihood).column_names(True).values())
    for effect in settings.resolve_effects(estimator.effects):
        own = effect.columns()
        names += [*own.levels, *own.values, *([] if own.time is None else [own.time])]
    if estimator.task_features is not None:
        names += np.atleast_1d(np.array(estimator.task_features, object)).tolist()
    if wrong := [name for name in names if not isinstance(name, str)]:
        raise ValueError(f"Beside a formula, columns go by name, and not as {wrong[0]!r}.")
    return names


def _with_settings(estimator: Any, found: Translation, likelihood: Likelihood) -> Any:
    """Return a shallow copy of the estimator, set up for the expanded frame."""
    parsed, weights = found.formula._parsed(), found.weights
    if likelihood.is_ordered and not weights.has_mean[0]:
        raise unsupported(parsed.fixed.text, "The thresholds are the intercept, so it must stay.")
    if not (weights.has_mean | weights.varies).any():
        raise unsupported(parsed.fixed.text, "It leaves no weight to fit. Keep the intercept.")
    if estimator.n_components != 0 and not weights.varies.any():
        raise ValueError(
            f"The formula {found.formula.formula!r} has no bar, so there are no tasks for a prior "
            "or for components to relate. Add one, as in (1 | g), or set n_components=0."
        )
    if estimator.n_components != 0 and (weights.varies & ~weights.has_mean).any():
        name = weights.names[int((weights.varies & ~weights.has_mean).argmax())]
        raise unsupported(name, "With components, what varies must be outside the bar too.")

    form = estimator.covariance_type
    if form == "auto" and weights.varies.sum() > 1:
        # Components, where they are asked for, express the correlations of a single bar.
        correlated = "full" if estimator.n_components == 0 else "auto"
        form = correlated if weights.is_correlated else "diag"
    return estimator._copy(
        likelihood=likelihood,
        preprocessor=FormulaFeatures(weights.names[1:]),
        task_column=found.task_column,
        shared_features=np.flatnonzero(~weights.varies[1:]).tolist(),
        offset_column=OFFSET if found.has_offset else None,
        fit_intercept=weights.has_intercept,
        covariance_type=form,
        effects=[*found.effects, *settings.resolve_effects(estimator.effects)],
    )
