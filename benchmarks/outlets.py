"""The bottleneck network, noise per task and counts, on simulated outlets.

    python benchmarks/outlets.py accuracy
    python benchmarks/outlets.py noise
    python benchmarks/outlets.py scale

Everything runs on one thread. docs/benchmarks/bottleneck.md has the method and the results.
"""

import argparse
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression
from threadpoolctl import threadpool_limits

from latentmtl import BottleneckMTL, LatentMTL
from latentmtl.likelihoods import GaussianLikelihood

N_INPUTS, NOISE = 20, 0.5
PENALTIES = np.logspace(-3, 4, 29)


@dataclass(frozen=True)
class Sample:
    X: np.ndarray
    y: np.ndarray
    task: np.ndarray


def outlets(n_outlets: int, sizes: tuple[int, ...], seed: int) -> list[Sample]:
    """Draw samples, of each size per outlet, from one network with two hidden units."""
    rng = np.random.default_rng(seed)
    layer = rng.normal(size=(N_INPUTS, 2))
    layer *= 1.5 / np.linalg.norm(layer, axis=0)
    bias = rng.normal(0, 0.5, 2)
    weights = rng.normal([0, 1, 0.5], 0.5, (n_outlets, 3))
    result = []
    for size in sizes:
        task = np.repeat(np.arange(n_outlets), size)
        X = rng.normal(size=(len(task), N_INPUTS))
        mean = weights[task, 0] + (np.tanh(X @ layer + bias) * weights[task, 1:]).sum(1)
        result.append(Sample(X, rng.normal(mean, NOISE), task))
    return result


def separate_ridge(train: Sample, test: Sample) -> np.ndarray:
    """Fit a ridge regression to each task, with one penalty chosen by leave-one-out error."""
    errors, predictions = np.zeros(len(PENALTIES)), np.zeros((len(PENALTIES), len(test.y)))
    for task in np.unique(train.task):
        X, y, rows = train.X[train.task == task], train.y[train.task == task], test.task == task
        left, values, right = np.linalg.svd(X - X.mean(0), full_matrices=False)
        gain = values / (values**2 + PENALTIES[:, None])
        projected = left.T @ (y - y.mean())
        residuals = y - y.mean() - (gain * values * projected) @ left.T
        leverage = 1 / len(y) + (gain * values) @ (left**2).T
        errors += ((residuals / (1 - leverage)) ** 2).sum(1)
        predictions[:, rows] = y.mean() + (gain * projected) @ right @ (test.X[rows] - X.mean(0)).T
    return predictions[errors.argmin()]


def pooled(train: Sample, test: Sample) -> np.ndarray:
    """Fit one least-squares regression to all rows."""
    return LinearRegression().fit(train.X, train.y).predict(test.X)


def boosting(train: Sample, test: Sample) -> np.ndarray:
    """Boost trees on the inputs and the outlet's mean in its other rows, tuned on held-out rows."""
    totals, counts = np.bincount(train.task, train.y), np.bincount(train.task)
    X = np.column_stack([train.X, (totals[train.task] - train.y) / (counts[train.task] - 1)])
    # Whole outlets are held out, since a row's y can be read off the other rows' means.
    held = train.task % 5 == 0
    best = (np.inf, 0, 0)
    for leaves in (4, 16):
        model = _trees(leaves, 600).fit(X[~held], train.y[~held])
        errors = [np.mean((p - train.y[held]) ** 2) for p in model.staged_predict(X[held])]
        best = min(best, (min(errors), leaves, int(np.argmin(errors)) + 1))
    model = _trees(*best[1:]).fit(X, train.y)
    return model.predict(np.column_stack([test.X, (totals / counts)[test.task]]))


def _trees(leaves: int, count: int) -> HistGradientBoostingRegressor:
    return HistGradientBoostingRegressor(
        learning_rate=0.05, max_leaf_nodes=leaves, max_iter=count, early_stopping=False
    )


def ours(model: LatentMTL | BottleneckMTL) -> Callable[[Sample, Sample], np.ndarray]:
    """Give an estimator the baselines' signature."""
    return lambda train, test: model.fit(train.X, train.y, task=train.task).predict(
        test.X, task=test.task
    )


