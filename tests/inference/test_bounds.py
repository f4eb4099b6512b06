"""The objective and the bound, for every prior, likelihood and form of Psi."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import digamma, gammaln, logsumexp

from latentmtl import LatentMTL
from latentmtl.likelihoods import GaussianLikelihood, LogisticLikelihood
from latentmtl.priors import DirichletProcessPrior, MultinomialPrior
from tests import oracles
from tests.grids import pairwise

PRIORS = {
    "normal": "normal",
    "laplace": "laplace",
    "markov": "markov",
    "dirichlet_process": DirichletProcessPrior(max_atoms=6),
    "multinomial": "multinomial",
    "own_covariances": MultinomialPrior(shared_covariance=False),
}
LIKELIHOODS = {
    "gaussian": GaussianLikelihood(noise="shared"),
    "task_noise": GaussianLikelihood(noise="task"),
    "logistic": "logistic",
    "jaakkola_jordan": LogisticLikelihood(bound="jaakkola_jordan"),
    "poisson": "poisson",
}
EXACT = {"normal", "markov", "multinomial", "own_covariances"}
FORMS = ["spherical", "diag", "full"]
STEPS = np.array([0, 1, 2, 4, 5, 6])


def tiny_case(likelihood):
    """Six tasks with a gap in time, in two groups far enough apart that s matters."""
    rng = np.random.default_rng(0)
    is_binary = likelihood in ("logistic", "jaakkola_jordan")
    task = np.repeat(STEPS, 14 if is_binary else 8)
    X = rng.normal(size=(len(task), 1))
    side = np.where(task < 3, -1.0, 1.0)
    eta = side * (1 + 0.8 * X[:, 0]) + 0.3 * rng.normal(size=7)[task]
    if is_binary:
        return X, (1.5 * eta + rng.logistic(size=len(task)) > 0).astype(float), task
    if likelihood == "poisson":
        return X, rng.poisson(np.exp(0.5 + eta)).astype(float), task
    return X, eta + rng.normal(size=len(task)), task


def task_evidences(model, likelihood, X, y, task, means, covariance):
    """Return log p(y_k | prior mean) for each task and each of the means."""
    noises = np.atleast_1d(getattr(model, "noise_variance_", 0.0))
    log_weights = np.zeros(1)
    if likelihood == "task_noise":
        law, shape = model.likelihood_, model.likelihood_.noise_strength_ / 2
        typical, grid = law.shared_noise_variance_ * shape, np.linspace(-6, 6, 200)
        noises = typical * np.exp(2 * law.scale_spread_ * grid - digamma(shape))
        log_weights = -0.5 * grid**2
        log_weights -= logsumexp(log_weights)
    rows = [(oracles.with_ones(X[task == k]), y[task == k], means, covariance) for k in STEPS]
    if likelihood in ("gaussian", "task_noise"):
        return np.array([oracles.gaussian_evidence(*own, noises, log_weights) for own in rows])
    rule = ("poisson", 64) if likelihood == "poisson" else ("logistic", 20)
    return np.array([oracles.quadrature_evidence(*own, *rule) for own in rows])


def true_evidence(model, prior, likelihood, data):
    mean, mixing = oracles.mean_of(model), oracles.mixing_of(model)
    if prior in ("multinomial", "own_covariances"):
        covariances = np.broadcast_to(model.task_covariance_, (2, 2, 2))
        logs = np.hstack(
            [
                task_evidences(model, likelihood, *data, (mean + centre)[None], covariance)
                for centre, covariance in zip(mixing.T, covariances, strict=True)
            ]
        )
        return logsumexp(logs + np.log(model.prior_.weights_), axis=1).sum()

    if prior == "dirichlet_process":  # mean_coef_ includes the atoms' average; the base does not.
        population = model._model.population
        mean = population.scaling.weights(population.loadings[:, 0])
    s, width = np.linspace(-1, 1, 241, retstep=True)
    reach = 18 if prior == "markov" else 8
    s, log_width = reach * s, np.log(reach * width)
    means = mean + s[:, None] * mixing.T
    logs = task_evidences(model, likelihood, *data, means, model.task_covariance_)
    normal = stats.norm.logpdf(s) + log_width
    if prior == "normal":
        return logsumexp(logs + normal, axis=1).sum()
    if prior == "laplace":
        return logsumexp(logs - np.abs(s) - logsumexp(-np.abs(s)), axis=1).sum()
    if prior == "dirichlet_process":  # The Chinese restaurant process, with concentration one.
        terms = [
            sum(gammaln(len(table)) + logsumexp(logs[table].sum(0) + normal) for table in tables)
            for tables in oracles.partitions(list(range(len(STEPS))))
        ]
        return logsumexp(terms) - gammaln(len(STEPS) + 1)
    move = stats.norm.logpdf(s[:, None] - model.prior_.transition_[0, 0] * s) + log_width
    forward = stats.norm.logpdf(s, scale=np.sqrt(10)) + log_width + logs[0]
    for step in range(1, STEPS[-1] + 1):
        forward = logsumexp(move + forward, axis=1) + logs[step == STEPS].sum(0)
    return logsumexp(forward)


@pytest.mark.parametrize(
    ("prior", "likelihood", "covariance_type"), pairwise(PRIORS, LIKELIHOODS, FORMS)
)
def test_the_fit_reaches_a_true_bound(prior, likelihood, covariance_type):
    X, y, task = data = tiny_case(likelihood)
    model = LatentMTL(
        2 if prior in ("multinomial", "own_covariances") else 1,
        prior=PRIORS[prior],
        likelihood=LIKELIHOODS[likelihood],
        covariance_type=covariance_type,
        n_init=1,
        random_state=0,
    ).fit(X, y, task=task)
    assert model.n_iter_ > 2
    assert np.abs(oracles.mixing_of(model)).max() > 0.1

    gap = true_evidence(model, prior, likelihood, data) - model.lower_bound_
    if likelihood == "gaussian" and prior in EXACT:
        assert abs(gap) < 1e-6
    elif likelihood == "task_noise" and prior in EXACT:  # The scales are integrated out apart.
        assert abs(gap) < 0.02
    else:
        # Stick-breaking also pays for fixing the atoms' order.
        assert (
            0
            < gap
            < (3.0 if prior == "dirichlet_process" else 0)
            + (3.0 if likelihood == "jaakkola_jordan" else 0.5)
        )
