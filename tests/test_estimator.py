"""What each argument of LatentMTL does, and what its fitted attributes hold."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import logit
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from latentmtl import LatentMTL
from latentmtl.likelihoods import GaussianLikelihood
from latentmtl.priors import MultinomialPrior
from tests.hard_inputs.cases import MODELS, expected, fit, make, simulate

DATA = simulate()
frames = pytest.mark.parametrize("library", [pd, pl])
both_inferences = pytest.mark.parametrize("name", ["laplace-gaussian", "point-gaussian"])
chosen_penalties = pytest.mark.parametrize("inference", ["variational", "point"])


def model(**settings):
    return LatentMTL(**{"n_components": 0, "task_column": "store"} | settings)


@both_inferences
def test_shared_features_by_name_or_position(name):
    by_name = make(name, task_column="store", shared_features=["b"]).fit(DATA.frame(), DATA.y)
    assert_allclose(by_name.coef_[:, 1], by_name.mean_coef_[1])
    assert by_name.coef_[:, 0].std() > 0.1
    assert len(by_name.task_covariance_) == 2
    for chosen in ("b", [2], pd.Index(["b"])):  # A position counts the task column too.
        other = clone(by_name).set_params(shared_features=chosen).fit(DATA.frame(), DATA.y)
        assert_array_equal(other.coef_, by_name.coef_)
    assert_allclose(fit(name, DATA, shared_features=np.array([-1])).coef_, by_name.coef_, atol=1e-6)


@frames
def test_intercepts_alone(library):
    X = library.DataFrame({"store": DATA.task})
    fitted = model(likelihood=GaussianLikelihood("shared")).fit(X, DATA.y)
    assert fitted.coef_.shape == (12, 0)
    own = np.bincount(DATA.task, DATA.y) / 12
    shrinkage = (fitted.predict(X)[::12] - fitted.mean_intercept_) / (own - fitted.mean_intercept_)
    between = fitted.task_covariance_.item()
    assert_allclose(shrinkage, between / (between + fitted.noise_variance_ / 12))


@chosen_penalties
def test_task_features_move_the_prior(inference):
    data = simulate(sizes=(10,) * 40, spread=0.05)
    size = 100 + 10 * np.sin(data.task)
    y = data.y + (size - 100) * (0.1 + 0.2 * data.X[:, 0])
    fitted = model(inference=inference, task_features=["size"], random_state=0)
    fitted.set_params(unknown_task="prior").fit(data.frame(size=size), y)
    assert fitted.coef_names_.tolist() == ["a", "b"]
    assert_allclose(fitted.task_feature_intercept_, [0.1], atol=0.02)
    assert_allclose(fitted.task_feature_coef_, [[0.2, 0.0]], atol=0.02)
    # Each row of a new task is described by its own value; a known task keeps that of the fit.
    rows = pd.DataFrame({"store": [99, 99, 0, 0], "a": 1.0, "b": 0.0, "size": [90, 110] * 2})
    predicted = fitted.predict(rows)
    effect = fitted.task_feature_intercept_[0] + fitted.task_feature_coef_[0, 0]
    assert predicted[1] - predicted[0] == pytest.approx(20 * effect)
    assert predicted[2] == predicted[3]
    by_position = clone(fitted).set_params(task_column=None, task_features=[2])
    by_position.fit(sparse.csr_array(data.with_columns(size).X), y, task=data.task)
    assert_allclose(by_position.coef_, fitted.coef_, atol=1e-5)


def test_task_features_gate_clusters():
    prior, X = MultinomialPrior(gated=True), DATA.frame(side=DATA.task >= 6)
    fitted = model(n_components=2, prior=prior, task_features="side", random_state=0).fit(X, DATA.y)
    rows = pd.DataFrame({"store": 99, "a": 1.0, "b": 1.0, "side": [False, True]})
    low, high = fitted.set_params(unknown_task="prior").predict(rows)
    assert high - low > 2


@both_inferences
def test_offset_is_subtracted_from_a_gaussian_target(name):
    offset = 5 * np.cos(np.arange(144))
    X = DATA.frame(known=offset)
    fitted = make(name, task_column="store", offset_column="known").fit(X, DATA.y + offset)
    reference = fit(name, DATA).predict(DATA.X, task=DATA.task)
    assert fitted.coef_names_.tolist() == ["a", "b"]
    assert_allclose(fitted.predict(X), reference + offset, atol=1e-5)


def test_offset_is_an_exposure_for_counts():
    data = simulate("poisson")
    fitted = fit("normal-poisson", data.with_columns(np.full(144, np.log(7))), offset_column=2)
    rate = fitted.predict(data.with_columns(np.zeros(144)).X, task=data.task)
    assert_allclose(7 * rate, expected(fit("normal-poisson", data), data.X, data.task), rtol=1e-4)


@frames
def test_preprocessor_sees_neither_ids_nor_offset_nor_task_features(library):
    X, roles = (
        DATA.frame(library, size=DATA.task % 4),
        {"offset_column": "b", "task_features": "size"},
    )
    fitted = model(preprocessor=StandardScaler(), **roles).fit(X, DATA.y)
    assert_allclose(fitted.preprocessor_.mean_, DATA.X[:, :1].mean(0))
    assert_allclose(fitted.predict(X), model(**roles).fit(X, DATA.y).predict(X), atol=1e-6)


def test_preprocessor_encodes_and_names_the_features():
    colour = np.array(["red", "blue", "green"])[np.arange(144) % 3]
    roles = {"offset_column": "b", "task_features": ["size"]}
    X = DATA.frame(colour=colour, size=DATA.task % 4)
    encoder = make_column_transformer(
        (OneHotEncoder(drop="first"), ["colour"]),
        remainder="passthrough",
        verbose_feature_names_out=False,
    )
    fitted = model(preprocessor=encoder, shared_features=["colour_red"], **roles).fit(X, DATA.y)
    assert fitted.preprocessor_.feature_names_in_.tolist() == ["a", "colour"]
    assert fitted.coef_names_.tolist() == ["colour_green", "colour_red", "a"]
    assert fitted.feature_names_in_.tolist() == list(X.columns)
    assert not hasattr(encoder, "transformers_")
    by_hand = DATA.frame(green=colour == "green", red=colour == "red", size=DATA.task % 4)
    reference = model(shared_features=["red"], **roles).fit(by_hand, DATA.y)
    assert_allclose(fitted.predict(X), reference.predict(by_hand), atol=1e-5)


def test_preprocessor_fills_gaps_and_gets_the_weights():
    X, weight = DATA.frame(), np.arange(144) % 3
    scaler = model(preprocessor=StandardScaler()).fit(X, DATA.y, weight).preprocessor_
    assert_allclose(scaler.mean_, np.average(DATA.X, 0, weight))
    X.loc[::5, "a"] = np.nan
    filled = X.fillna(X["a"].mean())
    fitted = model(preprocessor=SimpleImputer()).fit(X, DATA.y)
    assert_allclose(fitted.predict(X), model().fit(filled, DATA.y).predict(filled), atol=1e-6)


@pytest.mark.parametrize("container", [list, np.array, pd.Series, pl.Series])
@pytest.mark.filterwarnings("ignore:These columns are aliased")
def test_preprocessor_reads_texts(container):
    texts = ["good tea", "bad tea", "good good ale", "bad"] * 36
    weight, counts = np.arange(144) % 5, CountVectorizer().fit_transform(texts)
    fitted = LatentMTL(0, preprocessor=CountVectorizer())
    fitted.fit(container(texts), DATA.y, weight, task=DATA.task)
    reference = LatentMTL(0).fit(counts, DATA.y, weight, task=DATA.task)
    assert fitted.coef_names_.tolist() == ["ale", "bad", "good", "tea"]
    assert_allclose(fitted.predict(container(texts), task=3), reference.predict(counts, task=3))


@pytest.mark.filterwarnings("ignore:These columns are aliased")
def test_preprocessors_whose_output_does_not_fit():
    X = DATA.frame(text=["good tea", "bad ale"] * 72)
    with pytest.raises(ValueError, match=r"turned 144 rows into shape.*make_column_transformer"):
        model(preprocessor=CountVectorizer()).fit(X, DATA.y)
    with pytest.raises(ValueError, match=r"'text' of X is not numeric.*encode or drop"):
        model(preprocessor=FunctionTransformer()).fit(X, DATA.y)
    fitted = model(preprocessor=FunctionTransformer(pd.get_dummies)).fit(X, DATA.y)
    with pytest.raises(ValueError, match=r"other features than in fit.*OneHotEncoder"):
        fitted.predict(X[:1])
    with pytest.raises(ValueError, match=r"other features than in fit.*OneHotEncoder"):
        fitted.predict(X.replace("bad ale", "sour ale"))


@chosen_penalties
def test_without_an_intercept(inference):
    fitted = fit(
        "normal-gaussian",
        DATA,
        n_components=1,
        inference=inference,
        fit_intercept=False,
        unknown_task="prior",
    )
    assert not fitted.intercept_.any()
    assert not fitted.predict(np.zeros((2, 2)), task=[0, 99]).any()
    assert len(fitted.task_covariance_) == 2


@chosen_penalties
def test_without_a_mean(inference):
    fitted = fit(
        "normal-gaussian",
        DATA,
        inference=inference,
        n_components=0,
        fit_mean=False,
        unknown_task="prior",
    )
    assert not fitted.mean_coef_.any()
    assert fitted.mean_intercept_ == 0
    assert not fitted.predict(DATA.X, task=99).any()
    assert fitted.score(DATA.X, DATA.y, task=DATA.task) > 0.7


@both_inferences
def test_verbose_shows_progress(name, capsys):
    fit(name, DATA)
    assert capsys.readouterr() == ("", "")
    fit(name, DATA, verbose=1)
    assert re.search(r"LatentMTL: [1-9]\d* iterations.*objective=", capsys.readouterr().err)


def test_running_out_of_iterations_warns():
    with pytest.warns(ConvergenceWarning, match=r"in 2 iterations. Raise max_iter"):
        fitted = fit("laplace-gaussian", DATA, max_iter=2)
    assert (fitted.converged_, fitted.n_iter_) == (False, 2)


@pytest.mark.parametrize("name", MODELS)
def test_fitted_attributes(name):
    data = simulate(name)
    fitted = make(name, task_column="store")
    settings = fitted.get_params()
    fitted.fit(data.frame(), data.y)
    assert fitted.get_params() == settings
    assert fitted.prior_ is not fitted.prior
    H, is_point = fitted.n_components_, name.startswith("point")
    shapes = {
        "tasks_": (12,),
        "coef_names_": (2,),
        "coef_": (12, 2),
        "intercept_": (12,),
        "coef_std_": None if is_point else (12, 2),
        "intercept_std_": None if is_point else (12,),
        "mean_coef_": (2,),
        "mean_intercept_": (),
        "components_": (H, 2),
        "components_intercept_": (H,),
        "latent_": (12, H),
        "task_labels_": (12,) if re.search("multinomial|dirichlet|own|clusters", name) else None,
        "task_covariance_": (3,) if is_point else (2, 3, 3) if "own" in name else (3, 3),
        "noise_variance_": (12,) if "noise" in name else () if "gaussian" in name else None,
        "lower_bound_": (),
        "lower_bounds_": (fitted.n_iter_,),
        "classes_": (2,) if "logistic" in name else None,
        "feature_names_in_": (3,),
    }
    assert {
        k: np.shape(getattr(fitted, k)) if hasattr(fitted, k) else None for k in shapes
    } == shapes
    assert fitted.inference_ == ("point" if is_point else "variational")
    assert (fitted.n_features_in_, fitted.preprocessor_) == (3, None)
    public = [key for key in vars(fitted) if key.endswith("_")]
    assert [key for key in public if not re.search(rf"\b{key}\b", LatentMTL.__doc__)] == []


def test_a_second_fit_forgets_the_first():
    data = simulate("logistic")
    fitted = make("multinomial-logistic", task_column="store").fit(data.frame(), data.y)
    fitted.set_params(prior="normal", likelihood="gaussian", task_column=None)
    fitted.fit(DATA.X, DATA.y, task=DATA.task)
    assert not {"classes_", "task_labels_", "feature_names_in_"} & set(vars(fitted))


def test_the_methods_of_a_classifier_agree():
    data = simulate("logistic")
    fitted, X = model(likelihood="logistic").fit(data.frame(), data.y), data.frame()
    chances = fitted.predict_proba(X)
    assert_allclose(chances.sum(1), 1)
    assert_allclose(fitted.decision_function(X), logit(chances[:, 1]))
    assert_array_equal(fitted.predict(X), chances.argmax(1))
    with pytest.raises(ValueError, match="return_std=True does not apply to labels"):
        fitted.predict(X, return_std=True)
    with pytest.raises(ValueError, match=r"label 2, but the model's classes are \[0, 1\]"):
        fitted.score(X, data.y + 1)


@pytest.mark.parametrize(
    "call",
    [
        lambda m: m.predict(DATA.X, task=0, return_std=True),
        lambda m: m.predict_interval(DATA.X, task=0),
        lambda m: m.log_evidence(DATA.X, DATA.y, task=0),
        lambda m: m.coef_covariance(0),
        lambda m: m.sample_coef(1),
    ],
)
def test_methods_that_need_a_posterior(call):
    with pytest.raises(NotFittedError):
        call(LatentMTL())
    with pytest.raises(ValueError, match=r"needs a posterior.*inference='variational'"):
        call(fit("point-gaussian", DATA))
