"""Posteriors and predictions against dense normal algebra and numerical integration."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

from latentmtl import LatentMTL
from latentmtl.datasets import make_tasks
from tests import oracles


def simulate(scenario, **options):
    settings = {"n_tasks": 25, "n_features": 3, "n_components": 2, "random_state": 0} | options
    sizes = np.arange(settings["n_tasks"]) % 7 + 2
    data = make_tasks(scenario, n_samples=sizes, as_frame=False, **settings)
    return 3 + data.data * np.arange(1, settings["n_features"] + 1), data.target, data.task


@pytest.mark.parametrize(
    ("prior", "covariance_type"),
    [("normal", "spherical"), ("normal", "diag"), ("normal", "full"), ("markov", "diag")],
)
def test_normal_posteriors_equal_the_joint_normal(prior, covariance_type):
    X, y, task = simulate("evolving")
    kept = (task != 7) & (task != 8)
    X, y, task = X[kept], y[kept], task[kept]
    model = LatentMTL(
        2, prior=prior, covariance_type=covariance_type, regularization=0, unknown_task="prior"
    ).fit(X, y, task=task)

    tasks = np.r_[model.tasks_, 7, 28]  # One in a gap, and one in the future.
    latent = np.eye(2 * len(tasks))
    if prior == "markov":
        latent = oracles.chain_covariance(model.prior_.transition_, tasks)
    mean, covariance, evidence = oracles.joint_posterior(model, X, y, task, tasks, latent)
    mean = mean.reshape(-1, 4)
    blocks = np.einsum("kikj->kij", covariance.reshape(len(tasks), 4, len(tasks), 4))
    assert_allclose(model.lower_bound_, evidence, atol=1e-7)
    assert_allclose(oracles.weights_of(model), mean[:-2], atol=1e-7)
    assert_allclose([model.coef_covariance(k) for k in model.tasks_], blocks[:-2], atol=1e-7)
    assert_allclose(model.coef_std_**2, np.einsum("kii->ki", blocks)[:-2, 1:], atol=1e-7)

    rows = oracles.with_ones(X[: len(tasks)])
    predicted, std = model.predict(rows[:, 1:], task=tasks, return_std=True)
    assert_allclose(predicted, (rows * mean).sum(1), atol=1e-7)
    assert_allclose(predicted, model.predict(rows[:, 1:], task=tasks), atol=1e-9)
    expected = np.einsum("ki,kij,kj->k", rows, blocks, rows) + model.noise_variance_
    assert_allclose(std**2, expected, rtol=1e-7)


def test_cluster_posteriors_equal_enumeration():
    X, y, task = simulate("clusters", task_noise=0.8, noise=2.0)
    model = LatentMTL(
        2, prior="multinomial", regularization=0, unknown_task="prior", random_state=0
    )
    model.fit(X, y, task=task)
    centres = oracles.mean_of(model) + oracles.mixing_of(model).T
    assert ((model.latent_ > 0.1) & (model.latent_ < 0.9)).any()
    row = oracles.with_ones(X[:1])[0]
    for k in [*model.tasks_, 99]:
        own = oracles.with_ones(X[task == k]), y[task == k], model.noise_variance_
        parts = [
            oracles.condition(centre, model.task_covariance_, *own)
            if k != 99
            else (centre, model.task_covariance_, 0.0)
            for centre in centres
        ]
        means, covariances, evidences = map(np.array, zip(*parts, strict=True))
        shares = softmax(evidences + np.log(model.prior_.weights_))
        mean = shares @ means
        covariance = np.tensordot(shares, covariances, 1) + (means - mean).T * shares @ (
            means - mean
        )
        predicted, std = model.predict(X[:1], task=[k], return_std=True)
        assert_allclose(predicted, row @ mean, atol=1e-7)
        assert_allclose(std**2, row @ covariance @ row + model.noise_variance_, rtol=1e-7)
        if k != 99:
            assert_allclose(model.latent_[k], shares, atol=1e-8)
            assert_allclose(model.coef_covariance(k), covariance, atol=1e-7)


def test_the_mean_s_uncertainty_equals_that_under_a_flat_prior():
    X, y, task = simulate("noisy", n_tasks=8)
    model = LatentMTL(0, regularization=1e-6, unknown_task="prior").fit(X, y, task=task)
    tasks = np.r_[model.tasks_, 99]
    design = np.hstack([oracles.with_ones(X) * (task == k)[:, None] for k in tasks])
    # Henderson's equations, in the mean and in each task's standardised deviation.
    root = np.kron(np.eye(9), np.linalg.cholesky(model.task_covariance_))
    to_weights = np.hstack([np.tile(np.eye(4), (9, 1)), root])
    precision = to_weights.T @ design.T @ design @ to_weights / model.noise_variance_
    precision += np.diag(np.arange(40) >= 4)
    covariance = to_weights @ np.linalg.solve(precision, to_weights.T)
    # Psi is itself estimated from eight tasks, which widens it by (8 - 1) / (8 - 3).
    unseen = covariance[-4:, -4:] + (7 / 5 - 1) * model.task_covariance_
    row = oracles.with_ones(X[:1])[0]
    std = model.predict(X[:1], task=[99], return_std=True)[1]
    assert_allclose(std**2, row @ unseen @ row + model.noise_variance_, rtol=1e-4)


@pytest.mark.parametrize("likelihood", ["logistic", "poisson"])
def test_normal_approximations_are_close_to_the_posterior_on_a_grid(likelihood):
    X, y, task = simulate("noisy", n_tasks=120, n_features=1, task_noise=1.0, likelihood=likelihood)
    model = LatentMTL(0, likelihood=likelihood, regularization=0).fit(X, y, task=task)
    z = np.stack(np.meshgrid(*[np.linspace(-6, 6, 121)] * 2), -1).reshape(-1, 2)
    weights = oracles.mean_of(model) + z @ np.linalg.cholesky(model.task_covariance_).T
    for k in range(7):
        eta = weights @ oracles.with_ones(X[task == k]).T
        normaliser = np.logaddexp(0, eta) if likelihood == "logistic" else np.exp(eta)
        shares = softmax((y[task == k] * eta - normaliser).sum(1) - 0.5 * (z**2).sum(1))
        mean = shares @ weights
        std = np.sqrt(shares @ (weights - mean) ** 2)
        assert (np.abs(oracles.weights_of(model)[k] - mean) < 0.02 * std).all()
        assert_allclose([model.intercept_std_[k], *model.coef_std_[k]], std, rtol=0.03)
        if likelihood == "logistic":
            predicted = model.predict_proba(X[task == k], task=k)[:, 1]
            assert_allclose(predicted, shares @ expit(eta), atol=0.003)
        else:
            assert_allclose(model.predict(X[task == k], task=k), shares @ np.exp(eta), rtol=0.01)
