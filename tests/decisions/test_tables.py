"""Totals, effects and ranks against closed forms, plain draws and the truth."""

import functools
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.stats import norm

from latentmtl import LatentMTL, plot
from latentmtl.decisions import _sums, effect_table, rank_table, totals
from tests.draws.test_every_model import saved
from tests.effects.panels import kernel, model, panel
from tests.saving.test_compact import drifting


@functools.cache
def experiments(n_tasks=300):
    """Each task has eight rows, of which half are treated, and its own effect."""
    rng = np.random.default_rng(0)
    task = np.repeat(np.arange(n_tasks), 8)
    X = pd.DataFrame({"task": task, "treated": np.arange(len(task)) % 2})
    level, lift = rng.normal([[0.0], [0.3]], [[1.0], [0.8]], (2, n_tasks))
    y = level[task] + lift[task] * X["treated"] + rng.normal(size=len(task))
    return model(None).fit(X, y), X, y, lift


def test_totals_have_the_interval_of_the_dense_gaussian():
    X, y = panel(n_tasks=150, n_rows=3)
    X = X[["task", "x", "rater"]]
    fit = model(["rater"], regularization=0, covariance_type="full").fit(X, y)
    new = X.assign(task=X["task"] + 75, half=np.where(X["x"] > 0, "up", "down"))
    found = totals(fit, new, "half", n_samples=8000)
    assert found["half"].tolist() == ["down", "up"]

    def wide(a, b):
        return kernel(fit, a, b) + 1e5 * (1 + np.outer(a["x"], b["x"]))

    noise, sums = fit.noise_variance_ * np.eye(len(X)), np.array([X["x"] <= 0, X["x"] > 0])
    left = wide(new, new) + noise - wide(new, X) @ np.linalg.solve(wide(X, X) + noise, wide(X, new))
    reach = norm.ppf(0.95) * np.sqrt(np.diag(sums @ left @ sums.T))
    assert_allclose(found["mean"], sums @ fit.predict(new))
    assert_allclose(
        [found["upper"] - found["mean"], found["mean"] - found["lower"]], [reach] * 2, 0.06
    )
    assert found.equals(totals(fit, new, ["half"], n_samples=8000))


@pytest.mark.parametrize(
    "name", ["poisson", "logistic", "classes", "ordinal", "columns", "choices"]
)
def test_totals_in_blocks_of_groups_are_those_of_plain_draws(name, monkeypatch):
    fit, X, ids = saved(name)
    monkeypatch.setattr(_sums, "_FLOATS_AT_ONCE", 4000)
    draws = fit.sample_y(X, 2000, random_state=0, **ids)
    if isinstance(X, pd.DataFrame):
        group, X, by = np.arange(len(X)) % 3, X.assign(third=np.arange(len(X)) % 3), "third"
    else:
        group, by = np.tile(np.arange(8), len(X)) if ids["task"] is None else ids["task"], "task"
    found = totals(fit, X, by, n_samples=2000, **ids)
    draws = draws.reshape(len(group), 1, -1)
    if hasattr(fit, "classes_"):
        draws = draws == fit.classes_[len(fit.classes_) == 2 :, None]
    sums = np.vstack([draws[group == g].sum(0) for g in np.unique(group)])
    assert (np.abs(found["mean"] - sums.mean(1)) < 0.12 * sums.std(1) + 0.01).all()
    for end, level in (("lower", 0.05), ("upper", 0.95)):
        assert (sums < found[[end]].to_numpy()).mean(1).max() < level + 0.025
        assert (sums <= found[[end]].to_numpy()).mean(1).min() > level - 0.025


def test_totals_never_hold_all_rows_of_all_draws(monkeypatch):
    fit, X, _, _ = experiments()
    monkeypatch.setattr("latentmtl._model.draws.targets._FLOATS_AT_ONCE", 2**16)
    tracemalloc.start()
    totals(fit, pd.concat([X] * 4), "treated")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * 8 * 1000 * 4 * len(X)


def test_each_tasks_effect_is_its_weight_and_covers_the_truth():
    fit, X, _, lift = experiments()
    found = effect_table(fit, X, "treated", (0, 1), by="task")
    assert found.columns.tolist() == ["task", "estimate", "lower", "upper", "p_positive"]
    assert_allclose(found["estimate"], fit.coef_[:, 0])
    assert_allclose(found["p_positive"], norm.cdf(fit.coef_ / fit.coef_std_)[:, 0], atol=0.045)
    assert 0.86 <= ((found["lower"] < lift) & (lift < found["upper"])).mean() <= 0.94


def test_a_shared_effect_under_reml_has_its_standard_error():
    _, X, y, _ = experiments()
    fit = LatentMTL.from_formula("y ~ treated + (1 | task)").fit(X.assign(y=y))
    found, row = effect_table(fit, X, "treated", (1, 0), n_samples=4000), fit.population_table()
    expected = 2 * norm.ppf(0.95) * np.sqrt(fit.population_covariance_[1, 1])
    assert_allclose(found["estimate"], -row["estimate"].iloc[1])
    assert_allclose(found["upper"] - found["lower"], expected, rtol=0.05)
    with pytest.raises(ValueError, match="'treated' has one weight for all tasks"):
        rank_table(fit, "treated")


