"""What a worker makes of one partition: a survey of it, or its rows for the engine."""

from dataclasses import dataclass
from typing import Any
from zlib import crc32

import numpy as np

from latentmtl._data import targets
from latentmtl._data.arguments import Arguments
from latentmtl._data.columns import ColumnLayout, SplitColumns
from latentmtl._data.ids import Ids
from latentmtl._data.roles import Roles
from latentmtl._data.schema import describe_tasks
from latentmtl._distributed.guards import check_paired
from latentmtl._evidence.rows import Rows
from latentmtl._evidence.scaling import Moments
from latentmtl._model.source import LocalSource
from latentmtl._typing import Array
from latentmtl.likelihoods import Likelihood

Partition = tuple[Any, Any, Any, Any]
"""X, y, sample_weight and task, as pandas objects or constants."""


@dataclass(frozen=True)
class Survey:
    """A partition's tasks, in the order of their sorted labels, and what is summed over rows."""

    labels: Array
    categories: Array | None
    counts: Array
    task_features: Array
    classes: Array | None  # those that occur here
    moments: tuple[Moments, Moments] | None  # None while y's classes are not known
    fingerprint: int


@dataclass(frozen=True)
class Block:
    """A partition's rows, which tell Dask their size so that it can spill them."""

    rows: Rows

    def __sizeof__(self) -> int:
        return sum(getattr(part, "nbytes", 0) for part in vars(self.rows).values())


@dataclass(frozen=True)
class Reader:
    """Validates partitions with the code that validates a frame in memory."""

    columns: ColumnLayout
    likelihood: Likelihood
    classes: Array | None = None

    def survey(self, partition: Partition) -> Survey | int:
        """Summarise a partition, or count its rows if none of them has any weight."""
        live = self._read(partition)
        if live is None:
            return len(partition[0])
        parts, ids, values, sample_weight = live
        classes = moments = None
        if self.likelihood.is_classifier:
            classes = _classes_in(values)
        else:
            moments = LocalSource(self._rows(*live)).moments(self.likelihood)
        counts = np.bincount(ids.codes, sample_weight, len(ids.labels)).astype(float)
        task_features = describe_tasks(parts, ids, self.columns)
        return Survey(
            ids.labels, ids.categories, counts, task_features, classes, moments, _fingerprint(ids)
        )

    def block(self, fingerprint: int, partition: Partition) -> Block:
        """Read a surveyed partition again. Its tasks are numbered as in the survey."""
        live = self._read(partition)
        if live is None or _fingerprint(live[1]) != fingerprint:
            raise ValueError(
                "A partition of X held other rows when it was read again. A fit reads the data "
                "more than once, so seed any random step, or call .persist() on the frame first."
            )
        return Block(self._rows(*live))

    def _rows(
        self, parts: SplitColumns, ids: Ids, values: Array, sample_weight: Array | None
    ) -> Rows:
        y = targets.encode(values, self.likelihood, self.classes)
        return Rows(parts.features, y, ids.codes, len(ids.labels), sample_weight, parts.offset)

    def _read(self, partition: Partition) -> tuple[SplitColumns, Ids, Array, Array | None] | None:
        """Read the rows whose weight is not zero, if there are any."""
        X, y, sample_weight, task = partition
        for name, value in (("y", y), ("sample_weight", sample_weight), ("task", task)):
            if np.ndim(value):
                check_paired(name, value, X)
        if not len(X) or (sample_weight is not None and _is_all_zero(sample_weight)):
            return None
        roles = Roles(self.columns.owner, self.columns.task)
        given = Arguments.read(X, y, sample_weight, task, roles, is_long=True)
        parts, values = self.columns.read(given.X), given.target.values
        ids = parts.ids or given.ids or Ids(np.zeros(1, np.int64), np.zeros(len(values), np.intp))
        return parts, ids, values, given.sample_weight


def _is_all_zero(sample_weight: Any) -> bool:
    values = np.asarray(sample_weight)
    return values.dtype.kind in "fiub" and not values.any()


def _classes_in(values: Array) -> Array:
    """Return the labels that occur. One alone is no fault in a partition."""
    targets.observed_cells(values)
    return values[:1].copy() if (values == values[0]).all() else targets.find_classes(values)


def _fingerprint(ids: Ids) -> int:
    """Return a checksum of the tasks and their sizes, whatever the order of the rows."""
    labels = ids.labels
    text = repr(labels.tolist()).encode() if labels.dtype == object else labels.tobytes()
    return crc32(text + np.bincount(ids.codes).tobytes())
