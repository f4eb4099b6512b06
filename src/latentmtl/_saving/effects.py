"""Effects as plain containers, and back. Format 2 was the first to have them."""

from typing import Any

from latentmtl._data.effects import EffectReader
from latentmtl._data.levels import LevelIndex
from latentmtl._data.task_index import TaskIndex
from latentmtl._evidence.layout import Cells, Layout
from latentmtl._evidence.levels import levels_of
from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._model.effects import FittedEffects
from latentmtl._rows.blocks import BlockEstimate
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
        dict(saved.get("date_orders", ())),
    )


def write_effects(effects: FittedEffects) -> Saved:
    """Write the posterior over the coefficients."""
    layout = effects.layout
    return {
        "levels": [
            (each.keys.real, each.time, each.n_terms, each.covariance_type)
            for each in layout.levels
        ],
        "cells": [(*pair, c.task, c.first, c.second) for pair, c in layout.cells.items()],
        "evidence": [(each.matrix, list(each.sums.values())) for each in effects.evidence],
        "parameters": effects.parameters,
        "means": effects.means,
        "budget": effects.budget,
        "shares": effects.shares,
        "factor": effects.factor,
        "known": effects.known,
        "free": effects.border.free,
        "loadings_precision": effects.border.precision,
        # They would take a factorisation to find again. The class is public, so its names stay.
        "estimates": [dict(vars(each)) for each in effects.estimates],
    }


def read_effects(saved: Saved, copies: int) -> FittedEffects:
    """Undo :func:`write_effects`."""
    levels = tuple(
        levels_of(level if time is None else level + 1j * time, n_terms, covariance_type, copies)
        for level, time, n_terms, covariance_type in saved["levels"]
    )
    sizes = [len(saved["known"]), *map(len, levels)]
    cells = {
        (a, b): Cells(task, first, second, (sizes[0], sizes[a], sizes[b]))
        for a, b, task, first, second in saved["cells"]
    }
    layout = Layout(sizes[0], levels, cells)
    return FittedEffects(
        evidence=tuple(
            WeightEvidence(matrix, layout=layout, sums=dict(zip(cells, sums, strict=True)))
            for matrix, sums in saved["evidence"]
        ),
        parameters=saved["parameters"],
        means=saved["means"],
        budget=saved["budget"],
        shares=saved["shares"],
        factor=saved["factor"],
        known=saved["known"],
        border=Border.flat(saved["free"])._replace(precision=saved["loadings_precision"]),
        estimates=tuple(BlockEstimate(**each) for each in saved["estimates"]),
    )
