"""The order in which to eliminate a sparse system, and where to cut it if that costs too much.

The work is done on a small graph. Each *node* is one task or one level, and stands for a few
unknowns. Nodes come in *sets*, one for the tasks and one for each block.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from latentmtl._typing import Array, Matrix

_FLOPS_PER_ENTRY = 300
"""Dense algebra does about this many operations in the time that it takes to scatter one entry."""
_WORK_PER_ENTRY = 8
"""Work in proportion to the matrix itself is always allowed, which covers nested groups."""


@dataclass(frozen=True)
class NodeSet:
    """Nodes that are eliminated together."""

    nodes: Array
    width: int  # unknowns in each
    is_chain: bool  # whether each has one unknown, which is linked to the next alone


@dataclass(frozen=True)
class Stage:
    """Independent *fronts*: unknowns that are linked to each other, and their later neighbours."""

    members: Matrix  # a row for each front
    neighbours: Matrix
    is_chain: bool


@dataclass(frozen=True)
class Ordering:
    """Stages over the unknowns. Links between different parts are left out of them."""

    stages: list[Stage]
    part: Array  # of each unknown; the first set is in part zero


def order(links: Matrix, sets: Sequence[NodeSet], budget: float) -> Ordering:
    """Keep all links if the budget allows it, and otherwise those of the earliest sets."""
    widths = np.zeros(links.shape[0], np.intp)
    for each in sets:
        widths[each.nodes] = each.width
    budget += _WORK_PER_ENTRY * float(widths @ (links @ widths))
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
    """Add each set to the first part that can afford it."""
    parts: list[tuple[list[NodeSet], list[Stage]]] = []
    for each in sets:
        for number, (members, _) in enumerate(parts):
            is_whole = len(members) + 1 == len(sets)  # That has been tried.
            stages = [] if is_whole else _affordable_stages(links, widths, [*members, each], budget)
            if stages:
                parts[number] = ([*members, each], stages)
                break
        else:
            parts.append(([each], _stages(links, widths, [each], np.inf)))
    return parts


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
    links = links[nodes][:, nodes]
    stages: list[Stage] = []
    for each in sets:
        count = len(each.nodes)
        stage = _fronts(links, count, is_chain=each.is_chain and not stages)
        work = _work(stage, widths[nodes])
        if stages and count < len(nodes):
            rest = _fronts(links, len(nodes), is_chain=False)
            if (at_once := _work(rest, widths[nodes])) < 2 * work:
                stage, work, count = rest, at_once, len(nodes)
        if (budget := budget - work) < 0:
            return []
        renumber = _selection(nodes, len(widths))
        stages.append(Stage(stage.members @ renumber, stage.neighbours @ renumber, stage.is_chain))
        if count == len(nodes):
            break
        later = stage.neighbours[:, count:]
        links, nodes = sparse.csr_array(links[count:, count:] + later.T @ later), nodes[count:]
    return stages


def _fronts(links: Matrix, count: int, is_chain: bool) -> Stage:
    """Split the first nodes into fronts."""
    own = links[:count]
    n_fronts, front = connected_components(own[:, :count], directed=False)
    members = sparse.csr_array(
        (np.ones(count, bool), (front, np.arange(count))), (n_fronts, links.shape[0])
    )
    neighbours = sparse.csr_array(members[:, :count] @ own)
    neighbours.data[neighbours.indices < count] = False
    neighbours.eliminate_zeros()
    return Stage(members, neighbours, is_chain)


def _work(stage: Stage, widths: Array) -> float:
    """Estimate the time of a factorisation and its selected inverse, in scattered entries."""
    inner, outer = stage.members @ widths.astype(float), stage.neighbours @ widths.astype(float)
    reach = outer + (2 if stage.is_chain else inner)
    return float((inner * reach * (2 + reach / _FLOPS_PER_ENTRY) + 2 * outer**2).sum())


def _selection(nodes: Array, total: int) -> Matrix:
    return sparse.csr_array(
        (np.ones(len(nodes), bool), nodes, np.arange(len(nodes) + 1)), (len(nodes), total)
    )
