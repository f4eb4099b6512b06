"""Which levels meet which tasks and each other, and so which sums over the rows are needed.

The rows have several groupings: grouping 0 is by task, and grouping b by the levels of the b-th
block. For each pair of groupings, a *cell* is the rows that agree in their task and in both levels.
No task has sums for levels that it never meets.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from latentmtl._evidence.levels import Levels, Precision, keys_of, levels_of
from latentmtl._numerics.batches import factorise
from latentmtl._numerics.linalg import dot
from latentmtl._numerics.products import summed_products
from latentmtl._rows.blocks import Block
from latentmtl._typing import Array

Pair: TypeAlias = tuple[int, int]


@dataclass(frozen=True)
class Cells:
    """The cells of one pair of groupings."""

    task: Array
    first: Array  # the level in the first grouping, which in grouping 0 is the task
    second: Array
    counts: tuple[int, int, int]  # of the tasks, and of the levels in the two groupings

    def by_task(self, values: Array) -> Array:
        """Sum the cells of each task."""
        return _summed(values, self.task, self.counts[0])

    def by_second(self, values: Array) -> Array:
        """Sum the cells of each level of the second grouping."""
        return _summed(values, self.second, self.counts[2])


def _summed(values: Array, index: Array, count: int) -> Array:
    flat = values.reshape(len(values), -1)
    totals = summed_products(np.ones((len(flat), 1)), flat, index, count)
    return totals.reshape(count, *values.shape[1:])


@dataclass(frozen=True, eq=False)
class Layout:
    """The levels of each block, and the cells of every pair of groupings but (0, 0)."""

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

    The cells with grouping 0 hold single predictors, and the others hold ``pairs`` of them.
    """
    levels, groupings = [], [task]
    for block in blocks:
        keys, place = factorise(keys_of(block, task), copy=False)
        n_terms = block.design.shape[1] // copies
        levels.append(levels_of(keys, n_terms, block.covariance_type, copies))
        groupings.append(place)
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
            members = task[i], groupings[a][i], groupings[b][j]
            cells[a, b], places[a, b] = _distinct(members, counts)
    return Layout(n_tasks, tuple(levels), cells), Places(task, places)


def union(
    layouts: Sequence[Layout], tasks: Sequence[Array], n_tasks: int
) -> tuple[Layout, list[Places]]:
    """Return the layout that holds all of these, whose own tasks are at ``tasks`` in it."""

    def by_layout(places: Array, parts: Sequence[Array]) -> list[Array]:
        return np.split(places, np.cumsum([part.shape[-1] for part in parts[:-1]], dtype=int))

    levels, groupings = [], [list(tasks)]
    for own in zip(*(each.levels for each in layouts), strict=True):
        parts = [each.keys for each in own]
        keys, place = np.unique(np.concatenate(parts), return_inverse=True)
        levels.append(replace(own[0], keys=keys))
        groupings.append(by_layout(place, parts))
    sizes, cells, places = [n_tasks, *map(len, levels)], {}, [Places(own, {}) for own in tasks]
    for a, b in layouts[0].cells:
        parts = [
            np.array([tasks[n][own.task], groupings[a][n][own.first], groupings[b][n][own.second]])
            for n, own in enumerate(each.cells[a, b] for each in layouts)
        ]
        counts = (n_tasks, sizes[a], sizes[b])
        cells[a, b], place = _distinct(np.hstack(parts), counts)
        for found, moved in zip(places, by_layout(place, parts), strict=True):
            found.cells[a, b] = moved
    return Layout(n_tasks, tuple(levels), cells), places


def _distinct(members: Iterable[Array], counts: tuple[int, int, int]) -> tuple[Cells, Array]:
    """Return the distinct triples of a task and two levels, and each triple's place among them."""
    task, first, second = members
    tasks, place = factorise(task, copy=False)
    groupings = [tasks]
    for level, count in zip((first, second), counts[1:], strict=True):
        own = groupings[0].copy()
        if level is not task:
            own[place] = level
        if level is not task and (own[place] != level).any():  # It splits the cells so far.
            keys, place = factorise(place * count + level, copy=False)
            earlier, own = np.divmod(keys, count)
            groupings = [each[earlier] for each in groupings]
        groupings.append(own)
    return Cells(groupings[0], groupings[1], groupings[2], counts), place
