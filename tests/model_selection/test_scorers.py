import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import stats
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss, mean_absolute_error, mean_poisson_deviance, roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from latentmtl import LatentMTL
from latentmtl.datasets import make_tasks
from latentmtl.model_selection import (
    TaskKFold,
    coefficient_likelihood_scorer,
    evidence_scorer,
    make_transfer_scorer,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*clusters are empty")

SCORERS = {
    "evidence": evidence_scorer,
    "coefficients": coefficient_likelihood_scorer,
    "transfer": make_transfer_scorer(),
}
every_scorer = pytest.mark.parametrize("scorer", SCORERS.values(), ids=SCORERS)


@cache
def split(likelihood, n_samples):
    """Return the rows of 30 tasks to fit, and those of 10 others."""
    X, y = make_tasks(
        n_tasks=40,
        n_samples=n_samples,
        n_features=2,
        n_components=1,
        likelihood=likelihood,
        return_X_y=True,
        random_state=0,
    )
    X = X.assign(x0=3 * X.x0 + 5)
    new = X.task % 4 == 1
    return (X[~new], y[~new]), (X[new], y[new])


@cache
def case(likelihood="gaussian", size=1, n_samples=12, **settings):
    """Return a model of the first, and the rows of the others."""
    known, new = split(likelihood, n_samples)
    model = LatentMTL(
        size, likelihood=likelihood, task_column="task", unknown_task="prior", random_state=0
    )
    return model.set_params(n_init=1, tol=0.05, **settings).fit(*known), *new


def least_squares(X, y):
    return [
        np.linalg.lstsq(rows.assign(task=1.0), y[rows.index], rcond=None)[0]
        for _, rows in X.groupby("task")
    ]


def mean_and_mixing(model):
    mean = np.append(model.mean_intercept_, model.mean_coef_)
    return mean, np.column_stack([model.components_intercept_, model.components_])


def test_evidence_is_per_row():
    model, X, y = case()
    assert evidence_scorer(model, X, y) == pytest.approx(model.log_evidence(X, y) / len(y))


def test_evidence_under_a_chain_is_conditional_on_the_fitted_tasks():
    model, X, y = case(prior="markov", regularization=0)
    mean, std = model.predict(X[:1], return_std=True)
    expected = stats.norm.logpdf(y[:1], mean, std).item()
    assert evidence_scorer(model, X[:1], y[:1]) == pytest.approx(expected)


def test_evidence_under_a_chain_with_wide_data():
    X, y = make_tasks("evolving", n_tasks=9, n_features=150, return_X_y=True, random_state=0)
    model = LatentMTL(1, prior="markov", task_column="task", unknown_task="prior", tol=0.1)
    mean, std = model.fit(X[:80], y[:80]).predict(X[-1:], return_std=True)
    expected = stats.norm.logpdf(y[-1:], mean, std).item()
    assert evidence_scorer(model, X[-1:], y[-1:]) == pytest.approx(expected)


def test_equation_19_is_the_priors_density_at_least_squares():
    model, X, y = case(regularization=0)
    mean, mixing = mean_and_mixing(model)
    prior = stats.multivariate_normal(mean, model.task_covariance_ + mixing.T @ mixing)
    expected = prior.logpdf(least_squares(X, y)).mean()
    assert coefficient_likelihood_scorer(model, X, y) == pytest.approx(expected)


def test_equation_19_integrates_over_a_laplace_prior():
    model, X, y = case(prior="laplace", regularization=0)
    (mean, mixing), s = mean_and_mixing(model), np.linspace(-15, 15, 6001)
    noise = stats.multivariate_normal(mean, model.task_covariance_)
    densities = [
        0.005 * noise.pdf(theta - s[:, None] * mixing) @ stats.laplace.pdf(s)
        for theta in least_squares(X, y)
    ]
    expected = np.log(densities).mean()
    assert coefficient_likelihood_scorer(model, X, y) == pytest.approx(expected, abs=0.01)


def test_equation_19_leaves_out_tasks_that_are_too_small():
    model, X, y = case()
    without = coefficient_likelihood_scorer(model, X[12:], y[12:])
    assert coefficient_likelihood_scorer(model, X[10:], y[10:]) == pytest.approx(without)


def leave_one_out(model, X, y, method):
    """With five rows in a task, five inner folds leave one out at a time."""
    result = np.empty(len(y))
    for place in range(5):
        test = np.arange(len(y)) % 5 == place
        predicted = getattr(model.adapt(X[~test], y[~test]), method)(X[test])
        result[test] = predicted if predicted.ndim == 1 else predicted[:, 1]
    return result


@pytest.mark.parametrize(
    ("likelihood", "scoring", "metric"),
    [
        ("gaussian", None, lambda y, p: -np.mean((y - p) ** 2)),
        ("gaussian", "neg_mean_absolute_error", lambda y, p: -mean_absolute_error(y, p)),
        ("logistic", None, lambda y, p: -log_loss(y, p)),
        ("logistic", "neg_log_loss", lambda y, p: -log_loss(y, p)),
        ("logistic", "roc_auc", roc_auc_score),
        ("logistic", "accuracy", lambda y, p: np.mean(y == (p > 0.5))),
        ("poisson", None, lambda y, p: -mean_poisson_deviance(y, p)),
    ],
)
def test_equation_20_is_a_loop_over_adapt(likelihood, scoring, metric):
    model, X, y = case(likelihood, n_samples=5)
    method = "predict_proba" if likelihood == "logistic" else "predict"
    expected = metric(y, leave_one_out(model, X, y, method))
    assert make_transfer_scorer(scoring=scoring)(model, X, y) == pytest.approx(expected, 1e-5)


def test_shots_are_counted_in_each_task():
    model, X, y = case()
    prior_error = np.mean((y - model.predict(X)) ** 2)
    assert make_transfer_scorer(0)(model, X, y) == pytest.approx(-prior_error)
    # With one row repeated, it does not matter which copies are the shots.
    X, y = X[::12], y[::12]
    error = np.mean((y - model.adapt(X, y, np.full(len(y), 3)).predict(X)) ** 2)
    assert make_transfer_scorer(3)(model, pd.concat([X] * 5), np.tile(y, 5)) == pytest.approx(
        -error
    )


@every_scorer
def test_known_ids_are_treated_as_new(scorer):
    model, X, y = case()
    assert scorer(model, X.assign(task=X.task - 1), y) == pytest.approx(scorer(model, X, y))


@pytest.mark.parametrize(
    ("prior", "likelihood"),
    [
        ("normal", "gaussian"),
        ("normal", "logistic"),
        ("multinomial", "poisson"),
        ("laplace", "logistic"),
        ("dirichlet_process", "gaussian"),
        ("markov", "poisson"),
    ],
)
def test_every_model_beats_one_fitted_to_scrambled_targets(prior, likelihood):
    # Equation 19 needs enough rows to estimate a task alone.
    model, X, y = case(likelihood, 2 if prior == "multinomial" else 1, 40, prior=prior)
    scrambled = LatentMTL(0, likelihood=likelihood, task_column="task", tol=0.05)
    known, targets = split(likelihood, 40)[0]
    scrambled.fit(known, np.random.default_rng(0).permutation(targets))
    for name, scorer in SCORERS.items():
        assert scorer(model, X, y) > scorer(scrambled, X, y), name


def test_a_search_finds_the_clusters_through_a_pipeline():
    X, y = make_tasks(
        "clusters", n_tasks=60, n_samples=40, n_features=2, return_X_y=True, random_state=0
    )
    model = LatentMTL(prior="multinomial", task_column="id", n_init=2, tol=0.1, random_state=0)
    search = GridSearchCV(
        make_pipeline(FunctionTransformer(lambda X: X.rename(columns={"task": "id"})), model),
        {"latentmtl__n_components": [1, 2, 3]},
        cv=TaskKFold(2, task_column="task", random_state=0),
        scoring=SCORERS | {"shots": make_transfer_scorer(2)},
        refit="evidence",
    ).fit(X, y)
    for name in ("evidence", "coefficients", "shots"):
        assert search.cv_results_[f"rank_test_{name}"].tolist() == [3, 2, 1]
    assert evidence_scorer(search, X, y) == evidence_scorer(search.best_estimator_, X, y)


@every_scorer
def test_ids_are_routed_and_one_task_can_be_left_out(scorer):
    _, X, y = case()
    cv = TaskKFold(None, task_column="task")
    X, y = X[:48], y[:48]
    expected = cross_val_score(LatentMTL(0, task_column="task"), X, y, cv=cv, scoring=scorer)
    ids, arrays = X.task.to_numpy(), X[["x0", "x1"]].to_numpy()
    with sklearn.config_context(enable_metadata_routing=True):
        routed = cross_val_score(
            LatentMTL(0), arrays, y, cv=cv, scoring=scorer, params={"task": ids, "groups": ids}
        )
    assert len(routed) == 4
    np.testing.assert_allclose(routed, expected)


@pytest.mark.parametrize("scorer", [evidence_scorer, coefficient_likelihood_scorer])
def test_weights_are_frequencies(scorer):
    model, X, y = case()
    weight = np.arange(len(y)) % 3
    repeated = np.repeat(np.arange(len(y)), weight)
    expected = scorer(model, X.iloc[repeated], y.iloc[repeated])
    assert scorer(model, X, y, weight) == pytest.approx(expected)


@every_scorer
def test_columns_of_y_score_as_they_do_in_long_form(scorer):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(15, 2))
    Y = rng.normal(X @ rng.normal(size=(2, 8)))
    Y[rng.random(Y.shape) < 0.2] = np.nan
    model = LatentMTL(0).fit(X, Y)
    task, row = np.nonzero(~np.isnan(Y.T))
    assert scorer(model, X, Y) == pytest.approx(scorer(model, X[row], Y[row, task], task=task))


