"""A text column offers the same named terms and methods, however many levels it has."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from latentmtl import LatentMTL
from latentmtl._data import encoding
from latentmtl._report import attributes, level_weights
from latentmtl.contrasts import marginal_means, pairwise
from tests.raw.shops import to_dask

RNG = np.random.default_rng(0)
TASK, KIND = np.repeat(np.arange(20), 30), RNG.permutation(600) % 25
X = pd.DataFrame(
    {
        "task": TASK,
        "x": RNG.normal(3, 2, 600),
        "kind": [f"kind {j}" for j in KIND],
        "z": RNG.normal(size=600),
    }
)
Y = 10 * (RNG.normal(size=20)[TASK] + X["x"] + RNG.normal(size=25)[KIND] + RNG.normal(size=600))
NAMES = ["x", *(f"kind=kind {j}" for j in range(25)), "z"]
DESIGN = np.column_stack([np.ones(600), X["x"], np.eye(25)[KIND], X["z"]])


def fit(y=Y, X=X, **settings):
    return LatentMTL(**{"n_components": 0, "task_column": "task"} | settings).fit(X, y)


def shapes(model):
    names = [name for name in dir(model) if name.endswith("_") and name[0] != "_"]
    found = {name: getattr(model, name, None) for name in names if name != "lower_bounds_"}
    return {name: np.shape(value) for name, value in found.items() if value is not None}


@pytest.mark.parametrize(
    ("y", "settings"),
    [
        (Y, {"n_components": 1}),
        (Y, {"fit_intercept": False}),
        (np.digitize(Y, [20, 40]), {"likelihood": "logistic", "tol": 1e-2}),
    ],
    ids=["amounts", "no intercept", "three classes"],
)
def test_a_group_has_the_names_and_shapes_of_indicators(y, settings, monkeypatch):
    grouped = fit(y, **settings)
    monkeypatch.setattr(encoding, "FEW_LEVELS", 25)
    plain = fit(y, **settings)
    assert list(grouped._schema.columns.grouped) == ["kind"]
    assert not plain._schema.columns.grouped
    assert shapes(grouped) == shapes(plain)
    assert grouped.coef_names_.tolist() == plain.coef_names_.tolist() == NAMES
    assert np.corrcoef(grouped.mean_coef_.ravel(), plain.mean_coef_.ravel())[0, 1] > 0.9
    for table, key in (
        ("population_table", "term"),
        ("anova_table", "term"),
        ("coef_table", "feature"),
    ):
        assert_array_equal(getattr(grouped, table)()[key], getattr(plain, table)()[key])
    assert_array_equal(grouped.summary().weights["feature"], plain.summary().weights["feature"])
    assert grouped.coef_covariance(0).shape == plain.coef_covariance(0).shape
    assert grouped.sample_coef(2).shape == plain.sample_coef(2).shape


def test_the_weights_make_the_predictions_also_after_more_rows():
    model = pickle.loads(pickle.dumps(fit()))
    new = X[:40].assign(kind=X["kind"][:40].mask(X.index[:40] < 5, "another"))
    for each in (model, model.adapt(new, Y[:40]), fit().partial_fit(new, Y[:40])):
        assert each.coef_names_.tolist() == NAMES
        weights = np.column_stack([each.intercept_, each.coef_])
        assert_allclose((DESIGN * weights[TASK]).sum(1), each.predict(X))
    assert list(model.explain(X)) == ["population", "task"]
    assert_allclose(model.explain(X).sum(axis=1), model.predict(X))


def test_errors_and_tests_are_those_of_the_dense_posterior():
    model = fit(regularization="reml", covariance_type="diag")
    spread = model.variance_table().set_index(["group", "term"])["std"]
    assert model.task_covariance_.shape == (28, 28)
    # The unknowns are the 28 mean weights, then each task's departures in the intercept, x and z.
    own = [0, 1, 27]
    root = np.linalg.cholesky(model.task_covariance_[np.ix_(own, own)] + 1e-12 * np.eye(3))
    by_task = (np.eye(20)[TASK][:, :, None] * (DESIGN[:, own] @ root)[:, None]).reshape(600, -1)
    design = np.hstack([DESIGN, by_task])
    prior = np.r_[0, 0, np.full(25, spread["kind", "intercept"] ** -2), 0, np.ones(60)]
    dense = np.linalg.inv(design.T @ design / model.noise_variance_ + np.diag(prior))
    mean, covariance = (dense @ design.T @ Y / model.noise_variance_)[:28], dense[:28, :28]

    table = model.population_table(method="satterthwaite")
    assert_allclose(table["estimate"], mean, atol=1e-3)
    assert_allclose(table["std"], np.sqrt(np.diag(covariance)), rtol=1e-4)
    assert_allclose(model.population_covariance_, covariance, atol=1e-3)
    gaps = np.eye(28)[3:27] - np.eye(28)[2]
    statistic = (gaps @ mean) @ np.linalg.solve(gaps @ covariance @ gaps.T, gaps @ mean) / 24
    found = model.anova_table().set_index("term").loc["kind"]
    assert (found["df"], found["statistic"]) == (24, pytest.approx(statistic, rel=1e-4))
    first = pairwise(model, "kind").iloc[0]
    assert first["std"] == pytest.approx(np.sqrt(gaps[0] @ covariance @ gaps[0]), rel=1e-4)
    assert 0 <= first["p_value"] <= 1
    row = np.r_[1, X["x"].mean(), np.eye(25)[0], X["z"].mean()]
    first = marginal_means(model, "kind", method="satterthwaite").iloc[0]
    assert_allclose(
        [first["estimate"], first["std"] ** 2], [row @ mean, row @ covariance @ row], 1e-3
    )


@pytest.mark.parametrize("has_sizes", [False, True])
def test_a_tasks_covariance_gives_the_spread_of_its_predictions_and_of_its_draws(has_sizes):
    size = np.geomspace(0.1, 10, 20)[TASK] if has_sizes else 1.0
    model, rows = fit(size * (Y + 100)), TASK == 3
    assert (np.ptp(model.coef_[:, 1]) > 0) == has_sizes
    mean, std = model.predict(X[rows], return_std=True)
    assert_allclose(DESIGN[rows] @ np.r_[model.intercept_[3], model.coef_[3]], mean)
    covariance = model.coef_covariance(3)
    assert_allclose(np.sqrt(np.diag(covariance))[1:], model.coef_std_[3])
    variance = (DESIGN[rows] @ covariance * DESIGN[rows]).sum(1)
    of_means = model.sample_y(X[rows], 4000, noise=False, random_state=0).var(1)
    assert_allclose(variance, of_means, rtol=0.1)
    if not has_sizes:
        assert_allclose(variance, std**2 - model.noise_variance_, rtol=0.02)
    draws = model.sample_coef(4000, tasks=[3], random_state=0)[:, 0] @ DESIGN[rows].T
    assert_allclose(draws.var(0), variance, rtol=0.1)
    assert_allclose(draws.mean(0), mean, atol=0.03 * std.mean())


def test_dask_and_untidy_cells_give_the_same_weights():
    typed = X.assign(kind=X["kind"].mask(X.index % 3 == 0, X["kind"] + " "))
    lazy, y = to_dask(typed, Y)
    assert_allclose(fit(y, lazy).coef_, fit().coef_, atol=1e-2)
    gaps = X.assign(kind=X["kind"].mask(X.index < 20, "n/a").mask(X.index < 10))
    assert fit(X=gaps).coef_names_.tolist() == [*NAMES[:-1], "kind=(missing)", "z"]


def test_large_attributes_are_made_on_request_and_refused_beyond_the_memory(monkeypatch):
    expected = fit()
    monkeypatch.setattr(attributes, "_MOST_STORED", 0)
    model = fit()
    assert "coef_" not in vars(model)
    for name in (*attributes.ON_REQUEST, "intercept_", "intercept_std_"):
        assert_array_equal(getattr(model, name), getattr(expected, name))
    monkeypatch.setattr(level_weights, "memory_limit", lambda: 1000)
    with pytest.raises(AttributeError, match=r"25 levels of column 'kind'.*effects=\['kind'\]"):
        _ = model.coef_
    assert len(model.population_table()) == 28
