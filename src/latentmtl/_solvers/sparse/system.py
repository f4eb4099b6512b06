"""The precision matrix of the tasks' own deviations and the effects' coefficients together.

A task's weights are ``mean + F u``, for a standard normal u of length U. The unknowns are each
task's u, then each block's coefficients. Where branches have their own evidence or Psi, each has
its own u, scaled by the root of its responsibility, and the coefficients are common to all.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from operator import add
from typing import Any

import numpy as np
from scipy import sparse

from latentmtl._evidence.layout import Layout, Pair
from latentmtl._evidence.levels import Precision
from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._numerics.linalg import invert
from latentmtl._numerics.products import add_product, product
from latentmtl._solvers.sparse.elimination import Elimination, Entries, Factorisation
from latentmtl._solvers.sparse.ordering import NodeSet, order
from latentmtl._typing import Array, Matrix

_PATTERNS_KEPT = 3


@dataclass(frozen=True)
class Branch:
    """The evidence and the prior of the tasks in one branch."""

    evidence: WeightEvidence
    factor: Array  # (D, U) F
    responsibility: Array  # (K,) positive

    @cached_property
    def root_share(self) -> Array | float:
        """The root of the responsibility, by which u is scaled."""
        return 1.0 if (self.responsibility == 1).all() else np.sqrt(self.responsibility)

    @cached_property
    def with_weights(self) -> Array:
        """Minus the Hessian of each task's log-likelihood between its weights and u."""
        return product(self.evidence.matrix[:, :-1, :-1], self.factor, self.evidence.task_scale)

    @cached_property
    def precision(self) -> Array:
        """The precision of each task's u, given the coefficients."""
        result = np.tile(np.eye(self.factor.shape[1]), (len(self.responsibility), 1, 1))
        add_product(result, self.factor.T, self.with_weights)
        return result

    @cached_property
    def spread(self) -> tuple[Array, Array]:
        """Its inverse and its log-determinant."""
        return invert(self.precision)


class _Pattern:
    """The places of the matrix's entries. They come in groups of equal little matrices."""

    def __init__(self, layout: Layout, n_branches: int, n_own: int, budget: float) -> None:
        tasks = np.arange(n_branches * layout.n_tasks).reshape(n_branches, -1)
        first_nodes = np.cumsum([tasks.size, *map(len, layout.levels)])
        nodes = [np.arange(*ends) for ends in pairwise(first_nodes)]
        sets = [NodeSet(tasks.ravel(), n_own, False)]
        groups: dict[Any, tuple[Array, Array]] = {}
        for g, own in enumerate(tasks):
            groups["own", g] = own, own
        for (a, b), cells in layout.cells.items():
            if a:
                groups["among", a, b] = nodes[a - 1][cells.first], nodes[b - 1][cells.second]
            for g, own in enumerate([] if a else tasks):
                groups["crossed", g, b] = own[cells.task], nodes[b - 1][cells.second]
        for b, (levels, own) in enumerate(zip(layout.levels, nodes, strict=True), 1):
            groups["prior", b] = own, own
            # Between one chain's end and the next one's start, the link is a zero on the diagonal.
            this = own[: levels.n_links]
            groups["link", b] = this, this + (np.diff(levels.keys.real)[: levels.n_links] == 0)
            sets.append(NodeSet(own, levels.width, levels.n_links > 0))

        widths = np.concatenate([np.full(len(each.nodes), each.width) for each in sets])
        ordering = order(_links(groups.values(), len(widths)), sets, budget)
        starts = widths.cumsum() - widths
        self.entries = {name: _entries(starts, widths, *pair) for name, pair in groups.items()}
        self.is_with_tasks = ordering.part == 0
        # Tasks that go first are eliminated by the inverses that the branches have anyway.
        first = ordering.stages[0].members.indices
        self.has_tasks_first = bool(0 < len(first) == tasks.size * n_own > first.max(initial=0))
        self.stored = [name for name in groups if name[0] != "own" or not self.has_tasks_first]
        stored = [self.entries[name] for name in self.stored]
        self.elimination = Elimination(ordering, stored, self.has_tasks_first)

    @cached_property
    def indices(self) -> tuple[Array, ...]:
        """The row and the column of every entry."""
        parts = zip(*(each.indices() for each in self.entries.values()), strict=True)
        return tuple(np.concatenate(each, axis=None) for each in parts)

    def split(self, values: Array) -> dict[Any, Array]:
        """Cut a value for each stored entry into the groups."""
        shapes = {name: self.entries[name].shape for name in self.stored}
        parts = np.split(values, np.cumsum(list(map(math.prod, shapes.values())))[:-1])
        return {name: part.reshape(shapes[name]) for name, part in zip(shapes, parts, strict=True)}


def _pattern_for(layout: Layout, n_branches: int, n_own: int, budget: float) -> _Pattern:
    """Use a recent pattern again if it can serve. One with no cut serves any larger budget."""
    for (shape, had), pattern in list(layout.patterns.items()):
        is_enough = had == budget or (had < budget and pattern.is_with_tasks.all())
        if shape == (n_branches, n_own) and is_enough:
            return pattern
    for old in list(layout.patterns)[: 1 - _PATTERNS_KEPT]:
        layout.patterns.pop(old, None)
    pattern = _Pattern(layout, n_branches, n_own, budget)
    layout.patterns[(n_branches, n_own), budget] = pattern
    return pattern


