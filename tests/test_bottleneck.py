"""The bottleneck network: its gradient, what it learns, and its interface."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import estimator_checks

from latentmtl import BottleneckMTL, LatentMTL, UnseenTaskWarning
from latentmtl._bottleneck import fit as fitting
from latentmtl.likelihoods import GaussianLikelihood
from latentmtl.priors import MultinomialPrior


def outlets(n_tasks=40, n_rows=10, n_inputs=3, seed=0, gap=0.0):
    """Return frames and targets to train and to test on, and the true layer, biases first.

    ``gap`` moves the output weights of the outlets in a city, which are the odd ones.
    """
    rng = np.random.default_rng(seed)
    layer = np.vstack([[0.3, -0.5], 1.5 * np.linalg.qr(rng.normal(size=(n_inputs, 2)))[0]])
    weights = rng.normal([0, 1, 0.5], 0.5, (n_tasks, 3)) + gap * (np.arange(n_tasks) % 2)[:, None]
    result = []
    for size in (n_rows, 20):
        task = np.tile(np.arange(n_tasks), size)
        X = rng.normal(size=(len(task), n_inputs))
        mean = weights[task, 0] + (np.tanh(layer[0] + X @ layer[1:]) * weights[task, 1:]).sum(1)
        frame = pd.DataFrame(X).add_prefix("x").assign(outlet=task)
        result += [frame.assign(city=task % 2) if gap else frame, rng.normal(mean, 0.5)]
    return *result, layer


def network(n_hidden=2, **settings):
    common = {"task_column": "outlet", "n_init": 1, "random_state": 0}
    return BottleneckMTL(n_hidden, **common | settings)


def error(model, X, y):
    return np.mean((model.predict(X) - y) ** 2)


@pytest.fixture(scope="module")
def small():
    X, y, X_test, y_test, _ = outlets()
    return network().fit(X, y), X, y, X_test, y_test


CLUSTERS = {"n_components": 2, "task_features": ["city"]}
GRADIENT_CASES = {
    "normal": {},
    "classical": {"prior": None},
    "factor": {"n_components": 1, "covariance_type": "diag"},
    "own_covariances": CLUSTERS | {"prior": MultinomialPrior(shared_covariance=False)},
    "gated": CLUSTERS | {"prior": MultinomialPrior(gated=True)},
    "task_noise": {"likelihood": GaussianLikelihood("task")},
    "poisson": {"likelihood": "poisson"},
    "poisson_clusters": CLUSTERS | {"likelihood": "poisson", "prior": "multinomial"},
    "columns": {"task_column": None},
}


@pytest.mark.parametrize("case", GRADIENT_CASES)
def test_gradient_agrees_with_finite_differences(case, monkeypatch):
    """All above the layer is fitted anew at each point, so this tests the envelope theorem too."""
    X, y, *_ = outlets(16, 12, gap=2.0)
    rng, kept = np.random.default_rng(1), slice(185)  # Tasks of unequal size get padded.
    X, y = X[kept].assign(offset=rng.normal(0, 0.2, 185)), y[kept]
    if "poisson" in case:
        y = rng.poisson(np.exp(0.3 * y))
    if case == "columns":
        X, y = X.drop(columns="outlet"), rng.normal(y[:, None] * [1, 2, -1])
        y[::7, 1] = np.nan
    runs, freeze = [], fitting.Network.model
    monkeypatch.setattr(
        fitting.Network, "model", lambda self, run: runs.append(run) or freeze(self, run)
    )
    model = network(offset_column="offset", tol=1.0, **GRADIENT_CASES[case])
    model.fit(X, y, rng.uniform(0.5, 1.5, len(y)))
    objective, best = runs[0].objective, runs[0].best

    def settle(weights, top):
        for _ in range(3):
            point = objective.at(weights, top, 1e-11)
            top = point.top
        return point

    point = settle(best.weights + rng.normal(0, 0.1, best.weights.shape), best.top)
    gradient = objective.slope(point)[0]
    for step in rng.normal(0, 1e-4, (2, *gradient.shape)):
        up, down = (settle(point.weights + sign * step, point.top).value for sign in (1, -1))
        scale = np.linalg.norm(gradient) * np.linalg.norm(step)
        assert (up - down) / 2 == pytest.approx(np.vdot(gradient, step), abs=1e-5 * scale)


def test_needs_both_the_bottleneck_and_the_prior():
    X, y, X_test, y_test, layer = outlets(300, 10, 20)
    model = network(n_init="auto").fit(X, y)
    others = [network(prior=None, n_init="auto"), LatentMTL(task_column="outlet", random_state=0)]
    errors = [error(other.fit(X, y), X_test, y_test) for other in others]

    # Separate ridge regressions, even with the penalty that suits the test rows best.
    rows, targets, new_rows, new_targets = (
        np.asarray(v).reshape(-1, 300, *v.shape[1:]).swapaxes(0, 1)
        for v in (X.iloc[:, :20], y, X_test.iloc[:, :20], y_test)
    )
    origin, level = rows.mean(1, keepdims=True), targets.mean(1, keepdims=True)
    centred = (rows - origin).swapaxes(1, 2)
    for penalty in np.logspace(-1, 3, 9):
        gram = (rows - origin) @ centred + penalty * np.eye(10)
        slopes = centred @ np.linalg.solve(gram, (targets - level)[..., None])
        errors.append(np.mean((level + ((new_rows - origin) @ slopes)[..., 0] - new_targets) ** 2))
    assert error(model, X_test, y_test) < 0.93 * min(errors)

    assert_allclose(model.layer_coef_, layer[1:].T, atol=0.2)
    assert_allclose(model.layer_intercept_, layer[0], atol=0.2)
    low, high = model.predict_interval(X_test).T
    assert 0.87 < np.mean((low <= y_test) & (y_test <= high)) < 0.93


def test_lower_bound_is_the_marginal_likelihood(small):
    model, X, y, *_ = small
    design, total = np.column_stack([np.ones(len(y)), model.transform(X)]), 0.0
    for task in model.tasks_:
        own = design[X.outlet == task]
        covariance = own @ model.task_covariance_ @ own.T + model.noise_variance_ * np.eye(len(own))
        mean = own @ [model.mean_intercept_, *model.mean_coef_]
        total += stats.multivariate_normal(mean, covariance).logpdf(y[X.outlet == task])
    assert model.lower_bound_ == pytest.approx(total, abs=1e-7)
    assert model.log_evidence(X, y) == pytest.approx(total, abs=1e-7)


def test_attributes_reproduce_predictions(small):
    model, _, _, X, _ = small
    assert model.layer_names_.tolist() == ["x0", "x1", "x2"]
    hidden = np.tanh(
        X[model.layer_names_].to_numpy() @ model.layer_coef_.T + model.layer_intercept_
    )
    assert_allclose(model.transform(X), hidden)
    expected = model.intercept_[X.outlet] + (hidden * model.coef_[X.outlet]).sum(1)
    assert_allclose(model.predict(X), expected)
    assert_allclose(model.predict_quantile(X, 0.5), expected)
    assert model.get_feature_names_out().tolist() == ["hidden0", "hidden1"]
    assert set(model.coef_table().feature) == {"intercept", "hidden0", "hidden1"}
    assert "x0" in str(model.summary())


def test_pickle_keeps_the_layer(small):
    model, _, _, X, _ = small
    assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict_interval(X), model.predict_interval(X)
    )


def test_adapt_freezes_the_layer_and_learns_new_tasks(small):
    model, X, y, X_test, _ = small
    new, later = (rows.assign(outlet=rows.outlet + 100) for rows in (X, X_test))
    with pytest.warns(UnseenTaskWarning):
        unseen = model.predict(later)
    assert_allclose(unseen, model.mean_intercept_ + model.transform(later) @ model.mean_coef_)
    adapted = model.adapt(new, y)
    assert_allclose(adapted.predict(later), model.predict(X_test), atol=1e-9)
    assert_array_equal(adapted.layer_coef_, model.layer_coef_)
    assert (len(model.tasks_), len(adapted.tasks_)) == (40, 80)


def test_classical_output_weights_are_least_squares(small):
    _, X, y, *_ = small
    model = network(prior=None).fit(X[:300], y[:300]).adapt(X[300:], y[300:])
    design = np.column_stack([np.ones(len(y)), model.transform(X)])
    expected = [
        np.linalg.lstsq(design[X.outlet == k], y[X.outlet == k], None)[0] for k in range(40)
    ]
    assert_allclose(np.column_stack([model.intercept_, model.coef_]), expected, atol=1e-4)
    assert model.prior_ is None
    assert not hasattr(model, "task_covariance_")
    with pytest.raises(ValueError, match="prior=None"):
        model.log_evidence(X, y)


@pytest.mark.parametrize(
    "prior",
    ["multinomial", MultinomialPrior(shared_covariance=False), MultinomialPrior(gated=True)],
    ids=str,
)
def test_clustered_priors_find_the_clusters(prior):
    X, y, X_test, y_test, _ = outlets(60, gap=3.0)
    is_gated = getattr(prior, "gated", False)
    if not is_gated:
        X = X.drop(columns="city")
    model = network(prior=prior, task_features=["city"] if is_gated else None, unknown_task="prior")
    # With the task feature, this seed's first start climbs to a local maximum 295 nats below the
    # best, and stays there at any tol. The default's other starts exist for that.
    model.set_params(n_init="auto" if is_gated else 1).fit(X, y)
    assert model.n_components_ == 2
    assert_array_equal(model.task_labels_ != model.task_labels_[0], model.tasks_ % 2)
    assert (np.diff(model.lower_bounds_) >= 0).all()
    unseen = error(model, X_test.assign(outlet=-1), y_test)
    assert unseen < 1 if is_gated else unseen > 3


@pytest.mark.parametrize("prior", ["laplace", "dirichlet_process", "markov"])
def test_other_priors_fit(small, prior):
    plain, X, y, X_test, y_test = small
    model = network(prior=prior, n_components=1, tol=0.1).fit(X, y)
    assert (np.diff(model.lower_bounds_) >= 0).all()
    assert error(model, X_test, y_test) < 1.1 * error(plain, X_test, y_test)


def test_counts_beat_the_linear_model():
    X, y, X_test, y_test, _ = outlets(60, 20)
    rng = np.random.default_rng(0)
    y, y_test = rng.poisson(np.exp(0.6 * y)), rng.poisson(np.exp(0.6 * y_test))
    model = network(likelihood="poisson", tol=0.01).fit(X, y)
    linear = LatentMTL(0, likelihood="poisson", task_column="outlet").fit(X, y)
    assert model.score(X_test, y_test) > linear.score(X_test, y_test)
    assert (np.diff(model.lower_bounds_) >= 0).all()


def test_order_weights_and_threads_change_nothing(small):
    _, X, y, X_test, _ = small
    rng = np.random.default_rng(0)
    weight = rng.integers(0, 3, len(y))
    repeated = rng.permutation(np.repeat(np.arange(len(y)), weight))
    first = network().fit(X, y, weight)
    second = network(n_jobs=2).fit(X.iloc[repeated], y[repeated])
    assert_array_equal(first.predict(X_test), second.predict(X_test))


def test_units_do_not_matter(small):
    model, X, y, X_test, _ = small

    def rescaled(rows):
        return rows.assign(x0=1e6 * rows.x0, x1=rows.x1 + 2000)

    other = network().fit(rescaled(X), 1e6 * y + 1e9)
    assert_allclose((other.predict(rescaled(X_test)) - 1e9) / 1e6, model.predict(X_test), atol=1e-6)
    assert_allclose(other.layer_coef_ * [1e6, 1, 1], model.layer_coef_, atol=1e-6)


def test_a_constant_column_leaves_the_maximum_where_it_is(small):
    _, X, y, *_ = small
    plain, padded = (network(tol=1e-8).fit(rows, y) for rows in (X, X.assign(constant=7.0)))
    assert_allclose(padded.layer_coef_[:, :3], plain.layer_coef_, atol=1e-4)
    assert not padded.layer_coef_[:, 3].any()


def test_sparse_rows_and_a_column_for_each_task_give_the_same_fit():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 3)) * (rng.random((40, 3)) < 0.7)
    Y = rng.normal(np.tanh(X @ [1, -1, 0.5])[:, None] * rng.normal(1, 0.5, 8), 0.2)
    Y[rng.random(Y.shape) < 0.2] = np.nan
    row, task = np.nonzero(~np.isnan(Y))
    expected = network(1, task_column=None).fit(X, Y).predict(X)[row, task]
    for rows in (X[row], sparse.csr_array(X[row])):
        model = network(1, task_column=None).fit(rows, Y[row, task], task=task)
        assert_allclose(model.predict(rows, task=task), expected, atol=1e-6)


def test_starting_from_a_sample_of_tasks_reaches_the_same_maximum(monkeypatch):
    X, y, *_ = outlets(150)
    whole = network().fit(X, y)
    monkeypatch.setattr(fitting, "_SAMPLE_ROWS", 1)
    monkeypatch.setattr(fitting, "_SAMPLE_TASKS", 40)
    sampled = network().fit(X, y)
    assert sampled.lower_bounds_[0] < whole.lower_bounds_[0]
    assert sampled.lower_bounds_[-1] == pytest.approx(whole.lower_bounds_[-1], abs=0.01)


HARD = {
    "tasks of one row": lambda X, y: (X.assign(outlet=np.arange(len(y))), y),
    "two tasks": lambda X, y: (X.assign(outlet=X.outlet % 2), y),
    "one huge task": lambda X, y: (X.assign(outlet=np.maximum(np.arange(len(y)), 380)), y),
    "duplicate columns": lambda X, y: (X.assign(again=X.x0, zero=0), y),
    "only constant columns": lambda X, y: (X.assign(x0=1, x1=0, x2=0), y),
    "constant target": lambda X, y: (X, np.full(len(y), 3.0)),
    "no noise": lambda X, y: (X, np.tanh(X.x0) * (1 + X.outlet / 40)),
}


@pytest.mark.parametrize("prior", ["normal", None])
@pytest.mark.parametrize("case", HARD)
@pytest.mark.filterwarnings("ignore:Each of the 400 tasks has one row")
def test_hard_inputs_fit(case, prior):
    X, y = HARD[case](*outlets()[:2])
    model = network(prior=prior, tol=0.1).fit(X, y)
    assert np.isfinite(model.predict_interval(X)).all()
    assert error(model, X, y) <= np.var(y) + 1e-12
    assert (np.diff(model.lower_bounds_) >= 0).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_hidden": 0}, "n_hidden=0"),
        ({"n_hidden": 10_000}, "n_hidden=10000 .* GiB"),
        ({"likelihood": "logistic"}, "likelihood='logistic'"),
        ({"prior": MultinomialPrior(gated=True)}, "task_features"),
        ({"prior": None, "likelihood": "poisson"}, "likelihood='poisson' needs a prior"),
        ({"prior": None, "likelihood": GaussianLikelihood("task")}, "likelihood=.* needs a prior"),
        ({"prior": None, "n_components": 2}, "n_components=2 needs a prior"),
        ({"prior": None, "task_features": ["x0"]}, "task_features=.* needs a prior"),
        ({"prior": None, "covariance_type": "full"}, "covariance_type='full' needs a prior"),
    ],
)
def test_refuses_settings_by_name(small, settings, message):
    model = network(**settings)
    with pytest.raises(ValueError, match=message):
        model.fit(*small[1:3])
    with pytest.raises(NotFittedError):
        _ = model.layer_coef_


@pytest.mark.filterwarnings("ignore:Each of the 12 tasks has one row")
def test_says_when_the_data_or_the_iterations_do_not_suffice(small):
    _, X, y, *_ = small
    with pytest.raises(ValueError, match="no feature for the layer"):
        network().fit(X[["outlet"]], y)
    with pytest.warns(UserWarning, match="8 weights for 12 targets"):
        network(tol=1.0).fit(X[:12], y[:12])
    with pytest.warns(ConvergenceWarning, match="in 2 iterations"):
        assert not network(max_iter=2).fit(X, y).converged_


@pytest.mark.filterwarnings("ignore::latentmtl.SingleTaskWarning", "ignore:The layer has")
@pytest.mark.filterwarnings("ignore:Array API does not support LU")  # scikit-learn then uses QR.
@pytest.mark.parametrize(
    ("estimator", "check"),
    [
        pytest.param(*pair, id=pair[1].func.__name__)
        for pair in estimator_checks.estimator_checks_generator(
            BottleneckMTL(1, likelihood=GaussianLikelihood("shared"), n_init=1, tol=100.0)
        )
    ],
)
def test_scikit_learn_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # Without it, one check skips itself.
    check(estimator)


@pytest.mark.filterwarnings(
    "ignore::latentmtl.SingleTaskWarning", "ignore:The layer has", "ignore:X .* feature names"
)
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform_pandas,
    ],
)
def test_names_its_output(check):
    check("BottleneckMTL", BottleneckMTL(1, n_init=1, tol=10.0))
