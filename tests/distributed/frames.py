"""Small data sets, and ways to cut them into partitions and compare fits."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from latentmtl import LatentMTL

FEATURES = ["task", "a", "b"]


def make_frame(likelihood="gaussian", n_tasks=24, n_rows=720, seed=0):
    """Shuffled rows of tasks in two groups, with a task feature, an offset and weights."""
    rng = np.random.default_rng(seed)
    task = rng.permutation(np.arange(n_rows) % n_tasks)
    size = rng.normal(size=n_tasks)
    weights = np.outer(np.arange(n_tasks) % 2 - 0.5, [1.0, 1.5, -1.5])
    weights += 0.3 * rng.normal(size=(n_tasks, 3)) + 0.3 * size[:, None]
    X, offset = rng.normal(size=(n_rows, 2)), 0.2 * rng.normal(size=n_rows)
    eta = weights[task, 0] + (X * weights[task, 1:]).sum(1) + offset
    y = {
        "gaussian": lambda: eta + 0.5 * rng.normal(size=n_rows),
        "logistic": lambda: (rng.logistic(size=n_rows) < 2 * eta).astype(int),
        "poisson": lambda: rng.poisson(np.exp(0.4 * eta)),
    }[likelihood]()
    columns = {"task": task, "a": X[:, 0], "b": 2000 + X[:, 1], "size": size[task]}
    return pd.DataFrame(columns | {"offset": offset, "w": rng.integers(0, 3, n_rows), "y": y})


def with_effects(likelihood="gaussian", n_rows=720):
    """Such rows, in which a clerk, a curve in a, and the day move y too."""
    frame, rng = make_frame(n_rows=n_rows), np.random.default_rng(1)
    clerk, day = rng.integers(0, 6, n_rows), rng.integers(0, 30, n_rows)
    y = frame["y"] + 0.3 * clerk + np.sin(2 * frame["a"]) + np.sin(day / 4 + frame["task"])
    return frame.assign(
        clerk=np.array(list("abcdef"))[clerk],
        day=pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"),
        y=y if likelihood == "gaussian" else rng.poisson(np.exp(0.3 * y)),
    )


def assert_same_effects(found, expected, frame):
    """Compare weights, their errors and predictions, which hold the effects and their errors."""
    for name in ("coef_", "coef_std_", "lower_bound_"):
        assert_allclose(getattr(found, name), getattr(expected, name), atol=1e-4, err_msg=name)
    both = (each.predict(frame, return_std=True) for each in (found, expected))
    assert_allclose(*both, atol=1e-4)


def cut(frame, *edges):
    """Make a Dask DataFrame whose partitions end at these rows."""
    pairs = list(zip((0, *edges), (*edges, len(frame)), strict=True))
    return join([frame.iloc[start:stop] for start, stop in pairs])


def join(pieces):
    return dd.from_map(lambda piece: piece, pieces, meta=pieces[0].iloc[:0], enforce_metadata=False)


def model(n_components=0, **settings):
    return LatentMTL(n_components, **{"task_column": "task", "random_state": 0} | settings)


def fit_both(estimator, frame, lazy, columns=FEATURES, weight=None):
    """Return the fit on the Dask frame and the one in memory."""
    return [
        clone(estimator).fit(each[columns], each["y"], weight and each[weight])
        for each in (lazy, frame)
    ]


def assert_same_fit(found, expected):
    """Compare every fitted attribute that is an array or a number."""
    assert vars(found).keys() == vars(expected).keys()
    for name, value in vars(expected).items():
        if not name.endswith("_") or not isinstance(value, np.ndarray | float | int | str):
            continue
        if np.asarray(value).dtype.kind == "f":
            scale = np.abs(value).max(initial=0.0)
            assert_allclose(getattr(found, name), value, rtol=0, atol=1e-7 * scale, err_msg=name)
        else:
            assert_array_equal(getattr(found, name), value, err_msg=name, strict=True)
