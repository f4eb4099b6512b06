"""Heskes' network and its priors on real sales, and why more units gain nothing there.

    python benchmarks/heskes.py priors
    python benchmarks/heskes.py diagnosis

Both use the orange juice of every third store. docs/benchmarks/orange-juice.md has the results.
"""

import argparse
from typing import Any

import numpy as np
import pandas as pd
from orange_juice import FEATURES, FIRST_TEST_WEEK, FIRST_WEEK, LAST_WEEK, rmse
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from latentmtl import BottleneckMTL, LatentMTL
from latentmtl.datasets import fetch_orange_juice
from latentmtl.priors import MultinomialPrior

COLUMNS = ["series", *FEATURES]
COMMON = {"task_column": "series", "unknown_task": "prior", "random_state": 0}


def load() -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """Return every third store's rows, the other stores', and the names of the descriptors."""
    data = fetch_orange_juice()
    frame = data.frame.merge(data.task_features)
    brands = pd.get_dummies(frame["brand"], prefix="brand", drop_first=True, dtype=float)
    frame = frame.join(brands)
    is_chosen = frame["store"].isin(np.unique(frame["store"])[::3])
    return frame[is_chosen], frame[~is_chosen], [*data.task_feature_names, *brands]


def past_and_future(frame: pd.DataFrame, first: int = FIRST_WEEK) -> list[pd.DataFrame]:
    """Return the training weeks and the test weeks."""
    return [frame[frame["week"].between(first, LAST_WEEK)], frame[frame["week"] >= FIRST_TEST_WEEK]]


def print_row(name: str, cells: list[Any]) -> None:
    print(f"| {name} | {' | '.join(map(str, cells))} |", flush=True)


def priors() -> None:
    """Compare the plain network and the three priors, on known series and on other stores'."""
    frame, others, descriptors = load()
    (train, test), unseen = past_and_future(frame), past_and_future(others)[1]
    settings = {
        "None: the plain network": {"prior": None},
        "One Gaussian": {},
        "One Gaussian, whose mean the descriptors move": {"task_features": descriptors},
        "Clusters": {"prior": MultinomialPrior(shared_covariance=False)},
        "Gated clusters": {
            "prior": MultinomialPrior(shared_covariance=False, gated=True),
            "task_features": descriptors,
        },
    }
    print_row("Prior", ["1 unit", "2 units", "3 units", "New stores, 1 unit", "Clusters"])
    for name, setting in settings.items():
        columns = COLUMNS + setting.get("task_features", [])
        models = [
            BottleneckMTL(size, **setting, **COMMON).fit(train[columns], train["logmove"])
            for size in (1, 2, 3)
        ]
        errors = [rmse(test, model.predict(test[columns])) for model in models]
        errors.append(rmse(unseen, models[0].predict(unseen[columns])))
        sizes = ", ".join(str(model.n_components_) for model in models)
        print_row(name, [*(f"{error:.3f}" for error in errors), sizes])


def forecast(model: Any, train: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
    return model.fit(train[COLUMNS], train["logmove"]).predict(test[COLUMNS])


def boosted_residuals(train: pd.DataFrame, test: pd.DataFrame, by_weeks: bool) -> np.ndarray:
    """Add trees to the linear model, tuned on a quarter of the training weeks or rows."""

    def stages(known: pd.DataFrame, asked: pd.DataFrame, leaves: int) -> list[np.ndarray]:
        linear = LatentMTL(0, **COMMON).fit(known[COLUMNS], known["logmove"])
        residuals, inputs = known["logmove"] - linear.predict(known[COLUMNS]), [*FEATURES, "brand"]
        trees = HistGradientBoostingRegressor(
            max_leaf_nodes=leaves,
            max_iter=200,
            categorical_features=["brand"],
            early_stopping=False,
        )
        start = linear.predict(asked[COLUMNS])
        added = trees.fit(known[inputs], residuals).staged_predict(asked[inputs])
        return [start, *(start + each for each in added)]

    is_held = train["week"] % 4 == 0 if by_weeks else np.arange(len(train)) % 4 == 0
    _, leaves, count = min(
        (rmse(train[is_held], predicted), leaves, count)
        for leaves in (4, 31)
        for count, predicted in enumerate(stages(train[~is_held], train[is_held], leaves))
    )
    return stages(train, test, leaves)[count]


def with_threshold(frame: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Add to log sales about 1, by series, in weeks when the brand undercuts the others' mean."""
    series = pd.factorize(frame["series"])[0]
    jump = rng.uniform(0.5, 1.5, series.max() + 1)[series]
    is_cheap = frame["log_price"] < frame["log_price_others"]
    return frame.assign(logmove=frame["logmove"] + jump * is_cheap)


def diagnosis() -> None:
    """Tell a fault of the fit from a lack in the data, by changing one thing at a time."""
    frame, rng = load()[0], np.random.default_rng(0)
    train, test = past_and_future(frame)
    both = pd.concat([train, test])
    is_train = rng.permutation(len(both)) < len(train)
    splits = {
        "Forecast": [train, test],
        "81 weeks": past_and_future(frame, first=0),
        "Same weeks": [both[is_train], both[~is_train]],
        "Planted": past_and_future(with_threshold(frame, rng)),
    }
    networks = {f"`BottleneckMTL({size})`": BottleneckMTL(size, **COMMON) for size in (1, 2, 3)}
    print_row("Model", list(splits))
    for name, model in ({"`LatentMTL(0)`": LatentMTL(0, **COMMON)} | networks).items():
        errors = (rmse(pair[1], forecast(model, *pair)) for pair in splits.values())
        print_row(name, [f"{error:.3f}" for error in errors])
    errors = (
        rmse(b, boosted_residuals(a, b, name != "Same weeks")) for name, (a, b) in splits.items()
    )
    print_row("`LatentMTL(0)` and boosting on its residuals", [f"{error:.3f}" for error in errors])

    for n_init in (3, 12):
        model = BottleneckMTL(3, n_init=n_init, **COMMON)
        error = rmse(test, forecast(model, train, test))
        print(
            f"3 units, {n_init} starts: objective {model.lower_bounds_[-1]:.1f}, RMSE {error:.3f}"
        )
    residuals = train["logmove"] - forecast(LatentMTL(0, **COMMON), train, train)
    groups = residuals.groupby([train["brand"], train["week"]])
    common = 1 - groups.var().mean() / residuals.var()
    print(f"Residual variance common to a brand's week: {common:.0%}")


def main() -> None:
    studies = {"priors": priors, "diagnosis": diagnosis}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", choices=studies)
    with threadpool_limits(1):
        studies[parser.parse_args().study]()


if __name__ == "__main__":
    main()
