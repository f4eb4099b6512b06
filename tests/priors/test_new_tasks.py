"""Prediction under mixtures: the Laplace prior's tails, the plug-in rule, and work in blocks."""

import tracemalloc
from functools import cache

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import expit, ndtr

from latentmtl import DataWarning, LatentMTL
from latentmtl._model import prediction
from latentmtl.priors import DirichletProcessPrior, LaplacePrior
from tests.priors.test_moves import duplicates


@pytest.mark.parametrize(
    "slopes",
    [[1.0], [1.0, 1.0], [2.0, -1.0, 0.0], [3.0] + [0.3] * 60, [0.2] * 40, [1.0, 1e-4]],
    ids=lambda slopes: f"{len(slopes)}-{slopes[-1]}",
)
def test_laplace_mixture_matches_the_inverted_characteristic_function(slopes):
    slopes = np.array(slopes)
    variance = 2 * slopes @ slopes
    noise = 0.02 * variance
    shares, excess = LaplacePrior().scale_mixture_along(slopes[None])

    def tail(point):
        def integrand(t):
            ratio = np.exp(-0.5 * noise * t * t) / np.prod(1 + (slopes * t) ** 2)
            return ratio * point * np.sinc(point * t / np.pi)

        return 0.5 - integrate.quad(integrand, 0, 8 / np.sqrt(noise), limit=500)[0] / np.pi

    for point in np.sqrt(variance) * np.array([0.1, 0.5, 1.5, 3.0, 4.5]):
        found = shares[:, 0] @ ndtr(-point / np.sqrt(noise + variance + excess[:, 0]))
        assert found == pytest.approx(tail(point), rel=0.01)
        assert found == pytest.approx(tail(point), abs=2e-4)


def draw(likelihood, scale=1.0, n_tasks=60):
    rng = np.random.default_rng(0)
    task, X = np.repeat(np.arange(n_tasks), 15), rng.normal(size=(15 * n_tasks, 2))
    weights = scale * rng.laplace(size=(n_tasks, 2)) @ [[1.0, 0.5], [0.0, 0.6]]
    eta = (X * weights[task]).sum(1)
    y = {
        "gaussian": lambda: rng.normal(eta, 0.3),
        "logistic": lambda: rng.random(len(eta)) < expit(eta),
        "poisson": lambda: rng.poisson(np.exp(1 + eta)),
    }[likelihood]()
    return X, y, task


@cache
def fitted(likelihood, prior="laplace", **settings):
    X, y, task = draw(likelihood, 0.25 if likelihood == "poisson" else 1.0)
    prior = DirichletProcessPrior(0.1) if prior == "atoms" else prior
    model = LatentMTL(
        2, prior=prior, likelihood=likelihood, unknown_task="prior", n_init=1, tol=1e-2, **settings
    )
    return model.set_params(random_state=0).fit(X, y, task=task)


def new_predictors(model, x):
    """Simulate a new task's linear predictor from the fitted attributes alone."""
    points = stats.qmc.Sobol(3, seed=0).random_base2(17)
    row = np.r_[1.0, x]
    slopes = model.components_intercept_ + model.components_ @ x
    own = np.sqrt(row @ model.task_covariance_ @ row) * stats.norm.ppf(points[:, 2])
    mean = model.mean_intercept_ + model.mean_coef_ @ x
    return mean + stats.laplace.ppf(points[:, :2]) @ slopes + own


ROW = np.array([1.0, 0.5])


def test_quantiles_of_a_new_task_integrate_over_the_laplace_prior():
    model, levels = fitted("gaussian", regularization=0), [0.001, 0.25, 0.95]
    gaps = model.predict_quantile([ROW], levels, task=-1).T - new_predictors(model, ROW)
    assert ndtr(gaps / np.sqrt(model.noise_variance_)).mean(1) == pytest.approx(levels, rel=0.01)


def test_probabilities_of_a_new_task_integrate_over_the_laplace_prior():
    model = fitted("logistic", regularization=0)
    expected = expit(new_predictors(model, 3 * ROW)).mean()
    assert model.predict_proba([3 * ROW], task=-1)[0, 1] == pytest.approx(expected, abs=2e-4)


def test_counts_of_a_new_task_integrate_over_the_laplace_prior():
    model = fitted("poisson", regularization=0)
    rates = np.exp(new_predictors(model, ROW))
    assert model.predict([ROW], task=-1)[0] == pytest.approx(rates.mean(), rel=2e-3)
    count = model.predict_quantile([ROW], 0.999, task=-1)[0]
    assert (
        stats.poisson.cdf(count - 1, rates).mean() < 0.999 <= stats.poisson.cdf(count, rates).mean()
    )


