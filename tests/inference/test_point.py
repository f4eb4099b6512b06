"""Point estimation on arrays, against closed forms, scikit-learn and SciPy's optimisers."""

import copy
import dataclasses
import tracemalloc
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from scipy.special import expit
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.metrics import adjusted_rand_score

from latentmtl._numerics.quasi_newton import descend
from latentmtl._point import PointEstimation, fit_point
from latentmtl._rows.rows import Rows
from tests.grids import pairwise

GAUSSIAN = SimpleNamespace(
    max_curvature=1.0,
    scale_free=True,
    log_density=lambda y, eta: (-((y - eta) ** 2) / 2, y - eta, np.ones_like(eta)),
)
LOGISTIC = SimpleNamespace(
    max_curvature=0.25,
    scale_free=False,
    log_density=lambda y, eta: (
        y * eta - np.logaddexp(0, eta),
        y - expit(eta),
        expit(eta) * expit(-eta),
    ),
)
kinds = pytest.mark.parametrize("kind", ["l2", "l1", "one_hot"])
likelihoods = pytest.mark.parametrize("likelihood", [GAUSSIAN, LOGISTIC], ids=["gauss", "logit"])
PENALTIES = ["task_penalty", "latent_penalty", "intercept_penalty", "mean_penalty"]
EXACT = {"tol": 1e-14, "max_iter": 5000}


def fit(rows, kind="l2", likelihood=GAUSSIAN, settings=None, **options):
    defaults = {
        "n_components": 2,
        "task_features": np.zeros((rows.n_tasks, 0)),
        "varying": np.ones(rows.X.shape[1], bool),
        "fit_intercept": True,
        "fit_mean": True,
        "regularization": 1.0,
        "components_l1": 0.0,
        "n_init": 1,
        "max_iter": 1000,
        "tol": 1e-5,
        "rng": np.random.default_rng(0),
        "report": lambda objective: None,
    }
    prior = SimpleNamespace(point_penalty=kind)
    settings = settings or PointEstimation()
    return fit_point(rows, settings, prior=prior, likelihood=likelihood, **defaults | options)


def adapt(model, rows, index, kind="l2", likelihood=GAUSSIAN):
    prior, task_features = SimpleNamespace(point_penalty=kind), np.zeros((rows.n_tasks, 0))
    return model.adapt(rows, np.array(index), task_features, prior=prior, likelihood=likelihood)


def fixed(task=2.0, latent=1.0, intercept=0.5, mean=0.3):
    return PointEstimation(task, latent, intercept_penalty=intercept, mean_penalty=mean)


def simulate(likelihood=GAUSSIAN, n_tasks=8, n_rows=25, n_features=5, spread=0.2, seed=0):
    """Return long rows of tasks that lie near a plane, and their true weights."""
    rng = np.random.default_rng(seed)
    coef = rng.normal(size=(n_tasks, 2)) @ rng.normal(size=(2, 1 + n_features))
    coef += rng.normal(size=1 + n_features) + spread * rng.normal(size=coef.shape)
    return observe(coef, n_rows, likelihood, rng), coef


def observe(coef, n_rows, likelihood, rng):
    task = np.repeat(np.arange(len(coef)), n_rows)
    X = rng.normal(size=(len(task), coef.shape[1] - 1))
    eta = coef[task, 0] + (X * coef[task, 1:]).sum(1)
    y = eta + rng.normal(size=len(eta)) if likelihood is GAUSSIAN else rng.binomial(1, expit(eta))
    return Rows(X, y.astype(float), task, len(coef))


@cache
def searched(kind):
    """Return the usual rows, and their fit with the penalties that the search chooses."""
    rows, _ = simulate()
    return rows, fit(rows, kind)


def subset(rows, keep):
    return Rows(rows.X[keep], rows.y[keep], rows.task[keep], rows.n_tasks)


def predictor(model, rows):
    coef = model.coef[rows.task]
    return coef[:, 0] + (rows.X * coef[:, 1:]).sum(1)


def labels(n_rows, n_features, n_tasks=4, density=0.1, seed=0):
    rng = np.random.default_rng(seed)
    X = sparse.csr_matrix(sparse.random(n_rows, n_features, density, random_state=rng))
    eta = X @ rng.normal(size=(n_features, 2)) @ rng.normal(size=(2, n_tasks))
    return X, rng.binomial(1, expit(3 * (eta - eta.mean(0)) / eta.std(0))).astype(float)


