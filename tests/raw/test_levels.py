"""The levels of a column share one prior."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from latentmtl import BottleneckMTL, DataWarning, PointEstimation
from latentmtl._selection import structure, varying
from tests.raw.shops import model, shops

X, Y = shops()
X = X[["shop", "colour", "price", "member"]]
SHOP = X["shop"].to_numpy()
RENAMED = X.replace({"blue": "z", "red": "a", "no": "z", "yes": "a"})
OWN = np.random.default_rng(1).normal(size=(24, 3))
VARIED = Y + OWN[SHOP, pd.factorize(X["colour"])[0]]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"n_components": 1},
        {"regularization": 0},
        {"covariance_type": "full"},
        {"covariance_type": "full", "regularization": 0, "tol": 1e-9},
        {"fit_intercept": False},
        {"likelihood": "logistic"},
        {"inference": PointEstimation(1.0, intercept_penalty=1.0, mean_penalty=0.1)},
    ],
    ids=str,
)
def test_results_do_not_depend_on_the_order_of_the_levels(settings):
    y = VARIED > 2 if "likelihood" in settings else VARIED
    method = "predict_proba" if "likelihood" in settings else "predict"
    found = [getattr(model(**settings).fit(each, y), method)(each) for each in (X, RENAMED)]
    assert_allclose(*found, atol=2e-3)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_maximum_likelihood_is_least_squares_on_treatment_contrasts(fit_intercept):
    frame, names = X.drop(columns="price"), ["colour", "member"]
    frame = frame.assign(x=np.random.default_rng(2).normal(size=len(X)))
    settings = {"shared_features": names, "fit_intercept": fit_intercept, "tol": 1e-10}
    fitted = model(regularization=0, covariance_type="full", **settings).fit(frame, Y)
    design = np.column_stack([np.ones(len(X)), fitted._schema.columns.read(frame).features])
    random = design[:, [0, -1] if fit_intercept else [-1]]
    covariance = (random @ fitted.task_covariance_ @ random.T) * (SHOP[:, None] == SHOP)
    covariance += fitted.noise_variance_ * np.eye(len(X))
    design = design[:, int(not fit_intercept) :]
    weights = pd.DataFrame(fitted.summary().weights)
    is_free = weights["feature"] != ("colour=blue" if fit_intercept else "member=no")
    design = design[:, is_free]
    errors = np.linalg.inv(design.T @ np.linalg.solve(covariance, design))
    mean = errors @ design.T @ np.linalg.solve(covariance, Y)
    assert weights["mean"][~is_free].tolist() == [0]
    assert_allclose(weights["mean"][is_free], mean, atol=1e-5)
    assert_allclose(weights["std_error"][is_free], np.sqrt(np.diag(errors)), rtol=1e-4)
    expected = stats.multivariate_normal.logpdf(Y, design @ mean, covariance)
    assert fitted.lower_bound_ == pytest.approx(expected, abs=1e-5)


def test_maximum_likelihood_with_a_full_psi_is_that_of_dummies():
    frame, settings = X[["shop", "colour"]], {"regularization": 0, "covariance_type": "full"}
    dummies = pd.get_dummies(frame, drop_first=True)
    found, expected = (model(**settings, tol=1e-9).fit(each, VARIED) for each in (frame, dummies))
    assert found.lower_bound_ == pytest.approx(expected.lower_bound_, abs=1e-5)
    assert_allclose(found.mean_coef_, [0, *expected.mean_coef_], atol=1e-5)


@pytest.mark.parametrize("n_components", [0, 1])
def test_levels_sum_to_zero_and_have_the_errors_of_contrasts(n_components):
    fitted = model(n_components).fit(X, Y)
    assert abs(fitted.mean_coef_[:3].sum()) < 1e-6
    noise = np.sqrt(fitted.noise_variance_ * (2 / 3) / 160)
    assert_allclose(fitted.summary().weights["std_error"][1:4], noise, rtol=0.3)
    assert fitted.coef_std_[:, :3].max() < 0.25


@pytest.mark.parametrize(("y", "varies"), [(Y, False), (VARIED, True)])
def test_levels_have_one_variance_between_tasks_or_none(y, varies):
    variances = np.diag(model().fit(X, y).task_covariance_)[1:4]
    assert_allclose(variances, variances[0])
    assert variances[0] == (pytest.approx(OWN.var(1, ddof=1).mean(), rel=0.25) if varies else 0)


def test_the_gain_of_a_tied_variance_is_that_of_a_dense_normal(monkeypatch):
    seen = []

    def spy(setup, last, *others):
        seen.append((setup, last))
        return varying.choose_varying(setup, last, *others)

    monkeypatch.setattr(structure, "choose_varying", spy)
    frame = X[["shop", "colour"]][:120]
    features = model().fit(frame, VARIED[:120])._schema.columns.read(frame).features
    (setup, last), same = seen[0], SHOP[:120, None] == SHOP[:120]
    curves, scaling, state = varying._VarianceCurves(setup, last), setup.table.scaling, last.state
    levels = scaling.design(features)[:, 1:]
    residual = (VARIED[:120] - scaling.y_origin) / scaling.y_scale - state.loadings[0, 0]
    rest = state.roots[0, 0] ** 2 * same + np.eye(120) / last.evidence[0].scale
    rest += levels @ np.linalg.inv(setup.mean_precision[1:, 1:]) @ levels.T
    dense = [
        stats.multivariate_normal.logpdf(residual, cov=rest + variance * same * (levels @ levels.T))
        for variance in np.append(0, np.exp(2 * curves.log_spreads))
    ]
    assert_allclose(curves.gains(np.arange(1, 4)), np.subtract(dense[1:], dense[0]), atol=1e-4)


@pytest.mark.parametrize(("spread", "low", "high"), [(0.0, 0.0, 0.6), (3.0, 2.2, 3.1)])
def test_a_rare_level_is_pooled_as_far_as_the_others_agree(spread, low, high):
    rng, code = np.random.default_rng(3), np.arange(480) // 24 % 9
    y = rng.normal(size=24)[SHOP] + spread * np.linspace(-1, 1, 9)[code] + rng.normal(size=480)
    y[0] = y[SHOP == 0][1:].mean() + 3
    frame = X[["shop"]].assign(kind=["rare", *(f"kind {each}" for each in code[1:])])
    assert low < model().fit(frame, y).mean_coef_[-1] < high


def test_an_unseen_level_is_the_average_one_and_its_interval_covers():
    hits = []
    for seed in range(12):
        rng, code = np.random.default_rng(seed), np.arange(960) // 24 % 40
        y = rng.normal(size=24)[np.arange(960) % 24] + rng.normal(0, 1.5, 40)[code]
        y += rng.normal(0, 0.5, 960)
        frame = pd.DataFrame({"shop": np.arange(960) % 24, "kind": [f"k{c}" for c in code]})
        fitted = model(unknown_task="prior").fit(frame[code < 10], y[code < 10])
        low, high = fitted.predict_interval(frame[code >= 10]).T
        hits.append(np.mean((low < y[code >= 10]) & (y[code >= 10] < high)))
    assert np.mean(hits) == pytest.approx(0.88, abs=0.05)
    average = fitted.predict(frame[code < 10]).reshape(10, 24).mean(0)
    assert_allclose(fitted.predict(frame[code == 10]), average)


def test_a_missing_level_where_fit_had_none_is_an_unseen_one():
    fitted = model(unknown_task="prior").fit(X, Y)
    with pytest.warns(DataWarning, match="'colour' of X is missing.*average level"):
        found = fitted.predict_interval(X[:3].assign(colour=None))
    assert_allclose(found, fitted.predict_interval(X[:3].assign(colour="pink")))


def test_the_bottleneck_reads_levels_and_widens_for_a_new_one():
    network = BottleneckMTL(2, task_column="shop", unknown_task="prior", n_init=1, random_state=0)
    network.set_params(tol=0.01).fit(X, Y)
    assert network.layer_names_[:3].tolist() == ["colour=blue", "colour=green", "colour=red"]
    assert network.score(X, Y) > 0.95 * model().fit(X, Y).score(X, Y)
    known, new = (network.predict(X.assign(colour=c), return_std=True)[1] for c in ("red", "pink"))
    assert new.mean() > 1.2 * known.mean()


@pytest.mark.parametrize("regularization", ["auto", 0])
def test_a_categorical_task_feature_places_a_new_task(regularization):
    rng, shop = np.random.default_rng(4), np.arange(900) % 90
    frame = pd.DataFrame({"shop": shop, "chain": np.array(list("abc"))[shop % 3]})
    y = 2.0 * (shop % 3) + rng.normal(0, 0.3, 90)[shop] + rng.normal(0, 0.5, 900)
    settings = {"task_features": "chain", "unknown_task": "prior", "regularization": regularization}
    fitted = model(**settings).fit(frame, y)
    effects = fitted.summary().effects
    assert effects["task_feature"].tolist() == ["chain=a", "chain=b", "chain=c"]
    assert_allclose(np.diff(effects["effect"]), 2, atol=0.2)
    assert effects["std_error"].max() < 0.1
    new = pd.DataFrame({"shop": [100, 101, 102, 103], "chain": list("abcd")})
    mean, std = fitted.predict(new, return_std=True)
    assert_allclose(mean, [0, 2, 4, 2], atol=0.15)
    assert_allclose(std, [0.58, 0.58, 0.58, np.sqrt(0.34 + 4 * 4 / 3)], rtol=0.1)


@pytest.mark.parametrize(
    ("chain", "words"),
    [(np.resize(list("abcde"), 480), "'chain' varies within task"), (None, "has 60 levels.*is 50")],
)
def test_task_features_that_cannot_be(chain, words):
    chain = [f"c{each % 60}" for each in range(480)] if chain is None else chain
    with pytest.raises(ValueError, match=words):
        model(task_features=["chain"]).fit(X.assign(chain=chain), Y)
