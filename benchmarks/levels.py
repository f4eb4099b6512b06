"""A column of text as indicators and as a Group. Results: docs/benchmarks/messy.md."""

import time

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import log_loss, mean_squared_error

from latentmtl import LatentMTL
from latentmtl._data import encoding

N_TASKS, N_ROWS, N_SEEDS = 100, 60, 3


def simulate(n_levels: int, spread: float, likelihood: str, seed: int) -> tuple:
    """Return a table whose levels follow Zipf's law, and differ between tasks by ``spread``."""
    rng, task = np.random.default_rng(seed), np.tile(np.arange(N_TASKS), N_ROWS)
    shares = 1 / np.arange(1, n_levels + 1)
    level = rng.choice(n_levels, len(task), p=shares / shares.sum())
    weights = rng.normal(0, 0.7, n_levels) + rng.normal(0, spread, (N_TASKS, n_levels))
    a, b = rng.normal(size=(2, len(task)))
    linear = rng.normal(size=N_TASKS)[task] + rng.normal(0.5, 0.3, N_TASKS)[task] * a
    linear += weights[task, level]
    y = rng.normal(linear) if likelihood == "gaussian" else rng.binomial(1, expit(linear))
    return pd.DataFrame({"task": task, "a": a, "b": b, "level": pd.Categorical(level)}), y


def measure(X: pd.DataFrame, y: np.ndarray, likelihood: str, effects: str | None) -> list[float]:
    """Return the hold-out loss and the seconds of the fit."""
    train, start = np.arange(len(y)) < 0.7 * len(y), time.process_time()
    model = LatentMTL(task_column="task", likelihood=likelihood, effects=effects, random_state=0)
    model.fit(X[train], y[train])
    seconds = time.process_time() - start
    if likelihood == "gaussian":
        return [mean_squared_error(y[~train], model.predict(X[~train])), seconds]
    return [log_loss(y[~train], model.predict_proba(X[~train])), seconds]


if __name__ == "__main__":
    encoding.FEW_LEVELS = encoding._FEW_TOGETHER = encoding.MOST_INDICATORS
    print("Indicators over a Group: loss and time where levels are alike in all tasks, and differ")
    for likelihood in ("gaussian", "logistic"):
        for n_levels in (6, 12, 24, 48):
            ratios = []
            for spread in (0.0, 0.5):
                tables = [simulate(n_levels, spread, likelihood, seed) for seed in range(N_SEEDS)]
                indicators, group = (
                    np.sum([measure(*table, likelihood, effects) for table in tables], axis=0)
                    for effects in (None, "level")
                )
                ratios += list(indicators / group)
            print(f"{likelihood:10}{n_levels:4}", *(f"{each:7.3f}" for each in ratios), flush=True)
