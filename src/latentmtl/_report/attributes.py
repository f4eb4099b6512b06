"""The fitted attributes that users see."""

from copy import copy
from typing import Any

import numpy as np

from latentmtl._data.schema import Schema
from latentmtl._inference import Model
from latentmtl._model.description import Estimates
from latentmtl._point.plug_in import PlugInModel


def fitted_attributes(schema: Schema, model: Model, found: Estimates) -> dict[str, Any]:
    """Name a model's figures. An attribute that does not apply to it is left out."""
    columns = schema.columns
    parts = model if isinstance(model, PlugInModel) else model.population
    effects = (
        found.task_feature_coef * schema.task_feature_factor[: len(found.task_feature_coef), None]
    )
    result = {
        "tasks_": schema.tasks.labels,
        "coef_names_": columns.feature_names,
        "coef_": found.coef[:, 1:],
        "intercept_": found.coef[:, 0],
        "mean_coef_": found.mean[1:],
        "mean_intercept_": float(found.mean[0]),
        "n_components_": len(found.components),
        "components_": found.components[:, 1:],
        "components_intercept_": found.components[:, 0],
        "latent_": found.latent,
        "task_labels_": found.labels,
        "task_feature_coef_": effects[:, 1:] if len(effects) else None,
        "task_feature_intercept_": effects[:, 0] if len(effects) else None,
        "task_covariance_": found.task_covariance,
        "noise_variance_": found.likelihood.get("noise_variance_"),
        "lower_bound_": found.bound,
        "lower_bounds_": found.objectives,
        "n_iter_": len(found.objectives),
        "converged_": found.converged,
        "prior_": _fitted(parts.prior, found.prior),
        "likelihood_": _fitted(parts.likelihood, found.likelihood),
        "classes_": _classes(schema),
        "n_features_in_": columns.width,
    }
    if found.coef_std is not None:
        result |= {"coef_std_": found.coef_std[:, 1:], "intercept_std_": found.coef_std[:, 0]}
    if columns.names is not None and all(isinstance(name, str) for name in columns.names):
        result["feature_names_in_"] = np.array(columns.names, dtype=object)
    if isinstance(model, PlugInModel):
        result["inference_"], result["covariance_type_"] = "point", "spherical"
        result["task_penalty_"] = model.point.task_penalty
        result["latent_penalty_"] = model.point.latent_penalty
        result["intercept_penalty_"] = model.point.intercept_penalty
        result["mean_penalty_"] = model.point.mean_penalty
    else:
        result["inference_"] = "variational"
        result["covariance_type_"] = model.population.covariance_type
    present = {name: value for name, value in result.items() if value is not None}
    return present | {"preprocessor_": columns.preprocessor}


def _fitted(part: Any, attributes: dict[str, Any]) -> Any:
    result = copy(part)
    vars(result).update(attributes)
    return result


def _classes(schema: Schema) -> Any:
    """Return the two labels or, for a 2-D y, what scikit-learn's scorers expect of one."""
    if schema.classes is None or schema.layout != "columns":
        return schema.classes
    count = len(schema.tasks.labels)
    # Two numbered labels would be taken for one binary target, and a column of scores dropped.
    return np.eye(2, dtype=int) if count == 2 else np.arange(count)
