"""The steps of ``LatentMTL.fit``, from its arguments to a model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from latentmtl import _distributed
from latentmtl._data.linear_parts import part_names
from latentmtl._data.schema import Schema
from latentmtl._estimators import incremental, settings
from latentmtl._estimators.latent_settings import check_settings, level_rules, specify
from latentmtl._estimators.offset_effect import fit_offset_effect, fit_stack, offset_effect_place
from latentmtl._estimators.softmax import softmax_source
from latentmtl._estimators.transform import check_transform, choose_transform, with_jacobian
from latentmtl._fitting.gross_errors import without_gross_errors
from latentmtl._fitting.inference import fit_model
from latentmtl._fitting.series import fit_series
from latentmtl._model.fitted import FittedModel
from latentmtl._model.series import in_memory
from latentmtl._numerics.threads import threads
from latentmtl._rows.rows import Rows
from latentmtl._selection.softmax import for_predictors
from latentmtl._selection.specification import Constraints, Specification
from latentmtl._selection.transform import log_jacobian, transformed
from latentmtl._selection.trials import CLEAR_EXCESS
from latentmtl._series.panel import moving, still
from latentmtl._tables.preparation import prepare
from latentmtl._tables.query import TaskSubset
from latentmtl._tables.source import LocalSource, Source
from latentmtl.effects._time import is_filtered, with_filter
from latentmtl.likelihoods import Likelihood
from latentmtl.likelihoods._optional import for_wider_counts, part_requests_of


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
    if settings.asks_for_points(estimator.inference) and _distributed.is_dask(X):
        raise ValueError(
            f"inference={estimator.inference!r} needs the rows in memory, but X is a Dask "
            "DataFrame. Use inference='variational', or X.compute()."
        )
    rules, effects = level_rules(estimator, likelihood), settings.resolve_effects(estimator.effects)
    check_transform(estimator.target_transform, likelihood)
    if _can_filter(estimator, likelihood):
        effects = with_filter(effects)
    schema, source, subset = estimator._read_training_data(
        X, y, sample_weight, task, prior, likelihood, rules, effects
    )
    if schema.classes is not None:
        likelihood = likelihood._for_classes(len(schema.classes))
    specification = specify(estimator, schema, prior, likelihood, constraints)
    if any(reader.n_blocks and is_filtered(reader.effect) for reader in schema.effects):
        source = LocalSource(in_memory(source))
    with threads(estimator.n_jobs):
        transform = choose_transform(estimator.target_transform, source, specification, subset)
    schema, source = replace(schema, transform=transform), transformed(source, transform)
    series = source.rows if source.rows is not None and moving(source.rows.blocks) else None
    if series is not None:  # The engine never lays their blocks out.
        source = LocalSource(replace(series, blocks=still(series.blocks)))
    as_read, are_pairs = source, False
    if likelihood._has_alternatives:
        source = softmax_source(schema, source, specification)
        are_pairs = source.rows is not None and source.predictors.are_pairs(source.rows)
    specification = for_predictors(specification, source, are_pairs)
    if estimator.warm_start:
        earlier = incremental.earlier_fit(estimator, schema, specification)
        specification = replace(specification, earlier=earlier)
    names = part_names(schema.columns, likelihood)
    prepared = prepare(likelihood, source, specification.has_mean_intercept, names)
    specification = replace(specification, likelihood=prepared)
    with threads(estimator.n_jobs), settings.progress(estimator.verbose, name) as report:
        place = offset_effect_place(schema, estimator.inference)
        given: Any = source.rows if series is None else series
        if series is None:
            steps = _FitSettings(schema, place, names, estimator.inference, subset, rng, report)
            fit = partial(steps.fit, specification)
            schema, source, model = without_gross_errors(fit, source, specification)
        else:  # Its filter finds its own outliers.
            schema, source, model = _fit_series(
                schema, place, series, specification, subset, rng, report
            )
        schema = fit_stack(schema, given, source, model, subset, rng)
    model = with_jacobian(model, log_jacobian(source, transform))
    if likelihood._has_alternatives:  # The checks of the data count rows, and not situations.
        as_read.profile = source.profile
        return schema, as_read, model
    return schema, source, model


@dataclass(frozen=True)
class _FitSettings:
    """What stays the same when a fit is made again, on fewer rows or under a wider likelihood."""

    schema: Schema
    place: int | None  # of an effect that is an offset
    part_names: Any
    inference: Any
    subset: TaskSubset
    rng: np.random.Generator
    report: Callable[[float], None]

    def fit(self, specification: Specification, rows: Source) -> tuple[Schema, Source, FittedModel]:
        """Fit the rows. Counts with a zero part that prove overdispersed get a dispersion."""
        schema, seen, rest = self.schema, rows, (self.subset, self.rng, self.report)
        model: Any
        if self.place is None:
            model = fit_model(rows, specification, self.inference, *rest)
        else:
            schema, seen, model = fit_offset_effect(schema, self.place, rows, specification, *rest)
        may_widen = specification.regularization and specification.likelihood._linear_parts
        wider = for_wider_counts(model.likelihood, model.record.diagnostics) if may_widen else None
        if wider is None:
            return schema, seen, model
        wider = prepare(wider._to_fit(), rows, specification.has_mean_intercept, self.part_names)
        other: Any = self.fit(replace(specification, likelihood=wider, earlier=None), rows)
        is_clear = 2 * (other[2].record.bound - model.record.bound) > CLEAR_EXCESS**2
        return other if is_clear else (schema, seen, model)


def _can_filter(estimator: Any, likelihood: Likelihood) -> bool:
    """Say whether series may have dynamics of their own. Those need priors, and one predictor."""
    has_priors = not settings.is_unregularised(estimator.regularization)
    has_one_predictor = not (
        likelihood.is_classifier or likelihood._has_alternatives or part_requests_of(likelihood)
    )
    has_known_errors = "std_error_column" in likelihood.column_names(has_targets=True)
    return (
        has_priors
        and has_one_predictor
        and not has_known_errors
        and not settings.asks_for_points(estimator.inference)
    )


def _fit_series(
    schema: Schema,
    place: int | None,
    rows: Rows,
    specification: Specification,
    subset: TaskSubset,
    rng: np.random.Generator,
    report: Callable[[float], None],
) -> tuple[Schema, Source, FittedModel]:
    """Fit a model whose blocks have dynamics, after any effect that is an offset."""
    if place is None:
        model = fit_series(rows, specification, subset, rng, report)
    else:
        schema, shifted, model = fit_offset_effect(
            schema, place, LocalSource(rows), specification, subset, rng, report
        )
        rows = shifted.rows
    source = LocalSource(replace(rows, blocks=still(rows.blocks)))
    source.profile_columns(source.moments(specification.likelihood)[0])
    return schema, source, model
