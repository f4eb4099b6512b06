"""Tasks with no rows, where a task's weights go with its columns."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.metrics import log_loss, mean_poisson_deviance, mean_squared_error

from latentmtl import LatentMTL, decisions
from latentmtl.effects import Drift, Group

pytestmark = pytest.mark.filterwarnings("ignore::latentmtl.DataWarning")
TASK, TIME = np.indices((260, 8)).reshape(2, -1)
TRAIN, NEW = TASK < 60, TASK >= 60


def model(**settings):
    return LatentMTL(task_column="task", unknown_task="prior", random_state=0, **settings)


def sized(seed=0, growth=0.0):
    """A column that shows each task's size, and does nothing within a task."""
    rng = np.random.default_rng(seed)
    size, left = rng.normal(size=(2, 260))[:, TASK]
    x = size + growth * TIME + 0.3 * rng.normal(size=len(TASK))
    return pd.DataFrame({"task": TASK, "x": x}), size + 0.3 * left, rng


def noisy():
    """Tasks whose slope falls with their size, so that the mean slope suits few of the rows."""
    X, level, rng = sized()
    size = np.exp(0.7 * level)
    X["x"] = size * rng.gamma(4, 0.25, len(X))
    return X, X["x"].to_numpy() * (1 + 2 / size) + 0.5 * np.sqrt(size) * rng.normal(size=len(X))


def pooled_loss(X, y):
    Z = X.drop(columns="task")
    return mean_squared_error(y[NEW], LinearRegression().fit(Z[TRAIN], y[TRAIN]).predict(Z[NEW]))


@pytest.fixture(scope="module")
def walks():
    """Such tasks wander too, and the column grows in all of them."""
    X, level, rng = sized(growth=0.3)
    y = level + 0.3 * rng.normal(size=(260, 8)).cumsum(1).ravel() + 0.1 * rng.normal(size=len(X))
    X = X.assign(time=TIME)
    return X, y, model(effects=[Drift("time")]).fit(X[TRAIN], y[TRAIN])


@pytest.fixture(scope="module")
def plain():
    X, y = noisy()
    return X, y, model().fit(X[TRAIN], y[TRAIN])


@pytest.fixture(scope="module")
def grouped():
    X, y = noisy()
    X = X.assign(region=TASK % 4)
    return X, y, model(effects=[Group("region")]).fit(X[TRAIN], y[TRAIN])


@pytest.fixture(params=["walks", "plain", "grouped"])
def case(request):
    return request.getfixturevalue(request.param)


def test_they_are_predicted_as_well_as_by_pooling_and_their_intervals_cover(case):
    X, y, fitted = case
    assert "predicted by the slopes across all" in str(fitted.summary())
    assert mean_squared_error(y[NEW], fitted.predict(X[NEW])) < 1.05 * pooled_loss(X, y)
    low, high = fitted.predict_interval(X[NEW]).T
    assert np.mean((low < y[NEW]) & (y[NEW] < high)) == pytest.approx(0.9, abs=0.04)


def test_draws_have_the_moments_of_the_prediction(case):
    X, _, fitted = case
    asked = X[X["task"].isin([3, 70])][::3]
    mean, std = fitted.predict(asked, return_std=True)
    draws = fitted.sample_y(asked, 6000, random_state=0)
    assert_allclose((draws.mean(1) - mean) / std, 0, atol=0.05)
    assert_allclose(draws.std(1), std, rtol=0.06)


def test_saving_and_compacting_keep_them(case):
    X, _, fitted = case
    asked = X[NEW & (TIME == 7)]
    for other in (pickle.loads(pickle.dumps(fitted)), fitted.compact()):
        assert_allclose(other.predict_interval(asked), fitted.predict_interval(asked), atol=1e-4)


def test_the_parts_of_an_explanation_add_up(case):
    X, _, fitted = case
    assert_allclose(fitted.explain(X[NEW][:9]).sum(axis=1), fitted.predict(X[NEW][:9]))


def test_the_names_of_the_tasks_do_not_matter(plain):
    X, y, fitted = plain
    renamed = model().fit(X[TRAIN].assign(task=TASK[TRAIN] * 7 % 60), y[TRAIN])
    assert_allclose(renamed.predict_interval(X[NEW]), fitted.predict_interval(X[NEW]), atol=1e-4)


def test_a_stream_ends_as_one_fit_does(plain):
    X, y, fitted = plain
    streamed = model()
    for batch in np.array_split(np.flatnonzero(TRAIN), 4):
        streamed.partial_fit(X.iloc[batch], y[batch])
    assert_allclose(streamed.predict(X[NEW]), fitted.predict(X[NEW]), atol=0.1)


def test_dask_gives_the_same(plain):
    X, y, fitted = plain
    frame = X.assign(y=y)[TRAIN].sample(frac=1, random_state=0).reset_index()
    lazy = pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=2)
    on_dask = model().fit(lazy[["task", "x"]], lazy["y"])
    assert_allclose(on_dask.predict(X[NEW]), fitted.predict(X[NEW]), atol=1e-3)


