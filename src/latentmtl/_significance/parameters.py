"""Which parameters the tasks share, and how many there are."""

import numpy as np

from latentmtl._model.model import VariationalModel
from latentmtl._typing import Array
from latentmtl.priors._base import Tasks


def free_loadings(model: VariationalModel) -> Array:
    """Return the mask of the known loadings that the rows bear on, of shape (D, T)."""
    free, factor = model.record.details.free, model.population.scaling.factor
    return free & np.r_[np.ones(len(free) - len(factor), bool), factor != 0][:, None]


def count_fitted_rows(model: VariationalModel) -> float:
    """Count the rows of the fit."""
    return float(model.record.diagnostics[-1])


def variance_ties(model: VariationalModel) -> Array | None:
    """Label the varying weights by the variance that each has. A full Psi gives None."""
    return model.record.details.ties


def count_other_parameters(model: VariationalModel) -> float:
    """Count all that the tasks share, but for the known loadings."""
    population, states, size = model.population, model.states, model.mixing.shape[1]
    ties, order = variance_ties(model), int(population.varying.sum())
    count = len(population.roots) * (order * (order + 1) / 2 if ties is None else len(set(ties)))
    count += (
        len(population.likelihood.parameters_)
        + len(states.statistics.parameters) * population.likelihood._learns_noise
    )
    if (scales := population.scales) is not None:  # Their spread, and any power with its pivot.
        count += 1 + bool(scales.law.power) * (1 + int(scales.is_scaled.sum()))
    if size:
        fitted = slice(model.record.n_tasks)
        tasks = Tasks(states.design[fitted], states.position[fitted], population.regularization)
        count += population.prior.complexity(size, order, tasks)[0]
    return count + (0 if model.effects is None else len(model.effects.parameters))
