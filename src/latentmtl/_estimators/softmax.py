"""The rows of choices and of several classes as a source, and what they cannot be given."""

from collections.abc import Sequence

import numpy as np

from latentmtl._data.effects import by_effect
from latentmtl._data.schema import Schema
from latentmtl._rows.blocks import Block
from latentmtl._rows.rows import Rows
from latentmtl._selection.specification import Specification
from latentmtl._tables.predictors import predictors_of
from latentmtl._tables.source import Source
from latentmtl._typing import Array
from latentmtl.likelihoods._choice import SITUATION


def softmax_source(schema: Schema, source: Source, specification: Specification) -> Source:
    """Return rows whose observations have several linear predictors."""
    predictors = predictors_of(specification.likelihood)
    what = f"{predictors.copies} classes" if predictors.copies > 1 else "choices"
    is_constrained = specification.constraints and not specification.has_no_variance
    if specification.is_restricted or is_constrained:
        asked = "regularization='reml'" if specification.is_restricted else "This formula"
        raise ValueError(
            f"{asked} cannot serve choices or several classes. Use regularization=0 and, in a "
            "formula, terms and an intercept that are also outside the bars."
        )
    if schema.columns.places.offset is not None and predictors.copies > 1:
        raise ValueError(
            f"offset_column adds the same to each of the {what}, so it would "
            "cancel. Make it a feature, or give a row for each class to ChoiceLikelihood."
        )
    for reader in schema.effects:
        if not reader.n_blocks:
            raise ValueError(
                f"{reader.effect.name} learns one function of the features, but {what} have "
                "several linear predictors. Use Smooth for the columns whose effect is curved."
            )
    if predictors.copies == 1 and (rows := source.rows) is not None:
        for reader, own in zip(schema.effects, by_effect(schema.effects, rows.blocks), strict=True):
            _check_for_choices(reader.effect.name, own, rows)
    return source.with_predictors(predictors)


def _check_for_choices(name: str, blocks: Sequence[Block], rows: Rows) -> None:
    """Refuse an effect that cannot tell a situation's alternatives apart."""
    first = np.unique(rows.columns[SITUATION], return_index=True, return_inverse=True)
    beside = first[1][first[2]]  # For each row, the first of its situation.

    def differs(values: Array | None) -> bool:
        return values is not None and bool((values != values[beside]).any())

    if any(differs(block.time) for block in blocks):
        raise ValueError(
            f"The times of {name} differ between the alternatives of a situation. Give all its "
            "rows the time of the choice."
        )
    if not any(differs(block.level) or differs(block.design) for block in blocks):
        raise ValueError(
            f"{name} adds the same to every alternative of a situation, so it would cancel. Use an "
            "effect on what differs between them, such as Group(column, slopes=['price'])."
        )
