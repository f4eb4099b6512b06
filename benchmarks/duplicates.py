"""Whether the Dirichlet process finds separated originals of unequal popularity.

    python benchmarks/duplicates.py

docs/benchmarks/duplicates.md has the method and the results.
"""

import argparse
import time

import numpy as np
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

from latentmtl import LatentMTL

GAP, NOISE, TASKS_FOR_EACH = 1.5, 0.3, 5
DESIGNS = {  # Features, dimensions that the originals span, rows of a task, sd of a copy's weights.
    "Exact copies in a plane": (2, 2, 50, 0.0),
    "Near copies in 5 dimensions": (5, 5, 20, 0.1),
    "Near copies in 3 dimensions of 8": (8, 3, 12, 0.05),
}


def simulate(
    n_originals: int, n_features: int, rank: int, n_rows: int, copy_noise: float, seed: int
) -> tuple[np.ndarray, ...]:
    """Return X, y, each row's task and each task's original."""
    rng, points = np.random.default_rng(seed), []
    while len(points) < n_originals:
        point = rng.normal(0, 0.45 * GAP * n_originals ** (1 / rank), rank)
        if all(np.linalg.norm(point - other) > GAP for other in points):
            points.append(point)
    originals = np.array(points) @ np.linalg.qr(rng.normal(size=(n_features,) * 2))[0][:rank]
    popularity = 1 / np.arange(1, n_originals + 1)
    n_copies = (TASKS_FOR_EACH - 1) * n_originals
    copies = rng.choice(n_originals, n_copies, p=popularity / popularity.sum())
    labels = np.r_[np.arange(n_originals), copies]
    weights = rng.normal(originals[labels], copy_noise)
    task = np.repeat(np.arange(len(labels)), n_rows)
    X = rng.normal(size=(len(task), n_features))
    return X, rng.normal((X * weights[task]).sum(1), NOISE), task, labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--originals", type=int, nargs="+", default=[5, 15, 40])
    parser.add_argument("--repeats", type=int, default=10)
    options = parser.parse_args()
    print("Seeds with an adjusted Rand index of 0.98 or more, the least index, and CPU s of a fit.")
    for name, design in DESIGNS.items():
        cells = []
        for n_originals in options.originals:
            indices, start = [], time.process_time()
            for seed in range(options.repeats):
                X, y, task, labels = simulate(n_originals, *design, seed)
                model = LatentMTL(prior="dirichlet_process", random_state=seed).fit(X, y, task=task)
                indices.append(adjusted_rand_score(labels, model.task_labels_))
            seconds = (time.process_time() - start) / options.repeats
            cells.append(f"{sum(i >= 0.98 for i in indices)} ({min(indices):.2f}; {seconds:.1f} s)")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
