"""How time and memory grow with tasks, rows, priors and threads. Times are the least of three."""

import argparse
import resource
import time
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from _workloads import Workload, load, simulate
from threadpoolctl import threadpool_limits

from latentmtl import LatentMTL
from latentmtl._solvers.task_kernels import integrate
from latentmtl.datasets import make_tasks
from latentmtl.priors import MultinomialPrior


def seconds(
    function: Callable[[], Any], repeats: int = 3, clock: Callable[[], float] = time.process_time
) -> tuple[float, Any]:
    times = []
    for _ in range(repeats):
        start = clock()
        result = function()
        times.append(clock() - start)
    return min(times), result


def fitter(data: Workload, n_components: Any = 0, **settings: Any) -> Callable[[], LatentMTL]:
    X, likelihood = data.frame.drop(columns="x0"), "logistic" if data.is_binary else "gaussian"
    model = LatentMTL(n_components, task_column="task", likelihood=likelihood, **settings)
    return lambda: model.fit(X, data.y)


def cost(function: Callable[[], Any]) -> np.ndarray:
    """Return the time and the peak of allocated memory."""
    duration = seconds(function)[0]
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([duration, peak])


def priors() -> None:
    def run(prior: Any, scenario: str, n_tasks: int) -> tuple[float, float]:
        data = make_tasks(scenario, n_tasks=n_tasks, n_samples=30, n_features=10, random_state=0)
        settings = {"task_features": data.task_feature_names or None, "task_column": "task"}
        model = LatentMTL(3, prior=prior, n_init=1, random_state=0, **settings)
        duration = seconds(lambda: model.fit(data.data, data.target))[0]
        return duration, duration / model.n_iter_

    # Each prior gets its own scenario. On the others' data the normal prior would be slower.
    normal = run("normal", "subspace", 2000)[0]
    for prior, scenario in [
        ("normal", "subspace"),
        ("multinomial", "clusters"),
        (MultinomialPrior(shared_covariance=False), "heteroscedastic_clusters"),
        (MultinomialPrior(gated=True), "gated"),
        ("laplace", "sparse"),
        ("dirichlet_process", "duplicates"),
        ("markov", "evolving"),
    ]:
        (whole, each), larger = run(prior, scenario, 2000), run(prior, scenario, 20_000)[1]
        print(
            f"{scenario:26}{whole / normal:5.1f}x the normal prior's time; "
            f"ten times the tasks, {larger / each:.1f}x for each iteration"
        )


def auto() -> None:
    cases = {name: load(name) for name in ("G1", "G2", "G3", "G4", "B1", "B2", "B3")}
    for name, data in cases.items():
        duration, model = seconds(fitter(data, "auto"))
        single = seconds(fitter(data, model.n_components_))[0]
        print(f"{name}: auto chooses {model.n_components_}, in {duration / single:.1f}x one fit")


def threads() -> None:
    """Compare elapsed times, which need a machine with nothing else to do."""

    def gain(function_for: Callable[[int], Callable[[], Any]]) -> float:
        return np.divide(*(seconds(function_for(n), 5, time.perf_counter)[0] for n in (1, 2)))

    def bare(n_threads: int) -> Callable[[], Any]:
        def work(_: int) -> None:
            matrix, marginal, spread = (
                np.tile(np.eye(6), (1000, 1, 1)),
                np.empty((1000, 6, 6)),
                np.empty((1000, 5, 5)),
            )
            for _ in range(1000):
                integrate(matrix, 1.0, 0.0, np.tri(5), marginal, spread)

        return lambda: list(ThreadPoolExecutor(n_threads).map(work, range(2)))

    of_kernel = gain(bare)
    print(f"a bare kernel: two threads are {of_kernel:.2f}x as fast as one")
    for name, data in [
        ("500,000 Gaussian tasks of 10 rows", simulate(np.full(500_000, 10), 5, is_binary=False)),
        ("B2 at ten times its size", simulate(np.full(20_000, 50), 5, is_binary=True)),
    ]:
        own = gain(lambda n, data=data: fitter(data, covariance_type="full", n_jobs=n))
        print(f"{name}: {own:.2f}x, or {own / of_kernel:.0%} of that")


def features() -> None:
    times = {}
    for width in (10, 30, 45, 60, 90, 120, 130, 300, 600, 1200):
        data = make_tasks(n_tasks=200, n_samples=20, n_features=width, random_state=0)
        fit = partial(LatentMTL(task_column="task").fit, data.data, data.target)
        times[width], model = seconds(fit)
        print(
            f"{width} features: {times[width]:.2f} s, {model.n_components_} components", flush=True
        )
    worst = max((times[a] / times[b], a, b) for a, b in combinations(times, 2))
    print("at worst, {1} features take {0:.1f}x as long as {2}".format(*worst))


def sizes() -> None:
    for is_binary in (False, True):
        kind = "logistic" if is_binary else "gaussian"
        base, tasks, rows = (
            cost(fitter(simulate(np.full(n_tasks, n_rows), 5, is_binary)))
            for n_tasks, n_rows in ((5000, 30), (50_000, 30), (5000, 300))
        )
        print(kind, "ten times the tasks (time, memory):", (tasks / base).round(1))
        print(kind, "ten times the rows (time, memory):", (rows / base).round(1))
        uneven = np.maximum(100_000 // np.arange(1, 20_001) ** 1.2, 1).astype(int)
        even = np.diff(np.linspace(0, uneven.sum(), len(uneven) + 1).astype(int))
        ragged, level = (cost(fitter(simulate(n, 5, is_binary))) for n in (uneven, even))
        print(kind, "sizes 1 to 100,000 over even sizes:", (ragged / level).round(1))


def million() -> None:
    data = simulate(np.full(1_000_000, 10), 5, is_binary=False)
    # A fitter holds a copy of the frame and its last fit, so each run gets its own.
    duration = min(seconds(fitter(data, covariance_type="full"), 1)[0] for _ in range(3))
    default = min(seconds(fitter(data, "auto"), 1)[0] for _ in range(3))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    design = data.frame.iloc[:, 1:].to_numpy().copy().reshape(-1, 10, 5)
    grams = seconds(lambda: design.swapaxes(1, 2) @ design)[0]
    print(f"a million tasks: {duration:.1f} s, {duration / grams:.1f}x the Gram matrices alone")
    print(f"defaults: {default:.1f} s, {default / duration:.1f}x that")
    print(f"peak memory of the process, data included: {peak:.2f} GiB")


def many() -> None:
    data = simulate(np.full(200_000, 10), 5, is_binary=False)
    plain, default = (seconds(fitter(data, each))[0] for each in (0, "auto"))
    print(f"200,000 tasks: {plain:.2f} s with no components, and defaults {default / plain:.1f}x")


if __name__ == "__main__":
    STUDIES = {
        study.__name__: study for study in (million, many, features, priors, auto, threads, sizes)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=list(STUDIES), choices=STUDIES)
    with threadpool_limits(1):
        for name in parser.parse_args().only:
            STUDIES[name]()
