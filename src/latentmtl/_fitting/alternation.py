"""Learning an offset and the rest of the model in turn, from rough fits with no components.

What the tasks' and the times' own levels have taken up is lost to a function that sees only
residuals. So the function first gets those levels back, and is held out by whole tasks or spans of
time, which it cannot then learn by heart. Each such start that raises the evidence is kept. Rounds
that hold out single rows then make one function of them, and add what the residuals show.

Trees find interactions by way of main effects, which residuals no longer have. So the second round
also gets back what the slopes have taken up. From then on, each new function is averaged with the
one so far, in the shares that the evidence asks for.

Where the tasks' weights grow with their size, as for amounts, the function may be multiplied by
that size too. A task with no rows has no level of its own, and what the features say of it is then
worth more. A second function, held out by tasks, predicts that for new tasks alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import lsq_linear

from latentmtl._em.ascent import Ascent
from latentmtl._fitting.building import build_model
from latentmtl._model.model import VariationalModel
from latentmtl._numerics.linalg import dense
from latentmtl._rows.rows import Rows
from latentmtl._rows.scaling import reciprocal
from latentmtl._selection.search import Search
from latentmtl._selection.setup import Setup
from latentmtl._selection.structure import ChosenStructure, StructureSearch
from latentmtl._tables.query import Query, TaskSubset
from latentmtl._tables.source import LocalSource
from latentmtl._typing import Array
from latentmtl.effects import EffectFeatures, OffsetEffect, WorkingRows
from latentmtl.effects._offset import FOLDS
from latentmtl.likelihoods import Predictor
from latentmtl.likelihoods._evidence_rule import evidence_rule
from latentmtl.priors import NormalPrior

_MOST_ROUNDS = 4
_LEAST_GAIN = 3.0
"""In log-evidence. Choosing when to stop boosting gains a little even on noise."""
_GAIN_TO_GO_ON = 0.01
"""For each row. Another round is tried after one that gains this much."""
_MOST_LEVERAGE = 0.9
_LONGEST_STEP = 4.0
"""In a log rate or log-odds. A row of little curvature, as a zero is, would ask for any length."""


@dataclass(frozen=True)
class _Residuals:
    """What a model leaves of the rows that it was fitted to."""

    model: VariationalModel
    rows: Rows
    subset: TaskSubset

    @cached_property
    def _query(self) -> Query:
        return Query.of(self.rows, self.subset)

    @cached_property
    def _predictor(self) -> Predictor:
        return self.model.predictor(self._query)

    @cached_property
    def as_new(self) -> tuple[Array, Array]:
        """The mean and variance of each row's linear predictor, were its task new."""
        query = replace(self._query, subset=self.model.as_new_tasks(self.subset))
        return self.model.predictor(query).moments()

    @cached_property
    def line(self) -> Array:
        """What the columns add to each row's linear predictor, were its task new."""
        X = np.broadcast_to(_column_means(self.rows), self.rows.X.shape).copy()
        query = replace(self._query, X=X, subset=self.model.as_new_tasks(self.subset))
        return self.as_new[0] - self.model.predictor(query).moments()[0]

    @cached_property
    def newton_step(self) -> tuple[Array, Array, Array]:
        """Each row's working residual, its precision, and its leverage."""
        rows, likelihood, predictor = self.rows, self.model.likelihood, self._predictor
        mean, variance = predictor.moments()
        rule = evidence_rule(likelihood.with_columns(rows.columns))
        slope, curvature = rule._working_terms(rows.y, mean, variance, predictor.noise[0])
        if not likelihood.identity_link:
            curvature = np.maximum(curvature, np.abs(slope) / _LONGEST_STEP)
        weight = curvature / self.model.population.dispersion
        weight = weight if rows.sample_weight is None else weight * rows.sample_weight
        residual = slope / np.maximum(curvature, 1e-6 * np.mean(curvature))
        return residual, weight, np.minimum(weight * variance, _MOST_LEVERAGE)

    def with_slopes(self) -> Array:
        """Return residuals that still hold what the features add, but no level and no offset."""
        (residual, weight, _), task = self.newton_step, self.rows.observations()[1]
        own = self._predictor.moments()[0] - sum(self.model.block_parts(self._query))
        own = own - self._query.shifted(np.zeros(len(own)))
        totals = np.bincount(task, weight * (own - self.line)), np.bincount(task, weight)
        own = own - (totals[0] * reciprocal(totals[1]))[task]
        return own - np.average(own, weights=weight) + residual

    def with_levels(self, block: int | None, unit: Array) -> tuple[Array, Array]:
        """Return residuals that still hold a block's levels, or the tasks', and their precision."""
        residual, weight, _ = self.newton_step
        if block is None:
            levels = self._predictor.moments()[0] - self.as_new[0]
        else:
            levels = self.model.block_parts(self._query)[block]
        # The rows of a unit share its level, so that together they tell no more than it does.
        variance = np.average(levels**2, weights=weight)
        return levels + residual, weight / (1 + variance * np.bincount(unit, weight)[unit])


