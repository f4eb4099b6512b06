"""Every effect works with every prior and likelihood, and with the rest of the library."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.preprocessing import StandardScaler

from latentmtl import LatentMTL
from latentmtl.effects import Boosted, Drift, Group, Smooth
from latentmtl.likelihoods import GaussianLikelihood
from latentmtl.model_selection import TaskKFold, TimeSplit, evidence_scorer, make_transfer_scorer
from latentmtl.priors import DirichletProcessPrior
from tests.effects.panels import model, panel
from tests.likelihoods import kinds

pytestmark = pytest.mark.filterwarnings("ignore::latentmtl.DataWarning")

EFFECTS = {
    "rater": Group("rater", ["x"]),
    "school": Group("school"),
    "time": Drift("time"),
    "z": Smooth("z", per_task=True),
}
LIKELIHOODS = kinds.LIKELIHOODS | {
    "logistic": "logistic",
    "poisson": "poisson",
    "task_noise": GaussianLikelihood("task"),
}
PRIORS = {
    "normal": ("normal", 1),
    "clusters": ("multinomial", 2),
    "laplace": ("laplace", 1),
    "atoms": (DirichletProcessPrior(max_atoms=3), "auto"),
    "markov": ("markov", 1),
}


def targets(kind, predictor, rng):
    if kind == "logistic":
        return 1 * (rng.random(len(predictor)) < expit(predictor)), None
    if kind == "poisson":
        return rng.poisson(np.exp(predictor)), None
    if kind == "task_noise":
        return rng.normal(predictor, 0.5), None
    return kinds.draw(kind, predictor, rng)


@pytest.mark.parametrize(("number", "kind"), list(enumerate(LIKELIHOODS)))
def test_each_likelihood_finds_the_effect_and_adapts(number, kind):
    (prior, size), column = (
        list(PRIORS.values())[number % 5],
        list(EFFECTS)[(number + number // 5) % 4],
    )
    X, rng = panel(n_tasks=18, n_rows=16)[0], np.random.default_rng(number)
    shapes = {"rater": np.cos(2 * X["rater"]), "school": np.cos(2.5 * X["school"])}
    truth = (shapes | {"time": np.cos(X["time"] / 2), "z": np.cos(2 * X["z"])})[column].to_numpy()
    own = 0.3 * rng.normal(size=18)[X["task"]] + X["x"] * (X["task"] % 2 - 0.5)
    y, extra = targets(kind, (1.2 * truth + own).to_numpy(), rng)
    X = X[["task", "x", column]] if extra is None else X[["task", "x", column]].assign(own=extra)
    settings = {"prior": prior, "likelihood": LIKELIHOODS[kind], "n_init": 1, "tol": 1e-4}
    fit = model([EFFECTS[column]], size, **settings).fit(X[:-16], y[:-16])
    assert fit.converged_
    parts = fit.explain(X)
    assert np.corrcoef(parts[EFFECTS[column].name], truth)[0, 1] > 0.85

    adapted = pickle.loads(pickle.dumps(fit)).adapt(X[-16:], y[-16:])
    assert adapted.intercept_std_[-1] < 1.5 * np.median(fit.intercept_std_)
    assert_allclose(adapted.explain(X[:-16]).sum(axis=1), parts[:-16].sum(axis=1), atol=0.8)


@pytest.fixture(scope="module")
def everything():
    X, y = panel(n_tasks=15, n_rows=30)
    X = X.assign(exposure=np.linspace(-1, 1, len(X))).set_axis(np.arange(len(X))[::-1])
    y = y + X["exposure"].to_numpy() + 2 * (X["x"] * X["z"] > 0).to_numpy()
    effects = ["rater", Group("school"), Drift("time"), Smooth("z"), Boosted()]
    return model(effects, offset_column="exposure").fit(X, y), X, y


def test_the_parts_add_up_to_the_prediction(everything):
    fit, X, _ = everything
    parts = fit.explain(X)
    names = ["Group(rater)", "Group(school)", "Drift(time)", "Smooth(z)", "Boosted"]
    assert list(parts) == ["population", "task", *names, "offset"]
    assert parts.index.equals(X.index)
    assert_allclose(parts.sum(axis=1), fit.predict(X))
    assert_allclose(parts["offset"], X["exposure"], atol=1e-12)
    assert_allclose(parts["Group(rater)"], fit.effects_[0].intercept_[X["rater"]])
    assert np.corrcoef(parts["Boosted"], X["x"] * X["z"] > 0)[0, 1] > 0.7
    assert list(fit.coef_names_) == ["x", "z"]
    assert all(name in repr(fit.summary()) for name in names)


def test_one_row_polars_and_a_saved_copy_predict_alike(everything):
    fit, X, _ = everything
    expected = np.array(fit.predict(X, return_std=True))
    assert_allclose(fit.predict(X[7:8], return_std=True), expected[:, 7:8])
    assert_allclose(fit.predict(pl.DataFrame(X.to_dict("list")), return_std=True), expected)
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(X, return_std=True), expected)
    assert not hasattr(fit.effects[1], "levels_")


@pytest.mark.parametrize("column", ["rater", "time", "z"])
def test_order_units_and_weights_do_not_matter(column):
    X, y = panel()
    X, rng = X[["task", "x", column]], np.random.default_rng(0)
    weights, estimator = rng.integers(0, 3, len(y)), model([EFFECTS[column]], tol=1e-9)
    rows = rng.permutation(np.repeat(np.arange(len(y)), weights))
    weighted = clone(estimator).fit(X, y, weights).predict(X, return_std=True)
    changed = X.assign(**{column: 7 * X[column] + 2000})
    repeated = estimator.fit(changed.iloc[rows], 1e3 * y[rows] + 1e6).predict(
        changed, return_std=True
    )
    assert_allclose([(repeated[0] - 1e6) / 1e3, repeated[1] / 1e3], weighted, atol=2e-3)


def test_arrays_and_a_preprocessor():
    X, y = panel()
    expected = model([Group("rater", ["x"])]).fit(X[["task", "rater", "x"]], y).predict(X)
    values = X[["rater", "x"]].to_numpy()
    by_position = LatentMTL(0, effects=[Group(0, [1])]).fit(values, y, task=X["task"])
    assert_allclose(by_position.predict(values, task=X["task"]), expected, atol=1e-6)
    scaled = model([Group("rater", ["x"])], preprocessor=StandardScaler())
    assert_allclose(scaled.fit(X[["task", "rater", "x"]], y).predict(X), expected, atol=1e-4)
    assert list(scaled.preprocessor_.feature_names_in_) == ["x"]


def test_searches_splitters_and_scorers():
    X, y = panel(n_tasks=18)
    X, new_schools = (
        X[["task", "x", "school", "rater"]],
        TaskKFold(2, task_column="school", random_state=0),
    )
    assert all(not set(X["school"][a]) & set(X["school"][b]) for a, b in new_schools.split(X))
    # Without the effect, the labels are dropped rather than taken as numbers.
    grid = [
        {"effects": [["school", "rater"]]},
        {"effects": [["school"]], "shared_features": [["rater"]]},
    ]
    for scoring in (None, evidence_scorer, make_transfer_scorer(2, random_state=0)):
        search = GridSearchCV(model(None), grid, scoring=scoring, cv=new_schools, refit=False)
        assert search.set_params(error_score="raise").fit(X, y).best_index_ == 0


def test_time_split_trains_on_the_past():
    X, y = panel()
    X = X[["task", "x"]].assign(time=pd.Timestamp("2024-01-01") + pd.to_timedelta(X["time"], "D"))
    splitter, times = TimeSplit(3, time_column="time", horizon=2), np.unique(X["time"])
    for start, (train, test) in zip((4, 6, 8), splitter.split(X), strict=True):
        assert np.array_equal(train, np.flatnonzero(X["time"] < times[start]))
        assert np.array_equal(test, np.flatnonzero(X["time"].isin(times[start : start + 2])))
    assert cross_val_score(model([Drift("time")]), X, y, cv=TimeSplit(1, time_column="time"))[0] > 0
    with pytest.raises(ValueError, match="10 distinct times, which leaves none to train on"):
        next(TimeSplit(5, time_column="time", horizon=2).split(X))
