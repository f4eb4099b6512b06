"""Three classes or more. test_sklearn.py runs scikit-learn's checks of them."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax
from sklearn.metrics import log_loss
from sklearn.utils import get_tags

from latentmtl import LatentMTL
from latentmtl.likelihoods import LogisticLikelihood, SoftmaxLikelihood
from latentmtl.model_selection import compare_baselines, make_transfer_scorer
from tests.choice.surveys import labelled

X, Y, WEIGHTS = labelled()
FEATURES = ["age", "income"]


def classifier(*arguments, **settings):
    common = {"likelihood": "logistic", "task_column": "town", "unknown_task": "prior"}
    return LatentMTL(*arguments, random_state=0, **common | settings)


@pytest.fixture(scope="module")
def model():
    return classifier().fit(X, Y)


def test_weights_sum_to_zero_and_are_near_the_truth(model):
    assert get_tags(model).classifier_tags.multi_class
    assert model.coef_.shape == model.coef_std_.shape == (20, 3, 2)
    assert model.mean_coef_.shape == (3, 2)
    assert_allclose(model.coef_.sum(1), 0, atol=1e-12)
    assert_allclose(model.intercept_.sum(1), 0, atol=1e-12)
    z = np.r_[
        ((model.coef_ - WEIGHTS[..., 1:]) / model.coef_std_).ravel(),
        ((model.intercept_ - WEIGHTS[..., 0]) / model.intercept_std_).ravel(),
    ]
    assert 0.8 < z.std() < 1.25


def test_every_view_of_the_weights_agrees(model):
    draws = model.sample_coef(20_000, tasks=[0], random_state=0)[:, 0]
    assert_allclose(draws.std(0)[:, 1:], model.coef_std_[0], rtol=0.03)
    rows = np.column_stack([np.ones(30), X[FEATURES][:30]])
    assert_allclose(model.predict_proba(X[:30]), softmax(draws @ rows.T, 1).mean(0).T, atol=0.005)
    plugged = softmax(rows[:, 1:] @ model.coef_[0].T + model.intercept_[0], axis=1)
    assert_allclose(model.predict_proba(X[:30], integrate=False), plugged)
    table = model.coef_table().query("feature == 'walk: age'")
    assert_allclose(table["estimate"], model.coef_[:, 2, 0])
    assert np.sqrt(model.coef_covariance(0)[5, 5]) == pytest.approx(model.coef_std_[0, 2, 0])
    assert "car: intercept" in str(model.summary())
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), model.predict_proba(X))


def test_units_and_order_do_not_matter(model):
    other = X.assign(age=X["age"] + 2000, income=1e6 * X["income"])[::-1]
    found = classifier().fit(other, Y[::-1]).predict_proba(other)
    assert_allclose(found[::-1], model.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize(
    "prior", ["normal", "multinomial", "laplace", "dirichlet_process", "markov"]
)
def test_a_task_may_lack_classes_under_every_prior(prior):
    rows, y = X[:240], np.where(X["town"] == 0, "car", Y)[:240]
    fitted = classifier(2 if prior == "multinomial" else 1, prior=prior, n_init=1).fit(rows, y)
    chances = fitted.predict_proba(rows[:30])
    assert (chances > 0).all()
    assert chances[:, 1].mean() > 0.8
    assert_allclose(chances.sum(1), 1)
    adapted = fitted.adapt(rows[:30].assign(town=8), y[:30])
    assert adapted.predict_proba(rows[:30].assign(town=8))[:, 1].mean() > 0.8


def test_tasks_that_nearly_always_have_one_class_converge():
    is_stray = np.random.default_rng(0).random(len(X)) < 0.02
    fitted = classifier().fit(X, np.where(is_stray, 0, X["town"] % 4))
    assert fitted.converged_
    assert_array_equal(fitted.predict(X), X["town"] % 4)


def test_partial_fit_ends_near_the_fit_to_all_rows():
    rows = X.assign(income=X["income"] * (X["town"] >= 5))  # The first batch has none.
    whole, streamed = classifier().fit(rows, Y), classifier()
    for batch in np.split(np.arange(600), 4):
        streamed.partial_fit(rows.iloc[batch], Y[batch])
    assert_allclose(streamed.mean_coef_, whole.mean_coef_, atol=0.15)
    adapted = classifier().fit(rows[:150], Y[:150]).adapt(rows[150:], Y[150:])
    gaps = [np.abs(m.predict_proba(rows) - whole.predict_proba(rows)) for m in (streamed, adapted)]
    assert gaps[0].mean() < 0.5 * gaps[1].mean()


def test_a_two_dimensional_y_is_the_long_form():
    features, y = X[FEATURES][:40].to_numpy(), np.unique(Y, return_inverse=True)[1][:160]
    wide = classifier(0, task_column=None).fit(sparse.csr_array(features), y.reshape(4, 40).T)
    tiled, task = np.tile(features, (4, 1)), np.repeat(np.arange(4), 40)
    long = classifier(0, task_column=None).fit(tiled, y, task=task)
    for integrate in (True, False):
        expected = long.predict_proba(tiled, task=task, integrate=integrate).reshape(4, 40, 3)
        found = wide.predict_proba(features, integrate=integrate)
        assert_allclose(found, expected.swapaxes(0, 1), atol=1e-6)


def test_two_classes_under_the_softmax_are_close_to_the_logistic_model():
    y = Y == "bus"
    logistic = classifier(0).fit(X, y)
    assert type(logistic.likelihood_) is LogisticLikelihood
    found = classifier(0, likelihood=SoftmaxLikelihood()).fit(X, y).predict_proba(X)
    assert_allclose(found, logistic.predict_proba(X), atol=0.03)


def test_scorers_and_baselines(model):
    unadapted = -log_loss(Y, model.predict_proba(X.assign(town=X["town"] + 100)))
    assert make_transfer_scorer(0)(model, X, Y) == pytest.approx(unadapted)
    is_test = np.arange(len(Y)) % 3 == 0
    split = [(np.flatnonzero(~is_test), np.flatnonzero(is_test))]
    described = classifier(0, task_features=["size"])
    scores = compare_baselines(described, X.assign(size=X["town"] % 3), Y, split).scores
    assert scores["model"] > max(scores["pooled"], scores["separate"])
    assert min(scores.values()) > -0.9


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"inference": "point"}, "Point estimation cannot serve .*several classes"),
        ({"offset_column": "age"}, "offset_column adds the same"),
        ({"likelihood": LogisticLikelihood("jaakkola_jordan")}, "3 classes.*takes two"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(ValueError, match=message):
        classifier(**settings).fit(X, Y)


def test_explain_splits_each_class(model):
    parts = model.explain(X)
    utilities = [parts[[f"{k}: population", f"{k}: task"]].sum(axis=1) for k in model.classes_]
    assert_allclose(softmax(utilities, axis=0).T, model.predict_proba(X, integrate=False))


def test_wide_data_is_refused_before_it_is_allocated():
    words = sparse.random_array((600, 20_000), density=1e-4, random_state=0)
    with pytest.raises(ValueError, match=r"Wide data.*GiB.*OneVsRestClassifier"):
        classifier(task_column=None).fit(words, Y, task=X["town"])