def test_the_optimiser_solves_a_lasso():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30, 50)), rng.normal(size=30)

    def smooth(w):
        return ((X @ w - y) ** 2).sum() / 2, X.T @ (X @ w - y)

    *_, (w, _) = descend(smooth, np.zeros(50), (X**2).sum(0), np.full(50, 3.0))
    expected = Lasso(3.0 / 30, fit_intercept=False, tol=1e-14, max_iter=10**5).fit(X, y).coef_
    assert_allclose(w, expected, atol=1e-6)
    assert_array_equal(w == 0, expected == 0)


# Principal axes, the rows' span, and the columns as they are.
@pytest.mark.parametrize(
    ("shape", "dense", "likelihood"),
    pairwise([(60, 8), (40, 400), (300, 250)], [False, True], [GAUSSIAN, LOGISTIC]),
)
def test_unrelated_tasks_are_ridge_or_logistic_regressions(shape, dense, likelihood):
    X, Y = labels(*shape)
    weight = np.random.default_rng(1).uniform(0.5, 2, len(Y))
    rows = Rows(X.toarray() if dense else X, Y, None, Y.shape[1], weight)
    settings = PointEstimation(0.5, intercept_penalty=1e-9)
    model = fit(rows, "l2", likelihood, settings, n_components=0, fit_mean=False, **EXACT)
    oracle = Ridge(0.5)
    if likelihood is LOGISTIC:
        oracle = LogisticRegression(C=2, solver="newton-cholesky", tol=1e-10)
    for coef, y in zip(model.coef, Y.T, strict=True):
        oracle.fit(X.toarray(), y, weight)
        assert_allclose(coef, np.r_[oracle.intercept_, oracle.coef_.ravel()], atol=1e-5)
    assert not model.mean.any()


@likelihoods
def test_the_whole_model_matches_scipy(likelihood):
    rows, _ = simulate(likelihood, n_tasks=6, n_features=4)
    rng = np.random.default_rng(1)
    offset, weight = rng.normal(size=len(rows.y)), rng.uniform(0.5, 2, len(rows.y))
    rows = dataclasses.replace(rows, X=rows.X + 1, offset=offset, sample_weight=weight)
    task_features, varying = rng.normal(size=(6, 1)), np.array([True, True, True, False])
    options = {"task_features": task_features, "varying": varying, "regularization": 1.5}
    model = fit(rows, "l2", likelihood, fixed(mean=0.05), **options, **EXACT)

    X, y, location, scale = rows.X - np.average(rows.X, 0, weight), rows.y, 0, 1
    if likelihood is GAUSSIAN:
        location = np.average(y - offset, weights=weight)
        scale = np.sqrt(np.average((y - offset - location) ** 2, weights=weight))
    design = np.c_[np.ones(len(X)), X[:, :3]]

    def unpack(x):
        e, mixing, task_feature_coef = np.split(x[:40].reshape(10, 4), [6, 8])
        s, shared = x[40:52].reshape(6, 2), x[52]
        coef = task_feature_coef[0] + task_features @ task_feature_coef[1:] + s @ mixing + e
        eta = (design * coef[rows.task]).sum(1) + shared * X[:, 3]
        penalty = (e**2 @ [0.5, 2, 2, 2]).sum() + (s**2).sum()
        penalty += 1.5 * (mixing**2 @ [0.25, 1, 1, 1]).sum()
        penalty += 1.5 * (
            (task_feature_coef**2 @ [0.04, 0.05, 0.05, 0.05]).sum() + 0.05 * shared**2
        )
        return eta, penalty / 2

    def loss(x):
        eta, penalty = unpack(x)
        value = likelihood.log_density((y - location) / scale, eta + offset / scale)[0]
        return penalty - weight @ value

    best = optimize.minimize(loss, rng.normal(size=53) / 3, method="BFGS", jac="3-point", tol=1e-7)
    assert model.objectives[-1] == pytest.approx(-best.fun, abs=1e-7)
    assert_allclose(predictor(model, rows), location + scale * unpack(best.x)[0], atol=1e-4)
    assert np.ptp(model.coef[:, 4]) == 0
    assert model.coef[0, 4] == model.mean[4]
    assert not np.r_[
        model.components[:, 4], model.task_feature_coef[:, 4], model.task_variance[4]
    ].any()
    assert_allclose(
        model.unseen(task_features), model.mean + task_features @ model.task_feature_coef
    )


