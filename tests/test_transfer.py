"""adapt, log_evidence, quantiles and posterior draws, against independent computations."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import brentq
from scipy.special import expit, logsumexp, softmax

from latentmtl import LatentMTL
from latentmtl.datasets import make_tasks
from latentmtl.likelihoods import GaussianLikelihood

pytestmark = pytest.mark.filterwarnings("ignore:.*clusters are empty")

SCENARIOS = {
    "normal": "subspace",
    "multinomial": "clusters",
    "laplace": "sparse",
    "dirichlet_process": "duplicates",
    "markov": "evolving",
}
N_OLD, N_TASKS, N_ROWS = 30, 40, 12
every_prior = pytest.mark.parametrize("prior", SCENARIOS)
exact_priors = pytest.mark.parametrize("prior", ["normal", "multinomial"])


@cache
def fitted(prior, likelihood="gaussian", **settings):
    """Return a model of the first 30 tasks, and the data of all 40."""
    data = make_tasks(
        SCENARIOS[prior],
        n_tasks=N_TASKS,
        n_samples=N_ROWS,
        n_test=N_ROWS,
        n_features=2,
        n_components=2,
        n_atoms=3,
        persistence=0.7,
        likelihood=likelihood,
        random_state=1,
    )
    model = LatentMTL(
        2,
        prior=prior,
        likelihood=GaussianLikelihood("task") if "noise" in settings else likelihood,
        task_column="task",
        unknown_task="prior",
        n_init=1,
        tol=1e-2,
        random_state=0,
        **{name: value for name, value in settings.items() if name != "noise"},
    )
    old = data.task < N_OLD
    return model.fit(data.data[old], data.target[old]), data


def rows(data, chosen):
    return data.data[chosen], data.target[chosen]


def design(X):
    return np.column_stack([np.ones(len(X)), X[["x0", "x1"]]])


def weights(model):
    return np.column_stack([model.intercept_, model.coef_])


def prior_mixture(model):
    """Read a new task's prior from the public attributes: shares, means and one covariance."""
    mean = np.append(model.mean_intercept_, model.mean_coef_)
    mixing = np.column_stack([model.components_intercept_, model.components_])
    if model.prior == "normal":
        return np.ones(1), mean[None], model.task_covariance_ + mixing.T @ mixing
    # The mean is the shares' average of the centres, so the components average to zero.
    shares = np.linalg.lstsq(np.vstack([mixing.T, np.ones(2)]), [0, 0, 0, 1], rcond=None)[0]
    return shares, mean + mixing, model.task_covariance_


def dense_posterior(model, X, y):
    """Return one task's log evidence, and its posterior's shares, means and covariance."""
    shares, means, covariance = prior_mixture(model)
    A, y = design(X), np.asarray(y)
    marginal = A @ covariance @ A.T + model.noise_variance_ * np.eye(len(y))
    logits = np.log(shares) + [stats.multivariate_normal(A @ m, marginal).logpdf(y) for m in means]
    gain = np.linalg.solve(marginal, A @ covariance)
    updated = means + (y - means @ A.T) @ gain
    return logsumexp(logits), softmax(logits), updated, covariance - covariance @ A.T @ gain


@every_prior
@pytest.mark.parametrize("likelihood", ["gaussian", "logistic", "poisson"])
def test_adapt_learns_new_and_known_tasks_and_leaves_the_rest(prior, likelihood):
    model, data = fitted(prior, likelihood)
    saved, truth = pickle.dumps(model), np.column_stack([data.intercept, data.coef])
    new, known = data.task >= N_OLD, data.test_task < 15
    X = pd.concat([data.data[new], data.test_data[known]])
    adapted = model.adapt(X, np.concatenate([data.target[new], data.test_target[known]]))

    assert pickle.dumps(model) == saved
    np.testing.assert_array_equal(adapted.tasks_, np.arange(N_TASKS))
    for name in ("mean_coef_", "components_", "task_covariance_"):
        np.testing.assert_array_equal(getattr(adapted, name), getattr(model, name))
    if prior != "markov":  # Along a chain, a task's rows inform its neighbours.
        np.testing.assert_array_equal(adapted.coef_[15:N_OLD], model.coef_[15:])

    def error(estimates, tasks):
        return ((estimates - truth[tasks]) ** 2).mean()

    population = np.append(model.mean_intercept_, model.mean_coef_)
    assert error(weights(adapted)[N_OLD:], np.s_[N_OLD:]) < error(population, np.s_[N_OLD:])
    assert error(weights(adapted)[:15], np.s_[:15]) < error(weights(model)[:15], np.s_[:15])


@every_prior
def test_two_steps_equal_one_for_gaussian_data(prior):
    model, data = fitted(prior)
    X, y = data.test_data, data.test_target
    first = np.arange(len(y)) % N_ROWS < 5
    once, twice = model.adapt(X, y), model.adapt(X[first], y[first]).adapt(X[~first], y[~first])
    np.testing.assert_allclose(twice.coef_, once.coef_, atol=1e-9)
    np.testing.assert_allclose(
        twice.predict_interval(data.data), once.predict_interval(data.data), atol=1e-9
    )


def test_two_steps_equal_one_with_a_noise_for_each_task():
    model, data = fitted("normal", noise="task")
    X, y = data.test_data, data.test_target
    once, twice = model.adapt(X, y), model.adapt(X[::2], y[::2]).adapt(X[1::2], y[1::2])
    # The noises are iterated until the bound is within 1e-13, which fixes them to its square root.
    precision = np.sqrt(1e-13)
    np.testing.assert_allclose(twice.coef_, once.coef_, atol=precision)
    np.testing.assert_allclose(twice.noise_variance_, once.noise_variance_, rtol=precision)