@dataclass(frozen=True)
class _OffsetFit:
    """The rest of the model, given an offset."""

    source: LocalSource  # whose offset includes the next
    learned: Array
    setup: Setup
    run: Ascent

    @cached_property
    def residuals(self) -> _Residuals:
        # A rough fit has no components, and so no use for the prior that was asked for.
        specification, subset = self.setup.specification, self.setup.subset
        if specification.prior.gates:
            subset = replace(subset, task_features=subset.task_features[:, :0])
        specification = replace(specification, prior=NormalPrior())
        setup = replace(self.setup, specification=specification, subset=subset)
        return _Residuals(build_model(self.run, setup), self.source.rows, subset)


def _in_order(rows: WorkingRows, size: Any = 1.0) -> tuple[WorkingRows, Array]:
    """Return the rows as an effect sees them, in units of ``size``, and their order.

    A tree breaks ties by rounding error. So the effect gets the rows in an order of their own, and
    without the last digits, which depend on the order that they came in.
    """
    features, order = rows.features, np.lexsort([rows.y, rows.task, *rows.features.numbers.T])
    rounded = np.array([rows.target / size, rows.weight * size**2], np.float32)
    target, weight = rounded[:, order].astype(float)
    features = replace(features, numbers=features.numbers[order], as_read=features.as_read[order])
    task, y, fold = rows.task[order], rows.y[order], rows.fold[order]
    return WorkingRows(features, task, y, target, weight, fold), order


def _cross_fitted(
    effect: OffsetEffect, rows: WorkingRows, rng: np.random.Generator, size: Any = 1.0
) -> tuple[OffsetEffect, Array]:
    """Return the tuned effect, and its predictions times ``size``."""
    seen, order = _in_order(rows, size)
    tuned, learned = effect.cross_fitted(seen, rng)
    return tuned, size * learned[np.argsort(order)]


def _sizes(
    effect: OffsetEffect, fit: _OffsetFit, rows: WorkingRows, rng: np.random.Generator
) -> Array | None:
    """Return the tasks' sizes, if a function times them predicts the rows better."""
    if (units := fit.residuals.model.posteriors(fit.residuals.subset).units) is None:
        return None
    plain, scaled = (
        rows.weight @ (rows.target - _cross_fitted(effect, rows, rng, size)[1]) ** 2
        for size in (1.0, units.size[rows.task])
    )
    return units.size if scaled < plain else None


def learn_offset(
    search: StructureSearch,
    structure: ChosenStructure,
    effect: OffsetEffect,
    features: EffectFeatures,
    may_scale: bool,
) -> tuple[OffsetEffect, LocalSource]:
    """Return the fitted effect, and the rows with its out-of-fold predictions in their offset.

    Both come back as they were given if the effect gains nothing.
    """
    source: Any = search.source
    rows, structure, rng = source.rows, structure.for_all(search.subset), search.rng
    task, count = rows.observations()[1], float(source.counts.sum())
    if not features.as_read.shape[1]:
        raise ValueError(f"{effect.name} needs a feature, but X has none. Leave it out.")

    def fit(learned: Array, start: Any) -> _OffsetFit:
        shifted = source.with_offset(learned if rows.offset is None else rows.offset + learned)
        setup = structure.setup.with_rows(shifted)
        rough = Search(setup.problem, setup.specification, count, rng, search.report, start)
        return _OffsetFit(shifted, learned, setup, rough.without_components)

    distinct, kept = _distinct(features.numbers, task, rows.y), None

    def by_rows(given: _OffsetFit) -> WorkingRows:
        """Take a Newton step in each row's offset, allowing for what its own weights took up."""
        residual, weight, leverage = given.residuals.newton_step
        target, weight = given.learned + residual / (1 - leverage), weight * (1 - leverage)
        return WorkingRows(features, task, rows.y, target, weight, _dealt(distinct, rng))

    best = start = fit(np.zeros(len(rows.y)), structure.start)
    first = by_rows(start)
    sizes = _sizes(effect, start, first, rng) if may_scale else None
    size = 1.0 if sizes is None else sizes[task]
    for block, unit, fold in _units(rows, rng):
        left, weight = start.residuals.with_levels(block, unit)
        target = start.learned + left
        working = WorkingRows(features.without_groups(), task, rows.y, target, weight, fold)
        learned = _cross_fitted(effect, working, rng, size)[1]
        if weight @ (target - learned) ** 2 < weight @ left**2:
            tried = fit(learned, start.run.state)
            start = tried if tried.run.bound > start.run.bound + _LEAST_GAIN else start

    for turn in range(_MOST_ROUNDS):
        working = by_rows(start)
        if turn == 1:
            working = replace(working, target=start.learned + start.residuals.with_slopes())
        tuned, learned = _cross_fitted(effect, working, rng, size)
        tried, share = fit(learned, start.run.state), 1.0
        gain = tried.run.bound - best.run.bound
        if turn:
            halfway = fit((best.learned + learned) / 2, start.run.state)
            share, gain = _best_share(halfway.run.bound - best.run.bound, gain)
        if gain > _LEAST_GAIN:
            if share < 1:
                tried = fit((1 - share) * best.learned + share * learned, halfway.run.state)
            target = (1 - share) * best.learned + share * working.target
            kept = _in_order(replace(working, target=target), size)[0]
            effect, best = tuned._blended(share, effect, 1 - share), tried
        start = best
        if turn and not gain > max(_GAIN_TO_GO_ON * count, _LEAST_GAIN):
            break
    if kept is None:
        return effect, source
    if sizes is not None:  # Any further task gets the size that the rows know best.
        effect = effect._with_sizes(np.append(sizes, np.average(size, weights=first.weight)))
    return effect.fitted_to(kept), best.source


