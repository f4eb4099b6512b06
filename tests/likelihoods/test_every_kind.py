"""Each kind of target with the rest of the package."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.base import clone

from latentmtl import BottleneckMTL, LatentMTL
from latentmtl.model_selection import (
    check_prior,
    coefficient_likelihood_scorer,
    compare_baselines,
    evidence_scorer,
    make_transfer_scorer,
)
from tests.likelihoods import kinds

pytestmark = pytest.mark.usefixtures("without_quadrature")

every_kind = pytest.mark.parametrize("kind", list(kinds.LIKELIHOODS))
STRUCTURES = [
    ("normal", 1, "diag"),
    ("normal", 0, "full"),
    ("laplace", 1, "spherical"),
    ("multinomial", 2, "full"),
    ("dirichlet_process", 1, "diag"),
    ("markov", 1, "diag"),
]


@cache
def fitted(kind):
    data = kinds.simulate(kind)
    return kinds.model(kind, tol=1e-9).fit(data.X, data.y), data.X, data.y


def answer(model, X, **options):
    return getattr(model, "predict_proba", model.predict)(X, **options)


@pytest.mark.parametrize(
    ("kind", "prior", "size", "form"),
    [(kind, *each) for k, kind in enumerate(kinds.LIKELIHOODS) for each in STRUCTURES[k % 3 :: 3]],
)
def test_priors_and_forms_of_psi(kind, prior, size, form):
    data = kinds.simulate(kind, 16, 40)
    model = kinds.model(kind, size, prior=prior, covariance_type=form, tol=0.01).fit(data.X, data.y)
    assert np.mean((model.coef_[:, 0] - data.weights[:, 1]) ** 2) < 0.3 * data.weights[:, 1].var()
    assert np.isfinite(model.predict_interval(data.X[:2].assign(task=[0, 99]))).all()


@every_kind
def test_parameters_are_recovered_and_shown(kind):
    data = kinds.simulate(kind, 150, 40)
    model = kinds.model(kind).fit(data.X, data.y)
    for name, truth in kinds.LEARNED[kind].items():
        assert_allclose(getattr(model.likelihood_, name), truth, rtol=0.1, atol=0.05)
        assert name.split("_")[0] in str(model.summary())


@every_kind
def test_sample_weights_are_repeated_rows(kind):
    model, X, y = fitted(kind)
    counts = np.arange(len(y)) % 3
    rows = np.repeat(np.arange(len(y)), counts)
    weighted, repeated = clone(model).fit(X, y, counts), clone(model).fit(X.iloc[rows], y[rows])
    assert_allclose(answer(weighted, X), answer(repeated, X), atol=1e-4)
    assert weighted.lower_bound_ == pytest.approx(repeated.lower_bound_, abs=1e-3)
    assert model.score(X, y, counts) == pytest.approx(model.score(X.iloc[rows], y[rows]))


@every_kind
def test_an_offset_is_a_known_part_of_the_predictor(kind):
    model, X, y = fitted(kind)
    plain = clone(model).set_params(regularization=0).fit(X, y)
    moved = X.assign(offset=3 + 0.4 * X.x)
    shifted = clone(plain).set_params(offset_column="offset").fit(moved, y)
    assert_allclose(shifted.coef_, plain.coef_ - 0.4, atol=1e-3)
    assert_allclose(answer(shifted, moved), answer(plain, X), atol=1e-3, rtol=1e-3)


@every_kind
def test_adapting_and_saving_repeat_the_fit(kind):
    model, X, y = fitted(kind)
    adapted = pickle.loads(pickle.dumps(model)).adapt(X.assign(task=X.task + 24), y)
    assert_allclose(answer(adapted, X.assign(task=X.task + 24)), answer(model, X), atol=1e-4)
    assert_allclose(adapted.intercept_[24:], model.intercept_, atol=1e-4)
    assert evidence_scorer(model, X, y) == pytest.approx(model.lower_bound_ / len(y))


@every_kind
def test_log_evidence_is_close_to_the_integral(kind):
    _, X, y = fitted(kind)
    model = kinds.model(kind, shared_features=["x"]).fit(X, y)
    z = np.linspace(-6, 6, 121)[:, None]
    intercept = model.mean_intercept_ + z * np.sqrt(model.task_covariance_[0, 0])
    predictor, own = intercept + model.mean_coef_ * X.x.to_numpy(), np.asarray(X.get("own"))
    by_row = kinds.oracle(kind, model.likelihood_, y, predictor, own)[0]
    exact = special.logsumexp(by_row.reshape(121, 24, 10).sum(2), 0, 0.1 * stats.norm.pdf(z)).sum()
    above = 0.02 * 24 if kind == "student_t" else 1e-6  # Its approximation is not a bound.
    assert exact - 0.02 * 24 < model.log_evidence(X, y) < exact + above


@every_kind
def test_the_tools_of_model_selection(kind):
    data = kinds.simulate(kind, 12, 30)
    X, y = data.X, data.y
    model = kinds.model(kind).fit(X, y)
    assert make_transfer_scorer(20)(model, X, y) > make_transfer_scorer(0)(model, X, y)
    assert np.isfinite(coefficient_likelihood_scorer(model, X, y))
    comparison = compare_baselines(model, X, y, cv=2, random_state=0)
    scores = comparison.scores
    assert min(scores["model"], scores["separate"]) > scores["pooled"]
    assert comparison.scoring == f"neg_{model.likelihood_.loss_name}"
    if kind == "censored":
        with pytest.raises(ValueError, match="cannot simulate censored rows"):
            check_prior(model, X, y)
    else:
        assert check_prior(model, X, y, n_simulations=39, random_state=0).pvalue > 0.01


@every_kind
def test_dask_gives_the_same_model(kind):
    dd = pytest.importorskip("dask.dataframe")
    _, X, y = fitted(kind)
    model = kinds.model(kind, regularization=0, tol=0.1).fit(X, y)
    # Sorted by y, no partition is like the whole.
    frame = X.assign(y=y).sort_values("y").reset_index(drop=True)
    lazy = dd.from_pandas(frame, npartitions=2)
    found = clone(model).fit(lazy[list(X)], lazy.y)
    assert_allclose(answer(found, lazy[list(X)]).compute(), answer(model, frame[list(X)]), 0, 1e-6)
    intervals = model.predict_interval(lazy[list(X)]).compute()
    assert_allclose(intervals, model.predict_interval(frame[list(X)]))


@every_kind
@pytest.mark.parametrize("width", [2, 140])
def test_a_2d_y_equals_long_form_in_both_spaces(kind, width):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(25, width))).add_prefix("x")
    Y = np.full((25, 3), np.nan)
    for k in range(3):  # One seed gives all tasks the same column.
        Y[:, k], own = kinds.draw(kind, (k - 0.5) * X.x0.to_numpy(), np.random.default_rng(1))
    X = X if own is None else X.assign(own=own)
    Y[0, 0] = np.nan
    by_column = kinds.model(kind, task_column=None, tol=1e-5).fit(X, Y)
    long = pd.concat([X.assign(task=k) for k in range(3)])[1:]
    in_long = clone(by_column).set_params(task_column="task").fit(long, Y.T.ravel()[1:])
    assert_allclose(answer(by_column, X)[:, 2], answer(in_long, long[-25:]), atol=5e-3, rtol=5e-3)
    assert by_column.score(X, Y) == pytest.approx(in_long.score(long, Y.T.ravel()[1:]), abs=5e-3)
    assert by_column.predict_interval(X).shape == (25, 3, 2)


@pytest.mark.parametrize("kind", [kind for kind in kinds.LIKELIHOODS if kind != "ordinal"])
def test_a_network_as_wide_as_x_is_the_linear_model_or_better(kind):
    model, X, y = fitted(kind)
    settings = {"task_column": "task", "n_init": 1, "random_state": 0}
    network = BottleneckMTL(1, n_components=0, likelihood=model.likelihood, **settings).fit(X, y)
    assert network.score(X, y) > model.score(X, y) - 0.05


@pytest.mark.parametrize(
    ("kind", "y", "own", "message"),
    [
        ("negative_binomial", -3, None, "such as -3.*'gaussian' or 'student_t'"),
        ("gamma", 0, None, "y holds 0.*'tweedie'"),
        ("gamma", -2.5, None, "y holds -2.5.*'student_t'"),
        ("binomial", 7, 5, "7 successes.*'own' has 5 trials.*'negative_binomial'"),
        ("binomial", 0.25, 5, "y holds 0.25.*Multiply proportions"),
        ("binomial", -1, 5, "such as -1"),
        ("binomial", 1, 2.5, "'own' holds 2.5.*'poisson'"),
        ("censored", 1, 2, "'own' holds 2. Use 1 where"),
        ("precision", 1, 0, "'own' holds 0.*sample_weight"),
    ],
)
def test_refusals_quote_the_value(kind, y, own, message):
    model, X, target = fitted(kind)
    target = np.r_[y, target[1:]]
    X = X if own is None else X.assign(own=np.r_[own, X.own[1:]])
    for method in (clone(model).fit, model.adapt, model.score, model.log_evidence):
        with pytest.raises(ValueError, match=message):
            method(X, target)


@pytest.mark.parametrize("kind", ["binomial", "precision"])
def test_columns_are_checked_at_prediction(kind):
    model, X, _ = fitted(kind)
    with pytest.raises(ValueError, match="'own' holds -1"):
        model.predict(X.assign(own=-1))


@pytest.mark.parametrize(
    ("likelihood", "y", "message"),
    [
        ("logistic", [0, 0.25, 1], "such as 0.25.*BinomialLikelihood"),
        ("poisson", [0, -2, 1], "such as -2.*'gaussian'"),
        ("gaussian", ["low", "mid", "top"], "'low'.*'ordinal'"),
        ("ordinal", ["low", "mid", "top"], "'low', whose order is not known.*ordered=True"),
        ("ordinal", np.arange(240) / 7, "240 values.*17.14.*'gaussian'"),
        ("ordinal", np.arange(240), "240 values.*'negative_binomial'"),
        ("ordinal", [3], "only one class, 3"),
    ],
)
def test_a_refusal_names_the_likelihood_that_suits(likelihood, y, message):
    with pytest.raises(ValueError, match=message):
        LatentMTL(likelihood=likelihood, task_column="task").fit(
            fitted("gamma")[1], np.resize(y, 240)
        )
