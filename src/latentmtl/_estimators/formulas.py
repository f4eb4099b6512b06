"""Turning a formula into an estimator's settings: when it is made, and once it sees the data."""

from dataclasses import replace
from typing import Any

import numpy as np

from latentmtl._data import targets
from latentmtl._data.schema import Schema
from latentmtl._data.tables import length, take_rows
from latentmtl._distributed import refuse_dask
from latentmtl._estimators import settings
from latentmtl._estimators.learning import learn
from latentmtl._formula.encoding import import_formulaic
from latentmtl._formula.formula import OFFSET, TRIALS, Formula, Translation, formula_frame
from latentmtl._formula.layout import FormulaFeatures, FormulaLayout
from latentmtl._formula.syntax import unsupported
from latentmtl._model.fitted import FittedModel
from latentmtl._model.source import Source
from latentmtl.likelihoods import BinomialLikelihood, LogisticLikelihood

_TAKEN_OVER = {
    "task_column": (None, "The bar whose grouping has the most levels gives the tasks."),
    "shared_features": (None, "All that no bar names is shared."),
    "offset_column": (None, "Write offset(...) in the formula."),
    "fit_intercept": (True, "Write 0 + in the formula."),
    "fit_mean": (True, "A weight has a mean if the formula names it outside the bars."),
}


def formula_settings(text: str, params: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments of the estimator, with lme4's defaults for those that are not given."""
    formula = Formula(text)
    parsed = formula._parsed()
    import_formulaic()
    if params.get("preprocessor") is not None:
        raise ValueError("The formula is the preprocessor. Write transformations in the formula.")
    _check_taken_over(params)
    likelihood = params.get("likelihood", "gaussian" if parsed.trials is None else "binomial")
    if likelihood == "binomial":  # R's name for both.
        likelihood = "logistic"
    is_logistic = likelihood == "logistic" or isinstance(likelihood, LogisticLikelihood)
    if parsed.trials is not None and is_logistic:
        likelihood = BinomialLikelihood(TRIALS)
    defaults: dict[str, Any] = {}
    if params.get("n_components", "auto" if "prior" in params else 0) == 0:
        is_gaussian = settings.resolve_likelihood(likelihood)._has_exact_evidence
        defaults = {"n_components": 0, "regularization": "reml" if is_gaussian else 0}
    return defaults | params | {"likelihood": likelihood, "preprocessor": formula}


def _check_taken_over(params: dict[str, Any]) -> None:
    for name, (default, advice) in _TAKEN_OVER.items():
        value = params.get(name, default)
        if not (value is None if default is None else value):
            raise ValueError(f"{name}={value!r} does not go with a formula. {advice}")


def complete_rows(formula: Formula, X: Any, *others: Any) -> tuple[list[Any], tuple[str, ...]]:
    """Drop the rows with gaps from X and from y and its kin, as R does, and say so."""
    frame = formula_frame(X)
    gaps = formula._incomplete(frame, with_response=others[0] is None)
    if not gaps:
        return [X, *others], ()
    rows = np.flatnonzero(~np.any(list(gaps.values()), axis=0))
    if not len(rows):
        raise ValueError(f"Every row has a missing value in one of {list(gaps)}. Fill them in.")
    result = [take_rows(X, rows)]
    for name, each in zip(("y", "sample_weight"), others, strict=False):
        if np.ndim(each):
            targets.check_length(name, length(each), len(frame))
        result.append(take_rows(each, rows) if np.ndim(each) else each)
    return result, (
        f"{len(frame) - len(rows):,} of {len(frame):,} rows are left out, since they have missing "
        f"values in {list(gaps)}. To compare models on the same rows, drop them beforehand.",
    )


def targets_of(estimator: Any, X: Any, y: Any) -> Any:
    """Return y, which a model that was fitted by a formula can take from X."""
    formula = estimator._schema.columns.preprocessor
    return formula._targets(X, y) if isinstance(formula, Formula) else y


def fit_formula(
    estimator: Any, X: Any, y: Any, sample_weight: Any, task: Any
) -> tuple[Schema, Source, FittedModel]:
    """Expand the frame, and fit it with the settings that the formula stands for."""
    refuse_dask("A formula", X, y, sample_weight)
    _check_taken_over(vars(estimator))
    if task is not None:
        raise ValueError("The formula's bars give the tasks. Leave out task=.")
    (X, y, sample_weight), warnings = complete_rows(estimator.preprocessor, X, y, sample_weight)
    sample_weight = targets.read_weights(sample_weight, length(X))
    if sample_weight is not None and not sample_weight.all():  # Their levels must not count.
        live = np.flatnonzero(sample_weight)
        X, y, sample_weight = (
            v if v is None else take_rows(v, live) for v in (X, y, sample_weight)
        )
    found = estimator.preprocessor._translate(formula_frame(X), _named_elsewhere(estimator))
    schema, source, model = learn(
        _with_settings(estimator, found),
        found.frame,
        found.formula._targets(X, y),
        sample_weight,
        None,
        found.weights.constraints(),
    )
    columns = FormulaLayout.around(schema.columns, found.formula)
    warnings += found.warnings + schema.warnings
    return replace(schema, columns=columns, warnings=warnings), source, model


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


def _with_settings(estimator: Any, found: Translation) -> Any:
    """Return a shallow copy of the estimator, set up for the expanded frame."""
    parsed, weights = found.formula._parsed(), found.weights
    likelihood = settings.resolve_likelihood(estimator.likelihood)
    if parsed.trials is not None:
        if not isinstance(likelihood, BinomialLikelihood):
            response = found.formula.formula.partition("~")[0].strip()
            raise unsupported(response, f"cbind is for binomial data, not for {likelihood!r}.")
        likelihood = BinomialLikelihood(TRIALS)
    if likelihood.is_ordered and not weights.has_mean[0]:
        raise unsupported(parsed.fixed, "The thresholds are the intercept, so it must stay.")
    if estimator.n_components != 0 and (weights.varies & ~weights.has_mean).any():
        name = weights.names[int((weights.varies & ~weights.has_mean).argmax())]
        raise unsupported(name, "With components, what varies must be outside the bar too.")

    form = estimator.covariance_type
    if form == "auto" and weights.varies.sum() > 1:
        # Components, where they are asked for, express the correlations of a single bar.
        correlated = "full" if estimator.n_components == 0 else "auto"
        form = correlated if weights.is_correlated else "diag"
    result = object.__new__(type(estimator))
    result.__dict__ = vars(estimator) | {
        "likelihood": likelihood,
        "preprocessor": FormulaFeatures(weights.names[1:]),
        "task_column": found.task_column,
        "shared_features": np.flatnonzero(~weights.varies[1:]).tolist(),
        "offset_column": OFFSET if found.has_offset else None,
        "fit_intercept": weights.has_intercept,
        "covariance_type": form,
        "effects": [*found.groups, *settings.resolve_effects(estimator.effects)],
    }
    return result