def test_laplace_weights_are_the_lasso_given_the_rest():
    rows, _ = simulate(LOGISTIC, n_tasks=15, n_rows=60)
    settings = PointEstimation(2.0, 1.0, mean_penalty=0.3)
    model = fit(rows, "l1", LOGISTIC, settings, n_components=3, fit_intercept=False, **EXACT)
    lasso = Lasso(1.0 / 2.0 / 6, fit_intercept=False, tol=1e-14, max_iter=10**5)
    expected = lasso.fit(model.components.T, (model.coef - model.mean).T).coef_
    assert_allclose(model.latent, expected, atol=1e-5)
    assert_array_equal(model.latent == 0, expected == 0)
    assert 0 < np.count_nonzero(model.latent) < model.latent.size
    assert not model.coef[:, 0].any()


def test_components_l1_meets_its_optimality_conditions():
    rows, _ = simulate(LOGISTIC, n_tasks=15, n_rows=60, n_features=10)
    settings = PointEstimation(2.0, 1.0, mean_penalty=0.3)
    model = fit(rows, "l2", LOGISTIC, settings, components_l1=2.0, fit_intercept=False, **EXACT)
    deviations = model.coef - model.mean - model.latent @ model.components
    pull = 2.0 * model.latent.T @ deviations - 1.0 * model.components
    zero = model.components == 0
    assert zero[:, 1:].any()
    assert not zero.all()
    assert_allclose(pull[~zero], 2.0 * np.sign(model.components[~zero]), atol=1e-4)
    assert np.abs(pull[zero]).max() <= 2.0


@pytest.mark.parametrize(("likelihood", "n_components"), [(GAUSSIAN, None), (LOGISTIC, 3)])
def test_clusters_are_recovered(likelihood, n_components):
    rng = np.random.default_rng(0)
    truth = np.arange(30) % 3
    rows = observe(3 * np.eye(3, 6, 1)[truth], 40, likelihood, rng)
    model = fit(rows, "one_hot", likelihood, n_components=n_components)
    assert adjusted_rand_score(truth, model.latent.argmax(1)) == 1
    assert_array_equal(np.sort(model.latent), np.tile([0, 0, 1], (30, 1)))
    assert_allclose(model.unseen(np.zeros((1, 0)))[0], model.coef.mean(0), atol=0.05)


@kinds
@likelihoods
def test_the_objective_never_falls_and_is_reported(kind, likelihood):
    seen = []
    model = fit(simulate(likelihood)[0], kind, likelihood, fixed(), report=seen.append)
    assert model.converged
    assert_array_equal(seen, model.objectives)
    assert np.diff(seen).min() >= 0
    plain = (np.ndarray, float, bool, str, type(None))
    assert all(isinstance(value, plain) for value in vars(model).values())


@kinds
def test_the_iteration_limit_is_not_convergence(kind):
    model = fit(simulate()[0], kind, settings=fixed(), max_iter=3)
    assert len(model.objectives) == 3
    assert not model.converged


@kinds
def test_more_starts_are_no_worse(kind):
    rows, _ = simulate(n_tasks=20)
    one, four = (fit(rows, kind, settings=fixed(), n_init=n) for n in (1, 4))
    assert four.objectives[-1] >= one.objectives[-1]


@kinds
def test_the_chosen_penalties_repeat_the_fit(kind):
    rows, model = searched(kind)
    settings = PointEstimation(**{name: getattr(model, name) for name in PENALTIES})
    assert_array_equal(fit(rows, kind, settings=settings).coef, model.coef)


def test_the_defaults_find_a_subspace_and_beat_separate_fits():
    rows, truth = simulate(n_tasks=60, n_rows=15, n_features=10, spread=0.0)
    shared = fit(rows, n_components=None)
    separate = fit(rows, n_components=0, fit_mean=False)
    assert np.mean((shared.coef - truth) ** 2) < np.mean((separate.coef - truth) ** 2) / 3
    assert len(shared.components) >= 2
    assert 0.5 < shared.noise_variance < 2


def test_equal_tasks_are_close_to_the_pooled_fit():
    rng = np.random.default_rng(0)
    rows = observe(np.tile(rng.normal(size=5), (40, 1)), 10, GAUSSIAN, rng)
    model = fit(rows, n_components=None)
    pooled = Ridge(1e-9).fit(rows.X, rows.y).predict(rows.X)
    assert model.converged
    assert np.std(predictor(model, rows) - pooled) < 0.15


