"""The bridge between a user's arguments and the engine's arrays, in fit and after it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from latentmtl._checks import check_unknown_task
from latentmtl._data import targets
from latentmtl._data.arguments import Arguments, given_ids
from latentmtl._data.columns import ColumnLayout, SplitColumns
from latentmtl._data.effects import EffectReader, Reading, gathered
from latentmtl._data.ids import Ids, one_task, quoted, read_ids, read_names
from latentmtl._data.linear_parts import part_columns
from latentmtl._data.offset_effect import OffsetReader, added
from latentmtl._data.roles import Roles
from latentmtl._data.tables import as_frame
from latentmtl._data.task_index import TaskIndex, Timeline
from latentmtl._rows.blocks import Block
from latentmtl._rows.rows import Rows
from latentmtl._rows.scaling import Moments, reciprocal
from latentmtl._rows.transform import BoxCox
from latentmtl._tables.query import Query, TaskSubset
from latentmtl._tables.source import LocalSource
from latentmtl._typing import Array
from latentmtl._warnings import SingleTaskWarning, UnseenTaskWarning, warn
from latentmtl.effects import Group
from latentmtl.likelihoods import Likelihood


@dataclass(frozen=True)
class Schema:
    """What a fitted model knows of the user's data."""

    columns: ColumnLayout
    layout: str  # "long": ids for rows; "columns": a 2-D y; "single": neither
    tasks: TaskIndex
    classes: Array | None
    task_feature_origin: Array
    task_feature_factor: Array
    warnings: tuple[str, ...] = ()  # the text of each DataWarning about the model's data
    effects: tuple[EffectReader, ...] = ()
    offset_reader: OffsetReader | None = None  # if one of those is an offset
    transform: BoxCox | None = None  # of y, on which the model is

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
    ) -> tuple["Schema", LocalSource, TaskSubset]:
        """Read the arguments of ``fit``. ``ordered`` says that the prior needs tasks in order."""
        is_long = roles.has_task_column or task is not None
        given = Arguments.read(X, y, sample_weight, task, roles, is_long)
        columns, target = given.columns, given.target
        classes = targets.find_classes(target, likelihood, roles.classes)
        layout = "long" if is_long else "columns" if target.values.ndim == 2 else "single"
        ids = given.split.ids or _unlabelled_tasks(target, columns)
        rows = given.rows(likelihood, classes, None if layout == "columns" else ids)
        task_features = describe_tasks(given.split.task_features, ids, columns)
        schema = cls.of(columns, layout, ids, classes, ordered, task_features)
        share = given.sample_weight
        if rows.task is None:  # A row counts once for each task that observes it, as in long form.
            share = np.isfinite(rows.y).sum(1) * (1.0 if share is None else share)
        arguments = (given.split.for_effects, len(rows.y), share)
        wanted = (*roles.effects, *map(Group, columns.grouped))
        effects, found = gathered([EffectReader.learn(each, *arguments) for each in wanted])
        schema = replace(schema, effects=effects, warnings=schema.warnings + found.warnings)
        rows, subset = schema._in_model_order(
            replace(rows, blocks=found.blocks), ids, task_features
        )
        return schema, LocalSource(rows.melted() if effects else rows), subset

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
        """Index the tasks and standardise their features, which follow ``ids.labels``."""
        ids.check_spelling()
        timeline = Timeline.of(replace(ids, labels=np.sort(ids.labels))) if ordered else None
        labels = ids.labels[ids.codes] if layout == "columns" else ids.labels
        if timeline is not None and timeline.categories is not None:
            labels = labels[np.argsort(timeline.positions(labels, None))]
        origin, spread = Moments.of(task_features, None).standardise(centre=True)
        tasks = TaskIndex.of(labels, timeline, ids.has_zone)
        factor = columns.task_feature_map.with_common_scale(reciprocal(spread))
        return cls(columns, layout, tasks, classes, origin, factor, columns.warnings)

    def select(self, ids: Ids, task_features: Array, found: Array | None = None) -> TaskSubset:
        """Find ``ids.labels`` among the tasks, unless ``found``, and number new ones on."""
        index = self.tasks.find(ids.labels) if found is None else found
        if len(new := (index < 0).nonzero()[0]):
            index[new] = len(self.tasks.labels) + np.arange(len(new))
        position = self.tasks.positions(ids.labels, ids.categories)
        return TaskSubset(index, self._standardised(task_features), position)

    def _standardised(self, task_features: Array, which: slice = slice(None)) -> Array:
        return (task_features - self.task_feature_origin[which]) * self.task_feature_factor[which]

    def _in_model_order(
        self, rows: Rows, ids: Ids, task_features: Array
    ) -> tuple[Rows, TaskSubset]:
        """Renumber the rows' tasks in the model's order, new ones last."""
        if rows.task is None:
            ids = replace(ids, labels=ids.labels[ids.codes])
        subset = self.select(ids, task_features)
        order = np.argsort(subset.index, kind="stable")
        if (order[1:] > order[:-1]).all():
            return rows, subset
        if rows.task is None:
            return replace(rows, y=rows.y[:, order]), subset.take(order)
        return replace(rows, task=np.argsort(order)[rows.task]), subset.take(order)

    def row_ids(self, ids: Ids | None, n_rows: int) -> Ids:
        """Return the ids of rows in long form."""
        if self.layout == "single":
            if ids is not None:
                raise ValueError(
                    "This model was fitted without task ids, so it cannot take task=. Give the ids "
                    "to fit too."
                )
            return one_task(n_rows)
        if ids is None:
            raise ValueError(
                "This model was fitted with task ids, but got none. Named scorers, "
                "cross_val_predict and GridSearchCV.predict do not pass task= on. Put the ids in a "
                f"column of a data frame instead: {self.columns.owner}(task_column='store')"
                ".fit(frame, y)."
            )
        return self.tasks.recognise(ids)

    def more_rows(
        self, X: Any, y: Any, sample_weight: Any, task: Any, likelihood: Likelihood, as_new: bool
    ) -> tuple["Schema", Rows, TaskSubset]:
        """Read rows with targets after the fit. The schema returned knows their tasks too."""
        by_column = self.layout == "columns" and (np.ndim(y) == 2 or task is None)
        given = Arguments.read(
            X, y, sample_weight, None if by_column else task, self.columns, is_long=not by_column
        )
        if by_column:
            rows = given.rows(likelihood, self.classes, None)
            names = given.target.names if task is None else task
            ids = read_names(self._column_names(names, rows.n_tasks, as_new), rows.n_tasks)
            ids = ids if names is None else self.tasks.recognise(ids)
        else:
            ids = self.row_ids(given.split.ids, len(given.target.values))
            rows = given.rows(likelihood, self.classes, ids)
        task_features = describe_tasks(given.split.task_features, ids, self.columns)
        rows, subset = self._in_model_order(rows, ids, task_features)
        labels = ids.labels[ids.codes] if by_column else ids.labels
        new = labels[self.tasks.find(labels) < 0]
        tasks = self.tasks.extended(new, ids.categories)
        effects, found = self._read_effects(given.split)
        warnings = self.warnings + found.warnings
        warnings += given.split.surprises.for_training()
        schema = replace(self, tasks=tasks, warnings=warnings, effects=effects)
        return schema, replace(rows, blocks=found.blocks), subset

    def _read_effects(self, split: SplitColumns) -> tuple[tuple[EffectReader, ...], Reading]:
        n_rows = split.features.shape[0]
        return gathered([each.read(split.for_effects, n_rows) for each in self.effects])

    def with_learned_offset(self, query: Query) -> Query:
        """Add the mean and the variance of an effect that is an offset, if there is one."""
        if (reader := self.offset_reader) is None:
            return query
        effect: Any = self.effects[reader.place].effect
        task = np.zeros(1, int) if query.task is None else query.subset.index[query.task]
        mean, variance = effect._scaled_offset(reader.features(self.columns, query), task)
        return replace(
            query,
            offset=added(query.offset, mean),
            added_variance=added(query.added_variance, variance),
            learned_offset=mean,
        )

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

    def query(
        self,
        X: Any,
        task: Any,
        likelihood: Likelihood,
        policy: str,
        deliver: Callable[..., None],
    ) -> Query:
        """Read the arguments of a prediction.

        ``policy`` is ``unknown_task``, and ``deliver`` takes a warning's message and class.
        """
        given = given_ids(task, X, self.columns.has_task_column)
        split = self.read_unlabelled(X, likelihood)
        split.surprises.report(policy, deliver)
        if of_parts := part_columns(self.columns, likelihood, split):
            split = replace(split, for_likelihood=split.for_likelihood | of_parts)
        unseen = tuple(
            replace(u, known=self._standardised(u.known, u.features)) if u.of_tasks else u
            for u in split.surprises.levels
        )
        blocks: tuple[Block, ...] = ()
        if self.effects:
            found = self._read_effects(split)[1]
            found.report(policy, deliver)
            blocks = found.blocks
        if self.layout == "columns" and given is None:
            count = len(self.tasks.labels)
            subset = TaskSubset(np.arange(count), np.zeros((count, 0)), np.zeros(count, np.int64))
            return Query(
                split.features,
                split.offset,
                None,
                subset,
                split.for_likelihood,
                blocks,
                unseen=unseen,
            )
        ids = self.row_ids(split.ids or given, split.features.shape[0])
        columns = split.likelihood_columns(ids)
        index = self.tasks.find(ids.labels)
        if (is_new := index < 0).any():
            is_unseen = is_new[ids.codes]
            report_unseen(ids, is_unseen, policy, deliver)
            if split.task_features.size:  # Each row of a new task is described by its own values.
                keys = np.column_stack([ids.codes, split.task_features * is_unseen[:, None]])
                _, first, codes = np.unique(keys, axis=0, return_index=True, return_inverse=True)
                ids = replace(ids, labels=ids.labels[ids.codes[first]], codes=codes.ravel())
                index = self.tasks.find(ids.labels)
        task_features = np.empty((len(ids.labels), split.task_features.shape[1]))
        task_features[ids.codes] = split.task_features
        subset = self.select(ids, task_features, index)
        return Query(
            split.features, split.offset, ids.codes, subset, columns, blocks, unseen=unseen
        )

    def read_unlabelled(self, X: Any, likelihood: Likelihood) -> SplitColumns:
        """Read rows that come without targets, and so without the columns that only those need."""
        if self.tasks.timeline is None and (quick := self.columns.read_few(X)) is not None:
            return quick
        places, frame = self.columns.places.likelihood, as_frame(X)
        unused = places.keys() - likelihood.column_names(has_targets=False).keys()
        if frame is not None and self.columns.names is not None:
            optional = places.keys() & likelihood._optional_columns
            unused |= {k for k in optional if self.columns.name(places[k]) not in frame.columns}
        split = self.columns.read(X, unused)
        if split.for_likelihood:
            likelihood.with_columns(split.for_likelihood).check_columns()
        return split

    def named(
        self, tasks: Any, policy: str, deliver: Callable[..., None]
    ) -> tuple[TaskSubset, Array]:
        """Return the distinct tasks that the user names, old or new, and each name's place.

        New ones have average task features. The other arguments are as in :meth:`query`.
        """
        ids = self._named_ids(tasks)
        index = self.tasks.find(ids.labels)
        if (is_new := index < 0).any():
            report_unseen(ids, is_new[ids.codes], policy, deliver, "tasks named")
        average = np.tile(self.task_feature_origin, (len(index), 1))
        return self.select(ids, average, index), ids.codes

    def _named_ids(self, tasks: Any) -> Ids:
        ids = read_ids(tasks, "tasks")
        # These are taken from tasks_, which is in UTC and says no zone.
        return self.tasks.recognise(
            replace(ids, has_zone=ids.has_zone or bool(self.tasks.has_zone))
        )

    def known(self, tasks: Any) -> Array:
        """Return the places of tasks that the user names."""
        if not len(tasks):
            return np.zeros(0, np.intp)
        ids = self._named_ids(tasks)
        labels = ids.labels[ids.codes]
        index = self.tasks.find(labels)
        if (index < 0).any():
            raise ValueError(f"Task {quoted(labels[index < 0][0])} is not among tasks_.")
        return index


