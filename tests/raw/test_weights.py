"""Whole sample weights count rows. Others compare them, whatever their scale."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.raw.shops import model, to_dask

RNG = np.random.default_rng(93)
X = pd.DataFrame({"shop": np.repeat(np.arange(100), 8), "x": RNG.normal(size=800)})
NOISE, SLOPE = RNG.uniform(0.05, 0.3, 800), RNG.normal(1, 0.2, 100)
Y = RNG.normal(0, 0.3, 100)[X["shop"]] + SLOPE[X["shop"]] * X["x"] + RNG.normal(0, NOISE)
PRECISION = NOISE**-2
FITTED = model().fit(X, Y, PRECISION)


def test_precisions_give_intervals_that_cover():
    table = FITTED.coef_table(0.9).query("feature == 'x'")
    covered = (table["lower"] <= SLOPE) & (table["upper"] >= SLOPE)
    assert covered.mean() == pytest.approx(0.9, abs=0.07)


@pytest.mark.parametrize("divisor", [PRECISION.sum(), PRECISION.mean()])
def test_the_scale_of_fractional_weights_does_not_matter(divisor):
    found = model().fit(X, Y, PRECISION / divisor)
    assert_allclose(found.predict_interval(X), FITTED.predict_interval(X), atol=1e-6)


def test_equal_fractions_are_no_weights_and_zeros_are_no_rows():
    found = model().fit(X, Y, 0.01 * (X.index < 400))
    assert_allclose(found.coef_std_, model().fit(X[:400], Y[:400]).coef_std_, atol=1e-8)


def test_later_rows_are_weighed_on_the_scale_of_the_fit():
    saved, unit = pickle.loads(pickle.dumps(FITTED)), PRECISION.mean()
    found, expected = saved.adapt(X[:1], Y[:1], [2 * unit]), saved.adapt(X.iloc[[0, 0]], Y[[0, 0]])
    assert_allclose(found.coef_std_, expected.coef_std_)


def test_partitions_share_one_scale():
    weight = np.where(X.index < 400, np.ceil(PRECISION), PRECISION / 10)
    lazy, y = to_dask(X.assign(weight=weight), Y)
    found = model().fit(lazy[["shop", "x"]], y, lazy["weight"])
    assert_allclose(found.coef_std_, model().fit(X, Y, weight).coef_std_, rtol=1e-4)
