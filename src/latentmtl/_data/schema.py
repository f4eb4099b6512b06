"""The bridge between a user's arguments and the engine's arrays, in fit and after it."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from latentmtl._checks import check_unknown_task
from latentmtl._data import targets
from latentmtl._data.arguments import Arguments, given_ids
from latentmtl._data.columns import ColumnLayout, SplitColumns
from latentmtl._data.ids import Ids, read_labels, read_names
from latentmtl._data.roles import Roles
from latentmtl._data.task_index import TaskIndex, Timeline
from latentmtl._evidence.rows import Rows
from latentmtl._evidence.scaling import Moments, reciprocal
from latentmtl._model.specification import Query, TaskSubset
from latentmtl._typing import Array
from latentmtl._warnings import SingleTaskWarning, UnseenTaskWarning
from latentmtl.likelihoods import Likelihood

_MAX_LOG_EXPOSURE = 100.0


@dataclass(frozen=True)
class Schema:
    """What a fitted model knows of the user's data."""

    columns: ColumnLayout
    layout: str  # "long": ids for rows; "columns": a 2-D y; "single": neither
    tasks: TaskIndex
    classes: Array | None
    task_feature_origin: Array
    task_feature_factor: Array

    @classmethod
    def learn(
        cls,
        X: Any,
        y: Any,
        sample_weight: Any,
        task: Any,
        roles: Roles,
        likelihood: Likelihood,
        ordered: bool,
    ) -> tuple["Schema", Rows, TaskSubset]:
        """Read the arguments of ``fit``."""
        is_long = roles.task_column is not None or task is not None
        given = Arguments.read(X, y, sample_weight, task, roles, is_long)
        target = given.target
        classes = targets.find_classes(target.values) if likelihood.is_classifier else None
        values = targets.encode(target.values, likelihood, classes)
        columns, parts = ColumnLayout.learn(given.X, target.values, given.sample_weight, roles)
        _check_offset(parts, columns, likelihood)
        layout = "long" if is_long else "columns" if values.ndim == 2 else "single"
        ids = parts.ids or given.ids or _unlabelled_tasks(target, columns)
        task_features = describe_tasks(parts, ids, columns)
        schema = cls.of(columns, layout, ids, classes, ordered, task_features)
        return schema, *schema._rows(parts, ids, task_features, values, given.sample_weight)

    @classmethod
    def of(
        cls,
        columns: ColumnLayout,
        layout: str,
        ids: Ids,
        classes: Array | None,
        ordered: bool,
        task_features: Array,
    ) -> "Schema":
        """Index the tasks and standardise their task_features, which follow ``ids.labels``."""
        timeline = Timeline.of(replace(ids, labels=np.sort(ids.labels))) if ordered else None
        labels = ids.labels[ids.codes] if layout == "columns" else ids.labels
        if timeline is not None and timeline.categories is not None:
            labels = labels[np.argsort(timeline.positions(labels, None))]
        origin, spread = Moments.of(task_features, None).standardise(centre=True)
        tasks = TaskIndex.of(labels, timeline)
        return cls(columns, layout, tasks, classes, origin, reciprocal(spread))

    def select(self, ids: Ids, task_features: Array) -> TaskSubset:
        """Find ``ids.labels`` among the tasks, numbering new ones on from the last."""
        index = self.tasks.find(ids.labels)
        is_new = index < 0
        index[is_new] = len(self.tasks.labels) + np.arange(is_new.sum())
        position = self.tasks.positions(ids.labels, ids.categories)
        standardised = (task_features - self.task_feature_origin) * self.task_feature_factor
        return TaskSubset(index, standardised, position)

    def _rows(
        self,
        parts: SplitColumns,
        ids: Ids,
        task_features: Array,
        y: Array,
        sample_weight: Array | None,
    ) -> tuple[Rows, TaskSubset]:
        """Return the rows with their tasks in the model's order, new ones last."""
        if y.ndim == 2:
            ids = replace(ids, labels=ids.labels[ids.codes])
        subset = self.select(ids, task_features)
        codes, order = ids.codes, np.argsort(subset.index, kind="stable")
        if (order[1:] < order[:-1]).any():
            subset = subset.take(order)
            y, codes = (y[:, order], codes) if y.ndim == 2 else (y, np.argsort(order)[codes])
        task = None if y.ndim == 2 else codes
        return Rows(parts.features, y, task, len(order), sample_weight, parts.offset), subset

    def _row_ids(self, parts: SplitColumns, given: Ids | None) -> Ids:
        """Return the ids of rows in long form."""
        if self.layout == "single":
            if given is not None:
                raise ValueError(
                    "This model was fitted without task ids, so it cannot take task=. Give the ids "
                    "to fit too."
                )
            return Ids(self.tasks.labels, np.zeros(parts.features.shape[0], np.intp))
        ids = parts.ids or given
        if ids is None:
            raise ValueError(
                "This model was fitted with task ids, but got none. Named scorers, "
                "cross_val_predict and GridSearchCV.predict do not pass task= on. Put the ids in a "
                f"column of a data frame instead: {self.columns.owner}(task_column='store')"
                ".fit(frame, y)."
            )
        return ids

    def more_rows(
        self, X: Any, y: Any, sample_weight: Any, task: Any, likelihood: Likelihood, as_new: bool
    ) -> tuple["Schema", Rows, TaskSubset]:
        """Read rows with targets after the fit. The schema returned knows their tasks too."""
        roles = Roles(self.columns.owner, self.columns.task)
        by_column = self.layout == "columns" and (np.ndim(y) == 2 or task is None)
        given = Arguments.read(
            X, y, sample_weight, None if by_column else task, roles, not by_column
        )
        values = targets.encode(given.target.values, likelihood, self.classes)
        parts = self.columns.read(given.X)
        _check_offset(parts, self.columns, likelihood)
        if by_column:
            values = values.reshape(len(values), -1)
            names = given.target.names if task is None else task
            ids = read_names(self._column_names(names, values.shape[1], as_new), values.shape[1])
        else:
            ids = self._row_ids(parts, given.ids)
        task_features = describe_tasks(parts, ids, self.columns)
        rows, subset = self._rows(parts, ids, task_features, values, given.sample_weight)
        labels = ids.labels[ids.codes] if by_column else ids.labels
        tasks = self.tasks.extended(labels[self.tasks.find(labels) < 0], ids.categories)
        return replace(self, tasks=tasks), rows, subset

    def _column_names(self, names: Any, count: int, as_new: bool) -> Any:
        """Return the tasks that the columns of a 2-D y stand for."""
        known = self.tasks.labels
        if names is not None:
            return [names] if np.ndim(names) == 0 else names
        if count == len(known) or (as_new and count < len(known)):
            return known[:count]
        if count > len(known) and targets.are_positions(known):
            return np.arange(count)
        raise ValueError(
            f"y has {count} unnamed columns and the model has {len(known)} tasks, so it is unclear "
            "which tasks they are. Name them with task=[...], or give y as a data frame."
        )

    def query(self, X: Any, task: Any, unknown_task: str) -> Query:
        """Read the arguments of a prediction."""
        given = given_ids(task, X, self.columns.task)
        parts = self.columns.read(X)
        if self.layout == "columns" and given is None:
            count = len(self.tasks.labels)
            everything = TaskSubset(
                np.arange(count), np.zeros((count, 0)), np.zeros(count, np.int64)
            )
            return Query(parts.features, parts.offset, None, everything)
        ids = self._row_ids(parts, given)
        is_unseen = (self.tasks.find(ids.labels) < 0)[ids.codes]
        if is_unseen.any():
            report_unseen(ids, is_unseen, unknown_task)
            if self.columns.task_features:  # Each row of a new task is described by its own values.
                keys = np.column_stack([ids.codes, parts.task_features * is_unseen[:, None]])
                _, first, codes = np.unique(keys, axis=0, return_index=True, return_inverse=True)
                ids = replace(ids, labels=ids.labels[ids.codes[first]], codes=codes.ravel())
        task_features = np.empty((len(ids.labels), parts.task_features.shape[1]))
        task_features[ids.codes] = parts.task_features
        return Query(parts.features, parts.offset, ids.codes, self.select(ids, task_features))

    def known(self, tasks: Any) -> Array:
        """Return the places of tasks that the user names."""
        labels = read_labels(tasks, "tasks")
        index = self.tasks.find(labels)
        if (index < 0).any():
            raise ValueError(f"Task {labels[index < 0].tolist()[0]!r} is not among tasks_.")
        return index