def test_a_treatment_of_whole_tasks_has_the_interval_of_a_t_test():
    _, X, y, _ = experiments()
    X = X[["task"]].assign(arm=np.where(X["task"] % 2, "new", "old"))
    means = (y + (X["arm"] == "new")).groupby(X["task"]).mean()
    fit = model(None, task_features=["arm"]).fit(X, y + (X["arm"] == "new"))
    found = effect_table(fit, X, "arm", ("old", "new")).iloc[0]
    error = np.sqrt((means[::2].var() + means[1::2].var()) / 150)
    assert abs(found["estimate"] - (means[1::2].mean() - means[::2].mean())) < 0.3 * error
    assert_allclose(found["upper"] - found["lower"], 2 * norm.ppf(0.95) * error, rtol=0.08)


def test_the_effect_on_a_probability_in_any_container():
    _, X, y, _ = experiments(40)
    fit = model(None, likelihood="logistic").fit(pl.from_pandas(X), y.to_numpy() > 0)
    found = effect_table(fit, pl.from_pandas(X), "treated", (0, 1))
    low, high = (fit.predict_proba(X.assign(treated=v))[:, 1].mean() for v in (0, 1))
    assert isinstance(found, pl.DataFrame)
    assert_allclose(found["estimate"], high - low)
    array = X[["treated"]].to_numpy()
    fit = LatentMTL(0, likelihood="logistic").fit(array, y > 0, task=X["task"])
    for rows in (array, sparse.csr_array(array)):
        other = effect_table(fit, rows, 0, (0, 1), task=X["task"])
        assert_allclose(other.to_numpy(), found.to_numpy(), atol=1e-3)


def test_ranks_cover_the_true_ones():
    fit, _, _, lift = experiments()
    found, truth = rank_table(fit, "treated"), np.argsort(np.argsort(-lift)) + 1
    assert_array_equal(np.sort(found["rank"]), np.arange(1, 301))
    assert found["rank"][fit.coef_.argmax()] == 1
    assert_allclose(found["p_first"].sum(), 1.0)
    assert 0.86 <= ((found["lower"] <= truth) & (truth <= found["upper"])).mean() <= 0.94


def test_tasks_that_do_not_differ_have_any_rank():
    X = pd.DataFrame({"task": np.repeat(np.arange(10), 4), "x": np.tile([0.0, 1, 2, 4], 10)})
    found = rank_table(model(None).fit(X, np.tile([0.0, 2, 1, 4], 10)), "x")
    assert_allclose(found["p_first"], 0.1, atol=0.03)
    assert (found["upper"] - found["lower"] == 9).all()


def test_the_forest_plot_shows_each_interval():
    fit, X, _, _ = experiments(40)
    for table in (effect_table(fit, X, "treated", (0, 1), by="task"), rank_table(fit)):
        ax, top = plot.forest(table, max_rows=10), table.iloc[:, 1]
        top = table.loc[top.idxmin() if "rank" in table else top.idxmax()]
        assert_allclose(ax.collections[0].get_segments()[0][:, 0], top[["lower", "upper"]])
        assert ax.get_yticklabels()[0].get_text() == str(int(top["task"]))
        assert ax.get_title("left") == "10 of 40 rows"
    with pytest.raises(ValueError, match=r"plot\.coefficients"):
        plot.forest(fit)


def test_the_forecast_plot_draws_totals():
    fit, X, y = drifting()
    rows = X[X["week"] > 47].assign(week=X["week"] + 2, half=X["store"] % 2)
    y = np.where(rows["week"] < 52, y[rows.index], np.nan)
    ax, expected = plot.forecast(fit, rows, y, total=True), totals(fit, rows, "week")
    line, points = (each.get_ydata() for each in ax.lines[:2])
    assert_allclose(line, expected["mean"])
    assert_allclose(points, pd.Series(y, rows["week"]).groupby("week").sum(min_count=1))
    band = pd.DataFrame(ax.collections[0].get_paths()[0].vertices).groupby(0)[1].agg(["min", "max"])
    assert_allclose(
        band, expected[["lower", "upper"]], atol=0.1 * np.ptp(band.to_numpy(), axis=1).max()
    )
    ax = plot.forecast(fit, rows, y, by="half")
    assert_allclose(ax.lines[0].get_ydata() + ax.lines[2].get_ydata(), line)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, X: totals(m, X, by="regoin"), "by holds 'regoin'"),
        (lambda m, X: totals(m, X.assign(g=np.nan), by="g"), "'g' in by is missing"),
        (lambda m, X: totals(m, X.assign(mean=1), by="mean"), "by holds 'mean'"),
        (lambda m, X: totals(m, X, coverage=90), "coverage=90"),
        (lambda m, X: effect_table(m, X, "treated", (0, 1), by=["task", "z"]), "by holds 'z'"),
        (lambda m, X: effect_table(m, X.assign(z=1), "z", (0, 1)), "column='z' is not among"),
        (lambda m, X: effect_table(m, X, "treated", (0, 1, 2)), r"values=\(0, 1, 2\)"),
        (lambda m, X: rank_table(m, "price"), "feature='price'"),
    ],
)
def test_an_error_names_the_value(call, message):
    with pytest.raises(ValueError, match=message):
        call(*experiments(40)[:2])