def _best_share(halfway: float, whole: float) -> tuple[float, float]:
    """Return a new function's share in an average with the old, and the gain in the evidence.

    The evidence is nearly a parabola in that share, of which these are the gains at 0.5 and 1.
    """
    slope, curvature = 4 * halfway - whole, 4 * halfway - 2 * whole
    best = float(np.clip(slope / (2 * curvature), 0, 1)) if curvature > 0 else float(whole > 0)
    # The share falls as the errors' variance rises, and that is smaller once all folds are used.
    return min(1.0, best * FOLDS / (FOLDS - 1)), best * (slope - curvature * best)


def learn_for_new_tasks(
    model: VariationalModel,
    rows: Rows,
    subset: TaskSubset,
    effect: OffsetEffect,
    features: EffectFeatures,
    rng: np.random.Generator,
) -> tuple[OffsetEffect, float, tuple[Array, float]] | None:
    """Fit an effect to what the finished model would miss of its tasks if they were new.

    Slopes that were learned within tasks may be a poor guide between them, so the effect may also
    take over a share of their line. Returns it, a constant to add to it, and the columns' means
    with the share that the slopes keep. None means that it explains no more than chance.
    """
    residuals, task = _Residuals(model, rows, subset), rows.observations()[1]
    (left, weight), line = residuals.with_levels(None, task), residuals.line
    working = WorkingRows(features.without_groups(), task, rows.y, left, weight, _dealt(task, rng))
    beside, of_beside = _cross_fitted(effect, working, rng)
    instead, of_instead = _cross_fitted(effect, replace(working, target=left + line), rng)
    if not of_instead.any():  # The tasks are too few to hold any out.
        return None
    changes, root = np.column_stack([of_beside, of_instead - line]), np.sqrt(weight)
    shares = lsq_linear(root[:, None] * changes, root * left, (0, 1), "bvls").x
    before, after = weight @ left**2, weight @ (left - changes @ shares) ** 2
    # The gain in a normal log-likelihood, if each task were one observation.
    if not after < before * np.exp(-2 * _LEAST_GAIN / len(np.unique(task))):
        return None
    # Under a log link, half of a new task's variance adds to its mean. Some is now explained.
    explained = min((before - after) / weight.sum(), residuals.as_new[1].min())
    working = _in_order(replace(working, target=shares.sum() * left + shares[1] * line))[0]
    return (
        instead._blended(shares[1], beside, shares[0]).fitted_to(working),
        -0.5 * float(explained) * model.likelihood.log_link,
        (_column_means(rows), float(1 - shares[1])),
    )


def _column_means(rows: Rows) -> Array:
    return np.average(dense(rows.X), axis=0, weights=rows.sample_weight)


def _units(rows: Rows, rng: np.random.Generator) -> Iterator[tuple[int | None, Array, Array]]:
    """Yield each block that tasks share and then the tasks: its place, rows' units and folds."""
    for place, block in enumerate(rows.blocks):
        if block.per_task:
            continue
        if block.time is not None:  # Neighbours in time would give each other away.
            unit = np.unique(block.time, return_inverse=True)[1]
            yield place, unit, FOLDS * unit // (unit.max() + 1)
        elif block.level is not None:
            yield place, block.level, _dealt(block.level, rng)
    task = rows.observations()[1]
    yield None, task, _dealt(task, rng)


def _distinct(*columns: Array) -> Array:
    """Rank the distinct rows, so that no order, repeat or change of units matters."""
    return np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1].ravel()


def _dealt(unit: Array, rng: np.random.Generator) -> Array:
    """Deal out whole units to the folds."""
    return rng.permutation(unit.max() + 1)[unit] % FOLDS
