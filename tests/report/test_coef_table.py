import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

from latentmtl import LatentMTL
from tests.saving.cases import fit_case, simulate

COLUMNS = ["task", "feature", "estimate", "std", "lower", "upper", "shrinkage", "n_rows"]


def test_the_table_holds_the_fitted_attributes():
    model = fit_case("poisson")[0]
    table = model.coef_table(0.8)
    assert list(table.columns) == COLUMNS
    assert table.feature[:3].tolist() == ["intercept", "x0", "x1"]
    own = table[table.feature == "x0"]
    assert own.task.tolist() == model.tasks_.tolist()
    assert_array_equal(own.estimate, model.coef_[:, 0])
    assert_array_equal(table[table.feature == "intercept"]["std"], model.intercept_std_)
    interval = norm.interval(0.8, model.coef_[:, 0], model.coef_std_[:, 0])
    assert_allclose([own.lower, own.upper], interval)
    assert (table[table.feature == "x1"].shrinkage == 1).all()
    assert own.shrinkage.between(0, 1, inclusive="neither").all()


def test_shrinkage_is_the_weight_that_a_random_intercept_gives_the_mean():
    rng, sizes = np.random.default_rng(0), np.arange(1, 21)
    X = pd.DataFrame({"site": np.repeat(np.arange(20), sizes)})
    y = pd.Series(rng.normal(size=20)[X.site] + rng.normal(size=len(X)))
    model = LatentMTL(0, task_column="site", regularization=0, tol=1e-9).fit(X, y)
    table, own = model.coef_table(), y.groupby(X.site).mean()
    assert_array_equal(table.n_rows.to_numpy(), sizes, strict=True)
    assert_allclose(table.shrinkage, (table.estimate - own) / (model.mean_intercept_ - own))


@pytest.mark.parametrize("name", ["normal", "multinomial", "dirichlet_process", "wide"])
def test_shrinkage_compares_with_a_task_that_has_no_rows(name):
    model = fit_case(name)[0]
    std = model.predict(np.zeros((1, model.n_features_in_)), task=99, return_std=True)[1]
    expected = model.intercept_std_**2 / (std**2 - model.noise_variance_)
    assert_allclose(model.coef_table().query("feature == 'intercept'").shrinkage, expected)


def test_rows_are_counted_by_weight_and_after_adapt():
    X, y, task = simulate("long", "gaussian", 4, 10, seed=1)
    model = LatentMTL(0).fit(X, y, np.full(40, 0.25), task=task).adapt(X[:3], y[:3], task=[0, 9, 9])
    assert model.coef_table().n_rows[::3].tolist() == [11, 10, 10, 10, 2]


def test_point_estimates_have_no_intervals():
    model = fit_case("point")[0]
    table = model.coef_table()
    assert_array_equal(table.estimate[::3], model.intercept_)
    assert table[["std", "lower", "upper", "shrinkage"]].isna().all(axis=None)


def test_a_model_without_an_intercept_has_no_row_for_it():
    assert fit_case("single")[0].coef_table().feature.tolist() == ["x0", "x1"]


def test_polars_gives_polars_and_a_feature_may_be_called_intercept():
    pl = pytest.importorskip("polars")
    X, y, task = simulate("dates", "gaussian", 4, 10, seed=1)
    frame = pl.DataFrame({"day": task, "intercept": X[:, 0]})
    table = LatentMTL(0, task_column="day").fit(frame, y).coef_table()
    assert table.columns == COLUMNS
    assert table["feature"][:2].to_list() == ["(intercept)", "intercept"]
    assert table["task"].dtype.is_temporal()


def test_coverage_is_checked():
    with pytest.raises(ValueError, match="coverage=90"):
        fit_case("normal")[0].coef_table(90)