def _unlabelled_tasks(target: targets.Target, columns: ColumnLayout) -> Ids:
    """Return the tasks of data without ids: the columns of a 2-D y, or a single one."""
    values = target.values
    check_without_ids(columns, n_tasks=1 if values.ndim == 1 else values.shape[1])
    if values.ndim == 1:
        return one_task(len(values))
    return read_names(target.names or np.arange(values.shape[1]), values.shape[1])


def check_without_ids(columns: ColumnLayout, n_tasks: int) -> None:
    """Refuse task features where rows have no task ids, and warn if that leaves a single task."""
    if columns.places.task_features:
        raise ValueError(
            "task_features describe the task of each row, so they need task ids. Give the data in "
            "long form with task_column."
        )
    if n_tasks == 1:
        warn(
            "No task ids were given, so all rows are one task. Name the column of ids with "
            "task_column=, or pass task= or a 2-D y.",
            SingleTaskWarning,
        )


def describe_tasks(by_row: Array, ids: Ids, columns: ColumnLayout) -> Array:
    """Return each task's task features, which must be the same in all its rows."""
    result = np.empty((len(ids.labels), by_row.shape[1]))
    if result.size:
        result[ids.codes] = by_row
        row, column = np.nonzero(~np.isclose(result[ids.codes], by_row, 1e-12, 0.0))
        if len(row):
            name = columns.task_feature_column(column[0])
            raise ValueError(
                f"The task feature {name!r} varies within task "
                f"{quoted(ids.labels[ids.codes[row[0]]])}. Use its mean over the task, or "
                "make it an ordinary feature."
            )
    return result


def report_unseen(
    ids: Ids,
    is_unseen: Array,
    policy: str,
    deliver: Callable[..., None],
    subject: str = "rows belong to tasks that",
) -> None:
    """Apply ``unknown_task``. ``deliver`` takes a warning's message and class."""
    check_unknown_task(policy)
    example = quoted(ids.labels[ids.codes[is_unseen][0]])
    message = (
        f"{is_unseen.sum()} of {len(is_unseen)} {subject} were not seen in fit, such as {example}. "
    )
    if policy == "error":
        advice = "Add them with adapt, or set unknown_task='prior'."
        raise ValueError(message + advice)
    if policy == "warn":
        advice = (
            "They are predicted from the prior. To cross-validate on new rows of known tasks, use "
            "WithinTaskKFold. If new tasks are expected, set unknown_task='prior'."
        )
        deliver(message + advice, UnseenTaskWarning)
