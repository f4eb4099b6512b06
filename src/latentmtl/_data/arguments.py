"""The one way from X, y, the sample weights and ``task=`` to rows, in memory or in a partition."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from latentmtl._data import few_rows, targets
from latentmtl._data.columns import ColumnLayout, SplitColumns
from latentmtl._data.empty_rows import without_empty_rows
from latentmtl._data.ids import Ids, read_ids
from latentmtl._data.linear_parts import part_columns
from latentmtl._data.roles import Roles
from latentmtl._data.tables import length, take_rows
from latentmtl._data.weights import WeightSum
from latentmtl._rows.rows import Rows
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood

_MAX_LOG_EXPOSURE = 100.0


@dataclass(frozen=True)
class Arguments:
    """The rows given to ``fit`` or ``adapt``, with every column read and checked once."""

    columns: ColumnLayout
    split: SplitColumns  # its ids may have come from task=
    target: targets.Target
    sample_weight: Array | None

    @classmethod
    def read(
        cls,
        X: Any,
        y: Any,
        sample_weight: Any,
        task: Any,
        columns: ColumnLayout | Roles,
        is_long: bool,
    ) -> "Arguments":
        """Read X in a known layout, or learn one from the roles.

        Rows of zero weight are left out as if they had never been there. ``is_long`` says that
        each row belongs to one task, so that y has one dimension.
        """
        X, y, sample_weight, task = without_empty_rows(X, y, sample_weight, task)
        n_rows = count_rows(X)
        target = targets.read_target(y, n_rows, columns.owner, is_long)
        sample_weight = targets.read_weights(sample_weight, n_rows)
        ids = given_ids(task, X, columns.has_task_column)
        if sample_weight is not None and not sample_weight.all():
            live = np.flatnonzero(sample_weight)
            X, sample_weight, ids = take_rows(X, live), sample_weight[live], ids and ids.take(live)
            target = replace(target, values=target.values[live])
        unit = (
            WeightSum.of(sample_weight).unit if isinstance(columns, Roles) else columns.weight_unit
        )
        if sample_weight is not None and unit != 1:
            sample_weight = sample_weight / unit
        if isinstance(columns, Roles):
            columns, split = ColumnLayout.learn(X, target.values, sample_weight, columns)
            columns = replace(columns, weight_unit=unit)
        else:
            split = columns.read(X)
        return cls(columns, replace(split, ids=split.ids or ids), target, sample_weight)

    def rows(self, likelihood: Likelihood, classes: Array | None, ids: Ids | None) -> Rows:
        """Encode and check the targets. Tasks are numbered by ``ids``, or are the columns of y."""
        y, split = targets.encode(self.target.values, likelihood, classes), self.split
        y, codes = (y.reshape(len(y), -1), None) if ids is None else (y, ids.codes)
        n_tasks = y.shape[1] if ids is None else len(ids.labels)
        rows = Rows(
            split.features,
            y,
            codes,
            n_tasks,
            self.sample_weight,
            split.offset,
            split.likelihood_columns(ids) | part_columns(self.columns, likelihood, split),
        )
        long = rows.by_observation()[0] if ids is None else rows
        likelihood = likelihood.with_columns(long.columns)
        likelihood.check_columns()
        likelihood.check_targets(long.y)
        likelihood._check_rows(None, long.sample_weight)
        if likelihood.log_link:
            self._check_log_offset()
        return rows

    def _check_log_offset(self) -> None:
        position, offset = self.columns.places.offset, self.split.offset
        if position is not None and offset is not None and offset.max() > _MAX_LOG_EXPOSURE:
            raise ValueError(
                f"The offset_column {self.columns.name(position)!r} reaches {offset.max():g}, but "
                "it is added to the logarithm of the rate. Give the logarithm of the exposure."
            )


def count_rows(X: Any) -> int:
    """Count the rows, of which there must be some."""
    n_rows = length(X)
    if not n_rows:
        raise ValueError("X has no rows: found 0 sample(s) while a minimum of 1 is required.")
    return n_rows


def given_ids(task: Any, X: Any, has_task_column: bool) -> Ids | None:
    """Read ``task=``, which is an id for each row or one for all."""
    n_rows = count_rows(X)
    if task is None:
        return None
    refuse_ids_twice(task, has_task_column)
    if isinstance(task, str) and task in list(getattr(X, "columns", ())):
        raise ValueError(
            f"task={task!r} names a column of X, but task= takes the ids themselves. Set "
            f"task_column={task!r} on the estimator instead."
        )
    if (quick := few_rows.given_ids(task, n_rows)) is not None:
        return quick
    if not isinstance(task, list | tuple) and np.ndim(task) == 0:
        return replace(read_ids(np.reshape(task, 1), "task"), codes=np.zeros(n_rows, np.intp))
    ids = read_ids(task, "task")
    targets.check_length("task", len(ids.codes), n_rows)
    return ids


def refuse_ids_twice(task: Any, has_task_column: bool) -> None:
    """Refuse ``task=`` beside a ``task_column``."""
    if task is not None and has_task_column:
        raise ValueError(
            "Task ids were given twice, by task_column and by task=. Leave out task=, or set "
            "task_column=None."
        )
