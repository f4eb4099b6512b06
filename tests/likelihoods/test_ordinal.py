import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.base import clone, is_classifier

from latentmtl import LatentMTL
from latentmtl.likelihoods._row_parameters import differences
from latentmtl.model_selection import make_transfer_scorer
from tests.likelihoods import kinds

pytestmark = pytest.mark.usefixtures("without_quadrature")

DATA = kinds.simulate("ordinal")
X, Y = DATA.X, DATA.y
WORDS = ["poor", "fair", "good", "very good", "excellent"]
TEXT = np.array(WORDS)[Y]
ORDERED = pd.Categorical(TEXT, ["unused", *WORDS], ordered=True)


@pytest.fixture(scope="module")
def numbered():
    return kinds.model("ordinal").fit(X, Y)


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (ORDERED, WORDS),
        (pd.Series(ORDERED), WORDS),
        (pl.Series(TEXT, dtype=pl.Enum(WORDS)), WORDS),
        (pa.array(ORDERED), WORDS),
        (pd.Series(pd.Categorical(5 - Y, [5, 4, 3, 2, 1], ordered=True)), [5, 4, 3, 2, 1]),
        (np.array([-1, 0.5, 1, 1.5, 40])[Y], [-1, 0.5, 1, 1.5, 40]),
    ],
)
def test_only_the_order_of_the_labels_counts(numbered, y, classes):
    model, labels = kinds.model("ordinal").fit(X, y), np.array(classes)
    assert is_classifier(model)
    assert model.classes_.tolist() == classes
    assert_allclose(model.predict_proba(X), numbered.predict_proba(X))
    assert_array_equal(model.predict(X), labels[numbered.predict(X)])
    assert_array_equal(model.predict_interval(X), labels[numbered.predict_interval(X)])
    assert model.score(X, y) == np.mean(numbered.predict(X) == Y)
    expected = make_transfer_scorer(5)(numbered, X, Y)
    if isinstance(classes[0], str):
        assert make_transfer_scorer(5, "neg_log_loss")(model, X, y) == pytest.approx(expected)


def test_the_bins_of_pandas_cut_are_ratings(numbered):
    y = pd.cut(pd.Series(Y), 5)
    model = kinds.model("ordinal").fit(X, y)
    assert_allclose(model.predict_proba(X), numbered.predict_proba(X))
    assert model.score(X, y) == numbered.score(X, Y)


def test_an_ordered_categorical_on_dask():
    dd = pytest.importorskip("dask.dataframe")
    lazy = dd.from_pandas(X.assign(y=ORDERED), npartitions=2)
    model = kinds.model("ordinal", regularization=0, tol=0.1)
    numbered = clone(model).fit(X, Y)
    model.fit(lazy[list(X)], lazy.y)
    scores = model.decision_function(lazy[list(X)]).compute()
    assert scores.columns.tolist() == WORDS
    assert_allclose(np.exp(scores), numbered.predict_proba(X), atol=1e-6)
    medians = model.predict_quantile(lazy[list(X)], 0.5).compute()
    assert_array_equal(medians, np.array(WORDS)[numbered.predict_quantile(X, 0.5)])


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"fit_mean": False},
        {"fit_intercept": False},
        {"prior": "multinomial", "n_components": 2},
    ],
)
def test_the_attributes_give_the_probabilities(settings):
    model = kinds.model("ordinal", **settings).fit(X, Y)
    assert model.mean_intercept_ == 0
    weights = model.sample_coef(4000, tasks=[3], random_state=0)[:, 0]
    predictor = 2 * weights[:, -1] + (weights[:, 0] if model.fit_intercept else 0)
    below = expit(model.likelihood_.thresholds_ - predictor[:, None]).mean(0)
    found = model.predict_proba(pd.DataFrame({"task": [3], "x": [2.0]}))[0]
    assert_allclose(found.cumsum(), [*below, 1], atol=0.01)
    # Without a mean intercept, the thresholds must find the level.
    assert_allclose(model.predict_proba(X).mean(0), np.bincount(Y) / len(Y), atol=0.015)


def test_thresholds_carry_the_level_with_or_without_a_mean_intercept():
    settings = {"regularization": 0, "tol": 1e-10, "shared_features": ["x"]}
    centred = X.assign(x=X.x - X.x.mean())
    free, held = (
        kinds.model("ordinal", fit_mean=flag, **settings).fit(centred, Y) for flag in (True, False)
    )
    assert_allclose(held.likelihood_.thresholds_, free.likelihood_.thresholds_, atol=1e-4)
    assert_allclose(held.intercept_, free.intercept_, atol=1e-4)


def test_two_classes_are_the_logistic_model():
    settings = {"regularization": 0, "tol": 1e-10, "task_column": "task"}
    ordinal, logistic = (
        LatentMTL(0, likelihood=each, **settings).fit(X, Y > 1) for each in ("ordinal", "logistic")
    )
    assert_allclose(ordinal.decision_function(X), logistic.decision_function(X), atol=1e-4)
    assert_allclose(ordinal.likelihood_.thresholds_, [-logistic.mean_intercept_], atol=1e-4)


def test_probabilities_stay_positive_far_away(numbered):
    log_probability = numbered.decision_function(X[:2].assign(x=[-300.0, 300.0]))
    assert np.isfinite(log_probability).all()
    assert_allclose(np.exp(log_probability).sum(1), 1)


def test_classes_that_x_separates():
    y = np.digitize(X.x, [-0.5, 0.5])
    assert kinds.model("ordinal").fit(X, y).score(X, y) > 0.95


def test_a_new_rating_is_refused(numbered):
    with pytest.raises(ValueError, match="label 7, but the model's classes are"):
        numbered.adapt(X, np.r_[7, Y[1:]])


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_derivatives_in_the_thresholds_are_those_of_the_log_likelihood(fit_intercept):
    likelihood = (
        kinds.model("ordinal").set_params(fit_intercept=fit_intercept).fit(X, Y).likelihood_
    )
    assert len(likelihood.parameters_) == 4 - fit_intercept
    y, predictor = np.arange(5.0)[:, None], np.random.default_rng(0).normal(0, 3, (5, 7))
    expected = differences(likelihood, lambda own: own.log_density(y, predictor)[0])
    assert_allclose([*likelihood._density_derivatives(y, predictor)[1]], expected, atol=1e-5)
