"""Taking in a few rows at a cost that does not grow with the number of tasks.

A model's arrays have a row for each task and are never written to, so ``adapt`` copies them all.
Here the tasks that have changed lately are kept apart, and merged with the rest only now and then.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from latentmtl._evidence.rows import Rows, column_extremes
from latentmtl._evidence.scaling import reciprocal
from latentmtl._model.description import Description, PopulationVariances
from latentmtl._model.fitted import FittedModel, RowSummary
from latentmtl._model.query import Extrapolation, Query, TaskSubset
from latentmtl._typing import Array, Matrix
from latentmtl._variational.history import History
from latentmtl._variational.model import VariationalModel
from latentmtl._variational.task_states import TaskStates
from latentmtl.likelihoods import Likelihood, Predictor

_GROWTH = 1.1
"""The shared parameters are due to be learned again once the rows have grown by this factor."""


@dataclass(frozen=True)
class StreamedModel(FittedModel):
    """A variational model, and newer states for some of its tasks and for any added since."""

    base: VariationalModel
    recent: TaskStates
    places: Array  # of the recent tasks in the model
    n_rows: float
    n_fitted: float  # the rows that the shared parameters rest on

    @classmethod
    def of(cls, model: VariationalModel) -> Self:
        """Start with no task that is newer than the model."""
        history, first = model.history, np.zeros(1, np.intp)
        if history is None:  # The fit made no profile, or an earlier release saved it.
            origin = model.population.scaling.origin
            history = History(model.record.diagnostics[-1], 0.0, origin, np.zeros((5, len(origin))))
        n_rows, base = float(model.states.statistics.counts.sum()), replace(model, history=history)
        return cls(base, model.states.take(first), first, n_rows, history.n_fitted)

    @cached_property
    def n_tasks(self) -> int:
        return max(self.base.n_tasks, int(self.places.max()) + 1)

    @property
    def likelihood(self) -> Likelihood:
        return self.base.likelihood

    @property
    def is_due(self) -> bool:
        """Whether the shared parameters should be learned again."""
        return self.n_rows >= _GROWTH * self.n_fitted

    @cached_property
    def merged(self) -> VariationalModel:
        """The same model in one piece, which costs a copy of every task."""
        return replace(self.base, states=self.base.states.overwritten(self.places, self.recent))

    def _among_recent(self, index: Array) -> Array:
        """Return each task's place among the recent ones, or -1."""
        order = np.argsort(self.places)
        found = order[np.searchsorted(self.places, index, sorter=order) % len(order)]
        return np.where(self.places[found] == index, found, -1)

    def _local(self, subset: TaskSubset) -> tuple[VariationalModel, TaskSubset]:
        """Return a model of just the subset's known tasks, and the subset as that numbers it."""
        if self.base.population.prior.ordered:  # All tasks inform each other.
            return self.merged, subset
        is_known = subset.index < self.n_tasks
        known = subset.index[is_known] if is_known.any() else np.zeros(1, np.intp)
        slots = self._among_recent(known)
        if (slots >= 0).all():
            states = self.recent.take(slots)
        else:
            states = self.base.states.take(np.where(slots < 0, known, 0))
            if len(newer := np.flatnonzero(slots >= 0)):
                states = states.overwritten(newer, self.recent.take(slots[newer]))
        index = np.where(is_known, is_known.cumsum(), len(known) + (~is_known).cumsum()) - 1
        return replace(self.base, states=states), replace(subset, index=index)

    def including(self, rows: Rows, subset: TaskSubset) -> "StreamedModel":
        """Do as ``adapt`` does, and note the rows for when the shared parameters are due."""
        model = self._with_woken_columns(rows.X)
        local, numbered = model._local(subset)
        adapted, history = local.adapt(rows, numbered), model.base.history
        adapted = replace(adapted, history=history and history.including(rows))
        n_rows = self.n_rows + float(rows.counts().sum())
        if adapted.population.prior.ordered:
            return replace(self.of(adapted), n_fitted=model.n_fitted)
        slots = self._among_recent(subset.index)
        is_added = slots < 0
        slots[is_added] = len(self.places) + np.arange(is_added.sum())
        result = StreamedModel(
            replace(adapted, states=self.base.states),
            self.recent.overwritten(slots, adapted.states.take(numbered.index)),
            np.concatenate([self.places, subset.index[is_added]]),
            n_rows,
            model.n_fitted,
        )
        # This balances the copy of the recent tasks in each call against that of all in a merge.
        if len(result.places) ** 2 > 4 * result.n_tasks:
            return replace(self.of(result.merged), n_fitted=model.n_fitted)
        return result

    def _with_woken_columns(self, X: Matrix) -> Self:
        """Give a scale to any column that was constant until now, and so had dropped out.

        All earlier rows lay at its origin, so their evidence holds in any scale.
        """
        scaling = self.base.population.scaling
        if scaling.factor.all():
            return self
        reach = np.abs(np.array(column_extremes(X)) - scaling.origin).max(0)
        has_woken = (scaling.factor == 0) & (reach > 1e-12 * np.abs(scaling.origin))
        if not has_woken.any():
            return self
        scaling = replace(scaling, factor=np.where(has_woken, reciprocal(reach), scaling.factor))
        base = replace(self.base, population=replace(self.base.population, scaling=scaling))
        return replace(self, base=base, n_fitted=0.0)

    def extrapolation(self, X: Matrix) -> Extrapolation | None:
        return self.base.extrapolation(X)

    def task_features(self, subset: TaskSubset) -> Array:
        local, numbered = self._local(subset)
        return local.task_features(numbered)

    def mean_weights(self, subset: TaskSubset) -> Array:
        local, numbered = self._local(subset)
        return local.mean_weights(numbered)

    def modal_weights(self, subset: TaskSubset) -> Array:
        local, numbered = self._local(subset)
        return local.modal_weights(numbered)

    def predictor(self, query: Query) -> Predictor:
        local, numbered = self._local(query.subset)
        return local.predictor(replace(query, subset=numbered))

    def evaluate(self, query: Query, function: RowSummary, for_mean: bool = False) -> Array:
        local, numbered = self._local(query.subset)
        return local.evaluate(replace(query, subset=numbered), function, for_mean)

    def adapt(self, rows: Rows, subset: TaskSubset) -> Self:
        return self.of(self.merged.adapt(rows, subset))

    def require_posterior(self, purpose: str) -> None:
        """Pass, without the cost of a merge."""

    def with_posterior(self, purpose: str) -> VariationalModel:
        return self.merged

    def describe(self) -> Description:
        return self.merged.describe()

    def population_variances(self) -> PopulationVariances:
        return self.merged.population_variances()

    def shrinkage(self) -> Array:
        return self.merged.shrinkage()
