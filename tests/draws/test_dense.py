"""Joint draws against the covariance of one dense Gaussian."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.stats import kurtosis

from latentmtl import LatentMTL
from latentmtl._numerics.chain import Chain
from latentmtl.effects import Drift, Group
from tests.effects.panels import design, kernel, model, panel, population_mean, same

N = 20_000
CASES = {
    "no effects": ([], list),
    "nested and crossed": (["school", "rater"], lambda: ["school", Group("rater", slopes=["x"])]),
    "drift": (["time", "school"], lambda: [Drift("time", trend=False), "school"]),
}


def assert_drawn_from(draws, mean, covariance, slack=0.0):
    """Whitened draws have no mean and unit variance in every direction, within sampling error."""
    values, vectors = np.linalg.eigh(covariance)
    used = values > 1e-7 * values.max()
    assert np.abs(vectors[:, ~used].T @ (draws - mean[:, None])).max(initial=0) < 1e-2
    white = (vectors[:, used] / np.sqrt(values[used])).T @ (draws - mean[:, None])
    assert np.abs(white.mean(1)).max() < 4.5 / np.sqrt(N) + slack
    spreads = np.sqrt(np.linalg.eigvalsh(np.cov(white)))
    assert np.abs(spreads - 1).max() < (np.sqrt(used.sum()) + 2.5) / np.sqrt(N) + slack


def some_rows(X, size=30):
    """Known and new tasks, levels and times: before, between, at and after the known ones."""
    rng = np.random.default_rng(1)
    new = {"task": rng.choice([0, 1, 2, 5, 200, 201], size), "school": rng.choice([0, 1, 90], size)}
    new |= {"rater": rng.integers(5, 9, size=size), "time": rng.integers(-8, 60, size=size) / 2}
    return pd.DataFrame(new | {"x": rng.normal(size=size)})[X.columns]


def posterior(covariance, X, new, noise, residual):
    gain = np.linalg.solve(covariance(X, X) + noise * np.eye(len(X)), covariance(X, new)).T
    return gain @ residual, covariance(new, new) - gain @ covariance(X, new)


@pytest.mark.parametrize("width", [1, 3])
def test_a_chain_draws_with_the_inverse_of_its_precision(width):
    rng = np.random.default_rng(0)
    own, link = np.tile(6.0 * np.eye(width), (5, 1, 1)), rng.normal(size=(4, width, width))
    precision = sparse.block_diag(own).toarray()
    precision[:-width, width:] += sparse.block_diag(link).toarray()
    precision[width:, :-width] += sparse.block_diag(link).toarray().T
    root = Chain(own, link).draw(np.eye(5 * width))
    assert_allclose(root @ root.T, np.linalg.inv(precision), atol=1e-12)


@pytest.mark.parametrize("n_components", [0, 1])
@pytest.mark.parametrize("case", CASES)
def test_targets_have_the_covariance_of_the_gaussian_process(case, n_components):
    (X, y), (columns, effects) = panel(), CASES[case]
    X = X[["task", "x", *columns]]
    fit, new = model(effects(), n_components, regularization=0).fit(X, y), some_rows(X)
    fit.task_covariance_ = np.atleast_2d(fit.task_covariance_)
    mean, covariance = posterior(
        lambda a, b: kernel(fit, a, b), X, new, fit.noise_variance_, y - population_mean(fit, X)
    )
    mean += population_mean(fit, new)
    assert_drawn_from(fit.sample_y(new, N, noise=False, random_state=0), mean, covariance)
    covariance += fit.noise_variance_ * np.eye(len(new))
    assert_drawn_from(fit.sample_y(new, N, random_state=0), mean, covariance)


@pytest.mark.parametrize("case", [name for name in CASES if name != "drift"])
def test_rows_share_the_error_of_the_mean(case):
    """With a nearly flat prior on the mean, that is universal kriging."""
    (X, y), (columns, effects) = panel(n_tasks=90, n_rows=3), CASES[case]
    X = X[["task", "x", *columns]]
    fit = model(effects(), regularization=1e-6, covariance_type="full").fit(X, y)
    new = pd.concat([some_rows(X, 20), X[::3], X[::3].assign(task=np.arange(300, 390))])
    sums = sparse.block_diag([np.eye(20), np.ones((1, 90)), np.ones((1, 90))]).toarray()

    def wide(a, b):
        return kernel(fit, a, b) + 1e5 * design(a, ["x"]) @ design(b, ["x"]).T

    mean, covariance = posterior(wide, X, new, fit.noise_variance_, y)
    draws = sums @ fit.sample_y(new, N, noise=False, random_state=0)
    # The slack is what the draws add for a Psi that was estimated from 90 tasks.
    assert_drawn_from(draws, sums @ mean, sums @ covariance @ sums.T, slack=0.01)


def test_a_mean_over_tasks_has_the_right_spread_where_a_component_does_the_work():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"task": np.repeat(np.arange(120), 6), "x": rng.normal(size=720)})
    y = rng.normal(size=120)[X["task"]] * (1 + X["x"]) + 0.5 * rng.normal(size=720)
    fit = model([], 1, regularization=1e-6, covariance_type="full").fit(X, y)
    new = pd.DataFrame({"task": np.arange(240), "x": 1.0})

    def wide(a, b):
        return kernel(fit, a, b) + 1e5 * design(a, ["x"]) @ design(b, ["x"]).T

    sums = np.kron(np.eye(2), np.ones(120))
    exact = np.diag(sums @ posterior(wide, X, new, fit.noise_variance_, y)[1] @ sums.T)
    draws = sums @ fit.sample_y(new, N, noise=False, random_state=0)
    assert_allclose(draws.std(1), np.sqrt(exact), rtol=0.04)


def test_tasks_in_one_group_are_drawn_together():
    X, y = panel()
    X = X[["task", "x", "school"]]
    fit = model(["school"], regularization=0, covariance_type="full").fit(X, y)
    tasks, psi = np.array([0, 1, 7, 99]), fit.task_covariance_
    crossed = np.vstack([(X["task"].to_numpy() == k) * (psi @ design(X, ["x"]).T) for k in tasks])
    gain = np.linalg.solve(kernel(fit, X, X) + fit.noise_variance_ * np.eye(len(X)), crossed.T).T
    mean = np.tile([fit.mean_intercept_, *fit.mean_coef_], 4) + gain @ (y - population_mean(fit, X))
    draws = fit.sample_coef(N, tasks=tasks, random_state=0).reshape(N, -1).T
    assert_drawn_from(draws, mean, np.kron(np.eye(4), psi) - gain @ crossed.T)


def test_the_markov_chain_is_drawn_whole():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"task": np.repeat(np.r_[0:12, 14:30], 3), "x": rng.normal(size=84)})
    y = np.sin(X["task"] / 3) + np.cos(X["task"] / 3) * X["x"] + 0.4 * rng.normal(size=84)
    fit = model([], 2, prior="markov", regularization=0, covariance_type="full", tol=1e-3)
    fit.fit(X, y)
    mixing = np.column_stack([fit.components_intercept_, fit.components_])
    # s is a linear function of the first task's s and of the innovations.
    reach = np.zeros((34, 2, 34, 2))
    for later, earlier in zip(*np.tril_indices(34), strict=True):
        reach[later, :, earlier] = np.linalg.matrix_power(fit.prior_.transition_, later - earlier)
    reach[:, :, 0] *= np.sqrt(10)

    def covariance(a, b):
        left, right = (
            np.einsum("nh,nhtl->ntl", design(c, ["x"]) @ mixing.T, reach[c["task"]]) for c in (a, b)
        )
        return np.tensordot(left, right, ((1, 2), (1, 2))) + kernel(fit, a, b, False)

    new = pd.DataFrame({"task": np.repeat([3, 4, 12, 13, 29, 33, 31], 2), "x": [0.0, 1.0] * 7})
    mean, exact = posterior(covariance, X, new, fit.noise_variance_, y - population_mean(fit, X))
    draws = fit.sample_y(new, N, noise=False, random_state=0)
    assert_drawn_from(draws, mean + population_mean(fit, new), exact)


def clustered(n_tasks=40, n_rows=3, spread=0.3):
    rng = np.random.default_rng(0)
    task = np.repeat(np.arange(n_tasks), n_rows)
    X = pd.DataFrame({"task": task, "x": rng.normal(size=len(task))})
    weights = np.outer(np.arange(n_tasks) % 2 - 0.5, [2, 2]) + spread * rng.normal(
        size=(n_tasks, 2)
    )
    return X, (design(X, ["x"]) * weights[task]).sum(1) + 0.7 * rng.normal(size=len(task))


def test_clusters_give_the_covariance_of_a_mixture_of_dense_gaussians():
    X, y = clustered()
    fit = model([], 2, prior="multinomial", regularization=0, covariance_type="full", n_init=1)
    fit.fit(X, y)
    torn = np.argsort(np.abs(fit.latent_[:, 0] - 0.5))[:2]
    new = pd.DataFrame({"task": np.repeat([*torn, 99], 2), "x": [0.0, 1.0] * 3})
    means, shares = [], np.vstack([fit.latent_[torn], fit.prior_.weights_]).repeat(2, 0).T
    for centre in np.column_stack([fit.components_intercept_, fit.components_]):
        before, after = (population_mean(fit, a) + design(a, ["x"]) @ centre for a in (X, new))
        mean, within = posterior(
            lambda a, b: kernel(fit, a, b, False), X, new, fit.noise_variance_, y - before
        )
        means.append(after + mean)
    mean = (shares * means).sum(0)
    between = (shares * (means - mean)).T @ (means - mean) * same(new, new, "task")
    draws = fit.sample_y(new, N, noise=False, random_state=0)
    assert_drawn_from(draws, mean, within + between, slack=0.01)


def test_tasks_that_copy_one_atom_share_its_error():
    X, y = clustered(n_tasks=8, n_rows=20, spread=0.0)
    fit = model([], 1, prior="dirichlet_process", regularization=0, covariance_type="full")
    fit.fit(X, y)
    assert fit.task_labels_.tolist() in ([0, 1] * 4, [1, 0] * 4)
    mixing = np.column_stack([fit.components_intercept_, fit.components_])

    def covariance(a, b):
        is_same = a["task"].to_numpy()[:, None] % 2 == b["task"].to_numpy() % 2
        atoms = design(a, ["x"]) @ mixing.T @ mixing @ design(b, ["x"]).T
        return is_same * atoms + kernel(fit, a, b, False)

    new = pd.DataFrame({"task": np.arange(4), "x": 1.0})
    exact = posterior(covariance, X, new, fit.noise_variance_, y)[1]
    found = np.cov(fit.sample_y(new, N, noise=False, random_state=0))
    assert exact[0, 2] > 0.3 * exact[0, 0]
    assert_allclose(found, exact, atol=0.04 * exact.max())


def test_a_new_task_has_the_tails_of_the_laplace_prior():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"task": np.repeat(np.arange(200), 8), "x": rng.normal(size=1600)})
    y = rng.laplace(size=200)[X["task"]] * (1 + X["x"]) + 0.1 * rng.normal(size=1600)
    fit = LatentMTL(1, prior="laplace", task_column="task", unknown_task="prior").fit(X, y)
    new = pd.DataFrame({"task": [999], "x": [1.0]})
    draws = fit.sample_y(new, 4 * N, random_state=0)[0]
    assert_allclose(draws.std(), fit.predict(new, return_std=True)[1], rtol=0.02)
    assert 2.4 < kurtosis(draws) < 3.6
