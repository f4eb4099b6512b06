"""How often intervals cover on a few labels or counts in each task, where many weights vary.

    python benchmarks/few_rows.py --repeats 60

docs/benchmarks/intervals.md has the method and the results.
"""

import argparse
import time

import numpy as np
import pandas as pd
from scipy.special import expit
from threadpoolctl import threadpool_limits

from latentmtl import LatentMTL

# The likelihood, tasks, rows in each, varying weights, mean intercept and spread of each weight.
DESIGNS = {
    "labels, 4": ("logistic", 200, 10, 4, -1.0, 1.0),
    "labels, 6": ("logistic", 150, 15, 6, -1.0, 0.8),
    "counts, 4": ("poisson", 150, 6, 4, -1.0, 0.5),
}


def one_table(design: tuple, way: str, rng: np.random.Generator) -> list[float]:
    """Return the share of the variance that is found, how often intervals cover, and the time."""
    likelihood, n_tasks, n_rows, size, level, spread = design
    mean, task = np.r_[level, spread * np.linspace(1, -0.5, size - 1)], np.arange(n_tasks)
    weights, task = rng.normal(mean, spread, (n_tasks, size)), task.repeat(n_rows)
    X = pd.DataFrame(rng.normal(size=(len(task), size - 1))).add_prefix("x")
    predictor = weights[task, 0] + (X.to_numpy() * weights[task, 1:]).sum(1)
    is_label = likelihood == "logistic"
    y = rng.binomial(1, expit(predictor)) if is_label else rng.poisson(np.exp(predictor))
    terms, started = " + ".join(X.columns), time.process_time()
    if way == "formula":
        model = LatentMTL.from_formula(f"y ~ {terms} + ({terms} | task)", likelihood=likelihood)
        model.fit(X.assign(y=y, task=task))
    elif way == "stream":
        model = LatentMTL(likelihood=likelihood, random_state=0)
        for batch in np.array_split(rng.permutation(len(y)), 4):
            model.partial_fit(X.iloc[batch], y[batch], task=task[batch])
    else:
        model = LatentMTL(likelihood=likelihood, random_state=0).fit(X, y, task=task)
    seconds, spreads = time.process_time() - started, model.variance_table(0.9)

    def covered(table: pd.DataFrame, truth: np.ndarray) -> int:
        return ((table["lower"] <= truth) & (truth <= table["upper"])).sum()

    return [  # A spread that was switched off has no interval, and counts as missed.
        (spreads["std"] ** 2).sum() / (size * spread**2),
        covered(model.population_table(0.9)[:size], mean) / size,
        covered(spreads, spread) / size,
        covered(model.coef_table(0.9), weights[model.tasks_].ravel()) / weights.size,
        seconds / 100,
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--repeats", type=int, default=60)
    arguments = parser.parse_args()
    print(f"{'':22} variance found; coverage of means, spreads and tasks' weights; seconds")
    with threadpool_limits(1):
        for name, design in DESIGNS.items():
            for way in ("default", "formula", "stream"):
                rng = np.random.default_rng(0)
                found = [one_table(design, way, rng) for _ in range(arguments.repeats)]
                *means, seconds = 100 * np.mean(found, 0)
                errors = 100 * np.std(found, 0, ddof=1) / np.sqrt(len(found))
                cells = (f"{m:.0f}% ± {e:.0f}" for m, e in zip(means, errors[:-1], strict=True))
                label = f"{name}, {way}"
                print(f"{label:22}", " | ".join(cells), f"| {seconds:.2f}", flush=True)
