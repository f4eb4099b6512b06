"""The precision matrix of the tasks' own deviations and the effects' coefficients together.

A task's weights are ``mean + F u``, for a standard normal u of length U. The unknowns are each
task's u, then each block's coefficients. Where branches have their own evidence or Psi, each has
its own u, scaled by the root of its responsibility, and the coefficients are common to all.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from latentmtl._evidence.layout import Layout, Pair
from latentmtl._evidence.levels import Precision
from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._numerics.linalg import invert, sandwich, times
from latentmtl._solvers.sparse.elimination import Elimination, Factorisation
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
    def curvature(self) -> Array:
        """Minus the Hessian of each task's log-likelihood in its weights."""
        return self.evidence.curvature

    @cached_property
    def precision(self) -> Array:
        """The precision of each task's u, given the coefficients."""
        return sandwich(self.curvature, self.factor) + np.eye(self.factor.shape[1])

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
        links = _links(groups.values(), len(widths))
        ordering = order(links, sets, budget)
        starts = widths.cumsum() - widths
        entries = {name: _entries(starts, widths, *pair) for name, pair in groups.items()}
        self.shapes = {name: rows.shape for name, (rows, _) in entries.items()}
        self.rows, self.columns = (
            np.concatenate([each.ravel() for each in part])
            for part in zip(*entries.values(), strict=True)
        )
        self.is_with_tasks = ordering.part == 0
        self.elimination = Elimination(ordering, self.rows, self.columns)

    def split(self, values: Array) -> dict[Any, Array]:
        """Cut a value for each entry into the groups."""
        edges = np.cumsum([np.prod(shape) for shape in self.shapes.values()])[:-1]
        parts = zip(self.shapes.items(), np.split(values, edges), strict=True)
        return {name: part.reshape(shape) for (name, shape), part in parts}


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
    """Return which nodes share an entry."""
    first, second = map(np.concatenate, zip(*groups, strict=True))
    half = sparse.csr_array((np.ones(len(first), bool), (first, second)), (n_nodes, n_nodes))
    return sparse.csr_array(half + half.T)


def _entries(starts: Array, widths: Array, first: Array, second: Array) -> Sequence[Array]:
    """Return the rows and columns of the little matrix between each pair of nodes."""
    rows = starts[first, None] + np.arange(widths[first[:1]].sum())
    columns = starts[second, None] + np.arange(widths[second[:1]].sum())
    return np.broadcast_arrays(rows[:, :, None], columns[:, None])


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
        self._values = np.concatenate([self._half(*name).ravel() for name in self._pattern.shapes])
        self.factorisation = Factorisation(self._pattern.elimination, self._values)

    def _half(self, kind: str, first: int, second: int = 0) -> Array:
        """Return a group's entries. Those on the diagonal are halved, as the transpose is added."""
        if kind == "own":
            return 0.5 * self.branches[first].precision
        if kind == "prior":
            return 0.5 * self.priors[first - 1].own
        if kind == "link":
            return self.priors[first - 1].link
        if kind == "crossed":
            branch, task = self.branches[first], self.layout.cells[0, second].task
            padded = np.vstack([branch.factor, np.zeros(branch.factor.shape[1])])
            crossed = times(branch.evidence.sums[0, second].swapaxes(1, 2), padded).swapaxes(1, 2)
            return (
                crossed
                * (np.sqrt(branch.responsibility) * branch.evidence.task_scale)[task, None, None]
            )
        task, total = self.layout.cells[first, second].task, np.zeros(1)
        for branch in self.branches:
            share = (
                (0.5 if first == second else 1.0)
                * branch.responsibility
                * branch.evidence.task_scale
            )
            total = total + branch.evidence.sums[first, second] * share[task, None, None]
        return total

    @property
    def n_own(self) -> int:
        """The number of unknowns before the coefficients."""
        return len(self.is_with_tasks) - int(self.layout.edges[-1])

    @property
    def is_with_tasks(self) -> Array:
        """Which unknowns the factorisation keeps linked to the tasks."""
        return self._pattern.is_with_tasks

    @cached_property
    def _matrix(self) -> tuple[Matrix, Matrix]:
        size = len(self.is_with_tasks)
        entries = (self._values, (self._pattern.rows, self._pattern.columns))
        half = sparse.coo_array(entries, (size, size))
        return half, half.T

    def times(self, values: Array) -> Array:
        """Multiply the whole matrix, with the links that are cut, by a vector."""
        return self._matrix[0] @ values + self._matrix[1] @ values

    @cached_property
    def covariances(self) -> Covariances:
        """The covariances under the factorisation: zero where a link is cut."""
        found = self._pattern.split(self.factorisation.inverse_entries())
        cells, sides = self.layout.cells, range(1, 1 + len(self.priors))
        with_own = []
        for g, branch in enumerate(self.branches):
            unscale = branch.responsibility[:, None, None] ** -0.5
            with_own.append(
                {(0, b): found["crossed", g, b] * unscale[cells[0, b].task] for b in sides}
            )
        return Covariances(
            with_own,
            {(a, b): found["among", a, b] for a, b in cells if a},
            [found["prior", b] for b in sides],
            [found["link", b].reshape(self.priors[b - 1].link.shape) for b in sides],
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
