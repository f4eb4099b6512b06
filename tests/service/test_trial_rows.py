"""Choices made on a sample of the tasks lead to the same model."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from latentmtl import LatentMTL
from latentmtl._em.problem import Problem
from latentmtl._selection import held_effects, trial_rows
from latentmtl.datasets import make_tasks
from latentmtl.likelihoods import GaussianLikelihood


@pytest.fixture
def e_steps(monkeypatch):
    """The number of tasks and the kind of evidence in each E-step."""
    seen, e_step = [], Problem.e_step

    def noting(problem, state):
        result = e_step(problem, state)
        seen.append((len(problem.tasks), type(result.evidence[0]).__name__))
        return result

    monkeypatch.setattr(Problem, "e_step", noting)
    return seen


def sample(monkeypatch, n_tasks):
    monkeypatch.setattr(trial_rows, "SAMPLED_TASKS", n_tasks)
    monkeypatch.setattr(trial_rows, "SAMPLED_ROWS", 0)


@pytest.mark.parametrize(
    ("scenario", "settings"),
    [
        ("subspace", {}),
        ("subspace", {"likelihood": GaussianLikelihood(noise="task"), "n_components": 2}),
        ("subspace", {"likelihood": "poisson", "n_components": 0, "regularization": 0}),
        ("clusters", {"prior": "multinomial", "n_components": 2, "n_init": 1}),
        ("sparse", {"prior": "laplace", "n_components": 2}),
    ],
    ids=str,
)
def test_a_sample_chooses_and_all_tasks_finish(monkeypatch, e_steps, scenario, settings):
    kind = "poisson" if settings.get("likelihood") == "poisson" else "gaussian"
    data = make_tasks(
        scenario, n_tasks=600, n_samples=15, n_features=6, n_components=2, likelihood=kind,
        random_state=0,
    )  # fmt: skip
    X = data.data.assign(x0=data.data["x0"] + 2 * (data.data["task"] % 3))
    whole = LatentMTL(task_column="task", random_state=0, **settings).fit(X, data.target)
    sample(monkeypatch, 300)
    e_steps.clear()
    found = clone(whole).fit(X, data.target)
    assert (e_steps[0][0], e_steps[-1][0]) == (300, 600)
    assert found.n_components_ == whole.n_components_
    assert found.lower_bound_ == pytest.approx(whole.lower_bound_, abs=0.1)
    assert_allclose(found.coef_, whole.coef_, atol=0.01)


def test_a_sample_holds_the_large_tasks_and_those_with_a_rare_flag(monkeypatch):
    """Only 8 tasks can show that the slope varies, and only 6 that the flag's effect does."""
    rng = np.random.default_rng(0)
    task = np.repeat(np.arange(2000), np.r_[np.full(8, 100), np.full(6, 10), np.ones(1986, int)])
    x = rng.normal(size=len(task)) * (task < 8)
    flag = (task >= 8) & (task < 14) & (np.arange(len(task)) % 2 == 0)
    slopes = 3 * rng.normal(size=2000)
    y = slopes[task] * (x + flag) + 0.3 * rng.normal(size=len(task))
    sample(monkeypatch, 100)
    model = LatentMTL(0).fit(np.column_stack([x, flag]), y, task=task)
    assert_allclose(np.r_[model.coef_[:8, 0], model.coef_[8:14, 1]], slopes[:14], atol=0.6)


@pytest.mark.parametrize("grouping", ["nested", "crossed", "many_levels", "unequal_noise"])
def test_effects_are_first_found_on_the_sample_if_it_holds_enough_of_each_level(
    monkeypatch, e_steps, grouping
):
    rng, task = np.random.default_rng(0), np.arange(1200).repeat(8)
    crossed = rng.integers(400 if grouping == "many_levels" else 3, size=len(task))
    group = crossed if grouping in ("crossed", "many_levels") else rng.permutation(1200)[task] // 6
    X = pd.DataFrame({"task": task, "group": group, "x": rng.normal(size=len(task))})
    noise = np.exp(rng.normal(size=1200)[task] / 2) if grouping == "unequal_noise" else 1.0
    y = rng.normal(size=400)[group] + rng.normal(size=1200)[task] * (1 + X["x"])
    y += noise * rng.normal(size=len(task))
    whole = LatentMTL(task_column="task", effects=["group"]).fit(X, y)
    sample(monkeypatch, 300)
    monkeypatch.setattr(trial_rows, "_FEWEST_GROUPS", 50)
    monkeypatch.setattr(held_effects, "_FEWEST_ROWS", 0)
    e_steps.clear()
    found = clone(whole).fit(X, y)
    assert (e_steps[0][0], e_steps[-1][0]) == (1200 if grouping == "many_levels" else 300, 1200)
    mean, std = whole.predict(X, return_std=True)
    assert_allclose((found.predict(X) - mean) / std, 0, atol=0.1 if np.ndim(noise) else 0.01)
