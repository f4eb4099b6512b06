"""Which parameters the tasks share, and how many there are."""

import numpy as np

from latentmtl._typing import Array
from latentmtl._variational.joint_model import JointModel
from latentmtl._variational.model import VariationalModel
from latentmtl.priors._base import Tasks


def free_loadings(model: VariationalModel) -> Array:
    """Return the mask of the known loadings that the rows bear on, of shape (D, T)."""
    population, free = model.population, model.record.details.free
    if free is None:  # The first saved format did not record it.
        n_known = population.loadings.shape[1] - model.mixing.shape[1]
        free = population.may_vary[:, None].repeat(n_known, axis=1)
        free[:, 0] = population.fit_mean | ~population.may_vary
    factor = population.scaling.factor
    return free & np.r_[np.ones(len(free) - len(factor), bool), factor != 0][:, None]


def count_fitted_rows(model: VariationalModel) -> float:
    """Count the rows of the fit. The first saved format may lack that, and keeps the tasks'."""
    record, counts = model.record, model.states.statistics.counts
    return float(
        record.diagnostics[-1] if len(record.diagnostics) else counts[: record.n_tasks].sum()
    )


def variance_ties(model: VariationalModel) -> Array | None:
    """Label the varying weights by the variance that each has. A full Psi gives None."""
    population, ties = model.population, model.record.details.ties
    if ties is not None or population.roots.ndim == 3:
        return ties
    ties, first = np.arange(population.varying.sum()), int(population.scaling.intercept)
    return np.minimum(ties, first) if population.covariance_type == "spherical" else ties


def count_other_parameters(model: VariationalModel) -> float:
    """Count all that the tasks share, but for the known loadings."""
    population, states, size = model.population, model.states, model.mixing.shape[1]
    ties, order = variance_ties(model), int(population.varying.sum())
    count = len(population.roots) * (order * (order + 1) / 2 if ties is None else ties.max() + 1)
    count += len(population.likelihood.parameters_) + len(states.statistics.parameters)
    if size:
        fitted = slice(model.record.n_tasks)
        tasks = Tasks(states.design[fitted], states.position[fitted], population.regularization)
        count += population.prior.complexity(size, order, tasks)[0]
    return count + (len(model.effects.parameters) if isinstance(model, JointModel) else 0)
