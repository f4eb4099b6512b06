"""A noise variance for each task, pooled towards a shared level."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import digamma

from latentmtl import LatentMTL
from latentmtl.datasets import fetch_orange_juice
from latentmtl.likelihoods import GaussianLikelihood


def draw(deviations, n_rows, seed=0):
    """Return ``n_rows`` rows of each task to train on, and 50 to test on."""
    rng, n_tasks = np.random.default_rng(seed), len(deviations)
    weights = rng.normal(rng.normal(size=4), 0.5, (n_tasks, 4))
    result = []
    for size in (n_rows, 50):
        task = np.tile(np.arange(n_tasks), size)
        X = rng.normal(size=(len(task), 3))
        mean = weights[task, 0] + (X * weights[task, 1:]).sum(1)
        result.append((X, rng.normal(mean, deviations[task]), task))
    return result


def fit(rows, noise="task", **settings):
    X, y, task = rows
    return LatentMTL(0, likelihood=GaussianLikelihood(noise), **settings).fit(X, y, task=task)


def coverage(model, rows):
    """Return the coverage of the even tasks and of the odd ones."""
    X, y, task = rows
    low, high = model.predict_interval(X, 0.9, task=task).T
    return np.bincount(task % 2, (low <= y) & (y <= high)) / np.bincount(task % 2)


def error(model, rows):
    X, y, task = rows
    return np.mean((model.predict(X, task=task) - y) ** 2)


@pytest.mark.parametrize("ratio", [np.sqrt(10), 10], ids=["variance", "deviation"])
@pytest.mark.parametrize("n_rows", [20, 100])
def test_covers_quiet_and_noisy_tasks_whose_noise_differs_tenfold(ratio, n_rows):
    train, test = draw(np.tile([0.3, 0.3 * ratio], 200), n_rows)
    own, shared = fit(train, "auto"), fit(train, "shared")
    assert_allclose(coverage(own, test), 0.9, atol=0.03)
    assert (np.abs(coverage(shared, test) - 0.9) > 0.08).all()
    assert error(own, test) < 1.01 * error(shared, test)
    assert (np.diff(own.lower_bounds_) >= 0).all()


@pytest.mark.parametrize("n_rows", [2, 5, 20])
def test_costs_under_one_percent_where_noise_is_equal(n_rows):
    train, test = draw(np.full(300, 0.5), n_rows)
    own = fit(train)
    assert error(own, test) < 1.01 * error(fit(train, "shared"), test)
    assert own.likelihood_.noise_strength_ > 5 * n_rows


@pytest.fixture(scope="module")
def gamma_precisions():
    deviations = np.random.default_rng(1).gamma(4, 1 / (4 * 0.25), 1000) ** -0.5
    train, test = draw(deviations, 40)
    return fit(train, unknown_task="prior"), deviations, test


def test_recovers_the_prior_on_the_noise(gamma_precisions):
    model, deviations, _ = gamma_precisions
    assert model.likelihood_.shared_noise_variance_ == pytest.approx(0.25, rel=0.05)
    assert model.likelihood_.noise_strength_ == pytest.approx(8, rel=0.2)
    assert np.corrcoef(np.log(model.noise_variance_), np.log(deviations))[0, 1] > 0.88


def test_a_task_of_two_rows_is_safe(gamma_precisions):
    model = gamma_precisions[0]
    X = np.eye(3)[:2]
    adapted = model.adapt(X, model.predict(X, task=-1), task=-1)  # They show no noise at all.
    assert 0.7 < adapted.noise_variance_[-1] / model.likelihood_.shared_noise_variance_ < 1
    assert_allclose(adapted.noise_variance_[:-1], model.noise_variance_)


def test_a_new_task_starts_from_the_shared_level_and_leaves_it(gamma_precisions):
    model = gamma_precisions[0]
    std = model.predict(np.zeros((1, 3)), task=-1, return_std=True)[1]
    law = model.likelihood_
    shape = law.noise_strength_ / 2  # Its gamma law has the log-normal's mean logarithm.
    log_mean = np.log(law.shared_noise_variance_ * shape) - digamma(shape)
    expected = model.task_covariance_[0, 0] + np.exp(log_mean + 2 * law.scale_spread_**2)
    assert_allclose(std**2, expected, rtol=0.005)  # The rest is the error of the mean.
    rng = np.random.default_rng(2)
    adapted = model.adapt(rng.normal(size=(2000, 3)), rng.normal(0, 3, 2000), task=-1)
    assert adapted.noise_variance_[-1] == pytest.approx(9, rel=0.1)


def test_orange_juice_needs_no_tuning(real_data):
    pytest.importorskip("rdata")
    data = fetch_orange_juice(data_home=real_data)
    train, test = data.frame.week.between(95, 120), data.frame.week >= 125
    errors = {}
    for noise in ("shared", "task"):
        model = LatentMTL(task_column="series", likelihood=GaussianLikelihood(noise))
        model.set_params(random_state=0).fit(data.data[train], data.target[train])
        errors[noise] = np.sqrt(np.mean((model.predict(data.data[test]) - data.target[test]) ** 2))
    assert errors["task"] < errors["shared"] <= 0.615
