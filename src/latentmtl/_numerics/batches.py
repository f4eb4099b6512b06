"""Grouping observations by task into rectangular batches of tasks of similar size."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from latentmtl._numerics.threads import blocks
from latentmtl._typing import Array

_SIZE_RATIO = 1.25
_FREE_PADDING = 2000


@dataclass(frozen=True)
class Batch:
    """Tasks whose observations fill the rows of one padded array."""

    tasks: Array  # (k,) a task cut into pieces appears once for each
    starts: Array  # (k,) of their observations, once those are in the order of their tasks
    sizes: Array  # (k,)
    length: int  # n
    order: Array | None  # as from ``sort_by_task``

    @cached_property
    def filled(self) -> Array | None:
        """False for padding, of shape (k, n); None when there is none."""
        is_full = self.sizes.min() == self.length
        return None if is_full else np.arange(self.length) < self.sizes[:, None]

    @cached_property
    def index(self) -> Array:
        """The observations, of shape (k, n). Padding repeats the row's last one."""
        steps = np.arange(self.length)
        if self.filled is not None:
            steps = np.minimum(steps, self.sizes[:, None] - 1)
        index = self.starts[:, None] + steps
        return index if self.order is None else self.order[index]

    def store(self, target: Array, values: Array) -> None:
        """Write values of shape (k, n, ...) to their observations, leaving out the padding."""
        if self.filled is None:
            target[self.index] = values
        else:
            target[self.index[self.filled]] = values[self.filled]


def factorise(keys: Array, copy: bool = True) -> tuple[Array, Array]:
    """Return ``np.unique(keys, return_inverse=True)``, without sorting compact integers.

    Without ``copy``, keys that are their own codes are returned as they are.
    """
    if keys.dtype.kind == "i" and len(keys):
        low, high = int(keys.min()), int(keys.max())
        if high - low <= 4 * len(keys):
            is_kept = not (copy or low) and keys.dtype == np.intp
            shifted = keys if is_kept else np.subtract(keys, low, dtype=np.intp)
            present = np.zeros(high - low + 1, bool)
            present[shifted] = True
            codes = shifted if present.all() else (present.cumsum() - 1)[shifted]
            return np.flatnonzero(present) + low, codes
    return np.unique(keys, return_inverse=True)


def sort_by_task(task: Array, n_tasks: int) -> Array | None:
    """Return the stable order that groups observations by task, or None if they are in it."""
    if (task[1:] >= task[:-1]).all():
        return None
    # NumPy sorts 16-bit keys by radix, in linear time.
    order = np.argsort(task.astype(np.uint16), kind="stable")
    if n_tasks > 2**16:
        high = task[order] >> 16
        order = order[np.argsort(high.astype(np.uint16), kind="stable")]
    return order


def batches(
    task: Array, n_tasks: int, width: int, longest: int | None = None, has_kernels: bool = False
) -> Iterator[Batch]:
    """Yield batches that need bounded scratch memory and little padding.

    Each observation takes ``width`` floats or, with ``has_kernels``, at least as many as its task
    has observations. Tasks with more than ``longest`` observations are cut into pieces.
    """
    order = sort_by_task(task, n_tasks)
    if not len(task := task if order is None else task[order]):
        return
    edges = np.concatenate([[0], (task[1:] != task[:-1]).nonzero()[0] + 1, [len(task)]])
    tasks, starts, sizes = task[edges[:-1]], edges[:-1], edges[1:] - edges[:-1]
    if longest is not None and sizes.max() > longest:
        pieces = -(-sizes // longest)
        skipped = longest * (np.arange(pieces.sum()) - np.repeat(pieces.cumsum() - pieces, pieces))
        tasks = np.repeat(tasks, pieces)
        starts = np.repeat(starts, pieces) + skipped
        sizes = np.minimum(np.repeat(sizes, pieces) - skipped, longest)
    for members in _size_classes(sizes, pad_freely=not has_kernels):
        size = int(sizes[members].max())
        for block in blocks(len(members), size * max(width, size * has_kernels)):
            chosen = members[block]
            yield Batch(tasks[chosen], starts[chosen], sizes[chosen], size, order)


def _size_classes(sizes: Array, pad_freely: bool) -> list[Array]:
    """Group sizes that are close, or all of them when padding costs less than another batch."""
    padding = sizes.max() * len(sizes) - sizes.sum()
    if padding <= (_FREE_PADDING if pad_freely else 0):
        return [np.arange(len(sizes))]
    classes = np.ceil(np.log(sizes) / np.log(_SIZE_RATIO))
    groups = [np.flatnonzero(classes == value) for value in np.unique(classes)]
    if not pad_freely:
        return groups
    merged = groups[-1:]
    for group in groups[-2::-1]:  # A class joins the larger ones while that adds little padding.
        both = np.concatenate([merged[-1], group])
        if sizes[both].max() * len(both) - sizes[both].sum() <= _FREE_PADDING:
            merged[-1] = both
        else:
            merged.append(group)
    return merged
