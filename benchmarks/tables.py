"""Default settings on real tables, as they are read. Results: docs/benchmarks/messy.md."""

import argparse
import time
import warnings
from collections.abc import Callable
from importlib.util import find_spec

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, PoissonRegressor, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks._boosters import Predict, gpboost_linear
from benchmarks._tables import TABLES, Table, load, split
from latentmtl import LatentMTL

LIKELIHOODS = {"real": "gaussian", "binary": "logistic", "counts": "negative_binomial"}
POOLED = {
    "real": RidgeCV(np.logspace(-2, 4, 13)),
    "binary": LogisticRegression(),
    "counts": PoissonRegressor(alpha=1e-4, max_iter=1000),
}


def _mean(table: Table, model: LatentMTL) -> Predict:
    return (lambda X: model.predict_proba(X)[:, 1]) if table.kind == "binary" else model.predict


def ours(table: Table, X: pd.DataFrame, y: np.ndarray) -> Predict:
    """Name the task, any second grouping and the likelihood, and nothing else."""
    model = LatentMTL(
        task_column=table.task,
        effects=table.grouping,
        likelihood=LIKELIHOODS[table.kind],
        unknown_task="prior",
        random_state=0,
    )
    return _mean(table, model.fit(X, y))


def pooled(table: Table, X: pd.DataFrame, y: np.ndarray) -> Predict:
    """Fit one regularised GLM to all tasks, on dummies and medians."""
    ids = [table.task, table.grouping] if table.grouping else [table.task]
    training = pd.get_dummies(X.drop(columns=ids), dtype=float)
    model = make_pipeline(StandardScaler(), POOLED[table.kind])
    predict = _mean(table, model.fit(training.fillna(training.median()), y))

    def on_rows(rows: pd.DataFrame) -> np.ndarray:
        dummies = pd.get_dummies(rows.drop(columns=ids), dtype=float)
        filled = dummies.reindex(columns=training.columns, fill_value=0).fillna(training.median())
        return predict(filled)

    return on_rows


METHODS: dict[str, Callable] = {"ours": ours, "GPBoost": gpboost_linear, "pooled": pooled}
if find_spec("gpboost") is None:
    del METHODS["GPBoost"]


def compare(name: str, n_splits: int) -> None:
    table, (X, y) = TABLES[name], load(name)
    X = X.drop(columns="date", errors="ignore")  # It repeats the year and the month.
    losses, seconds, said = dict.fromkeys(METHODS, 0.0), dict.fromkeys(METHODS, 0.0), set()
    for seed in range(n_splits):
        train = split(X[table.task], seed)
        for method, fit in METHODS.items():
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                start = time.process_time()
                predict = fit(table, X[train], y[train])
                seconds[method] += (time.process_time() - start) / n_splits
                losses[method] += table.loss(y[~train], predict(X[~train])) / n_splits
            said |= {str(each.message)[:40] for each in caught if method == "ours"}
    cells = "".join(f"{losses[method]:11.5g}{seconds[method]:6.2f}" for method in METHODS)
    print(f"{name:14}{cells}  {'; '.join(sorted(said))}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--splits", type=int, default=3)
    arguments = parser.parse_args()
    print(" " * 14 + "".join(f"{method:>11}{'s':>6}" for method in METHODS))
    for name in arguments.only:
        compare(name, arguments.splits)
