"""Rows in the order of their tasks and times, and the states that reach them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy import sparse

from latentmtl._numerics.linalg import dense
from latentmtl._numerics.products import summed_products
from latentmtl._numerics.threads import BLOCK_SIZE
from latentmtl._rows.blocks import Block
from latentmtl._rows.process import ONE, SHOCK_RATE, Dynamics, Process
from latentmtl._rows.rows import Rows
from latentmtl._rows.scaling import reciprocal
from latentmtl._typing import Array


def moving(blocks: Sequence[Block]) -> list[Block]:
    """Return the blocks that have dynamics, with any that has a level first."""
    return [blocks[place] for place in moving_places(blocks)]


def moving_places(blocks: Sequence[Block]) -> list[int]:
    """Return their places among all blocks."""
    found = [(not b.dynamics.has_level, place) for place, b in enumerate(blocks) if b.dynamics]
    return [place for _, place in sorted(found)]


def still(blocks: Sequence[Block]) -> tuple[Block, ...]:
    """Return the others, which the engine lays out."""
    return tuple(each for each in blocks if each.dynamics is None)


def time_and_inputs(blocks: Sequence[Block]) -> tuple[Array, Array]:
    """Return each row's time, and the designs of the blocks with dynamics side by side."""
    own = moving(blocks)
    return np.asarray(own[0].time), np.hstack([each.design for each in own])


def joined(parts: Sequence[Rows]) -> Rows:
    """Join rows in long form that number their tasks alike."""

    def join(arrays: Sequence[Any], fill: float = 0.0) -> Any:
        if any(map(sparse.issparse, arrays)):
            return sparse.vstack(list(map(sparse.csr_array, arrays)), format="csr")
        if all(each is None for each in arrays):
            return None
        pairs = zip(arrays, parts, strict=True)
        return np.concatenate(
            [np.full(len(own.y), fill) if each is None else each for each, own in pairs]
        )

    blocks = [
        replace(
            own[0],
            **{
                name: join([getattr(each, name) for each in own])
                for name in ("design", "level", "time")
            },
        )
        for own in zip(*(each.blocks for each in parts), strict=True)
    ]
    return replace(
        parts[0],
        **{
            name: join([getattr(each, name) for each in parts])
            for name in ("X", "y", "task", "offset")
        },
        sample_weight=join([each.sample_weight for each in parts], 1.0),
        columns={name: join([each.columns[name] for each in parts]) for name in parts[0].columns},
        blocks=tuple(blocks),
    )


@dataclass(frozen=True)
class Panel:
    """Rows in long form, sorted by task and then by time."""

    rows: Rows

    @classmethod
    def of(cls, rows: Rows) -> tuple[Self, Array, Array]:
        """Sort rows, and let the repeats of one become its frequency.

        Also returns the old place of each sorted row, and the new place of each given one.
        """
        time, task = time_and_inputs(rows.blocks)[0], rows.observations()[1]
        order = np.lexsort((time, task))
        if (np.diff(task[order]) | (np.diff(time[order]) != 0)).all():
            return cls(rows.take(order)), order, np.argsort(order)
        of_blocks = [part for each in rows.blocks for part in (each.design, each.level)]
        every = [task, time, rows.y, dense(rows.X), rows.offset, *rows.columns.values(), *of_blocks]
        table = np.column_stack([each for each in every if each is not None])
        _, order, place = np.unique(table, True, True, axis=0)
        frequency = np.bincount(place.ravel(), rows.sample_weight).astype(float)
        return cls(replace(rows.take(order), sample_weight=frequency)), order, place.ravel()

    @property
    def task(self) -> Array:
        """Each row's task."""
        return self.rows.observations()[1]

    @property
    def time(self) -> Array:
        """Each row's time, in steps."""
        return np.asarray(moving(self.rows.blocks)[0].time)

    @cached_property
    def inputs(self) -> Array:
        """What the processes read in each row."""
        return time_and_inputs(self.rows.blocks)[1]

    @cached_property
    def frequency(self) -> Array:
        """Each row's sample weight."""
        given = self.rows.sample_weight
        return np.ones(len(self.task)) if given is None else given

    @cached_property
    def edges(self) -> Array:
        """Where each task's rows start, and where the last end."""
        return np.searchsorted(self.task, np.arange(self.rows.n_tasks + 1))

    @cached_property
    def follows(self) -> Array:
        """Which rows are later than the one before, and of the same task."""
        return np.r_[False, (np.diff(self.task) == 0) & (np.diff(self.time) > 0)]

    @property
    def last_times(self) -> Array:
        """Each task's last time, or minus infinity if it has no rows."""
        return np.append(self.time, -np.inf)[np.where(np.diff(self.edges), self.edges[1:], 0) - 1]

    @cached_property
    def _distinct(self) -> tuple[Array, Array, Array]:
        return np.unique(self.time, return_index=True, return_inverse=True)

    @property
    def times(self) -> Array:
        """The distinct times, rising."""
        return self._distinct[0]

    @property
    def moment(self) -> Array:
        """Each row's place among them."""
        return self._distinct[2]

    @property
    def inputs_by_time(self) -> Array:
        """The inputs of one row at each time."""
        return self.inputs[self._distinct[1]]

    def by_task(self, values: Array) -> Array:
        """Sum over each task's rows."""
        return np.bincount(self.task, values, self.rows.n_tasks)

    def task_means(self, values: Array) -> Array:
        """Average over each task's rows; zero for a task with none."""
        return self.by_task(self.frequency * values) * reciprocal(self.rows.counts())

    def by_time(self, values: Array) -> Array:
        """Sum over the rows at each time."""
        return np.bincount(self.moment, values, len(self.times))


