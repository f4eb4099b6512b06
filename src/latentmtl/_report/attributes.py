"""The fitted attributes that users see."""

from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from latentmtl._data.schema import Schema
from latentmtl._formula import Formula
from latentmtl._model.description import Description, Design
from latentmtl._report.level_weights import LevelWeights
from latentmtl._typing import Array

ON_REQUEST = ("coef_", "coef_std_", "task_covariance_")
"""The attributes that a column's levels can make far larger than the model is."""
_MOST_STORED = 1_000_000


def fitted_attributes(schema: Schema, found: Description) -> dict[str, Any]:
    """Name a model's figures. An attribute that does not apply to it is left out."""
    columns, design, levels = schema.columns, found.design, LevelWeights.of(schema, found)
    effects = (
        found.task_feature_coef * schema.task_feature_factor[: len(found.task_feature_coef), None]
    )
    result = {
        "tasks_": schema.tasks.labels,
        "coef_names_": levels.all_features,
        **_split("mean_coef_", "mean_intercept_", levels.among(found.mean, levels.mean), design),
        "n_components_": len(found.components),
        **_split("components_", "components_intercept_", levels.among(found.components), design),
        "latent_": found.latent,
        "task_labels_": found.labels,
        "noise_variance_": found.likelihood_attributes.get("noise_variance_"),
        "task_noise_variance_": found.likelihood_attributes.get("task_noise_variance_"),
        "lower_bound_": found.bound,
        "lower_bounds_": found.objectives,
        "n_iter_": len(found.objectives),
        "converged_": found.converged,
        "likelihood_": _fitted(found.likelihood, found.likelihood_attributes),
        "classes_": schema.classes if found.likelihood.is_ordered else _classes(schema),
        "n_features_in_": columns.width,
    }
    is_small = len(levels) * (len(levels) + len(found.coef)) <= _MOST_STORED
    for name in ON_REQUEST:
        result |= _of_tasks(name, levels if is_small else replace(levels, columns=()))
        if not is_small:
            result.pop(name, None)
    if len(effects):
        effects = levels.among(effects)
        result |= _split("task_feature_coef_", "task_feature_intercept_", effects, design)
    if columns.names is not None and all(isinstance(name, str) for name in columns.names):
        result["feature_names_in_"] = np.array(columns.names, dtype=object)
    if isinstance(columns.preprocessor, Formula):  # The columns' names are of what it makes.
        names = columns.preprocessor.feature_names_in_
        result |= {"feature_names_in_": names, "n_features_in_": len(names)}
    present = {name: value for name, value in result.items() if value is not None}
    prior = None if found.prior is None else _fitted(found.prior, found.prior_attributes)
    return present | found.attributes | {"prior_": prior, "preprocessor_": columns.preprocessor}


def requested_attribute(schema: Schema, found: Description, name: str) -> Array:
    """Make one of ``ON_REQUEST`` that was too large to store."""
    try:
        return _of_tasks(name, LevelWeights.of(schema, found))[name]
    except ValueError as error:
        raise AttributeError(f"{name} is too large. {error}") from None


def _of_tasks(name: str, levels: LevelWeights) -> dict[str, Any]:
    """Return one of ``ON_REQUEST``, with any intercepts that belong to it."""
    found, design = levels.description, levels.description.design
    if name == "coef_":
        return _split(
            name, "intercept_", levels.among(found.coef, levels.in_tasks(levels.mean)), design
        )
    if name == "coef_std_" and found.coef_std is not None:
        return _split(
            name,
            "intercept_std_",
            levels.among(found.coef_std, levels.in_tasks(levels.std)),
            design,
        )
    if name == "task_covariance_" and (psi := found.task_covariance) is not None:
        shown = np.flatnonzero(design.may_vary)
        for _ in range(2 * bool(levels.columns)):
            psi = levels.among(psi, shown=shown).swapaxes(-1, -2)
        return {name: psi}
    return {}


def _split(slopes: str, intercept: str, weights: Array, design: Design) -> dict[str, Any]:
    """Name the two parts of an array over the weights. Classes get an axis of their own."""
    if design.n_classes:
        weights = design.by_class(weights)
    first = weights[..., 0]
    return {slopes: weights[..., 1:], intercept: first if first.ndim else float(first)}


def _fitted(part: Any, attributes: dict[str, Any]) -> Any:
    result = copy(part)
    vars(result).update(attributes)
    return result


def _classes(schema: Schema) -> Any:
    """Return the two labels or, for a 2-D y, what scikit-learn's scorers expect of one."""
    if schema.classes is None or schema.layout != "columns" or len(schema.classes) > 2:
        return schema.classes
    count = len(schema.tasks.labels)
    if count == 1:  # [0] would be taken for a binary target's only class, and the scores negated.
        return schema.classes[None, :]
    # Two numbered labels would be taken for one binary target, and a column of scores dropped.
    return np.eye(2, dtype=int) if count == 2 else np.arange(count)