def _links(groups: Iterable[tuple[Array, Array]], n_nodes: int) -> Matrix:
    """Return which nodes share an entry with another."""
    apart = ((a[a != b], b[a != b]) for a, b in groups)
    first, second = map(np.concatenate, zip(*apart, strict=True))
    pairs = np.concatenate([first, second]), np.concatenate([second, first])
    return sparse.csr_array((np.ones(len(pairs[0]), bool), pairs), (n_nodes, n_nodes))


def _entries(starts: Array, widths: Array, first: Array, second: Array) -> Entries:
    """Return the little matrix between each pair of nodes."""
    row, (height, width) = starts[first], (int(widths[each[:1]].sum()) for each in (first, second))
    return Entries(row, row if np.array_equal(first, second) else starts[second], height, width)


def _joined(parts: Sequence[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


@dataclass(frozen=True)
class Covariances:
    """The posterior covariances that the rows and the priors touch."""

    with_own: list[dict[Pair, Array]]  # for each branch and cell, between u and a block: (C, U, W)
    among: dict[Pair, Array]  # between two blocks, by cell
    levels: list[Array]  # (L, W, W) for each block
    with_next: list[Array]  # as ``Precision.link``


class JointSystem:
    """That matrix, factorised. ``budget`` limits the work, as in ``ordering.order``."""

    def __init__(
        self, branches: Sequence[Branch], priors: Sequence[Precision], budget: float
    ) -> None:
        self.branches, self.priors = branches, priors
        self.layout = layout = branches[0].evidence.layout
        self._pattern = _pattern_for(layout, len(branches), branches[0].factor.shape[1], budget)
        values, first = self._halves(self._pattern.stored), None
        if self._pattern.has_tasks_first:
            inverses, logs = zip(*(branch.spread for branch in branches), strict=True)
            first = _joined(inverses), _joined(logs)
        self.factorisation = Factorisation(self._pattern.elimination, values, first)

    def _halves(self, names: Iterable[Any]) -> Array:
        return np.concatenate([self._half(*name) for name in names], axis=None)

    def _half(self, kind: str, first: int, second: int = 0) -> Array:
        """Return a group's entries. Those on the diagonal are halved, as the transpose is added."""
        if kind == "own":
            return 0.5 * self.branches[first].precision
        if kind == "prior":
            return 0.5 * self.priors[first - 1].own
        if kind == "link":
            return self.priors[first - 1].link
        if kind == "crossed":
            evidence, factor = self.branches[first].evidence, self.branches[first].factor
            scale = evidence.of_cells(0, second, self.branches[first].root_share)
            return product(factor.T, evidence.sums[0, second][:, :-1], scale)
        parts = []
        for branch in self.branches:
            share = (0.5 if first == second else 1.0) * branch.root_share**2
            scale = np.reshape(branch.evidence.of_cells(first, second, share), (-1, 1, 1))
            parts.append(branch.evidence.sums[first, second] * scale)
        return reduce(add, parts)

    @property
    def n_own(self) -> int:
        """The number of unknowns before the coefficients."""
        return len(self.is_with_tasks) - int(self.layout.edges[-1])

    @property
    def is_with_tasks(self) -> Array:
        """Which unknowns the factorisation keeps linked to the tasks."""
        return self._pattern.is_with_tasks

    def split(self, values: Array) -> tuple[Array, list[Array]]:
        """View rows for the unknowns as the tasks', (branches, K, U, r), and each block's."""
        shape = len(self.branches), self.layout.n_tasks, self.branches[0].factor.shape[1]
        own = values[: self.n_own].reshape(*shape, values.shape[1])
        return own, self.layout.by_block(values[self.n_own :])

    @cached_property
    def _matrix(self) -> tuple[Matrix, Matrix]:
        size = len(self.is_with_tasks)
        entries = self._halves(self._pattern.entries), self._pattern.indices
        half = sparse.coo_array(entries, (size, size))
        return half, half.T

    def times(self, values: Array) -> Array:
        """Multiply the whole matrix, with the links that are cut, by a vector."""
        return self._matrix[0] @ values + self._matrix[1] @ values

    @cached_property
    def covariances(self) -> Covariances:
        """The covariances under the factorisation: zero where a link is cut."""
        found = self._pattern.split(self.factorisation.inverse_entries())
        cells, groupings = self.layout.cells, range(1, 1 + len(self.priors))
        with_own = []
        for g, branch in enumerate(self.branches):
            own = {(0, b): found["crossed", g, b] for b in groupings}
            if isinstance(scale := branch.root_share, np.ndarray):
                own = {
                    pair: each / scale[cells[pair].task, None, None] for pair, each in own.items()
                }
            with_own.append(own)
        return Covariances(
            with_own,
            {(a, b): found["among", a, b] for a, b in cells if a},
            [found["prior", b] for b in groupings],
            [found["link", b].reshape(self.priors[b - 1].link.shape) for b in groupings],
        )

    def prior_traces(self) -> list[float]:
        """Return how many of each block's coefficients the prior determines, in effect."""
        found = self.covariances
        parts = zip(self.priors, found.levels, found.with_next, strict=True)
        return [prior.trace_with(own, with_next) for prior, own, with_next in parts]

    def divergence(self, coefficients: Sequence[Array]) -> float:
        """Return the Kullback-Leibler divergence from their prior of coefficients of this mean."""
        log_determinant = self.factorisation.log_determinant
        log_determinant -= sum(branch.spread[1].sum() for branch in self.branches)
        total = log_determinant + sum(self.prior_traces()) - self.layout.edges[-1]
        for prior, own in zip(self.priors, coefficients, strict=True):
            total += np.vdot(own, prior.times(own)) - prior.log_determinant
        return 0.5 * float(total)
