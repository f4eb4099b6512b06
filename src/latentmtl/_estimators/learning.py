"""The steps of ``LatentMTL.fit``, from its arguments to a model."""

from dataclasses import replace
from typing import Any

from latentmtl import _distributed
from latentmtl._data.schema import Schema
from latentmtl._estimators import incremental, settings
from latentmtl._estimators.latent_settings import check_settings, level_rules, specify
from latentmtl._estimators.offset_effect import fit_offset_effect, offset_effect_place
from latentmtl._estimators.softmax import softmax_source
from latentmtl._fitting.inference import fit_model
from latentmtl._model.fitted import FittedModel
from latentmtl._numerics.threads import threads
from latentmtl._selection.softmax import for_predictors
from latentmtl._selection.specification import Constraints
from latentmtl._tables.preparation import prepare
from latentmtl._tables.source import Source


def learn(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    task: Any,
    constraints: Constraints | None = None,
) -> tuple[Schema, Source, FittedModel]:
    """Return what is known of the data, the rows, and the model."""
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
    specification = specify(estimator, schema, prior, likelihood, constraints)
    as_read, are_pairs = source, False
    if likelihood._has_alternatives:
        source = softmax_source(schema, source, specification)
        are_pairs = source.rows is not None and source.predictors.are_pairs(source.rows)
    specification = for_predictors(specification, source, are_pairs)
    if estimator.warm_start:
        earlier = incremental.earlier_fit(estimator, schema, specification)
        specification = replace(specification, earlier=earlier)
    prepared = prepare(likelihood, source, specification.has_mean_intercept)
    specification = replace(specification, likelihood=prepared)
    with threads(estimator.n_jobs), settings.progress(estimator.verbose, name) as report:
        if (place := offset_effect_place(schema, estimator.inference)) is None:
            model = fit_model(source, specification, estimator.inference, subset, rng, report)
        else:
            schema, source, model = fit_offset_effect(
                schema, place, source, specification, subset, rng, report
            )
    if likelihood._has_alternatives:  # The checks of the data count rows, and not situations.
        as_read.profile = source.profile
        return schema, as_read, model
    return schema, source, model
