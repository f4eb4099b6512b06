"""A fitted model as plain containers, in the current format.

The strings here are the format. Attribute names are not, and may change freely.
"""

from dataclasses import astuple
from functools import singledispatch
from typing import Any, cast

from latentmtl._data.schema import Schema
from latentmtl._evidence.row_space import RowEvidence
from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._model.figures import FitFigures
from latentmtl._model.fitted import FittedModel
from latentmtl._model.model import VariationalModel
from latentmtl._model.population import Population
from latentmtl._model.task_states import TaskStates
from latentmtl._point.plug_in import PlugInModel
from latentmtl._saving.compact import compact, write_matrix
from latentmtl._saving.effects import write_effects, write_reader
from latentmtl._saving.encoding import write_encoding
from latentmtl._saving.figures import write_figures
from latentmtl._saving.mixing import without_rows
from latentmtl._saving.packing import packed
from latentmtl._saving.python_formula import write_preprocessor
from latentmtl._saving.scales import write_scales
from latentmtl._saving.series import write_series

FORMAT = 3


def write(schema: Schema, model: FittedModel) -> dict[str, Any]:
    """Return all that a fit has left."""
    result = {"schema": _schema(schema), "model": _model(model)}
    return packed(result) if result["model"].get("is_compact") else result


def _schema(schema: Schema) -> dict[str, Any]:
    columns, tasks, timeline = schema.columns, schema.tasks, schema.tasks.timeline
    return {
        "columns": {
            "owner": columns.owner,
            "names": columns.names,
            "width": columns.width,
            "backend": columns.backend,
            "task": columns.places.task,
            "offset": columns.places.offset,
            "descriptors": columns.places.task_features,
            "likelihood_columns": columns.places.likelihood,
            "effects": list(columns.places.effects.items()),
            "only_effects": columns.places.only_effects,
            "preprocessor": write_preprocessor(columns.preprocessor),
            "feature_names": columns.feature_names,
            "encoding": write_encoding(columns.encoding),
            "task_encoding": write_encoding(columns.task_encoding),
            "weight_unit": columns.weight_unit,
        },
        "layout": schema.layout,
        "tasks": {
            "labels": compact(tasks.labels),
            "order": compact(tasks.order),
            "has_zone": tasks.has_zone,
            "timeline": timeline
            and {
                "origin": timeline.origin,
                "step": timeline.step,
                "categories": timeline.categories,
                "code": timeline.code,
            },
        },
        "classes": schema.classes,
        "descriptor_origin": schema.task_feature_origin,
        "descriptor_factor": schema.task_feature_factor,
        "warnings": schema.warnings,
        "transform": (own := schema.transform) and (own.power, own.shift, own.floor),
        "effects": [write_reader(each) for each in schema.effects],
        "offset_reader": (reader := schema.offset_reader) and (reader.place, reader.groups),
    }


@singledispatch
def _model(model: Any) -> dict[str, Any]:
    raise TypeError(f"The saved format has no place for a {type(model).__name__}.")


@_model.register
def _variational_model(model: VariationalModel) -> dict[str, Any]:
    record, seen, history = model.record, model.column_range, model.history
    return {
        "kind": "variational_model",
        "population": _population(model.population),
        "states": _task_states(model.states),
        "as_fitted": model.as_fitted and write_figures(cast(FitFigures, model.as_fitted)),
        "effects": model.effects and write_effects(model.effects, model.all_posteriors()),
        "is_compact": model.is_compact,
        "series": model.series and write_series(model.series),
        "layer": model.layer and {"coef": model.layer.coef, "intercept": model.layer.intercept},
        "column_range": seen
        and {
            "extremes": seen.extremes,
            "margin": seen.margin,
            "holds_columns": seen.holds_columns,
        },
        "history": history
        and {
            "n_fitted": history.n_fitted,
            "n_summed": history.n_summed,
            "origin": history.origin,
            "sums": history.sums,
            "parameter_sums": history.parameter_sums,
            "targets": list(astuple(history.targets)),
        },
        "record": {
            "bound": record.bound,
            "objectives": record.objectives,
            "converged": record.converged,
            "diagnostics": record.diagnostics,
            "n_tasks": record.n_tasks,
            "warnings": record.warnings,
            "candidates": record.candidates,
            "log_jacobian": record.log_jacobian,
            "error_limit": record.error_limit,
            "set_aside": record.set_aside and tuple(record.set_aside),
            "is_restricted": record.details.is_restricted,
            "free": record.details.free,
            "ties": record.details.ties,
            "joint_covariance": record.details.joint_covariance,
            "variance_errors": record.details.variance_errors,
            "log_likelihood": record.details.log_likelihood,
            "target_sums": record.details.target_sums,
        },
    }


