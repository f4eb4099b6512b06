"""Rows whose effects are held at a first estimate, on which the choices are far cheaper to make.

That is sound where each coefficient rests on many rows and many tasks, so that it takes up little
of any one task's evidence. The model itself is always finished with the effects free.
"""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from latentmtl._em.ascent import Ascent
from latentmtl._em.problem import EStep
from latentmtl._evidence.layout import Layout
from latentmtl._numerics.linalg import diagonal
from latentmtl._rows.scaling import Scaling
from latentmtl._selection.cost import Plan
from latentmtl._selection.search import first_state, with_mean_only
from latentmtl._selection.setup import Setup
from latentmtl._selection.specification import Specification
from latentmtl._solvers.sparse.posterior import EffectsPosterior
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
    setup: Setup  # of that fit

    def has_rows_of(self, setup: Setup) -> bool:
        """Say whether the rows were summed as this set-up would sum them, with the effects free."""
        own = self.setup
        is_alike = setup.specification.likelihood is own.specification.likelihood
        is_plain = setup.centring is None and setup.scales is None and setup.dispersion == 1
        return is_alike and is_plain and setup.table.scaling is own.table.scaling


def may_hold(source: Source, specification: Specification) -> bool:
    """Say whether there are effects, and holding them would pay and could not mislead."""
    has_choices = specification.regularization and specification.constraints is None
    is_plain = specification.fit_intercept and not source.predictors.has_situations
    if not (source.layout.has_effects and has_choices and is_plain):
        return False
    return _takes_up_little(source.layout, float(source.counts.sum()))


def hold_effects(
    source: Source, specification: Specification, plan: Plan, subset: TaskSubset, scaling: Scaling
) -> HeldEffects:
    """Make the estimate, in these units."""
    # Overdispersed counts would inflate a Poisson fit's variances.
    likelihood = specification.likelihood._wider_family() or specification.likelihood
    specification = replace(specification, likelihood=likelihood, layout=source.layout)
    setup = Setup.of(source.table(scaling, False), specification, plan, subset).with_form("diag")
    setup = replace(setup, varying=np.arange(len(setup.varying)) == 0)
    problem = with_mean_only(setup.problem)
    run = Ascent(problem, first_state(problem), lambda _: None)
    for count in range(1, 1 + specification.max_iter):
        before = run.state.effect_means
        if _has_settled(before, run.advance(0.0, count).best):
            break
    means = run.state.effect_means
    held = source.given(source.layout.by_block(scaling.y_scale * means))
    with np.errstate(all="ignore"):  # The variances are only a start, so this step needs no check.
        return HeldEffects(held, problem.m_step(run.best).effects, means, setup)


def _has_settled(before: Array, last: EStep) -> bool:
    """Say whether no block has moved by more than half of its standard errors, on average."""
    system = cast(EffectsPosterior, last.marginals.effects).system
    steps = system.layout.by_block(last.state.effect_means - before)
    return all(
        np.mean(step**2 / diagonal(covariance)) < 0.5**2
        for step, covariance in zip(steps, system.covariances.levels, strict=True)
    )


def _takes_up_little(layout: Layout, n_rows: float) -> bool:
    if n_rows < max(_FEWEST_ROWS, _ROWS_PER_COEFFICIENT * layout.edges[-1]):
        return False
    return all(
        len(layout.cells[0, grouping].task) >= _TASKS_PER_LEVEL * len(levels)
        for grouping, levels in enumerate(layout.levels, 1)
    )
