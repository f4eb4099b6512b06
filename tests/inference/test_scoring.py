"""Newton's steps over very many tasks end where EM does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from latentmtl import LatentMTL
from latentmtl._em import scoring
from latentmtl._em.problem import Problem
from latentmtl._selection import trial_rows
from latentmtl.datasets import make_tasks


def table(scaled=False):
    rng = np.random.default_rng(0)
    sizes = 4 + np.arange(1500) % 12
    data = make_tasks(n_tasks=1500, n_samples=sizes, n_features=3, n_components=1, random_state=0)
    X, task = data.data, data.data["task"].to_numpy()
    kind, size = rng.choice(["a", "b", "c"], len(X)), rng.normal(size=1500)
    y = data.target + size[task] * (1 + X["x0"]) + (kind == "a") * rng.normal(size=1500)[task]
    y = y * np.exp(0.7 * scaled * rng.normal(size=1500))[task]
    return X.assign(kind=kind, size=size[task]), y


@pytest.fixture
def on_a_sample(monkeypatch):
    """The number of tasks in each M-step."""
    monkeypatch.setattr(trial_rows, "SAMPLED_TASKS", 500)
    monkeypatch.setattr(trial_rows, "SAMPLED_ROWS", 0)
    seen, m_step = [], Problem.m_step
    monkeypatch.setattr(Problem, "m_step", lambda p, e: seen.append(len(p.tasks)) or m_step(p, e))
    return seen


@pytest.mark.parametrize(
    ("settings", "scaled"),
    [
        ({}, False),
        ({"n_components": 1}, True),
        ({"n_components": 2, "task_features": ["size"], "shared_features": ["x1"]}, False),
        ({"n_components": 0, "covariance_type": "full", "task_features": ["size"]}, False),
        ({"n_components": 0, "covariance_type": "full", "regularization": 0}, False),
        ({"n_components": 0, "covariance_type": "spherical", "fit_mean": False}, False),
    ],
    ids=str,
)
def test_it_ends_where_em_does_without_a_step_of_em(monkeypatch, on_a_sample, settings, scaled):
    X, y = table(scaled)
    X = X if "task_features" in settings else X.drop(columns="size")
    by_em = LatentMTL(task_column="task", random_state=0, tol=1e-8, **settings).fit(X, y)
    assert 1500 in on_a_sample
    assert np.ptp(by_em.task_noise_variance_) > 0 or not scaled
    on_a_sample.clear()
    monkeypatch.setattr(scoring, "FEWEST_TASKS", 0)
    found = clone(by_em).set_params(tol=1e-5).fit(X, y)
    assert 1500 not in on_a_sample
    assert found.converged_
    assert found.lower_bound_ == pytest.approx(by_em.lower_bound_, abs=0.01)
    assert_allclose(found.coef_, by_em.coef_, atol=2e-3)
    assert_allclose(found.noise_variance_, by_em.noise_variance_, rtol=1e-3)
    assert (np.diff(found.lower_bounds_) >= 0).all()


def test_em_takes_over_from_a_step_that_loses(monkeypatch, on_a_sample):
    """One variance suits these slopes so badly that the first step goes far too far."""
    X, y = table()
    X = X.drop(columns="size")
    settings = {"covariance_type": "spherical", "random_state": 0}
    by_em = LatentMTL(1, task_column="task", **settings).fit(X, y)
    monkeypatch.setattr(scoring, "FEWEST_TASKS", 0)
    on_a_sample.clear()
    found = clone(by_em).fit(X, y)
    assert 1500 in on_a_sample
    assert found.lower_bound_ == pytest.approx(by_em.lower_bound_, abs=0.02)
