"""The residuals as numbers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from latentmtl import DataWarning, LatentMTL, plot
from latentmtl.likelihoods import GaussianLikelihood


def test_the_scaled_residuals_of_lme4(sleep):
    model = LatentMTL.from_formula("Reaction ~ Days + (Days | Subject)").fit(sleep)
    pearson = model.residuals(sleep, kind="pearson")
    quartiles = [-3.9536, -0.4634, 0.0231, 0.4634, 5.1793]
    assert_allclose(np.quantile(pearson, [0, 0.25, 0.5, 0.75, 1]), quartiles, atol=1e-3)
    assert_allclose(model.residuals(sleep, kind="response"), sleep.Reaction - model.predict(sleep))
    mean, std = model.predict(sleep, return_std=True)
    held_out = model.residuals(sleep, kind="pearson", held_out=True)
    assert_allclose(held_out, (sleep.Reaction - mean) / std)


def test_a_row_that_a_formula_leaves_out_keeps_its_place(sleep):
    frame = sleep.assign(Days=sleep.Days.where(sleep.index != 3))
    with pytest.warns(DataWarning, match="left out"):
        model = LatentMTL.from_formula("Reaction ~ Days + (1 | Subject)").fit(frame)
    found = model.residuals(frame, kind="response")
    assert_array_equal(np.flatnonzero(np.isnan(found)), [3])
    assert_allclose(np.delete(found, 3), model.residuals(frame.dropna(), kind="response"))


def test_precisions_scale_pearson_residuals(study):
    X = study[["person", "x"]].assign(n=1 + study.index % 4)
    likelihood = GaussianLikelihood("shared", precision_column="n")
    model = LatentMTL(0, likelihood=likelihood, task_column="person").fit(X, study.y)
    expected = (study.y - model.predict(X)) * np.sqrt(X.n / model.noise_variance_)
    assert_allclose(model.residuals(X, study.y, "pearson"), expected)


@pytest.mark.parametrize("likelihood", ["poisson", "logistic"])
def test_counts_and_labels(likelihood):
    rng = np.random.default_rng(0)
    task, X = np.repeat(np.arange(100), 12), rng.normal(size=(1200, 1))
    eta = rng.normal(size=100)[task] + X[:, 0] / 2
    y = rng.poisson(np.exp(eta)) if likelihood == "poisson" else rng.logistic(eta) > 0
    model = LatentMTL(0, likelihood=likelihood, regularization=0).fit(X, y, task=task)
    quantile, response, pearson = (
        model.residuals(X, y, kind, task=task) for kind in ("quantile", "response", "pearson")
    )
    assert stats.kstest(quantile, "norm").pvalue > 0.05
    assert_array_equal(quantile, model.residuals(X, y, task=task))
    if likelihood == "poisson":
        mean = model.predict(X, task=task)
        assert_allclose(pearson, (y - mean) / np.sqrt(mean), 1e-6)
    else:
        mean = model.predict_proba(X, task=task)[:, 1]
        assert_allclose(pearson, (y - mean) / np.sqrt(mean * (1 - mean)), 1e-4)
    assert_allclose(response, y - mean, atol=1e-6)


def test_a_column_for_each_task():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 2))
    Y = X @ rng.normal(size=(2, 5)) + rng.normal(size=(30, 5))
    Y[2, 1] = np.nan
    model = LatentMTL(0).fit(X, Y)
    assert_allclose(model.residuals(X, Y, "response"), Y - model.predict(X))
    for kind in ("quantile", "pearson"):
        assert_array_equal(np.isnan(model.residuals(X, Y, kind)), np.isnan(Y))


def test_the_plot_shows_these_quantile_residuals(study):
    pytest.importorskip("matplotlib")
    from matplotlib.figure import Figure

    X = study[["person", "x"]]
    model = LatentMTL(0, task_column="person").fit(X, study.y)
    ax = plot.residuals(model, X, study.y, kind="qq", ax=Figure().subplots())
    assert_allclose(ax.lines[-1].get_ydata(), np.sort(model.residuals(X, study.y)))
    with pytest.raises(ValueError, match="kind='deviance' is not valid"):
        model.residuals(X, study.y, "deviance")
