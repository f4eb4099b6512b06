"""Whole fits give the same results with the compiled kernels and with NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from latentmtl import LatentMTL
from latentmtl._numerics import compiled
from latentmtl.datasets import make_tasks
from tests.grids import pairwise

pytestmark = pytest.mark.skipif(not compiled.INSTRUCTION_SETS, reason="needs the compiled kernels")


def both_ways(monkeypatch, fit):
    results = []
    for mode in ("never", "always"):
        monkeypatch.setenv("LATENTMTL_FAST", mode)
        results.append(fit())
        assert (compiled.kernels() is None) == (mode == "never")
    return results


@pytest.mark.parametrize(
    ("latent", "deviations", "likelihood"),
    pairwise(
        [("normal", 0), ("normal", 2), ("multinomial", 2)],
        [("diag", 3), ("full", 5), ("full", 18)],
        ["gaussian", "logistic", "poisson"],
    ),
    ids=str,
)
def test_long_fits(monkeypatch, latent, deviations, likelihood):
    (prior, size), (covariance_type, n_features) = latent, deviations
    data = make_tasks(
        "clusters", n_tasks=70, n_samples=8 + np.arange(70) % 13, n_features=n_features,
        n_components=2, likelihood=likelihood, random_state=0,
    )  # fmt: skip
    settings = {"prior": prior, "likelihood": likelihood, "covariance_type": covariance_type}
    settings |= {"task_column": "task", "shared_features": ["x1"], "n_init": 1, "random_state": 0}
    weight = 1 + np.arange(len(data.target)) % 2 if size else None
    plain, fast = both_ways(
        monkeypatch, lambda: LatentMTL(size, **settings).fit(data.data, data.target, weight)
    )
    assert_allclose(fast.lower_bounds_[:5], plain.lower_bounds_[:5], rtol=1e-10)
    assert_allclose(fast.coef_, plain.coef_, atol=1e-5)
    assert_allclose(fast.coef_std_, plain.coef_std_, atol=1e-5)


@pytest.mark.parametrize("likelihood", ["gaussian", "logistic"])
def test_a_two_dimensional_y(monkeypatch, likelihood):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(25, 3))
    Y = np.where(rng.random((25, 40)) < 0.2, np.nan, X @ rng.normal(size=(3, 40)) > 0.3)
    plain, fast = both_ways(monkeypatch, lambda: LatentMTL(0, likelihood=likelihood).fit(X, Y))
    assert_allclose(fast.coef_, plain.coef_, atol=1e-7)