def test_wide_tasks_that_are_alike_share_a_mean():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(1, 251)) + 0.1 * rng.normal(size=(12, 251))
    model = fit(observe(truth, 20, GAUSSIAN, rng), n_components=0)
    assert np.corrcoef(model.mean, truth.mean(0))[0, 1] > 0.8


@pytest.mark.parametrize(
    ("kind", "shape", "dense"),
    [("l2", (60, 8), False), ("l1", (50, 400), False), ("one_hot", (50, 400), True)],
    ids=str,
)
def test_layouts_agree(kind, shape, dense):
    X, Y = labels(*shape)
    rng = np.random.default_rng(0)
    Y[rng.random(Y.shape) < 0.3] = np.nan
    weight, offset = rng.integers(1, 4, len(Y)), rng.normal(size=len(Y))
    grid = Rows(X, Y, None, 4, weight.astype(float), offset)
    row, task, y = grid.observations()
    order = rng.permutation(np.repeat(np.arange(len(row)), weight[row]))
    row, task, y = row[order], task[order], y[order]
    expected = fit(grid, kind, LOGISTIC)
    matrix = X[row].toarray() if dense else X[row]
    model = fit(Rows(matrix, y, task, 4, None, offset[row]), kind, LOGISTIC)
    assert model.task_penalty == pytest.approx(expected.task_penalty)
    assert_allclose(model.coef, expected.coef, atol=1e-6)


@kinds
def test_results_follow_the_units_of_y_and_the_origin_of_x(kind):
    rows, model = searched(kind)
    moved = dataclasses.replace(rows, X=rows.X + np.eye(5)[0] * 2000, y=1e6 * rows.y + 1e9)
    other = fit(moved, kind)
    assert_allclose((predictor(other, moved) - 1e9) / 1e6, predictor(model, rows), atol=1e-6)
    assert other.noise_variance == pytest.approx(1e12 * model.noise_variance)
    assert_allclose(other.components[:, 1:] / 1e6, model.components[:, 1:], atol=1e-6)


def _hard_rows(name, likelihood):
    rows, _ = simulate(likelihood, n_tasks=5, n_rows=12, n_features=3)
    X, y, task = rows.X, rows.y, rows.task
    return {
        "constant y": Rows(X, np.zeros(60), task, 5),
        "one constant task": Rows(X, y * (task > 0), task, 5),
        "separable": Rows(X, 1.0 * (X[:, 0] > 0), task, 5),
        "one task": Rows(X, y, 0 * task, 1),
        "one row": Rows(X[:1], y[:1], task[:1], 1),
        "one row each": Rows(X, y, np.arange(60), 60),
        "a task with no rows": Rows(X, y, task, 6),
        "redundant columns": Rows(np.c_[X, X, np.ones(60), np.zeros(60), task], y, task, 5),
        "no informative column": Rows(sparse.csr_matrix((60, 2)), y, task, 5),
        "no column": Rows(X[:, :0], y, task, 5),
        "a huge column": Rows(X * [1e6, 1, 1], y, task, 5),
        "binary column": Rows(1.0 * (X[:, :1] > 0), y, task, 5),
    }[name]


@pytest.mark.parametrize(
    ("kind", "likelihood"), [("l2", GAUSSIAN), ("l1", LOGISTIC), ("one_hot", LOGISTIC)]
)
@pytest.mark.parametrize(
    "name",
    [
        "constant y",
        "one constant task",
        "separable",
        "one task",
        "one row",
        "one row each",
        "a task with no rows",
        "redundant columns",
        "no informative column",
        "no column",
        "a huge column",
        "binary column",
    ],
)
def test_hard_inputs_fit(name, likelihood, kind):
    rows = _hard_rows(name, likelihood)
    # The search for penalties is slow, and much the same for every kind.
    model = fit(rows, kind, likelihood, None if kind == "l1" else fixed(), n_components=2)
    assert model.converged
    model = adapt(model, rows, np.arange(rows.n_tasks), kind, likelihood)
    numbers = (each for each in vars(model).values() if not isinstance(each, str | None))
    assert all(np.isfinite(each).all() for each in numbers)


@kinds
def test_spare_components_are_empty(kind):
    model = fit(simulate(n_tasks=4)[0], kind, settings=fixed(), n_components=7)
    assert model.components.shape == (7, 6)
    assert not model.latent[:, 4:].any()
    assert_allclose(model.components[4:], 0, atol=1e-3)


