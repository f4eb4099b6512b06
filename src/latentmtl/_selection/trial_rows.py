"""The rows on which a fit tries out its choices, which may be cheaper than those that it keeps.

Choosing the varying columns and the components takes many runs of EM. Of very many tasks, a sample
settles those choices. Effects may be held at a first estimate. Either way, the model is then
finished on all rows.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from latentmtl._evidence.layout import Layout
from latentmtl._rows.scaling import Scaling, reciprocal
from latentmtl._selection.cost import Plan
from latentmtl._selection.held_effects import HeldEffects, hold_effects, may_hold
from latentmtl._selection.resuming import SharedParameters
from latentmtl._selection.setup import Setup
from latentmtl._selection.specification import Specification
from latentmtl._solvers.marginals import State
from latentmtl._tables.query import TaskSubset
from latentmtl._tables.source import Source
from latentmtl._typing import Array

SAMPLED_TASKS, SAMPLED_ROWS = 10_000, 100_000
"""A sample has at least this many of each. It is taken if that is at most half of the tasks, or a
tenth if it would give only a start."""
_FEWEST_GROUPS = 100
"""A group is drawn whole only if the sample has room for this many of its size."""


@dataclass(frozen=True)
class TrialRows:
    """All of a source's tasks or a sample of them."""

    whole: Source
    part: Source
    subset: TaskSubset  # of the part
    sample: Array | None  # the places of its tasks, unless it has them all
    held: HeldEffects | None = None  # if the part has its effects as an offset

    @classmethod
    def of(
        cls,
        source: Source,
        specification: Specification,
        plan: Plan,
        subset: TaskSubset,
        scaling: Scaling,
        may_differ: bool = True,
    ) -> Self:
        """Choose the rows. A sample leans on the source's profile, if that has been made.

        ``may_differ`` allows held effects, which are found in these units.
        """
        sample = None if specification.prior.ordered else _informative_tasks(source, specification)
        rows, held = source, None
        if may_differ and may_hold(source, specification):
            part = None if sample is None else source.of_tasks(sample)
            if part is not None and sample is not None and may_hold(part, specification):
                held = hold_effects(part, specification, plan, subset.take(sample), scaling)
                held = replace(held, means=np.zeros(0))  # They are those of the sample's levels.
                return cls(source, held.source, subset.take(sample), sample, held)
            held = hold_effects(source, specification, plan, subset, scaling)
            rows = held.source
        # Effects that cannot be held have too few rows for a sample.
        if sample is None or rows.layout.has_effects or (part := rows.of_tasks(sample)) is None:
            return cls(source, rows, subset, None, held)
        return cls(source, part, subset.take(sample), sample, held)

    @property
    def has_other_rows(self) -> bool:
        """Whether a run on these rows is only a start for one on all."""
        return self.sample is not None or self.held is not None

    def shared(self, setup: Setup, state: State) -> SharedParameters:
        """Return what a state on these rows has to pass on, with any effects that were held."""
        found = SharedParameters.of_run(setup, state)
        if self.held is None:
            return found
        return replace(found, effects=(self.held.parameters, self.held.means))

    def for_all(self, setup: Setup, subset: TaskSubset) -> Setup:
        """Return the same choices for all the tasks, in the space of the plan."""
        centres = np.zeros((len(self.whole.counts), 0))
        if setup.centring is not None:
            centres = self.whole.centres(setup.centring, setup.table.scaling)
        setup = replace(setup, subset=subset, centres=centres)
        if (held := self.held) is None:
            return setup.with_rows(self.whole)
        has_all_tasks = len(held.source.counts) == len(self.whole.counts)
        if has_all_tasks and held.has_rows_of(setup):
            specification = replace(setup.specification, layout=self.whole.layout)
            table, term = held.setup.table, held.setup.term
            return replace(setup, specification=specification, table=table, term=term)
        if setup.scales is not None:  # The other tasks need scales, judged with the effects held.
            if not has_all_tasks:
                units = setup.table.scaling
                held = hold_effects(self.whole, setup.specification, setup.plan, subset, units)
            setup = setup.with_rows(held.source)
        return setup.with_rows(self.whole)


def _is_only_a_start(specification: Specification) -> bool:
    """Say whether a sample could settle no choice, and all tasks must iterate on their evidence."""
    likelihood = specification.likelihood
    is_given = specification.n_components == 0 and not specification.regularization
    return is_given and not likelihood._has_exact_evidence and likelihood._wider_family() is None


def _informative_tasks(source: Source, specification: Specification) -> Array | None:
    """Draw tasks by their share of the rows, and of the columns' spread between tasks.

    So the few large tasks among many small ones are taken, and so are those in which a rare column
    is set. The draw never looks at y, and therefore biases no parameter of a model of y given X.
    There is none where it would save little.
    """
    size = max(SAMPLED_TASKS, int(SAMPLED_ROWS / source.counts.mean()))
    if size * (10 if _is_only_a_start(specification) else 2) > len(source.counts):
        return None
    importance = source.counts / source.counts.sum()
    if source.profile is not None and source.profile.has_rare_values.any():
        rare = source.profile.task_means[:, source.profile.has_rare_values]
        squares = (source.counts[:, None] * rare) ** 2
        importance = importance + (squares * reciprocal(squares.sum(0))).mean(1)
    # The seed is fixed, because most fits do not depend on random_state.
    draws = np.random.default_rng(0).exponential(size=len(importance))
    keys = importance / draws[_drawn_together(source.layout, len(draws), size // _FEWEST_GROUPS)]
    return np.sort(np.argpartition(keys, -size)[-size:])


def _drawn_together(layout: Layout, n_tasks: int, most: int) -> Array:
    """Give each task a leader, which is common to the tasks nested in a level of at most so many.

    Tasks that share a draw come into the sample together, so their level keeps its rows. The chance
    of each is the same as before.
    """
    leader = np.arange(n_tasks)
    for b in np.argsort([-len(each) for each in layout.levels]):  # The coarsest grouping decides.
        cells = layout.cells[0, b + 1]
        if (np.diff(cells.task) > 0).all():
            of_level = np.zeros(cells.counts[2], np.intp)
            of_level[cells.second] = cells.task
            is_small = (np.bincount(cells.second) <= most)[cells.second]
            leader[cells.task[is_small]] = of_level[cells.second[is_small]]
    return leader
