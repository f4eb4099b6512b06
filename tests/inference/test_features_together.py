"""Where two features meet, against one dense Gaussian built from the public attributes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.optimize import minimize
from scipy.special import expit, logit
from scipy.stats import multivariate_normal

from latentmtl import LatentMTL
from latentmtl.effects import Drift, Group
from tests import oracles
from tests.effects.panels import conditioned, design, kernel, model, panel, population_mean, same

pytestmark = pytest.mark.filterwarnings("ignore::latentmtl.DataWarning")

FLAT = 1e5
"""The variance that stands for a flat prior on the mean weights."""


def restricted_log_likelihood(covariance, columns, y):
    whitened = np.linalg.solve(covariance, np.column_stack([columns, y]))
    information, shift = columns.T @ whitened[:, :-1], columns.T @ whitened[:, -1]
    deviance = np.linalg.slogdet(2 * np.pi * covariance)[1]
    deviance += np.linalg.slogdet(information / (2 * np.pi))[1]
    return -(deviance + y @ whitened[:, -1] - shift @ np.linalg.solve(information, shift)) / 2


def test_reml_with_drift_finds_the_maximum_of_the_restricted_likelihood():
    """The mean and a trend take up much of a short shared level, which REML must give back."""
    rng = np.random.default_rng(0)
    task, time = np.indices((6, 16)).reshape(2, -1)
    X = pd.DataFrame({"task": task, "time": time, "x": time / 4.0})
    columns, steps = design(X, ["x"]), np.abs(time[:, None] - time)

    def covariance(variances, persistences):
        noise, of_tasks, own, shared = variances
        within = same(X, X, "task") * (of_tasks + own * persistences[0] ** steps)
        return noise * np.eye(len(X)) + within + shared * persistences[1] ** steps

    root = np.linalg.cholesky(covariance([0.1, 2.0, 0.5, 1.0], [0.6, 0.6]))
    y = X["x"].to_numpy() + root @ rng.normal(size=len(X))
    effects = [Drift("time", trend=False)]
    fit = model(effects, regularization="reml", shared_features=["x"], tol=1e-9).fit(X, y)
    (drift,) = fit.effects_
    variances = [fit.noise_variance_, fit.task_covariance_.item(), drift.variance_]
    persistences = [drift.persistence_, drift.shared_persistence_]
    found = np.r_[np.log([*variances, drift.shared_variance_]), logit(persistences)]

    def loss(point):
        among = covariance(np.exp(point[:4]), expit(point[4:]))
        return -restricted_log_likelihood(among, columns, y)

    best = minimize(loss, found)
    assert_allclose([-loss(found), -best.fun], fit.lower_bound_, atol=1e-4)
    assert_allclose(persistences, expit(best.x[4:]), atol=0.01)


def rotating_tasks():
    """Thirty tasks whose two slopes turn about zero, so that the transition is not symmetric."""
    rng = np.random.default_rng(0)
    turn, state = 0.9 * np.array([[0.6, -0.8], [0.8, 0.6]]), [np.array([3.0, 0.0])]
    for _ in range(29):
        state.append(turn @ state[-1] + 0.5 * rng.normal(size=2))
    task, X = np.repeat(np.arange(30), 5), rng.normal(size=(150, 2))
    return X, (X * np.array(state)[task]).sum(1) + 0.3 * rng.normal(size=150), task


def two_sided_chain(transition, steps):
    """The covariance of s at these steps, for a chain that runs both ways from step zero."""
    every = range(min(steps), max(steps) + 1)

    def response(step, shock):
        is_on_the_way = min(step, 0) <= shock <= max(step, 0)
        reach = np.linalg.matrix_power(transition, abs(step - shock)) * is_on_the_way
        return reach * (np.sqrt(10) if shock == 0 else 1)

    root = np.block([[response(step, shock) for shock in every] for step in steps])
    return root @ root.T


@pytest.mark.parametrize("adapts", [False, True])
def test_the_markov_chain_runs_backwards_from_the_first_task(adapts):
    X, y, task = rotating_tasks()
    fit = LatentMTL(2, prior="markov", regularization=0, unknown_task="prior", random_state=0)
    transition = fit.fit(X, y, task=task).prior_.transition_
    assert np.abs(transition - transition.T).max() > 0.5
    if adapts:
        fit = fit.adapt(X[:5], y[10:15], task=np.full(5, -2))
        X, y, task = np.vstack([X, X[:5]]), np.r_[y, y[10:15]], np.r_[task, np.full(5, -2)]

    tasks = np.arange(-3, 30)
    latent = two_sided_chain(transition, tasks)
    mean, covariance, _ = oracles.joint_posterior(fit, X, y, task, tasks, latent)
    rows = block_diag(*oracles.with_ones(X[: len(tasks)]))
    variance = np.diag(rows @ covariance @ rows.T) + fit.noise_variance_
    found = fit.predict(X[: len(tasks)], task=tasks, return_std=True)
    assert_allclose(found, [rows @ mean, np.sqrt(variance)], atol=1e-6)


@pytest.mark.parametrize("scatter", [3.0, 12.0])
def test_a_slope_keeps_a_variance_that_gains_two_with_the_mean_integrated_out(scatter):
    """Four tasks, whose least-squares slopes agree in all columns but one.

    At the larger scatter, the likelihood gains less than two if the mean is taken as known.
    """
    rng, n_rows = np.random.default_rng(0), 2000
    draws = np.column_stack([np.ones(n_rows), rng.normal(size=(n_rows, 7))])
    *columns, noise = np.sqrt(n_rows) * np.linalg.qr(draws)[0].T[1:]
    departures = np.array([-3, -1, 1, 3]) * np.sqrt(scatter / 20 / n_rows)
    task, X = np.repeat(np.arange(4), n_rows), np.tile(np.transpose(columns), (4, 1))
    y = task + 0.3 * X.sum(1) + departures[task] * X[:, 0] + np.tile(noise, 4)

    def log_likelihood(variance):  # of the four slopes, whose sampling variance is 1 / n_rows
        among = (variance + 1 / n_rows) * np.eye(4)
        return restricted_log_likelihood(among, np.ones((4, 1)), departures)

    gain = max(map(log_likelihood, np.geomspace(1e-5, 1, 200))) - log_likelihood(0.0)
    assert gain < 0.1 or 2.3 < gain < 2.5
    fit = LatentMTL(0).fit(X, y, task=task)
    assert list(np.diag(fit.task_covariance_)[1:] > 0) == [gain > 2] + [False] * 5


@pytest.mark.parametrize("spread", [0.0, 1.0])
def test_a_text_column_varies_between_tasks_where_the_marginal_likelihood_says_so(spread):
    rng = np.random.default_rng(0)
    task, colour = np.repeat(np.arange(30), 16), rng.integers(4, size=480)
    X = pd.DataFrame({"task": task, "colour": np.array(list("abcd"))[colour]})
    y = colour + rng.normal(size=30)[task] + spread * rng.normal(size=(30, 4))[task, colour]
    y += 0.5 * rng.normal(size=480)

    def log_likelihood(variance_of_levels):
        among = same(X, X, "task") * (1 + variance_of_levels * same(X, X, "colour"))
        return restricted_log_likelihood(among + 0.25 * np.eye(480), np.eye(4)[colour], y)

    gain = log_likelihood(0.1) - log_likelihood(0.0)
    assert abs(gain) > 5
    fit = LatentMTL(0, task_column="task").fit(X, y)
    assert list(np.diag(fit.task_covariance_)[1:] > 0) == [gain > 0] * 4
    assert (np.ptp(fit.coef_, axis=0).max() > 1e-9) == (gain > 0)


@pytest.mark.parametrize("adapts", [False, True])
def test_a_column_centred_within_tasks_has_exact_intervals_beside_a_group(adapts):
    """Mundlak's model, with a nearly flat prior on its mean, is universal kriging."""
    rng = np.random.default_rng(0)
    task, rater = np.repeat(np.arange(80), 5), rng.integers(12, size=400)
    usual = 2 * rng.normal(size=80)[task]
    X = pd.DataFrame({"task": task, "rater": rater, "x": usual + rng.normal(size=400)})
    y = rng.normal(size=80)[task] + rng.normal(size=12)[rater] - 2 * usual
    y += (1 + 0.5 * rng.normal(size=80)[task]) * (X["x"].to_numpy() - usual)
    y += 0.3 * rng.normal(size=400)
    is_first = (np.arange(400) % 5 > 0) | (task > 9) | (not adapts)
    fit = model(["rater"], regularization=1e-6, covariance_type="diag")
    fit = fit.fit(X[is_first], y[is_first])
    if adapts:
        fit = fit.adapt(X[~is_first], y[~is_first])
    centres = X.groupby("task")["x"].mean().to_numpy()

    def prior(a, b):
        left, right = (design(e, ["x"]) - np.outer(centres[e["task"]], [0, 1]) for e in (a, b))
        of_mean = left @ right.T + np.outer(centres[a["task"]], centres[b["task"]])
        of_tasks = same(a, b, "task") * (left @ fit.task_covariance_ @ right.T)
        return FLAT * of_mean + of_tasks + same(a, b, "rater") * fit.effects_[0].covariance_.item()

    new = X[::5].assign(rater=rng.integers(12, size=80), x=lambda rows: rows["x"] + 1)
    among = prior(X, X) + fit.noise_variance_ * np.eye(400)
    mean, variance = conditioned(among, prior(new, X), np.diag(prior(new, new)), y)
    predicted, std = fit.predict(new, return_std=True)
    assert_allclose(predicted, mean, atol=0.02)
    assert_allclose(std**2 - fit.noise_variance_, variance, rtol=0.02)


