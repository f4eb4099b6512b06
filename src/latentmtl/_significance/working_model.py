"""The linear mixed model that a fit's evidence stands for.

For Gaussian data with no components it is the fitted model itself. Otherwise the rows are replaced
by their quadratics, and the tasks' prior by the normal one of the same covariance.
"""

from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np

from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._model.effects import FittedEffects
from latentmtl._model.model import VariationalModel
from latentmtl._model.standard_errors import between_covariance
from latentmtl._numerics.rank import independent_columns
from latentmtl._significance.derivatives import EffectsModel, TaskModel
from latentmtl._significance.directions import Directions
from latentmtl._significance.parameters import free_loadings, variance_ties
from latentmtl._solvers.sparse.means import summed_information
from latentmtl._typing import Array

_MOST_CORRELATED_BESIDE_EFFECTS = 4
"""Each change then costs a factorisation, so more weights' correlations stay as fitted."""


@dataclass(frozen=True)
class VarianceSource:
    """The tasks, or a block of an effect."""

    covariance: Array  # (W, W) of one level's coefficients
    information: Array  # (W, W) what the rows of all levels say of them
    n_levels: int
    ties: Array | None  # as ``Directions.of`` takes them

    @property
    def spread(self) -> float:
        """The variance that it adds to a row, over that of the row's noise, summed over rows."""
        return float(np.vdot(self.covariance, self.information))

    @cached_property
    def directions(self) -> Directions:
        """How its covariance may change."""
        return Directions.of(self.covariance, self.information / self.n_levels, self.ties)


@dataclass(frozen=True)
class WorkingModel:
    """That model, and its sources of variance: the tasks, then each block."""

    linear: TaskModel
    sources: list[VarianceSource]
    information: Array  # the sums of the products of the free loadings' columns


def _of_tasks(
    model: VariationalModel, matrix: Array, known: Array, most_correlated: float
) -> WorkingModel:
    population, varying = model.population, model.population.varying
    free = free_loadings(model)
    information = summed_information(matrix[:, :-1, :-1], known, free)
    free[free.copy()] = independent_columns(information)
    mean = known @ population.loadings[:, : known.shape[1]].T
    is_full = model.mixing.size and varying.sum() <= most_correlated
    block = np.ix_(varying, varying)
    source = VarianceSource(
        between_covariance(population, model.states, model.record)[block],
        matrix.sum(0)[:-1, :-1][block],
        len(matrix),
        None if is_full else variance_ties(model),
    )
    linear = TaskModel(WeightEvidence(matrix), varying, known, free, mean)
    return WorkingModel(linear, [source], information)


def working_model(model: VariationalModel) -> WorkingModel:
    """Return it for the fitted tasks of a model whose evidence is in the weights' space."""
    if model.effects is not None:
        return _with_effects(model, model.effects)
    fitted = np.arange(model.record.n_tasks)
    marginals: Any = model.posteriors(model.select(fitted)).marginals
    evidence = [each.evidence for each in marginals.branches]
    shares = model.states.responsibilities[:, fitted] if len(evidence) > 1 else np.ones((1, 1))
    matrix = reduce(add, map(WeightEvidence.weighted, evidence, shares)).matrix
    return _of_tasks(model, matrix, marginals.known, np.inf)


def _with_effects(model: VariationalModel, effects: FittedEffects) -> WorkingModel:
    joint = effects.system.branches[0].evidence.weighted(np.ones(len(effects.known)))
    pairs = effects.layout.with_parameters(effects.parameters)
    tasks = _of_tasks(model, joint.matrix, effects.known, _MOST_CORRELATED_BESIDE_EFFECTS)
    sources = list(tasks.sources)
    for b, (levels, own) in enumerate(pairs, 1):
        labels = np.minimum(np.arange(levels.n_terms), levels.n_deviations - 1)
        ties = None if levels.covariance_type == "full" else labels
        cells, shape = joint.layout.cells[b, b], (levels.n_terms, levels.copies) * 2
        summed = joint.sums[b, b][cells.first == cells.second].sum(0)
        information = np.einsum("icjc->ij", summed.reshape(shape)) / levels.copies
        sources.append(VarianceSource(levels.covariance(own), information, len(levels), ties))
    linear = EffectsModel(
        **vars(tasks.linear),
        joint=joint,
        parameters=effects.parameters,
        coefficients=effects.means,
        budget=effects.budget,
    )
    return WorkingModel(linear, sources, tasks.information)
