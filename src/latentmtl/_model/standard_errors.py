"""How well the population's weights are known, and how far tasks spread around them."""

from typing import cast

import numpy as np

from latentmtl._evidence import covariance as forms
from latentmtl._evidence.task_scales import ScalePrior
from latentmtl._model.describe import describe, task_covariance
from latentmtl._model.description import PopulationVariances
from latentmtl._model.effects import FittedEffects
from latentmtl._model.population import Population
from latentmtl._model.record import FitRecord
from latentmtl._model.task_states import TaskStates
from latentmtl._numerics.linalg import solve
from latentmtl._typing import Array
from latentmtl.priors._base import Tasks


def population_variances(
    population: Population, states: TaskStates, record: FitRecord, covariance: Array | None
) -> PopulationVariances:
    """Return the spread between tasks, and the squared errors in the known loadings' covariance."""
    if population.is_flat:
        return PopulationVariances(states.coef.var(0), np.full((1, states.coef.shape[1]), np.nan))
    description = describe(population, states, record)
    between = _psi_diagonal(population, states.responsibilities[:, : record.n_tasks])
    between += _weight_variances(description.components, _latent_moments(states, record)[1])
    if (scales := population.scales) is not None and scales.size_variance:
        between = population.scaling.variances(
            between_covariance(population, states, record)[None]
        )[0]
    n_known = 1 + len(description.task_feature_coef)
    if covariance is None:
        return PopulationVariances(between, np.full((n_known, len(between)), np.nan))
    errors = population.scaling.variances(np.einsum("iaja->aij", covariance)[:n_known])
    return PopulationVariances(between, np.maximum(errors, 0.0))


def _latent_moments(states: TaskStates, record: FitRecord) -> tuple[Array, Array]:
    """Return the mean and the covariance of s over the fitted tasks."""
    means, covariances = states.latent(slice(record.n_tasks)).moments
    typical = means.mean(0)
    return typical, covariances.mean(0) + (means - typical).T @ (means - typical) / len(means)


def between_covariance(population: Population, states: TaskStates, record: FitRecord) -> Array:
    """Return the covariance of the standardised weights among tasks of the same task features."""
    latent, shares = _latent_moments(states, record)[1], np.ones(1)
    if len(population.roots) > 1:
        shares = states.responsibilities[:, : record.n_tasks].mean(1)
    factors = np.array([forms.factor(root, population.varying) for root in population.roots])
    mixing = population.loadings[:, population.loadings.shape[1] - len(latent) :]
    own = np.tensordot(shares, factors @ factors.swapaxes(1, 2), 1) + mixing @ latent @ mixing.T
    if population.scales is None:
        return own
    is_scaled = population.scales.is_scaled
    widening = 1 + population.scales.size_variance * np.outer(is_scaled, is_scaled)
    return widening * own + _from_sizes(population, states, record)


def _from_sizes(population: Population, states: TaskStates, record: FitRecord) -> Array:
    """Return the covariance of tasks that would have the mean weights, but for their sizes."""
    scales, typical = cast(ScalePrior, population.scales), _latent_moments(states, record)[0]
    mixing = population.loadings[:, population.loadings.shape[1] - len(typical) :]
    reach = (population.loadings[:, 0] + mixing @ typical - scales.pivot) * scales.is_scaled
    return scales.size_variance * np.outer(reach, reach)


def known_covariance(
    population: Population, states: TaskStates, record: FitRecord, effects: FittedEffects | None
) -> Array | None:
    """Return that of the mean and the other known loadings, (D, T, D, T); None for wide data.

    It is the one from the exact likelihood if the fit has found that. Otherwise it adds up the
    error given s and the effects, that of the sample of s, and what the effects add.
    """
    typical, latent_covariance = _latent_moments(states, record)
    n_known = population.loadings.shape[1] - len(typical)
    exact = record.details.known_covariance((len(population.loadings), n_known))
    if population.uncertainty is None or exact is not None:
        return exact

    # The mean is the loadings times the typical t = [1, z, s]; an effect is one of their columns.
    contrasts = np.eye(n_known, population.loadings.shape[1])
    contrasts[0, n_known:] = typical * population.fit_mean
    result = np.einsum("ca,iajb,eb->icje", contrasts, population.uncertainty, contrasts)

    # The tasks' s are a sample, whose own mean and trend in z are taken for the population's.
    fitted, count = slice(record.n_tasks), n_known - population.n_between
    design, mixing = states.design[fitted, :count], population.loadings[:, n_known:]
    shares = np.linalg.pinv(design.T @ design)
    sampling = np.einsum("ij,ab->iajb", mixing @ latent_covariance @ mixing.T, shares)
    if population.prior.ordered and len(typical):
        tasks = Tasks(states.design[fitted], states.position[fitted], population.regularization)
        level = _level_covariance(population, tasks, latent_covariance * shares[0, 0])
        sampling[:, 0, :, 0] = mixing @ level @ mixing.T
    if population.scales is not None:  # So are their sizes.
        sampling[:, 0, :, 0] += _from_sizes(population, states, record) / record.n_tasks
    if not population.fit_mean:
        sampling[:, 0] = sampling[..., 0] = 0.0
    result[:, :count, :, :count] += sampling
    if effects is not None:
        result += effects.added_to_loadings().reshape(result.shape)
    return result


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
