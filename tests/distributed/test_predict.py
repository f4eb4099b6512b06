import copy
import pickle

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from sklearn.preprocessing import StandardScaler

from latentmtl import LatentMTL, UnseenTaskWarning
from tests.distributed.frames import FEATURES, cut, make_frame, model

ROUNDING = 1e-11  # Column b is near 2000, so terms of several thousand cancel in a prediction.


@pytest.fixture(scope="module")
def X():
    return make_frame(n_rows=60, seed=1)[FEATURES].set_axis(np.arange(60)[::-1] // 2)


@pytest.fixture(scope="module")
def regressor():
    frame = make_frame()
    return model(2, prior="multinomial", n_init=1, tol=1e-2).fit(frame[FEATURES], frame["y"])


@pytest.fixture(scope="module")
def classifier():
    frame = make_frame("logistic")
    labels = np.array(["no", "yes"])[frame["y"]]
    return model(likelihood="logistic", tol=1e-2).fit(frame[FEATURES], labels)


def check(lazy, expected, X, names):
    is_series = isinstance(names, str)
    assert isinstance(lazy, dd.Series if is_series else dd.DataFrame)
    found = lazy.compute()
    for each in (lazy, found):
        assert (each.name if is_series else list(each.columns)) == names
    assert np.all(lazy.dtypes == found.dtypes)
    assert found.index.equals(X.index)
    if expected.dtype.kind == "f":
        assert_allclose(found, expected, rtol=0, atol=ROUNDING)
    else:
        assert found.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("fitted", "method", "arguments", "names"),
    [
        ("regressor", "predict", (), "prediction"),
        ("regressor", "predict_quantile", (0.3,), "quantile"),
        ("regressor", "predict_quantile", ([0.1, 0.5],), [0.1, 0.5]),
        ("regressor", "predict_interval", (0.8,), ["lower", "upper"]),
        ("classifier", "predict", (), "prediction"),
        ("classifier", "decision_function", (), "log_odds"),
        ("classifier", "predict_proba", (), ["no", "yes"]),
    ],
)
def test_predictions_equal_those_in_memory(request, X, fitted, method, arguments, names):
    call = getattr(request.getfixturevalue(fitted), method)
    check(call(cut(X, 0, 1, 25, 25), *arguments), call(X, *arguments), X, names)


def test_standard_deviations(regressor, X):
    found, expected = (regressor.predict(each, return_std=True) for each in (cut(X, 25), X))
    check(found[0], expected[0], X, "prediction")
    check(found[1], expected[1], X, "std")


def test_nothing_is_read_until_asked_and_a_later_fit_changes_nothing(regressor, X):
    reads = []
    lazy = dd.from_map(lambda _: reads.append(1) or X, [0, 1], meta=X.iloc[:0])
    estimator, frame = copy.deepcopy(regressor), make_frame(seed=2)
    both = estimator.predict(lazy, return_std=True)
    expected = estimator.predict(X, return_std=True)
    estimator.fit(frame[FEATURES], frame["y"])
    assert not reads
    np.testing.assert_array_equal(dask.compute(*both), np.tile(expected, 2))
    assert len(reads) == 2


def test_predictions_can_be_assigned_to_a_parquet_frame(regressor, X, tmp_path):
    cut(X.reset_index(drop=True).assign(c=0.0, d=0.0, e=0.0), 10, 20, 30, 40).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path)
    # Dask's tuning can misalign any computed column that is assigned to a Parquet frame.
    with dask.config.set({"optimization.tune.active": False}):
        found = lazy.assign(p=regressor.predict(lazy[FEATURES]))[["a", "p"]].compute()
    assert_allclose(found, np.column_stack([X["a"], regressor.predict(X)]), rtol=0, atol=ROUNDING)


def test_ids_as_an_argument(X):
    frame, lazy = make_frame(), cut(X, 25)
    fitted = model(task_column=None).fit(frame[["a", "b"]], frame["y"], task=frame["task"])
    for given, local in ((lazy["task"], X["task"]), (3, 3)):
        expected = fitted.predict(X[["a", "b"]], task=local)
        check(fitted.predict(lazy[["a", "b"]], task=given), expected, X, "prediction")
    with pytest.raises(ValueError, match="fitted with task ids, but got none"):
        fitted.predict(lazy[["a", "b"]]).compute()


