"""Finding the model inside a pipeline or a search, and reading rows as that model does."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from latentmtl._data.situations import first_rows
from latentmtl._distributed import refuse_dask
from latentmtl._estimators.base import TaskEstimator
from latentmtl._model.fitted import FittedModel
from latentmtl._rows.rows import Rows
from latentmtl._rows.transform import BoxCox
from latentmtl._tables.query import Query, TaskSubset
from latentmtl._typing import Array
from latentmtl.likelihoods._choice import SITUATION


def find_model(estimator: Any, purpose: str) -> tuple[TaskEstimator, str]:
    """Return the unfitted model inside an estimator, and the prefix of its fit parameters."""
    if isinstance(estimator, TaskEstimator):
        return estimator, ""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        model, prefix = find_model(last, purpose)
        return model, f"{name}__{prefix}"
    if hasattr(estimator, "refit") and hasattr(estimator, "estimator"):
        return find_model(estimator.estimator, purpose)
    raise TypeError(
        f"{purpose} needs a latentmtl model, but got {type(estimator).__name__}. Pass the model "
        "itself, a Pipeline that ends in it, or a search over either."
    )


def _unwrap(estimator: Any, X: Any) -> tuple[TaskEstimator, Any]:
    """Return the fitted model, and X as it reaches that model."""
    if isinstance(estimator, TaskEstimator):
        return estimator, X
    if not isinstance(estimator, Pipeline):
        check_is_fitted(estimator, "best_estimator_")
        return _unwrap(estimator.best_estimator_, X)
    for _, step in estimator.steps[:-1]:
        X = X if step is None or step == "passthrough" else step.transform(X)
    return _unwrap(estimator.steps[-1][1], X)


@dataclass(frozen=True)
class Sample:
    """Rows with targets, and the fitted model that read them.

    An observation is a row in long form, or an observed cell of a 2-D y.
    """

    estimator: TaskEstimator
    rows: Rows
    subset: TaskSubset
    labels: Array  # of the subset's tasks
    as_given: Rows  # with nothing that the model has learned

    @classmethod
    def read(
        cls,
        estimator: Any,
        X: Any,
        y: Any,
        sample_weight: Any,
        task: Any,
        purpose: str,
        as_new: bool,
    ) -> "Sample":
        """Read rows. ``as_new`` hides from the model that it may know their tasks."""
        find_model(estimator, purpose)
        refuse_dask(purpose, X, y, sample_weight, task)
        model, X = _unwrap(estimator, X)
        schema, rows, subset = model._rows_as_given(X, y, sample_weight, task, as_new)
        labels = schema.tasks.labels[subset.index]
        prepared = model._for_the_model(schema, rows, subset, as_new)
        subset = model._model.as_new_tasks(subset) if as_new else subset
        return cls(model, prepared, subset, labels, rows)

    def long(self) -> Rows:
        """Return a row for each observation."""
        return self.rows.melted()

    def without_effects(self) -> Rows:
        """Return a row for each observation, with the user's own offset and no effect."""
        return replace(self.as_given.melted(), blocks=())

    def situations(self) -> tuple[Array, Array]:
        """Return each situation's task, and each observation's situation. Only choices share."""
        task = self.rows.observations()[1]
        situation = self.rows.columns.get(SITUATION, np.arange(len(task)))
        return task[first_rows(situation)], situation

    def only(self, chosen: Array) -> Rows:
        """Keep the observations in a mask, and all tasks."""
        if self.rows.task is not None:
            return self.rows.take(np.flatnonzero(chosen))
        row, task, _ = self.rows.observations()
        y = self.rows.y.copy()
        y[row[~chosen], task[~chosen]] = np.nan
        return replace(self.rows, y=y)

    def predict(self, model: FittedModel, transform: BoxCox | None = None) -> Array:
        """Return each observation's predictive mean, or its log-odds under a classifier."""
        rows = self.rows
        result = model.predict(replace(Query.of(rows, self.subset), transform=transform))
        return result if rows.task is not None else result[rows.observations()[:2]]
