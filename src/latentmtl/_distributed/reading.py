"""What a worker makes of one partition: a survey of it, or its rows for the engine."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from zlib import crc32

import numpy as np

from latentmtl._data import targets
from latentmtl._data.arguments import Arguments
from latentmtl._data.columns import ColumnLayout
from latentmtl._data.effects import EffectReader, gathered
from latentmtl._data.empty_rows import without_empty_rows
from latentmtl._data.ids import Ids, one_task
from latentmtl._data.schema import describe_tasks
from latentmtl._data.tables import as_frame, take_rows
from latentmtl._data.tallies import Tally
from latentmtl._data.weights import WeightSum
from latentmtl._distributed.effects import EffectSample
from latentmtl._distributed.guards import check_paired
from latentmtl._rows.rows import Rows
from latentmtl._rows.scaling import Moments
from latentmtl._rows.target_range import TargetRange
from latentmtl._tables.predictors import ONE_PREDICTOR, OnePredictor
from latentmtl._tables.preparation import wants_summary
from latentmtl._tables.source import LocalSource
from latentmtl._typing import Array
from latentmtl.effects._base import Effect
from latentmtl.likelihoods import Likelihood

Partition = tuple[Any, Any, Any, Any]
"""X, y, sample_weight and task, as pandas objects or constants."""
_MOST_LABELS = 1000
"""A partition reports no more classes than this, which is enough for the client to refuse them."""
_CHANGED = (
    "A partition of X held other rows when it was read again. A fit reads the data more than once, "
    "so seed any random step, or call .persist() on the frame first."
)

Summary = tuple[Moments, Moments, TargetRange]
"""What ``Source.moments`` and ``Source.targets`` give for one block."""


@dataclass(frozen=True)
class Survey:
    """A partition's tasks, in the order of their sorted labels, and what is summed over rows."""

    labels: Array
    categories: Array | None
    has_zone: bool
    has_declared_ids: bool  # whether they are categorical
    counts: Array
    task_features: Array
    classes: Array | None  # those that occur here
    order: list[Any] | None  # the categories of an ordered y
    moments: Summary | None  # None if the likelihood must first see all rows
    fingerprint: int
    warnings: tuple[str, ...]  # about values that the fit did not see
    for_effects: EffectSample


@dataclass(frozen=True)
class FirstLook:
    """What a partition shows before it is known how its columns are to be read."""

    tallies: list[Tally]  # of the features, and then of the task features
    weights: WeightSum
    survey: Survey | None  # if they are all plain numbers, and the sample weights are whole


@dataclass(frozen=True)
class PartitionRows:
    """A partition's rows, which tell Dask their size so that it can spill them."""

    rows: Rows
    predictors: OnePredictor = ONE_PREDICTOR

    @cached_property
    def source(self) -> LocalSource:
        """Those rows on their own. It keeps the layout of their effects, once that is found."""
        return LocalSource(self.rows, self.predictors)

    def __sizeof__(self) -> int:
        parts = [*vars(self.rows).values(), *self.rows.columns.values()]
        parts += [part for block in self.rows.blocks for part in vars(block).values()]
        return sum(getattr(part, "nbytes", 0) for part in parts)


