"""The tasks' log-likelihoods themselves, and no bound on them, at many sets of weights at once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from latentmtl._evidence.interface import with_task_numbers
from latentmtl._evidence.layout import Layout
from latentmtl._model.effects import on_coefficients
from latentmtl._numerics.threads import blocks, run_blocks
from latentmtl._rows.rows import Rows
from latentmtl._rows.scaling import Scaling
from latentmtl._selection.setup import Setup
from latentmtl._solvers.marginals import State
from latentmtl._tables.predictors import OnePredictor
from latentmtl._tables.source import Source
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._row_parameters import count_row_parameters, row_designs, shifted
from latentmtl.likelihoods._standardised import StandardisedLikelihood

_STEP = 1e-6


@dataclass(frozen=True)
class KnownWeights:
    """A fit's rows, with the coefficients of any effects held at their means in ``state``."""

    source: Source
    setup: Setup
    state: State

    def at(self, likelihood: Likelihood, tasks: Array, weights: Array) -> tuple[Array, Array]:
        """Evaluate some consecutive tasks at S sets of weights each, of shape (k, D, S).

        Returns the values, (k, S), and their slopes in the weights and then in the likelihood's P
        parameters, (k, D + P, S).
        """
        setup, size, point = self.setup, weights.shape[1], likelihood.parameters_
        moved = [
            shifted(likelihood, each) for each in _STEP * np.eye(count_row_parameters(likelihood))
        ]
        layout = replace(self.source.layout, cells={}, patterns={})
        offsets = np.zeros((len(self.source.counts), size))
        if setup.centring is not None:
            offsets = setup.centring.offsets(setup.centres)
        evaluate = _Evaluation(
            [likelihood, *moved],
            self.source.predictors,
            setup.table.scaling,
            layout,
            self.state.effects,
            self.state.effect_means,
        )

        def function_for(own: Array) -> partial[Array]:
            chosen = np.flatnonzero((own >= tasks[0]) & (own <= tasks[-1]))
            codes = own[chosen]
            return partial(evaluate, chosen, codes, weights[codes - tasks[0]], offsets[codes])

        sums = np.zeros((len(tasks), 1 + size + len(point), weights.shape[2]))
        for own, part in self.source.map(function_for):
            sums[own[(own >= tasks[0]) & (own <= tasks[-1])] - tasks[0]] += part / setup.dispersion
        return sums[:, 0], sums[:, 1:]


@dataclass(frozen=True)
class _Evaluation:
    """What each part of the rows needs, wherever it is."""

    likelihoods: Sequence[Likelihood]  # the first is followed by one with each row parameter moved
    predictors: OnePredictor
    scaling: Scaling
    layout: Layout
    effects: Array
    effect_means: Array

    def __call__(
        self, chosen: Array, codes: Array, weights: Array, centres: Array, rows: Rows
    ) -> Array:
        """Return the chosen tasks' values above their slopes. ``codes`` are places in the model."""
        (count, size, n_sets), scaling = weights.shape, self.scaling
        result = np.zeros((count, 1 + size + len(self.likelihoods[0].parameters_), n_sets))
        rows = (rows if count == rows.n_tasks else rows.of_tasks(chosen)).melted()
        if not len(rows.y):
            return result
        task, of_effects = self.predictors.by_predictor(rows.observations()[1], rows.blocks)
        parts = self.layout.parts(self.effects, self.effect_means, of_effects, codes[task])
        offset = np.reshape(sum(parts, scaling.offset(rows.offset)), (-1, 1))

        # Both matrices have a row for each linear predictor. The design has a column for each
        # weight of each task, so that one product gives all predictors at all sets of weights.
        in_task = sparse.csr_array(
            (np.ones(len(task)), task, np.arange(len(task) + 1)), (len(task), count)
        )
        design = on_coefficients(in_task, scaling.design(rows.X) - centres[task])
        by_task, by_weight, flat = in_task.T, design.T, weights.reshape(count * size, n_sets)
        rows = replace(rows, columns=with_task_numbers(rows.columns, codes[task]))
        designs = row_designs(self.likelihoods[0].with_columns(rows.columns))
        by_parameter = [
            on_coefficients(in_task, np.broadcast_to(each, (len(task), each.shape[-1]))).T
            for each in designs
        ]
        own = [StandardisedLikelihood(each, scaling.y_scale) for each in self.likelihoods]
        first, *moved = (self.predictors.log_density(each, rows) for each in own)

        def work(sets: slice) -> None:
            predictor = design @ flat[:, sets] + offset
            value, slope = first(predictor)
            result[:, 0, sets] = by_task @ value
            result[:, 1 : 1 + size, sets] = (by_weight @ slope).reshape(count, size, -1)
            in_parameters = [
                (summing @ (other(predictor)[0] - value)).reshape(count, -1, value.shape[1]) / _STEP
                for other, summing in zip(moved, by_parameter, strict=True)
            ]
            if in_parameters:
                result[:, 1 + size :, sets] = np.concatenate(in_parameters, axis=1)

        run_blocks(work, blocks(n_sets, len(task)))
        return result