def test_a_label_with_no_positive_example_is_improbable():
    X, Y = labels(60, 300)
    Y[:, 0] = 0
    model = fit(Rows(X, Y, None, 4), "l1", LOGISTIC, n_components=None)
    assert expit(X @ model.coef[0, 1:] + model.coef[0, 0]).max() < 0.05


def test_sparse_input_stays_sparse_and_untouched():
    X, Y = labels(400, 100_000, n_tasks=3, density=2e-4)
    before = X.copy()
    tracemalloc.start()
    fit(Rows(X, Y, None, 3), "l1", LOGISTIC, fixed())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 400 * 100_000 / 8
    assert_array_equal(X.data, before.data)


@kinds
@likelihoods
def test_a_training_task_adapted_as_new_gets_its_weights_back(kind, likelihood):
    rows, _ = simulate(likelihood)
    rows = dataclasses.replace(rows, X=rows.X + 1, offset=np.sin(np.arange(len(rows.y))))
    model = fit(rows, kind, likelihood, fixed(), varying=np.arange(5) > 0, **EXACT)
    before = copy.deepcopy(model)
    adapted = adapt(model, rows, 15 - np.arange(8), kind, likelihood)
    assert_allclose(adapted.coef[:7:-1], model.coef, atol=1e-4)
    assert_allclose(adapted.latent[:7:-1], model.latent, atol=1e-4)
    assert_array_equal(adapted.coef[:8], model.coef)
    for name, value in vars(before).items():
        assert_array_equal(getattr(model, name), value)


@kinds
def test_adapting_in_two_steps_is_exact_for_orthogonal_columns(kind):
    model = fit(simulate()[0], kind, settings=fixed())
    rng = np.random.default_rng(0)
    X = model.center + np.tile(np.r_[np.eye(5), -np.eye(5)], (2, 1))
    rows = Rows(X, X @ rng.normal(size=5) + rng.normal(size=20), np.zeros(20, int), 1)
    halfway = adapt(model, subset(rows, slice(10)), [8], kind)
    stepwise = adapt(halfway, subset(rows, slice(10, 20)), [8], kind)
    assert_allclose(stepwise.coef, adapt(model, rows, [8], kind).coef, atol=1e-4)


def test_a_new_label_learns_words_that_the_fit_never_saw():
    X, Y = labels(40, 300)
    X = sparse.hstack([X, sparse.csr_matrix((40, 1))], format="csr")
    model = fit(Rows(X, Y, None, 4), "l1", LOGISTIC, fixed())
    y = np.arange(10.0) % 2
    new = sparse.hstack([X[:10, :-1], sparse.csr_matrix(y[:, None])], format="csr")
    adapted = adapt(model, Rows(new, np.c_[y, np.nan * y], None, 2), [4, 5], "l1", LOGISTIC)
    assert not model.coef[:, -1].any()
    residuals = y - expit(new @ adapted.coef[4, 1:] + adapted.coef[4, 0])
    assert 2.0 * adapted.coef[4, -1] == pytest.approx(residuals @ y, rel=1e-4)
    assert_array_equal(adapted.coef[5], model.mean)


@pytest.mark.parametrize("name", PENALTIES)
@pytest.mark.parametrize("value", [0, -1.0, np.nan, np.inf, "big", None, True, [1.0]])
def test_bad_penalties_are_refused(name, value):
    with pytest.raises(ValueError, match=f"{name}=.*above 0"):
        fit(simulate()[0], settings=PointEstimation(**{name: value}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"regularization": 0.0}, "regularization=0"),
        ({"settings": fixed(), "n_components": 0}, "latent_penalty.*n_components=0"),
        ({"settings": fixed(), "fit_intercept": False}, "intercept_penalty.*fit_intercept=False"),
    ],
)
def test_settings_that_do_not_go_together_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fit(simulate()[0], **options)


def test_no_regularization_leaves_the_mean_unshrunk():
    rows, _ = simulate()
    settings = PointEstimation(1e9, intercept_penalty=1e9)
    model = fit(rows, settings=settings, n_components=0, regularization=0.0, **EXACT)
    expected = np.linalg.lstsq(np.c_[np.ones(len(rows.y)), rows.X], rows.y, rcond=None)[0]
    assert_allclose(model.mean, expected, atol=1e-5)
