"""Learning an offset and the rest of the model in turn.

What the tasks' and the times' own levels have taken up is lost to a function that sees only
residuals. So the function first gets those levels back, and is held out by whole tasks or spans of
time, which it cannot then learn by heart. Each such start that raises the evidence is kept. Rounds
that hold out single rows then make one function of them, and add what the residuals show.

Trees find interactions by way of main effects, which residuals no longer have. So the second round
also gets back what the slopes have taken up. From then on, each new function is averaged with the
one so far, in the shares that the evidence asks for.

Where the tasks' weights grow with their size, as for amounts, the function may be multiplied by
that size too.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from latentmtl._fitting.building import build_model
from latentmtl._fitting.cross_fitting import (
    LEAST_GAIN,
    Residuals,
    cross_fitted,
    dealt,
    distinct_rows,
    in_order,
)
from latentmtl._model.model import VariationalModel
from latentmtl._rows.rows import Rows
from latentmtl._selection.search import Search
from latentmtl._selection.structure import ChosenStructure, StructureSearch
from latentmtl._tables.query import TaskSubset
from latentmtl._typing import Array
from latentmtl.effects import EffectFeatures, OffsetEffect, WorkingRows
from latentmtl.effects._offset import FOLDS
from latentmtl.priors import NormalPrior

_MOST_ROUNDS = 4
_GAIN_TO_GO_ON = 0.01
"""For each row. Another round is tried after one that gains this much."""


@dataclass(frozen=True)
class OffsetFit:
    """The rest of the model, given a learned offset."""

    learned: Array
    rows: Rows  # whose offset includes that
    subset: TaskSubset
    bound: float
    build: Callable[[], VariationalModel]
    state: Any = None  # from which a fit to another offset may start

    @cached_property
    def residuals(self) -> Residuals:
        """What the model leaves."""
        return Residuals(self.build(), self.rows, self.subset)

    def slope_towards(self, learned: Array) -> float:
        """Return the derivative of the evidence along the way from this offset to another."""
        step = self.residuals.newton_step
        return float((step.weight * step.residual) @ (learned - self.learned))


Refit: TypeAlias = Callable[[Array, OffsetFit | None], OffsetFit]
"""Fits the rest of the model to an offset, from an earlier fit if there is one."""


def rough_refit(search: StructureSearch, structure: ChosenStructure) -> Refit:
    """Refit with no components and a loose tolerance, in a structure that has been chosen."""
    source: Any = search.source
    structure, count = structure.for_all(search.subset), float(source.counts.sum())
    # A rough fit has no use for the prior that was asked for.
    specification, subset = structure.setup.specification, structure.setup.subset
    if specification.prior.gates:
        subset = replace(subset, task_features=subset.task_features[:, :0])
    specification = replace(specification, prior=NormalPrior())

    def refit(learned: Array, earlier: OffsetFit | None) -> OffsetFit:
        shifted = source.with_offset(_added_to(source.rows, learned))
        setup = structure.setup.with_rows(shifted)
        start = structure.start if earlier is None else earlier.state
        rough = Search(setup.problem, setup.specification, count, search.rng, search.report, start)
        run, setup = (
            rough.without_components,
            replace(setup, specification=specification, subset=subset),
        )
        build = partial(build_model, run, setup)
        return OffsetFit(learned, shifted.rows, subset, run.bound, build, run.state)

    return refit


def whole_refit(fit: Callable[[Rows], VariationalModel], rows: Rows, subset: TaskSubset) -> Refit:
    """Refit from the start, as series are."""

    def refit(learned: Array, earlier: OffsetFit | None) -> OffsetFit:
        shifted = rows if earlier is None else replace(rows, offset=_added_to(rows, learned))
        model = fit(shifted)
        return OffsetFit(learned, shifted, subset, model.record.bound, lambda: model)

    return refit


def _added_to(rows: Rows, learned: Array) -> Array:
    return learned if rows.offset is None else rows.offset + learned


def learn_offset(
    refit: Refit,
    effect: OffsetEffect,
    features: EffectFeatures,
    may_scale: bool,
    rng: np.random.Generator,
) -> tuple[OffsetEffect, OffsetFit]:
    """Return the fitted effect, and the fit to its out-of-fold predictions.

    If the effect gains nothing, it comes back as it was given, beside a fit to zeros.
    """
    if not features.as_read.shape[1]:
        raise ValueError(f"{effect.name} needs a feature, but X has none. Leave it out.")
    best = start = refit(np.zeros(len(features.as_read)), None)
    rows, task = start.rows, start.residuals.task
    distinct, kept = distinct_rows(features, task, rows.y), None

    def by_rows(given: OffsetFit) -> WorkingRows:
        """Take a Newton step in each row's offset, allowing for what its own weights took up."""
        *_, residual, weight, leverage = given.residuals.newton_step
        target, weight = given.learned + residual / (1 - leverage), weight * (1 - leverage)
        return WorkingRows(features, task, rows.y, target, weight, dealt(distinct, rng))

    first = by_rows(start)
    sizes = _sizes(effect, start.residuals, first, rng) if may_scale else None
    size = 1.0 if sizes is None else sizes[task]
    of_times: list[int] = []  # The blocks of times whose levels the function has explained.
    for block, unit, fold in _units(rows, rng):
        left, weight = start.residuals.with_levels(block, unit)
        target = start.learned + left
        working = WorkingRows(features.without_groups(), task, rows.y, target, weight, fold)
        learned = cross_fitted(effect, working, rng, size)[1]
        if weight @ (target - learned) ** 2 < weight @ left**2:
            tried = refit(learned, start)
            if tried.bound > start.bound + LEAST_GAIN:
                start = tried
                if block is not None and rows.blocks[block].time is not None:
                    of_times.append(block)

    for turn in range(_MOST_ROUNDS):
        working = by_rows(start)
        if turn == 0 and of_times:  # They now hold the start's errors, which would pass for drift.
            errors = sum(start.residuals.block_parts[block] for block in of_times)
            working = replace(working, target=working.target + errors)
        if turn == 1:
            working = replace(working, target=start.learned + start.residuals.with_slopes())
        tuned, learned = cross_fitted(effect, working, rng, size)
        if turn:
            share, tried = _best_average(refit, best, learned)
        else:  # This function stands for the starts too, which no effect holds.
            may_gain = start is not best or best.slope_towards(learned) > LEAST_GAIN
            share, tried = 1.0, refit(learned, start) if may_gain else best
        if (gain := tried.bound - best.bound) > LEAST_GAIN:
            target = (1 - share) * best.learned + share * working.target
            kept = in_order(replace(working, target=target), size)[0]
            effect, best = tuned._blended(share, effect, 1 - share), tried
        start = best
        if turn and not gain > max(_GAIN_TO_GO_ON * rows.counts().sum(), LEAST_GAIN):
            break
    if kept is None:
        return effect, best
    if sizes is not None:  # Any further task gets the size that the rows know best.
        effect = effect._with_sizes(np.append(sizes, np.average(size, weights=first.weight)))
    return effect.fitted_to(kept), best


