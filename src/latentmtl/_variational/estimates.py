"""A fitted model's figures in the user's units, the same for both kinds of inference."""

import numpy as np

from latentmtl._evidence import covariance as forms
from latentmtl._evidence.latent import LatentEvidence
from latentmtl._model.description import Estimates
from latentmtl._typing import Array
from latentmtl._variational.model import Population, VariationalModel
from latentmtl.priors._base import Tasks


def variational_estimates(model: VariationalModel) -> Estimates:
    """Report a variational model. Tasks added by ``adapt`` leave the population's figures alone."""
    population, states, record = model.population, model.states, model.record
    prior, scaling = population.prior, population.scaling
    size = states.latent_mean.shape[-1]
    loadings = scaling.directions(population.loadings.T)
    mean, task_feature_coef, components = np.split(loadings, [1, len(loadings) - size])
    latent = states.latent(slice(None)).average(states.latent_mean)

    # Where s does not average to zero, its average belongs to the mean.
    centre = _typical_latent(population, states.design[: record.n_tasks], size)
    mean = mean[0] + centre @ components
    mean[0] += scaling.y_origin
    if prior.memberships:
        components = components - centre @ components
    else:
        latent = latent - centre

    by_prior, first = prior.describe(
        states.responsibilities[:, : record.n_tasks], population.prior_state
    )
    by_likelihood, second = population.likelihood._describe(
        states.statistics.parameters, states.noise, record.diagnostics, scaling.y_scale
    )
    return Estimates(
        coef=states.coef,
        coef_std=states.coef_std,
        mean=mean,
        task_feature_coef=task_feature_coef,
        components=components,
        latent=latent,
        labels=prior.labels(states.responsibilities, population.prior_state),
        task_covariance=_task_covariance(population),
        objectives=record.objectives,
        bound=record.bound,
        converged=record.converged,
        prior=by_prior,
        likelihood=by_likelihood,
        warnings=tuple(filter(None, (first, second))),
    )


def _typical_latent(population: Population, design: Array, size: int) -> Array:
    """Return the mean of s for a task with no rows, or zero where the model has no mean."""
    prior = population.prior
    if (prior.n_branches(size) == 1 and not prior.memberships) or not population.fit_mean:
        return np.zeros(size)
    design = design if prior.gates else design[:1]
    count = len(design)
    nothing = LatentEvidence(
        np.zeros((1, count, size, size)), np.zeros((1, count, size)), np.zeros((1, count))
    )
    tasks = Tasks(design, np.zeros(count, np.int64), population.regularization)
    posterior = prior.infer_frozen(nothing, population.prior_state, tasks)
    return posterior.average(posterior.mean).mean(0)


def _task_covariance(population: Population) -> Array:
    scaling, varying = population.scaling, population.varying
    shown = varying if scaling.intercept else np.concatenate([[False], varying])
    result = []
    for root in population.roots:
        if root.ndim == 1 and (population.is_wide or population.in_row_space):
            result.append(scaling.independent_variances(forms.variances(root, varying))[shown])
        else:
            factor = scaling.directions(forms.factor(root, varying).T)[:, shown]
            result.append(factor.T @ factor)
    return np.array(result) if len(result) > 1 else result[0]
