"""Dropping from a model all that only further learning would need."""

from dataclasses import replace
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy import sparse

from latentmtl._evidence.layout import Layout
from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._model.effects import FittedEffects
from latentmtl._model.kept_covariance import KeptCovariance
from latentmtl._model.population import Population
from latentmtl._model.task_states import TaskStates
from latentmtl._numerics.threads import blocks
from latentmtl._rows.blocks import BlockEstimate
from latentmtl._solvers.loadings_error import LoadingsError
from latentmtl._typing import Array

_FEW = 64
"""A block with at most so many coefficients keeps its covariance with every task and level.

A larger one keeps it with those that its rows have met. The rest are linked only through the mean
of its many levels, and hardly covary.
"""


def compact_states(states: TaskStates, population: Population) -> TaskStates:
    """Keep of each task's evidence the rows that shape the posterior of its own weights."""
    is_needed = np.append(population.may_vary, False)
    evidence: Any = states.statistics.evidence
    kept = (replace(e, matrix=e.matrix * (is_needed | is_needed[:, None])) for e in evidence)
    return replace(states, statistics=replace(states.statistics, evidence=tuple(kept)))


def compact_effects(effects: FittedEffects, population: Population) -> FittedEffects:
    """Keep the last time of each chain, and covariances in place of the sums."""
    layout = effects.layout
    is_last = [np.append(np.diff(each.keys.real) != 0, True) for each in layout.levels]
    levels = (replace(e, keys=e.keys[own]) for e, own in zip(layout.levels, is_last, strict=True))
    everything = layout.by_block(np.arange(len(effects.means)))
    kept = np.concatenate([e[own].ravel() for e, own in zip(everything, is_last, strict=True)])
    nothing = WeightEvidence(np.zeros((0, 0, 0)), layout=Layout(layout.n_tasks, tuple(levels), {}))
    return replace(
        effects,
        evidence=(nothing,),
        means=effects.means[kept],
        shares=np.zeros((1, 0)),
        estimates=tuple(map(_at_last_times, effects.estimates, is_last)),
        kept=_covariance(effects, population, kept, _pairs(effects, is_last)),
    )


def _at_last_times(estimate: BlockEstimate, is_last: Array) -> BlockEstimate:
    return replace(
        estimate,
        level=estimate.level[is_last],
        time=None if estimate.time is None else estimate.time[is_last],
        mean=estimate.mean[is_last],
        covariance=estimate.covariance[is_last],
    )


def _pairs(effects: FittedEffects, is_last: list[Array]) -> tuple[Array, Array]:
    """Return the pairs of unknowns that can meet in one observation, the lower number first.

    The groupings are the tasks, the blocks, and the loadings as a last one with a single level.
    """
    layout = effects.layout
    counts = [layout.n_tasks, *(int(each.sum()) for each in is_last), 1]
    widths = [
        len(effects.factor),
        *(each.width for each in layout.levels),
        effects.border.free.size,
    ]
    starts, last = np.cumsum(np.r_[0, np.multiply(counts, widths)]), len(counts) - 1
    to_kept = [np.arange(layout.n_tasks), *(each.cumsum() - each for each in is_last)]
    labels = [
        to_kept[0],
        *(e.keys.real[own] for e, own in zip(layout.levels, is_last, strict=True)),
    ]
    is_own = [True]  # Whether a grouping's levels are the tasks.
    for b, levels in enumerate(layout.levels, 1):
        cells = layout.cells[0, b]
        is_own.append(bool((levels.keys.real[cells.second] == cells.task).all()))
    is_own.append(False)

    result = []
    for a, b in combinations_with_replacement(range(len(counts)), 2):
        is_small = any(counts[j] * widths[j] <= _FEW and not is_own[j] for j in (a, b))
        if b == last and is_own[a]:  # Only a new task's predictor holds the loadings.
            continue
        if is_own[a] and is_own[b]:
            first, second = np.intersect1d(labels[a], labels[b], return_indices=True)[1:]
        elif is_small or b == last:
            first, second = np.indices((counts[a], counts[b])).reshape(2, -1)
        else:
            cells = layout.cells[a, b]
            met = to_kept[a][cells.first] * counts[b] + to_kept[b][cells.second]
            first, second = np.divmod(np.unique(met), counts[b])
        rows, columns = np.broadcast_arrays(
            starts[a] + widths[a] * first[:, None, None] + np.arange(widths[a])[:, None],
            starts[b] + widths[b] * second[:, None, None] + np.arange(widths[b]),
        )
        result.append((rows[rows <= columns], columns[rows <= columns]))
    rows, columns = map(np.concatenate, zip(*result, strict=True))
    return rows, columns


def _covariance(
    effects: FittedEffects, population: Population, kept: Array, pairs: tuple[Array, Array]
) -> KeptCovariance:
    """Find the covariances of these pairs. ``kept`` is the places of the coefficients."""
    system, factor, (rows, columns) = effects.system, effects.factor, pairs
    n_tasks, n_loadings = len(effects.known), effects.border.free.size
    # Each of our unknowns as a combination of the system's, which holds the loadings fixed.
    picked = sparse.csr_array(
        (np.ones(len(kept)), kept, np.r_[0 : len(kept), [len(kept)] * (n_loadings + 1)]),
        (len(kept) + n_loadings, len(effects.means)),
    )
    of_tasks = sparse.kron(sparse.identity(n_tasks), sparse.csr_array(factor))
    in_system = sparse.csr_array(sparse.block_diag([of_tasks, picked]))
    in_system.eliminate_zeros()
    moves = np.diff(in_system.indptr) > 0
    given_loadings, used = np.zeros(len(rows)), np.flatnonzero(moves[rows] & moves[columns])
    for some in (used[block] for block in blocks(len(used), 2)):
        both = in_system[np.column_stack([rows[some], columns[some]]).ravel()]
        given_loadings[some] = system.factorisation.covariances(both, 2)[:, 0, 1]
    # The task's own posterior already has the covariance of its weights given the coefficients.
    own = factor @ system.branches[0].spread[0] @ factor.T
    among = used[columns[used] < of_tasks.shape[0]]
    given_loadings[among] -= own.reshape(-1, len(factor))[rows[among], columns[among] % len(factor)]

    def shifts(error: LoadingsError) -> Array:
        count = len(error.root)
        response = np.zeros((len(kept), count))
        if len(error.response) > system.n_own:
            response = error.response[system.n_own + kept]
        loadings = error.prior_means(np.eye(effects.known.shape[1])).swapaxes(0, 1)
        weights = error.weights.reshape(of_tasks.shape[0], count)
        return np.vstack([weights, response, loadings.reshape(n_loadings, count)])

    of_loadings = np.zeros(len(rows))
    if population.regularization:
        for sign, each in zip((1, -1), map(shifts, effects.loadings_errors), strict=True):
            for block in blocks(len(rows), each.shape[1]):
                of_loadings[block] += sign * (each[rows[block]] * each[columns[block]]).sum(1)
    # Only a log link treats the two parts differently.
    parts = [given_loadings, of_loadings]
    matrices = []
    for values in parts if population.likelihood.log_link else [sum(parts)]:
        places = rows.astype(np.int32), columns.astype(np.int32)
        matrices.append(sparse.csr_array((values, places), (len(moves), len(moves))))
        matrices[-1].eliminate_zeros()
    return KeptCovariance(tuple(matrices), effects.added_to_loadings())
