"""Clusters and atoms as an analyst reports them."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import entr, ndtri

from latentmtl._errors.segments import segment_labels, segment_means, segment_variances
from latentmtl._report.frames import frame_like_input
from latentmtl._report.layout import Section
from latentmtl._report.report import Report
from latentmtl._rows.feature_map import FeatureMap
from latentmtl._typing import Array


def segment_table(fit: Report, coverage: float) -> Any:
    """Return a row for each segment and weight, as a frame of the kind that the user fitted on."""
    if fit.description.labels is None:
        raise ValueError(
            f"segment_table needs tasks in clusters or atoms, but prior={fit.description.prior!r} "
            "has none. Fit with prior='multinomial' or 'dirichlet_process'."
        )
    model, present = fit.model.with_posterior("segment_table"), fit.present
    memberships, labels = model.states.responsibilities, segment_labels(model)
    memberships = memberships[:, : model.record.n_tasks]
    # Clusters were asked for, and so an empty one is shown. A spare atom is not.
    shown = np.arange(len(labels)) if fit.prior.memberships else np.unique(memberships.argmax(0))
    shown = shown[np.argsort(labels[shown])]
    shares = memberships[shown].sum(1) / memberships[shown].sum()

    features = fit.schema.columns.feature_map
    if fit.description.layer_coef is not None:  # The weights belong to hidden units.
        features = FeatureMap()
    has_constant = features.has_constant or fit.design.observation == "situation"
    features = replace(features, has_constant=has_constant, copies=max(1, fit.design.n_classes))
    std = np.where(fit.design.units == 0, np.nan, np.sqrt(segment_variances(model, features)))
    estimate, std = (each[np.ix_(shown, present)].ravel() for each in (segment_means(model), std))
    reach = ndtri(0.5 + coverage / 2) * std
    columns = {
        "segment": np.repeat(labels[shown], len(present)),
        "share": np.repeat(shares, len(present)),
        "term": np.tile(fit.names[present], len(shown)),
        "estimate": estimate,
        "std": std,
        "lower": estimate - reach,
        "upper": estimate + reach,
    }
    return frame_like_input(fit, columns)


def entropy_note(memberships: Array, n_groups: int) -> str:
    """Say how clearly the tasks divide, by the relative entropy of latent-class analysis."""
    entropy = max(0.0, 1 - entr(memberships).sum(0).mean() / np.log(n_groups))
    return (
        f"Entropy {entropy:.2f}: 1 if every task's segment is certain, and 0 if none is known. "
        "segment_table() has each segment's weights."
    )


def candidates_section(fit: Report) -> Section:
    """List the evidence for each number of clusters, or of the atoms' dimensions, tried."""
    candidates, n_chosen = fit.description.candidates, len(fit.description.components)
    noun = "clusters" if fit.prior.memberships else "components"
    rows = tuple(
        (str(size), f"{bound:,.1f}", f"{score:,.1f}", "chosen" if size == n_chosen else "")
        for size, bound, score in candidates
    )
    note = (
        "The evidence is the lower bound of a rough fit. The highest after a charge for each "
        "parameter is chosen."
    )
    header = (noun, "evidence", "after the charge", "")
    return Section(f"Number of {noun}", header, rows, ">>><", (note,))