def test_point_estimates_transfer_but_have_no_density():
    model, X, y = case(inference="point", n_samples=5)
    expected = -np.mean((y - leave_one_out(model, X, y, "predict")) ** 2)
    assert make_transfer_scorer()(model, X, y) == pytest.approx(expected, 1e-4)
    for scorer in (evidence_scorer, coefficient_likelihood_scorer):
        with pytest.raises(ValueError, match=f"{scorer} needs a posterior"):
            scorer(model, X, y)


@every_scorer
def test_scorers_can_be_sent_to_workers(scorer):
    assert pickle.loads(pickle.dumps(scorer))(*case()) == scorer(*case())


def test_refusals():
    model, X, y = case()
    with pytest.raises(TypeError, match="evidence_scorer needs a latentmtl model, but got Ridge"):
        evidence_scorer(make_pipeline(Ridge()).fit(X, y), X, y)
    with pytest.raises(ValueError, match="determine their 3 weights"):
        coefficient_likelihood_scorer(model, X[::6], y[::6])
    with pytest.raises(ValueError, match="n_shots=12 leaves nothing"):
        make_transfer_scorer(12)(model, X, y)
    with pytest.raises(ValueError, match="n_shots=-1"):
        make_transfer_scorer(-1)
    with pytest.raises(ValueError, match="not a valid scoring"):
        make_transfer_scorer(scoring="error")
    with pytest.raises(ValueError, match="mean_absolute_error is a metric"):
        make_transfer_scorer(scoring=mean_absolute_error)
