"""Coverage of totals, effects and ranks, and orders. Results: docs/benchmarks/decisions.md."""

import argparse
import resource
import time

import numpy as np
import pandas as pd
from scipy import special, stats

from benchmarks import orange_juice
from latentmtl import LatentMTL, decisions
from latentmtl.datasets import fetch_orange_juice
from latentmtl.effects import Drift
from latentmtl.likelihoods import CensoredLikelihood


def covered(table: pd.DataFrame, truth: np.ndarray) -> np.ndarray:
    return np.asarray((table["lower"] <= truth) & (truth <= table["upper"]))


def covered_apart(model: LatentMTL, X: pd.DataFrame, y: pd.Series, by: list[str]) -> np.ndarray:
    """Cover totals as if the rows' errors were independent."""
    mean, std = model.predict(X, return_std=True)
    sums = X[by].assign(error=y - mean, variance=std**2).groupby(by).sum()
    return np.asarray(sums["error"].abs() < stats.norm.ppf(0.95) * np.sqrt(sums["variance"]))


def show(title: str, results: dict[str, list[np.ndarray]]) -> None:
    """Print mean coverages, with standard errors over the independent runs."""
    for name, runs in results.items():
        shares = 100 * np.array([np.mean(each) for each in runs])
        print(f"{title:18}{name:40}{shares.mean():6.1f} ± {stats.sem(shares):.1f}")


def wandering(rng: np.random.Generator, count: int, n_weeks: int, spread: float) -> np.ndarray:
    """Draw stationary autoregressions."""
    result = rng.normal(0, spread, (count, n_weeks))
    for week in range(1, n_weeks):
        result[:, week] = 0.8 * result[:, week - 1] + 0.6 * result[:, week]
    return result


def totals(n_runs: int) -> None:
    """60 stores in 6 regions have 40 weeks. The next 8 are forecast, with 12 new stores."""
    for kind in ("gaussian", "poisson"):
        results: dict[str, list[np.ndarray]] = {}
        apart: dict[str, list[np.ndarray]] = {}
        for seed in range(n_runs):
            rng, (store, week) = np.random.default_rng(seed), np.indices((72, 48)).reshape(2, -1)
            X = pd.DataFrame({"store": store, "region": store % 6, "week": week})
            X["price"] = rng.normal(size=len(X))
            level, slope = rng.normal([[2.0], [-0.3]], [[0.4], [0.1]], (2, 72))[:, store]
            level += rng.normal(0, 0.3, 6)[store % 6] + slope * X["price"]
            level += (wandering(rng, 72, 48, 0.2) + wandering(rng, 1, 48, 0.15)).ravel()
            y = pd.Series(
                rng.normal(level, 0.3) if kind == "gaussian" else rng.poisson(np.exp(level))
            )
            model = LatentMTL(likelihood=kind, task_column="store", unknown_task="prior")
            is_past = (week < 40) & (store < 60)
            model.set_params(effects=["region", Drift("week")]).fit(X[is_past], y[is_past])
            for name, is_new, by in (
                ("a region in a week", False, ["region", "week"]),
                ("all stores in a week", False, ["week"]),
                ("a store in eight weeks", False, ["store"]),
                ("new stores of a region in eight weeks", True, ["region"]),
            ):
                rows = X[(week >= 40) & ((store >= 60) == is_new)]
                truth = y[rows.index].groupby([rows[each] for each in by]).sum().to_numpy()
                results.setdefault(name, []).append(
                    covered(decisions.totals(model, rows, by), truth)
                )
                apart.setdefault(name, []).append(covered_apart(model, rows, y[rows.index], by))
        show(kind, results)
        show("  as independent", apart)


def juice(n_runs: int) -> None:
    """Fit to week 120. Then forecast eight weeks at a time, and take them in."""
    rows = fetch_orange_juice().frame.query(f"week >= {orange_juice.FIRST_WEEK}")
    columns, results = ["series", "week", *orange_juice.FEATURES], {}
    rows = rows.assign(units=np.exp(rows["logmove"]))
    model = LatentMTL(task_column="series", effects=[Drift("week")], target_transform="log")
    past = rows[rows["week"] <= 120]
    model.set_params(unknown_task="prior").fit(past[columns], past["units"])
    for start in range(121, 161, 8):
        now = rows[rows["week"].between(start, start + 7)]
        for by in (["brand", "week"], ["brand"], ["series"], ["week"]):
            truth = now.groupby(by)["units"].sum().to_numpy()
            found = decisions.totals(model, now, by, n_samples=400)
            results.setdefault(f"by {by}", []).append(covered(found, truth))
        model = model.adapt(now[columns], now["units"])
    show("orange juice", results)


