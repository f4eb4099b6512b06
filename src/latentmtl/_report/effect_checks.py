"""Groupings whose variance the data cannot tell from another one."""

from latentmtl._data.effects import by_effect
from latentmtl._data.schema import Schema
from latentmtl._formula.layout import is_second_bar
from latentmtl._tables.source import Source
from latentmtl.likelihoods import Likelihood


def check_groupings(schema: Schema, source: Source, likelihood: Likelihood) -> str | None:
    """Warn of levels that are the tasks under other names, or the rows themselves."""
    if not source.layout.has_effects:
        return None
    layout = source.layout
    groupings = by_effect(schema.effects, range(1, 1 + len(layout.levels)))
    # Counts and trials have a known variance, so there a level for each row is their dispersion.
    has_known_variance = likelihood.is_discrete and not len(likelihood.parameters_)
    for reader, own in zip(schema.effects, groupings, strict=True):
        if not (own and (count := len(reader.levels))):
            continue
        if is_second_bar(schema.columns, reader.effect):  # It has other terms than the tasks.
            continue
        if count == layout.n_tasks == len(layout.cells[0, own[0]].task):
            same = "The levels of {} are the tasks under other names"
        elif count >= source.counts.sum() and not has_known_variance:
            same = "Each level of {} has one row, so its effect looks like noise"
        else:
            continue
        return (
            f"{same.format(reader.effect.name)}. The data cannot tell the two variances apart, "
            "and the prior alone divides them. Leave the effect out, and drop its column."
        )
    return None
