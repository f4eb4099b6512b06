"""Warnings about what the data cannot settle. Each names the columns or rows, and the remedy."""

from functools import partial
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from latentmtl._data.columns import ColumnLayout
from latentmtl._data.schema import Schema
from latentmtl._data.text_levels import MISSING
from latentmtl._formula import Formula
from latentmtl._formula.limits import MOST_CELLS
from latentmtl._formula.separation import SEPARATION, separating_columns
from latentmtl._model.description import Description, Design
from latentmtl._model.fitted import FittedModel
from latentmtl._model.model import VariationalModel
from latentmtl._numerics.linalg import dense
from latentmtl._report.effect_checks import check_groupings
from latentmtl._report.ignored_tasks import check_ignored_tasks
from latentmtl._report.residual_checks import check_far_targets
from latentmtl._rows.profile import ColumnProfile
from latentmtl._rows.rows import Rows
from latentmtl._tables.query import Extrapolation
from latentmtl._tables.source import Source
from latentmtl._text import one_line
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood

_ALIASED = 1e-12
"""The eigenvalue of the columns' correlation below which they are linearly dependent."""
_MOST_NAMED = 6
_FEWEST_SUMMED = 10


def check_data(
    schema: Schema, source: Source, model: FittedModel, description: Description
) -> tuple[str, ...]:
    """Return a message for each fault that the training rows show under the fitted model."""
    of_groupings = check_groupings(schema, source, model.likelihood)
    sums = np.zeros((3, len(source.counts)))
    for tasks, part in source.map(
        lambda tasks: partial(_task_sums, has_labels=model.likelihood.is_classifier)
    ):
        sums[:, tasks] += part
    n_rows, totals, squares = sums
    # On a chain, its neighbours show what a single row cannot.
    is_chain = description.prior is not None and description.prior.ordered
    # A formula drops aliased columns itself, and may keep one that has a variance but no mean.
    has_formula = isinstance(schema.columns.preprocessor, Formula)
    has_intercept = description.design.fit_intercept
    messages = (
        None if has_formula else _aliased_columns(source, schema.columns, has_intercept),
        None if has_formula else _separated(schema, source, model),
        _cancelled_columns(schema.columns.feature_names, description.design),
        _row_of_totals(source.rows),
        None if is_chain else _one_row_each(n_rows, source.counts, model.likelihood),
        of_groupings,
        _constant_targets(source.counts, totals, squares, model.likelihood),
        check_far_targets(schema, source, model, description),
        check_ignored_tasks(schema, source, model, description.coef, n_rows),
    )
    return tuple(filter(None, messages))


def _task_sums(rows: Rows, has_labels: bool) -> Array:
    """Count each task's rows, and sum labels and their squares."""
    long = rows if rows.task is not None else rows.by_observation()[0]
    task: Any = long.task
    total: Any = partial(np.bincount, task, minlength=rows.n_tasks)
    share, zeros = long.sample_weight, np.zeros(rows.n_tasks)
    weighted = long.y if share is None else share * long.y
    of_labels = [total(weighted), total(weighted * long.y)] if has_labels else [zeros, zeros]
    return np.array([rows.counts() if share is None else total(), *of_labels])


def _aliased_columns(source: Source, columns: ColumnLayout, has_intercept: bool) -> str | None:
    profile, names = source.profile, columns.feature_names
    if profile is None or source.counts.sum() <= 2 * len(names):
        return None
    correlation = profile.correlation_about(has_intercept)
    # The user made neither the levels' sum nor the indicators of gaps that come together.
    is_used = np.diag(correlation) != 0
    is_used[columns.feature_map.references] = False
    if columns.encoding is not None and columns.encoding.raw:
        is_used &= [not name.endswith(f"={MISSING}") for name in names]
    used = np.flatnonzero(is_used)
    values, vectors = np.linalg.eigh(correlation[np.ix_(used, used)])
    null = vectors[:, values < _ALIASED * max(1, len(used))]
    if not null.size:
        return None
    is_linked = np.abs(null @ null.T) > 1e-8
    labels = connected_components(is_linked, directed=False)[1]
    groups = [names[used[labels == each]] for each in np.unique(labels[is_linked.any(1)])]
    listed = "; ".join(_listed(group) for group in groups[:_MOST_NAMED])
    return (
        f"These columns are aliased, each being a linear combination of the others and a constant: "
        f"{listed}. Predictions are sound, but the data cannot tell their weights apart. Drop one "
        "column of each set, as drop='first' does for dummies."
    )


