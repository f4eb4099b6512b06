"""The order in which to eliminate a sparse system, and where to cut it if that costs too much.

The work is done on a small graph. Each *node* is one task or one level, and stands for a few
unknowns. Nodes come in *sets*, one for the tasks and one for each block.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from latentmtl._typing import Array, Matrix

_FLOPS_PER_ENTRY = 300
"""Dense algebra does about this many operations in the time that it takes to scatter one entry."""
_WORK_PER_ENTRY = 15
"""Work in proportion to the matrix itself is always allowed, since a cut would cost as much."""


@dataclass(frozen=True)
class NodeSet:
    """Nodes that are eliminated together."""

    nodes: Array
    width: int  # unknowns in each
    is_chain: bool  # whether each is linked to the next alone


@dataclass(frozen=True)
class Stage:
    """Independent *fronts*: unknowns that are linked to each other, and their later neighbours."""

    members: Matrix  # a row for each front
    neighbours: Matrix
    chain_width: int  # the unknowns in each step if the fronts are chains, and otherwise zero


@dataclass(frozen=True)
class Ordering:
    """Stages over the unknowns. Links between different parts are left out of them."""

    stages: list[Stage]
    part: Array  # of each unknown; the first set is in part zero


def order(links: Matrix, sets: Sequence[NodeSet], budget: float) -> Ordering:
    """Keep all links if the budget allows it, and otherwise cut the sets into parts.

    ``links`` says which nodes share an entry with another.
    """
    widths = np.zeros(links.shape[0], np.intp)
    for each in sets:
        widths[each.nodes] = each.width
    budget += _WORK_PER_ENTRY * float(widths @ (links @ widths + widths))
    whole = _affordable_stages(links, widths, sets, budget)
    parts = [(list(sets), whole)] if whole else _cut(links, widths, sets, budget)

    part = np.zeros(len(widths), np.intp)
    for number, (members, _) in enumerate(parts):
        part[np.concatenate([each.nodes for each in members])] = number
    edges = np.r_[0, widths.cumsum()]
    unknowns = sparse.csr_array((np.ones(edges[-1], bool), np.arange(edges[-1]), edges))
    stages = [
        replace(stage, members=stage.members @ unknowns, neighbours=stage.neighbours @ unknowns)
        for _, own in parts
        for stage in own
    ]
    return Ordering(stages, np.repeat(part, widths))


def _cut(
    links: Matrix, widths: Array, sets: Sequence[NodeSet], budget: float
) -> list[tuple[list[NodeSet], list[Stage]]]:
    """Join sets into parts while the budget allows it, the most nearly nested ones first."""
    counts = np.array([len(each.nodes) for each in sets])
    members = sparse.csr_array(
        (
            np.ones(counts.sum()),
            np.concatenate([each.nodes for each in sets]),
            np.r_[0, counts.cumsum()],
        )
    )
    # One where each node of the larger set is linked to a single node of the smaller.
    crossing = (members @ links @ members.T).toarray() / np.maximum.outer(counts, counts)
    part_of = [frozenset([j]) for j in range(len(sets))]
    stages: dict[frozenset[int], list[Stage]] = {}
    too_costly = [frozenset(range(len(sets)))]
    for a, b in sorted(combinations(range(len(sets)), 2), key=crossing.__getitem__):
        joined = part_of[a] | part_of[b]
        if joined in part_of or any(joined >= each for each in too_costly):
            continue
        stages[joined] = _affordable_stages(
            links, widths, [sets[j] for j in sorted(joined)], budget
        )
        if stages[joined]:
            part_of = [joined if j in joined else own for j, own in enumerate(part_of)]
        else:
            too_costly.append(joined)
    parts = {part: [sets[j] for j in sorted(part)] for part in part_of}
    return [
        (own, stages.get(part) or _stages(links, widths, own, np.inf))
        for part, own in parts.items()
    ]


def _affordable_stages(
    links: Matrix, widths: Array, sets: Sequence[NodeSet], budget: float
) -> list[Stage]:
    """Start with the most unknowns or, failing that, with the most nodes."""
    by_unknowns = sorted(sets, key=lambda each: -len(each.nodes) * each.width)
    by_nodes = sorted(sets, key=lambda each: -len(each.nodes))
    # A chain is cheap only while no earlier stage has linked its distant nodes.
    longest = next((each for each in by_nodes if each.is_chain), None)
    by_unknowns.sort(key=lambda each: each is not longest)
    stages = _stages(links, widths, by_unknowns, budget)
    if stages or all(a is b for a, b in zip(by_unknowns, by_nodes, strict=True)):
        return stages
    return _stages(links, widths, by_nodes, budget)


def _stages(links: Matrix, widths: Array, sets: Sequence[NodeSet], budget: float) -> list[Stage]:
    """Eliminate the sets in turn, or return nothing once the budget is spent."""
    nodes = np.concatenate([each.nodes for each in sets])
    if len(nodes) < len(widths) or (np.diff(nodes) < 0).any():
        links = links[nodes][:, nodes]
    stages: list[Stage] = []
    for each in sets:
        count = len(each.nodes)
        stage = _fronts(links, count, each.width if each.is_chain and not stages else 0)
        work = _work(stage, widths[nodes])
        if stages and count < len(nodes):
            rest = _fronts(links, len(nodes), chain_width=0)
            if (at_once := _work(rest, widths[nodes])) < 2 * work:
                stage, work, count = rest, at_once, len(nodes)
        if (budget := budget - work) < 0:
            return []
        members, neighbours = (
            sparse.csr_array(
                (own.data, nodes[own.indices], own.indptr), (own.shape[0], len(widths))
            )
            for own in (stage.members, stage.neighbours)
        )
        stages.append(Stage(members, neighbours, stage.chain_width))
        if count == len(nodes):
            break
        later = stage.neighbours[:, count:]
        links, nodes = sparse.csr_array(links[count:, count:] + later.T @ later), nodes[count:]
    return stages


def _fronts(links: Matrix, count: int, chain_width: int) -> Stage:
    """Split the first nodes into fronts."""
    own = links[:count]
    if own.indices.min(initial=count) >= count:  # No two of them are linked, so each is a front.
        return Stage(
            sparse.eye_array(count, links.shape[0], dtype=bool, format="csr"), own, chain_width
        )
    n_fronts, front = connected_components(own[:, :count], directed=False)
    members = sparse.csr_array(
        (np.ones(count, bool), (front, np.arange(count))), (n_fronts, links.shape[0])
    )
    neighbours = sparse.csr_array(members[:, :count] @ own)
    neighbours.data[neighbours.indices < count] = False
    neighbours.eliminate_zeros()
    return Stage(members, neighbours, chain_width)


def _work(stage: Stage, widths: Array) -> float:
    """Estimate the time of a factorisation and its selected inverse, in scattered entries."""
    inner, outer = stage.members @ widths.astype(float), stage.neighbours @ widths.astype(float)
    reach = outer + (2 * stage.chain_width or inner)
    return float((inner * reach * (2 + reach / _FLOPS_PER_ENTRY) + 2 * outer**2).sum())