def test_a_task_whose_rows_have_no_weight_is_unseen():
    X, y = noisy()
    fitted = model().fit(X[TASK <= 60], y[TASK <= 60], sample_weight=1.0 * TRAIN[TASK <= 60])
    asked = X[TASK == 60]
    assert_allclose(fitted.predict(asked), fitted.predict(asked.assign(task=99)))


@pytest.mark.parametrize(("slopes", "drifts"), [([-3, 0, 3], False), ([0, 3], True)])
def test_labels_and_classes(slopes, drifts):
    X, level, rng = sized()
    rows = np.arange(len(X)).repeat(3)
    X, train = X.assign(time=TIME).iloc[rows], TRAIN[rows]
    y = rng.gumbel(np.outer(level[rows], slopes)).argmax(1)
    fitted = model(likelihood="logistic", effects=[Drift("time")] * drifts).fit(X[train], y[train])
    pooled = LogisticRegression().fit(X[["x"]][train], y[train]).predict_proba(X[["x"]][~train])
    assert log_loss(y[~train], fitted.predict_proba(X[~train])) < 1.03 * log_loss(y[~train], pooled)


def test_counts_with_a_lag_keep_their_total():
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.lognormal(3, 0.8, (260, 1)), (260, 9))
    X = pd.DataFrame({"task": TASK, "x": np.log1p(counts[:, :-1]).ravel()})
    y = counts[:, 1:].ravel()
    found = model(likelihood="poisson").fit(X[TRAIN], y[TRAIN]).predict(X[NEW])
    pooled = PoissonRegressor(alpha=0).fit(X[["x"]][TRAIN], y[TRAIN]).predict(X[["x"]][NEW])
    assert found.sum() == pytest.approx(y[NEW].sum(), rel=0.04)
    assert mean_poisson_deviance(y[NEW], found) < 1.15 * mean_poisson_deviance(y[NEW], pooled)


def test_maximum_likelihood_keeps_the_population_mean():
    X, y = noisy()
    fitted = model(regularization=0).fit(X[TRAIN], y[TRAIN])
    usual = fitted.mean_intercept_ + fitted.mean_coef_[0] * X["x"][NEW]
    assert_allclose(fitted.predict(X[NEW]), usual)


@pytest.mark.parametrize("likelihood", ["gaussian", "poisson"])
@pytest.mark.parametrize("drifts", [False, True])
def test_a_change_in_an_unseen_task_has_the_slope_within_tasks(likelihood, drifts):
    X, level, rng = sized()
    linear = 3 + 2 * level - X["x"].to_numpy()
    y = rng.poisson(np.exp(linear)) if likelihood == "poisson" else rng.normal(linear, 0.2)
    X = X.assign(time=TIME)
    fitted = model(likelihood=likelihood, effects=[Drift("time")] * drifts).fit(X[TRAIN], y[TRAIN])
    asked = pd.DataFrame({"task": [99], "x": [1.0], "time": [4]})
    assert fitted.predict(asked) > fitted.predict(asked.assign(x=0.0))
    effect = decisions.effect_table(fitted, asked, "x", (1.0, 1.2), random_state=0)
    wanted = np.expm1(-0.2) * fitted.predict(asked)[0] if likelihood == "poisson" else -0.2
    assert effect["estimate"][0] == pytest.approx(wanted, rel=0.15)
    assert effect["lower"][0] < wanted < effect["upper"][0] < 0
    slopes = fitted.sample_coef(500, tasks=[99], random_state=0)[:, 0, 1]
    assert slopes.mean() == pytest.approx(-1, abs=0.1)


def test_a_rare_amount_whose_effect_levels_off():
    rng = np.random.default_rng(2)
    amount = rng.exponential(size=len(TASK)) * (rng.random(len(TASK)) < 0.03)
    twins = amount + 0.02 * rng.normal(size=(3, len(TASK))).cumsum(0)
    X = pd.DataFrame(twins.T).add_prefix("x").assign(task=TASK)
    y = 0.4 * np.arcsinh(50 * twins[1]) + rng.normal(0, 0.3, 260)[TASK] + rng.normal(0, 0.5, len(X))
    ours = model().fit(X[TRAIN], y[TRAIN]).predict(X[NEW])
    assert mean_squared_error(y[NEW], ours) < 1.1 * pooled_loss(X, y)


def test_the_intervals_of_an_unseen_series_allow_for_a_growth_that_stops(walks):
    X, y, fitted = walks
    later, steps = X[NEW & (TIME == 7)].assign(time=15), np.random.default_rng(1).normal(size=200)
    low, high = fitted.predict_interval(later).T
    truth = y[NEW & (TIME == 7)] + 0.3 * np.sqrt(8) * steps
    assert np.mean((low < truth) & (truth < high)) > 0.8
    draws = fitted.sample_y(later[:2], 6000, random_state=0)
    assert_allclose(draws.std(1), fitted.predict(later[:2], return_std=True)[1], rtol=0.06)
