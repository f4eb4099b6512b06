"""Rows whose effects are held at a first estimate, on which the choices are far cheaper to make.

That is sound where each coefficient rests on many rows and many tasks, so that it takes up little
of any one task's evidence. The model itself is always finished with the effects free.
"""

from dataclasses import dataclass, replace

import numpy as np

from latentmtl._evidence.layout import Layout
from latentmtl._selection.cost import Plan
from latentmtl._selection.search import Search
from latentmtl._selection.setup import Setup
from latentmtl._selection.specification import Specification
from latentmtl._selection.units import standardise
from latentmtl._tables.query import TaskSubset
from latentmtl._tables.source import Source
from latentmtl._typing import Array

_FEWEST_ROWS = 5000
"""With fewer, there is little time to save."""
_ROWS_PER_COEFFICIENT, _TASKS_PER_LEVEL = 10, 5


@dataclass(frozen=True)
class HeldEffects:
    """A first estimate of the effects, from a fit in which only the tasks' intercepts vary."""

    source: Source  # with the effects in its offset
    parameters: Array  # as in ``State``
    means: Array


def hold_effects(
    source: Source, specification: Specification, plan: Plan, subset: TaskSubset
) -> HeldEffects | None:
    """Return the estimate, unless holding it could mislead the choices or would not pay."""
    layout = source.layout
    has_choices = specification.regularization and specification.constraints is None
    is_plain = specification.fit_intercept and not source.predictors.has_situations
    if not (layout.has_effects and has_choices and is_plain):
        return None
    if not _takes_up_little(layout, float(source.counts.sum())):
        return None
    # Overdispersed counts would inflate a Poisson fit's variances.
    judge = specification.likelihood._wider_family() or specification.likelihood
    scaling = standardise(source, specification, keep_scale=False)
    specification = replace(specification, likelihood=judge)
    setup = Setup.of(source.table(scaling, False), specification, plan, subset).with_form("diag")
    setup = replace(setup, varying=np.arange(len(setup.varying)) == 0)
    count, rng = float(source.counts.sum()), np.random.default_rng(0)
    state = Search(
        setup.problem, specification, count, rng, lambda _: None
    ).without_components.state
    held = source.given(layout.by_block(scaling.y_scale * state.effect_means))
    return HeldEffects(held, state.effects, state.effect_means)


def _takes_up_little(layout: Layout, n_rows: float) -> bool:
    if n_rows < max(_FEWEST_ROWS, _ROWS_PER_COEFFICIENT * layout.edges[-1]):
        return False
    return all(
        len(layout.cells[0, side].task) >= _TASKS_PER_LEVEL * len(levels)
        for side, levels in enumerate(layout.levels, 1)
    )