@pytest.mark.parametrize("likelihood", ["gaussian", "logistic", "poisson"])
def test_a_weight_of_two_is_the_row_twice(likelihood):
    model, data = fitted("normal", likelihood)
    X, y = rows(data, data.task == 35)
    doubled = model.adapt(pd.concat([X, X]), np.tile(y, 2))
    np.testing.assert_allclose(model.adapt(X, y, np.full(N_ROWS, 2)).coef_, doubled.coef_, 1e-6)


@exact_priors
@pytest.mark.parametrize("task", [3, 35])
def test_adapt_gives_the_dense_posterior(prior, task):
    model, data = fitted(prior, regularization=0)
    X, y = data.test_data[data.test_task == task][:2], data.test_target[data.test_task == task][:2]
    adapted = model.adapt(X, y)
    if task < N_OLD:
        old = rows(data, data.task == task)
        X, y = pd.concat([old[0], X]), np.concatenate([old[1], y])
    _, shares, means, covariance = dense_posterior(model, X, y)
    mean = shares @ means
    covariance = covariance + (shares * (means - mean).T) @ (means - mean)
    place = adapted.tasks_.tolist().index(task)
    np.testing.assert_allclose(weights(adapted)[place], mean, atol=1e-8)
    np.testing.assert_allclose(adapted.coef_covariance(task), covariance, atol=1e-8)


@exact_priors
def test_log_evidence_is_the_dense_marginal_likelihood(prior):
    model, data = fitted(prior)
    tasks = [0, 1, 33, 34]
    expected = sum(dense_posterior(model, *rows(data, data.task == k))[0] for k in tasks)
    assert model.log_evidence(*rows(data, np.isin(data.task, tasks))) == pytest.approx(expected)


@pytest.mark.parametrize("likelihood", ["logistic", "poisson"])
def test_log_evidence_is_a_close_lower_bound_for_labels_and_counts(likelihood):
    model, data = fitted("normal", likelihood)
    X, y = rows(data, data.task == 35)
    _, (mean,), covariance = prior_mixture(model)
    nodes = np.linspace(-6, 6, 61)
    grid = np.stack(np.meshgrid(nodes, nodes, nodes), -1).reshape(-1, 3)
    variances, axes = np.linalg.eigh(covariance)  # A slope that does not vary makes it singular.
    eta, y = (mean + grid @ (axes * np.sqrt(np.abs(variances))).T) @ design(X).T, y.to_numpy()
    each = (
        stats.poisson.logpmf(y, np.exp(eta))
        if likelihood == "poisson"
        else np.log(expit((2 * y - 1) * eta))
    )
    exact = logsumexp(each.sum(1) + stats.norm.logpdf(grid).sum(1)) + 3 * np.log(0.2)
    assert exact - 0.1 < model.log_evidence(X, y) <= exact


@pytest.mark.parametrize("level", [0.02, 0.3, 0.5, 0.95])
def test_quantiles_under_clusters_are_the_mixtures(level):
    model, data = fitted("multinomial", regularization=0)
    X = data.data[data.task == 35]
    shares, means, covariance = prior_mixture(model)

    def quantile(x):
        scale = np.sqrt(x @ covariance @ x + model.noise_variance_)
        return brentq(lambda y: shares @ stats.norm.cdf(y, means @ x, scale) - level, -50, 50)

    expected = [quantile(x) for x in design(X)]
    np.testing.assert_allclose(model.predict_quantile(X, level), expected, atol=1e-7)


@exact_priors
def test_quantiles_of_counts_match_a_sum_over_rates(prior):
    model, data = fitted(prior, "poisson", regularization=0)
    X, levels = data.data[data.task == 35], [0.05, 0.5, 0.95, 0.995]
    shares, means, covariance = prior_mixture(model)
    nodes, counts = np.linspace(-7, 7, 281), np.arange(400)
    expected = []
    for x in design(X):
        rates = np.exp((means @ x)[:, None] + np.sqrt(x @ covariance @ x) * nodes)
        below = stats.poisson.cdf(counts[:, None, None], rates) @ softmax(-0.5 * nodes**2) @ shares
        expected.append(np.searchsorted(below, levels))
    np.testing.assert_array_equal(model.predict_quantile(X, levels), expected)


def test_an_unseen_task_has_the_variance_of_the_laplace_prior():
    model, data = fitted("laplace", regularization=0)
    X = data.data[data.task == 35]
    mixing, A = np.column_stack([model.components_intercept_, model.components_]), design(X)
    variance = np.diag(A @ (model.task_covariance_ + 2 * mixing.T @ mixing) @ A.T)
    _, std = model.predict(X, return_std=True)
    np.testing.assert_allclose(std**2, variance + model.noise_variance_)


@every_prior
def test_draws_covariance_and_predictive_std_agree(prior):
    model, data = fitted(prior)
    # One row leaves the task's cluster in doubt.
    X, y = rows(data, data.task == 35)
    model = model.adapt(X[:1], y[:1])
    draws = model.sample_coef(20_000, tasks=[35], random_state=0)[:, 0]
    covariance = model.coef_covariance(35)
    std = np.sqrt(np.diag(covariance))
    np.testing.assert_allclose(std, np.append(model.intercept_std_[-1], model.coef_std_[-1]))
    np.testing.assert_allclose((draws.mean(0) - weights(model)[-1]) / std, 0, atol=0.03)
    np.testing.assert_allclose((np.cov(draws.T) - covariance) / np.outer(std, std), 0, atol=0.05)
    variance = np.diag(design(X) @ covariance @ design(X).T) + model.noise_variance_
    np.testing.assert_allclose(model.predict(X, return_std=True)[1] ** 2, variance)