def test_any_model_fitted_in_memory_predicts_lazily(X):
    frame = make_frame()
    fitted = model(preprocessor=StandardScaler(), inference="point")
    fitted.fit(frame[FEATURES], frame["y"])
    check(fitted.predict(cut(X, 25)), fitted.predict(X), X, "prediction")
    with pytest.raises(ValueError, match="predict_interval needs a posterior"):
        fitted.predict_interval(cut(X, 25))


def test_unseen_tasks(regressor, X):
    X = X.assign(task=np.where(np.arange(60) < 3, 99, X["task"]))
    estimator = copy.deepcopy(regressor)
    expected = estimator.set_params(unknown_task="prior").predict(X)
    check(estimator.predict(cut(X, 25)), expected, X, "prediction")
    with pytest.warns(UnseenTaskWarning, match="3 of 25 rows") as caught:
        found = estimator.set_params(unknown_task="warn").predict(cut(X, 25)).compute()
    assert len(caught) == 1
    assert_allclose(found, expected, rtol=0, atol=ROUNDING)
    with pytest.raises(ValueError, match="not seen in fit, such as 99"):
        estimator.set_params(unknown_task="error").predict(cut(X, 25)).compute()


def test_a_model_fitted_on_dask_keeps_nothing_of_it(X):
    frame = make_frame()
    lazy = cut(frame, 300)
    found = model().fit(lazy[FEATURES], lazy["y"])
    assert b"dask" not in pickle.dumps(found)
    expected, more = model().fit(frame[FEATURES], frame["y"]), (X, X["a"])
    assert_allclose(found.adapt(*more).predict(X), expected.adapt(*more).predict(X), atol=1e-7)


def test_refusals_need_no_compute(regressor, classifier, X):
    lazy = cut(X, 25)
    with pytest.raises(NotFittedError):
        model().predict(lazy)
    with pytest.raises(ValueError, match=r"lacks columns that fit had: \['b'\]"):
        regressor.predict(lazy[["task", "a"]])
    with pytest.raises(ValueError, match="return_std=True does not apply to labels"):
        classifier.predict(lazy, return_std=True)
    with pytest.raises(TypeError, match="X must be a Dask DataFrame; got: Dask Array"):
        regressor.predict(lazy.to_dask_array())
    by_column = model(task_column=None).fit(X[["a"]], pd.DataFrame({"u": X["b"], "v": -X["b"]}))
    with pytest.raises(ValueError, match="fitted on a 2-D y"):
        by_column.predict(lazy[["a"]])


@pytest.mark.parametrize("write_index", [True, False])
def test_predictions_pair_with_other_columns_of_a_parquet_frame(tmp_path, write_index):
    rng, task = np.random.default_rng(0), np.arange(400) % 15
    rows = pd.DataFrame(rng.normal(size=(400, 3)), columns=["x", "note", "y"]).assign(task=task)
    rows["y"] += rows["x"] + rng.normal(size=15)[task]
    fit = LatentMTL(0, task_column="task").fit(rows[["task", "x"]], rows["y"])
    dd.from_pandas(rows, npartitions=4).to_parquet(tmp_path, write_index=write_index)
    changes = [
        lambda frame: frame,
        lambda frame: frame.drop(columns="y"),
        lambda frame: frame[["task", "x"]],
        lambda frame: frame.assign(x=frame["x"] + 1),
        lambda frame: frame.astype({"x": "float32"}),
    ]
    for change in changes:
        found, expected = (
            ((frame["y"] - fit.predict(change(frame))) ** 2).mean()
            for frame in (dd.read_parquet(tmp_path), rows)
        )
        assert found.compute() == pytest.approx(expected)
    found, expected = (
        frame.assign(mean=fit.predict(frame))[["y", "mean"]].sum()
        for frame in (dd.read_parquet(tmp_path), rows)
    )
    assert found.compute().tolist() == pytest.approx(expected.tolist())
