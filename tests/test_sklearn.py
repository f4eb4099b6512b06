"""scikit-learn's own checks, and its tools against loops written out by hand."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.inspection import permutation_importance
from sklearn.isotonic import IsotonicRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from latentmtl import LatentMTL, UnseenTaskWarning
from latentmtl.likelihoods import LogisticLikelihood, PoissonLikelihood
from latentmtl.model_selection import WithinTaskKFold
from latentmtl.priors import DirichletProcessPrior
from tests.hard_inputs.cases import simulate

CV = WithinTaskKFold(3, task_column="store", random_state=0)
SCORES = {
    "r2": lambda m, X, y: metrics.r2_score(y, m.predict(X)),
    "accuracy": lambda m, X, y: (m.predict(X) == y).mean(),
    "d2": lambda m, X, y: metrics.d2_tweedie_score(y, m.predict(X), power=1),
    "neg_mean_squared_error": lambda m, X, y: -np.mean((m.predict(X) - y) ** 2),
    "neg_mean_poisson_deviance": lambda m, X, y: -metrics.mean_poisson_deviance(y, m.predict(X)),
    "roc_auc": lambda m, X, y: metrics.roc_auc_score(y, m.predict_proba(X)[:, 1]),
    "neg_log_loss": lambda m, X, y: -metrics.log_loss(y, m.predict_proba(X)),
}


def stores(likelihood="gaussian"):
    data = simulate(likelihood, sizes=(18,) * 8)
    return LatentMTL(0, likelihood=likelihood, task_column="store"), data.frame(), data.y


def folds(model, X, y):
    """Yield a model fitted on each training fold, and the rows held out from it."""
    for train, test in CV.split(X):
        yield clone(model).fit(X.iloc[train], y[train]), test


@pytest.mark.filterwarnings("ignore::latentmtl.SingleTaskWarning")
@pytest.mark.filterwarnings("ignore:These columns are aliased")
@pytest.mark.parametrize(
    ("estimator", "check"),
    [
        pytest.param(estimator, check, id=f"{likelihood}-{check.func.__name__}")
        for likelihood in ("gaussian", "logistic")  # likelihoods/ has the checks of other targets.
        for estimator, check in estimator_checks.estimator_checks_generator(
            LatentMTL(likelihood=likelihood)
        )
    ],
)
def test_estimator_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # Without it, one check skips itself.
    check(estimator)


def test_the_likelihood_decides_the_kind_of_estimator():
    for likelihood in ("gaussian", "poisson", PoissonLikelihood()):
        model = LatentMTL(likelihood=likelihood)
        assert is_regressor(model)
        assert not hasattr(model, "predict_proba")
    for likelihood in ("logistic", LogisticLikelihood()):
        model = LatentMTL(likelihood=likelihood)
        assert is_classifier(make_pipeline(StandardScaler(), model))
        assert not hasattr(model, "predict_interval")


@pytest.mark.parametrize(
    ("likelihood", "default", "named"),
    [
        ("gaussian", "r2", ["neg_mean_squared_error"]),
        ("logistic", "accuracy", ["roc_auc", "neg_log_loss"]),
        ("poisson", "d2", ["neg_mean_poisson_deviance"]),
    ],
)
def test_grid_search(likelihood, default, named):
    model, X, y = stores(likelihood)
    fits = [list(folds(clone(model).set_params(n_components=h), X, y)) for h in (0, 1)]
    for scoring in (None, *named):
        score = SCORES[scoring or default]
        means = [np.mean([score(m, X.iloc[t], y[t]) for m, t in each]) for each in fits]
        search = GridSearchCV(model, {"n_components": [0, 1]}, scoring=scoring, cv=CV).fit(X, y)
        assert_allclose(search.cv_results_["mean_test_score"], means, rtol=1e-10)
    best = model.set_params(n_components=int(np.argmax(means))).fit(X, y)
    assert_array_equal(search.predict(X), best.predict(X))


def test_a_priors_setting_is_searchable():
    model, X, y = stores()
    model.set_params(n_components=1, prior=DirichletProcessPrior(max_atoms=4), random_state=0)
    search = GridSearchCV(model, {"prior__concentration": [0.1, 10.0]}, cv=CV).fit(X, y)
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    assert search.best_estimator_.prior_.concentration in (0.1, 10.0)
    assert model.prior.concentration == 1.0


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize(
    ("likelihood", "method"),
    [("gaussian", "predict"), ("logistic", "predict_proba"), ("logistic", "decision_function")],
)
def test_cross_val_predict(likelihood, method, library):
    model, X, y = stores(likelihood)
    found = cross_val_predict(model, library.DataFrame(X.to_dict("list")), y, cv=CV, method=method)
    for fitted, test in folds(model, X, y):
        assert_allclose(found[test], getattr(fitted, method)(X.iloc[test]), atol=1e-7)


def test_pipeline_that_keeps_the_ids():
    model, X, y = stores()
    model.set_params(covariance_type="spherical")
    X["a"] *= 100
    scale = make_column_transformer(
        (StandardScaler(), ["a", "b"]), remainder="passthrough", verbose_feature_names_out=False
    )
    pipeline = make_pipeline(scale.set_output(transform="pandas"), clone(model)).fit(X, y)
    scaled = X.assign(**{name: (X[name] - X[name].mean()) / X[name].std(ddof=0) for name in "ab"})
    assert_allclose(pipeline.predict(X), model.fit(scaled, y).predict(scaled), atol=1e-7)


@pytest.mark.parametrize(
    ("output", "message"), [("default", "made it an array"), ("pandas", "fractional ids")]
)
def test_pipeline_that_spoils_the_ids(output, message):
    model, X, y = stores()
    with pytest.raises(ValueError, match=rf"{message}.*preprocessor="):
        make_pipeline(StandardScaler().set_output(transform=output), model).fit(X, y)


def test_permutation_importance():
    model, X, y = stores()
    model.fit(X, y)
    found = permutation_importance(model, X, y, n_repeats=1, random_state=0).importances_mean
    order = np.random.RandomState(np.random.RandomState(0).randint(2**31)).permutation(len(y))
    scores = [SCORES["r2"](model, X.assign(**{n: X[n].to_numpy()[order]}), y) for n in X]
    assert_allclose(found, SCORES["r2"](model, X, y) - np.array(scores), atol=1e-12)


def test_calibration():
    model, X, y = stores("logistic")
    found = CalibratedClassifierCV(model, method="isotonic", cv=CV).fit(X, y).predict_proba(X)
    each = [
        IsotonicRegression(out_of_bounds="clip")
        .fit(fitted.decision_function(X.iloc[test]), y[test])
        .predict(fitted.decision_function(X))
        for fitted, test in folds(model, X, y)
    ]
    assert_allclose(found[:, 1], np.mean(each, axis=0), atol=1e-10)


def test_wrappers_of_the_target():
    model, X, y = stores()
    wrapped = TransformedTargetRegressor(model, func=np.log, inverse_func=np.exp).fit(X, np.exp(y))
    assert_allclose(np.log(wrapped.predict(X)), model.fit(X, y).predict(X), atol=1e-7)
    model, labels = stores("logistic")[0], np.digitize(y, [0.0, 1.0])
    odds = [clone(model).fit(X, labels == c).decision_function(X) for c in range(3)]
    assert_array_equal(OneVsRestClassifier(model).fit(X, labels).predict(X), np.argmax(odds, 0))


@pytest.mark.parametrize("n_labels", [2, 4])
def test_multi_label_scorers_and_predictions(n_labels):
    X = np.random.default_rng(1).normal(size=(60, 2))
    Y = simulate("logistic", (60,) * n_labels, X=np.tile(X, (n_labels, 1))).y.reshape(-1, 60).T
    model, cv = LatentMTL(0, likelihood="logistic"), KFold(2)
    held = [(clone(model).fit(X[a], Y[a]).predict_proba(X[b]), Y[b]) for a, b in cv.split(X)]
    by_hand = {
        None: lambda y, p: ((p > 0.5) == y).mean(),
        "f1_macro": lambda y, p: metrics.f1_score(y, p > 0.5, average="macro"),
        "roc_auc": metrics.roc_auc_score,
        "average_precision": metrics.average_precision_score,
    }
    for scoring, score in by_hand.items():
        search = GridSearchCV(model, {}, scoring=scoring, cv=cv, refit=False, error_score="raise")
        assert search.fit(X, Y).best_score_ == pytest.approx(
            np.mean([score(y, p) for p, y in held])
        )
    found = cross_val_predict(model, X, Y, cv=cv, method="predict_proba")
    assert_allclose(found, np.vstack([p for p, _ in held]))


def test_the_default_splitter_on_sorted_rows_warns():
    with pytest.warns(UnseenTaskWarning, match=r"72 of 72 rows.*WithinTaskKFold"):
        cross_val_score(*stores(), cv=2)


def test_task_is_routed_without_a_request():
    model, frame, y = stores()
    X, task, cv = frame[["a", "b"]].to_numpy(), frame["store"].to_numpy(), list(CV.split(frame))
    by_hand = [fitted.score(frame.iloc[test], y[test]) for fitted, test in folds(model, frame, y)]
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), LatentMTL(0))
        assert_allclose(cross_val_score(LatentMTL(0), X, y, cv=cv, params={"task": task}), by_hand)
        search = GridSearchCV(LatentMTL(), {"n_components": [0]}, cv=cv).fit(X, y, task=task)
        assert search.best_score_ == pytest.approx(np.mean(by_hand))
        found = pipeline.fit(X, y, task=task).predict(X, task=task)
    assert_allclose(found, model.fit(frame, y).predict(frame), atol=1e-7)


@pytest.mark.parametrize("routing", [False, True])
def test_tools_that_drop_the_ids_raise(routing):
    data, model, cv = simulate(), LatentMTL(0), KFold(2, shuffle=True, random_state=0)
    X, y, params = data.X, data.y, {"task": data.task}
    with sklearn.config_context(enable_metadata_routing=routing):
        with pytest.raises(ValueError, match=r"got none.*task_column="):
            cross_val_predict(model, X, y, cv=cv, params=params)
        with pytest.raises(ValueError, match=r"got none.*task_column="):
            cross_val_score(model, X, y, cv=cv, params=params, scoring="r2", error_score="raise")
