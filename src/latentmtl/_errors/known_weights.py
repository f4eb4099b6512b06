"""The tasks' log-likelihoods themselves, and no bound on them, at many sets of weights at once."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from latentmtl._evidence.interface import with_task_numbers
from latentmtl._evidence.layout import Layout
from latentmtl._numerics.batches import Batch, batches
from latentmtl._numerics.threads import blocks, run_blocks
from latentmtl._rows.rows import Rows
from latentmtl._rows.scaling import Scaling
from latentmtl._selection.setup import Setup
from latentmtl._solvers.marginals import State
from latentmtl._tables.predictors import OnePredictor
from latentmtl._tables.source import Source
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._row_parameters import row_designs
from latentmtl.likelihoods._standardised import StandardisedLikelihood


@dataclass(frozen=True)
class KnownWeights:
    """A fit's rows, with the coefficients of any effects held at their means in ``state``."""

    source: Source
    setup: Setup
    state: State

    def at(self, likelihood: Likelihood, tasks: slice, weights: Array) -> tuple[Array, Array]:
        """Evaluate some consecutive tasks at S sets of weights each, of shape (k, D, S).

        Returns the values, (k, S), and their slopes in the weights and then in the likelihood's P
        parameters, (k, D + P, S).
        """
        setup, (count, size, n_sets) = self.setup, weights.shape
        layout = replace(self.source.layout, cells={}, patterns={})
        offsets = np.zeros((count, size))
        if setup.centring is not None:
            offsets = setup.centring.offsets(setup.centres[tasks])
        evaluate = _Evaluation(
            likelihood,
            self.source.predictors,
            setup.table.scaling,
            layout,
            self.state.effects,
            self.state.effect_means,
        )

        def among(own: Array) -> tuple[Array, Array | slice]:
            """Return which of a part's tasks are wanted, and their places among those."""
            chosen = np.flatnonzero((own >= tasks.start) & (own < tasks.stop))
            places = own[chosen] - tasks.start
            return chosen, slice(None) if np.array_equal(places, np.arange(count)) else places

        def function_for(own: Array) -> partial[tuple[Array, Array]]:
            chosen, places = among(own)
            return partial(evaluate, chosen, own[chosen], weights[places], offsets[places])

        value = np.zeros((count, n_sets))
        slope = np.zeros((count, size + len(likelihood.parameters_), n_sets))
        for own, part in self.source.map(function_for):
            places = among(own)[1]
            value[places] += part[0]
            slope[places] += part[1]
        value /= setup.dispersion
        slope /= setup.dispersion
        return value, slope


@dataclass(frozen=True)
class _Evaluation:
    """What each part of the rows needs, wherever it is."""

    likelihood: Likelihood
    predictors: OnePredictor
    scaling: Scaling
    layout: Layout
    effects: Array
    effect_means: Array

    def __call__(
        self, chosen: Array, codes: Array, weights: Array, centres: Array, rows: Rows
    ) -> tuple[Array, Array]:
        """Return the chosen tasks' values and their slopes. ``codes`` are places in the model."""
        (count, size, n_sets), scaling = weights.shape, self.scaling
        values = np.zeros((count, n_sets))
        slopes = np.zeros((count, size + len(self.likelihood.parameters_), n_sets))
        rows = (rows if count == rows.n_tasks else rows.of_tasks(chosen)).melted()
        if not len(rows.y):
            return values, slopes
        task, of_effects = self.predictors.by_predictor(rows.observations()[1], rows.blocks)
        parts = self.layout.parts(self.effects, self.effect_means, of_effects, codes[task])
        offset = np.reshape(sum(parts, scaling.offset(rows.offset)), (-1, 1))

        design = scaling.design(rows.X) - centres[task]
        rows = replace(rows, columns=with_task_numbers(rows.columns, codes[task]))
        in_parameters = [
            np.broadcast_to(each, (len(task), each.shape[-1]))
            for each in row_designs(self.likelihood.with_columns(rows.columns))
        ]
        groups = list(batches(task, count, 0))
        by_task, by_weight, *by_parameter = (
            _TaskColumns(groups, each, count)
            for each in (np.ones((len(task), 1)), design, *in_parameters)
        )
        standardised = StandardisedLikelihood(self.likelihood, scaling.y_scale)
        log_density = self.predictors.log_density(standardised, rows)

        def work(sets: slice) -> None:
            predictor = by_weight.times(weights[..., sets]) + offset
            value, *scores = log_density(predictor)
            values[:, sets] = by_task.transpose_times(value)[:, 0]
            pairs = zip([by_weight, *by_parameter], scores, strict=True)
            np.concatenate([own.transpose_times(each) for own, each in pairs], 1, slopes[..., sets])

        run_blocks(work, blocks(n_sets, len(task)))
        return values, slopes


class _TaskColumns:
    """A matrix with a row for each linear predictor, in which every task has its own columns."""

    def __init__(self, groups: list[Batch], matrix: Array, n_tasks: int) -> None:
        self._groups, self._shape, self._n_tasks = groups, matrix.shape, n_tasks
        self._parts = [matrix.take(each.index, axis=0) for each in groups]
        for each, part in zip(groups, self._parts, strict=True):
            if each.filled is not None:
                part[~each.filled] = 0.0

    def times(self, weights: Array) -> Array:
        """Take S sets of weights for each task, (k, D, S), to the predictors, (n, S)."""
        result = np.empty((self._shape[0], weights.shape[2]))
        for each, part in zip(self._groups, self._parts, strict=True):
            each.store(result, part @ weights[each.tasks])
        return result

    def transpose_times(self, values: Array) -> Array:
        """Sum the columns times S values for each predictor within each task, to (k, D, S)."""
        result = np.zeros((self._n_tasks, self._shape[1], values.shape[1]))
        for each, part in zip(self._groups, self._parts, strict=True):
            result[each.tasks] = part.swapaxes(1, 2) @ values.take(each.index, axis=0)
        return result
