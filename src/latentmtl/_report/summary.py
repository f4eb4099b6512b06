"""A screenful about a fitted model."""

from typing import Any

import numpy as np

from latentmtl._data.effects import fitted_effects
from latentmtl._model.model import VariationalModel
from latentmtl._report.layout import Section, Summary
from latentmtl._report.raw_columns import column_sections
from latentmtl._report.report import Report
from latentmtl._report.residual_checks import set_aside_note
from latentmtl._report.structure import latent_sections
from latentmtl._report.variance_table import correlations, variance_shares
from latentmtl._text import counted, number, one_line
from latentmtl._typing import Array

_MOST_PART_ROWS = 12


def summarise(fit: Report, max_rows: int) -> Summary:
    """Describe a model, with at most ``max_rows`` rows in a table."""
    found, present, population = fit.description, fit.present, fit.model.population_variances()
    errors, spread = np.sqrt(population.errors), np.sqrt(population.between)
    errors[:, fit.design.units == 0] = np.nan
    levels = fit.levels
    pairs = {
        "feature": (fit.names, levels.names),
        "mean": (found.mean, levels.mean),
        "std_error": (errors[0], levels.std),
        "task_std": (spread, 0.0),
        "varies": (fit.design.has_variance, False),
    }
    weights = {k: levels.among(own[present], more, present) for k, (own, more) in pairs.items()}
    moved, count = np.flatnonzero(fit.design.may_vary), len(found.task_feature_coef)
    factor = fit.schema.task_feature_factor[:count, None]
    effects = {
        "task_feature": np.repeat(fit.task_feature_names[:count], len(moved)),
        "feature": np.tile(fit.names[moved], count),
        "effect": (found.task_feature_coef * factor)[:, moved].ravel(),
        "std_error": (errors[1:] * factor)[:, moved].ravel(),
    }
    sections = [_overview(fit), *column_sections(fit.schema.columns, max_rows)]
    sections.append(_weights(fit, errors[0], spread, max_rows))
    if count:
        size = np.abs(found.task_feature_coef * fit.design.units)[:, moved].ravel()
        sections.append(_effects(effects, size, -(-max_rows // 2)))
    if fit.schema.effects:
        sections.append(_other_effects(fit))
    if found.prior is not None and found.coef_std is not None and not fit.model.is_compact:
        sections += _variance_sections(fit, -(-max_rows // 2))
    return Summary(weights, effects, (*sections, *latent_sections(fit, max_rows)))


def _overview(fit: Report) -> Section:
    found, counts, method = fit.description, fit.counts, fit.description.method
    sizes = f"{counts.min():,.0f} to {counts.max():,.0f}" if np.ptp(counts) else f"{counts[0]:,.0f}"
    total = counted(counts.sum(), fit.design.observation)
    data = [counted(len(counts), "task"), f"{total} ({sizes} per task)"]
    size = counted(len(found.components), "cluster" if fit.prior.memberships else "component")
    steps = counted(len(found.objectives), "iteration")
    progress = f"converged in {steps}" if found.converged else f"NOT converged after {steps}"
    rows = [
        ("data", ", ".join([*data, counted(len(fit.levels.all_features), "feature")])),
        ("prior", f"{_call(fit.prior)}, {size}" if found.prior else "none"),
        ("likelihood", _call(found.likelihood)),
        *_event_rows(fit),
        *_transform_rows(fit),
        *_likelihood_rows(found.likelihood_attributes),
        ("inference", f"{method.name}, {progress}"),
        *method.details,
        (method.objective_name, f"{found.bound:,.2f}"),
    ]
    notes = [*fit.schema.warnings, *found.warnings, *method.notes]
    if isinstance(fit.model, VariationalModel) and fit.model.record.set_aside:
        notes.append(set_aside_note(fit.schema, fit.model.record.set_aside))
    if not found.converged:
        notes.append("See the fit's ConvergenceWarning. Raise max_iter, or use fewer components.")
    return Section(fit.schema.columns.owner, rows=tuple(rows), notes=tuple(notes))


def _call(part: object) -> str:
    return one_line(" ".join(repr(part).split()))


def _event_rows(fit: Report) -> list[tuple[str, str]]:
    text = f"{one_line(fit.event)}: the weights move its log-odds"
    return [] if fit.event is None else [("event", text)]


def _transform_rows(fit: Report) -> list[tuple[str, str]]:
    if (transform := fit.schema.transform) is None:
        return []
    y = f"(y + {transform.shift:.4g})" if transform.shift else "y"
    scale = (
        f"({y}**{transform.power:g} - 1) / {transform.power:g}" if transform.power else f"log {y}"
    )
    return [("transform", f"the weights, effects and noise are those of {scale}")]


def _likelihood_rows(attributes: dict[str, Any]) -> list[tuple[str, str]]:
    """Show what the likelihood has learned. Noise is shown as a standard deviation."""
    rows = []
    for name, value in attributes.items():
        if name == "noise_variance_" and np.ptp(attributes.get("task_noise_variance_", 0.0)):
            deviations = np.sqrt(attributes["task_noise_variance_"])
            low, middle, high = map(number, np.quantile(deviations, [0, 0.5, 1]))
            rows.append(("noise std", f"{middle} in the median task, from {low} to {high}"))
        elif name == "noise_variance_":
            rows.append(("noise std", number(np.sqrt(value))))
        elif name.endswith("_coef_names_") or (name.endswith("_task_std_") and not value):
            continue
        elif name.endswith("_coef_"):
            pairs = zip(attributes[f"{name}names_"], value, strict=True)
            shown = [(f"{name[:-6]}: {one_line(str(n), 30)}", number(v)) for n, v in pairs if v]
            rows += shown[:_MOST_PART_ROWS]
        elif name == "dispersion_" and "power_" not in attributes:
            rows.append(("dispersion", f"{value:.2f} (1 for Poisson counts)"))
        elif "noise_" not in name:
            cells = (number(v) if isinstance(v, float) else str(v) for v in np.ravel(value))
            rows.append((one_line(name.strip("_")), one_line(", ".join(cells), 60)))
    return rows


def _weights(fit: Report, errors: Array, spread: Array, max_rows: int) -> Section:
    size = np.hypot(fit.description.mean, spread)
    size[0] = np.inf
    shown = fit.largest(size, max_rows)
    rows = tuple(
        (
            one_line(fit.names[j]),
            number(fit.description.mean[j]),
            number(errors[j]),
            _spread_cell(fit, j, spread[j]),
        )
        for j in shown
    )
    notes = _cut(len(shown), len(fit.present), "weights")
    notes += fit.description.method.notes_on_weights
    if (fit.design.may_vary & ~fit.design.has_variance)[shown].any():
        count = counted(fit.design.has_variance.sum(), "weight")
        notes.append(
            f"The evidence supports a variance between tasks for {count}. Those marked "
            "'none found' have none."
        )
    for j, slope in list(fit.description.between_coef.items())[:max_rows]:
        notes.append(
            f"{one_line(fit.names[j])} is measured from each task's own mean. The "
            f"table has its slope within tasks; between tasks it is {number(slope)}."
        )
    if fit.description.between_coef or fit.description.regresses_unseen_tasks:
        notes.append(
            "A task with no rows is predicted by the slopes across all tasks' rows, since its "
            "columns say something of its weights."
        )
    if (fit.design.units[shown] == 0).any():
        constant = one_line(", ".join(fit.names[shown][fit.design.units[shown] == 0]))
        notes.append(f"Constant in the training rows, and so left out: {constant}.")
    if fit.prior.ordered:
        notes.append(
            "The mean is the chain's level at s = 0. A persistent chain can stay far away."
        )
    header = ("feature", "mean", "std error", "std between tasks")
    return Section("Population weights", header, rows, "<>>>", tuple(notes))


def _spread_cell(fit: Report, place: int, spread: float) -> str:
    if not fit.design.may_vary[place]:
        return "shared"
    return number(spread) if fit.design.has_variance[place] else "none found"


def _effects(effects: dict[str, Array], size: Array, max_rows: int) -> Section:
    shown = np.sort(np.argsort(-size, kind="stable")[:max_rows])
    rows = tuple(
        (one_line(source), one_line(target), number(effect), number(error))
        for source, target, effect, error in zip(*(v[shown] for v in effects.values()), strict=True)
    )
    notes = _cut(len(shown), len(size), "effects")
    notes.append("The population weights hold at the mean of the task features.")
    header = ("task feature", "moves", "per unit", "std error")
    return Section("Effects of task features", header, rows, "<<>>", tuple(notes))


def _other_effects(fit: Report) -> Section:
    rows = tuple(
        (one_line("" if j else effect.name), one_line(term), number(std), remark)
        for effect in fitted_effects(fit.schema.effects, fit.description.blocks)
        for j, (term, std, remark) in enumerate(effect.summary_rows())
    )
    return Section("Effects", ("effect", "term", "std", ""), rows, "<<><")


def _variance_sections(fit: Report, max_rows: int) -> list[Section]:
    """Show the strongest correlations, and how the groupings and the noise share the variance."""
    model, sections = fit.model.with_posterior("summary"), []
    if pairs := correlations(fit, model):
        shown = np.sort(np.argsort([-abs(each.value) for each in pairs], kind="stable")[:max_rows])
        rows = tuple(
            (*(one_line(name) for name in pairs[j][:3]), f"{pairs[j].value:+.3f}") for j in shown
        )
        notes = (f"The strongest {len(shown)} of {len(pairs):,}.",) * (len(shown) < len(pairs))
        header = ("group", "term", "with", "correlation")
        sections.append(Section("Correlations", header, rows, "<<<>", notes))
    if len(shares := variance_shares(fit, model)) > 1:
        cells = tuple((one_line(name), f"{share:.1%}") for name, share in shares.items())
        sections.append(Section("Shares of variance", rows=cells, align="<>"))
    return sections


def _cut(shown: int, total: int, attribute: str) -> list[str]:
    note = f"The largest {shown:,} of {total:,}. Raise max_rows, or read summary().{attribute}."
    return [note] if shown < total else []
