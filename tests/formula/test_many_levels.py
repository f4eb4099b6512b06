"""Factors of more levels than narrow data has features."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from latentmtl import LatentMTL
from latentmtl._selection import cost


@pytest.fixture(scope="module")
def frame():
    rng, rows = np.random.default_rng(0), np.arange(600)
    g, h, f, x = rng.integers(0, 12, 600), rng.integers(0, 6, 600), rows % 130, np.sin(rows)
    eta = rng.normal(size=12)[g] + rng.normal(size=6)[h] + rng.normal(size=130)[f] + x
    y, k = eta + rng.normal(size=600), rng.poisson(np.exp(3 + 0.3 * eta))
    return pd.DataFrame({"g": g, "h": h, "f": pd.Categorical(f), "x": x, "y": y, "k": k})


@pytest.mark.parametrize("has_tasks", [True, False])
@pytest.mark.parametrize("groupings", ["g", "gh"])
def test_reml_is_that_of_the_dense_model(frame, groupings, has_tasks, monkeypatch):
    if not has_tasks:
        monkeypatch.setattr(cost, "_MOST_ENTRIES", 100_000)
    bars = " + ".join(f"(1 | {each})" for each in groupings)
    model = LatentMTL.from_formula(f"y ~ x + f + {bars}").fit(frame)
    assert len(model.tasks_) == (12 if has_tasks else 1)
    X = np.column_stack([np.ones(600), frame.x, pd.get_dummies(frame.f, drop_first=True)])
    same = [frame[each].to_numpy() == frame[[each]].to_numpy() for each in groupings]

    def dense(deviations):
        V = np.tensordot(deviations**2, [*same, np.eye(600)], 1)
        solved = np.linalg.solve(V, np.column_stack([X, frame.y]))
        information = X.T @ solved[:, :-1]
        weights = np.linalg.solve(information, X.T @ solved[:, -1])
        deviance = np.linalg.slogdet(V)[1] + np.linalg.slogdet(information)[1]
        deviance += (frame.y - X @ weights) @ solved[:, -1] + (600 - 131) * np.log(2 * np.pi)
        return -deviance / 2, weights, np.linalg.inv(information)

    variances = [model.task_covariance_] * has_tasks + [e.covariance_ for e in model.effects_]
    deviations = np.sqrt([*np.ravel(variances), model.noise_variance_])
    criterion, weights, covariance = dense(deviations)
    assert model.lower_bound_ == pytest.approx(criterion, abs=1e-4)
    assert_allclose(model.population_table()["estimate"], weights, atol=1e-4)
    assert_allclose(model.population_covariance_, covariance, atol=1e-5)
    for step in 0.02 * np.eye(len(deviations)):
        assert max(dense(deviations * (1 + each))[0] for each in (step, -step)) < criterion


def test_counts_have_their_table_and_intervals(frame, monkeypatch):
    model = LatentMTL.from_formula("k ~ x + f + (1 | g)", likelihood="poisson")
    columns = ["estimate", "std"]
    expected = model.fit(frame).population_table()[columns]
    intervals = model.predict(frame, return_std=True)
    monkeypatch.setattr(cost, "_MOST_ENTRIES", 100_000)
    assert_allclose(model.fit(frame).population_table()[columns], expected, atol=1e-3)
    assert_allclose(model.predict(frame, return_std=True), intervals, rtol=1e-3)
