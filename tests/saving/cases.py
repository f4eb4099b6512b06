"""Small fitted models of every kind, and what they answer."""

import functools
import warnings

import numpy as np
import pandas as pd
from scipy import sparse

from latentmtl import BottleneckMTL, Formula, LatentMTL, PointEstimation
from latentmtl.effects import Boosted, Drift, Group, Season, Smooth
from latentmtl.likelihoods import (
    BinomialLikelihood,
    CensoredGaussianLikelihood,
    CensoredLikelihood,
    ChoiceLikelihood,
    GammaLikelihood,
    GaussianLikelihood,
    HurdleLikelihood,
    SoftmaxLikelihood,
)
from latentmtl.priors import DirichletProcessPrior, MultinomialPrior

PENALTIES = PointEstimation(1.0, 1.0, intercept_penalty=1.0, mean_penalty=0.1)
ROLES = {"task_features": ["size"], "offset_column": "offset", "shared_features": ["x1"]}
EFFECTS = [Group(["chain", "two"], ["x"]), Drift("day"), Smooth("x"), Boosted()]

# For each case: the estimator, its settings and the layout of the data.
CASES = {
    "normal": (LatentMTL, {}, "long"),
    "adapted": (LatentMTL, {"n_components": 0, "regularization": "reml"}, "long"),
    "full": (LatentMTL, {"n_components": 0, "covariance_type": "full"}, "long"),
    "laplace": (LatentMTL, {"prior": "laplace"}, "long"),
    "multinomial": (LatentMTL, {"prior": "multinomial", "n_components": 2}, "long"),
    "gated": (
        LatentMTL,
        {"prior": MultinomialPrior(False, True), "n_components": 2, "task_features": ["size"]},
        "frame",
    ),
    "dirichlet_process": (LatentMTL, {"prior": DirichletProcessPrior(max_atoms=5)}, "long"),
    "markov": (LatentMTL, {"prior": "markov"}, "dates"),
    "task_noise": (LatentMTL, {"likelihood": GaussianLikelihood("task")}, "long"),
    "scales": (LatentMTL, {}, "amounts"),
    "scaled_effects": (LatentMTL, {"n_components": 0, "effects": [Smooth(0)]}, "amounts"),
    "logistic": (LatentMTL, {"likelihood": "logistic"}, "long"),
    "logistic_clusters": (
        LatentMTL,
        {"likelihood": "logistic", "prior": "multinomial", "n_components": 2},
        "columns",
    ),
    "poisson": (LatentMTL, {"likelihood": "poisson", **ROLES}, "frame"),
    "negative_binomial": (LatentMTL, {"likelihood": "negative_binomial"}, "long"),
    "centred": (LatentMTL, {"likelihood": "poisson"}, "spells"),
    "unseen_tasks": (LatentMTL, {"likelihood": SoftmaxLikelihood()}, "sizes"),
    "bent_tail": (LatentMTL, {"likelihood": "gamma"}, "people"),
    "target_limits": (LatentMTL, {}, "levelling"),
    "student_t": (LatentMTL, {"likelihood": "student_t"}, "long"),
    "gamma": (LatentMTL, {"likelihood": "gamma"}, "long"),
    "tweedie": (LatentMTL, {"likelihood": "tweedie"}, "long"),
    "hurdle": (LatentMTL, {"likelihood": HurdleLikelihood(GammaLikelihood([0]))}, "long"),
    "ordinal": (LatentMTL, {"likelihood": "ordinal"}, "long"),
    "classes": (LatentMTL, {"likelihood": SoftmaxLikelihood()}, "long"),
    "choices": (LatentMTL, {"likelihood": ChoiceLikelihood("visit")}, "frame"),
    "binomial": (LatentMTL, {"likelihood": BinomialLikelihood("trials")}, "frame"),
    "correlated_trials": (LatentMTL, {"likelihood": BinomialLikelihood("visits")}, "frame"),
    "censored": (LatentMTL, {"likelihood": CensoredGaussianLikelihood("side")}, "frame"),
    "censored_counts": (
        LatentMTL,
        {"likelihood": CensoredLikelihood("negative_binomial", "side")},
        "frame",
    ),
    "precision": (LatentMTL, {"likelihood": GaussianLikelihood("shared", "precision")}, "frame"),
    "std_errors": (LatentMTL, {"likelihood": GaussianLikelihood(std_error_column="se")}, "frame"),
    "raw": (LatentMTL, {"task_features": ["chain"]}, "raw"),
    "formula": (
        LatentMTL,
        {
            "n_components": 0,
            "regularization": "reml",
            "preprocessor": Formula("y ~ scale(x0) + x1 + factor(size) + (x1 || store)"),
        },
        "frame",
    ),
    "effects": (LatentMTL, {"effects": EFFECTS}, "raw"),
    "effects_streamed": (LatentMTL, {"effects": ["kind", Drift("day")]}, "raw"),
    "effects_classes": (
        LatentMTL,
        {"effects": ["size"], "likelihood": SoftmaxLikelihood()},
        "frame",
    ),
    "compact": (LatentMTL, {"effects": ["kind", Drift("day")], "likelihood": "poisson"}, "raw"),
    "seasons": (
        LatentMTL,
        {"effects": [Drift("day", slopes=["x"]), Season("day")], "target_transform": "log"},
        "raw_amounts",
    ),
    "series_of_counts": (LatentMTL, {"effects": [Drift("day")], "likelihood": "poisson"}, "raw"),
    "columns": (LatentMTL, {}, "columns"),
    "single": (LatentMTL, {"n_components": 0, "fit_intercept": False}, "single"),
    "wide": (LatentMTL, {}, "wide"),
    "wide_sparse": (LatentMTL, {"likelihood": "logistic"}, "sparse"),
    "point": (LatentMTL, {"inference": PENALTIES, **ROLES}, "frame"),
    "point_logistic": (
        LatentMTL,
        {"inference": PENALTIES, "likelihood": "logistic", "prior": "laplace"},
        "long",
    ),
    "point_correlation": (
        LatentMTL,
        {"inference": PointEstimation(sharing="correlation"), "likelihood": "logistic"},
        "columns",
    ),
    "bottleneck": (BottleneckMTL, {"n_components": 0}, "long"),
    "bottleneck_classical": (BottleneckMTL, {"n_components": 0, "prior": None}, "long"),
}


