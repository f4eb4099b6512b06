"""Sums for each level, in place of those for each task at each level.

Where a grouping crosses the tasks, a task often has one row at a level, and its sums there are
that row. But the coefficients feel the targets, and the features whose weights all tasks share,
only through each level's weighted total. So those totals are kept, and the cells are filled in
again: a cell's residual at the posterior mean becomes ``of_level + of_task * coefficients``.

That changes no posterior. It changes no later one either, as long as the tasks keep their weights
relative to each other. Those move a little where tasks have their own noise or clusters, so the
features then stay, and ``of_task`` keeps what a task's residuals have in common with the effects.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._model.effects import FittedEffects
from latentmtl._model.posteriors import TaskPosteriors
from latentmtl._numerics.linalg import apply, dot
from latentmtl._rows.scaling import reciprocal
from latentmtl._typing import Array

_MOST_SWEEPS = 100


class BlockSums(NamedTuple):
    """What stands for one block's cells."""

    features: Array  # (L, pooled features, W) their weighted mean over the level's cells
    of_level: Array  # (L, W)
    of_task: Array  # (K,)


@dataclass(frozen=True)
class LevelSums:
    """Evidence whose cells with the tasks, in some blocks, lack the targets and some features."""

    rest: WeightEvidence
    is_pooled: Array  # (D,)
    weights: Array  # (K, D) each task's posterior mean
    sizes: Array  # (K,) what multiplies the effects in each task
    blocks: dict[int, BlockSums]  # by grouping

    def filled(self, coefficients: list[Array]) -> WeightEvidence:
        """Return whole evidence, given the mean coefficients."""
        sums = dict(self.rest.sums)
        for b, own in self.blocks.items():
            cells, filled = self.rest.layout.cells[0, b], self._with_features(b, own.features)
            residual = own.of_task[cells.task, None] * coefficients[b - 1][cells.second]
            residual += own.of_level[cells.second]
            target = residual - self._fitted(b, filled, coefficients)
            sums[0, b] = np.concatenate([filled, target[:, None]], axis=1)
        return replace(self.rest, sums=sums)

    def _with_features(self, b: int, means: Array) -> Array:
        """Return a block's sums with every feature: (cells, D, W)."""
        cells = self.rest.layout.cells[0, b]
        result = np.empty((len(cells.task), len(self.is_pooled), means.shape[2]))
        result[:, self.is_pooled], result[:, ~self.is_pooled] = (
            means[cells.second],
            self.rest.sums[0, b],
        )
        return result

    def _fitted(self, b: int, with_features: Array, coefficients: list[Array]) -> Array:
        """Sum the block's design times the fitted predictor in each cell: (cells, W)."""
        layout, own = self.rest.layout, self.rest.layout.cells[0, b]
        result = np.einsum("cdw,cd->cw", with_features, self.weights[own.task])
        keys = own.task * own.counts[2] + own.second  # They rise.
        for (first, second), sums in self.rest.sums.items():
            if first and b in (first, second):
                cells, is_second = layout.cells[first, second], second == b
                here, there = (
                    (cells.second, cells.first) if is_second else (cells.first, cells.second)
                )
                others = coefficients[(first if is_second else second) - 1][there]
                product = apply(sums.swapaxes(1, 2) if is_second else sums, others)
                place = np.searchsorted(keys, cells.task * own.counts[2] + here)
                np.add.at(result, place, self.sizes[cells.task, None] * product)
        return result


def tasks_count_alike(effects: FittedEffects) -> bool:
    """Say whether all tasks' sums have one weight, which nothing learned later can set apart."""
    return len(effects.evidence) == 1 and np.ptp(effects.shares) <= 1e-6 * effects.shares.max()


def level_sums(effects: FittedEffects, tasks: TaskPosteriors) -> list[LevelSums]:
    """Pool each branch's evidence. ``tasks`` holds all that the model knows."""
    layout, units, are_alike = effects.layout, effects.units, tasks_count_alike(effects)
    mean = np.sum([e.regressors.responsibility[:, None] * e.mean for e in tasks.branches()], 0)
    mean = mean if units is None else units.shift + units.stretch * mean
    sizes = np.ones(layout.n_tasks) if units is None else units.on_effects
    is_pooled = ~tasks.population.may_vary & are_alike
    is_pooled[: tasks.population.scaling.intercept * tasks.population.predictors.copies] = False
    crossed = [
        b
        for b, levels in enumerate(layout.levels, 1)
        if len(layout.cells[0, b].task) > max(len(levels), layout.n_tasks)
    ]
    result = []
    for evidence, share in zip(effects.evidence, effects.shares, strict=True):
        kept = {(0, b): evidence.sums[0, b][:, :-1][:, ~is_pooled] for b in crossed}
        start = LevelSums(replace(evidence, sums=evidence.sums | kept), is_pooled, mean, sizes, {})
        blocks = {
            b: _of_block(start, evidence, b, effects.coefficients, share * sizes, are_alike)
            for b in crossed
        }
        pooled = replace(start, blocks=blocks)
        # Let each task's evidence at the mean coefficients be exactly what it was.
        change, filled = np.zeros(evidence.matrix.shape[:2]), pooled.filled(effects.coefficients)
        for b in crossed:
            cells, lost = layout.cells[0, b], evidence.sums[0, b] - filled.sums[0, b]
            change += cells.by_task(apply(lost, effects.coefficients[b - 1][cells.second]))
        matrix = evidence.matrix.copy()
        matrix[:, -1] += sizes[:, None] * change
        matrix[:, :, -1] += sizes[:, None] * change
        result.append(replace(pooled, rest=replace(pooled.rest, matrix=matrix)))
    return result


def _of_block(
    start: LevelSums,
    evidence: WeightEvidence,
    b: int,
    coefficients: list[Array],
    share: Array,
    are_alike: bool,
) -> BlockSums:
    """Fit the cells' residuals by least squares, with a term for the level and one for the task."""
    cells, sums = evidence.layout.cells[0, b], evidence.sums[0, b]
    weight, effect = share[cells.task], coefficients[b - 1][cells.second]
    weight = weight * reciprocal(cells.by_second(weight))[cells.second]

    def by_level(values: Array) -> Array:
        return cells.by_second((weight * values.T).T)

    features = np.zeros((cells.counts[2], 0, sums.shape[2]))
    if start.is_pooled.any():
        features = by_level(sums[:, :-1][:, start.is_pooled])
    residual = sums[:, -1] + start._fitted(b, start._with_features(b, features), coefficients)
    of_task, of_level = np.zeros(len(share)), by_level(residual)
    unit = reciprocal(cells.by_task(dot(effect, effect)))
    for _ in range(0 if are_alike else _MOST_SWEEPS):
        before = of_level
        of_task = unit * cells.by_task(dot(residual - of_level[cells.second], effect))
        of_level = by_level(residual - of_task[cells.task, None] * effect)
        if np.abs(of_level - before).max() <= 1e-11 * np.abs(before).max():
            break
    return BlockSums(features, of_level, of_task)


def as_saved(effects: FittedEffects, tasks: TaskPosteriors) -> FittedEffects:
    """Return the effects as they would be once loaded, where that would change later results."""
    if tasks_count_alike(effects):
        return effects
    evidence = tuple(each.filled(effects.coefficients) for each in level_sums(effects, tasks))
    result = replace(effects, evidence=evidence)
    if "system" in vars(effects):  # It has the same matrix.
        vars(result)["system"] = effects.system
    return result
