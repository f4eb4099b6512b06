"""``partial_fit`` equals ``adapt`` between refreshes, and a refit at one."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.feature_selection import SelectFromModel
from sklearn.metrics import log_loss

from latentmtl import DataWarning, LatentMTL
from latentmtl._estimators import incremental
from latentmtl._model.task_states import TaskStates
from latentmtl.datasets import make_tasks
from latentmtl.likelihoods import GaussianLikelihood


def shuffled(scenario="subspace", n_tasks=60, n_samples=20, **options):
    data = make_tasks(
        scenario, n_tasks=n_tasks, n_samples=n_samples, n_features=4, n_components=2,
        random_state=0, **options,
    )  # fmt: skip
    order = np.random.default_rng(0).permutation(len(data.target))
    return data.data.iloc[order].reset_index(drop=True), np.asarray(data.target)[order]


def model(*arguments, **settings):
    return LatentMTL(
        *arguments, task_column="task", random_state=0, unknown_task="prior", **settings
    )


@pytest.mark.parametrize(
    ("size", "prior", "likelihood"),
    [
        (1, "normal", "gaussian"),
        (1, "markov", "gaussian"),
        (2, "multinomial", "logistic"),
        (1, "laplace", "poisson"),
        (0, "normal", GaussianLikelihood(noise="task")),
    ],
    ids=str,
)
def test_a_few_rows_are_taken_in_as_adapt_takes_them(size, prior, likelihood):
    X, y = shuffled(likelihood=likelihood if isinstance(likelihood, str) else "gaussian")
    X.loc[[1171, 1175, 1176, 1190], "task"] = [62, 61, 62, 60]
    streamed = model(size, prior=prior, likelihood=likelihood, n_init=1, tol=1e-2)
    adapted = copy.copy(streamed.fit(X[:1170], y[:1170]))
    for start in range(1170, 1200, 3):  # Enough for the recent tasks to be merged on the way.
        rows = X[start : start + 3], y[start : start + 3]
        assert streamed.partial_fit(*rows) is streamed
        adapted = adapted.adapt(*rows)
        asked = pd.concat([X[start - 4 : start + 3], X[:1].assign(task=70)])
        method = "predict_proba" if likelihood == "logistic" else "predict_interval"
        assert_allclose(*(getattr(each, method)(asked) for each in (streamed, adapted)), atol=1e-8)
        plain = (each.predict(asked, integrate=False) for each in (streamed, adapted))
        assert_allclose(*plain, atol=1e-8)
    for each in (pickle.loads(pickle.dumps(streamed)), streamed):
        assert_array_equal(each.tasks_, adapted.tasks_)
        assert_allclose(each.coef_, adapted.coef_, atol=1e-9)
        assert_allclose(each.coef_std_, adapted.coef_std_, atol=1e-9)
        assert str(each.summary()) == str(adapted.summary())


def test_one_row_copies_no_array_over_all_tasks(monkeypatch):
    X, y = shuffled(n_tasks=400, n_samples=5)
    fitted, sizes, overwritten = model(0).fit(X, y), [], TaskStates.overwritten

    def counting(self, index, new):
        sizes.append(len(self.position))
        return overwritten(self, index, new)

    monkeypatch.setattr(TaskStates, "overwritten", counting)
    for row in range(5):
        fitted.partial_fit(X[row : row + 1], y[row : row + 1]).predict_interval(X[:9])
    assert 0 < max(sizes) < 10


@pytest.mark.parametrize("settings", [{}, {"regularization": 0}, {"fit_intercept": False}], ids=str)
def test_a_refresh_of_gaussian_data_is_a_refit(settings):
    """The first batch is in other units, lacks a column and most tasks, and shows no component."""
    X, y = shuffled(n_tasks=80)
    X["x1"] += 2 * (X["task"] % 4)
    is_first = (X["task"] < 8) & (X["x0"].abs() < 0.5)
    X.loc[is_first, "x2"] = 0.0
    streamed = model(tol=1e-8, **settings).partial_fit(X[is_first], y[is_first])
    streamed.partial_fit(X[~is_first], y[~is_first])
    whole = clone(streamed).fit(X, y)
    assert streamed.n_components_ == whole.n_components_ > 0
    assert streamed.lower_bound_ == pytest.approx(whole.lower_bound_, abs=0.05)
    assert_allclose(streamed.predict_interval(X), whole.predict_interval(X), atol=0.01)
    new = X[:9].assign(task=-1)
    assert_allclose(streamed.predict_interval(new), whole.predict_interval(new), atol=0.05)


@pytest.mark.parametrize(("size", "prior"), [("auto", "normal"), (2, "multinomial")])
def test_a_stream_of_labels_ends_near_a_refit(size, prior):
    X, y = shuffled("clusters", n_samples=80, likelihood="logistic")
    streamed = model(size, prior=prior, likelihood="logistic", n_init=1, tol=1e-2)
    ratios = []
    for stop in range(600, 2401, 600):
        streamed.partial_fit(X[stop - 600 : stop], y[stop - 600 : stop], classes=[0, 1])
        both = streamed, clone(streamed).fit(X[:stop], y[:stop])
        ratios.append(np.divide(*(log_loss(y[2400:], e.predict_proba(X[2400:])) for e in both)))
    # With 60 tasks, one refresh may fall the other way on whether a slope varies.
    assert np.median(ratios[1:]) < 1.01


def test_the_refresh_comes_when_the_rows_have_grown_by_a_tenth():
    X, y = shuffled()
    fitted = model(0).fit(X[:1000], y[:1000])
    mean = fitted.mean_coef_
    fitted = pickle.loads(pickle.dumps(fitted.partial_fit(X[1000:1098], y[1000:1098])))
    assert_array_equal(fitted.mean_coef_, mean)
    assert (fitted.partial_fit(X[1098:1101], y[1098:1101]).mean_coef_ != mean).all()


def test_an_interruption_leaves_the_model_as_it_was(monkeypatch):
    X, y = shuffled()
    fitted = model(0).fit(X[:600], y[:600]).partial_fit(X[600:603], y[600:603])
    before, held = pickle.dumps(fitted), fitted.coef_
    values = held.copy()

    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(incremental, "refreshed", interrupt)
        fitted.partial_fit(X[603:].assign(task=X["task"] + 5), y[603:])
    with pytest.raises(ValueError, match="NaN"):
        fitted.partial_fit(X[:2], [0.0, np.nan])
    assert pickle.dumps(fitted) == before
    fitted.partial_fit(X[603:610], y[603:610])
    assert_array_equal(held, values)


def test_a_selector_still_sees_the_columns_of_x():
    X, y = shuffled()
    fitted = model(0).fit(X, y).partial_fit(X[:2], y[:2])
    support = SelectFromModel(fitted, prefit=True, threshold=1e-9).get_support()
    assert_array_equal(support, X.columns != "task")


def test_refusals():
    X, y = shuffled(n_tasks=10)
    with pytest.raises(AttributeError) as caught:
        model(inference="point").partial_fit(X, y)
    assert "cannot serve point estimation" in str(caught.value)
    with pytest.raises(ValueError, match="partial_fit cannot serve point estimation"):
        model(0, inference="point").fit(X, y).set_params(inference="auto").partial_fit(X, y)
    unfitted = model(0, likelihood="logistic")
    with pytest.raises(ValueError, match=r"label 0, but the model's classes are \[1, 2\]"):
        unfitted.partial_fit(X, (y > 0).astype(int), classes=[1, 2])
    assert not hasattr(unfitted, "coef_")
    wide, task = np.random.default_rng(0).normal(size=(40, 140)), np.arange(40) % 4
    fitted = LatentMTL(0, tol=1.0).partial_fit(wide, y[:40], task=task)
    with pytest.raises(ValueError, match="partial_fit cannot serve wide data"):
        fitted.partial_fit(wide, y[:40], task=task)
    X["size"] = 1.0 * (X["task"] > 4)
    first = (X["task"] <= 4).to_numpy()
    fitted = model(0, task_features=["size"]).partial_fit(X[first], y[first])
    with pytest.warns(DataWarning, match="task feature 'size' was the same"):
        fitted.partial_fit(X[~first], y[~first])
