"""Streams and warm starts with effects and formulas end where one fit to all the rows does."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from latentmtl import LatentMTL
from latentmtl.effects import Drift, Group, Smooth
from tests.likelihoods import kinds

N_TASKS, N_TRAIN = 30, 720


def days(kind="gaussian", between_clerks=0.5):
    """Each task has a row a day. A clerk and a curve in x move the target too."""
    rng, size = np.random.default_rng(0), 2 * N_TRAIN
    day, task = np.divmod(np.arange(size), N_TASKS)
    x, clerk = rng.normal(size=size), rng.integers(0, np.minimum(3 + day, 12))
    weights = rng.normal(0.5, [0.7, 0.3], (N_TASKS, 2))[task]
    predictor = weights[:, 0] + weights[:, 1] * x + rng.normal(0, between_clerks, 12)[clerk]
    if kind == "gaussian":
        y = rng.normal(predictor + np.cos(2 * x), 0.5)
    elif kind == "logistic":
        y = 1 * (rng.logistic(2 * predictor) > 1)
    else:
        y = kinds.draw(kind, predictor, rng)[0]
    return pd.DataFrame({"task": task, "x": x, "clerk": clerk, "day": day}), y


def streamed(estimator, X, y, size):
    for start in range(0, N_TRAIN, size):
        rows = slice(start, min(start + size, N_TRAIN))
        estimator.partial_fit(X[rows], None if y is None else y[rows])
    return estimator


def held_out_loss(model, X, y):
    X, y = X[N_TRAIN:], y[N_TRAIN:]
    if hasattr(model, "predict_proba"):
        return -np.log(model.predict_proba(X)[np.arange(len(y)), y]).mean()
    levels = np.array([0.1, 0.5, 0.9])
    errors = y[:, None] - model.predict_quantile(X, levels)
    return np.maximum(levels * errors, (levels - 1) * errors).mean()


@pytest.mark.parametrize(
    ("kind", "effect", "column"),
    [
        ("gaussian", Smooth("x"), []),
        ("gaussian", Drift("day"), ["day"]),
        ("logistic", Group("clerk"), ["clerk"]),
        ("negative_binomial", Group("clerk"), ["clerk"]),
    ],
    ids=str,
)
def test_a_stream_ends_within_three_percent_of_one_fit(kind, effect, column):
    X, y = days(kind)
    X = X[["task", "x", *column]]
    model = LatentMTL(
        0, likelihood=kind, task_column="task", effects=[effect], unknown_task="prior"
    )
    whole = clone(model).fit(X[:N_TRAIN], y[:N_TRAIN])
    assert held_out_loss(streamed(model, X, y, 90), X, y) < 1.03 * held_out_loss(whole, X, y)


@pytest.mark.parametrize("kind", ["negative_binomial", "ordinal"])
def test_a_stream_learns_the_likelihoods_parameters_again(kind):
    """The first batch has one row of each task, which says next to nothing of them."""
    X, y = days(kind, between_clerks=0.0)
    if kind == "negative_binomial":  # The prior's guess would be right, so the batch must mislead.
        y[:N_TASKS] = 1 + np.arange(N_TASKS) % 2
    X, model = X[["task", "x"]], LatentMTL(0, likelihood=kind, task_column="task")
    expected = clone(model).fit(X[:N_TRAIN], y[:N_TRAIN]).likelihood_.parameters_
    with pytest.warns(match="one row"):
        first = clone(model).fit(X[:N_TASKS], y[:N_TASKS]).likelihood_.parameters_
    with pytest.warns(match="one row"):
        found = streamed(model, X, y, N_TASKS).likelihood_.parameters_
    assert np.abs(found - expected).max() < 0.2 < 0.5 * np.abs(first - expected).max()


@pytest.mark.filterwarnings("ignore::latentmtl.DataWarning")
def test_a_stream_of_amounts_finds_their_shape():
    rng = np.random.default_rng(3)
    task, x = np.tile(np.arange(60), 12), rng.normal(size=N_TRAIN)
    y = np.exp(2 + rng.normal(0, 0.5, 60)[task] + 0.3 * x) * rng.gamma(2, 0.5, N_TRAIN)
    X, model = (
        pd.DataFrame({"task": task, "x": x}),
        LatentMTL(0, likelihood="gamma", task_column="task"),
    )
    first, whole = (clone(model).fit(X[:n], y[:n]).likelihood_.shape_ for n in (60, N_TRAIN))
    assert streamed(model, X, y, 60).likelihood_.shape_ == pytest.approx(whole, rel=0.15)
    assert first != pytest.approx(whole, rel=0.15)  # A shape that stayed frozen would fail.


@pytest.mark.parametrize(
    "formula", ["y ~ x + I(x^2) + (x | task) + (1 | clerk)", "y ~ x + (1 | task) + (0 + x | clerk)"]
)
def test_a_stream_of_gaussian_rows_under_a_formula_is_the_fit(formula):
    X, y = days()
    frame, model = X.assign(y=y), LatentMTL.from_formula(formula, unknown_task="prior")
    whole = clone(model).fit(frame[:N_TRAIN])
    streamed(model, frame, None, 240)
    assert model.lower_bound_ == pytest.approx(whole.lower_bound_, abs=1e-3)
    assert_allclose(model.predict_interval(frame), whole.predict_interval(frame), atol=2e-3)
    for column in ("estimate", "std"):
        found, expected = (each.population_table()[column] for each in (model, whole))
        assert_allclose(found, expected, rtol=2e-3)


@pytest.mark.parametrize(
    "estimator",
    [
        LatentMTL(0, task_column="task", effects=["clerk", Smooth("x"), Smooth("day")], tol=1e-7),
        LatentMTL.from_formula("y ~ x + (x | task) + (1 | clerk)"),
    ],
    ids=["effects", "formula"],
)
def test_a_warm_start_ends_at_the_same_fit_from_nearer_by(estimator):
    X, y = days()
    warm = clone(estimator).set_params(warm_start=True).fit(X[:200], y[:200]).fit(X, y)
    cold = clone(estimator).fit(X, y)
    assert warm.lower_bound_ == pytest.approx(cold.lower_bound_, abs=0.02)
    assert_allclose(warm.predict(X), cold.predict(X), atol=5e-3)
    assert warm.fit(X, y).n_iter_ <= 3


def test_a_model_of_the_first_format_takes_a_stream():
    saved = Path(__file__).parents[1] / "saving" / "models" / "format1" / "normal.pkl"
    model = pickle.loads(saved.read_bytes())["model"]
    rng, task = np.random.default_rng(0), model.tasks_[0]
    X, y = rng.normal(size=(300, model.n_features_in_)), rng.normal(5.0, 0.1, 300)
    assert_allclose(model.partial_fit(X, y, task=task).predict(X, task=task), 5.0, atol=0.5)


def test_a_stream_of_few_labels_has_the_standard_errors_of_the_exact_likelihood():
    rng, task = np.random.default_rng(1), np.repeat(np.arange(600), 6)
    X, weights = rng.normal(size=(len(task), 1)), rng.normal([-1, 1.5], [1.5, 1], (600, 2))[task]
    y = rng.logistic(weights[:, 0] + weights[:, 1] * X[:, 0]) > 0
    whole, stream = (LatentMTL(0, likelihood="logistic") for _ in range(2))
    for batch in np.array_split(np.arange(len(y)), 2):
        stream.partial_fit(X[batch], y[batch], task=task[batch])
    found, wanted = (m.summary().weights["std_error"] for m in (stream, whole.fit(X, y, task=task)))
    assert_allclose(found, wanted, rtol=0.08)
