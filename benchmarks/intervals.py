"""How often intervals hold the target, and whether probabilities are calibrated.

    python benchmarks/intervals.py simulated
    python benchmarks/intervals.py simulated --sharp
    python benchmarks/intervals.py simulated --tasks 8 --repeats 30
    python benchmarks/intervals.py simulated --likelihood poisson --repeats 3
    python benchmarks/intervals.py calibration --repeats 3
    python benchmarks/intervals.py real

docs/benchmarks/intervals.md has the method and the results.
"""

import argparse
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from latentmtl import LatentMTL
from latentmtl.datasets import fetch_computer_survey, fetch_school, make_tasks
from latentmtl.likelihoods import GaussianLikelihood
from latentmtl.priors import MultinomialPrior

SCENARIOS = {
    "normal": "subspace",
    "multinomial": "clusters",
    "own_covariances": "heteroscedastic_clusters",
    "gated": "gated",
    "laplace": "sparse",
    "dirichlet_process": "duplicates",
    "markov": "evolving",
}
OBJECTS = {
    "own_covariances": MultinomialPrior(shared_covariance=False),
    "gated": MultinomialPrior(gated=True),
}
LEVELS = np.array([0.5, 0.9, 0.99])
N_NEW, N_ROWS, N_SHOTS, N_TEST = 200, 10, 4, 20


def simulate(
    prior: str,
    likelihood: str,
    n_tasks: int,
    seed: int,
    n_components: int | str = "auto",
    sharp: bool = False,
) -> Iterator[tuple[LatentMTL, Any, Any]]:
    """Yield a model and its test rows for known, adapted and unseen tasks."""
    # A chain's new tasks lie in gaps and at the ends, so it has as many as it has known ones.
    total = n_tasks + (n_tasks if prior == "markov" else N_NEW)
    data = make_tasks(
        SCENARIOS[prior],
        n_tasks=total,
        n_samples=N_ROWS,
        n_test=N_TEST,
        n_components=3 if prior in ("multinomial", *OBJECTS) else 2,
        likelihood=likelihood,
        noise=0.2 if sharp else 1.0,
        task_noise=0.05 if sharp else None,
        random_state=seed,
    )
    is_known = np.random.default_rng(seed).permutation(total) < n_tasks
    train, test = is_known[data.task], is_known[data.test_task]
    shots = ~train & (np.arange(len(train)) % N_ROWS < (1 if sharp else N_SHOTS))
    model = LatentMTL(
        n_components,
        prior=OBJECTS.get(prior, prior),
        task_features=data.task_feature_names or None,
        likelihood=likelihood,
        task_column="task",
        unknown_task="prior",
        random_state=0,
    )
    model.fit(data.data[train], data.target[train])
    new = data.test_data[~test], data.test_target[~test]
    yield model, data.test_data[test], data.test_target[test]
    yield model.adapt(data.data[shots], data.target[shots]), *new
    yield model, *new


def covered(model: LatentMTL, X: Any, y: Any) -> np.ndarray:
    """Return the share of the targets inside the interval at each level."""
    lower, upper = np.split(model.predict_quantile(X, np.r_[1 - LEVELS, 1 + LEVELS] / 2).T, 2)
    return ((lower <= np.asarray(y)) & (np.asarray(y) <= upper)).mean(1)


def print_row(name: str, shares: list[list[np.ndarray]]) -> None:
    """Print each kind of task's percentages, then the largest standard error at each level."""
    error = np.std(shares, 0, ddof=1).max(0) / np.sqrt(len(shares))
    cells = (" / ".join(f"{100 * v:.1f}" for v in cell) for cell in [*np.mean(shares, 0), error])
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def simulated(options: argparse.Namespace) -> None:
    print("| Prior | Known | Adapted | Unseen | ± |\n|---|---|---|---|---|")
    for prior in options.priors:
        runs = (
            simulate(prior, options.likelihood, options.tasks, seed, sharp=options.sharp)
            for seed in range(options.repeats)
        )
        print_row(prior, [[covered(*case) for case in run] for run in runs])


def calibration_error(probability: np.ndarray, y: np.ndarray) -> float:
    """Return the mean gap between probability and frequency, over ten bins of equal width."""
    bins = np.minimum(10 * probability, 9).astype(int)
    return float(np.abs(np.bincount(bins, probability - y)).sum() / len(y))


def calibration(options: argparse.Namespace) -> None:
    print("Calibration error, and in brackets the slope of y on the predicted log-odds.")
    print("| Prior | Known | Adapted | Unseen |\n|---|---|---|---|")
    for prior in options.priors:
        runs = [
            [(model.predict_proba(X)[:, 1], y) for model, X, y in run]
            for run in (
                simulate(prior, "logistic", options.tasks, s) for s in range(options.repeats)
            )
        ]
        cells = []
        for kind in zip(*runs, strict=True):
            probability, y = np.hstack(kind)
            slope = LogisticRegression(C=1e9).fit(logit(probability)[:, None], y).coef_.item()
            cells.append(f"{calibration_error(probability, y):.3f} ({slope:.2f})")
        print(f"| {prior} | {' | '.join(cells)} |", flush=True)


def real_cases(data: Any, noise: str, n_rows: int | None, seed: int) -> list[np.ndarray]:
    """Hold out a quarter of the tasks. The others train on ``n_rows`` rows, or three quarters."""
    rng, X, y = np.random.default_rng(seed), data.data, data.target
    task = X[data.task_column].to_numpy()
    sizes = np.bincount(task)
    rank = np.empty(len(task), int)
    order = np.lexsort((rng.random(len(task)), task))
    rank[order] = np.arange(len(task)) - (sizes.cumsum() - sizes)[task[order]]
    is_new = (rng.permutation(len(sizes)) < len(sizes) // 4)[task]
    is_early = rank < (n_rows or 0.75 * sizes[task])
    model = LatentMTL(
        likelihood=GaussianLikelihood(noise), task_column=data.task_column, unknown_task="prior"
    )
    model.fit(X[~is_new & is_early], y[~is_new & is_early])
    shots, known, new = is_new & (rank < N_SHOTS), ~is_new & ~is_early, is_new & (rank >= N_SHOTS)
    return [
        covered(model, X[known], y[known]),
        covered(model.adapt(X[shots], y[shots]), X[new], y[new]),
        covered(model, X[new], y[new]),
    ]


def real(options: argparse.Namespace) -> None:
    print("| Data | Known | Adapted | Unseen | ± |\n|---|---|---|---|---|")
    for name, data, n_rows in (
        ("Computer survey", fetch_computer_survey(), 8),
        ("School", fetch_school(), None),
    ):
        for noise in ("shared", "task"):
            shares = [real_cases(data, noise, n_rows, seed) for seed in range(options.repeats)]
            print_row(f'{name}, `noise="{noise}"`', shares)


def main() -> None:
    experiments = {"simulated": simulated, "calibration": calibration, "real": real}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument("--priors", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--likelihood", choices=("gaussian", "poisson"), default="gaussian")
    parser.add_argument("--tasks", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--sharp", action="store_true", help="little noise, and adapt to one row")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", message=".*clusters are empty")
    with threadpool_limits(1):
        experiments[options.experiment](options)


if __name__ == "__main__":
    main()
