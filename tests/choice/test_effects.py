"""Effects on several linear predictors, against the exact posterior and the logistic model."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.special import log_softmax, softmax

from latentmtl import LatentMTL, plot
from latentmtl.effects import Drift, Group, Smooth
from tests.choice.surveys import chooser, labelled, survey


def exact_draws(design, fixed, chosen, covariance):
    """Importance samples of u ~ N(0, covariance), given choices from softmax(fixed + design u)."""
    values, vectors = np.linalg.eigh(covariance)
    root = vectors * np.sqrt(np.maximum(values, 0))
    design, mode, rows = design @ root, np.zeros(len(root)), np.arange(len(chosen))
    for _ in range(20):
        chances = softmax(fixed + design @ mode, axis=1)
        centred = design - np.einsum("na,naq->nq", chances, design)[:, None]
        flat = (np.sqrt(chances)[..., None] * centred).reshape(-1, len(mode))
        hessian = np.eye(len(mode)) + flat.T @ flat
        mode = mode + np.linalg.solve(hessian, centred[rows, chosen].sum(0) - mode)
    normal = np.random.default_rng(0).normal(size=(4000, len(mode)))
    normal = np.vstack([normal, -normal])
    draws = mode + normal @ np.linalg.inv(np.linalg.cholesky(hessian))
    chances = log_softmax(fixed[..., None] + design @ draws.T, axis=1)
    shares = softmax(chances[rows, chosen].sum(0) + 0.5 * (normal**2 - draws**2).sum(1))
    assert 1 / (shares**2).sum() > 1000
    return draws @ root.T, shares, np.exp(chances) @ shares


def assert_moments(mean, std, draws, shares):
    exact = shares @ draws
    spread = np.sqrt(shares @ (draws - exact) ** 2)
    assert_allclose((mean - exact) / spread, 0, atol=0.15)
    assert_allclose(std, spread, rtol=0.07)


@pytest.fixture(scope="module")
def commuters():
    X, _, weights = labelled(n_tasks=6, n_rows=70)
    rng = np.random.default_rng(1)
    job = rng.integers(0, 5, len(X))
    utility = (
        weights[X["town"], :, 0] + np.outer(X["age"], [1, 0, -1]) + rng.normal(size=(5, 3))[job]
    )
    return X[["town", "age"]].assign(job=job), (utility + rng.gumbel(size=utility.shape)).argmax(1)


def classifier(*effects, **settings):
    return LatentMTL(
        0, likelihood="logistic", task_column="town", effects=list(effects), **settings
    )


def test_classes_have_the_exact_posterior(commuters):
    X, y = commuters
    model = classifier("job", regularization=0, shared_features=["age"]).fit(X, y)
    (group,) = model.effects_
    assert group.intercept_.shape == group.intercept_std_.shape == (5, 3)
    assert group.coef_.shape == (5, 3, 0)
    levels = np.hstack([np.eye(6)[X["town"]], np.eye(5)[X["job"]]])
    design = np.einsum("nl,ac->nalc", levels, np.eye(3)).reshape(len(X), 3, -1)
    of_jobs = group.covariance_.item() * 1.5 * (np.eye(3) - 1 / 3)
    covariance = block_diag(*[model.task_covariance_] * 6, *[of_jobs] * 5)
    fixed = model.mean_intercept_ + np.outer(X["age"], model.mean_coef_[:, 0])
    draws, shares, chances = exact_draws(design, fixed, y, covariance)
    assert_moments(group.intercept_.ravel(), group.intercept_std_.ravel(), draws[:, 18:], shares)
    own = (model.intercept_ - model.mean_intercept_).ravel()
    assert_moments(own, model.intercept_std_.ravel(), draws[:, :18], shares)
    assert_allclose(model.predict_proba(X), chances, atol=0.01)
    # At the maximum of the likelihood, the variance is the levels' mean square.
    assert group.covariance_.item() == pytest.approx(np.mean(shares @ draws[:, 18:] ** 2), rel=0.05)


def test_choices_have_the_exact_posterior():
    rng = np.random.default_rng(2)
    X = survey(n_people=10, n_situations=40, tastes=np.zeros((10, 1)))[0]
    X["brand"] = rng.integers(0, 8, len(X))
    utility = rng.normal(-1, 0.7, 10)[X["person"]] * X["price"] + rng.normal(size=8)[X["brand"]]
    chosen = (utility.to_numpy() + rng.gumbel(size=len(X))).reshape(-1, 3).argmax(1)
    model = chooser(0, effects=["brand"], regularization=0).fit(X, np.eye(3)[chosen].ravel())
    (group,), price = model.effects_, X[["price"]].to_numpy()
    design = np.hstack([np.eye(10)[X["person"]] * price, np.eye(8)[X["brand"]]]).reshape(-1, 3, 18)
    variances = np.repeat([model.task_covariance_.item(), group.covariance_.item()], [10, 8])
    fixed = (price @ model.mean_coef_).reshape(-1, 3)
    draws, shares, chances = exact_draws(design, fixed, chosen, np.diag(variances))
    assert_moments(group.intercept_, group.intercept_std_, draws[:, 10:], shares)
    own = (model.coef_ - model.mean_coef_).ravel()
    assert_moments(own, model.coef_std_.ravel(), draws[:, :10], shares)
    assert_allclose(model.predict_proba(X)[:, 1], chances.ravel(), atol=0.01)
    assert group.covariance_.item() == pytest.approx(np.mean(shares @ draws[:, 10:] ** 2), rel=0.05)


def test_a_curve_and_a_drift_for_each_class_are_found():
    X, rng = labelled(n_tasks=8, n_rows=120)[0][["town", "age"]], np.random.default_rng(3)
    X["week"] = np.tile(np.arange(120) // 10, 8)
    truth = np.column_stack([2 * np.cos(2 * X["age"]), 2 * np.sin(X["week"] / 2), 0 * X["age"]])
    y = (truth + rng.gumbel(size=truth.shape)).argmax(1)
    plain, model = (
        classifier(*e, tol=1e-3).fit(X, y) for e in ([], [Smooth("age"), Drift("week")])
    )
    errors = [np.abs(m.predict_proba(X) - softmax(truth, 1)).mean() for m in (plain, model)]
    assert errors[1] < 0.3 * errors[0]

    parts, pyplot = model.explain(X), pytest.importorskip("matplotlib.pyplot")
    utilities = [parts.filter(regex=f"^{c}: ").sum(axis=1) for c in range(3)]
    assert_allclose(softmax(utilities, axis=0).T, model.predict_proba(X, integrate=False))
    ages, curve = plot.effect(model, "age").lines[0].get_data()
    gap = (curve - 4 / 3 * np.cos(2 * ages))[np.abs(ages) < 2]
    assert gap.std() < 0.25
    pyplot.close("all")


def test_a_new_level_is_learned_and_saved(commuters):
    X, y = commuters
    is_new = (X["job"] == 4).to_numpy()
    whole = classifier(Group("job")).fit(X, y)
    adapted = classifier(Group("job")).fit(X[~is_new], y[~is_new]).adapt(X[is_new], y[is_new])
    loaded = pickle.loads(pickle.dumps(adapted))
    assert_allclose(loaded.predict_proba(X), adapted.predict_proba(X), atol=1e-9)
    assert np.abs(loaded.predict_proba(X) - whole.predict_proba(X))[is_new].mean() < 0.02
    assert "Group(job)" in str(loaded.summary())
    assert whole.variance_table()["group"].tolist()[-1] == "job"
