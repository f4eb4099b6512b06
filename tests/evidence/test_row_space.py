"""Wide data in the rows' space gives what the weights' space gives."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from latentmtl import LatentMTL
from latentmtl._evidence.wide_rows import WideRows
from latentmtl._selection import cost
from latentmtl._selection.search import Search
from latentmtl.datasets import make_tasks
from latentmtl.likelihoods import GaussianLikelihood
from latentmtl.priors import MultinomialPrior
from tests.grids import pairwise


@pytest.fixture
def fit_in(monkeypatch):
    plan = cost.plan

    def fit(in_row_space, X, y, weight=None, task=None, **settings):
        # Both are called wide, since only narrow data gets priors that are learned from it.
        space = {"is_wide": True, "in_row_space": in_row_space}
        monkeypatch.setattr(cost, "plan", lambda *a: replace(plan(*a), **space))
        model = LatentMTL(tol=1e-10, n_init=1, random_state=0, unknown_task="prior", **settings)
        return model.fit(X, y, weight, task=task)

    return fit


def long_data(likelihood="gaussian"):
    sizes = 6 + np.arange(40) % 9
    data = make_tasks(
        "clusters", n_tasks=40, n_samples=sizes, n_features=4, n_components=2,
        likelihood=likelihood, as_frame=False, random_state=0,
    )  # fmt: skip
    return np.where(np.abs(data.data) < 0.5, 0.0, data.data), data.target, data.task


@pytest.mark.parametrize(
    ("prior", "likelihood", "covariance_type"),
    pairwise(
        ["normal", "markov", "clusters"],
        ["gaussian", "task_noise", "logistic", "poisson"],
        ["spherical", "diag"],
    ),
)
def test_the_fits_agree(fit_in, monkeypatch, prior, likelihood, covariance_type):
    if likelihood == "task_noise":  # The scales rest on rough fits, which take other paths.
        monkeypatch.setattr(Search, "rough_tolerance", 1e-10)
    prior, size = (MultinomialPrior(False), 2) if prior == "clusters" else (prior, 1)
    X, y, task = long_data(likelihood.replace("task_noise", "gaussian"))
    weight = 1.0 + np.arange(len(y)) % 2
    settings = {
        "n_components": size,
        "prior": prior,
        "likelihood": GaussianLikelihood("task") if likelihood == "task_noise" else likelihood,
        "covariance_type": covariance_type,
        "shared_features": [1],
    }
    rows = fit_in(True, sparse.csr_array(X), y, weight, task, **settings)
    weights = fit_in(False, X, y, weight, task, **settings)
    assert_allclose(rows.lower_bounds_[-1], weights.lower_bounds_[-1], atol=1e-5)
    assert_allclose(rows.coef_, weights.coef_, atol=1e-3)
    assert_allclose(rows.intercept_, weights.intercept_, atol=1e-3)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("one_gram_matrix", [True, False])
def test_uncertainty_and_adapting_agree(fit_in, monkeypatch, container, one_gram_matrix):
    monkeypatch.setattr(WideRows, "_shares_rows", one_gram_matrix)
    X, y, task = long_data()
    settings = {"n_components": 1, "covariance_type": "diag", "regularization": 0}
    old = task < 35
    rows, weights = (
        fit_in(space, container(X[old]), y[old], None, task[old], **settings).adapt(
            container(X[::3]), y[::3], task=task[::3]
        )
        for space in (True, False)
    )
    for name in ("coef_", "coef_std_", "intercept_std_"):
        assert_allclose(getattr(rows, name), getattr(weights, name), atol=1e-3)
    assert_allclose(rows.coef_covariance(3), weights.coef_covariance(3), atol=1e-3)
    both = [m.predict(container(X), task=task + 2, return_std=True) for m in (rows, weights)]
    assert_allclose(*both, atol=2e-3)
    draws = rows.sample_coef(40_000, tasks=[3], random_state=0)[:, 0]
    covariance = rows.coef_covariance(3)
    assert_allclose(np.cov(draws.T), covariance, atol=0.03 * covariance.max())


@pytest.mark.parametrize("missing", [0.0, 0.4])
def test_a_two_dimensional_y_agrees(fit_in, missing):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 5))
    Y = (X @ rng.normal(size=(5, 12)) + rng.logistic(size=(30, 12)) > 0).astype(float)
    Y[rng.random(Y.shape) < missing] = np.nan
    settings = {"n_components": 0, "likelihood": "logistic", "regularization": 0}
    rows, weights = (
        fit_in(space, X, Y, covariance_type="spherical", **settings) for space in (1, 0)
    )
    assert_allclose(rows.predict_proba(X), weights.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("covariance_type", ["auto", "diag"])
def test_wide_sparse_data_needs_no_square_or_dense_matrix(covariance_type):
    rng = np.random.default_rng(0)
    n_rows, width = 600, 20_000
    columns = rng.zipf(1.3, size=(n_rows, 20)) % width
    X = sparse.csr_array(
        (rng.random(columns.size), columns.ravel(), np.arange(n_rows + 1) * 20), (n_rows, width)
    )
    task = np.arange(n_rows) % 12
    y = X @ rng.normal(size=width) + task / 4 + rng.normal(size=n_rows)
    tracemalloc.start()
    model = LatentMTL(inference="variational", covariance_type=covariance_type, tol=1e-2)
    std = model.fit(X, y, task=task).predict(X, task=task, return_std=True)[1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.5 * n_rows * width * 8
    assert model.task_covariance_.shape == (width + 1,)
    assert (std > 0).all()