def test_frequencies_an_offset_and_effects_are_the_repeated_rows_less_the_offset():
    X, y = panel()
    rng = np.random.default_rng(1)
    X = X[["task", "x", "rater", "time"]].assign(known=rng.normal(size=len(X)))
    counts, effects = rng.integers(3, size=len(X)), [Group("rater"), Drift("time", trend=False)]
    fit = model(effects, regularization=0, offset_column="known")
    fit.fit(X, y + X["known"], sample_weight=counts)
    seen, y = X.loc[X.index.repeat(counts)], np.repeat(y, counts)
    among = kernel(fit, seen, seen) + fit.noise_variance_ * np.eye(len(seen))
    residual = y - population_mean(fit, seen)
    assert_allclose(fit.lower_bound_, multivariate_normal(cov=among).logpdf(residual), atol=1e-5)
    prior = np.diag(kernel(fit, X, X)) + fit.noise_variance_
    mean, variance = conditioned(among, kernel(fit, X, seen), prior, residual)
    expected = [population_mean(fit, X) + X["known"] + mean, np.sqrt(variance)]
    assert_allclose(fit.predict(X, return_std=True), expected, atol=1e-6)


def test_task_features_beside_a_group_predict_new_tasks_exactly():
    X, y = panel(n_tasks=24, n_rows=5)
    X = X[["task", "x", "school"]].assign(size=np.sin(X["task"]))
    y, is_old = y + X["size"].to_numpy() * (1 + X["x"].to_numpy()), X["task"] % 6 > 0
    old, new = X[is_old], X[~is_old]
    fit = model(["school"], regularization=0, task_features=["size"]).fit(old, y[is_old])
    average = old.groupby("task")["size"].first().mean()
    moved = np.r_[fit.task_feature_intercept_.ravel(), fit.task_feature_coef_.ravel()]
    level = population_mean(fit, X) + (X["size"] - average) * (design(X, ["x"]) @ moved)
    among = kernel(fit, old, old) + fit.noise_variance_ * np.eye(len(old))
    residual, prior = (y - level)[is_old], np.diag(kernel(fit, new, new)) + fit.noise_variance_
    assert_allclose(fit.lower_bound_, multivariate_normal(cov=among).logpdf(residual), atol=1e-5)
    mean, variance = conditioned(among, kernel(fit, new, old), prior, residual)
    expected = [level[~is_old] + mean, np.sqrt(variance)]
    assert_allclose(fit.predict(new, return_std=True), expected, atol=1e-6)


def test_reml_with_task_features_and_a_group_maximises_the_restricted_likelihood():
    X, y = panel(n_tasks=18, n_rows=5)
    X = X[["task", "x", "rater"]].assign(size=np.sin(X["task"]))
    fit = model(["rater"], regularization="reml", task_features=["size"], tol=1e-9).fit(X, y)
    columns = design(X.assign(both=X["x"] * X["size"]), ["x", "size", "both"])
    parts = [kernel(fit, X, X), fit.noise_variance_ * np.eye(len(X))]

    def restricted(logs):
        return restricted_log_likelihood(np.tensordot(np.exp(logs), parts, 1), columns, y)

    best = minimize(lambda logs: -restricted(logs), np.zeros(2))
    assert_allclose(best.x, 0, atol=2e-3)
