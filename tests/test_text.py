"""Sparse, wide and multi-label data through the public API."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, log_loss
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline

from latentmtl import LatentMTL, PointEstimation
from latentmtl._selection import cost
from latentmtl.datasets import fetch_reuters

FIXED = PointEstimation(0.2, 0.5, intercept_penalty=0.1, mean_penalty=10.0)


def corpus(n_documents, n_words=3000, seed=0):
    """Return texts on three themes, and two noisy labels for each theme."""
    rng = np.random.default_rng(seed)
    themes = rng.integers(3, size=n_documents)
    words = np.c_[
        rng.integers(n_words, size=(n_documents, 30)),
        20 * themes[:, None] + rng.integers(20, size=(n_documents, 8)),
    ]
    Y = (themes[:, None] == np.arange(6) // 2) & (rng.random((n_documents, 6)) < 0.9)
    return [" ".join(f"w{word}" for word in row) for row in words], Y.astype(float)


@pytest.fixture(scope="module")
def data():
    texts, Y = corpus(260)
    X = TfidfVectorizer().fit_transform(texts)
    return X[:60], Y[:60], X[60:], Y[60:]


def classifier(**settings):
    defaults = {"likelihood": "logistic", "prior": "laplace", "random_state": 0}
    return LatentMTL(**defaults | settings)


@pytest.fixture(scope="module")
def fitted(data):
    return classifier(n_components=6, inference=FIXED).fit(*data[:2])


def test_one_line_from_texts_to_labels():
    texts, Y = corpus(300)
    Y = pd.DataFrame(Y, columns=list("abcdef"))
    pipeline = make_pipeline(TfidfVectorizer(), classifier()).fit(texts[:80], Y[:80])
    assert list(pipeline[-1].tasks_) == list("abcdef")
    assert pipeline[-1].inference_ == "point"
    assert pipeline.predict(texts[80:]).shape == (220, 6)
    assert average_precision_score(Y[80:], pipeline.predict_proba(texts[80:])) > 0.8


def test_auto_is_variational_for_few_features(data):
    X, Y = data[:2]
    assert classifier(n_components=1).fit(X[:, :20], Y).inference_ == "variational"


def test_auto_follows_the_cost_for_a_gaussian_target(data):
    X, Y = data[:2]
    assert LatentMTL(0).fit(X, Y).inference_ == "variational"
    rng = np.random.default_rng(0)
    X = sparse.random(2100, 3000, 0.002, format="csr", random_state=rng)
    model = LatentMTL(0, random_state=0).fit(X, rng.normal(size=(2100, 2)))
    assert model.inference_ == "point"


@pytest.mark.parametrize("inference", [FIXED, "variational"], ids=["point", "variational"])
@pytest.mark.parametrize("long", [False, True], ids=["2-D", "long"])
def test_sparse_features_are_never_made_dense(inference, long):
    rng = np.random.default_rng(0)
    n_rows, n_features = 400, 60_000
    X = sparse.random(n_rows, n_features, 3e-4, format="csr", random_state=rng)
    y = rng.integers(2, size=n_rows if long else (n_rows, 2))
    task = np.arange(n_rows) % 2 if long else None
    tracemalloc.start()
    model = classifier(n_components=1, inference=inference, tol=1e-2).fit(X, y, task=task)
    model.predict_proba(X, task=task)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * n_rows * n_features / 2


def test_features_are_not_copied_per_label():
    rng = np.random.default_rng(0)
    X = sparse.random(300, 600, 0.5, format="csr", random_state=rng)
    Y = rng.integers(2, size=(300, 100))
    tracemalloc.start()
    classifier(n_components=1, inference=FIXED, tol=1e-2).fit(X, Y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * X.data.nbytes / 3


def test_sparse_labels_equal_dense_ones(data, fitted):
    X, Y = data[:2]
    model = classifier(n_components=6, inference=FIXED).fit(X, sparse.csr_matrix(Y))
    assert_array_equal(model.coef_, fitted.coef_)


def test_unlabelled_cells_equal_absent_rows(data):
    X, Y = data[:2]
    Y = np.where(np.random.default_rng(0).random(Y.shape) < 0.5, np.nan, Y)
    row, task = np.nonzero(~np.isnan(Y))
    grid, long = classifier().fit(X, Y), classifier().fit(X[row], Y[row, task], task=task)
    assert_allclose(long.coef_, grid.coef_, atol=1e-8)


@pytest.mark.parametrize("inference", ["point", "variational"])
def test_a_label_with_no_positive_example_fits(data, inference):
    X, Y, X_test, _ = data
    model = classifier(n_components=1, inference=inference).fit(X, np.c_[Y, np.zeros(len(Y))])
    probability = model.predict_proba(X_test)[:, -1]
    assert 0 < probability.min() <= probability.max() < 0.2


@pytest.mark.parametrize("likelihood", ["gaussian", "logistic"])
@pytest.mark.parametrize("regularization", [0.0, "auto"])
def test_the_rows_space_agrees_with_the_ordinary_path(likelihood, regularization, monkeypatch):
    rng = np.random.default_rng(0)
    X = sparse.random(25, 140, 0.2, format="csr", random_state=rng)
    eta = X @ rng.normal(size=(140, 1)) * [1, 2, -1] + rng.normal(size=(25, 3))
    Y = eta if likelihood == "gaussian" else eta > eta.mean(0)
    plans, plan = [], cost.plan
    monkeypatch.setattr(cost, "plan", lambda *args: plans.append(plan(*args)) or plans[-1])
    settings = {"likelihood": likelihood, "covariance_type": "spherical", "tol": 1e-10}
    settings |= {"regularization": regularization, "fit_mean": bool(regularization)}
    by_rows = LatentMTL(0, inference="variational", **settings).fit(X, Y)
    monkeypatch.setattr(
        cost,
        "plan",
        lambda *args: cost.Plan("spherical", True, False, plans[0].work, plans[0].memory),
    )
    ordinary = LatentMTL(0, inference="variational", **settings).fit(X, Y)
    assert plans[0].in_row_space
    assert by_rows.lower_bound_ == pytest.approx(ordinary.lower_bound_, abs=1e-4)
    assert_allclose(by_rows.coef_, ordinary.coef_, atol=1e-3)
    if regularization:
        # Only the ordinary path adds the uncertainty of the shared parameters.
        assert (by_rows.coef_std_ < ordinary.coef_std_ + 1e-3).all()
    else:
        assert_allclose(by_rows.coef_std_, ordinary.coef_std_, atol=1e-3)


def test_laplace_weights_have_exact_zeros(fitted):
    assert 0 < np.count_nonzero(fitted.latent_) <= fitted.latent_.size / 3
    assert np.diff(fitted.lower_bounds_).min() >= 0


def test_components_l1_keeps_the_themes_words(data):
    model = classifier(n_components=3, inference=FIXED, components_l1=0.3).fit(*data[:2])
    words = TfidfVectorizer().fit(corpus(260)[0]).get_feature_names_out()
    on_theme = np.isin(words, [f"w{number}" for number in range(60)])
    kept = model.components_.any(axis=0)
    assert kept[on_theme].mean() > 0.9
    assert kept[~on_theme].mean() < 0.1


def test_clusters_pair_the_labels_of_a_theme(data):
    model = classifier(n_components=3, prior="multinomial", inference=FIXED).fit(*data[:2])
    assert_array_equal(model.task_labels_[::2], model.task_labels_[1::2])
    assert len(set(model.task_labels_)) == 3


def test_sharing_helps_when_most_cells_are_unlabelled():
    texts, Y = corpus(500)
    X = TfidfVectorizer().fit_transform(texts)
    known = np.where(np.random.default_rng(0).random((200, 6)) < 0.8, np.nan, Y[:200])
    losses = [
        log_loss(Y[200:].ravel(), model.fit(X[:200], known).predict_proba(X[200:]).ravel())
        for model in (classifier(prior="normal"), classifier(n_components=0, fit_mean=False))
    ]
    assert losses[0] < losses[1]


def test_penalties_can_be_searched(data):
    grid = {"inference__task_penalty": [0.1, 1e4], "inference__latent_penalty": [0.5, 1e4]}
    search = GridSearchCV(
        classifier(n_components=3, inference=FIXED), grid, cv=KFold(2), scoring="average_precision"
    ).fit(*data[:2])
    assert search.best_params_ != dict.fromkeys(grid, 1e4)
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()


def test_the_recorded_penalties_repeat_the_fit(data):
    model = classifier(n_components=3).fit(*data[:2])
    penalties = {name: getattr(model, f"{name}_") for name in FIXED.get_params()}
    again = classifier(n_components=3, inference=PointEstimation(**penalties)).fit(*data[:2])
    assert_array_equal(again.coef_, model.coef_)


@pytest.mark.parametrize(
    "call",
    [
        lambda model, X, Y: model.sample_coef(2),
        lambda model, X, Y: model.coef_covariance(0),
        lambda model, X, Y: model.log_evidence(X, Y),
        lambda model, X, Y: model.predict(X, return_std=True),
        lambda model, X, Y: model.predict_interval(X),
        lambda model, X, Y: model.predict_quantile(X, 0.1),
    ],
)
def test_methods_that_need_a_posterior_say_so(data, call):
    model = LatentMTL(1, inference=FIXED).fit(*data[:2])
    with pytest.raises(ValueError, match="needs a posterior"):
        call(model, *data[:2])


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"prior": "markov"}, "MarkovPrior"),
        ({"prior": "dirichlet_process"}, "DirichletProcessPrior"),
        ({"likelihood": "poisson"}, "PoissonLikelihood"),
    ],
)
def test_what_point_estimation_cannot_serve_is_refused_by_name(data, settings, name):
    with pytest.raises(ValueError, match=name):
        LatentMTL(inference="point", **settings).fit(*data[:2])


def test_adapt_adds_a_label_from_a_few_documents(data):
    X, Y, X_test, Y_test = data
    model = classifier(n_components=3, inference=FIXED).fit(X, Y[:, :5])
    few = np.r_[np.flatnonzero(Y_test[:, 5])[:3], np.flatnonzero(Y_test[:, 5] == 0)[:5]]
    rest = np.setdiff1d(np.arange(len(Y_test)), few)
    new = np.c_[np.full((8, 5), np.nan), Y_test[few, 5]]
    adapted = model.adapt(X_test[few], new)
    assert (len(model.tasks_), len(adapted.tasks_)) == (5, 6)
    assert_array_equal(adapted.coef_[:5], model.coef_)
    alone = LogisticRegression(C=5).fit(X_test[few], Y_test[few, 5])
    ours, theirs = adapted.predict_proba(X_test[rest]), alone.predict_proba(X_test[rest])
    truth = Y_test[rest, 5]
    assert average_precision_score(truth, ours[:, 5]) > average_precision_score(truth, theirs[:, 1])


def test_a_pickled_model_predicts_the_same(data, fitted):
    restored = pickle.loads(pickle.dumps(fitted))
    assert_array_equal(restored.predict_proba(data[2]), fitted.predict_proba(data[2]))


def test_reuters_is_level_with_tuned_logistic_regression(real_data):
    texts, Y = fetch_reuters(data_home=real_data, return_X_y=True)
    order = np.random.default_rng(0).permutation(len(texts))
    train, test, Y = order[:500], order[500:4500], Y.to_numpy()
    words = TfidfVectorizer(stop_words="english", sublinear_tf=True)
    X, X_test = (
        words.fit_transform(texts[i] for i in train),
        words.transform(texts[i] for i in test),
    )

    def held_out_loss(baseline):
        held_out = cross_val_predict(baseline, X, Y[train], cv=KFold(3), method="predict_proba")
        return log_loss(Y[train].ravel(), held_out.ravel())

    baselines = [
        OneVsRestClassifier(LogisticRegression(C=C, solver="liblinear", intercept_scaling=10))
        for C in (3, 10, 30, 100, 1000)
    ]
    theirs = min(baselines, key=held_out_loss).fit(X, Y[train]).predict_proba(X_test)
    ours = classifier().fit(X, Y[train]).predict_proba(X_test)
    for average in ("micro", "macro"):
        scores = [average_precision_score(Y[test], p, average=average) for p in (ours, theirs)]
        assert scores[0] > scores[1] - 0.01
