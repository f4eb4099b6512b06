"""The softmax against numerical integration, the logistic model and scikit-learn."""

import numpy as np
import pytest
from numpy.polynomial.hermite_e import hermegauss
from numpy.testing import assert_allclose
from scipy.special import log_softmax, logsumexp, softmax
from sklearn.linear_model import LogisticRegression

from latentmtl import LatentMTL
from latentmtl._numerics.normal_draws import fitted_draws, sobol_draws
from latentmtl.likelihoods._log_softmax import expected_log_softmax
from tests.choice.surveys import NAMES, chooser, labelled, survey

SAMPLING_ERROR = 0.002
"""Of the bound, for each situation, as docs/mathematics.md states it."""


def grid(n_dimensions, n_nodes=30):
    """Return Gauss-Hermite nodes, of shape (nodes, dimensions), and their shares."""
    nodes, shares = hermegauss(n_nodes)
    index = np.indices([n_nodes] * n_dimensions).reshape(n_dimensions, -1).T
    return nodes[index], (shares / shares.sum())[index].prod(1)


@pytest.mark.parametrize("draws", [sobol_draws, fitted_draws])
@pytest.mark.parametrize("n_dimensions", [1, 4, 40])
def test_draws_have_the_normals_first_moments(draws, n_dimensions):
    points = draws(n_dimensions, 32)
    assert_allclose(points.mean(1), 0, atol=1e-12)
    assert_allclose(points @ points.T / points.shape[1], np.eye(n_dimensions), atol=1e-10)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_expectations_are_those_of_quadrature(size):
    rng = np.random.default_rng(0)
    mean, root = rng.normal(size=(20, size)), np.tril(rng.normal(0, 0.7, (20, size, size)))
    nodes, shares = grid(size, 20)
    logs = log_softmax(np.insert(mean[..., None] + root @ nodes.T, 0, 0.0, axis=1), axis=1)
    others = np.exp(logs[:, 1:])
    value, slope, curvature = expected_log_softmax(mean, root)
    assert np.abs(value - logs[:, 0] @ shares).mean() < SAMPLING_ERROR
    assert_allclose(slope, -others @ shares, atol=0.005)
    crossed = (others * shares) @ others.swapaxes(1, 2)
    expected = (others @ shares)[..., None] * np.eye(size) - crossed
    assert np.abs(curvature - expected).mean() < SAMPLING_ERROR


@pytest.mark.parametrize("n_alternatives", [3, 6])  # Fewer dimensions than the weights, and more.
def test_the_bound_is_just_below_the_evidence(n_alternatives):
    tastes = np.random.default_rng(1).normal([-1.0, 0.5], 0.8, (12, 2))
    X, y, _ = survey(n_situations=5, n_alternatives=n_alternatives, tastes=tastes)
    model = chooser(0, covariance_type="full").fit(X, y)
    nodes, shares = grid(2, 40)
    weights = model.mean_coef_ + nodes @ np.linalg.cholesky(model.task_covariance_).T
    utility = (X[NAMES[:2]].to_numpy() @ weights.T).reshape(-1, n_alternatives, len(weights))
    chosen = log_softmax(utility, axis=1).reshape(len(y), -1)[y == 1]
    evidence = logsumexp(chosen.reshape(12, 5, -1).sum(1), b=shares, axis=1).sum()
    assert evidence - 0.3 < model.lower_bound_ <= evidence + SAMPLING_ERROR * y.sum()
    assert model.log_evidence(X, y) == pytest.approx(model.lower_bound_, abs=0.01)


def test_the_bound_of_several_classes_is_just_below_the_evidence():
    X, y, _ = labelled(10, 8)
    model = LatentMTL(0, likelihood="logistic", task_column="town", shared_features=["age"])
    model.fit(X[["town", "age"]], y)
    values, vectors = np.linalg.eigh(model.task_covariance_)  # Of the three intercepts.
    nodes, shares = grid(2, 40)
    levels = model.mean_intercept_ + nodes @ (vectors[:, 1:] * np.sqrt(values[1:])).T
    utility = (X[["age"]].to_numpy() @ model.mean_coef_.T)[:, None] + levels
    chosen = log_softmax(utility, axis=-1)[np.arange(80), :, np.searchsorted(model.classes_, y)]
    evidence = logsumexp(chosen.reshape(10, 8, -1).sum(1), b=shares, axis=1).sum()
    assert evidence - 0.3 < model.lower_bound_ <= evidence + SAMPLING_ERROR * len(y)


@pytest.mark.parametrize("settings", [{}, {"regularization": 0, "covariance_type": "full"}])
def test_pairs_agree_with_the_logistic_fit_on_their_difference(settings):
    X, y, _ = survey(60, 12, n_alternatives=2)
    choices = chooser(**settings).fit(X, y)
    differences = X[::2].assign(**{name: X[name][::2] - X[name][1::2].to_numpy() for name in NAMES})
    logistic = LatentMTL(likelihood="logistic", task_column="person", fit_intercept=False)
    differences = differences.drop(columns="visit")
    logistic.set_params(**settings).fit(differences, y[::2])
    assert_allclose(choices.coef_, logistic.coef_, atol=0.02)
    assert_allclose(choices.predict_proba(X)[::2], logistic.predict_proba(differences), atol=0.005)
    assert choices.lower_bound_ == pytest.approx(logistic.lower_bound_, abs=0.1)


def test_probabilities_average_the_softmax_over_the_posterior():
    X, y, _ = survey(n_alternatives=4)
    model, rows = chooser().fit(X, y), X[:32]
    draws = model.sample_coef(20_000, tasks=[0], random_state=0)[:, 0]
    expected = softmax((rows[NAMES].to_numpy() @ draws.T).reshape(8, 4, -1), axis=1).mean(-1)
    assert_allclose(model.predict_proba(rows)[:, 1], expected.ravel(), atol=0.008)
    plugged = softmax((rows[NAMES].to_numpy() @ model.coef_[0]).reshape(8, 4), axis=1)
    assert_allclose(model.predict_proba(rows, integrate=False)[:, 1], plugged.ravel())


@pytest.mark.filterwarnings("ignore::latentmtl.SingleTaskWarning")
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_one_task_without_priors_is_multinomial_regression(fit_intercept):
    X, y, _ = labelled(1, 500)
    X = X[["age", "income"]] * [1.0, 3.0] + [0.5, 0.0]
    model = LatentMTL(0, likelihood="logistic", regularization=0, fit_intercept=fit_intercept)
    plain = LogisticRegression(C=1e8, tol=1e-8, fit_intercept=fit_intercept).fit(X, y)
    assert_allclose(model.fit(X, y).coef_[0], plain.coef_, atol=0.01)
    assert_allclose(model.intercept_[0], plain.intercept_, atol=0.01)


def test_most_of_the_variance_is_found_from_few_choices():
    """The bound alone finds about three quarters here."""
    tastes = np.random.default_rng(0).normal([-2.0, 2.0, 0.0], 1.5, (1000, 3))
    X, y, _ = survey(n_situations=5, tastes=tastes)
    found = np.trace(chooser().fit(X, y).task_covariance_)
    assert 0.85 < found / tastes.var(0).sum() < 1.15


def test_most_of_the_variance_is_found_from_pairs():
    """The bound alone finds about three quarters here."""
    tastes = np.random.default_rng(0).normal([-2.0, 2.0, 0.0], 1.5, (2000, 3))
    X, y, _ = survey(n_situations=8, n_alternatives=2, tastes=tastes)
    found = np.trace(chooser(0).fit(X, y).task_covariance_)
    assert 0.88 < found / tastes.var(0).sum() < 1.12
