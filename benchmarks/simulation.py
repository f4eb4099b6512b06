"""The simulation of Zhang, Ghahramani and Yang, section 7.1: their Tables 1 to 6.

    python benchmarks/simulation.py tables
    python benchmarks/simulation.py tables --tasks 100 --repeats 5
    python benchmarks/simulation.py two-rows

docs/benchmarks/clusters.md has the method and the results.
"""

import argparse
import warnings
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax
from scipy.stats import wishart
from sklearn import config_context
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_limits

from latentmtl import LatentMTL
from latentmtl.model_selection import (
    TaskKFold,
    coefficient_likelihood_scorer,
    make_transfer_scorer,
)

CLUSTERS = (1, 2, 3, 4, 6, 8)
SCORERS = {"likelihood": coefficient_likelihood_scorer, "error": make_transfer_scorer()}

# The paper's MSE over the true prior's, as mean and standard deviation, in the order of CLUSTERS.
PAPER = {
    (100, "likelihood"): (
        (1.0028, 1.0099, 1.0084, 1.0120, 1.0186, 1.0128),
        (0.0029, 0.0105, 0.0079, 0.0095, 0.0155, 0.0136),
    ),
    (100, "error"): (
        (1.0016, 1.0041, 1.0091, 1.0102, 1.0113, 1.0190),
        (0.0055, 0.0091, 0.0088, 0.0146, 0.0100, 0.0209),
    ),
    (50, "likelihood"): (
        (1.0066, 1.0097, 1.0164, 1.0270, 1.0229, 1.0195),
        (0.0110, 0.0128, 0.0149, 0.0241, 0.0163, 0.0159),
    ),
    (50, "error"): (
        (1.0043, 1.0129, 1.0141, 1.0152, 1.0191, 1.0178),
        (0.0093, 0.0125, 0.0148, 0.0130, 0.0146, 0.0189),
    ),
    (200, "likelihood"): (
        (1.0016, 1.0060, 1.0037, 1.0064, 1.0092, 1.0107),
        (0.0026, 0.0072, 0.0044, 0.0072, 0.0071, 0.0072),
    ),
    (200, "error"): (
        (1.0006, 1.0046, 1.0045, 1.0076, 1.0080, 1.0101),
        (0.0015, 0.0056, 0.0045, 0.0066, 0.0063, 0.0091),
    ),
}
PAPER_REPEATS = 20


