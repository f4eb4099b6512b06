"""Which levels meet which tasks and each other, and so which sums over the rows are needed.

The linear predictor has several *sides*: side 0 is the task's weights, and side b is the block
before it in the list. For each pair of sides, a *cell* is the rows that agree in their task and in
both levels. No task has sums for levels that it never meets.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from latentmtl._evidence.blocks import Block
from latentmtl._joint.levels import Levels, keys_of, levels_of
from latentmtl._typing import Array, Matrix

Pair: TypeAlias = tuple[int, int]


class Adder:
    """Sums rows into ``count`` totals, row i into ``index[i]``."""

    def __init__(self, index: Array, count: int) -> None:
        self._index, self._count = index, count
        self._is_identity = len(index) == count and bool((index == np.arange(count)).all())

    @cached_property
    def _matrix(self) -> Matrix:
        size = len(self._index)
        return sparse.csc_array(
            (np.ones(size), self._index, np.arange(size + 1)), (self._count, size)
        )

    def __call__(self, values: Array) -> Array:
        """Return the totals, with the further axes of the values."""
        if self._is_identity:
            return values
        shape = (self._count, *values.shape[1:])
        if values.size == len(values):
            return np.bincount(self._index, values.ravel(), self._count).reshape(shape)
        return (self._matrix @ values.reshape(len(values), -1)).reshape(shape)


def summed_products(left: Array, right: Array, index: Array, count: int) -> Array:
    """Sum ``left[i] @ right[i].T`` into ``index[i]``, with no matrix for each i.

    The arrays have the shapes (n, a) and (n, b) or, with an inner axis, (n, a, w) and (n, b, w).
    """
    if left.ndim == 3:
        index = np.repeat(index, left.shape[2])
        left, right = (
            each.swapaxes(1, 2).reshape(len(index), each.shape[1]) for each in (left, right)
        )
    n_rows, width = right.shape
    if left.shape[1] == width == 1:
        return np.bincount(index, (left * right).ravel(), count)[:, None, None]
    places = (index[:, None] * width + np.arange(width)).ravel()
    edges = width * np.arange(n_rows + 1)
    spread = sparse.csc_array((right.ravel(), places, edges), (count * width, n_rows))
    return np.ascontiguousarray((spread @ left).reshape(count, width, left.shape[1]).swapaxes(1, 2))


@dataclass(frozen=True)
class Cells:
    """The cells of one pair of sides."""

    task: Array
    first: Array  # the level on the first side, which on side 0 is the task
    second: Array
    counts: tuple[int, int, int]  # of the tasks, and of the levels on the two sides

    @cached_property
    def by_task(self) -> Adder:
        """Sums the cells of each task."""
        return Adder(self.task, self.counts[0])

    @cached_property
    def by_second(self) -> Adder:
        """Sums the cells of each level on the second side."""
        return Adder(self.second, self.counts[2])


@dataclass(frozen=True, eq=False)
class Layout:
    """The levels of each block, and the cells of every pair of sides but the tasks' own."""

    n_tasks: int
    levels: tuple[Levels, ...]
    cells: dict[Pair, Cells]
    patterns: dict[Any, Any] = field(default_factory=dict)  # kept by system.py, to be used again

    @cached_property
    def edges(self) -> Array:
        """Where each block's coefficients start in a flat array of all, and where they end."""
        return np.cumsum([0] + [len(each) * each.width for each in self.levels])

    def by_block(self, coefficients: Array) -> list[Array]:
        """Cut flat coefficients into an array of shape (L, W, ...) for each block."""
        return [
            coefficients[start:stop].reshape(len(each), each.width, *coefficients.shape[1:])
            for each, start, stop in zip(self.levels, self.edges, self.edges[1:], strict=False)
        ]

    @cached_property
    def _parameter_edges(self) -> Array:
        return np.cumsum([len(each.start()) for each in self.levels])[:-1]

    @cached_property
    def limits(self) -> Array:
        """The least and greatest value of each of the blocks' parameters."""
        return np.hstack([each.limits() for each in self.levels])

    def with_parameters(self, parameters: Array) -> list[tuple[Levels, Array]]:
        """Pair each block's levels with its share of the flat parameters."""
        return list(zip(self.levels, np.split(parameters, self._parameter_edges), strict=True))


@dataclass(frozen=True)
class Placement:
    """A layout, with the cell of each row and of each cell of any earlier layout."""

    layout: Layout
    of_rows: dict[Pair, Array]
    of_earlier: dict[Pair, Array]
    n_earlier_tasks: int

    @classmethod
    def of(
        cls, blocks: Sequence[Block], task: Array, n_tasks: int, earlier: Layout | None = None
    ) -> "Placement":
        """Lay out these rows, together with all that an earlier layout holds."""
        levels, new, moved = [], [task], [np.arange(n_tasks)]
        for number, block in enumerate(blocks):
            keys = keys_of(block, task)
            old = keys[:0] if earlier is None else earlier.levels[number].keys
            distinct, place = np.unique(np.concatenate([old, keys]), return_inverse=True)
            levels.append(levels_of(distinct, block.design.shape[1], block.covariance_type))
            moved.append(place[: len(old)])
            new.append(place[len(old) :])

        sizes = [n_tasks, *map(len, levels)]
        cells: dict[Pair, Cells] = {}
        of_rows: dict[Pair, Array] = {}
        of_earlier: dict[Pair, Array] = {}
        for a, b in list(combinations_with_replacement(range(len(sizes)), 2))[1:]:
            counts = (n_tasks, sizes[a], sizes[b])
            if a == b:  # These cells are those that the block has with the tasks.
                own = cells[0, b]
                cells[a, b] = Cells(own.task, own.second, own.second, counts)
                of_rows[a, b], of_earlier[a, b] = of_rows[0, b], of_earlier[0, b]
                continue
            members = np.array([task, new[a], new[b]])
            if earlier is not None:
                was = earlier.cells[a, b]
                members = np.hstack(
                    [[was.task, moved[a][was.first], moved[b][was.second]], members]
                )
            example, place = _distinct(members, counts, is_task_first=a == 0)
            of_task, first, second = members[:, example]
            cells[a, b] = Cells(of_task, first, second, counts)
            of_earlier[a, b], of_rows[a, b] = np.split(place, [len(place) - len(task)])
        layout = Layout(n_tasks, tuple(levels), cells)
        return cls(layout, of_rows, of_earlier, 0 if earlier is None else earlier.n_tasks)


def _distinct(members: Array, counts: Sequence[int], is_task_first: bool) -> tuple[Array, Array]:
    """Return one column of each distinct task and two levels, and each column's place."""
    task, first, second = members
    # In two steps, since the product of three counts can overflow.
    if not is_task_first:
        task = np.unique(task * counts[1] + first, return_inverse=True)[1]
    distinct, place = np.unique(task * counts[2] + second, return_inverse=True)
    example = np.empty(len(distinct), np.intp)
    example[place] = np.arange(len(place))
    return example, place
