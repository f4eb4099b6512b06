"""Targets that stand far apart from the others, and that a Gaussian fit has kept or set aside."""

import numpy as np

from latentmtl._data.schema import Schema
from latentmtl._fitting.far_rows import UNEXPLAINED, FarRows, has_far_targets, searches
from latentmtl._fitting.training_rows import with_effects_as_offset
from latentmtl._model.description import Description
from latentmtl._model.fitted import FittedModel
from latentmtl._model.record import SetAside
from latentmtl._tables.source import Source
from latentmtl._text import counted, one_line, task_names

_CHANCE = 1e-3
_MOST_NAMED = 10


def check_far_targets(
    schema: Schema, source: Source, model: FittedModel, description: Description
) -> str | None:
    """Warn of such targets if they are in the fit, and the features do not explain them."""
    noise = description.likelihood_attributes.get("task_noise_variance_")
    if not model.likelihood._learns_noise:
        return None
    # A series finds its own outliers.
    if noise is None or getattr(model, "series", None) or not has_far_targets(source):
        return None
    source = with_effects_as_offset(source, model)
    rows = FarRows.of(source, searches(source, model, description.coef, noise + 1e-300, None))
    far = rows.in_minority(rows.with_far_targets(rows.weight > 0, _CHANCE), source.counts)
    distance = np.abs(rows.y - rows.medians[0]) * far
    if np.abs(rows.residual[far]).sum() <= UNEXPLAINED * distance.sum():
        return None
    y, task = _target(schema, rows.y[distance.argmax()]), rows.task[distance.argmax()]
    return (
        f"The fit keeps {counted(far.sum(), 'target')} far apart from all others, such as "
        f"y={y:.6g} in task {_name(schema, task)}. If those are errors, "
        "correct or drop them, or use likelihood='student_t'."
    )


def set_aside_note(schema: Schema, rows: SetAside) -> str:
    """Name the rows that the fit took for gross errors."""
    names, cells = ["y", *schema.columns.feature_names], []
    for task, position, feature, value in list(zip(*rows, strict=True))[:_MOST_NAMED]:
        value = value if feature >= 0 else _target(schema, value)
        cell = f"{one_line(names[feature + 1], 30)}={value:.6g} in task {_name(schema, task)}"
        cells.append(cell + (f" (position {position})" if position >= 0 else ""))
    return (
        f"Set aside as gross errors, {counted(len(rows.task), 'row')}: "
        f"{'; '.join(cells + ['...'] * (len(rows.task) > _MOST_NAMED))}. "
        "GaussianLikelihood(noise='shared') keeps every row."
    )


def _target(schema: Schema, y: float) -> float:
    """Undo any transform."""
    return y if schema.transform is None else float(schema.transform.inverse(np.array([y]))[0])


def _name(schema: Schema, task: int) -> str:
    return one_line(task_names(schema.tasks.labels[[task]])[0], 20)
