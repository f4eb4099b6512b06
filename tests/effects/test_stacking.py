"""Boosted averages the model with trees that are fitted straight to the target."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.metrics import mean_poisson_deviance, mean_squared_error

from latentmtl import LatentMTL
from latentmtl.effects import Boosted, Drift

pytestmark = pytest.mark.filterwarnings("ignore::latentmtl.DataWarning")


def model(*effects, **settings):
    common = {"task_column": "task", "unknown_task": "prior", "random_state": 0}
    return LatentMTL(0, effects=list(effects), **common, **settings)


def own_curves(count=600):
    """Each of six tasks has a curve of its own, which no line and no shared function can follow."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"task": np.arange(count) % 6, "x": rng.uniform(-2, 2, count)})
    truth = np.cos(2 * X.x + X.task)
    return X, rng.normal(truth, 0.2), truth


@pytest.fixture(scope="module")
def curves():
    X, y, truth = own_curves(1200)
    return model(Boosted()).fit(X[:600], y[:600]), X[600:], y[600:], truth[600:]


def test_curves_that_differ_between_tasks_are_found_as_plain_boosting_finds_them(curves):
    (fit, X, y, _), (X_all, y_all, _) = curves, own_curves(1200)
    plain = HistGradientBoostingRegressor(categorical_features=["task"])
    plain.fit(X_all[:600], y_all[:600])
    assert mean_squared_error(y, fit.predict(X)) < 1.03 * mean_squared_error(y, plain.predict(X))
    assert fit.effects_[0].direct_share_ > 0.8


def test_every_kind_of_prediction_is_centred_on_the_average(curves):
    fit, X = curves[0], curves[1][:30].assign(task=np.arange(30) % 8)  # Two are new.
    mean = fit.predict(X)
    assert_allclose(fit.explain(X).sum(axis=1), mean)
    assert_allclose(fit.predict(X, return_std=True)[0], mean)
    assert_allclose(fit.predict_interval(X).mean(1), mean, atol=0.02)
    for same in (pickle.loads(pickle.dumps(fit)), fit.compact()):
        assert_allclose(same.predict(X), mean)
    assert_allclose(fit.predict(X[7:8]), mean[7:8])


def test_a_task_that_has_changed_is_followed_as_its_rows_arrive(curves):
    fit, X, y, _ = curves
    own = (X.task == 0).to_numpy()
    later = fit.adapt(X[own], y[own] + 1, np.full(own.sum(), 19))
    assert np.mean(later.predict(X[own]) - y[own]) > 0.85  # These are 95% of its rows.
    assert_allclose(later.predict(X[~own]), fit.predict(X[~own]))


def test_the_origin_and_unit_of_y_do_not_matter():
    X, y, _ = own_curves(240)
    plain, moved = (model(Boosted()).fit(X, each) for each in (y, 1e8 + 10 * y))
    assert plain.effects_[0].direct_share_ > 0.5
    assert mean_squared_error((moved.predict(X) - 1e8) / 10, plain.predict(X)) < 0.01 * y.var()


def test_the_mean_of_counts_that_come_in_bursts():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"task": np.arange(1600) % 8, "hour": rng.uniform(0, 24, 1600)})
    X["log_days"] = np.log(rng.integers(1, 5, 1600))
    rate = np.where(np.abs(X.hour - 3 * X.task) < 2, 60.0, 1.0) * np.exp(X.log_days)
    y, settings = rng.poisson(rate * rng.gamma(1.0, size=1600)), {"offset_column": "log_days"}
    fit, plain = (
        model(*effects, likelihood="negative_binomial", **settings).fit(X[:800], y[:800])
        for effects in ([Boosted()], [])
    )
    found, without = (mean_poisson_deviance(rate[800:], e.predict(X[800:])) for e in (fit, plain))
    assert found < 0.3 * without
    assert fit.predict(X[800:]).sum() == pytest.approx(rate[800:].sum(), rel=0.2)
    assert_allclose(fit.predict(X.assign(log_days=X.log_days + 1)), np.e * fit.predict(X))


def test_a_regressor_that_gives_negative_rates_leaves_them_positive():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"task": np.arange(300) % 10, "x": rng.uniform(0, 4, 300)})
    fit = model(Boosted(LinearRegression()), likelihood="poisson").fit(X, rng.poisson(9 * X.x))
    assert fit.effects_[0].direct_share_ > 0.5
    predicted = fit.predict(X.assign(x=X.x - 1))
    assert np.isfinite(predicted).all() and (predicted > 0).all()


def test_a_forecast_is_left_to_the_series():
    X, y, _ = own_curves()
    X["day"] = np.arange(600) // 6
    fit = model(Drift("day"), Boosted()).fit(X, y + 0.02 * X.day)
    assert fit.effects_[1].direct_share_ > 0.5
    past, future = (fit.explain(X[:6].assign(x=0.0, day=day))["Boosted"] for day in (50, 120))
    assert np.ptp(past) > 1 and np.ptp(future) < 0.1


def test_little_is_lost_in_new_tasks_where_the_model_is_right():
    rng, task = np.random.default_rng(0), np.arange(2400) % 160
    X = pd.DataFrame(rng.normal(size=(2400, 3)), columns=list("abc")).assign(task=task)
    y, old = rng.normal(X.a - 2 * X.b + rng.normal(size=160)[task]), task < 60
    fit, plain = (model(*effects).fit(X[old], y[old]) for effects in ([Boosted()], []))
    found, without = (mean_squared_error(y[~old], each.predict(X[~old])) for each in (fit, plain))
    assert found < 1.03 * without


@pytest.mark.parametrize("likelihood", ["gaussian", "poisson"])
def test_each_column_of_a_two_dimensional_y_gets_its_own_average(likelihood):
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (100, 1))
    truth = np.exp(2 + np.cos(2 * X + np.arange(4)))
    fit = LatentMTL(0, likelihood=likelihood, effects=[Boosted()], random_state=0)
    mean = fit.fit(X, rng.poisson(truth)).predict(X)
    assert mean_squared_error(truth, mean) < 0.2 * truth.var()
    assert_allclose(fit.predict(X, task=2), mean[:, 2])
    assert_allclose(
        fit.sample_y(X[:5], 2000, noise=False, random_state=0).mean(-1), mean[:5], rtol=0.05
    )


def test_intervals_narrow_by_what_the_direct_trees_explain(curves):
    fit, X, y, _ = curves
    low, high = fit.predict_interval(X).T
    assert np.mean((low < y) & (y < high)) == pytest.approx(0.9, abs=0.06)


def test_more_rows_of_the_same_kind_do_no_harm(curves):
    fit, X, y, truth = curves
    before, after = (mean_squared_error(truth, each.predict(X)) for each in (fit, fit.adapt(X, y)))
    assert after < 1.1 * before
