"""One recipe on real tables, against tuned boosters. Results: docs/benchmarks/boosting.md."""

import argparse
import json
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks._boosters import PEERS, Predict
from benchmarks._tables import TABLES, Table, load, split
from latentmtl import LatentMTL
from latentmtl.effects import Boosted, Drift

LIKELIHOODS = {"real": "gaussian", "binary": "logistic", "counts": "negative_binomial"}


def ours(table: Table, X: pd.DataFrame, y: np.ndarray, boosts: bool = True) -> Predict:
    effects = [table.grouping, table.time and Drift(table.time), boosts and Boosted()]
    model = LatentMTL(
        task_column=table.task,
        effects=[each for each in effects if each],
        likelihood=LIKELIHOODS[table.kind],
        unknown_task="prior",
        random_state=0,
    ).fit(X, y)
    return (
        (lambda rows: model.predict_proba(rows)[:, 1]) if table.kind == "binary" else model.predict
    )


def compare(name: str, n_splits: int, known: dict[str, list[float]]) -> float:
    """Print a table's row, and return our loss over the best peer's."""
    (X, y), table, found = load(name), TABLES[name], {}
    for method, fit in ({"ours": ours} | PEERS).items():
        for seed in range(n_splits):
            key, train = f"{name}/{seed}/{method}", split(X[table.task], seed)
            if key not in known or method == "ours":
                start = time.process_time()
                predict = fit(table, X[train], y[train])
                elapsed = time.process_time() - start
                known[key] = [table.loss(y[~train], predict(X[~train])), elapsed]
        found[method] = np.mean([known[f"{name}/{seed}/{method}"] for seed in range(n_splits)], 0)
    best = min(PEERS, key=lambda method: found[method][0])
    tuning = sum(found[method][1] for method in PEERS if method.split()[0] == best.split()[0])
    ratio = found["ours"][0] / found[best][0]
    losses = "".join(f"{loss:16.5g}" for loss, _ in found.values())
    print(f"{name:14}{losses}{ratio:8.3f}{found['ours'][1]:8.1f}{tuning:8.1f}", flush=True)
    return ratio


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--cache", type=Path, help="a JSON file that keeps the peers' results")
    arguments = parser.parse_args()
    cache = arguments.cache
    results = json.loads(cache.read_text()) if cache and cache.exists() else {}
    warnings.simplefilter("ignore", UserWarning)
    titles = "".join(f"{method:>16}" for method in ("ours", *PEERS))
    print(f"{'':14}{titles}{'ratio':>8}{'our s':>8}{'peer s':>8}")
    ratios = [compare(name, arguments.splits, results) for name in arguments.only]
    print(f"Geometric mean of the ratios: {np.exp(np.mean(np.log(ratios))):.3f}")
    if cache:
        cache.write_text(json.dumps(results))
