"""Reading the arguments of ``fit``: one pass that finds the tasks, and the source that follows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from latentmtl._data import dates, targets
from latentmtl._data.arguments import count_rows, refuse_ids_twice
from latentmtl._data.columns import ColumnLayout
from latentmtl._data.encoding import Encoding, LevelRules
from latentmtl._data.ids import Ids, read_ids
from latentmtl._data.roles import Roles
from latentmtl._data.schema import Schema, check_without_ids, describe_tasks
from latentmtl._distributed.guards import check_frame, check_series, is_constant
from latentmtl._distributed.partitions import Partitions, numbered
from latentmtl._distributed.reading import DASK, FirstLook, Reader, Survey
from latentmtl._distributed.source import PartitionedSource
from latentmtl._model.query import TaskSubset
from latentmtl._typing import Array
from latentmtl.likelihoods import Likelihood


def learn(
    X: Any,
    y: Any,
    sample_weight: Any,
    task: Any,
    roles: Roles,
    likelihood: Likelihood,
    ordered: bool,
) -> tuple[Schema, PartitionedSource, TaskSubset]:
    """Do what :meth:`Schema.learn` does, but leave the rows in their partitions."""
    _check_arguments(X, y, sample_weight, task, roles)
    columns = ColumnLayout.of(X._meta, roles)[0]
    refuse_ids_twice(task, columns.has_task_column)
    layout = "long" if columns.has_task_column or task is not None else "single"
    if layout == "single":
        check_without_ids(columns, n_tasks=1)
    partitions = Partitions.zipped(X, y, sample_weight, task)
    reader, numbers, surveys = _survey(Reader(columns, likelihood), partitions, roles.level_rules)
    columns = reader.columns

    ids = _merge_ids(surveys, columns, ordered)  # It has a row for each task of each partition.
    stacked = np.concatenate([survey.task_features for survey in surveys])
    task_features = describe_tasks(stacked, ids, columns)
    classes = None
    if likelihood.is_classifier:
        is_agreed = all(survey.order == surveys[0].order for survey in surveys)
        labels = _join([survey.classes for survey in surveys])
        target = targets.Target(labels, None, surveys[0].order if is_agreed else None)
        classes = targets.find_classes(target, likelihood)
    schema = Schema.of(columns, layout, ids, classes, ordered, task_features)
    subset = schema.select(ids, task_features)

    places = subset.index[ids.codes]
    read = replace(reader, classes=classes).block
    readers = (
        numbered(read, number, survey.fingerprint)
        for number, survey in zip(numbers, surveys, strict=True)
    )
    source = PartitionedSource(
        blocks=partitions.take(numbers).then("rows", readers),
        tasks=np.split(
            places, np.cumsum([len(survey.labels) for survey in surveys[:-1]], dtype=int)
        ),
        counts=np.bincount(places, np.concatenate([survey.counts for survey in surveys])),
        surveyed=[survey.moments for survey in surveys if survey.moments] or None,
    )
    return schema, source, subset.take(np.argsort(subset.index))


def _check_arguments(X: Any, y: Any, sample_weight: Any, task: Any, roles: Roles) -> None:
    check_frame(X)
    if roles.effects:
        raise ValueError(
            f"{roles.effects[0].name} cannot be fitted on a Dask DataFrame, as no effect can: it "
            "needs the rows in memory. Use X.compute(), or leave out effects."
        )
    if roles.preprocessor is not None:
        raise ValueError(
            f"preprocessor={roles.preprocessor!r} cannot be fitted on a Dask DataFrame. Transform "
            "the frame with Dask first, and set preprocessor=None."
        )
    if y is None or isinstance(y, str):  # Refused as in memory.
        targets.read_target(y, 0, roles.owner, True)
    if getattr(y, "ndim", 1) == 2:
        raise ValueError(
            "A 2-D y cannot be fitted with a Dask DataFrame. Give the data in long form, with "
            "task_column and a Dask Series as y; DataFrame.melt makes it."
        )
    check_series("y", y, X)
    for name, value in (("sample_weight", sample_weight), ("task", task)):
        if not is_constant(value):
            check_series(name, value, X)


def _survey(
    reader: Reader, partitions: Partitions, rules: LevelRules
) -> tuple[Reader, list[int], list[Survey]]:
    """Choose how to read the columns, and survey the partitions that have rows of some weight.

    Plain numbers take one pass. Text, dates and gaps must all be seen before any can be encoded.
    """
    functions = (numbered(reader.look, number) for number in range(len(partitions.keys)))
    results = partitions.then("survey", functions).compute()
    numbers = [number for number, result in enumerate(results) if isinstance(result, FirstLook)]
    if not numbers:  # One of these refuses: there are no rows, or they have no weight.
        targets.read_weights(0.0, count_rows(np.flatnonzero(results)))
    looks = [results[number] for number in numbers]
    tallies = [reduce(add, own) for own in zip(*(look.tallies for look in looks), strict=True)]
    count = len(reader.columns.feature_places)
    columns = replace(reader.columns, task_encoding=Encoding.of_task_features(tallies[count:]))
    reader = replace(
        reader, columns=columns.encoded(tallies[:count], replace(rules, obstacle=DASK))
    )
    if all(look.survey for look in looks):
        return reader, numbers, [look.survey for look in looks]
    functions = (numbered(reader.survey, number) for number in numbers)
    return reader, numbers, list(partitions.take(numbers).then("survey", functions).compute())


def _join(arrays: Sequence[Any]) -> Array:
    """Concatenate labels, without turning numbers into strings or dates."""
    kinds = {array.dtype.kind for array in arrays}
    is_uniform = len(kinds) == 1 or kinds <= set("fiub")
    return np.concatenate([array if is_uniform else array.astype(object) for array in arrays])


def _merge_ids(surveys: Sequence[Survey], columns: ColumnLayout, ordered: bool) -> Ids:
    position = columns.places.task
    name = "task" if position is None else f"The task_column {columns.name(position)!r}"
    ids = read_ids(_join([survey.labels for survey in surveys]), name)
    if len({survey.has_zone for survey in surveys}) > 1:
        raise dates.mixed_zones(name)
    ids = replace(ids, has_zone=surveys[0].has_zone)
    first, *others = (survey.categories for survey in surveys)
    if all(np.array_equal(np.asarray(first), np.asarray(other)) for other in others):
        return replace(ids, categories=first)
    if ordered:
        raise ValueError(
            f"{name} has different categories in different partitions, so the tasks have no one "
            "order for the Markov prior. Cast it to one pandas.CategoricalDtype(categories, "
            "ordered=True)."
        )
    return ids
