"""A compact model against the model that it came from."""

import copy
import functools
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from latentmtl import decisions
from latentmtl._saving.packing import packed, unpacked
from latentmtl.effects import Drift, Group, Smooth
from tests.draws.test_every_model import saved
from tests.effects.panels import model, panel
from tests.saving.cases import CASES

pytestmark = pytest.mark.filterwarnings("ignore::latentmtl.DataWarning")


def served(fit):
    return pickle.loads(pickle.dumps(fit.compact()))


def answers(fit, X, **ids):
    if hasattr(fit, "predict_proba"):
        return fit.predict_proba(X, **ids)
    if not hasattr(fit, "coef_std_"):
        return fit.predict(X, **ids)
    return [*fit.predict(X, return_std=True, **ids), fit.predict_quantile(X, 0.9, **ids)]


def assert_alike(small, fit, X, **ids):
    """The last states of filtered series are rounded, which may cost a millionth of a deviation."""
    found, expected = np.array(answers(small, X, **ids)), np.array(answers(fit, X, **ids))
    if getattr(fit._model, "series", None) is None:
        assert_allclose(found, expected, rtol=1e-7, atol=1e-9)
    else:
        assert np.abs((found - expected) / expected[1]).max() < 1e-6


@pytest.mark.parametrize("name", [name for name in CASES if not name.startswith("wide")])
def test_every_kind_of_model_predicts_as_before(name):
    fit, X, ids = saved(name)
    if "day" in getattr(X, "columns", ()):
        X = X.assign(day=X["day"] + np.timedelta64(10, "D"))
    small = served(fit)
    assert_alike(small, fit, X, **ids)
    assert_allclose(small.coef_table()["shrinkage"], fit.coef_table()["shrinkage"], rtol=1e-7)
    assert "Population weights" in str(small.summary())


@functools.cache
def drifting(likelihood="gaussian", regularization="auto"):
    rng, (store, week) = np.random.default_rng(0), np.indices((40, 52)).reshape(2, -1)
    X = pd.DataFrame({"store": store, "week": week, "x": rng.normal(size=len(week))})
    level = 0.1 * rng.normal(size=(41, 52)).cumsum(1) + 0.5 * rng.normal(size=(41, 1))
    y = level[store, week] + level[-1, week] + rng.normal(0.3, 0.2, 40)[store] * X["x"]
    y = rng.poisson(np.exp(1 + y)) if likelihood == "poisson" else rng.normal(y, 0.3)
    is_open = week < 52 - store % 5  # The stores' last weeks differ.
    settings = {"task_column": "store", "likelihood": likelihood, "regularization": regularization}
    return model([Drift("week")], **settings).fit(X[is_open], y[is_open]), X, y


@pytest.mark.parametrize(
    ("likelihood", "regularization", "share"),
    [("gaussian", 0, 0.03), ("gaussian", "auto", 0.21), ("poisson", "auto", 0.13)],
)
def test_with_drift_it_is_smaller_and_forecasts_alike(likelihood, regularization, share):
    """A filtered model is itself several times smaller than one of chained blocks."""
    fit, X, _ = drifting(likelihood, regularization)
    small, later = served(fit), X[::7].assign(week=X["week"] + 52, store=X["store"] + 3)
    assert len(pickle.dumps(small)) < share * len(pickle.dumps(fit))
    assert_alike(small, fit, later)
    assert_allclose(small.explain(later), fit.explain(later), atol=3e-7)
    orders = (decisions.order_quantity(m, later, underage=2, overage=1) for m in (small, fit))
    assert_allclose(*orders, atol=3e-7)


def test_with_drift_and_three_years_of_weeks_it_is_under_a_tenth():
    rng, (store, week) = np.random.default_rng(0), np.indices((60, 156)).reshape(2, -1)
    X = pd.DataFrame({"store": store, "week": week, "x": rng.normal(size=len(week))})
    y = rng.normal(0.1 * rng.normal(size=(60, 156)).cumsum(1).ravel() + 0.3 * X["x"], 0.3)
    fit = model([Drift("week")], task_column="store").fit(X, y)
    assert len(pickle.dumps(fit.compact())) < 0.1 * len(pickle.dumps(fit))


@pytest.mark.parametrize("likelihood", ["gaussian", "logistic"])
def test_few_levels_are_exact_with_any_task(likelihood):
    X, y = panel()
    X, y = X.drop(columns="time"), y if likelihood == "gaussian" else np.digitize(y, [0, 2])
    effects = ["school", Group("rater", ["x"]), Smooth("z")]
    fit = model(effects, 1, likelihood=likelihood, max_iter=20, tol=1e-2).fit(X, y)
    new = X.assign(task=X["task"] + 2, rater=X["rater"] + 1)
    assert_allclose(answers(served(fit), new), answers(fit, new), rtol=1e-7, atol=1e-9)


def test_many_levels_are_exact_with_the_tasks_that_met_them_and_close_with_others():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"task": rng.integers(80, size=600), "item": rng.integers(100, size=600)})
    y = rng.normal(size=80)[X["task"]] + rng.normal(size=100)[X["item"]] + rng.normal(size=600)
    fit, others = model(["item"]).fit(X, y), X.assign(item=rng.permutation(X["item"]))
    assert_allclose(answers(served(fit), X), answers(fit, X), rtol=1e-7, atol=1e-9)
    assert_allclose(answers(served(fit), others)[:2], answers(fit, others)[:2], rtol=0.01)


@pytest.mark.parametrize(
    "call",
    [
        lambda m, X, y: m.predict(X.assign(week=30)),
        lambda m, X, y: m.predict_interval(X.assign(store=99, week=30)),
        lambda m, X, y: m.adapt(X, y),
        lambda m, X, y: copy.copy(m).partial_fit(X, y),
        lambda m, X, y: m.log_evidence(X, y),
        lambda m, X, y: m.sample_y(X),
        lambda m, X, y: m.sample_coef(1),
        lambda m, X, y: m.coef_covariance(0),
        lambda m, X, y: m.population_table(),
        lambda m, X, y: m.variance_table(),
        lambda m, X, y: decisions.totals(m, X),
    ],
)
def test_it_refuses_with_a_remedy(call):
    fit, X, y = drifting()
    with pytest.raises(ValueError, match=r"the model that (it|compact\(\)) was called on"):
        call(fit.compact(), X[:5].assign(week=60), y[:5])


def test_packing_loses_nothing():
    arrays = [np.arange(24.0).reshape(2, 3, 4).T, np.zeros((0, 3), int), np.array(True)]
    plain = {"a": (1, [None, "x\n", -np.inf, 0.1]), "b": {3: 4}, "c": np.float32(2), "d": ()}
    found = unpacked(packed({"arrays": arrays, "plain": plain}))
    assert repr(found["plain"]) == repr(plain)
    for each, expected in zip(found["arrays"], arrays, strict=True):
        np.testing.assert_array_equal(each, expected, strict=True)


def test_wide_data_is_refused():
    with pytest.raises(ValueError, match="inference='point'"):
        saved("wide")[0].compact()
