"""The linear mixed model that a fit's evidence stands for.

For Gaussian data with no components it is the fitted model itself. Otherwise the rows are replaced
by their quadratics, and the tasks' prior by the normal one of the same covariance.
"""

from dataclasses import dataclass
from functools import cached_property, singledispatch
from typing import Any

import numpy as np

from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._joint.evidence import JointEvidence
from latentmtl._numerics.rank import independent_columns
from latentmtl._significance.derivatives import EffectsModel, TaskModel
from latentmtl._significance.directions import Directions
from latentmtl._significance.parameters import free_loadings, variance_ties
from latentmtl._typing import Array
from latentmtl._variational.joint_model import JointModel
from latentmtl._variational.known_loadings import summed_information
from latentmtl._variational.model import VariationalModel
from latentmtl._variational.standard_errors import between_covariance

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


@singledispatch
def working_model(model: VariationalModel) -> WorkingModel:
    """Return it for the fitted tasks of a model whose evidence is in the weights' space."""
    fitted = np.arange(model.record.n_tasks)
    marginals: Any = model._marginals(model.select(fitted))[0]
    evidence = [each.evidence for each in marginals.branches]
    shares = model.states.responsibilities[:, fitted] if len(evidence) > 1 else np.ones((1, 1))
    matrix: Any = sum(
        each.matrix * (share * each.scale)[:, None, None]
        for each, share in zip(evidence, shares, strict=True)
    )
    return _of_tasks(model, matrix, marginals.known, np.inf)


@working_model.register
def _with_effects(model: JointModel) -> WorkingModel:
    effects = model.effects
    first, *others = map(JointEvidence.weighted, effects.evidence, effects.shares)
    joint, pairs = sum(others, first), effects.layout.with_parameters(effects.parameters)
    tasks = _of_tasks(model, joint.tasks.matrix, effects.known, _MOST_CORRELATED_BESIDE_EFFECTS)
    sources = list(tasks.sources)
    for b, (levels, own) in enumerate(pairs, 1):
        labels = np.minimum(np.arange(levels.width), levels.n_deviations - 1)
        ties = None if levels.covariance_type == "full" else labels
        information = joint.sums[b, b].sum(0)
        sources.append(VarianceSource(levels.covariance(own), information, len(levels), ties))
    linear = EffectsModel(
        **vars(tasks.linear),
        joint=joint,
        priors=[levels.precision(own) for levels, own in pairs],
        coefficients=effects.means,
        budget=effects.budget,
    )
    return WorkingModel(linear, sources, tasks.information)
