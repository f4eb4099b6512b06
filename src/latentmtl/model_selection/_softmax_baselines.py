"""Pooled and separate multinomial logits, as baselines for choices and for several classes."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from latentmtl._evidence.interface import RowTerms
from latentmtl._evidence.moments import NormalWeights
from latentmtl._model.population import Population
from latentmtl._numerics.linalg import apply, dense, dot, quadratic_forms
from latentmtl._rows.rows import Rows
from latentmtl._tables.predictors import SoftmaxPredictors
from latentmtl._typing import Array
from latentmtl.model_selection._sample import Sample
from latentmtl.model_selection._split import deal_rows

_ENOUGH_GAIN, _MOST_STEPS = 1e-3, 100


def softmax_baselines(
    seen: Sample, held_out: Sample, penalties: Array, n_folds: int, rng: np.random.Generator
) -> list[tuple[Array, float]]:
    """Return the pooled and then the separate predictions, each with the penalty that it chose."""
    population = seen.estimator._posterior("compare_baselines").population
    n_tasks = max(seen.subset.index.max(), held_out.subset.index.max()) + 1
    separate = [
        each.without_effects().renumbered(each.subset.index, n_tasks) for each in (seen, held_out)
    ]
    pooled = [_pooled(each) for each in (seen, held_out)]
    task, situation = seen.situations()
    fold = deal_rows(task, n_folds, rng)[situation]

    result = []
    for own, (train, test) in (
        (_with_features(population, seen.subset.task_features.shape[1]), pooled),
        (population, separate),
    ):
        ridge, losses = _RidgeLogit(own, _pooled_level(own, train)), np.zeros(len(penalties))
        for each in range(fold.max() + 1):
            inner, judged = (train.take(np.flatnonzero(m)) for m in (fold != each, fold == each))
            for j, predicted in enumerate(ridge.predict(inner, judged, penalties)):
                losses[j] += own.likelihood.loss(judged.y, predicted).sum()
        best = penalties[[losses.argmin()]]
        result.append((ridge.predict(train, test, best)[0], float(best[0])))
    return result


def _pooled(sample: Sample) -> Rows:
    """Make all rows one task's, with their task features as further columns."""
    rows = sample.without_effects()
    X = np.hstack([dense(rows.X), sample.subset.task_features[rows.task]])
    return replace(rows, X=X, task=np.zeros(len(X), np.intp), n_tasks=1)


def _with_features(population: Population, count: int) -> Population:
    """Return units that cover this many further, standardised features."""
    scaling, added = population.scaling, count * population.predictors.copies
    origin, factor = np.pad(scaling.origin, (0, added)), np.append(scaling.factor, np.ones(added))
    return replace(population, scaling=replace(scaling, origin=origin, factor=factor))


def _pooled_level(population: Population, rows: Rows) -> Array:
    """Return standardised weights that fit these rows without using any feature."""
    result, n_classes = np.zeros(population.scaling.n_weights), population.predictors.copies
    if population.scaling.intercept:  # Choices have none.
        result[:n_classes] = np.log(np.bincount(rows.y.astype(np.intp), minlength=n_classes) + 0.5)
    return result


@dataclass(frozen=True)
class _RidgeLogit:
    """A ridge fit for each task, in a model's units."""

    population: Population
    centre: Array  # (D,) the weights towards which the penalty pulls

    def predict(self, train: Rows, test: Rows, penalties: Array) -> list[Array]:
        """Return the test rows' log-odds under each penalty, which must rise."""
        predictors = cast(SoftmaxPredictors, self.population.predictors)
        scaling = self.population.scaling
        table = predictors.table(train, scaling)
        weights, result = np.tile(self.centre, (train.n_tasks, 1)), []
        for penalty in penalties[::-1]:
            weights = self._fit(table, penalty, weights)
            result.append(predictors.plugged_in(test, scaling.weights(weights)))
        return result[::-1]

    def _fit(self, table: Any, penalty: float, weights: Array) -> Array:
        """Take Newton steps, which each task shortens until they gain."""
        likelihood, size = self.population.likelihood, weights.shape[1]

        def at_known(y: Array, utilities: Array, root: Array, columns: Any) -> RowTerms:
            return RowTerms(*likelihood.log_density(y, utilities))

        def evaluate(at: Array) -> tuple[Array, Array, Array]:
            known, gap = NormalWeights(at, np.zeros((*at.shape, size))), at - self.centre
            sums = table.evidence_for_each(at_known, [known])[0].evidence
            slope = -apply(sums.curvature, at) - sums.matrix[:, :-1, -1] - penalty * gap
            solved = np.linalg.solve(sums.curvature + penalty * np.eye(size), slope[..., None])
            step = solved[..., 0]
            value = -0.5 * (quadratic_forms(sums.matrix, at) + penalty * dot(gap, gap))
            return value, step, dot(slope, step)

        weights, length = weights.copy(), np.ones(len(weights))
        here = value, step, promised = evaluate(weights)
        for _ in range(_MOST_STEPS):
            if (length * promised).max() < _ENOUGH_GAIN:
                break
            tried = weights + length[:, None] * step
            there = evaluate(tried)
            gains = there[0] >= value
            for old, new in zip((weights, *here), (tried, *there), strict=True):
                old[gains] = new[gains]
            length = np.where(gains, 1.0, 0.5 * length)
        return weights
