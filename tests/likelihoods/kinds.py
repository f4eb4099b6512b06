"""Each kind of target, with data and with SciPy's version of its distribution."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special, stats

from latentmtl import LatentMTL
from latentmtl.likelihoods import BinomialLikelihood, CensoredGaussianLikelihood, GaussianLikelihood

THRESHOLDS = np.array([-1.0, 0.3, 1.0, 2.5])
LIKELIHOODS = {
    "negative_binomial": "negative_binomial",
    "student_t": "student_t",
    "gamma": "gamma",
    "ordinal": "ordinal",
    "binomial": BinomialLikelihood("own"),
    "censored": CensoredGaussianLikelihood("own"),
    "precision": GaussianLikelihood("shared", "own"),
}
LEARNED = {
    "negative_binomial": {"shape_": 2.0},
    "student_t": {"df_": 4.0, "scale_": 0.5},
    "gamma": {"shape_": 3.0},
    "ordinal": {"thresholds_": THRESHOLDS - 0.5},
    "binomial": {},
    "censored": {"scale_": 0.5},
    "precision": {"noise_variance_": 10.0},
}


@dataclass
class Data:
    X: pd.DataFrame
    y: np.ndarray
    weights: np.ndarray


def draw(kind, predictor, rng):
    """Return targets, and the likelihood's own column if it has one."""
    shape = predictor.shape
    if kind == "negative_binomial":
        return rng.poisson(np.exp(predictor) * rng.gamma(2, 1 / 2, shape)), None
    if kind == "student_t":
        return predictor + 0.5 * rng.standard_t(4, shape), None
    if kind == "gamma":
        return np.exp(predictor) * rng.gamma(3, 1 / 3, shape), None
    if kind == "ordinal":
        return np.digitize(rng.logistic(predictor), THRESHOLDS), None
    if kind == "binomial":
        trials = rng.integers(0, 12, shape)
        return rng.binomial(trials, special.expit(predictor)), trials
    if kind == "censored":
        truth = rng.normal(predictor, 0.5)
        return np.clip(truth, -0.7, 1.0), 1 * (truth > 1.0) - (truth < -0.7)
    precision = rng.choice([10.0, 40.0, 200.0], shape)
    return rng.normal(predictor, np.sqrt(10 / precision)), precision


def simulate(kind, n_tasks=24, n_rows=10, seed=0):
    """Tasks have a mean intercept of 0.5, and slopes in two groups."""
    rng = np.random.default_rng(seed)
    task, x = np.repeat(np.arange(n_tasks), n_rows), rng.normal(size=n_tasks * n_rows)
    weights = rng.normal(0, [0.4, 0.15], (n_tasks, 2))
    weights += [0.5, 0.3] - weights.mean(0)
    weights[:, 1] += np.where(np.arange(n_tasks) < n_tasks / 2, -0.5, 0.5)
    y, own = draw(kind, weights[task, 0] + weights[task, 1] * x, rng)
    X = pd.DataFrame({"task": task, "x": x})
    return Data(X if own is None else X.assign(own=own), y, weights)


def model(kind, n_components=0, **settings):
    common = {"task_column": "task", "unknown_task": "prior", "n_init": 1, "random_state": 0}
    return LatentMTL(n_components, likelihood=LIKELIHOODS[kind], **common | settings)


def oracle(kind, fitted, y, predictor, own):
    """Return the log-probability of y, and the probability of a new target up to y."""
    if kind == "ordinal":
        edges = np.r_[-np.inf, fitted.thresholds_, np.inf]
        below, upto = (stats.logistic.cdf(edges[y.astype(int) + k] - predictor) for k in (0, 1))
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log(upto - below), upto
    if kind == "censored":
        truth = stats.norm(predictor, fitted.scale_)
        either = np.where(own > 0, truth.logsf(y), truth.logcdf(y))
        return np.where(own == 0, truth.logpdf(y), either), truth.cdf(y)
    if kind == "negative_binomial":
        target = stats.nbinom(fitted.shape_, fitted.shape_ / (fitted.shape_ + np.exp(predictor)))
    elif kind == "student_t":
        target = stats.t(fitted.df_, predictor, fitted.scale_)
    elif kind == "gamma":
        target = stats.gamma(fitted.shape_, scale=np.exp(predictor) / fitted.shape_)
    elif kind == "binomial":
        target = stats.binom(own, special.expit(predictor))
    else:
        target = stats.norm(predictor, np.sqrt(fitted.noise_variance_ / own))
    return getattr(target, "logpdf" if hasattr(target.dist, "pdf") else "logpmf")(y), target.cdf(y)
