"""Joint draws of the linear predictors of some rows, and of their targets."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from latentmtl._evidence.interface import with_task_numbers
from latentmtl._evidence.task_scales import log_moments
from latentmtl._model.draws.effects import block_samplers
from latentmtl._model.draws.weights import WeightDraws, WeightSampler
from latentmtl._model.effects import FittedEffects
from latentmtl._model.filtered import Filtered
from latentmtl._model.posteriors import TaskPosteriors
from latentmtl._model.prediction import predictor_of
from latentmtl._numerics.threads import blocks
from latentmtl._tables.query import Query
from latentmtl._typing import Array
from latentmtl.likelihoods._predictor import Predictor
from latentmtl.likelihoods._retransformed import Retransformed

_FLOATS_AT_ONCE = 2**22
"""About how many floats the largest array may hold while some draws are made together."""


def few_at_a_time(n_samples: int, floats_each: int) -> Iterator[slice]:
    """Cut the draws into runs whose arrays are of a bounded size."""
    step = max(1, _FLOATS_AT_ONCE // max(1, floats_each))
    return (slice(start, min(start + step, n_samples)) for start in range(0, n_samples, step))


class TargetSampler:
    """Draws new targets for the rows of a query. The cells of a 2-D y count as rows."""

    def __init__(
        self,
        tasks: TaskPosteriors,
        effects: FittedEffects | None,
        query: Query,
        filtered: Filtered | None = None,
    ) -> None:
        self._filtered = filtered
        self._comovement = None
        if filtered is not None:
            weights = tasks.store.coef(np.where(tasks.is_new, -1, query.subset.index))
            self._comovement = filtered.comovement(weights)
        self._tasks, self._query, self._population = tasks, query, tasks.population
        self._weights, predictors = WeightSampler(tasks, effects), tasks.population.predictors
        self._rows, self._row_of_X = query.as_rows().by_observation()
        offset = query.shifted(np.zeros(query.shape)).T.reshape(-1, 1)
        self._offset = offset.repeat(predictors.copies, axis=0)
        self._task = self._rows.observations()[1]
        self._own, of_effects = predictors.by_predictor(self._task, self._rows.blocks)

        self._blocks, self._level = [], np.zeros(len(self._own))
        if effects is not None:
            index = query.subset.index[self._own]
            self._blocks = block_samplers(effects, of_effects, index)
            self._level = np.sum(effects.parts(of_effects, index), 0)
        self._rate_map = self._as_rates(effects) if tasks.population.likelihood.log_link else None

    def runs(
        self, n_samples: int, noise: bool, rng: np.random.Generator
    ) -> Iterator[tuple[slice, Array]]:
        """Yield the numbers of a few draws, and their targets or, without ``noise``, their means.

        They are shaped like the predictions, with the draws on a last axis. A class is its number,
        and the means of three classes or more are their probabilities, on a further axis.
        """
        population, transform = self._population, self._query.transform
        columns = with_task_numbers(self._rows.columns, self._query.subset.index[self._task])
        likelihood = population.likelihood.with_columns(
            {name: values[:, None] for name, values in columns.items()}
        )
        for run in few_at_a_time(n_samples, max(self._weights.floats_each, len(self._own))):
            drawn = self._weights.draw(run.stop - run.start, rng)
            errors: Any = 0.0
            variance: Any = None
            if self._filtered is not None:
                errors, variance = self._filtered.draw(self._normal(run, rng), rng)
            linear = self._linear(drawn, errors, rng)
            if variance is None and (noise or transform is not None):
                variance = self._noise_variance(drawn, rng)
            if variance is not None and self._query.noise_share is not None:
                variance = variance * self._query.noise_share.T.reshape(-1, 1)
            if noise:
                if self._comovement is not None and variance.any():
                    values = linear + self._normal(run, rng) * _deviation(likelihood, variance)
                else:
                    values = population.predictors.drawn(likelihood, linear, variance, rng)
                values = values if transform is None else transform.inverse(values)
            elif transform is None:
                values = population.predictors.means(likelihood, linear)
            else:  # The mean of y rests on the noise too.
                of_noise = np.array(np.broadcast_arrays(variance, np.inf, linear)[:2])
                known = replace(Predictor.known(linear), noise=of_noise)
                values = Retransformed(likelihood, transform).predictive_moments(known)[0]
            yield run, self._query.unmelted(values)

    def _normal(self, run: slice, rng: np.random.Generator) -> Array:
        """Draw a standard normal variable for each row, with any correlation between series."""
        if self._comovement is None:
            return rng.standard_normal((len(self._own), run.stop - run.start))
        return self._comovement.normal(run.stop - run.start, rng)

    def _linear(self, drawn: WeightDraws, of_series: Any, rng: np.random.Generator) -> Array:
        """Draw the linear predictors in the user's units: (n_rows * copies, count)."""
        count, scaling = drawn.weights.shape[2], self._population.scaling
        if (filtered := self._filtered) is None:
            linear = self._applied(drawn.weights)
        else:
            linear = _in_own_task(filtered.design, self._own, drawn.weights)
            linear += filtered.mean[:, None] + of_series
            if drawn.effect_errors:
                linear -= filtered.explained @ np.vstack(
                    [each.reshape(-1, count) for each in drawn.effect_errors]
                )
        linear += self._level[:, None]
        for sampler, errors in zip(self._blocks, drawn.effect_errors, strict=True):
            linear += sampler.draw(errors, rng)
        linear *= scaling.y_scale
        linear += scaling.y_origin + self._offset
        if self._rate_map is not None:
            branch = (
                drawn.branch[self._own] if self._rate_map.shape[2] > 1 else np.zeros((1, 1), int)
            )
            shift, factor = np.take_along_axis(self._rate_map, branch[None], axis=2)
            linear = shift + factor * linear
        if self._query.added_variance is not None:
            linear += self._unknown_levels(count, rng)
        return linear

    def _applied(self, weights: Array) -> Array:
        """Multiply each predictor's row of the design by each draw of its task's weights."""
        scaling, copies = self._population.scaling, self._population.predictors.copies
        X, (_, width, count) = self._query.X, weights.shape
        if sparse.issparse(X) and copies == 1:  # Standardising would fill it in.
            given = scaling.directions(weights.swapaxes(1, 2)).swapaxes(1, 2) / scaling.y_scale
            slopes = _in_own_task(X[self._row_of_X], self._own, given[:, 1:])
            return given[self._own, 0] + slopes
        result, weights = np.empty((len(self._own), count)), np.ascontiguousarray(weights)
        for block in blocks(len(self._row_of_X), width * copies):
            own = slice(copies * block.start, copies * block.stop)
            design = scaling.design(X[self._row_of_X[block]])
            result[own] = _in_own_task(design, self._own[own], weights)
        return result

    def _as_rates(self, effects: FittedEffects | None) -> Array:
        """Return the shift and the factor, (2, n, branches), that give a log-rate its moments.

        ``predictor_of`` narrows the error of a shared rate, and checks the rate of a new task.
        """
        query = replace(self._query, added_variance=None)
        normal, matched = (
            predictor_of(self._tasks, effects, query, each, self._filtered)
            for each in (False, True)
        )
        factor = np.sqrt((matched.variance + 1e-300) / (normal.variance + 1e-300))
        both = np.array([matched.mean - factor * normal.mean, factor])
        return both.T.reshape(-1, len(factor), 2).transpose(2, 0, 1)

    def _unknown_levels(self, count: int, rng: np.random.Generator) -> Array:
        """Draw the errors of ``added_variance``. A column's unseen levels share theirs."""
        noise = rng.standard_normal((self._query.X.shape[0], count))
        for unseen in self._query.unseen:
            noise[unseen.rows] = rng.standard_normal(count)
        return (np.sqrt(np.asarray(self._query.added_variance))[:, None] * noise)[self._row_of_X]

    def _noise_variance(self, drawn: WeightDraws, rng: np.random.Generator) -> Array:
        """Draw each row's Gaussian noise variance, whose error the rows of a task share."""
        variance, freedom = self._tasks.predictive_noise[..., None]
        variance, count = variance * drawn.noise_factor, drawn.weights.shape[2]
        if (is_uncertain := np.isfinite(freedom) & (freedom > 0)).any():
            mean, spread = log_moments(np.where(is_uncertain, freedom, 1.0))
            ratio = rng.lognormal(mean, np.sqrt(spread), (len(freedom), count))
            variance = variance * np.where(is_uncertain, ratio, 1.0)
        return (self._population.scaling.y_scale**2 * variance)[self._task]


def _deviation(likelihood: Any, variance: Array) -> Array:
    """Return that of Gaussian noise in rows that may have precisions of their own."""
    return np.sqrt(variance / likelihood._precision())


def _in_own_task(design: Array, task: Array, weights: Array) -> Array:
    """Return ``design[i] @ weights[task[i]]`` for each row, which may be sparse."""
    n_tasks, width, count = weights.shape
    if sparse.issparse(design):
        rows = sparse.csr_array(design)
        values, edges = rows.data, rows.indptr
        columns = rows.indices + width * np.repeat(task, np.diff(edges))
    else:
        values, edges = design.ravel(), width * np.arange(len(task) + 1)
        columns = (width * task[:, None] + np.arange(width)).ravel()
    spread = sparse.csr_array((values, columns, edges), (len(task), n_tasks * width))
    return spread @ weights.reshape(-1, count)