def _population(population: Population) -> dict[str, Any]:
    scaling, centring = population.scaling, population.centring
    return {
        "prior": population.prior,
        "likelihood": population.likelihood,
        "scaling": {
            "origin": scaling.origin,
            "factor": scaling.factor,
            "intercept": scaling.intercept,
            "y_origin": scaling.y_origin,
            "y_scale": scaling.y_scale,
        },
        "may_vary": population.may_vary,
        "varying": population.varying,
        "loadings": population.loadings,
        "roots": population.roots,
        "prior_state": population.prior_state,
        "uncertainty": population.uncertainty,
        "omitted_variances": population.omitted_variances,
        "regularization": population.regularization,
        "fit_mean": population.fit_mean,
        "covariance_type": population.covariance_type,
        "is_wide": population.is_wide,
        "in_row_space": population.in_row_space,
        "feature_spread": population.feature_spread,
        "centring": centring
        and {
            "columns": centring.columns,
            "whitening": centring.whitening,
            "reliability": centring.reliability,
            "on_task_features": centring.on_task_features,
            "error": centring.error,
        },
        "dispersion": population.dispersion,
        "new_task_correction": population.new_task_correction,
        "tail_bend": (bend := population.tail_bend)
        and {
            "features": bend.features,
            "mean": bend.mean,
            "spread": bend.spread,
            "softness": bend.softness,
        },
        "target_limits": (limits := population.target_limits)
        and {
            "features": limits.features,
            "trusted": limits.trusted,
            "extremes": limits.extremes,
            "margin": limits.margin,
        },
        "rate_ceiling": (ceiling := population.rate_ceiling)
        and {"top": ceiling.top, "centre": ceiling.centre, "reach": ceiling.reach},
        "unseen_tasks": (unseen := population.unseen_tasks)
        and {
            "shift": unseen.shift,
            "kept": unseen.kept,
            "level_variance": unseen.level_variance,
            "trend": unseen.trend,
            "middle_time": unseen.middle_time,
        },
        "scales": population.scales and write_scales(population.scales),
    }


def _task_states(states: TaskStates) -> dict[str, Any]:
    statistics = states.statistics
    return {
        "memory": {
            "evidence": tuple(map(_evidence, statistics.evidence)),
            "counts": compact(statistics.counts),
            "shared": statistics.parameters,
        },
        "noise": compact(states.noise, task_axis=1),
        "design": compact(states.design),
        "position": compact(states.position),
        "centres": states.centres,
        "weights": compact(states.responsibilities, task_axis=1),
        "latent_mean": states.latent_mean,
        "latent_covariance": compact(states.latent_covariance, task_axis=1),
        "coef": states.coef,
        "coef_std": states.coef_std,
    }


@singledispatch
def _evidence(evidence: Any) -> dict[str, Any]:
    raise TypeError(f"The saved format has no place for a {type(evidence).__name__}.")


@_evidence.register
def _weight_evidence(evidence: WeightEvidence) -> dict[str, Any]:
    return {
        "kind": "weight_evidence",
        "matrix": compact(evidence.matrix),
        "scale": evidence.scale,
        "constant": evidence.constant,
    }


@_evidence.register
def _row_evidence(evidence: RowEvidence) -> dict[str, Any]:
    evidence = without_rows(evidence)
    rows = evidence.rows
    return {
        "kind": "row_evidence",
        "cells": {
            "X": write_matrix(rows.X),
            "row": rows.row,
            "task": rows.task,
            "n_tasks": rows.n_tasks,
        },
        "terms": evidence.quadratics,
        "constant": evidence.constant,
    }


@_model.register
def _point_model(model: PlugInModel) -> dict[str, Any]:
    point = model.point
    return {
        "kind": "plug_in_model",
        "prior": model.prior,
        "likelihood": model.likelihood,
        "counts": model.counts,
        "point": {
            "coef": point.coef,
            "mean": point.mean,
            "effects": point.task_feature_coef,
            "components": point.components,
            "latent": point.latent,
            "latent_mean": point.latent_mean,
            "task_variance": point.task_variance,
            "noise_variance": point.noise_variance,
            "task_penalty": point.task_penalty,
            "latent_penalty": point.latent_penalty,
            "intercept_penalty": point.intercept_penalty,
            "mean_penalty": point.mean_penalty,
            "objectives": point.objectives,
            "converged": point.converged,
            "varying": point.varying,
            "fit_intercept": point.fit_intercept,
            "center": point.center,
            "scale": point.scale,
            "curvature": point.curvature,
            "sharing": point.sharing,
            "calibration": point.calibration
            and {
                "slope_gain": point.calibration.slope_gain,
                "intercept_gain": point.calibration.intercept_gain,
                "shift": point.calibration.shift,
            },
        },
    }
