"""Effects as plain containers, and back. Format 2 was the first to have them."""

from typing import Any

import numpy as np

from latentmtl._data.effects import EffectReader
from latentmtl._data.levels import LevelIndex
from latentmtl._data.task_index import TaskIndex
from latentmtl._evidence.layout import Cells, Layout
from latentmtl._evidence.levels import levels_of
from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._model.effects import FittedEffects
from latentmtl._model.kept_covariance import KeptCovariance
from latentmtl._model.level_sums import BlockSums, LevelSums, level_sums
from latentmtl._model.posteriors import TaskPosteriors
from latentmtl._rows.blocks import BlockEstimate
from latentmtl._saving.compact import compact, expanded, read_matrix, write_matrix
from latentmtl._solvers.sparse.means import Border

Saved = dict[str, Any]


def write_reader(reader: EffectReader) -> Saved:
    """Write an effect and what the fit has seen of its columns."""
    return {
        "effect": reader.effect,
        "labels": [(each.labels, each.has_zone) for each in reader.levels.labels],
        "pairs": [each.labels for each in reader.levels.pairs],
        "kinds": list(reader.kinds.items()),
        "n_blocks": reader.n_blocks,
        "date_orders": list(reader.date_orders.items()),
    }


def read_reader(saved: Saved) -> EffectReader:
    """Undo :func:`write_reader`."""
    levels = LevelIndex(
        tuple(TaskIndex.of(labels, None, has_zone) for labels, has_zone in saved["labels"]),
        tuple(TaskIndex.of(labels, None) for labels in saved["pairs"]),
    )
    return EffectReader(
        saved["effect"],
        levels,
        dict(saved["kinds"]),
        saved["n_blocks"],
        dict(saved["date_orders"]),
    )


def write_effects(effects: FittedEffects, tasks: TaskPosteriors) -> Saved:
    """Write the posterior over the coefficients. ``tasks`` holds all that the model knows."""
    layout, kept = effects.layout, effects.kept
    pooled = [] if kept is not None else level_sums(effects, tasks)
    return {
        "levels": [
            (each.keys.real, each.time, each.n_terms, each.covariance_type)
            for each in layout.levels
        ],
        "cells": [(*pair, c.task, c.first, c.second) for pair, c in layout.cells.items()],
        "evidence": [(each.rest.matrix, list(each.rest.sums.values())) for each in pooled],
        "level_sums": _level_sums(pooled) if pooled and pooled[0].blocks else None,
        "covariances": kept
        and {"parts": list(map(write_matrix, kept.parts)), "loadings": kept.of_loadings},
        "parameters": effects.parameters,
        "means": effects.means,
        "budget": effects.budget,
        "shares": effects.shares,
        "factor": effects.factor,
        "known": compact(effects.known),
        "free": effects.border.free,
        "loadings_precision": effects.border.precision,
        # They would take a factorisation to find again.
        "estimates": [
            {
                "mean": each.mean,
                "covariance": each.covariance,
                "prior_covariance": each.prior_covariance,
                "persistence": each.persistence,
                "effective_df": each.effective_df,
            }
            for each in effects.estimates
        ],
    }


def _level_sums(pooled: list[LevelSums]) -> Saved:
    """Write what fills in the cells of blocks that cross the tasks."""
    return {
        "pooled_features": pooled[0].is_pooled,
        "task_weights": pooled[0].weights,
        "task_sizes": compact(pooled[0].sizes),
        "branches": [
            [(b, own.features, own.of_level, compact(own.of_task)) for b, own in e.blocks.items()]
            for e in pooled
        ],
    }


def read_effects(saved: Saved, copies: int) -> FittedEffects:
    """Undo :func:`write_effects`."""
    levels = tuple(
        levels_of(level if time is None else level + 1j * time, n_terms, covariance_type, copies)
        for level, time, n_terms, covariance_type in saved["levels"]
    )
    known, kept = expanded(saved["known"]), saved["covariances"]
    sizes = [len(known), *map(len, levels)]
    cells = {
        (a, b): Cells(task, first, second, (sizes[0], sizes[a], sizes[b]))
        for a, b, task, first, second in saved["cells"]
    }
    layout = Layout(sizes[0], levels, cells)
    evidence = [
        WeightEvidence(matrix, layout=layout, sums=dict(zip(cells, sums, strict=True)))
        for matrix, sums in saved["evidence"] or [(np.zeros((0, 0, 0)), [])]
    ]
    if (pooled := saved["level_sums"]) is not None:
        shared = pooled["pooled_features"], pooled["task_weights"], expanded(pooled["task_sizes"])
        for j, branch in enumerate(pooled["branches"]):
            blocks = {b: BlockSums(x, level, expanded(task)) for b, x, level, task in branch}
            evidence[j] = LevelSums(evidence[j], *shared, blocks).filled(
                layout.by_block(saved["means"])
            )
    return FittedEffects(
        evidence=tuple(evidence),
        parameters=saved["parameters"],
        means=saved["means"],
        budget=saved["budget"],
        shares=saved["shares"],
        factor=saved["factor"],
        known=known,
        border=Border.flat(saved["free"])._replace(precision=saved["loadings_precision"]),
        estimates=tuple(
            BlockEstimate(
                level=own.keys.real.astype(np.intp),
                time=own.time,
                mean=each["mean"],
                covariance=each["covariance"],
                prior_covariance=each["prior_covariance"],
                persistence=each["persistence"],
                effective_df=each["effective_df"],
            )
            for own, each in zip(levels, saved["estimates"], strict=True)
        ),
        kept=kept and KeptCovariance(tuple(map(read_matrix, kept["parts"])), kept["loadings"]),
    )
