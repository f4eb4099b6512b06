"""The part of a summary that says how tasks are related."""

import numpy as np

from latentmtl._report.layout import Section
from latentmtl._report.report import Report
from latentmtl._report.segments import candidates_section, entropy_note
from latentmtl._text import number, one_line, task_names
from latentmtl._typing import Array

_EXAMPLES = 3
_MAX_COLUMNS = 6


def latent_sections(fit: Report, max_rows: int) -> list[Section]:
    """Describe clusters, atoms, components and the transition, as far as the model has them."""
    found, sections = fit.description, []
    max_rows = -(-max_rows // 2)
    if found.layer_coef is not None:
        inputs, weights = fit.schema.columns.feature_names, found.layer_coef
        sections.append(_largest_weights("hidden unit", weights, weights, inputs, max_rows))
    if len(found.components) and not fit.prior.memberships:
        sizes = fit.comparable(found.components)
        sections.append(_largest_weights("component", found.components, sizes, fit.names, max_rows))
    if found.labels is not None:
        sections.append(_groups(fit, found.labels, max_rows))
        if found.candidates:
            sections.append(candidates_section(fit))
    if "transition_" in found.prior_attributes:
        sections.append(_transition(found.prior_attributes["transition_"]))
    return sections


def _largest_weights(
    noun: str, weights: Array, sizes: Array, names: Array, max_rows: int
) -> Section:
    """List the few weights of each row whose size is largest."""
    rows = []
    for h, (own, size) in enumerate(zip(weights[:max_rows], sizes, strict=False)):
        places = np.argsort(-np.abs(size), kind="stable")[:_EXAMPLES]
        terms = [f"{one_line(names[j])} {own[j]:+.3g}" for j in places if own[j]]
        rows.append((str(h), ", ".join(terms) or "none"))
    notes = (f"The first {len(rows)} of {len(weights)}.",) * (len(rows) < len(weights))
    return Section(f"{noun.capitalize()}s", (noun, "largest weights"), tuple(rows), "><", notes)


def _groups(fit: Report, labels: Array, max_rows: int) -> Section:
    noun = "cluster" if fit.prior.memberships else "atom"
    sizes = np.bincount(labels, minlength=len(fit.description.components) * fit.prior.memberships)
    used = np.flatnonzero(sizes)
    shown = np.sort(used[np.argsort(-sizes[used], kind="stable")[:max_rows]])
    gate = _gate_inputs(fit)[:, :_EXAMPLES]
    rows = []
    for label in shown:
        members = np.flatnonzero(labels == label)
        names = [one_line(name) for name in task_names(fit.tasks[members[:_EXAMPLES]])]
        rows.append(
            (
                str(label),
                f"{len(members):,}",
                f"{len(members) / len(labels):.0%}",
                *map(number, gate[members].mean(0)),
                ", ".join(names + ["..."] * (len(members) > _EXAMPLES)),
            )
        )
    notes = [f"The largest {len(shown)} of {len(used)} in use."] * (len(shown) < len(used))
    if fit.prior.memberships and len(used) < len(sizes):
        notes.append(f"Empty clusters: {one_line(np.flatnonzero(sizes == 0).tolist(), 60)}.")
    if fit.description.memberships is not None and len(used) > 1:
        notes.append(entropy_note(fit.description.memberships, len(sizes)))
    means = [f"mean {one_line(name)}" for name in fit.task_feature_names[: gate.shape[1]]]
    header = (noun, "tasks", "share", *means, "members")
    align = ">" * (len(header) - 1) + "<"
    return Section(f"{noun.title()}s", header, tuple(rows), align, tuple(notes))


def _gate_inputs(fit: Report) -> Array:
    """Return the task features in the user's units, if they choose the cluster."""
    standardised, factor = fit.design.gate_inputs, fit.schema.task_feature_factor
    if not standardised.size:
        return standardised
    return fit.schema.task_feature_origin + standardised / np.where(factor > 0, factor, 1.0)


def _transition(transition: Array) -> Section:
    moduli = np.sort(np.abs(np.linalg.eigvals(transition)))[::-1][:_MAX_COLUMNS]
    note = f"Persistence per step (1 is a random walk): {', '.join(f'{m:.3f}' for m in moduli)}."
    if len(transition) > _MAX_COLUMNS:
        return Section("Transition", notes=(note, "The matrix is prior_.transition_."))
    header = ("to", *(f"from {h}" for h in range(len(transition))))
    rows = tuple((str(h), *(f"{v:.3f}" for v in row)) for h, row in enumerate(transition))
    return Section("Transition", header, rows, ">" * len(header), (note,))
