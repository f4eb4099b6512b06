"""The cost of adapting to one new task of 8 rows, as a share of the cost of the fit.

    python benchmarks/transfer.py

docs/benchmarks/growth.md has the results.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from latentmtl import LatentMTL
from latentmtl.datasets import make_tasks

SETTINGS = {
    "Defaults": {},
    "`n_components=3`": {"n_components": 3},
    "`n_components=0`": {"n_components": 0},
    '3, `prior="multinomial"`': {"n_components": 3, "prior": "multinomial"},
    '3, `prior="laplace"`': {"n_components": 3, "prior": "laplace"},
    '3, `prior="dirichlet_process"`': {"n_components": 3, "prior": "dirichlet_process"},
    '3, `prior="markov"`': {"n_components": 3, "prior": "markov"},
}


def seconds(call: Callable[[], object], repeats: int) -> float:
    """Return the median processor time."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return float(np.median(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tasks", type=int, default=2000)
    n_tasks = parser.parse_args().tasks
    sizes = [30] * n_tasks + [8]
    X, y = make_tasks(
        n_tasks=n_tasks + 1, n_samples=sizes, n_features=10, return_X_y=True, random_state=0
    )
    # These tasks are not duplicates; only the time matters here.
    warnings.filterwarnings("ignore", message=".*truncation binds")
    print("| Model | Time of adapt over time of fit |\n|---|---|")
    with threadpool_limits(1):
        for name, settings in SETTINGS.items():
            model = LatentMTL(task_column="task", random_state=0, **settings)
            fit = seconds(partial(model.fit, X[:-8], y[:-8]), 3)
            adapt = seconds(partial(model.adapt, X[-8:], y[-8:]), 21)
            print(f"| {name} | {adapt / fit:.3f} |", flush=True)


if __name__ == "__main__":
    main()
