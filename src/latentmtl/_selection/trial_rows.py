"""The rows on which a fit tries out its choices, which may be cheaper than those that it keeps.

Choosing the varying columns and the components takes many runs of EM. Of very many tasks, a sample
settles those choices. Where tasks have far fewer rows than weights, the runs are cheaper in the
rows' space. Effects may be held at a first estimate. Whichever it is, the model is then finished on
all rows, in the space of its plan.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from latentmtl._em.problem import EStep
from latentmtl._evidence.centring import Centring
from latentmtl._evidence.interface import Table
from latentmtl._numerics.linalg import dense
from latentmtl._rows.scaling import Scaling, reciprocal
from latentmtl._selection.cost import Plan
from latentmtl._selection.held_effects import HeldEffects, hold_effects
from latentmtl._selection.resuming import SharedParameters
from latentmtl._selection.setup import Setup
from latentmtl._selection.specification import Specification
from latentmtl._solvers.marginals import State
from latentmtl._tables.query import TaskSubset
from latentmtl._tables.source import LocalSource, Source
from latentmtl._typing import Array

SAMPLED_TASKS, SAMPLED_ROWS = 10_000, 100_000
"""A sample has at least this many of each. It is taken if that is at most half of the tasks."""


@dataclass(frozen=True)
class TrialRows:
    """All of a source's tasks or a sample of them, in the space where EM is cheapest."""

    whole: Source
    part: Source
    subset: TaskSubset  # of the part
    sample: Array | None  # the places of its tasks, unless it has them all
    by_rows: bool  # whether it is in the rows' space, though the model will not be
    held: HeldEffects | None = None  # if the part has its effects as an offset

    @classmethod
    def of(
        cls,
        source: Source,
        specification: Specification,
        plan: Plan,
        subset: TaskSubset,
        may_differ: bool = True,
    ) -> Self:
        """Choose the rows. A sample leans on the source's profile, if that has been made.

        ``may_differ`` allows the rows' space and held effects.
        """
        by_rows = plan.tries_by_rows and may_differ
        held = hold_effects(source, specification, plan, subset) if may_differ else None
        rows = source if held is None else held.source
        size = max(SAMPLED_TASKS, int(SAMPLED_ROWS / source.counts.mean()))
        if 2 * size <= len(source.counts) and not specification.prior.ordered:
            sample = _informative_tasks(source, size)
            if (part := rows.of_tasks(sample)) is not None:
                return cls(source, part, subset.take(sample), sample, by_rows, held)
        return cls(source, rows, subset, None, by_rows, held)

    @property
    def is_a_stand_in(self) -> bool:
        """Whether the model must be finished on other rows, or in another space."""
        return self.by_rows or self.has_other_rows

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

    def table(self, scaling: Scaling, in_row_space: bool) -> Table:
        """Standardise the rows and lay them out."""
        return self.part.table(scaling, in_row_space or self.by_rows)

    def centred_table(
        self, scaling: Scaling, centring: Centring, centres: Array
    ) -> tuple[Table, Array]:
        """Take all tasks' centres. Return the rows with those subtracted, and their own centres."""
        centres = centres if self.sample is None else centres[self.sample]
        if not self.by_rows or self.part.rows is None:
            return self.part.table(scaling, False, centring, centres), centres
        long, features = self.part.rows.melted(), centring.columns - 1
        X = dense(long.X).copy()
        X[:, features] -= (centres * reciprocal(scaling.factor[features]))[long.task]
        return LocalSource(replace(long, X=X)).table(scaling, True), centres

    def for_all(self, setup: Setup, subset: TaskSubset) -> Setup:
        """Return the same choices for all the tasks, in the space of the plan."""
        centres = np.zeros((len(self.whole.counts), 0))
        if setup.centring is not None:
            centres = self.whole.centres(setup.centring, setup.table.scaling)
        setup = replace(setup, subset=subset, centres=centres)
        if setup.scales is not None and self.held is not None:  # The other tasks need scales too.
            setup = setup.with_rows(self.held.source)
        return setup.with_rows(self.whole)


def in_weight_space(last: EStep) -> State:
    """Return the state of an E-step in the rows' space, with any evidence in it summed by task."""
    if last.refit.evidence is last.evidence:  # It is exact, and so no part of the state.
        return last.state
    evidence: list[Any] = last.evidence
    parameters = last.state.likelihood[: -sum(len(each.values) for each in evidence)]
    summed = [each.matrix.ravel() for each in evidence]
    return last.state._replace(likelihood=np.concatenate([parameters, *summed]))


def _informative_tasks(source: Source, size: int) -> Array:
    """Draw tasks by their share of the rows, and of the columns' spread between tasks.

    So the few large tasks among many small ones are taken, and so are those in which a rare column
    is set. The draw never looks at y, and therefore biases no parameter of a model of y given X.
    """
    importance = source.counts / source.counts.sum()
    if source.profile is not None and source.profile.has_rare_values.any():
        rare = source.profile.task_means[:, source.profile.has_rare_values]
        squares = (source.counts[:, None] * rare) ** 2
        importance = importance + (squares * reciprocal(squares.sum(0))).mean(1)
    # The seed is fixed, because most fits do not depend on random_state.
    keys = importance / np.random.default_rng(0).exponential(size=len(importance))
    return np.sort(np.argpartition(keys, -size)[-size:])
