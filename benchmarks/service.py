"""A model in service: one prediction, one more row, a stream, its file, and fits of real tables.

Run it as ``python -m benchmarks.service``. Times are processor time on one thread.
"""

import argparse
import pickle
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.metrics import log_loss, mean_poisson_deviance, mean_squared_error
from threadpoolctl import threadpool_limits

from benchmarks._tables import TABLES, load, split
from latentmtl import LatentMTL
from latentmtl.datasets import make_tasks


def least_times(functions: list[Callable[[], Any]], n_rounds: int, n_calls: int = 1) -> np.ndarray:
    """Time functions by turns, so that a busy machine slows all alike."""
    times = np.empty((n_rounds, len(functions)))
    for place in np.ndindex(times.shape):
        start = time.process_time()
        for _ in range(n_calls):
            functions[place[1]]()
        times[place] = (time.process_time() - start) / n_calls
    return times.min(0)


def early_stopped(X: Any, y: np.ndarray, inner: np.ndarray, objective: str = "l2") -> Any:
    """Fit LightGBM with its defaults, until 20 trees in a row gain nothing on the other rows."""
    import lightgbm as lgb

    training = lgb.Dataset(X[inner], y[inner])
    return lgb.train(
        {"objective": objective, "verbose": -1, "num_threads": 1},
        training,
        2000,
        [training.create_valid(X[~inner], y[~inner])],
        callbacks=[lgb.early_stopping(20, verbose=False)],
    )


def as_categories(X: pd.DataFrame, ids: list[Any]) -> pd.DataFrame:
    text = [c for c in X if c in ids or not pd.api.types.is_numeric_dtype(X[c])]
    return X.astype(dict.fromkeys(text, "category"))


def one_row() -> None:
    data = make_tasks(n_tasks=1000, n_samples=20, n_features=10, random_state=0)
    y, task = np.asarray(data.target), data.data["task"].to_numpy()
    inner, array = np.arange(len(y)) % 5 > 0, data.data.drop(columns="task").to_numpy()
    frame = data.data.assign(kind=np.array(["new", "used", "rented"])[np.arange(len(y)) % 3])
    coded, with_ids = as_categories(frame, ["task"]), np.column_stack([task, array])
    by_name, by_place = (
        LatentMTL(task_column="task").fit(frame, y),
        LatentMTL().fit(array, y, task=task),
    )
    for name, ours, X in [
        ("a frame with text", partial(by_name.predict, frame[:1]), coded),
        ("an array", partial(by_place.predict, array[:1], task=task[:1]), with_ids),
    ]:
        theirs = partial(early_stopped(X, y, inner).predict, X[:1], num_threads=1)
        own, other = 1e6 * least_times([ours, theirs], 15, 30)
        print(f"one row of {name}: {own:.0f} us, {own / other:.2f}x LightGBM's {other:.0f} us")


def partial_fit() -> None:
    for n_tasks in (1000, 100_000):
        X, y, task = make_tasks(
            n_tasks=n_tasks,
            n_samples=10,
            n_features=10,
            as_frame=False,
            return_X_y=True,
            random_state=0,
        )
        model = LatentMTL(0, tol=1.0).fit(X, y, task=task)
        rows, costs = np.random.default_rng(0).integers(len(y), size=(2, 450, 1)), []
        for some, shift in zip(rows, (0, n_tasks), strict=True):
            start = time.process_time()
            for row in some:
                model.partial_fit(X[row], y[row], task=task[row] + shift)
            costs.append(1e3 * (time.process_time() - start) / len(some))
        print(
            f"partial_fit, {n_tasks:,} tasks: {costs[0]:.2f} ms a row, {costs[1]:.2f} of a new task"
        )


def stream() -> None:
    losses = {
        "gaussian": mean_squared_error,
        "logistic": log_loss,
        "poisson": mean_poisson_deviance,
    }
    cases = {}
    for likelihood in losses:
        data = make_tasks(
            n_tasks=200, n_samples=60, n_features=5, likelihood=likelihood, random_state=0
        )
        cases[f"simulated {likelihood}"] = data.data, np.asarray(data.target), "task", likelihood
    for name, likelihood in (("Hsb82", "gaussian"), ("Contraception", "logistic")):
        cases[name] = *load(name), TABLES[name].task, likelihood
    for name, (X, y, task, likelihood) in cases.items():
        is_seen = split(X[task], 0)
        model = LatentMTL(task_column=task, likelihood=likelihood, unknown_task="prior")
        for rows in np.array_split(
            np.random.default_rng(0).permutation(np.flatnonzero(is_seen)), 20
        ):
            model.partial_fit(X.iloc[rows], y[rows])
        method = "predict_proba" if likelihood == "logistic" else "predict"
        streamed, refitted = (
            losses[likelihood](y[~is_seen], getattr(each, method)(X[~is_seen]))
            for each in (model, clone(model).fit(X[is_seen], y[is_seen]))
        )
        print(f"{name}, 20 batches: {streamed / refitted - 1:+.2%} on a refit's hold-out loss")


def size() -> None:
    data = make_tasks(n_tasks=10_000, n_samples=10, n_features=10, random_state=0)
    for n_components in (0, 3, 5):
        model = LatentMTL(n_components, task_column="task", tol=10.0).fit(data.data, data.target)
        ratio = len(pickle.dumps(model)) / (model.coef_.nbytes + model.intercept_.nbytes)
        print(f"saved with {n_components} components: {ratio:.1f}x the weights")


def tables() -> None:
    for name in list(TABLES)[:8]:
        table, (X, y) = TABLES[name], load(name)
        is_seen = split(X[table.task], 0)
        X, y = X[is_seen], y[is_seen]
        likelihood, objective = {
            "real": ("gaussian", "l2"),
            "binary": ("logistic", "binary"),
            "counts": ("poisson", "poisson"),
        }[table.kind]
        ours = partial(LatentMTL(task_column=table.task, likelihood=likelihood).fit, X, y)
        coded, inner = as_categories(X, [table.task, table.grouping]), split(X[table.task], 1, 0.8)
        own, other = least_times([ours, partial(early_stopped, coded, y, inner, objective)], 2)
        print(f"{name:14}{own:6.2f} s, {own / other:5.1f}x LightGBM's {other:.3f} s", flush=True)


if __name__ == "__main__":
    STUDIES = {study.__name__: study for study in (one_row, partial_fit, stream, size, tables)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=list(STUDIES), choices=STUDIES)
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        for name in parser.parse_args().only:
            STUDIES[name]()
