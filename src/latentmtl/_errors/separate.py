"""What each task's own rows say about its weights, with no help from the others."""

import numpy as np

from latentmtl._evidence.centring import Uncentred
from latentmtl._evidence.latent import Regressors
from latentmtl._model.model import VariationalModel
from latentmtl._solvers.marginals import Marginals
from latentmtl._typing import Array

_FLAT = 1e5
"""A prior variance that is as good as flat in standardised units, yet loses few digits."""


def separate_estimates(model: VariationalModel, index: Array) -> tuple[Array, Array]:
    """Fit some tasks from their stored evidence alone, holding shared weights as fitted.

    This is least squares for Gaussian data, and otherwise one Newton step from the pooled fit.

    Returns
    -------
    estimates : ndarray of shape (n_tasks, 1 + n_features)
        In the user's units. Where rows are too few, the best fit nearest the population's mean.
    determined : ndarray of the same shape
        Whether the task's rows determine the weight.
    """
    population, states = model.population, model.states
    scaling, varying = population.scaling, population.may_vary
    root = np.full(varying.sum(), np.sqrt(_FLAT))
    unseen = scaling.independent_variances(_FLAT * varying)
    size = states.latent_mean.shape[-1]
    typical = states.latent(slice(None)).average(states.latent_mean).mean(0)
    mixing = population.loadings[:, population.loadings.shape[1] - size :]
    centre = (population.loadings[:, 0] + mixing @ typical)[:, None]

    evidence = states.statistics.evidence
    branch = states.responsibilities[:, index].argmax(0) * (len(evidence) > 1)
    estimates, variances = np.empty((2, len(index), len(unseen)))
    for g in np.unique(branch):
        chosen = np.flatnonzero(branch == g)
        ones = np.ones((len(chosen), 1))
        regressors = Regressors(ones[:, 0], ones, np.zeros((len(chosen), 0, 0)))
        (marginal,) = Marginals.of(
            [evidence[g].take(index[chosen])], root[None], varying, ones
        ).branches
        posterior = marginal.posterior(centre, regressors)
        if population.centring is not None:
            matrix = population.centring.uncentring(states.centres[index[chosen]])
            posterior = Uncentred(posterior, matrix, np.zeros(1), np.zeros(1))  # type: ignore[assignment]
        estimates[chosen] = scaling.weights(posterior.mean)
        variances[chosen] = posterior.variances(scaling)
    return estimates, variances <= 1e-3 * unseen
