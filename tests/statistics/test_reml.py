"""Restricted maximum likelihood and Satterthwaite's degrees of freedom."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from latentmtl import BottleneckMTL, DataWarning, LatentMTL
from latentmtl.effects import Drift
from latentmtl.likelihoods import CensoredGaussianLikelihood
from tests.statistics.dense import Dense

# The fixed columns and each bar's, among [1, x, arm b, arm c].
MODELS = {
    "y ~ x + arm + (x | person)": ([0, 1, 2, 3], [("person", [0, 1])]),
    "y ~ x + (x || person)": ([0, 1], [("person", [0]), ("person", [1])]),
    "y ~ x + (0 + x | person)": ([0, 1], [("person", [1])]),
    "y ~ 1 + (x | person)": ([0], [("person", [0, 1])]),
    "y ~ 0 + x + (1 | person)": ([1], [("person", [0])]),
    "y ~ x + arm + (x | person) + (1 | rater)": (
        [0, 1, 2, 3],
        [("person", [0, 1]), ("rater", [0])],
    ),
    "y ~ x + (1 | person) + (x | rater)": ([0, 1], [("person", [0]), ("rater", [0, 1])]),
}


@pytest.mark.parametrize(
    ("formula", "regularization"),
    [*((each, "reml") for each in MODELS), *((each, 0) for each in list(MODELS)[::5])],
)
def test_the_fit_and_its_tests_are_those_of_a_dense_model(study, formula, regularization):
    design = np.column_stack([study.x**0, study.x, study.arm == "b", study.arm == "c"])
    fixed, bars = MODELS[formula]
    terms = [(study[labels], design[:, columns]) for labels, columns in bars]
    dense = Dense(study.y, design[:, fixed], terms, regularization == "reml")
    best = dense.optimum()
    value, estimates, covariance = dense.figures(best)

    model = LatentMTL.from_formula(formula, regularization=regularization, tol=1e-9).fit(study)
    table = model.population_table(method="satterthwaite")
    assert model.lower_bound_ == pytest.approx(value, abs=1e-5)
    assert_allclose(table["estimate"], estimates, rtol=1e-3)
    assert_allclose(model.population_covariance_, covariance, rtol=2e-3, atol=1e-5)
    assert_allclose(table["df"], dense.satterthwaite(best), rtol=0.01)
    variances = np.concatenate([np.diag(each) for each in dense.covariances(best)])
    assert_allclose(model.variance_table()["std"] ** 2, np.r_[variances, best[0] ** 2], rtol=2e-3)
    assert np.diff(model.lower_bounds_).min(initial=0) >= 0
    if regularization == "reml":
        adjusted = model.population_table(method="kenward-roger")
        assert_allclose([adjusted["std"], adjusted["df"]], dense.kenward_roger(best), rtol=5e-3)
        is_material = adjusted["std"] > 1.05 * table["std"]
        assert model.population_table().equals(adjusted.where(is_material, table, axis=0))
    else:
        with pytest.raises(ValueError, match="needs Gaussian data, regularization='reml'"):
            model.population_table(method="kenward-roger")


@pytest.mark.parametrize("effects", [None, ["rater"]])
def test_a_factor_beside_a_diagonal_is_a_full_covariance(study, effects):
    X = study[["person", "x", *(effects or [])]]
    settings = {"regularization": "reml", "task_column": "person", "effects": effects, "tol": 1e-8}
    full = LatentMTL(0, covariance_type="full", **settings).fit(X, study.y)
    factor = LatentMTL(1, random_state=0, **settings).fit(X, study.y)
    assert factor.lower_bound_ == pytest.approx(full.lower_bound_, abs=1e-4)


@pytest.mark.usefixtures("without_quadrature")
@pytest.mark.parametrize("bars", ["(x | person)", "(x | person) + (1 | rater)"])
def test_an_approximated_likelihood_is_restricted_as_the_exact_one_is(study, bars):
    """With no row censored, the approximation is exact."""
    likelihood = CensoredGaussianLikelihood("limit")
    exact = LatentMTL.from_formula(f"y ~ x + {bars}").fit(study)
    model = LatentMTL.from_formula(f"y ~ x + {bars}", likelihood=likelihood, regularization="reml")
    assert model.fit(study.assign(limit=0)).lower_bound_ == pytest.approx(
        exact.lower_bound_, abs=1e-3
    )


def test_a_chain_is_restricted_too(study):
    frame = study.assign(time=study.groupby("person").cumcount())
    model = LatentMTL.from_formula("y ~ x + (1 | person)", effects=[Drift("time", trend=False)])
    (drift,) = model.fit(frame).effects_
    same = np.equal.outer(frame.person.values, frame.person.values)
    gap = np.abs(np.subtract.outer(frame.time.values, frame.time.values))
    V = same * (model.task_covariance_.item() + drift.variance_ * drift.persistence_**gap)
    V += drift.shared_variance_ * drift.shared_persistence_**gap
    V += model.noise_variance_ * np.eye(len(V))
    X, residual = np.column_stack([frame.x**0, frame.x]), frame.y - model.mean_intercept_
    residual -= model.mean_coef_[0] * frame.x
    information = X.T @ np.linalg.solve(V, X)
    deviance = np.linalg.slogdet(2 * np.pi * V)[1] + np.linalg.slogdet(information / 2 / np.pi)[1]
    deviance += residual @ np.linalg.solve(V, residual)
    assert model.lower_bound_ == pytest.approx(-deviance / 2, abs=1e-4)
    assert_allclose(model.population_covariance_, np.linalg.inv(information), rtol=1e-4)
    assert list(model.variance_table()["term"])[1:3] == ["own level", "shared level"]


def test_constant_and_aliased_columns_change_nothing(study):
    settings = {"regularization": "reml", "task_column": "person", "n_components": 0}
    plain = LatentMTL(shared_features=["x"], **settings).fit(study[["person", "x"]], study.y)
    X = study[["person", "x"]].assign(again=study.x, one=1.0)
    with pytest.warns(DataWarning, match="aliased"):
        model = LatentMTL(shared_features=["x", "again", "one"], **settings).fit(X, study.y)
    assert model.aic_ == pytest.approx(plain.aic_, abs=1e-5)
    assert np.isnan(model.population_table()["p_value"].iloc[-1])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LatentMTL(2, prior="multinomial", regularization="reml"), "needs normal tasks"),
        (LatentMTL(inference="point", regularization="reml"), "cannot serve regularization"),
        (LatentMTL(regularization="REML"), "reml"),
        (BottleneckMTL(regularization="reml"), "regularization='reml'"),
    ],
)
def test_refusals(study, model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(study[["x"]], study.y, task=study.person)