def simulate(layout, likelihood, n_tasks, n_rows, seed):
    """Return X, y and the ids in NumPy's types alone; a frame is a dict of its columns."""
    width = 130 if layout in ("wide", "sparse") else 2
    weights = np.random.default_rng(0).normal(0, 0.4, (9, width))[:n_tasks]
    weights[:, 0] += np.where(np.arange(n_tasks) % 2, 1.0, -1.0)
    rng = np.random.default_rng(seed)
    task = np.repeat(np.arange(n_tasks), n_rows)
    X = rng.normal(size=(n_rows if layout == "columns" else len(task), width))
    if layout == "sparse":
        X *= rng.random(X.shape) < 0.1
    y = X @ weights.T if layout == "columns" else (X * weights[task]).sum(1)
    y = y + rng.normal(0, 0.5, y.shape)
    if likelihood == "logistic":
        y = (y > 0).astype(int) if layout == "columns" else np.where(y > 0, "yes", "no")
    elif likelihood in ("poisson", "negative_binomial"):
        y = rng.poisson(np.exp(0.5 * y))
    elif likelihood == "tweedie" or isinstance(likelihood, HurdleLikelihood):
        y = np.exp(y) * (rng.random(len(y)) < np.where(task % 2, 0.95, 0.4))
    elif likelihood == "gamma":
        y = np.exp(y)
    elif likelihood == "ordinal" or isinstance(likelihood, SoftmaxLikelihood):
        y = np.digitize(y, [-1, 0, 1])
    if layout == "raw_amounts":
        y, layout = np.exp(y / 3), "raw"
    if layout == "spells":  # A column that differs far more between tasks than within them.
        X[:, 1] += 100.0 * (task % 8)
        y = rng.poisson(np.exp(3 + X[:, 1] - 100.0 * (task % 8)) * rng.gamma(5, 0.2, len(task)))
    if layout == "sizes":  # A column that shows what a task's classes are like.
        X[:, 1], y = X[:, 1] + task % 8, np.digitize(task % 8 - X[:, 1], [2.5, 4.5])
    if layout == "people":  # Amounts in proportion to a skewed column.
        X[:, 1] = np.exp(1.5 * X[:, 1])
        y = X[:, 1] * rng.gamma(20, 0.05, len(task))
    if layout == "levelling":  # A skewed column whose effect levels off.
        X[:, 1] = np.exp(2 * X[:, 1])
        y = 0.2 * y + np.log(X[:, 1])
    if layout == "amounts":
        y = (y + 5 + 2 * np.sin(2 * X[:, 0])) * 2.0 ** (task % 8)
    if layout == "frame":
        store = np.array([f"store {k}" for k in task], object)
        offset = rng.normal(0, 0.1, len(task))
        X = {"store": store, "x0": X[:, 0], "x1": X[:, 1], "size": task % 4.0, "offset": offset}
        if getattr(likelihood, "trials_column", None) == "visits":
            X["visits"] = rng.integers(50, 500, len(y))
            y = rng.binomial(X["visits"], 1 / (1 + np.exp(-y)))
        elif isinstance(likelihood, BinomialLikelihood):
            X["trials"] = rng.integers(1, 20, len(y))
            y = rng.binomial(X["trials"], 1 / (1 + np.exp(-y)))
        elif isinstance(likelihood, CensoredGaussianLikelihood):
            X["side"], y = np.sign(y) * (np.abs(y) > 1), np.clip(y, -1, 1)
        elif isinstance(likelihood, CensoredLikelihood):
            y = rng.poisson(np.exp(1 + 0.5 * y))
            X["side"], y = y >= 4, np.minimum(y, 4)
        elif getattr(likelihood, "std_error_column", None):
            X["se"] = rng.uniform(0.3, 0.7, len(y))
        elif isinstance(likelihood, GaussianLikelihood):
            X["precision"] = rng.gamma(2, 5, len(y))
        elif isinstance(likelihood, ChoiceLikelihood):
            size = min(n_rows, 3)
            X["visit"], y = np.arange(len(y)) // size, y.reshape(-1, size)
            y = (y == y.max(1, keepdims=True)).ravel()
            del X["size"]
    if layout == "raw":
        row, X = np.arange(len(task)), {"x": np.where(X[:, 1] > 1, np.nan, X[:, 0])}
        codes = {"store": task, "chain": task % 3, "kind": row % 4, "two": row % 2}
        for name, own in (codes | {"clerk": row % 47}).items():
            X[name] = np.array([f"{name} {code}" for code in own], object)
        X["day"] = np.datetime64("2024-01-01") + row % 11
    if layout == "dates":
        task = np.datetime64("2024-01-01") + 7 * task
    return X, y, None if layout in ("frame", "raw", "columns", "single") else task


