"""How well the population's weights are known, and how far tasks spread around them."""

from dataclasses import dataclass

import numpy as np

from latentmtl._evidence.latent import LatentEvidence
from latentmtl._numerics.linalg import solve
from latentmtl._point.plug_in import PlugInModel
from latentmtl._report.report import Report
from latentmtl._typing import Array
from latentmtl._variational.model import VariationalModel
from latentmtl.priors._base import Tasks


@dataclass(frozen=True)
class Variances:
    """Variances over the weights in the user's units, with NaN for what a fit cannot tell."""

    between: Array  # (1 + F,) among tasks that have the same task features
    errors: Array  # (1 + Z, 1 + F) of the mean, then of each standardised task feature's effect


def variances(fit: Report) -> Variances:
    """Return the spread between tasks and the squared standard errors, given Psi."""
    model, found = fit.model, fit.found
    errors = np.full((1 + len(found.task_feature_coef), len(fit.names)), np.nan)
    if isinstance(model, PlugInModel) or not fit.is_pooled:
        return Variances(found.coef.var(0) * fit.varying, errors)
    population, fitted = model.population, slice(model.record.n_tasks)
    scaling, belief = population.scaling, model.states.latent(fitted)
    each, within = belief.moments
    typical = each.mean(0)
    spread = within.mean(0) + (each - typical).T @ (each - typical) / len(each)
    between = _own_variances(fit, model) + _through(found.components, spread)
    if population.uncertainty is None:
        return Variances(between, errors)

    # The mean is the loadings times the typical t = [1, z, s]; an effect is one of their columns.
    contrasts = np.eye(len(errors), population.loadings.shape[1])
    contrasts[0, len(errors) :] = typical * population.fit_mean
    given_latent = np.einsum("ca,iajb,cb->cij", contrasts, population.uncertainty, contrasts)
    errors = scaling.variances(given_latent)

    # The tasks' s are a sample, whose own mean and trend in z are taken for the population's.
    design = model.states.design[fitted, : len(errors)]
    shares = np.diag(np.linalg.pinv(design.T @ design))
    sampling = shares[:, None] * _through(found.components, spread)
    if population.prior.ordered and len(spread):
        sampling[0] = _through(found.components, _level_covariance(model, spread * shares[0]))
    sampling[0] *= population.fit_mean
    return Variances(between, np.maximum(errors + sampling, 0.0))


def _through(components: Array, covariance: Array) -> Array:
    """Return the variance of each weight in ``s @ components``."""
    return np.maximum((covariance @ components * components).sum(0), 0.0)


def _own_variances(fit: Report, model: VariationalModel) -> Array:
    """Return Psi's diagonal over all weights, averaged over clusters that have their own."""
    psi, count = fit.found.task_covariance, len(model.population.roots)
    psi = psi if count > 1 else psi[None]
    shares = (
        model.states.responsibilities[:, : model.record.n_tasks].mean(1)
        if count > 1
        else np.ones(1)
    )
    result = np.zeros(len(fit.names))
    result[fit.varying] = shares @ (psi if psi.ndim == 2 else np.einsum("gii->gi", psi))
    return result


def _level_covariance(model: VariationalModel, independent: Array) -> Array:
    """Return how well a chain's level is known: neighbours are far from independent draws."""
    population, count, size = model.population, model.record.n_tasks, len(independent)
    prior, state = population.prior, population.prior_state
    tasks = Tasks(
        model.states.design[:count], model.states.position[:count], population.regularization
    )
    nothing = LatentEvidence(
        np.zeros((1, count, size, size)), np.zeros((1, count, size)), np.zeros((1, count))
    )
    expansion = prior.expansion(prior.infer_frozen(nothing, state, tasks), state, tasks)
    if expansion is None:
        return independent
    return solve(expansion.information[:size, :size], np.eye(size))
