"""Each row's linear predictor, split into parts that add up to it."""

import numpy as np

from latentmtl._data.effects import by_effect
from latentmtl._report.report import Report
from latentmtl._tables.query import Query, linear_predictor
from latentmtl._text import task_names
from latentmtl._typing import Array


def explain(fit: Report, query: Query) -> dict[str, Array]:
    """Return the parts by name: the population's, the task's, each effect's and any offset."""
    if query.task is None:
        raise ValueError(
            "explain splits one prediction for each row, but this model was fitted on a 2-D y. "
            "Name the task with task=."
        )
    found, schema, subset = fit.description, fit.schema, query.subset
    own = fit.model.mean_weights(subset)
    count = len(found.task_feature_coef)
    typical = found.mean + fit.model.task_features(subset)[:, :count] @ found.task_feature_coef
    parts = {
        "population": _predictors(fit, query, typical),
        "task": _predictors(fit, query, own - typical),
    }
    zeros, learned = 0 * parts["task"], query.learned_offset
    of_effects = [
        sum(each, zeros) for each in by_effect(schema.effects, fit.model.block_parts(query))
    ]
    if learned is not None and schema.offset_reader is not None:
        of_effects[schema.offset_reader.place] = learned
    for reader_place, (reader, values) in enumerate(zip(schema.effects, of_effects, strict=True)):
        name = reader.effect.name
        if reader_place >= len(schema.effects) - len(schema.columns.named_groups):
            parts["population"] = parts["population"] + values  # They are a column's weights.
            continue
        parts[f"{name} {len(parts) - 1}" if name in parts else name] = values
    if schema.columns.places.offset is not None:
        parts["offset"] = query.shifted(zeros if learned is None else -learned)
    if not found.design.n_classes:
        return parts
    return {
        f"{label}: {name}": values[:, c] - values.mean(1)
        for c, label in enumerate(task_names(np.asarray(schema.classes)))
        for name, values in parts.items()
    }


def _predictors(fit: Report, query: Query, weights: Array) -> Array:
    """Return what the tasks' weights give in each row, and for each class if it has its own."""
    if not fit.design.n_classes:
        return linear_predictor(query.X, query.task, weights)
    by_class = fit.design.by_class(weights).swapaxes(0, 1)
    return np.column_stack([linear_predictor(query.X, query.task, own) for own in by_class])