def sampled_tasks(n_tasks: int, n_rows: int, fewest_tasks: int, fewest_rows: int) -> Array:
    """Draw some tasks. The seed is fixed, because most fits do not depend on ``random_state``."""
    size = max(fewest_tasks, fewest_rows * n_tasks // n_rows)
    return np.sort(np.random.default_rng(0).permutation(n_tasks)[:size])


def batches(edges: Array, width: int) -> list[tuple[slice, slice]]:
    """Cut series into batches that fit the cache, and return the series and the rows of each."""
    size = max(2 * BLOCK_SIZE // width, 1)
    cuts = np.unique(
        np.r_[0, np.searchsorted(edges, np.arange(size, edges[-1], size)), len(edges) - 1]
    )
    return [(slice(a, b), slice(edges[a], edges[b])) for a, b in pairwise(cuts)]


def grams(columns: Array, edges: Array) -> Array:
    """Return the sums of squares and products of each series' rows."""
    lengths = np.diff(edges)
    if (lengths == lengths[0]).all():
        stacked = columns.reshape(len(lengths), lengths[0], columns.shape[1])
        return stacked.swapaxes(1, 2) @ stacked
    return summed_products(
        columns, columns, np.repeat(np.arange(len(lengths)), lengths), len(lengths)
    )


_LOADING_SHARE, _WANDERING_LOADING_SHARE = 0.1, 0.02


@dataclass(frozen=True)
class StateSpace:
    """The processes of all blocks together. The inputs go on with each block's shared series."""

    dynamics: tuple[Dynamics, ...]
    widths: tuple[int, ...]  # of the blocks' inputs
    has_loadings: bool  # whether tasks differ in how much they follow the shared series
    has_shocks: bool  # whether a task's rows at one time share more than their noise
    has_line: bool  # whether a feature is linear in time, and so stands for the shared trend

    @classmethod
    def of(cls, blocks: Sequence[Block], **flags: bool) -> Self:
        """Gather the dynamics of the blocks from ``moving``."""
        dynamics = tuple(each.dynamics for each in blocks if each.dynamics)
        return cls(dynamics, tuple(each.design.shape[1] for each in blocks), **flags)

    def _joined(self, parts: Sequence[Process]) -> Process:
        starts = np.cumsum([0, *self.widths])
        return Process.sum(
            [each.shifted(start) for each, start in zip(parts, starts, strict=False)]
        )

    @cached_property
    def _of_tasks(self) -> list[tuple[int, Process]]:
        """The parts of ``own``, each with its block."""
        starts, result = np.cumsum([0, *self.widths]), []
        for b, each in enumerate(self.dynamics):
            result.append((b, each.own.shifted(starts[b])))
        for b, each in enumerate(self.dynamics if self.has_loadings else ()):
            if each.has_level and self.has_line:  # A loading would stand for its weight.
                continue
            result.append((b, Process.of("loading", _LOADING_SHARE, [starts[-1] + b])))
            if not each.has_level:  # A season may grow or fade.
                rate = each.own.rates.max()
                result.append(
                    (b, Process.of("loading", _WANDERING_LOADING_SHARE, [starts[-1] + b], rate))
                )
        if self.has_shocks:
            result.append((0, Process.of("shock", 0.1, [ONE], SHOCK_RATE)))
        return result

    @property
    def has_level(self) -> bool:
        """Whether the first state is a level that may jump."""
        return self.dynamics[0].has_level

    @cached_property
    def own(self) -> Process:
        """The part of a task's process whose design depends on the time alone."""
        return Process.sum([each for _, each in self._of_tasks])

    @cached_property
    def unloaded(self) -> Process:
        """The same without the loadings."""
        return Process.sum([each for _, each in self._of_tasks if each.names != ("loading",)])

    @cached_property
    def is_loading(self) -> Array:
        """Which components of ``own`` are loadings."""
        return np.array(self.own.names) == "loading"

    @cached_property
    def slopes(self) -> Process:
        """The rest of it."""
        return self._joined([each.slopes for each in self.dynamics])

    @cached_property
    def whole(self) -> Process:
        """Both."""
        return Process.sum([self.own, self.slopes])

    @cached_property
    def shared(self) -> Process:
        """The process that all tasks share."""
        result = self._joined([each.shared for each in self.dynamics])
        is_used = (np.array(result.names) != "trend") | (not self.has_line)
        return replace(result, mixing=result.mixing * is_used)

    @cached_property
    def own_blocks(self) -> Array:
        """Which block each state of ``whole`` belongs to, as indicators."""
        parts = [*self._of_tasks, *enumerate(each.slopes for each in self.dynamics)]
        return self._indicators(parts)

    @cached_property
    def shared_blocks(self) -> Array:
        """The same for ``shared``."""
        return self._indicators(list(enumerate(each.shared for each in self.dynamics)))

    def _indicators(self, parts: list[tuple[int, Process]]) -> Array:
        places = np.repeat([b for b, _ in parts], [len(each.rates) for _, each in parts])
        return np.eye(len(self.dynamics))[places]
