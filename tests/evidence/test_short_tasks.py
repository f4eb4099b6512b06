"""Tasks with fewer rows than weights have a solver of their own, which reaches the same model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone

from latentmtl import LatentMTL
from latentmtl._em.problem import Problem
from latentmtl._evidence.short_tasks import ShortEvidence
from latentmtl._selection import cost
from latentmtl._selection.search import Search
from latentmtl.datasets import make_tasks
from latentmtl.priors import MultinomialPrior


def table(likelihood, n_tasks=40, n_samples=None):
    sizes = 1 + np.arange(n_tasks) % 11 if n_samples is None else n_samples
    return make_tasks(
        n_tasks=n_tasks, n_samples=sizes, n_features=9, n_components=1, likelihood=likelihood,
        as_frame=False, return_X_y=True, random_state=0,
    )  # fmt: skip


@pytest.fixture
def are_short(monkeypatch):
    """Whether each E-step had the evidence of short tasks."""
    seen, e_step = [], Problem.e_step

    def noting(problem, state):
        result = e_step(problem, state)
        seen.append(isinstance(result.evidence[0], ShortEvidence))
        return result

    monkeypatch.setattr(Problem, "e_step", noting)
    return seen


@pytest.fixture
def both_fits(monkeypatch, are_short):
    monkeypatch.setattr(Search, "rough_tolerance", 1e-4)  # The priors are learned from rough fits.

    def fit(model, *arguments, **keywords):
        for is_short in (False, True):
            monkeypatch.setattr(cost, "_are_short", lambda *_, answer=is_short: answer)
            are_short.clear()
            yield clone(model).fit(*arguments, **keywords)
            assert are_short[0] == is_short

    return fit


def assert_agree(dense, short):
    assert short.lower_bound_ == pytest.approx(dense.lower_bound_, abs=0.05)
    for name in ("coef_", "intercept_", "coef_std_"):
        assert_allclose(getattr(short, name), getattr(dense, name), atol=5e-3, err_msg=name)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("gaussian", {"n_components": 1}),
        ("gaussian", {"likelihood": "student_t", "n_components": 0}),
        ("logistic", {}),
        ("logistic", {"n_components": 0, "shared_features": list(range(7))}),
        ("poisson", {"n_components": 1, "covariance_type": "spherical"}),
        ("poisson", {"likelihood": "negative_binomial", "n_components": 0}),
        ("poisson", {"prior": MultinomialPrior(False), "n_components": 2, "n_init": 1}),
    ],
    ids=str,
)
def test_both_solvers_reach_one_model(both_fits, kind, settings):
    X, y, task = table(kind)
    model = LatentMTL(**{"likelihood": kind, "tol": 1e-7, "random_state": 0} | settings)
    weight = np.arange(len(y)) % 5 // 2 + (np.arange(len(y)) > 20)
    if settings.get("likelihood") == "student_t":  # It would fit repeated rows exactly.
        weight = np.minimum(weight, 1)
    dense, short = both_fits(model, X, y, weight, task=task)
    assert_agree(dense, short)
    assert_agree(*(each.adapt(X[:30], y[:30], task=task[:30]) for each in (dense, short)))


@pytest.mark.parametrize("kind", ["gaussian", "poisson"])
def test_without_priors_both_reach_variances_of_zero(both_fits, kind):
    X, y, task = table(kind, 150)
    X = np.column_stack([X, np.random.default_rng(1).normal(size=(len(X), 5))])
    model = LatentMTL(0, likelihood=kind, regularization=0, covariance_type="diag", tol=1e-7)
    dense, short = both_fits(model, sparse.csr_array(X), y, task=task)
    assert np.diag(short.task_covariance_).min() < 1e-5
    assert short.lower_bounds_[-1] == pytest.approx(dense.lower_bounds_[-1], abs=1e-5)
    assert_allclose(short.task_covariance_, dense.task_covariance_, atol=2e-3)


def test_columns_are_centred_within_tasks(both_fits):
    X, y, task = table("gaussian", n_samples=5 + np.arange(40) % 4)
    y += 3 * X[:, 0] + np.random.default_rng(0).normal(0, 3, 40)[task]
    X[:, 0] += 10 * (task % 3)  # The first slope is steep within tasks, and flat between them.
    dense, short = both_fits(LatentMTL(1, tol=1e-7), X, y, task=task)
    assert short._model.population.centring is not None
    assert_agree(dense, short)


def test_tasks_may_share_their_rows(both_fits):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(11, 9))
    Y = 1.0 * (X @ rng.normal(0.5, 1, (9, 40)) + rng.logistic(size=(11, 40)) > 0)
    Y[rng.random(Y.shape) < 0.2] = np.nan
    assert_agree(*both_fits(LatentMTL(0, likelihood="logistic", tol=1e-7), X, Y))


@pytest.mark.parametrize(("longest", "is_short"), [(4, True), (400, False)])
def test_a_few_long_tasks_outweigh_many_short_ones(are_short, longest, is_short):
    X, y, task = table("logistic", 300, np.r_[np.full(298, 4), longest, longest])
    LatentMTL(0, likelihood="logistic", tol=0.1).fit(X, y, task=task)
    assert set(are_short) == {is_short}
