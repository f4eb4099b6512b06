"""Input that is refused at once, with a message that names the cause and the fix."""

import tracemalloc
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.preprocessing import StandardScaler

from latentmtl import LatentMTL, PointEstimation, UnseenTaskWarning
from latentmtl._em.ascent import Ascent
from latentmtl.likelihoods import GaussianLikelihood, LogisticLikelihood
from latentmtl.priors import DirichletProcessPrior, MultinomialPrior, NormalPrior
from tests.hard_inputs.cases import LIKELIHOODS, fit, simulate

DATA = simulate()
frames = pytest.mark.parametrize("library", [pd, pl])
bad_numbers = pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])


def spoiled(values, bad):
    result = np.array(values, dtype=float)
    result[7] = bad
    return result


def model(**settings):
    return LatentMTL(**{"n_components": 0, "task_column": "store"} | settings)


@frames
@pytest.mark.parametrize(
    ("bad", "role"),
    [
        (np.inf, {}),
        (-np.inf, {"task_features": ["c"]}),
        (np.inf, {"offset_column": "c"}),
        (np.nan, {"offset_column": "c"}),
    ],
)
def test_nan_or_infinity_in_a_frame(library, bad, role):
    X = DATA.frame(library, c=spoiled(DATA.task, bad))
    with pytest.raises(ValueError, match=r"Column 'c' of X contains NaN or infinity. Drop"):
        model(**role).fit(X, DATA.y)
    fitted = model(**role).fit(DATA.frame(library, c=DATA.task), DATA.y)
    with pytest.raises(ValueError, match="Column 'c' of X contains NaN"):
        fitted.predict(X)


def test_the_warning_about_unseen_tasks_points_at_the_caller():
    fitted = LatentMTL(0).fit(DATA.X, DATA.y, task=DATA.task)
    with pytest.warns(UnseenTaskWarning) as caught:
        fitted.predict(DATA.X, task=-1)
        fitted.predict_interval(DATA.X, task=-1)
        fitted.predict_quantile(DATA.X, 0.5, task=-1)
    assert [warning.filename for warning in caught] == [__file__] * 3


@bad_numbers
@pytest.mark.parametrize("container", [np.array, sparse.csc_matrix, np.ma.masked_invalid])
def test_nan_or_infinity_in_an_array(bad, container):
    X = container(DATA.with_columns(spoiled(DATA.y, bad)).X)
    with pytest.raises(ValueError, match="Column 2 of X contains NaN or infinity"):
        LatentMTL().fit(X, DATA.y, task=DATA.task)


@bad_numbers
@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_nan_or_infinity_in_y_or_the_weights(bad, likelihood):
    data = simulate(likelihood)
    with pytest.raises(ValueError, match=r"y contains (NaN in 1 rows|infinity).*Drop"):
        model(likelihood=likelihood).fit(data.frame(), spoiled(data.y, bad))
    with pytest.raises(ValueError, match=r"sample_weight contains NaN or infinity. Use 0"):
        model(likelihood=likelihood).fit(data.frame(), data.y, spoiled(data.task, bad))


def test_infinity_turned_into_the_largest_float():
    huge = np.nan_to_num(spoiled(DATA.y, np.inf))
    with pytest.raises(ValueError, match=r"Column 'c' of X holds 1.8e\+308, which is too large"):
        model().fit(DATA.frame(c=huge), DATA.y)
    with pytest.raises(ValueError, match="y contains infinity or a value too large"):
        model().fit(DATA.frame(), huge)


@frames
def test_text_column(library):
    with pytest.raises(ValueError, match=r"Column 'city' of X is not numeric.*such as 'Oslo'"):
        model(offset_column="city").fit(DATA.frame(library, city=["Oslo", "Rome"] * 72), DATA.y)


