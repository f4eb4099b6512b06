"""Draws of the error in the effects' coefficients, and of what follows from it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from latentmtl._evidence.levels import Levels, keys_of
from latentmtl._model.effects import FittedEffects, on_coefficients
from latentmtl._numerics.chain import Chain
from latentmtl._rows.blocks import Block
from latentmtl._typing import Array, Matrix


class EffectErrors(NamedTuple):
    """S draws of departures from the posterior means, in standardised units."""

    coefficients: list[Array]  # (L, W, S) for each block
    weights: Array  # (K, D, S) how the mean weights of the tasks answer those


class EffectSampler:
    """Draws the coefficients b with all else integrated out, and the mean of the rest given b.

    Errors in b change the gradient of task k's log-likelihood by ``g_k = -crossed_k b``. The
    loadings answer the sum of those, and each task's own deviation answers what is left of its own.
    ``index`` is the places in the model of the tasks asked about, and ``known`` their regressors.
    """

    def __init__(
        self, effects: FittedEffects, index: Array, known: Array, with_loadings: bool
    ) -> None:
        self._effects, self._index, self._known = effects, index, known
        self._with_loadings = with_loadings
        self._crossed = _crossed(effects)

    @property
    def floats_each(self) -> int:
        """About how many floats one draw takes."""
        return len(self._effects.system.is_with_tasks) + self._crossed.shape[0]

    def draw(self, count: int, rng: np.random.Generator) -> EffectErrors:
        """Draw the errors."""
        effects, system = self._effects, self._effects.system
        noise = rng.standard_normal((len(system.is_with_tasks), count))
        errors = system.factorisation.draw(noise)[system.n_own :]
        if self._with_loadings:
            response = effects.loadings_errors[0].response[system.n_own :]
            errors += response @ rng.standard_normal((response.shape[1], count))
        score = -(self._crossed @ errors).reshape(len(effects.known), len(effects.factor), count)

        is_known = self._index < len(effects.known)
        place, spread = self._index[is_known], system.branches[0].spread[0]
        own = spread[place] @ (effects.factor.T @ score[place])
        weights = np.zeros((len(is_known), *score.shape[1:]))
        if self._with_loadings:
            given_effects = effects.loadings_errors[1]
            moved = np.tensordot(given_effects.weights, score, ((0, 1), (0, 1)))
            weights += given_effects.prior_means(self._known) @ moved
            own += given_effects.own[place] @ moved
        weights[is_known] += effects.factor @ own
        return EffectErrors(effects.layout.by_block(errors), weights)


def _crossed(effects: FittedEffects) -> Matrix:
    """Return minus the Hessian between all tasks' weights and the coefficients."""
    evidence, layout, parts = effects.system.branches[0].evidence, effects.layout, []
    for b, levels in enumerate(layout.levels, 1):
        cells = layout.cells[0, b]
        sums = evidence.sums[0, b][:, :-1] * evidence.task_scale[cells.task, None, None]
        parts.append(_of_blocks(sums, cells.task, cells.second, (layout.n_tasks, len(levels))))
    return sparse.hstack(parts, format="csr")


def _of_blocks(values: Array, row: Array, column: Array, counts: tuple[int, int]) -> Matrix:
    """Return the sparse matrix that has each little matrix at its row and column of blocks."""
    _, height, width = values.shape
    rows, columns = np.broadcast_arrays(
        (row[:, None] * height + np.arange(height))[:, :, None],
        (column[:, None] * width + np.arange(width))[:, None],
    )
    shape = counts[0] * height, counts[1] * width
    return sparse.csr_array((values.ravel(), (rows.ravel(), columns.ravel())), shape)


class BlockSampler:
    """Takes errors in a block's known coefficients to those in some rows' linear predictors.

    Levels and times that the fit never saw are drawn from the prior, given the known ones. With Q
    the prior precision of both kinds, the new ones n have the precision ``Q_nn``, which is again
    a chain, and the mean ``-Q_nn^-1 Q_nk b_k``.
    """

    def __init__(self, levels: Levels, parameters: Array, block: Block, task: Array) -> None:
        keys, place = np.unique(np.r_[levels.keys, keys_of(block, task)], return_inverse=True)
        self._known, place = np.split(place, [len(levels)])
        self._new, self._n_keys = np.setdiff1d(np.arange(len(keys)), self._known), len(keys)
        of_rows = (np.ones(len(place)), place, np.arange(len(place) + 1))
        self._rows = on_coefficients(
            sparse.csr_array(of_rows, (len(place), len(keys))), block.design
        )
        if len(self._new):
            own, link, _ = replace(levels, keys=keys).precision(parameters)
            # ``link[j]`` is then between the keys j - 1 and j.
            link = np.pad(link, ((1, len(keys) - len(link)), (0, 0), (0, 0)))
            self._with_last, self._with_next = link[self._new].swapaxes(1, 2), link[self._new + 1]
            are_neighbours = (np.diff(self._new) == 1)[:, None, None]
            self._chain = Chain(own[self._new], self._with_next[:-1] * are_neighbours)

    def draw(self, known: Array, rng: np.random.Generator) -> Array:
        """Return the rows' errors, (n, S), given those of the known levels, (L, W, S)."""
        count = known.shape[2]
        errors = np.zeros((self._n_keys + 1, *known.shape[1:]))  # The last is no key's.
        errors[self._known] = known
        if len(new := self._new):
            linear = self._with_last @ errors[new - 1] + self._with_next @ errors[new + 1]
            flat = linear.reshape(-1, count)
            drawn = self._chain.draw(rng.standard_normal(flat.shape)) - self._chain.solve(flat)
            errors[new] = drawn.reshape(linear.shape)
        return self._rows @ errors[:-1].reshape(-1, count)


def block_samplers(
    effects: FittedEffects, blocks: Sequence[Block], task: Array
) -> list[BlockSampler]:
    """Return a sampler for each block, for linear predictors in these tasks."""
    blocks = effects.in_own_units(np.zeros(1), blocks, task)[1]
    pairs = zip(effects.layout.with_parameters(effects.parameters), blocks, strict=True)
    return [BlockSampler(levels, own, block, task) for (levels, own), block in pairs]