def _best_average(refit: Refit, old: OffsetFit, learned: Array) -> tuple[float, OffsetFit]:
    """Return a new function's share in an average with the old, and the fit to that average.

    The evidence is nearly a parabola in that share, and so gains at most its first slope.
    """
    if not (slope := old.slope_towards(learned)) > LEAST_GAIN:
        return 0.0, old
    whole = refit(learned, old)
    curvature = slope - (whole.bound - old.bound)
    # The share falls as the errors' variance rises, and that is smaller once all folds are used.
    reach = 0.5 * slope * FOLDS / (FOLDS - 1)
    if not curvature > reach:
        return 1.0, whole
    if not slope**2 / (4 * curvature) > LEAST_GAIN:
        return 0.0, old
    share = reach / curvature
    return share, refit((1 - share) * old.learned + share * learned, old)


def _sizes(
    effect: OffsetEffect, residuals: Residuals, rows: WorkingRows, rng: np.random.Generator
) -> Array | None:
    """Return the tasks' sizes, if a function times them predicts the rows better."""
    if (units := residuals.model.posteriors(residuals.subset).units) is None:
        return None
    plain, scaled = (
        rows._losses(cross_fitted(effect, rows, rng, size)[1]).sum()
        for size in (1.0, units.size[rows.task])
    )
    return units.size if scaled < plain else None


def _units(rows: Rows, rng: np.random.Generator) -> Iterator[tuple[int | None, Array, Array]]:
    """Yield each block that tasks share and then the tasks: its place, rows' units and folds."""
    for place, block in enumerate(rows.blocks):
        if block.per_task:
            continue
        if block.time is not None:  # Neighbours in time would give each other away.
            unit = np.unique(block.time, return_inverse=True)[1]
            yield place, unit, FOLDS * unit // (unit.max() + 1)
        elif block.level is not None:
            yield place, block.level, dealt(block.level, rng)
    task = rows.observations()[1]
    yield None, task, dealt(task, rng)
