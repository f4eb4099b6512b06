"""Many series, beside statsforecast and Chronos-2. Results: docs/benchmarks/forecasting.md.

A peer that is installed is run. Otherwise, or with --recorded, its loss is read from
series_panels.json, which has those of statsforecast 2.1.1 and chronos-forecasting 3.0.0.
"""

import argparse
import functools
import json
import os
import resource
import time
import tracemalloc
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from latentmtl import LatentMTL
from latentmtl.effects import Drift, Season
from latentmtl.forecasting import forecast

PANELS = json.loads(Path(__file__).with_name("series_panels.json").read_text(encoding="utf-8"))
DECILES = np.arange(1, 10) / 10
CLASSICAL = {"ets": "AutoETS", "theta": "DynamicOptimizedTheta", "seasonal_naive": "SeasonalNaive"}


def load(name: str) -> pd.DataFrame:
    """Return a column for each series. The file has the columns series, date and y."""
    path = Path(os.environ["LATENTMTL_DATA"], "panels", f"{name}.csv.gz")
    return pd.read_csv(path, parse_dates=["date"]).pivot(index="date", columns="series", values="y")


def ours(past: pd.DataFrame, horizon: int, season: int) -> np.ndarray:
    """Return the deciles, (series, steps, 9), by one recipe that is not told the season."""
    rows = past.melt(ignore_index=False, value_name="y").reset_index()
    has_zeros = (rows["y"] == 0).mean() > 0.2
    target = {"likelihood": "negative_binomial"} if has_zeros else {"target_transform": "auto"}
    model = LatentMTL(
        task_column="series", effects=[Drift("date"), Season("date")], random_state=0, **target
    )
    found = forecast(model.fit(rows[["series", "date"]], rows["y"]), horizon, quantiles=DECILES)
    return (
        found.set_index("task")
        .loc[past.columns]
        .filter(like="q0")
        .to_numpy()
        .reshape(-1, horizon, 9)
    )


def classical(name: str, past: pd.DataFrame, horizon: int, season: int) -> np.ndarray:
    from statsforecast import models

    names = [*(f"lo-{w}" for w in (80, 60, 40, 20)), "mean", *(f"hi-{w}" for w in (20, 40, 60, 80))]
    method = getattr(models, CLASSICAL[name])(season_length=season)
    found = (method.forecast(y, horizon, level=[20, 40, 60, 80]) for y in past.to_numpy(float).T)
    return np.array([np.transpose([each[key] for key in names]) for each in found])


@functools.cache
def _chronos() -> Any:
    from chronos import Chronos2Pipeline

    return Chronos2Pipeline.from_pretrained("amazon/chronos-2")


def chronos2(past: pd.DataFrame, horizon: int, season: int) -> np.ndarray:
    settings = {
        "prediction_length": horizon,
        "quantile_levels": DECILES.tolist(),
        "cross_learning": True,
    }
    quantiles, _ = _chronos().predict_quantiles(past.to_numpy(np.float32).T[:, None], **settings)
    return np.array([each[0].numpy() for each in quantiles])


def score(method: Any, name: str, history: str) -> tuple[float, float]:
    """Return the scaled pinball loss and the coverage of 80% intervals, over two origins."""
    table, panel, results = load(name), PANELS[name], []
    season, horizon, longest = panel["season"], panel["horizon"], panel["long"]
    for origin in (longest, longest + horizon):
        deciles = np.maximum(method(table[origin - panel[history] : origin], horizon, season), 0)
        scale = table[origin - longest : origin].diff(season).abs().mean().to_numpy()
        errors = table[origin : origin + horizon].to_numpy().T[..., None] - deciles
        pinball = 2 * np.maximum(DECILES * errors, (DECILES - 1) * errors).mean((1, 2))
        covers = (errors[..., 0] >= 0) & (errors[..., -1] <= 0)
        results.append([np.mean(pinball[scale > 0] / scale[scale > 0]), covers.mean()])
    return tuple(np.mean(results, axis=0))


