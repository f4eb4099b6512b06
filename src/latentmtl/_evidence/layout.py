"""Which levels meet which tasks and each other, and so which sums over the rows are needed.

The linear predictor has several *sides*: side 0 is the task's weights, and side b is the block
before it in the list. For each pair of sides, a *cell* is the rows that agree in their task and in
both levels. No task has sums for levels that it never meets.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from latentmtl._evidence.levels import Levels, Precision, keys_of, levels_of
from latentmtl._numerics.linalg import dot
from latentmtl._rows.blocks import Block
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
    if count == 1:
        return (left.T @ right)[None]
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

    @property
    def has_effects(self) -> bool:
        """Whether there is any block."""
        return bool(self.levels)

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
        return np.cumsum([0] + [len(each.start()) for each in self.levels])

    @cached_property
    def limits(self) -> Array:
        """The least and greatest value of each of the blocks' parameters."""
        return np.hstack([each.limits() for each in self.levels])

    def penalty(self, parameters: Array) -> float:
        """Return minus the log prior of all blocks' parameters, at unit strength."""
        return sum(levels.penalty(own) for levels, own in self.with_parameters(parameters))

    def precisions(self, parameters: Array) -> list[Precision]:
        """Return each block's prior precision."""
        return [levels.precision(own) for levels, own in self.with_parameters(parameters)]

    def parts(
        self, parameters: Array, coefficients: Array, blocks: Sequence[Block], task: Array
    ) -> list[Array]:
        """Return what each block adds to linear predictors in these tasks."""
        each = zip(
            blocks, self.with_parameters(parameters), self.by_block(coefficients), strict=True
        )
        return [
            dot(block.design, levels.interpolate(own, keys_of(block, task)).weights @ mean)
            for block, (levels, own), mean in each
        ]

    def with_parameters(self, parameters: Array) -> list[tuple[Levels, Array]]:
        """Pair each block's levels with its share of the flat parameters."""
        edges = self._parameter_edges
        return [(each, parameters[edges[b] : edges[b + 1]]) for b, each in enumerate(self.levels)]


NO_EFFECTS = Layout(0, (), {})


class Places(NamedTuple):
    """Where the tasks and the cells of some rows, or of a smaller layout, lie in a layout."""

    tasks: Array
    cells: dict[Pair, Array]

    def within(self, outer: "Places") -> "Places":
        """Go on to the layout in which this one lies at ``outer``."""
        cells = {pair: outer.cells[pair][own] for pair, own in self.cells.items()}
        return Places(outer.tasks[self.tasks], cells)


RowPairs: TypeAlias = tuple[Array | slice, Array | slice]
"""All ordered pairs of linear predictors that belong to one observation."""

EACH_WITH_ITSELF: RowPairs = (slice(None), slice(None))


def lay_out(
    blocks: Sequence[Block], task: Array, n_tasks: int, pairs: RowPairs, copies: int
) -> tuple[Layout, Places]:
    """Find the levels and cells of some linear predictors, and where each of those lies.

    The cells with side 0 hold single predictors, and the others hold ``pairs`` of them.
    """
    levels, sides = [], [task]
    for block in blocks:
        keys, place = np.unique(keys_of(block, task), return_inverse=True)
        n_terms = block.design.shape[1] // copies
        levels.append(levels_of(keys, n_terms, block.covariance_type, copies))
        sides.append(place)
    sizes, cells, places = [n_tasks, *map(len, levels)], dict[Pair, Cells](), dict[Pair, Array]()
    for a, b in list(combinations_with_replacement(range(len(sizes)), 2))[1:]:
        counts, (i, j) = (n_tasks, sizes[a], sizes[b]), pairs if a else EACH_WITH_ITSELF
        if a == b and pairs is EACH_WITH_ITSELF:  # They are the cells that it has with the tasks.
            own = cells[0, b]
            cells[a, b], places[a, b] = (
                Cells(own.task, own.second, own.second, counts),
                places[0, b],
            )
        else:
            members = np.array([task[i], sides[a][i], sides[b][j]])
            cells[a, b], places[a, b] = _distinct(members, counts, is_task_first=a == 0)
    return Layout(n_tasks, tuple(levels), cells), Places(task, places)


def union(
    layouts: Sequence[Layout], tasks: Sequence[Array], n_tasks: int
) -> tuple[Layout, list[Places]]:
    """Return the layout that holds all of these, whose own tasks are at ``tasks`` in it."""

    def by_layout(places: Array, parts: Sequence[Array]) -> list[Array]:
        return np.split(places, np.cumsum([part.shape[-1] for part in parts[:-1]], dtype=int))

    levels, sides = [], [list(tasks)]
    for own in zip(*(each.levels for each in layouts), strict=True):
        parts = [each.keys for each in own]
        keys, place = np.unique(np.concatenate(parts), return_inverse=True)
        levels.append(replace(own[0], keys=keys))
        sides.append(by_layout(place, parts))
    sizes, cells, places = [n_tasks, *map(len, levels)], {}, [Places(own, {}) for own in tasks]
    for a, b in layouts[0].cells:
        parts = [
            np.array([tasks[n][own.task], sides[a][n][own.first], sides[b][n][own.second]])
            for n, own in enumerate(each.cells[a, b] for each in layouts)
        ]
        counts = (n_tasks, sizes[a], sizes[b])
        cells[a, b], place = _distinct(np.hstack(parts), counts, is_task_first=a == 0)
        for found, moved in zip(places, by_layout(place, parts), strict=True):
            found.cells[a, b] = moved
    return Layout(n_tasks, tuple(levels), cells), places


def _distinct(
    members: Array, counts: tuple[int, int, int], is_task_first: bool
) -> tuple[Cells, Array]:
    """Return the distinct columns of a task and two levels, and each column's place among them."""
    task, first, second = members
    # In two steps, since the product of three counts can overflow.
    if not is_task_first:
        task = np.unique(task * counts[1] + first, return_inverse=True)[1]
    distinct, place = np.unique(task * counts[2] + second, return_inverse=True)
    example = np.empty(len(distinct), np.intp)
    example[place] = np.arange(len(place))
    task, first, second = members[:, example]
    return Cells(task, first, second, counts), place