@dataclass(frozen=True)
class World:
    """One draw from equations 21 to 23. Rows have the shape (tasks, rows, 2)."""

    shares: np.ndarray
    centres: np.ndarray
    covariances: np.ndarray
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray

    @classmethod
    def draw(cls, n_tasks: int, n_clusters: int, n_rows: int, repeat: int) -> "World":
        rng = np.random.default_rng([n_tasks, n_clusters, n_rows, repeat])
        shares = 0.3 + rng.random(n_clusters)
        shares /= shares.sum()
        centres = rng.uniform(-6, 6, (n_clusters, 2))
        covariances = wishart(20, np.eye(2)).rvs(n_clusters, rng).reshape(-1, 2, 2) / 19
        cluster = rng.choice(n_clusters, n_tasks, p=shares)
        roots = np.linalg.cholesky(covariances)[cluster]
        weights = centres[cluster] + np.einsum("kij,kj->ki", roots, rng.normal(size=(n_tasks, 2)))
        X = rng.normal(size=(n_tasks, n_rows + 100, 2))
        y = rng.normal(np.einsum("knf,kf->kn", X, weights))
        train, test = np.s_[:, :n_rows], np.s_[:, n_rows:]
        return cls(shares, centres, covariances, X[train], y[train], X[test], y[test])

    def long(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        task = np.repeat(np.arange(len(self.y)), self.y.shape[1])
        return self.X.reshape(-1, 2), self.y.ravel(), task

    def error(self, weights: np.ndarray) -> float:
        return float(np.mean((self.y_test - np.einsum("knf,kf->kn", self.X_test, weights)) ** 2))

    def least_squares(self) -> np.ndarray:
        return np.einsum("kfn,kn->kf", np.linalg.pinv(self.X), self.y)

    def under_true_prior(self) -> np.ndarray:
        """Return the exact posterior means, computed without the library."""
        logits, means = [], []
        for share, centre, psi in zip(self.shares, self.centres, self.covariances, strict=True):
            marginal = self.X @ psi @ self.X.swapaxes(1, 2) + np.eye(self.y.shape[1])
            residual = self.y - self.X @ centre
            solved = np.linalg.solve(marginal, residual[..., None])[..., 0]
            misfit = (residual * solved).sum(1) + np.linalg.slogdet(marginal)[1]
            logits.append(np.log(share) - 0.5 * misfit)
            means.append(centre + np.einsum("knf,kn->kf", self.X, solved) @ psi)
        return np.einsum("hk,hkf->kf", softmax(logits, axis=0), means)


def mixture(n_components: int | str = "auto", **settings: float) -> LatentMTL:
    return LatentMTL(
        n_components, prior="multinomial", fit_intercept=False, random_state=0, **settings
    )


def fitted_error(world: World, n_components: int | str) -> float:
    X, y, task = world.long()
    return world.error(mixture(n_components).fit(X, y, task=task).coef_)


def choose(world: World, n_folds: int) -> dict[str, int]:
    """Return the number of clusters that each scorer picks. They score the same, rough fits."""
    X, y, task = world.long()
    search = GridSearchCV(
        mixture(n_init=1, tol=0.1),
        {"n_components": CLUSTERS},
        scoring=SCORERS,
        cv=TaskKFold(n_folds, random_state=0),
        refit=False,
        error_score="raise",
    )
    with config_context(enable_metadata_routing=True):
        results = search.fit(X, y, task=task, groups=task).cv_results_
    return {name: CLUSTERS[results[f"mean_test_{name}"].argmax()] for name in SCORERS}


def one_run(world: World, n_folds: int) -> dict[str, float]:
    """Return each method's test error."""
    chosen = choose(world, n_folds) | {"true H": len(world.shares)}
    errors = {size: fitted_error(world, size) for size in set(chosen.values())}
    return {name: errors[size] for name, size in chosen.items()} | {
        "single": world.error(world.least_squares()),
        "true prior": world.error(world.under_true_prior()),
    }


def spread(values: np.ndarray) -> str:
    return f"{values.mean():.4f} ± {values.std(ddof=1):.4f}"


def tables(options: argparse.Namespace) -> None:
    print("| K | H | CV by | Over true H | Over true prior | Paper | z | Single task |")
    print("|---|---|---|---|---|---|---|---|")
    for n_tasks in options.tasks:
        for place, size in enumerate(CLUSTERS):
            worlds = (World.draw(n_tasks, size, 10, repeat) for repeat in range(options.repeats))
            runs = [one_run(world, options.folds) for world in worlds]
            error = {name: np.array([run[name] for run in runs]) for name in runs[0]}
            for name in SCORERS:
                ratio = error[name] / error["true prior"]
                mean, deviation = (row[place] for row in PAPER[n_tasks, name])
                noise = np.sqrt(ratio.var(ddof=1) / len(ratio) + deviation**2 / PAPER_REPEATS)
                print(
                    f"| {n_tasks} | {size} | {name} | {spread(error[name] / error['true H'])} "
                    f"| {spread(ratio)} | {mean:.4f} ± {deviation:.4f} "
                    f"| {(ratio.mean() - mean) / noise:+.1f} "
                    f"| {spread(error['single'] / error['true prior'])} |",
                    flush=True,
                )


def two_rows(options: argparse.Namespace) -> None:
    print("| K | H = 3 | H = 'auto' | H = 1 |\n|---|---|---|---|")
    for n_tasks in options.tasks:
        worlds = [World.draw(n_tasks, 3, 2, repeat) for repeat in range(options.repeats)]
        best = np.array([world.error(world.under_true_prior()) for world in worlds])
        errors = [[fitted_error(world, size) for world in worlds] for size in (3, "auto", 1)]
        print(f"| {n_tasks} | {' | '.join(map(spread, errors / best))} |", flush=True)


def main() -> None:
    experiments = {"tables": tables, "two-rows": two_rows}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("experiment", choices=experiments)
    sizes = (100, 50, 200)
    parser.add_argument("--tasks", type=int, nargs="+", choices=sizes, default=sizes)
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--folds", type=int, default=3)
    options = parser.parse_args()
    # A search tries too many clusters on purpose.
    warnings.filterwarnings("ignore", message=".*clusters are empty")
    with threadpool_limits(1):
        experiments[options.experiment](options)


if __name__ == "__main__":
    main()
