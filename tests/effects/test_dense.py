"""Small fits with effects against one dense joint Gaussian."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from latentmtl.effects import Drift, EffectRows, Group, Smooth
from latentmtl.priors import MultinomialPrior
from tests.effects.panels import conditioned, design, kernel, model, panel, population_mean, same

pytestmark = pytest.mark.filterwarnings("ignore::latentmtl.DataWarning")

CASES = {
    "nested": (["school"], lambda: [Group("school", ["x"])]),
    "crossed": (["school", "rater"], lambda: [Group("school"), Group("rater", ["x"])]),
    "drift": (["time"], lambda: [Drift("time", trend=False)]),
    "all": (["rater", "time"], lambda: [Drift("time", trend=False), Group("rater")]),
}


def fitted(case, n_components=0, **settings):
    columns, effects = CASES[case]
    X, y = panel()
    X = X[["task", "x", *columns]]
    return model(effects(), n_components, **settings).fit(X, y), X, y


def other_rows(X):
    """Known and new tasks, levels and times: before, between, at and after the known ones."""
    rng = np.random.default_rng(1)
    new = {"task": rng.integers(14, size=60), "school": rng.integers(6, size=60)}
    new |= {"rater": rng.integers(9, size=60), "time": rng.integers(-8, 60, size=60) / 2}
    return pd.DataFrame(new | {"x": rng.normal(size=60), "z": 2 * rng.normal(size=60)})[X.columns]


def marginal(fit, X, **options):
    return kernel(fit, X, X, **options) + fit.noise_variance_ * np.eye(len(X))


@pytest.mark.parametrize("n_components", [0, 1])
@pytest.mark.parametrize("case", CASES)
def test_the_likelihood_and_the_predictions_are_exact(case, n_components):
    fit, X, y = fitted(case, n_components, regularization=0)
    residual, new = y - population_mean(fit, X), other_rows(X)
    exact = multivariate_normal(cov=marginal(fit, X)).logpdf(residual)
    assert_allclose([fit.lower_bound_, fit.log_evidence(X, y)], exact, atol=1e-5)
    prior = np.diag(marginal(fit, new))
    mean, variance = conditioned(marginal(fit, X), kernel(fit, new, X), prior, residual)
    found = fit.predict(new, return_std=True)
    assert_allclose(found, [population_mean(fit, new) + mean, np.sqrt(variance)], atol=1e-6)
    assert_allclose(fit.predict(new), found[0], atol=1e-9)

    columns = design(X, ["x"])
    information = columns.T @ np.linalg.solve(marginal(fit, X), columns)
    assert_allclose(columns.T @ np.linalg.solve(marginal(fit, X), residual), 0, atol=1e-5)
    errors = np.sqrt(np.diag(np.linalg.inv(information)))
    assert_allclose(fit.summary().weights["std_error"], errors, rtol=0.03 if n_components else 1e-5)


@pytest.mark.parametrize("case", CASES)
def test_no_variance_could_be_better(case):
    fit, X, y = fitted(case, regularization=0, tol=1e-9)
    residual = y - population_mean(fit, X)
    names = [(fit, "noise_variance_"), (fit, "task_covariance_")]
    for effect in fit.effects_:
        known = (
            "covariance_",
            "variance_",
            "shared_variance_",
            "persistence_",
            "shared_persistence_",
        )
        names += [(effect, name) for name in known if hasattr(effect, name)]
    for (owner, name), power in product(names, (0.98, 1.02)):
        value = getattr(owner, name)
        setattr(owner, name, value**power if "persistence" in name else value * power)
        assert multivariate_normal(cov=marginal(fit, X)).logpdf(residual) < fit.lower_bound_ + 1e-5
        setattr(owner, name, value)


def test_each_task_and_level_has_its_exact_posterior():
    fit, X, y = fitted("crossed", regularization=0)
    residual, rater = y - population_mean(fit, X), fit.effects_[1]
    crossed = (X["rater"].to_numpy() == 2) * (rater.covariance_ @ design(X, ["x"]).T)
    mean, variance = conditioned(marginal(fit, X), crossed, np.diag(rater.covariance_), residual)
    assert_allclose([rater.intercept_[2], rater.coef_[2, 0]], mean, atol=1e-6)
    assert_allclose([rater.intercept_std_[2], rater.coef_std_[2, 0]], np.sqrt(variance), atol=1e-6)

    crossed = (X["task"].to_numpy() == 5) * (fit.task_covariance_ @ design(X, ["x"]).T)
    exact = fit.task_covariance_ - crossed @ np.linalg.solve(marginal(fit, X), crossed.T)
    assert_allclose(fit.coef_covariance(5), exact, atol=1e-8)
    assert_allclose([fit.intercept_std_[5], fit.coef_std_[5, 0]], np.diag(exact) ** 0.5, atol=1e-6)
    draws = fit.sample_coef(20_000, tasks=[5], random_state=0)[:, 0]
    assert_allclose(draws.std(0), np.diag(exact) ** 0.5, rtol=0.02)


def test_default_intervals_hold_the_error_of_the_mean():
    """With a nearly flat prior on the mean, that is universal kriging."""
    X, y = panel(n_tasks=150, n_rows=3)
    X = X[["task", "x", "rater"]]
    fit, new = model(["rater"], regularization=1e-6, shared_features=["x"]).fit(X, y), other_rows(X)
    fit.task_covariance_ = np.diag([fit.task_covariance_.item(), 0.0])

    def wide(a, b):
        return kernel(fit, a, b) + 1e5 * design(a, ["x"]) @ design(b, ["x"]).T

    among = wide(X, X) + fit.noise_variance_ * np.eye(len(X))
    variance = conditioned(among, wide(new, X), np.diag(wide(new, new)), y)[1]
    assert_allclose(
        fit.predict(new, return_std=True)[1] ** 2 - fit.noise_variance_, variance, rtol=0.02
    )


@pytest.mark.parametrize("prior", ["laplace", "multinomial", "dirichlet_process", "markov"])
def test_under_any_prior_the_means_are_exact_given_s(prior):
    size = {"dirichlet_process": "auto", "multinomial": 2}.get(prior, 1)
    fit, X, y = fitted("crossed", size, prior=prior, n_init=1, tol=1e-10)
    mixing = np.column_stack([fit.components_intercept_, fit.components_])
    level = population_mean(fit, X) + (design(X, ["x"]) * (fit.latent_ @ mixing)[X["task"]]).sum(1)
    among = kernel(fit, X, X, with_components=False)
    mean = conditioned(marginal(fit, X, with_components=False), among, 0, y - level)[0]
    assert_allclose(fit.predict(X), level + mean, atol=2e-3)


@pytest.mark.parametrize("shared_covariance", [True, False])
def test_the_bound_under_clusters_is_just_below_the_sum_over_all_assignments(shared_covariance):
    X, y = panel(n_tasks=7)
    X, y = X[["task", "x", "rater"]], y + 3 * X["x"] * (X["task"] % 2)
    prior = MultinomialPrior(shared_covariance=shared_covariance)
    fit = model(["rater"], 2, prior=prior, n_init=2).fit(X, y)
    centres, columns = (
        np.column_stack([fit.components_intercept_, fit.components_]),
        design(X, ["x"]),
    )
    psi, fit.task_covariance_ = np.broadcast_to(fit.task_covariance_, (2, 2, 2)), np.zeros((2, 2))
    rest, terms = marginal(fit, X, with_components=False), []
    for labels in map(np.array, product(range(2), repeat=7)):
        own = labels[X["task"]]
        mean = population_mean(fit, X) + (columns * centres[own]).sum(1)
        within = same(X, X, "task") * (np.einsum("ni,nij->nj", columns, psi[own]) @ columns.T)
        density = multivariate_normal(mean, rest + within).logpdf(y)
        terms.append(density + np.log(fit.prior_.weights_[labels]).sum())
    assert 0 <= logsumexp(terms) - fit.lower_bound_ + 1e-6 < 0.5


@pytest.mark.parametrize(
    "effect",
    [Smooth("z"), Smooth("z", per_task=True), Smooth("z", period=3.0), Drift("z")],
    ids=repr,
)
def test_curves_and_trends_are_a_gaussian_process(effect):
    X, y = panel()
    X = X[["task", "x", "z"]]
    fit, new = model([effect], regularization=0).fit(X, y), other_rows(X)
    prepared, estimates = fit.effects_[0], fit._model.describe().blocks
    fit.effects_ = []

    def blocks(frame):
        return prepared.blocks(EffectRows(None, frame["z"].to_numpy(), frame[["z"]].to_numpy()))

    def full(a, b):
        total = kernel(fit, a, b)
        for left, right, found in zip(blocks(a), blocks(b), estimates, strict=True):
            own = left.design @ found.prior_covariance @ right.design.T
            if left.time is not None:
                own = own * found.persistence ** np.abs(left.time[:, None] - right.time)
            total = total + (own * same(a, b, "task") if left.per_task else own)
        return total

    among, residual = full(X, X) + fit.noise_variance_ * np.eye(len(X)), y - population_mean(fit, X)
    assert_allclose(fit.lower_bound_, multivariate_normal(cov=among).logpdf(residual), atol=1e-4)
    prior = np.diag(full(new, new)) + fit.noise_variance_
    mean, variance = conditioned(among, full(new, X), prior, residual)
    expected = [population_mean(fit, new) + mean, np.sqrt(variance)]
    assert_allclose(fit.predict(new, return_std=True), expected, atol=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_adapting_is_conditioning_whether_row_by_row_or_at_once(case):
    fit, X, y = fitted(case, regularization=0)
    more = other_rows(X)[:12]
    targets = np.random.default_rng(2).normal(size=12)
    at_once, by_row = fit.adapt(more, targets), fit
    for j in range(12):
        by_row = by_row.adapt(more[j : j + 1], targets[j : j + 1])
    seen, new = pd.concat([X, more]), other_rows(X)
    residual, prior = np.r_[y, targets] - population_mean(fit, seen), np.diag(marginal(fit, new))
    mean, variance = conditioned(marginal(fit, seen), kernel(fit, new, seen), prior, residual)
    expected = [population_mean(fit, new) + mean, np.sqrt(variance)]
    assert_allclose(at_once.predict(new, return_std=True), expected, atol=1e-6)
    assert_allclose(by_row.predict(new, return_std=True), expected, atol=1e-6)