def _check_offset(parts: SplitColumns, columns: ColumnLayout, likelihood: Likelihood) -> None:
    if columns.offset is None or parts.offset is None or not likelihood.log_link:
        return
    if (largest := parts.offset.max()) > _MAX_LOG_EXPOSURE:
        raise ValueError(
            f"The offset_column {columns.name(columns.offset)!r} reaches {largest:g}, but it is "
            "added to the logarithm of the rate. Give the logarithm of the exposure."
        )


def _unlabelled_tasks(target: targets.Target, columns: ColumnLayout) -> Ids:
    """Return the tasks of data without ids: the columns of a 2-D y, or a single one."""
    if columns.task_features:
        raise ValueError(
            "task_features describe the task of each row, so they need task ids. Give the data in "
            "long form with task_column."
        )
    values = target.values
    if values.ndim == 1 or values.shape[1] == 1:
        warnings.warn(
            "No task ids were given, so all rows are one task. Name the column of ids with "
            "task_column=, or pass task= or a 2-D y.",
            SingleTaskWarning,
            stacklevel=4,
        )
    if values.ndim == 1:
        return Ids(np.zeros(1, np.int64), np.zeros(len(values), np.intp))
    return read_names(target.names or np.arange(values.shape[1]), values.shape[1])


def describe_tasks(parts: SplitColumns, ids: Ids, columns: ColumnLayout) -> Array:
    """Return each task's task_features, which must be the same in all its rows."""
    result = np.empty((len(ids.labels), parts.task_features.shape[1]))
    if result.size:
        result[ids.codes] = parts.task_features
        row, column = np.nonzero(~np.isclose(result[ids.codes], parts.task_features, 1e-12, 0.0))
        if len(row):
            raise ValueError(
                f"The task feature {columns.name(columns.task_features[column[0]])!r} varies within "
                f"task {ids.labels[ids.codes[row[:1]]].tolist()[0]!r}. Use its mean over the task, "
                "or make it an ordinary feature."
            )
    return result


def report_unseen(ids: Ids, is_unseen: Array, policy: str, warn: Any = None) -> None:
    """Apply ``unknown_task``. A worker gives its own ``warn``, which reaches the client."""
    check_unknown_task(policy)
    example = ids.labels[ids.codes[is_unseen][:1]].tolist()[0]
    message = (
        f"{is_unseen.sum()} of {len(is_unseen)} rows belong to tasks that were not seen in fit, "
        f"such as {example!r}. "
    )
    if policy == "error":
        raise ValueError(message + "Add them with adapt, or set unknown_task='prior'.")
    if policy == "warn":
        advice = (
            "They are predicted from the prior. To cross-validate on new rows of known tasks, use "
            "WithinTaskKFold. If new tasks are expected, set unknown_task='prior'."
        )
        (warn or warnings.warn)(message + advice, UnseenTaskWarning, stacklevel=5)
