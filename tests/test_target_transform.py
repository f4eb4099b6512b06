"""``target_transform``, against fits to targets that were transformed beforehand."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import boxcox, inv_boxcox
from scipy.stats import norm

from latentmtl import LatentMTL
from latentmtl.decisions import totals
from latentmtl.model_selection import evidence_scorer

pytestmark = pytest.mark.filterwarnings("ignore::latentmtl.DataWarning")


def amounts(power, n_rows=400):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"task": np.arange(n_rows) % 20, "x": rng.normal(size=n_rows)})
    z = 4 + rng.normal(0, 0.5, 20)[X["task"]] + 0.9 * X["x"] + 0.4 * rng.normal(size=n_rows)
    return X, inv_boxcox(z.to_numpy(), power)


def model(transform=None, **settings):
    return LatentMTL(0, task_column="task", target_transform=transform, **settings)


@pytest.mark.parametrize("power", [0.0, 0.5])
def test_the_weights_are_on_that_scale_and_all_else_in_the_units_of_y(power):
    X, y = amounts(power)
    fit, plain = model(power or "log").fit(X, y), model().fit(X, z := boxcox(y, power))
    jacobian = (power - 1) * np.log(y).sum()
    assert fit.target_transform_ == (power or "log")
    assert_allclose(fit.coef_, plain.coef_, atol=1e-8)
    assert_allclose(fit.lower_bound_, plain.lower_bound_ + jacobian)
    assert_allclose(fit.log_evidence(X, y), plain.log_evidence(X, z) + jacobian)
    assert_allclose(evidence_scorer(fit, X, y), evidence_scorer(plain, X, z) + jacobian / len(y))
    assert_allclose(fit.predict_interval(X), inv_boxcox(plain.predict_interval(X), power))

    mean, std = plain.predict(X[:5], return_std=True)
    values = inv_boxcox(mean + std * norm.ppf((np.arange(20_000) + 0.5) / 20_000)[:, None], power)
    assert_allclose(fit.predict(X[:5], return_std=True), [values.mean(0), values.std(0)], rtol=2e-3)
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(X[:5]), values.mean(0), rtol=2e-3)
    assert_allclose(totals(fit, X[:5])["mean"], values.mean(0).sum(), rtol=2e-3)
    for noise in (True, False):
        draws = fit.sample_y(X[:5], 5000, noise=noise, random_state=0)
        assert_allclose(draws.mean(1), values.mean(0), rtol=0.02)
    assert_allclose(fit.residuals(X, y, "response"), y - fit.predict(X))
    assert np.std(fit.residuals(X, y)) == pytest.approx(1, abs=0.1)

    assert_allclose(fit.adapt(X[:9], y[:9]).coef_, plain.adapt(X[:9], z[:9]).coef_, atol=1e-8)
    fit, plain = fit.partial_fit(X, y), plain.partial_fit(X, z)
    assert_allclose(fit.lower_bound_, plain.lower_bound_ + 2 * jacobian)


@pytest.mark.parametrize(("power", "name"), [(0.0, "log"), (0.5, 0.5), (1.0, None)])
def test_the_evidence_finds_the_power(power, name):
    assert model("auto").fit(*amounts(power, 2000)).target_transform_ == name


def test_auto_copes_with_zeros_and_negative_targets():
    X, y = amounts(0.0)
    fit = model("auto").fit(X, rounded := np.round(y / 20))
    assert (rounded == 0).mean() > 0.05
    assert fit.target_transform_ is not None
    assert fit.target_shift_ == 0.5
    assert fit.predict(X).sum() == pytest.approx(rounded.sum(), rel=0.05)
    assert np.isfinite(model("auto").fit(X, y).adapt(X[:1], [0.0]).coef_).all()
    assert model("auto").fit(X, y - 20).target_transform_ is None


@pytest.mark.parametrize("settings", [{"likelihood": "student_t"}, {"inference": "point"}], ids=str)
def test_the_mean_is_not_the_median_under_other_fits(settings):
    X, y = amounts(0.0)
    expected = model("log").fit(X, y).predict(X)
    assert np.mean(model("log", **settings).fit(X, y).predict(X) / expected) == pytest.approx(
        1, abs=0.03
    )


def test_a_2d_y_and_dask_give_the_fit_in_long_form():
    dd = pytest.importorskip("dask.dataframe")
    X, y = amounts(0.0)
    expected = model("auto").fit(X, y)
    frame = dd.from_pandas(X.assign(y=y), npartitions=2)
    with pytest.importorskip("dask").config.set(scheduler="synchronous"):
        found = model("auto").fit(frame[["task", "x"]], frame["y"])
        assert_allclose(found.predict(frame).compute(), expected.predict(X), rtol=1e-4)
        assert_allclose(
            found.log_evidence(frame[["task", "x"]], frame["y"]),
            expected.log_evidence(X, y),
            rtol=1e-5,
        )
    Y = np.where(X[["task"]].to_numpy() == np.arange(20), y[:, None], np.nan)
    wide = LatentMTL(0, target_transform="auto").fit(X[["x"]], Y)
    assert_allclose(
        wide.predict(X[["x"]])[np.arange(400), X["task"]], expected.predict(X), rtol=1e-3
    )


@pytest.mark.parametrize(
    ("settings", "least", "message"),
    [
        ({"transform": "sqrt"}, 1.0, "target_transform='sqrt' is not valid"),
        ({"transform": -1}, 1.0, "no finite mean"),
        ({"transform": "log", "likelihood": "poisson"}, 1.0, "has its own link"),
        ({"transform": "log"}, 0.0, "needs positive y, but y holds 0"),
        ({"transform": 0.5}, -2.0, "needs y of zero or more, but y holds -2"),
    ],
)
def test_refusals(settings, least, message):
    X, y = amounts(0.0)
    with pytest.raises(ValueError, match=message):
        model(**settings).fit(X, np.r_[least, y[1:]])