@pytest.mark.parametrize(
    ("likelihood", "y", "message"),
    [
        ("gaussian", ["no", "yes"] * 72, "such as 'no'.*likelihood='logistic'"),
        ("poisson", ["no", "yes"] * 72, "such as 'no'.*likelihood='logistic'"),
        ("logistic", range(144), "over 100 classes.*likelihood='poisson'"),
        ("logistic", [1] * 144, "only one class, 1"),
        ("logistic", [0.2, 0.7] * 72, "continuous.*likelihood='gaussian'"),
        ("poisson", [3, -1] * 72, "negative values such as -1"),
        ("gaussian", None, "requires y to be passed"),
        ("gaussian", "sales", r"frame\['sales'\]"),
        ("gaussian", np.ones((144, 2)), "2 columns.*task ids too"),
    ],
)
def test_targets_that_do_not_suit(likelihood, y, message):
    with pytest.raises(ValueError, match=message):
        model(likelihood=likelihood).fit(DATA.frame(), y)


@pytest.mark.parametrize(
    ("weight", "message"),
    [
        (-DATA.task, "negative"),
        (0 * DATA.task, "zero for all rows"),
        (np.ones((144, 2)), "must be 1-D"),
        ("count", "holds 'count'. Give a number"),
        (pd.Series([1, None] * 72, dtype="Int64"), "contains NaN"),
    ],
)
def test_weights_that_are_not_frequencies(weight, message):
    with pytest.raises(ValueError, match=rf"sample_weight .*{message}"):
        model().fit(DATA.frame(), DATA.y, weight)


@pytest.mark.parametrize("short", ["y", "sample_weight", "task"])
def test_mismatched_lengths(short):
    arguments = {"y": DATA.y, "sample_weight": np.ones(144), "task": DATA.task}
    fitted = LatentMTL(0).fit(DATA.X, **arguments)
    arguments[short] = arguments[short][1:]
    for method in (LatentMTL().fit, fitted.score, fitted.adapt):
        with pytest.raises(ValueError, match=f"X has 144 rows, but {short} has 143"):
            method(DATA.X, **arguments)


@frames
def test_no_rows(library):
    empty = DATA.take(slice(0))
    with pytest.raises(ValueError, match="X has no rows"):
        model().fit(empty.frame(library), empty.y)
    with pytest.raises(ValueError, match="X has no rows"):
        model().fit(DATA.frame(library), DATA.y).predict(empty.frame(library))


@frames
@pytest.mark.parametrize(
    ("lost", "message"),
    [
        ("a", r"columns that fit had: \['a'\]"),
        ("store", "the task_column"),
        ("b", "the offset_col"),
    ],
)
def test_columns_missing_at_predict(library, lost, message):
    X = DATA.frame(library)
    with pytest.raises(ValueError, match=f"X lacks {message}"):
        model(offset_column="b").fit(X, DATA.y).predict(X[[n for n in X.columns if n != lost]])


def test_exposure_without_its_logarithm():
    data = simulate("poisson")
    with pytest.raises(ValueError, match=r"'days' reaches 330.*logarithm of the exposure"):
        model(likelihood="poisson", offset_column="days").fit(
            data.frame(days=30 * data.task), data.y
        )


def test_task_feature_that_varies_within_a_task():
    X = DATA.frame(size=spoiled(DATA.task, 0.5))
    with pytest.raises(ValueError, match=r"'size' varies within task 0. Use its mean"):
        model(task_features=["size"]).fit(X, DATA.y)


@pytest.mark.parametrize("container", [list, pd.Categorical, pl.Series])
def test_markov_ids_without_an_order(container):
    weeks = container([f"week{k}" for k in DATA.task])
    with pytest.raises(ValueError, match=r"needs task ids with an order.*ordered categorical"):
        fit("markov-gaussian", replace(DATA, task=weeks))