def accuracy(n_seeds: int) -> None:
    """Print test errors with 300 outlets of ten rows."""
    methods = {
        "separate ridge": separate_ridge,
        "pooled least squares": pooled,
        "gradient boosting": boosting,
        "LatentMTL(0)": ours(LatentMTL(0)),
        "LatentMTL()": ours(LatentMTL(random_state=0)),
    }
    for size in (1, 2, 3, 4, 6):
        for prior in ("normal", None):
            model = BottleneckMTL(size, prior=prior, random_state=0)
            methods[f"BottleneckMTL({size}, prior={prior!r})"] = ours(model)
    data = [outlets(300, (10, 30), seed) for seed in range(n_seeds)]
    print(f"Test MSE, mean and standard error over {n_seeds} seeds. The noise is {NOISE**2}.")
    for name, method in methods.items():
        errors = [np.mean((method(train, test) - test.y) ** 2) for train, test in data]
        spread = np.std(errors, ddof=1) / np.sqrt(n_seeds)
        print(f"{name:36}{np.mean(errors):8.3f} ± {spread:.3f}", flush=True)


def noise(n_seeds: int) -> None:
    """Print coverage and error for 400 linear tasks, half of which may be noisier."""
    print("rows  sd ratio  noise    90% coverage: quiet  noisy   test MSE")
    for size in (5, 10, 20, 100):
        for ratio in (1.0, np.sqrt(10), 10.0):
            for kind in ("shared", "auto"):
                runs = [_noise_run(size, ratio, kind, seed) for seed in range(n_seeds)]
                quiet, noisy, error = np.mean(runs, axis=0)
                print(f"{size:4}{ratio:10.1f}  {kind:8}{quiet:20.1%}{noisy:7.1%}{error:11.4f}")


def _noise_run(size: int, ratio: float, kind: str, seed: int) -> tuple[float, float, float]:
    rng = np.random.default_rng(seed)
    weights = rng.normal(rng.normal(size=4), 0.5, (400, 4))
    task = np.tile(np.arange(400), size + 50)
    X, is_noisy = rng.normal(size=(len(task), 3)), task % 2 == 1
    mean = weights[task, 0] + (X * weights[task, 1:]).sum(1)
    y = rng.normal(mean, 0.3 * np.where(is_noisy, ratio, 1.0))
    train, test = slice(400 * size), slice(400 * size, None)
    model = LatentMTL(0, likelihood=GaussianLikelihood(noise=kind))
    model.fit(X[train], y[train], task=task[train])
    low, high = model.predict_interval(X[test], task=task[test]).T
    covered = (low <= y[test]) & (y[test] <= high)
    error = np.mean((model.predict(X[test], task=task[test]) - y[test]) ** 2)
    return covered[~is_noisy[test]].mean(), covered[is_noisy[test]].mean(), error


def scale(n_outlets: int) -> None:
    """Time both estimators on 100 weeks of each outlet, and print the process's peak memory."""
    train, test = outlets(n_outlets, (100, 10), seed=0)
    seconds = []
    for model in (BottleneckMTL(2, random_state=0), LatentMTL(0)):
        start = time.process_time()
        model.fit(train.X, train.y, task=train.task)
        seconds.append(time.process_time() - start)
        unit = 2**30 if sys.platform == "darwin" else 2**20
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit
        error = np.mean((model.predict(test.X, task=test.task) - test.y) ** 2)
        print(
            f"{type(model).__name__:14}{seconds[-1]:6.1f} CPU s, {model.n_iter_} iterations, "
            f"peak so far {peak:.2f} GiB with the data, test MSE {error:.4f}"
        )
    print(f"The bottleneck takes {seconds[0] / seconds[1]:.1f} times as long.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", choices=["accuracy", "noise", "scale"])
    parser.add_argument("--seeds", type=int, default=5, help="for accuracy and noise")
    parser.add_argument("--outlets", type=int, default=15_000, help="for scale")
    arguments = parser.parse_args()
    with threadpool_limits(1):
        if arguments.study == "scale":
            scale(arguments.outlets)
        else:
            {"accuracy": accuracy, "noise": noise}[arguments.study](arguments.seeds)


if __name__ == "__main__":
    main()