def accuracy(names: list[str], is_recorded: bool) -> None:
    peers: dict[str, Any] = {}
    if not is_recorded and find_spec("statsforecast"):
        peers |= {name: functools.partial(classical, name) for name in CLASSICAL}
    if not is_recorded and find_spec("chronos"):
        peers["chronos2"] = chronos2
    for history in ("long", "short"):
        rows = {}
        for name in names:
            losses = PANELS[name][f"{history} losses"]
            losses = losses | {peer: score(each, name, history)[0] for peer, each in peers.items()}
            loss, coverage = score(ours, name, history)
            best = min(losses[each] for each in CLASSICAL)
            rows[name] = [loss, loss / losses["chronos2"], loss / best, coverage]
        table = pd.DataFrame(rows, ["loss", "over Chronos-2", "over classical", "coverage"]).T
        print(f"\n{history} history\n{table.round(3)}")
        print("geometric means", np.exp(np.log(table.iloc[:, 1:3]).mean()).round(3).tolist())
        coverage = table["coverage"].drop("carparts", errors="ignore").mean()
        print(f"coverage, counts aside {coverage:.1%}", flush=True)


def seconds(function: Any, *arguments: Any) -> float:
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def speed() -> None:
    past = load("aus_retail")[:96]
    methods = {"ours": ours, "AutoETS": functools.partial(classical, "ets")}
    for method in methods.values():  # Imports and first calls are not timed.
        method(past.iloc[:, :2], 12, 12)
    taken = {name: seconds(method, past, 12, 12) for name, method in methods.items()}
    print(taken, f"ratio {taken['AutoETS'] / taken['ours']:.1f}")


def outlets(n_series: int, n_weeks: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Weekly log sales with four features, a season, and levels that wander."""
    rng, (outlet, week) = np.random.default_rng(0), np.indices((n_series, n_weeks)).reshape(2, -1)
    X = pd.DataFrame(rng.normal(size=(len(week), 4))).add_prefix("x")
    walks = 0.03 * rng.normal(size=(n_series + 1, n_weeks)).cumsum(1)
    y = (X.to_numpy() * rng.normal(0.1, 0.05, (n_series, 4))[outlet]).sum(1)
    y += rng.normal(4, 1, n_series)[outlet] + walks[outlet, week] + walks[-1, week]
    y += rng.normal(0.3, 0.1, n_series)[outlet] * np.sin(2 * np.pi * week / 52.18)
    y += rng.lognormal(-1.6, 0.3, n_series)[outlet] * rng.normal(size=len(week))
    return X.assign(outlet=outlet, date=np.datetime64("2020-01-06") + 7 * week), y


def fit_outlets(X: pd.DataFrame, y: np.ndarray) -> None:
    LatentMTL(task_column="outlet", effects=[Drift("date"), Season("date")], random_state=0).fit(
        X, y
    )


def heskes() -> None:
    taken = seconds(fit_outlets, *outlets(15_000, 156))
    print(f"{taken:.0f} s, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB")


def growth() -> None:
    first = None
    for shape in ((150, 156), (1500, 156), (150, 1560)):
        data = outlets(*shape)
        tracemalloc.start()
        cost = np.array([seconds(fit_outlets, *data), tracemalloc.get_traced_memory()[1] / 2**20])
        tracemalloc.stop()
        first = cost if first is None else first
        print(shape, "s and MiB", cost.round(1), "ratios", (cost / first).round(1), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["accuracy", "speed", "heskes", "growth"])
    parser.add_argument("--only", nargs="+", choices=list(PANELS), default=list(PANELS))
    parser.add_argument("--recorded", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.study == "accuracy":
        accuracy(arguments.only, arguments.recorded)
    else:
        {"speed": speed, "heskes": heskes, "growth": growth}[arguments.study]()
