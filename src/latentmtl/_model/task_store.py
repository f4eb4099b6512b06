"""A model's tasks, kept so that changing a few costs nothing that grows with their number.

Arrays with a row for each task are never written to, so changing one task would copy them all.
The tasks that have changed lately are kept apart, and merged with the rest only now and then.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from latentmtl._model.task_states import TaskStates
from latentmtl._typing import Array


@dataclass(frozen=True)
class TaskStore:
    """All tasks' states, and newer ones for some of them and for any added since."""

    base: TaskStates
    base_rows: float  # the sum of its counts
    recent: TaskStates | None = None
    places: Array = field(default_factory=lambda: np.zeros(0, np.intp))  # of the recent tasks

    @classmethod
    def of(cls, states: TaskStates) -> Self:
        """Start with no task that is newer than the others."""
        return cls(states, float(states.statistics.counts.sum()))

    @cached_property
    def n_tasks(self) -> int:
        """The number of tasks."""
        return max(len(self.base.position), int(self.places.max(initial=-1)) + 1)

    @property
    def n_rows(self) -> float:
        """The number of observations in all tasks."""
        if self.recent is None:
            return self.base_rows
        replaced = self.base.statistics.counts[self.places[self.places < len(self.base.position)]]
        return self.base_rows + float(self.recent.statistics.counts.sum() - replaced.sum())

    @cached_property
    def merged(self) -> TaskStates:
        """All states in one piece, which may cost a copy of every task."""
        return self.base if self.recent is None else self.base.overwritten(self.places, self.recent)

    def _among_recent(self, index: Array) -> Array:
        """Return each task's place among the recent ones, or -1."""
        order = np.argsort(self.places)
        found = order[np.searchsorted(self.places, index, sorter=order) % len(order)]
        return np.where(self.places[found] == index, found, -1)

    def take(self, index: Array) -> TaskStates:
        """Select tasks. An index of -1 gives no evidence, and other figures that mean nothing."""
        if self.recent is None:
            return self.base.take(index)
        slots = self._among_recent(index)
        if (slots >= 0).all():
            return self.recent.take(slots)
        states = self.base.take(np.where(slots < 0, index, -1))
        newer = np.flatnonzero(slots >= 0)
        return states.overwritten(newer, self.recent.take(slots[newer])) if len(newer) else states

    def coef(self, index: Array) -> Array:
        """Return some tasks' weights alone."""
        return self.base.coef[index] if self.recent is None else self.take(index).coef

    def overwritten(self, index: Array, new: TaskStates) -> "TaskStore":
        """Return a store in which these tasks, old or appended, have new states."""
        if self.recent is None:
            result = replace(self, recent=new, places=index)
        else:
            slots = self._among_recent(index)
            is_added = slots < 0
            slots[is_added] = len(self.places) + np.arange(is_added.sum())
            places = np.concatenate([self.places, index[is_added]])
            result = replace(self, recent=self.recent.overwritten(slots, new), places=places)
        # This balances the copy of the recent tasks in each call against that of all in a merge.
        return self.of(result.merged) if len(result.places) ** 2 > 4 * result.n_tasks else result