def _separated(schema: Schema, source: Source, model: FittedModel) -> str | None:
    """Find columns whose mean weights only a prior could keep finite. A formula refuses them."""
    rows, profile = source.rows, source.profile
    if rows is None or not isinstance(model, VariationalModel) or model.layer is not None:
        return None
    population, likelihood = model.population, model.likelihood
    if population.regularization or not population.fit_mean or population.is_wide:
        return None
    if likelihood._has_exact_evidence or not 0 < rows.y.size * rows.X.shape[1] <= MOST_CELLS:
        return None
    if _has_found_its_peak(model, profile):  # This spares most fits a linear program.
        return None
    long, first = rows.melted(), int(population.scaling.intercept)
    matrix = np.c_[np.ones((len(long.y), first)), dense(long.X)]
    n_classes = 0 if schema.classes is None else len(schema.classes)
    places = separating_columns(matrix, bool(first), long.y, n_classes, likelihood, long.columns)
    if not (places := [j - first for j in places if j >= first]):
        return None
    names = schema.columns.feature_names[places]
    together = f", together with {_listed(names[1:])}," * (len(names) > 1)
    return f"Column {_listed(names[:1])}{together} {SEPARATION}"


def _has_found_its_peak(model: VariationalModel, profile: ColumnProfile | None) -> bool:
    """Say whether the fit itself shows that no mean weight is on its way to infinity.

    On that way, the separated rows have about as much curvature in all as a step still gains. So
    the least curvature in any row's predictor must be a hundred times that.
    """
    population, record = model.population, model.record
    if profile is None or population.in_row_space or population.predictors.has_situations:
        return False
    # Thresholds may run off with the weights, and a chosen bound keeps its curvature on the way.
    if model.likelihood.is_ordered or not model.likelihood._is_refined:
        return False
    evidence: Any = model.states.statistics.evidence
    if not record.converged or len(record.objectives) < 3 or len(evidence) > 1:
        return False
    scaling, curvature = population.scaling, evidence[0].matrix.sum(0)[:-1, :-1]
    farthest = np.abs(profile.extremes - scaling.origin).max(0) * scaling.factor
    least = np.linalg.eigvalsh(curvature)[0] / (scaling.intercept + farthest @ farthest)
    return bool(least > 100 * max(np.ptp(record.objectives[-3:]), 1e-4))


def _cancelled_columns(names: Array, design: Design) -> str | None:
    if design.observation != "situation" or design.units.all():
        return None
    return (
        "These columns are the same for all the alternatives of each situation, and so cancel: "
        f"{_listed(names[design.units[1:] == 0])}. If they describe the respondent, name them in "
        "task_features. Otherwise multiply them by an attribute, or drop them."
    )


def _row_of_totals(rows: Rows | None) -> str | None:
    """Find the sum that a spreadsheet keeps below its data."""
    if rows is None or rows.y.ndim > 1 or len(rows.y) <= _FEWEST_SUMMED:
        return None
    last, others = rows.y[-1], rows.y[:-1]
    if not abs(others.sum() - last) < 1e-4 * abs(last) or np.abs(others).max() > abs(last) / 2:
        return None
    if np.count_nonzero(others) < _FEWEST_SUMMED:
        return None
    return (
        f"The last target, {last:.6g}, is the sum of all the others. If that row holds a "
        "spreadsheet's totals, drop it."
    )


def _listed(names: Array) -> str:
    shown = [repr(one_line(name, 30)) for name in names[:_MOST_NAMED]]
    return ", ".join(shown + ["..."] * (len(names) > _MOST_NAMED))


def _one_row_each(n_rows: Array, counts: Array, likelihood: Likelihood) -> str | None:
    # Counts and trials have a known variance, so there one row does show a task's level.
    has_known_variance = likelihood.is_discrete and not len(likelihood.parameters_)
    has_known_variance |= likelihood._has_exact_evidence and not likelihood._learns_noise
    if len(n_rows) < 2 or n_rows.max() > 1 or counts.max() >= 2 or has_known_variance:
        return None
    return (
        f"Each of the {len(n_rows):,} tasks has one row, so differences between tasks cannot be "
        "told from noise, and the prior alone divides the variance between them. If the task ids "
        "number the rows, give the ids of groups instead."
    )


def _constant_targets(
    counts: Array, totals: Array, squares: Array, likelihood: Likelihood
) -> str | None:
    """Find labels that belong to the task and not to the row."""
    has_several = counts >= 2
    if not likelihood.is_classifier or has_several.sum() < 2:
        return None
    counts, means = counts[has_several], totals[has_several] / counts[has_several]
    if (squares[has_several] / counts - means**2).max() > 1e-12:
        return None
    # Few rows and a rare class can leave every task with one class by chance.
    shares = np.unique(means.round(6), return_counts=True)[1] / len(means)
    if np.log((shares ** counts[:, None]).sum(1)).sum() > np.log(1e-6):
        return None
    return (
        "The label is constant within every task, so a known task's rows give its label away, and "
        "the weights say little. Validate on new tasks, as GroupKFold does, or give each task one "
        "row and fit a model without tasks."
    )


def extrapolation_message(far: Extrapolation, names: Array) -> str:
    """Return the warning about rows to predict that lie far outside the training rows."""
    outcome = "Those predictions extend a straight line far beyond the data"
    if far.held is not None:
        outcome = "Its effect may not go on growing, so it is held level near that range"
    return (
        f"Column {one_line(names[far.feature], 40)!r} reaches {far.value:.4g}, but in training it "
        f"ran from {far.seen[0]:.4g} to {far.seen[1]:.4g}. {outcome}. Check its units or, if it "
        "has a long tail, give its logarithm."
    )
