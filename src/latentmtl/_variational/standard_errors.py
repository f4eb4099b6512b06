"""How well the population's weights are known, and how far tasks spread around them."""

import numpy as np

from latentmtl._model.description import PopulationVariances
from latentmtl._numerics.linalg import solve
from latentmtl._typing import Array
from latentmtl._variational.describe import describe, task_covariance
from latentmtl._variational.population import FitRecord, Population
from latentmtl._variational.task_states import TaskStates
from latentmtl.priors._base import Tasks


def population_variances(
    population: Population, states: TaskStates, record: FitRecord
) -> PopulationVariances:
    """Return the spread between tasks and the squared standard errors, given Psi."""
    description, fitted = describe(population, states, record), slice(record.n_tasks)
    components = description.components
    means, covariances = states.latent(fitted).moments
    typical = means.mean(0)
    latent_covariance = covariances.mean(0) + (means - typical).T @ (means - typical) / len(means)
    between = _psi_diagonal(population, states.responsibilities[:, fitted])
    between += _weight_variances(components, latent_covariance)
    n_known = 1 + len(description.task_feature_coef)
    if population.uncertainty is None:
        return PopulationVariances(between, np.full((n_known, len(between)), np.nan))

    if population.mean_covariance is not None:
        exact = np.einsum("iaja->aij", population.mean_covariance)[:n_known]
        return PopulationVariances(between, np.maximum(population.scaling.variances(exact), 0.0))

    # The mean is the loadings times the typical t = [1, z, s]; an effect is one of their columns.
    contrasts = np.eye(n_known, population.loadings.shape[1])
    contrasts[0, n_known + population.n_between :] = typical * population.fit_mean
    given_latent = np.einsum("ca,iajb,cb->cij", contrasts, population.uncertainty, contrasts)
    errors = population.scaling.variances(given_latent)

    # The tasks' s are a sample, whose own mean and trend in z are taken for the population's.
    design = states.design[fitted, :n_known]
    shares = np.diag(np.linalg.pinv(design.T @ design))
    sampling = shares[:, None] * _weight_variances(components, latent_covariance)
    if population.prior.ordered and len(typical):
        tasks = Tasks(states.design[fitted], states.position[fitted], population.regularization)
        level = _level_covariance(population, tasks, latent_covariance * shares[0])
        sampling[0] = _weight_variances(components, level)
    sampling[0] *= population.fit_mean
    return PopulationVariances(between, np.maximum(errors + sampling, 0.0))


def _weight_variances(components: Array, covariance: Array) -> Array:
    """Return the variance of each weight in ``s @ components``, given the covariance of s."""
    return np.maximum((covariance @ components * components).sum(0), 0.0)


def _psi_diagonal(population: Population, responsibilities: Array) -> Array:
    """Return Psi's diagonal over all weights, averaged over clusters that have their own."""
    psi, has_several = task_covariance(population), len(population.roots) > 1
    psi, shares = (psi, responsibilities.mean(1)) if has_several else (psi[None], np.ones(1))
    varying = population.may_vary_with_intercept
    result = np.zeros(len(varying))
    result[varying] = shares @ (psi if psi.ndim == 2 else np.einsum("gii->gi", psi))
    return result


def _level_covariance(population: Population, tasks: Tasks, independent: Array) -> Array:
    """Return how well a chain's level is known: neighbours are far from independent draws."""
    latent, size = population.latent_without_rows(tasks), len(independent)
    expansion = population.prior.expansion(latent, population.prior_state, tasks)
    if expansion is None:
        return independent
    return solve(expansion.information[:size, :size], np.eye(size))
