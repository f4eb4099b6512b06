"""Default settings on untidy and on sound simulated tables. Results: docs/benchmarks/messy.md."""

import argparse
import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, PoissonRegressor, RidgeCV
from sklearn.metrics import log_loss, mean_poisson_deviance, mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from latentmtl import DataWarning, LatentMTL
from latentmtl.effects import Drift

LIKELIHOODS = ("gaussian", "logistic", "poisson", "negative_binomial")
KINDS = (
    "normal",
    "skewed",
    "mostly zero",
    "rare flag",
    "year",
    "collinear",
    "square",
    "constant in task",
    "nearly constant in task",
)
N_NEW_TASKS, N_TEST_ROWS = 60, 10


def column(kind: str, task: np.ndarray, last: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    n_rows, by_task = len(task), rng.normal(size=task.max() + 1)[task]
    noise = rng.normal(size=n_rows)
    return {
        "normal": noise * 10.0 ** rng.integers(-3, 6),
        "skewed": np.exp(rng.uniform(1, 2) * noise),
        "mostly zero": rng.exponential(size=n_rows) * (rng.random(n_rows) < rng.uniform(0.02, 0.2)),
        "rare flag": 1.0 * (rng.random(n_rows) < rng.uniform(0.005, 0.05)),
        "year": 2000.0 + rng.integers(0, 20, n_rows),
        "collinear": last + rng.choice([0.01, 0.1]) * last.std() * noise,
        "square": last**2,
        "constant in task": by_task,
        "nearly constant in task": by_task + rng.choice([0.01, 0.1, 0.5]) * noise,
    }[kind]


def draw_targets(likelihood: str, predictor: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if likelihood == "gaussian":
        return 50 + 10 * (predictor + rng.uniform(0.3, 2) * rng.normal(size=len(predictor)))
    if likelihood == "logistic":
        return rng.random(len(predictor)) < expit(rng.uniform(-2, 0) + 1.5 * predictor)
    rate = np.exp(rng.uniform(-1, 2.5) + 0.6 * predictor)
    if likelihood == "negative_binomial":
        shape = rng.uniform(0.5, 5)
        rate = rate * rng.gamma(shape, 1 / shape, len(rate))
    return rng.poisson(rate)


@dataclass(frozen=True)
class Table:
    likelihood: str
    X: pd.DataFrame
    y: np.ndarray
    is_train: np.ndarray
    is_new: np.ndarray


def messy_table(seed: int) -> Table:
    """Draw one to six awkward columns, whose effects are straight or level off."""
    rng, likelihood = np.random.default_rng([0, seed]), LIKELIHOODS[seed % len(LIKELIHOODS)]
    n_known = int(rng.choice([10, 30, 100]))
    sizes = 2 + rng.poisson(rng.choice([2, 8, 25]), n_known)
    sizes = np.r_[sizes, np.zeros(N_NEW_TASKS, int)]
    task = np.repeat(np.arange(len(sizes)), sizes + N_TEST_ROWS)
    place = np.arange(len(task)) - np.searchsorted(task, task)
    predictor = rng.normal(0, rng.uniform(0, 1), len(sizes))[task]
    columns, values = {"task": task}, rng.normal(size=len(task))
    for j in range(rng.integers(1, 7)):
        kind = rng.choice(KINDS)
        values = columns[f"{kind} {j}"] = column(kind, task, values, rng)
        effect = values - np.median(values)
        effect = effect / np.quantile(np.abs(effect[effect != 0]), 0.7) if effect.any() else effect
        effect = np.clip(effect, -4, 4) if rng.random() < 0.5 else np.arcsinh(effect)
        slopes = rng.normal(rng.normal(0, 0.4), rng.choice([0, 0, 0.3]), len(sizes))
        predictor += slopes[task] * effect
    y = draw_targets(likelihood, predictor, rng)
    if likelihood == "poisson" and rng.random() < 0.4:
        y = rng.poisson(y * rng.gamma(1.0, 1.0, len(y)))
    return Table(likelihood, pd.DataFrame(columns), y, place < sizes[task], task >= n_known)


def texts(caught: list[warnings.WarningMessage]) -> list[str]:
    return [f"{each.category.__name__}: {each.message}" for each in caught]


def fit_noting_warnings(model: LatentMTL, X: pd.DataFrame, y: np.ndarray) -> list[str]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(X, y)
    return texts(caught)


def loss_ratios(table: Table, drifts: bool = False) -> tuple[float, float, list[str]]:
    """Return our hold-out loss over a pooled GLM's for known and new tasks, and the warnings."""
    X, y, train = table.X, table.y, table.is_train
    model = LatentMTL(
        likelihood=table.likelihood, task_column="task", unknown_task="prior", random_state=0
    )
    features = X.drop(columns="task")
    if drifts:  # Nothing drifts in truth. A task's test rows come after its training rows.
        X = X.assign(time=X.groupby("task").cumcount())
        model.set_params(effects=[Drift("time")])
    said = fit_noting_warnings(model, X[train], y[train])
    pooled, loss, method = {
        "gaussian": (RidgeCV(np.logspace(-2, 4, 13)), mean_squared_error, "predict"),
        "logistic": (LogisticRegression(), log_loss, "predict_proba"),
    }.get(
        table.likelihood,
        (
            PoissonRegressor(alpha=1 / train.sum(), solver="newton-cholesky"),
            mean_poisson_deviance,
            "predict",
        ),
    )
    pooled = make_pipeline(StandardScaler(), pooled).fit(features[train], y[train])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ours = getattr(model, method)(X)
    baseline = np.nan_to_num(getattr(pooled, method)(features)) + 1e-300
    known, new = (
        loss(y[rows], ours[rows]) / loss(y[rows], baseline[rows])
        for rows in (~train & ~table.is_new, table.is_new)
    )
    return known, new, said + texts(caught)


def sound_fit_warnings(seed: int) -> list[str]:
    """Fit data that the model could have made, under a prior that suits it."""
    rng, likelihood = np.random.default_rng([1, seed]), LIKELIHOODS[seed % len(LIKELIHOODS)]
    n_tasks, n_features = int(rng.choice([8, 30, 100])), int(rng.integers(1, 7))
    task = np.repeat(np.arange(n_tasks), 2 + rng.poisson(rng.choice([3, 10, 40]), n_tasks))
    X = rng.normal(size=(len(task), n_features))
    spread = rng.choice([0, 0.2, 0.5], 1 + n_features)
    weights = rng.normal(0, 0.4, len(spread)) + spread * rng.normal(size=(n_tasks, len(spread)))
    has_clusters = seed % 5 == 0
    weights[:, 1] += has_clusters * rng.choice([-1.0, 1.0], n_tasks)
    y = draw_targets(likelihood, weights[task, 0] + (weights[task, 1:] * X).sum(1), rng)
    model = LatentMTL(
        prior="multinomial" if has_clusters else "normal",
        likelihood=likelihood,
        task_column="task",
        random_state=0,
    )
    return fit_noting_warnings(model, pd.DataFrame(X).add_prefix("x").assign(task=task), y)


def mean_is_covered(seed: int, n_tasks: int = 200) -> np.ndarray:
    """Say which of the means' 95% intervals hold the truth, with three labels in each task."""
    rng, truth = np.random.default_rng([2, seed]), np.array([-1.5, 1.0, 0.5])
    task = np.repeat(np.arange(n_tasks), 3)
    X = np.column_stack([rng.normal(size=len(task)), rng.integers(0, 2, n_tasks)[task]])
    predictor = truth[0] + X @ truth[1:] + rng.normal(0, 2, n_tasks)[task]
    model = LatentMTL(likelihood="logistic", random_state=0)
    weights = model.fit(X, rng.random(len(task)) < expit(predictor), task=task).summary().weights
    return np.abs(weights["mean"] - truth) <= 1.96 * weights["std_error"]


def untidy(seeds: range, drifts: bool = False) -> None:
    results = [(seed, *loss_ratios(messy_table(seed), drifts)) for seed in seeds]
    table = pd.DataFrame(results, columns=["seed", "known", "new", "said"]).set_index("seed")
    warned = table["said"].map(lambda said: any(DataWarning.__name__ in each for each in said))
    print(f"{warned.mean():.1%} of {len(table)} warned.")
    print(
        table["said"]
        .explode()
        .dropna()
        .str.replace(r"'.*", "", regex=True)
        .str[:45]
        .value_counts()
        .to_string()
    )
    for name, rows in (("No warning", ~warned), ("Warned", warned), ("All", warned | True)):
        print(name, table.loc[rows, ["known", "new"]].agg(["median", "max"]).round(3), sep="\n")
    over = table[table[["known", "new"]].max(axis=1) > 1.5]
    print(
        "Above 1.5:",
        over.assign(said=over["said"].map(lambda said: str(said)[:50])).to_string(),
        sep="\n",
    )


def sound(seeds: range) -> None:
    warned = {seed: said for seed in seeds if (said := sound_fit_warnings(seed))}
    print(f"{len(warned)} of {len(seeds)} sound fits warned.", *warned.items(), sep="\n")


def coverage(seeds: range) -> None:
    covered = np.mean([mean_is_covered(seed) for seed in seeds], axis=0)
    print("95% intervals for the intercept, a row's column and a task's column cover", covered)


if __name__ == "__main__":
    studies = {"untidy": (untidy, 500), "sound": (sound, 300), "coverage": (coverage, 300)}
    studies["drift"] = partial(untidy, drifts=True), 300
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int)
    arguments = parser.parse_args()
    study, count = studies[arguments.study]
    study(range(arguments.first, arguments.first + (arguments.count or count)))