def as_input(X, layout):
    if layout in ("frame", "raw", "raw_amounts"):
        return pd.DataFrame(X)
    return sparse.csr_array(X) if layout == "sparse" else X


@functools.cache
def fit_case(name):
    """Return a fitted model, and further rows for its tasks and a new one."""
    cls, settings, layout = CASES[name]
    likelihood = settings.get("likelihood")
    n_tasks = {"single": 1, "wide": 3, "sparse": 3}.get(layout, 8)
    X, y, task = simulate(layout, likelihood, n_tasks, 5 if n_tasks == 3 else 12, seed=1)
    common = {"n_components": 1, "n_init": 1, "max_iter": 30, "random_state": 0}
    column = "store" if layout in ("frame", "raw", "raw_amounts") and name != "formula" else None
    model = cls(**common | settings, task_column=column, unknown_task="prior")
    with warnings.catch_warnings():
        # A short fit on few rows may not converge or fill its clusters, and saves just the same.
        warnings.simplefilter("ignore", UserWarning)
        model.fit(as_input(X, layout), y, task=task)
        if name == "effects_streamed":  # The first batch brings a refresh, and the second none.
            for n_rows in (4, 1):
                X, y, _ = simulate(layout, likelihood, n_tasks, n_rows, seed=3)
                model.partial_fit(as_input(X, layout), y)
    X, y, task = simulate(layout, likelihood, n_tasks + (layout != "single"), 2, seed=2)
    rows = {"X": X, "y": y, "task": task, "layout": layout}
    if name == "adapted":  # It keeps the figures of its fit for the report tables.
        return model.adapt(X, y, task=task), rows | {"has_tables": True}
    if name == "compact":
        model, X["day"] = model.compact(), X["day"] + 10
    return model, rows


def answers(model, rows):
    """Return what a model predicts, before and after it adapts to the rows."""
    X, task = as_input(rows["X"], rows["layout"]), rows["task"]
    result, stages = {}, {"fitted": model}
    if not model._model.is_compact:
        stages["adapted"] = model.adapt(X, rows["y"], task=task)
    for stage, each in stages.items():
        own = {"coef": each.coef_, "intercept": each.intercept_}
        if hasattr(each, "predict_proba"):
            own["probability"] = each.predict_proba(X, task=task)
        elif hasattr(each, "coef_std_"):
            own["mean"], own["std"] = each.predict(X, task=task, return_std=True)
        else:
            own["mean"] = each.predict(X, task=task)
        if hasattr(each, "coef_std_"):
            own["coef_std"] = each.coef_std_
        if rows.get("has_tables"):
            own["tests"] = each.population_table()[["std", "df"]]
            own["limits"] = each.variance_table()[["lower", "upper"]]
        result |= {f"{stage} {name}": np.array(value) for name, value in own.items()}
    return result