@dataclass(frozen=True)
class Reader:
    """Reads partitions with the code that reads a frame in memory."""

    columns: ColumnLayout
    likelihood: Likelihood
    classes: Array | None = None
    effects: tuple[Effect, ...] = ()  # for the survey
    n_quantiles: int = 0  # that the survey may send of their columns
    effect_readers: tuple[EffectReader, ...] = ()  # for the rows

    def look(self, partition: Partition) -> FirstLook | int:
        """Tally a partition's columns, or count its rows if none of them has any weight."""
        if not has_weight(partition):
            return len(partition[0])
        X, sample_weight = _with_weight(partition)
        places = [*self.columns.feature_places, *self.columns.places.task_features]
        tallies = self.columns.tallies(self.columns.by_name(as_frame(X)), places, sample_weight)
        weights = WeightSum.of(sample_weight)
        is_plain = weights.are_whole and all(each.is_plain for each in tallies)
        return FirstLook(tallies, weights, self.survey(partition) if is_plain else None)

    def survey(self, partition: Partition) -> Survey:
        """Summarise a partition that has rows."""
        given = self._read(partition)
        if given is None:
            raise ValueError(_CHANGED)
        ids, classes, moments = _ids(given), None, None
        if self.likelihood.is_classifier:
            classes = targets.distinct_labels(given.target.values)[:_MOST_LABELS].copy()
        elif not wants_summary(self.likelihood):
            source = LocalSource(given.rows(self.likelihood, None, ids))
            moments = *source.moments(self.likelihood), source.targets
        counts = np.bincount(ids.codes, given.sample_weight, len(ids.labels)).astype(float)
        task_features = describe_tasks(given.split.task_features, ids, self.columns)
        return Survey(
            ids.labels,
            ids.categories,
            ids.has_zone,
            ids.is_declared(),
            counts,
            task_features,
            classes,
            given.target.order,
            moments,
            _fingerprint(ids),
            given.split.surprises.for_training(),
            EffectSample.of(self.effects, _with_weight(partition)[0], given, self.n_quantiles),
        )

    def survey_if_any(self, partition: Partition) -> Survey | int:
        """Summarise a partition, or count its rows if none of them has any weight."""
        return self.survey(partition) if has_weight(partition) else len(partition[0])

    def block(self, fingerprint: int, partition: Partition) -> PartitionRows:
        """Read a surveyed partition again. Its tasks are numbered as in the survey."""
        given = self._read(partition)
        if given is None or _fingerprint(_ids(given)) != fingerprint:
            raise ValueError(_CHANGED)
        rows = given.rows(self.likelihood, self.classes, _ids(given))
        found = [each.read(given.split.for_effects, len(rows.y)) for each in self.effect_readers]
        if (reading := gathered(found)[1]).unseen:
            raise ValueError(_CHANGED)
        return PartitionRows(replace(rows, blocks=reading.blocks))

    def _read(self, partition: Partition) -> Arguments | None:
        """Read the rows whose weight is not zero, if there are any."""
        if not has_weight(partition):
            return None
        return Arguments.read(*partition, self.columns, is_long=True)


def has_weight(partition: Partition) -> bool:
    """Check that a partition's parts are paired, and say whether any row has a weight."""
    X, y, sample_weight, task = partition
    for name, value in (("y", y), ("sample_weight", sample_weight), ("task", task)):
        if np.ndim(value):
            check_paired(name, value, X)
    X, _, sample_weight, _ = without_empty_rows(*partition)
    return bool(len(X)) and (sample_weight is None or not _is_all_zero(sample_weight))


def _with_weight(partition: Partition) -> tuple[Any, Array | None]:
    """Return X and the sample weights, in the rows whose weight is not zero."""
    X, _, sample_weight, _ = without_empty_rows(*partition)
    sample_weight = targets.read_weights(sample_weight, len(X))
    if sample_weight is None or sample_weight.all():
        return X, sample_weight
    live = np.flatnonzero(sample_weight)
    return take_rows(X, live), sample_weight[live]


def _ids(given: Arguments) -> Ids:
    return given.split.ids or one_task(len(given.target.values))


def _is_all_zero(sample_weight: Any) -> bool:
    values = np.asarray(sample_weight)
    return values.dtype.kind in "fiub" and not values.any()


def _fingerprint(ids: Ids) -> int:
    """Return a checksum of the tasks and their sizes, whatever the order of the rows."""
    labels = ids.labels
    text = repr(labels.tolist()).encode() if labels.dtype == object else labels.tobytes()
    return crc32(text + np.bincount(ids.codes).tobytes())