def test_setting_that_cannot_fit_in_memory():
    X = sparse.eye(144, 47_236, format="csr")
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"47,236 features needs about [\d,]+ GiB.*spherical"):
            LatentMTL(covariance_type="full").fit(X, DATA.y, task=DATA.task)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("n_components", value) for value in (-1, 1.5, "2", None, True)],
        *[("prior", value) for value in ("gaussian", NormalPrior, None)],
        *[("likelihood", value) for value in ("binomial", ["logistic"])],
        *[("regularization", value) for value in (-1.0, np.nan, None)],
        *[("preprocessor", value) for value in ("scale", StandardScaler)],
        *[("random_state", value) for value in (-1, "0")],
        *[("task_column", value) for value in (0, ["store", "a"], "shop")],
        ("inference", "mcmc"),
        ("covariance_type", "tied"),
        ("components_l1", "auto"),
        ("fit_intercept", "no"),
        ("fit_mean", None),
        ("unknown_task", "ignore"),
        ("n_init", 0),
        ("max_iter", 10.0),
        ("tol", -1),
        ("n_jobs", 0),
        ("verbose", "yes"),
    ],
)
def test_invalid_setting(name, value):
    with pytest.raises(ValueError) as caught:
        model(**{name: value}).fit(DATA.frame(), DATA.y)
    assert str(caught.value).startswith(f"{name}={value!r} ")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prior": "multinomial"}, "n_components=0 leaves MultinomialPrior nothing"),
        ({"components_l1": 1.0}, "components_l1.*n_components=0"),
        (
            {"components_l1": 1.0, "n_components": "auto", "covariance_type": "full"},
            "components_l1.*adds none",
        ),
        ({"n_components": 2, "prior": MultinomialPrior(gated=True)}, "gated=True.*task_features"),
        ({"prior": DirichletProcessPrior(concentration=0)}, "concentration=0 is not valid"),
        ({"fit_intercept": False, "shared_features": ["a", "b"]}, "No weight is left"),
        ({"offset_column": "a", "task_features": ["a"]}, "'a' can be only one of"),
        ({"offset_column": "a", "shared_features": ["a"]}, "shared_features holds 'a'.*no weight"),
        ({"shared_features": ["z"]}, "shared_features holds 'z', which is not a column"),
        ({"shared_features": [True, False]}, "shared_features holds True, which is not a column"),
        ({"task_features": [3]}, "task_features holds 3.*position below 3"),
        ({"inference": PointEstimation(task_penalty=-1)}, "task_penalty=-1 is not valid"),
    ],
)
def test_settings_that_do_not_go_together(settings, message):
    with pytest.raises(ValueError, match=message):
        model(**settings).fit(DATA.frame(), DATA.y)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("prior", "markov"),
        ("prior", "dirichlet_process"),
        ("prior", MultinomialPrior(shared_covariance=False)),
        ("likelihood", "poisson"),
        ("likelihood", GaussianLikelihood(noise="task")),
        ("likelihood", LogisticLikelihood(bound="jaakkola_jordan")),
        ("covariance_type", "full"),
    ],
)
def test_settings_that_point_estimation_would_ignore(name, value):
    with pytest.raises(ValueError, match=rf"Point estimation cannot serve {name}=.*'variational'"):
        model(n_components=2, inference="point", **{name: value}).fit(DATA.frame(), DATA.y > 0)


def test_interrupted_or_failed_fit_leaves_the_model_as_it_was(monkeypatch):
    X, other = DATA.frame(), simulate(sizes=(9,) * 5, n_features=3)
    fitted, fresh = model().fit(X, DATA.y), model()
    before = fitted.predict(X)

    def interrupt(*arguments):
        raise KeyboardInterrupt

    for each in (fitted, fresh):
        with pytest.raises(ValueError, match="NaN"):
            each.fit(other.frame(), spoiled(other.y, np.nan))
        with warnings.catch_warnings(action="error"), pytest.raises(ConvergenceWarning):
            each.set_params(max_iter=1).fit(other.frame(), other.y)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Ascent, "advance", interrupt)
            each.fit(other.frame(), other.y)
    assert_array_equal(fitted.predict(X), before)
    assert fitted.n_features_in_ == 3
    assert not [name for name in vars(fresh) if name.endswith("_")]
    with pytest.raises(NotFittedError):
        fresh.predict(X)
