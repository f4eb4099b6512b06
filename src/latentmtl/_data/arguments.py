"""X, y, the weights and ``task=`` together: one length, and no rows of zero weight."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from latentmtl._data import targets
from latentmtl._data.ids import Ids, read_ids, read_labels
from latentmtl._data.roles import Roles
from latentmtl._data.tables import length, take_rows
from latentmtl._typing import Array


@dataclass(frozen=True)
class Arguments:
    """The rows given to ``fit`` or ``adapt``. X is not yet read."""

    X: Any
    target: targets.Target
    sample_weight: Array | None
    ids: Ids | None  # from task=

    @classmethod
    def read(
        cls, X: Any, y: Any, sample_weight: Any, task: Any, roles: Roles, is_long: bool
    ) -> "Arguments":
        """Check lengths, and leave out rows of zero weight as if they had never been there."""
        n_rows = count_rows(X)
        target = targets.read_target(y, n_rows, roles.owner, is_long)
        sample_weight = targets.read_weights(sample_weight, n_rows)
        ids = given_ids(task, X, roles.task_column)
        if sample_weight is None or sample_weight.all():
            return cls(X, target, sample_weight, ids)
        live = np.flatnonzero(sample_weight)
        target = replace(target, values=target.values[live])
        return cls(take_rows(X, live), target, sample_weight[live], ids and ids.take(live))


def count_rows(X: Any) -> int:
    """Count the rows, of which there must be some."""
    n_rows = length(X)
    if not n_rows:
        raise ValueError("X has no rows: found 0 sample(s) while a minimum of 1 is required.")
    return n_rows


def given_ids(task: Any, X: Any, task_column: Any) -> Ids | None:
    """Read ``task=``, which is an id for each row or one for all."""
    n_rows = count_rows(X)
    if task is None:
        return None
    if task_column is not None:
        raise ValueError(
            "Task ids were given twice, by task_column and by task=. Leave out task=, or set "
            "task_column=None."
        )
    if isinstance(task, str) and task in list(getattr(X, "columns", ())):
        raise ValueError(
            f"task={task!r} names a column of X, but task= takes the ids themselves. Set "
            f"task_column={task!r} on the estimator instead."
        )
    if not isinstance(task, list | tuple) and np.ndim(task) == 0:
        return Ids(read_labels(np.reshape(task, 1), "task"), np.zeros(n_rows, np.intp))
    ids = read_ids(task, "task")
    targets.check_length("task", len(ids.codes), n_rows)
    return ids
