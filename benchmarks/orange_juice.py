"""Forecasts of log sales for 913 store-brand series of orange juice.

    python benchmarks/orange_juice.py linear
    python benchmarks/orange_juice.py bottleneck --inputs 4
    python benchmarks/orange_juice.py bottleneck --inputs 15

Training is on weeks 95 to 120 and testing from week 125. Baselines are tuned on the last six
training weeks; latentmtl runs at its defaults. docs/benchmarks/orange-juice.md has the results.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from latentmtl import BottleneckMTL, LatentMTL
from latentmtl.datasets import fetch_orange_juice
from latentmtl.likelihoods import GaussianLikelihood

FEATURES = ["log_price", "log_price_others", "deal", "feat"]
PRICES = [f"price{brand}" for brand in range(1, 12)]
FIRST_WEEK, LAST_WEEK, FIRST_TEST_WEEK, TUNING_WEEKS = 95, 120, 125, 6

Baseline = Callable[[pd.DataFrame, pd.DataFrame, list[str]], np.ndarray]


def rmse(rows: pd.DataFrame, predicted: np.ndarray) -> float:
    """Return the root mean squared error in log sales."""
    return float(np.sqrt(np.mean((rows["logmove"].to_numpy() - predicted) ** 2)))


def tuning_split(train: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Set the last training weeks aside."""
    is_late = train["week"] > LAST_WEEK - TUNING_WEEKS
    return train[~is_late], train[is_late]


def ridge(
    train: pd.DataFrame, test: pd.DataFrame, features: list[str], by: str | None, penalty: float
) -> np.ndarray:
    """Fit a regression on standardised inputs to each group, or one to all rows."""
    X, X_test = ((rows[features] / train[features].std()).to_numpy() for rows in (train, test))
    y = train["logmove"].to_numpy()
    groups, asked = (rows[by].to_numpy() if by else np.zeros(len(rows)) for rows in (train, test))
    result = np.full(len(test), y.mean())
    for group in np.unique(groups):
        own, origin = groups == group, X[groups == group].mean(0)
        centred = X[own] - origin
        gram = centred.T @ centred + penalty * np.eye(len(features))
        slopes = np.linalg.solve(gram, centred.T @ y[own])
        result[asked == group] = y[own].mean() + (X_test[asked == group] - origin) @ slopes
    return result


def boosting(
    train: pd.DataFrame, test: pd.DataFrame, features: list[str], leaves: int, count: int
) -> np.ndarray:
    """Boost trees, with the store and the brand as categories."""
    columns = [*features, "store", "brand"]
    model = HistGradientBoostingRegressor(
        max_leaf_nodes=leaves,
        max_iter=count,
        categorical_features=["store", "brand"],
        early_stopping=False,
    )
    return model.fit(train[columns], train["logmove"]).predict(test[columns])


def baselines(train: pd.DataFrame, test: pd.DataFrame, features: list[str]) -> None:
    """Print each baseline's test error, at the settings that forecast the tuning weeks best."""
    candidates: dict[str, list[Baseline]] = {
        "pooled least squares": [partial(ridge, by=None, penalty=1e-8)],
        "separate least squares": [partial(ridge, by="series", penalty=1e-8)],
        "separate ridge": [partial(ridge, by="series", penalty=p) for p in np.logspace(-2, 2, 9)],
        "gradient boosting with ids": [
            partial(boosting, leaves=leaves, count=count)
            for leaves in (4, 8, 31)
            for count in (50, 150, 450)
        ],
    }
    early, late = tuning_split(train)
    for name, methods in candidates.items():
        best = min(methods, key=lambda method: rmse(late, method(early, late, features)))
        print(f"{name:40}{rmse(test, best(train, test, features)):7.3f}", flush=True)


def models(study: str) -> dict[str, LatentMTL | BottleneckMTL]:
    """Return the estimators of a study by name."""
    common = {"task_column": "series", "random_state": 0}
    result = {"LatentMTL()": LatentMTL(**common), "LatentMTL(0)": LatentMTL(0, **common)}
    if study == "linear":
        by_task = GaussianLikelihood(noise="task")
        return result | {"LatentMTL(), noise per task": LatentMTL(likelihood=by_task, **common)}
    return result | {
        f"BottleneckMTL({size}, prior={prior!r})": BottleneckMTL(size, prior=prior, **common)
        for size in (1, 2, 3, 4)
        for prior in ("normal", None)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", choices=["linear", "bottleneck"])
    parser.add_argument(
        "--inputs", type=int, choices=[4, 15], default=4, help="15 adds every brand's log price"
    )
    arguments = parser.parse_args()
    frame = fetch_orange_juice().frame
    frame[PRICES] = np.log(frame[PRICES])
    features = (FEATURES + PRICES)[: arguments.inputs]
    train = frame[frame["week"].between(FIRST_WEEK, LAST_WEEK)]
    test = frame[frame["week"] >= FIRST_TEST_WEEK]
    columns = ["series", *features]
    print(f"{len(train):,} rows to train and {len(test):,} to test")
    print(f"{'':40}{'RMSE':>7}  90% coverage: all, quietest and noisiest fifth; CPU s; tuning RMSE")
    with threadpool_limits(1):
        baselines(train, test, features)
        fifths = _noise_fifths(train, test, features)
        early, late = tuning_split(train)
        for name, model in models(arguments.study).items():
            tuning = rmse(late, model.fit(early[columns], early["logmove"]).predict(late[columns]))
            start = time.process_time()
            model.fit(train[columns], train["logmove"])
            seconds = time.process_time() - start
            covered = test["logmove"].between(*model.predict_interval(test[columns]).T)
            shares = (covered.mean(), covered[fifths == 0].mean(), covered[fifths == 4].mean())
            print(
                f"{name:40}{rmse(test, model.predict(test[columns])):7.3f}"
                + "".join(f"{share:14.1%}" for share in shares)
                + f"{seconds:13.1f}{tuning:13.3f}",
                flush=True,
            )


def _noise_fifths(train: pd.DataFrame, test: pd.DataFrame, features: list[str]) -> pd.Series:
    """Rank each test row's series by the residuals of its own least-squares fit in training."""
    residuals = train["logmove"] - ridge(train, train, features, "series", 1e-8)
    return test["series"].map(pd.qcut(residuals.groupby(train["series"]).std(), 5, labels=False))


if __name__ == "__main__":
    main()