def sellouts(n_runs: int) -> None:
    """300 outlets have 26 weeks. A copy too few costs three times as much as one too many."""
    print("likelihood, stock: sold out; demand found over the truth; cost over the oracle's")
    for kind in ("poisson", "negative_binomial"):
        for policy in ("2 to 4", "past sales", "true size", "true size, as a feature"):
            found = np.array([_sellouts(kind, policy, seed) for seed in range(n_runs)])
            cells = zip(found.mean(0), stats.sem(found), strict=True)
            print(f"{kind:19}{policy:25}", *(f"{a:.3f} ± {b:.3f}" for a, b in cells), sep="   ")


def _sellouts(kind: str, policy: str, seed: int) -> tuple[float, float, float]:
    rng = np.random.default_rng(seed)
    rate = np.tile(np.exp(rng.normal(1.0, 0.45, 300)), (26, 1))
    law = stats.poisson(rate) if kind == "poisson" else stats.nbinom(5, 5 / (5 + rate))
    demand, stock = law.rvs(random_state=rng), rng.integers(2, 5, rate.shape)
    if policy == "past sales":
        for week in range(1, 26):
            stock[week] = np.floor(np.minimum(demand, stock)[:week].mean(0)) + 1
    elif policy != "2 to 4":
        stock[:] = np.ceil(rate[0] * np.exp(rng.normal(-0.1, 0.2, 300)))
    X = pd.DataFrame({"outlet": np.tile(np.arange(300), 26), "out": (demand >= stock).ravel()})
    model = LatentMTL(likelihood=CensoredLikelihood(kind, "out"), task_column="outlet")
    if "feature" in policy:
        X["log_stock"], model.task_features = np.log(stock).ravel(), ["log_stock"]
    model.fit(X, np.minimum(demand, stock).ravel())
    orders = decisions.order_quantity(model, X[:300], underage=3, overage=1)
    future = law.rvs((20, *rate.shape), random_state=rng)
    ours, oracle = (
        np.maximum(3 * (future - q), q - future).mean() for q in (orders, law.ppf(0.75))
    )
    return X["out"].mean(), model.predict(X).sum() / rate.sum(), ours / oracle


def experiments(n_runs: int) -> None:
    """100 tests of 20 to 200 rows, half of them treated."""
    for kind in ("gaussian", "logistic"):
        results: dict[str, list[np.ndarray]] = {}
        for seed in range(n_runs):
            rng = np.random.default_rng(seed)
            test = np.repeat(np.arange(100), 2 * rng.integers(10, 101, 100))
            X = pd.DataFrame({"test": test, "treated": np.arange(len(test)) % 2})
            level, lift = rng.normal([[-0.5], [0.2]], [[0.6], [0.4]], (2, 100))
            mean = special.expit if kind == "logistic" else np.asarray
            expected = mean(level[test] + lift[test] * X["treated"].to_numpy())
            y = rng.random(len(X)) < expected if kind == "logistic" else rng.normal(expected)
            model = LatentMTL(likelihood=kind, task_column="test").fit(X, y)
            effect, each_once = mean(level + lift) - mean(level), X.drop_duplicates("test")
            for name, by, truth in (
                ("each effect", "test", effect),
                ("mean effect", None, effect.mean()),
            ):
                table = decisions.effect_table(model, each_once, "treated", (0, 1), by=by)
                results.setdefault(name, []).append(covered(table, truth))
            ranks = decisions.rank_table(model, "treated")
            results.setdefault("ranks", []).append(covered(ranks, stats.rankdata(-lift)))
        show(kind, results)


def memory(n_runs: int) -> None:
    """Sum a million rows of 100,000 tasks, with 1,000 draws. Run it in a process of its own."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(10**6, 3)), columns=[*"abc"]).assign(
        task=np.arange(10**6) // 10
    )
    y = rng.normal(size=10**5)[X["task"]] * (1 + X["a"]) + rng.normal(size=10**6)
    model = LatentMTL(task_column="task").fit(X, y)
    for by in (None, "task"):
        start = time.process_time()
        decisions.totals(model, X, by)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"by={by}: {time.process_time() - start:.0f} s, process peak {peak:.2f} GiB")


if __name__ == "__main__":
    studies = {each.__name__: each for each in (totals, juice, sellouts, experiments, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--runs", type=int, default=20)
    arguments = parser.parse_args()
    studies[arguments.study](arguments.runs)
