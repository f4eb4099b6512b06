"""What is particular to each of Student-t, gamma, binomial, censored and weighted targets."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.metrics import d2_tweedie_score, r2_score

from latentmtl import BottleneckMTL, DataWarning, LatentMTL
from latentmtl.likelihoods import GaussianLikelihood, StudentTLikelihood
from latentmtl.model_selection import compare_baselines
from tests.likelihoods import kinds

pytestmark = pytest.mark.usefixtures("without_quadrature")


def normal_data(n_tasks=100, n_rows=20):
    data, rng = kinds.simulate("student_t", n_tasks, n_rows), np.random.default_rng(1)
    own = data.weights[data.X.task]
    return data.X, rng.normal(own[:, 0] + own[:, 1] * data.X.x, 0.5), data.weights


def error(model, weights):
    return np.sqrt(np.mean((np.column_stack([model.intercept_, model.coef_]) - weights) ** 2))


@pytest.mark.parametrize("size", [10, 1e4, 1e30])
def test_gross_errors_of_any_size_do_little_harm(size):
    X, y, weights = normal_data()
    is_bad = np.random.default_rng(2).random(len(y)) < 0.03
    clean = LatentMTL(0, task_column="task").fit(X[~is_bad], y[~is_bad])
    y = np.where(is_bad, y + size, y)
    model = kinds.model("student_t").fit(X, y)
    assert error(model, weights) < 1.1 * error(clean, weights)
    adapted = model.adapt(X.assign(task=X.task + 100), y)
    assert_allclose(adapted.coef_[100:], model.coef_, atol=0.01)


@pytest.mark.parametrize("cause", ["tasks", "flag"])
@pytest.mark.parametrize("has_errors", [False, True])
def test_far_targets_that_the_model_can_explain_are_not_errors(cause, has_errors):
    X, y, _ = normal_data(40, 20)
    X = X.assign(flag=1.0 * (np.arange(800) % 19 == 0))
    y = y + 500 * ((X.task < 4) if cause == "tasks" else X.flag)
    model = kinds.model("student_t").fit(
        X, np.where(has_errors & (np.arange(800) % 33 == 1), 1e9, y)
    )
    assert np.sqrt(np.mean((model.predict(X) - y) ** 2)) < 0.6


def test_a_task_that_is_set_aside_whole_is_named():
    X, y, _ = normal_data(200, 10)
    with pytest.warns(DataWarning, match="Most rows of 1 task, such as 7, lie so far"):
        kinds.model("student_t").fit(X, y + 1e4 * (X.task == 7))


def test_gross_errors_leave_the_baselines_fair():
    X, y, _ = normal_data(12, 30)
    dirty = np.where(np.arange(len(y)) % 33, y, 1e6)
    scores = compare_baselines(kinds.model("student_t"), X, dirty, cv=2, random_state=0).scores
    assert 0 < scores["separate"] - scores["pooled"] < 0.5
    assert abs(scores["separate"] - scores["model"]) < 0.05


def test_many_rows_on_dask_are_fenced_as_in_memory():
    dd = pytest.importorskip("dask.dataframe")
    X, y, _ = normal_data(100, 90)
    y[::30] = 1e9
    lazy = dd.from_pandas(X.assign(y=y), npartitions=2)
    model = kinds.model("student_t", tol=0.1)
    assert_allclose(clone(model).fit(lazy[list(X)], lazy.y).coef_, model.fit(X, y).coef_, atol=1e-4)


def test_student_t_on_normal_data_is_the_gaussian_fit():
    X, y, _ = normal_data()
    model, gaussian = kinds.model("student_t").fit(X, y), LatentMTL(0, task_column="task").fit(X, y)
    assert model.likelihood_.df_ > 30
    assert_allclose(model.predict_interval(X[::50]), gaussian.predict_interval(X[::50]), atol=0.03)


def test_fixed_degrees_of_freedom_stay():
    data = kinds.simulate("student_t")
    model = LatentMTL(0, likelihood=StudentTLikelihood(1), task_column="task").fit(data.X, data.y)
    assert model.likelihood_.df_ == 1
    assert np.isfinite(model.predict_interval(data.X[:5])).all()


@pytest.mark.parametrize("df", [0, -1.0, np.inf, np.nan, "many", True, None])
def test_degrees_of_freedom_are_checked(df):
    with pytest.raises(ValueError, match=f"df={df!r} is not valid"):
        LatentMTL(likelihood=StudentTLikelihood(df)).fit([[0.0], [1.0]], [0.0, 1.0], task=[0, 1])


@pytest.mark.parametrize("kind", ["student_t", "gamma", "censored", "precision"])
@pytest.mark.parametrize("unit", [1e-40, 1e40])
def test_the_unit_of_y_does_not_matter(kind, unit):
    data = kinds.simulate(kind)
    plain, scaled = (kinds.model(kind, tol=1e-9).fit(data.X, data.y * u) for u in (1, unit))
    X = data.X[:20].assign(task=np.arange(10, 30))
    assert_allclose(
        np.divide(scaled.predict(X, return_std=True), unit), plain.predict(X, return_std=True), 1e-3
    )
    assert_allclose(scaled.predict_interval(X) / unit, plain.predict_interval(X), atol=1e-3)
    assert scaled.score(data.X, data.y * unit) == pytest.approx(plain.score(data.X, data.y), 1e-4)


@pytest.mark.parametrize("shape", [0.1, 1e5])
def test_gamma_amounts_of_any_skew(shape):
    X, _, weights = normal_data()
    mean = 1e6 * np.exp(weights[X.task, 0] + weights[X.task, 1] * X.x)
    y = mean * np.random.default_rng(3).gamma(shape, 1 / shape, len(X))
    model = kinds.model("gamma").fit(X, y)
    assert model.likelihood_.shape_ == pytest.approx(shape, rel=0.1)
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=0.15)
    assert model.score(X, y) == pytest.approx(d2_tweedie_score(y, model.predict(X), power=2))


@pytest.mark.parametrize("form", ["diag", "full"])
def test_binomial_rows_equal_their_expansion(form):
    data = kinds.simulate("binomial")
    settings = {"regularization": 0, "tol": 1e-10, "covariance_type": form}
    model = kinds.model("binomial", **settings).fit(data.X, data.y)
    trials = data.X.own.to_numpy()
    rows = np.repeat(np.arange(240), trials)
    won = np.arange(len(rows)) - (trials.cumsum() - trials)[rows] < data.y[rows]
    X = data.X.drop(columns="own")
    each = LatentMTL(0, likelihood="logistic", task_column="task", **settings)
    each.fit(X.iloc[rows], won)
    assert_allclose(model.coef_, each.coef_, atol=1e-4)
    assert_allclose(model.coef_std_, each.coef_std_, atol=1e-4)
    assert_allclose(model.predict(data.X), trials * each.predict_proba(X)[:, 1], atol=1e-4)


def test_rare_successes_in_very_many_trials():
    X, _, weights = normal_data(30, 10)
    log_odds = weights[X.task, 0] + weights[X.task, 1] * X.x - 12
    y = np.random.default_rng(3).binomial(10**9, 1 / (1 + np.exp(-log_odds)))
    model = kinds.model("binomial").fit(X.assign(own=1e9), y)
    assert error(model, weights - [12, 0]) < 0.01
    low, high = model.predict_interval(X.assign(own=1e9)).T
    assert 0.9 < np.mean((low <= y) & (y <= high)) < 0.99


def test_sold_out_days_do_not_flatten_the_slope():
    X, y, weights = normal_data(100, 60)
    demand = y + X.x
    stock = np.quantile(demand, 0.7)
    sales, flags = np.minimum(demand, stock), X.assign(own=demand > stock)
    model = kinds.model("censored").fit(flags, sales)
    assert model.mean_coef_[0] == pytest.approx(weights[:, 1].mean() + 1, rel=0.03)
    assert model.predict(X).mean() == pytest.approx(demand.mean(), abs=0.02)
    assert model.score(flags, sales) == pytest.approx(r2_score(demand, model.predict(X)), abs=0.07)
    mirrored = kinds.model("censored").fit(X.assign(own=-1 * flags.own), -sales)
    assert_allclose(mirrored.coef_, -model.coef_, atol=1e-6)
    with pytest.raises(ValueError, match="'own' is 1 in every row"):
        clone(model).fit(X.assign(own=1), sales)


def test_without_censoring_the_fit_is_gaussian():
    X, y, _ = normal_data(24, 10)
    model = kinds.model("censored", regularization=0, tol=1e-9).fit(X.assign(own=0), y)
    gaussian = LatentMTL(0, task_column="task", regularization=0, tol=1e-9).fit(X, y)
    assert_allclose(model.predict_interval(X), gaussian.predict_interval(X), atol=1e-4)
    assert model.score(X.assign(own=0), y) == pytest.approx(gaussian.score(X, y), abs=1e-5)


@pytest.mark.parametrize("noise", ["shared", "task"])
def test_precisions_equal_rows_that_are_scaled_by_their_root(noise):
    data = kinds.simulate("precision")
    X, root = data.X.assign(one=1.0), np.sqrt(data.X.own)
    settings = {"task_column": "task", "fit_intercept": False, "regularization": 0, "tol": 1e-10}
    model = LatentMTL(0, likelihood=GaussianLikelihood(noise, "own"), **settings).fit(X, data.y)
    scaled = X[["task"]].assign(x=X.x * root, one=root)
    plain = LatentMTL(0, likelihood=GaussianLikelihood(noise), **settings)
    plain.fit(scaled, data.y * root)
    assert_allclose(model.coef_, plain.coef_, atol=1e-4)
    assert_allclose(model.noise_variance_, plain.noise_variance_, rtol=1e-3)
    assert model.lower_bound_ == pytest.approx(plain.lower_bound_ + np.log(root).sum(), abs=1e-4)
    assert_allclose(
        model.predict_quantile(X, 0.9), plain.predict_quantile(scaled, 0.9) / root, 0, 1e-3
    )


@pytest.mark.parametrize("unit", [1e-20, 1e20])
def test_the_unit_of_the_precisions_does_not_matter(unit):
    data = kinds.simulate("precision")
    X = data.X.assign(own=data.X.own * unit)
    plain, scaled = (kinds.model("precision").fit(each, data.y) for each in (data.X, X))
    assert_allclose(scaled.predict_interval(X), plain.predict_interval(data.X), atol=1e-8)
    assert scaled.noise_variance_ == pytest.approx(plain.noise_variance_ * unit)


def test_least_squares_in_the_network_refuses_precisions():
    data = kinds.simulate("precision")
    network = BottleneckMTL(
        prior=None, likelihood=kinds.LIKELIHOODS["precision"], task_column="task"
    )
    with pytest.raises(ValueError, match="needs a prior"):
        network.fit(data.X, data.y)


def test_a_gaussian_likelihood_saved_before_it_had_precisions():
    old = GaussianLikelihood("task")
    del old.precision_column
    restored = pickle.loads(pickle.dumps(old))
    assert clone(restored).get_params() == GaussianLikelihood("task").get_params()
    assert repr(restored) == "GaussianLikelihood(noise='task')"
