"""The steps of ``LatentMTL.fit``, from its arguments to a model."""

from dataclasses import replace
from typing import Any

from latentmtl import _distributed
from latentmtl._data.schema import Schema
from latentmtl._estimators import incremental, settings
from latentmtl._estimators.latent_settings import check_settings, level_rules, specify
from latentmtl._estimators.offset_effect import fit_offset_effect, offset_effect_place
from latentmtl._inference import fit_model
from latentmtl._model.fitted import FittedModel
from latentmtl._model.preparation import prepare
from latentmtl._model.source import Source
from latentmtl._model.specification import Constraints
from latentmtl._numerics.threads import threads
from latentmtl._report.training_rows import with_effects_as_offset
from latentmtl._softmax.fit import fit_softmax


def learn(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    task: Any,
    constraints: Constraints | None = None,
) -> tuple[Schema, Source, FittedModel]:
    """Return what is known of the data, the rows as the checks must see them, and the model."""
    prior = settings.resolve_prior(estimator.prior)
    likelihood = settings.resolve_likelihood(estimator.likelihood)
    check_settings(estimator, prior)
    name, rng = type(estimator).__name__, settings.generator(estimator.random_state)
    if estimator.inference not in ("auto", "variational") and _distributed.is_dask(X):
        raise ValueError(
            f"inference={estimator.inference!r} needs the rows in memory, but X is a Dask "
            "DataFrame. Use inference='variational', or X.compute()."
        )
    rules, effects = level_rules(estimator, likelihood), settings.resolve_effects(estimator.effects)
    schema, source, subset = estimator._read_training_data(
        X, y, sample_weight, task, prior, likelihood, rules, effects
    )
    if schema.classes is not None:
        likelihood = likelihood._for_classes(len(schema.classes))
    if likelihood._has_alternatives:
        _check_for_alternatives(estimator, schema, constraints)
    specification = specify(estimator, schema, prior, likelihood)
    specification = replace(specification, layout=source.layout, constraints=constraints)
    if estimator.warm_start:
        earlier = incremental.earlier_fit(estimator, schema, specification)
        specification = replace(specification, earlier=earlier)
    prepared = prepare(likelihood, source, specification.has_mean_intercept)
    specification = replace(specification, likelihood=prepared)
    fit = fit_softmax if likelihood._has_alternatives else fit_model
    with threads(estimator.n_jobs), settings.progress(estimator.verbose, name) as report:
        if (place := offset_effect_place(schema, estimator.inference)) is None:
            model = fit(source, specification, estimator.inference, subset, rng, report)
        else:
            schema, source, model = fit_offset_effect(
                schema, place, source, specification, subset, rng, report
            )
    return schema, with_effects_as_offset(source, model, subset), model


def _check_for_alternatives(
    estimator: Any, schema: Schema, constraints: Constraints | None
) -> None:
    """Refuse what needs one linear predictor for each observation."""
    if schema.effects:
        raise ValueError(
            f"effects holds {schema.effects[0].effect.name}, but effects add to one linear "
            "predictor, and choices and several classes have many. Leave it out: a grouping can be "
            "indicators among the features."
        )
    if (is_restricted := settings.is_reml(estimator.regularization)) or constraints:
        asked = "regularization='reml'" if is_restricted else "This formula"
        raise ValueError(
            f"{asked} cannot serve choices or several classes. Use regularization=0 and a single "
            "bar, with terms and an intercept that are also outside it."
        )
