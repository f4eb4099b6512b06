"""Reading rows with targets: one pass that finds the tasks, and the source that follows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import islice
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
from latentmtl._data.values import is_categorical
from latentmtl._distributed.effects import learn_effects, quantiles_for_each, read_effects
from latentmtl._distributed.guards import check_frame, check_labelled, refuse_dask_choices
from latentmtl._distributed.partitions import Partitions, numbered
from latentmtl._distributed.reading import Reader, Survey
from latentmtl._distributed.source import PartitionedSource
from latentmtl._model.fitted import FittedModel
from latentmtl._model.model import VariationalModel
from latentmtl._tables.query import TaskSubset
from latentmtl._typing import Array
from latentmtl.effects import Group, OffsetEffect
from latentmtl.likelihoods import Likelihood

_MOST_WARNINGS = 5
"""Each partition reports the surprises in its own columns."""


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
    size = quantiles_for_each(X.npartitions)
    reader = Reader(columns, likelihood, effects=roles.effects, n_quantiles=size)
    reader, numbers, surveys = _survey(reader, partitions, roles.level_rules)
    columns = reader.columns

    ids = _merge_ids(surveys, columns, ordered)  # It has a row for each task of each partition.
    stacked = np.concatenate([survey.task_features for survey in surveys])
    task_features = describe_tasks(stacked, ids, columns)
    classes = None
    if likelihood.is_classifier:
        is_agreed = all(survey.order == surveys[0].order for survey in surveys)
        labels = _join([survey.classes for survey in surveys])
        target = targets.Target(
            labels, None, surveys[0].order if is_agreed else None, is_categorical(y)
        )
        classes = targets.find_classes(target, likelihood)
    schema = Schema.of(columns, layout, ids, classes, ordered, task_features)
    subset = schema.select(ids, task_features)
    effects, found = learn_effects(reader.effects, columns, [s.for_effects for s in surveys])
    schema = replace(schema, effects=effects, warnings=schema.warnings + found.warnings)

    read = replace(reader, classes=classes, effect_readers=effects)
    source = _source(read, partitions, numbers, surveys, subset.index[ids.codes])
    return schema, source, subset.take(np.argsort(subset.index))


def more_rows(
    schema: Schema, model: VariationalModel, X: Any, y: Any, sample_weight: Any, task: Any
) -> tuple[Schema, PartitionedSource, TaskSubset]:
    """Do what :meth:`Schema.more_rows` does, but leave the rows in their partitions."""
    refuse_dask_choices(likelihood := model.likelihood, X, y, sample_weight, task)
    check_labelled(X, y, sample_weight, task)
    columns, partitions = schema.columns, Partitions.zipped(X, y, sample_weight, task)
    refuse_ids_twice(task, columns.has_task_column)
    fitted = tuple(each.effect for each in schema.effects)
    reader = Reader(columns, likelihood, schema.classes, fitted, n_quantiles=1)
    numbers, surveys = with_weight(partitions, reader.survey_if_any)
    effects, found = read_effects(schema.effects, columns, [s.for_effects for s in surveys])
    reader = replace(reader, effect_readers=effects)

    ids = _merge_ids(surveys, columns, schema.tasks.timeline is not None)
    ids = schema.row_ids(
        ids if columns.has_task_column or task is not None else None, len(ids.codes)
    )
    stacked = np.concatenate([survey.task_features for survey in surveys])
    subset = schema.select(ids, describe_tasks(stacked, ids, columns))
    order = np.argsort(subset.index)
    source = _source(reader, partitions, numbers, surveys, np.argsort(order)[ids.codes])

    new = ids.labels[subset.index >= len(schema.tasks.labels)]
    tasks = schema.tasks.extended(new, ids.categories)
    surprises = dict.fromkeys(message for survey in surveys for message in survey.warnings)
    warnings = (*schema.warnings, *found.warnings, *islice(surprises, _MOST_WARNINGS))
    schema = replace(schema, tasks=tasks, effects=effects, warnings=warnings)
    return schema, source.with_predictors(model.population.predictors), subset.take(order)


def for_partitions(purpose: str, schema: Schema, model: FittedModel) -> VariationalModel:
    """Return the model if sums over the partitions are all that it needs, and else refuse."""
    found = model.with_posterior(f"{purpose} on a Dask DataFrame")
    is_plain = type(schema.columns) is ColumnLayout and found.layer is None
    if schema.offset_reader or not is_plain or found.population.in_row_space:
        raise TypeError(
            f"{purpose} takes Dask collections only for a model of narrow data with no Boosted, "
            "formula or hidden layer. Bring the rows into memory with .compute()."
        )
    return found


def _source(
    reader: Reader, partitions: Partitions, numbers: list[int], surveys: list[Survey], places: Array
) -> PartitionedSource:
    """Describe the surveyed partitions' rows. ``places`` numbers the tasks of each in turn."""
    readers = (
        numbered(reader.block, number, survey.fingerprint)
        for number, survey in zip(numbers, surveys, strict=True)
    )
    return PartitionedSource(
        blocks=partitions.take(numbers).then("rows", readers),
        tasks=np.split(
            places, np.cumsum([len(survey.labels) for survey in surveys[:-1]], dtype=int)
        ),
        counts=np.bincount(places, np.concatenate([survey.counts for survey in surveys])),
        surveyed=[survey.moments for survey in surveys if survey.moments] or None,
        has_effects=bool(reader.effect_readers),
    )


def _check_arguments(X: Any, y: Any, sample_weight: Any, task: Any, roles: Roles) -> None:
    check_frame(X)
    for effect in roles.effects:
        if isinstance(effect, OffsetEffect):
            raise ValueError(
                f"{effect.name} cannot be fitted on a Dask DataFrame, because its learner needs "
                "the rows in memory. Use X.compute(), or Smooth for the columns that are curved."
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
    check_labelled(X, y, sample_weight, task)


def with_weight(
    partitions: Partitions, read: Callable[..., Any], shared: Any = None
) -> tuple[list[int], list[Any]]:
    """Return the numbers and results of the partitions that have rows of some weight.

    For any other, ``read`` returns its count of rows.
    """
    functions = (numbered(read, number) for number in range(len(partitions.keys)))
    results = partitions.then("survey", functions, shared).compute()
    numbers = [number for number, result in enumerate(results) if not isinstance(result, int)]
    if not numbers:  # One of these refuses: there are no rows, or they have no weight.
        targets.read_weights(0.0, count_rows(np.flatnonzero(results)))
    return numbers, [results[number] for number in numbers]


def _survey(
    reader: Reader, partitions: Partitions, rules: LevelRules
) -> tuple[Reader, list[int], list[Survey]]:
    """Choose how to read the columns, and survey the partitions that have rows of some weight.

    Plain numbers take one pass. Text, dates and gaps must all be seen before any can be encoded.
    """
    numbers, looks = with_weight(partitions, reader.look)
    tallies = [reduce(add, own) for own in zip(*(look.tallies for look in looks), strict=True)]
    count = len(reader.columns.feature_places)
    columns = replace(
        reader.columns,
        task_encoding=Encoding.of_task_features(tallies[count:]),
        weight_unit=reduce(add, (look.weights for look in looks)).unit,
    ).encoded(tallies[:count], rules)
    reader = replace(
        reader, columns=columns, effects=(*reader.effects, *map(Group, columns.grouped))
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
    is_declared = all(survey.has_declared_ids for survey in surveys)
    ids = replace(ids, has_zone=surveys[0].has_zone, is_declared=lambda: is_declared)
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