def test_a_rate_with_no_finite_mean_warns_and_gets_the_normal_priors():
    model, x = fitted("poisson", regularization=0), 5 * ROW
    assert np.abs(model.components_intercept_ + model.components_ @ x).max() > 1
    with pytest.warns(DataWarning, match="no finite mean"):
        predicted = model.predict([x, ROW], task=-1)
    eta = new_predictors(model, x)
    assert predicted[0] == pytest.approx(np.exp(eta.mean() + eta.var() / 2), rel=0.01)
    assert predicted[1] == pytest.approx(model.predict([ROW], task=-1)[0])


@pytest.mark.parametrize("likelihood", ["gaussian", "logistic", "poisson"])
def test_plugging_in_uses_the_reported_weights(likelihood):
    model, X = fitted(likelihood), np.array([ROW, -ROW])
    eta = [
        model.intercept_[3] + model.coef_[3] @ ROW,
        model.mean_intercept_ - model.mean_coef_ @ ROW,
    ]
    if likelihood == "logistic":
        assert model.predict_proba(X, task=[3, -1], integrate=False)[:, 1] == pytest.approx(
            expit(eta)
        )
        assert model.predict(X, task=[3, -1], integrate=False).tolist() == [e > 0 for e in eta]
    else:
        expected = np.exp(eta) if likelihood == "poisson" else eta
        assert model.predict(X, task=[3, -1], integrate=False) == pytest.approx(expected)


def test_plugging_in_gives_a_new_task_the_largest_cluster():
    model = fitted("gaussian", "multinomial")
    largest = model.prior_.weights_.argmax()
    expected = model.mean_intercept_ + model.components_intercept_[largest]
    expected += (model.mean_coef_ + model.components_[largest]) @ ROW
    assert model.predict([ROW], task=-1, integrate=False)[0] == pytest.approx(expected)
    assert model.predict([ROW], task=-1)[0] != pytest.approx(expected, abs=0.05)


def test_plugging_in_refuses_a_standard_deviation_and_a_flag_that_is_not_one():
    with pytest.raises(ValueError, match="Drop one"):
        fitted("gaussian").predict([ROW], task=0, return_std=True, integrate=False)
    with pytest.raises(ValueError, match="integrate"):
        fitted("logistic").predict_proba([ROW], task=0, integrate="no")


@pytest.mark.parametrize("prior", ["laplace", "multinomial", "atoms"])
def test_blocks_do_not_change_predictions(prior, monkeypatch):
    model, rng = fitted("gaussian", prior), np.random.default_rng(1)
    X, task = rng.normal(size=(12, 2)), rng.integers(-2, 3, 12)

    def predictions(rows):
        return np.column_stack(
            [
                model.predict_interval(X[rows], task=task[rows]),
                *model.predict(X[rows], task=task[rows], return_std=True),
                model.predict(X[rows], task=task[rows], integrate=False),
            ]
        )

    whole = predictions(slice(None))
    assert np.vstack([predictions([row]) for row in range(4)]) == pytest.approx(whole[:4])
    monkeypatch.setattr(prediction, "BLOCK_FLOATS", 40)
    assert predictions(slice(None)) == pytest.approx(whole)


def test_blocks_do_not_change_predictions_for_columns_of_targets(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20, 2))
    Y = X @ np.repeat([[2.0, -2.0], [1.0, 0.0]], 3, axis=1) + rng.normal(size=(20, 6))
    model = LatentMTL(2, prior="multinomial", n_init=1, random_state=0).fit(X, Y)
    expected = np.stack([model.predict_interval(X, task=k) for k in range(6)], axis=1)
    monkeypatch.setattr(prediction, "BLOCK_FLOATS", 16)
    assert model.predict_interval(X) == pytest.approx(expected)


def test_memory_does_not_grow_with_tasks_times_branches(monkeypatch):
    X, y, task, _ = duplicates(20)
    model = LatentMTL(2, prior="dirichlet_process", unknown_task="prior", tol=1e-2, random_state=0)
    model.fit(X, y, task=task)
    monkeypatch.setattr(prediction, "BLOCK_FLOATS", 2**17)
    n_rows, n_branches = 5000, len(model._model.states.responsibilities)
    X, task = np.ones((n_rows, 2)), np.arange(n_rows)
    tracemalloc.start()
    model.predict(X, task=task, return_std=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * (2**19 + 30 * n_rows) < 8 * 9 * n_rows * n_branches
