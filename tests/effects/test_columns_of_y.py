"""With effects too, a 2-D y is the same model as its long form."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from latentmtl import LatentMTL
from latentmtl.effects import Boosted, Drift, Group, Smooth


@pytest.fixture(scope="module")
def forms():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=120), "day": np.arange(120) // 8})
    signal = np.sin(2 * X["x"]) + rng.normal(size=15)[X["day"]]
    Y = signal.to_numpy()[:, None] + rng.normal(size=5) + 0.5 * rng.normal(size=(120, 5))
    Y[rng.random(Y.shape) < 0.2] = np.nan
    return X, Y


def melted(X, Y):
    task, row = np.nonzero(~np.isnan(Y.T))
    return {"X": X.iloc[row], "y": Y[row, task], "task": task}


@pytest.mark.parametrize(
    ("effect", "likelihood"),
    [
        (Group("day", slopes=["x"]), "gaussian"),
        (Group("day"), "poisson"),
        (Smooth("x", per_task=True), "gaussian"),
        (Drift("day"), "gaussian"),
        (Boosted(), "gaussian"),
    ],
    ids=str,
)
def test_the_fit_and_later_rows_are_those_of_the_long_form(forms, effect, likelihood):
    X, Y = forms
    Y = Y if likelihood == "gaussian" else np.round(np.exp(0.5 * Y))
    wide, long = (
        LatentMTL(0, likelihood=likelihood, effects=[effect], random_state=0, tol=1e-4)
        for _ in "ab"
    )
    wide.fit(X[:100], Y[:100]).partial_fit(X[100:], Y[100:])
    long.fit(**melted(X[:100], Y[:100])).partial_fit(**melted(X[100:], Y[100:]))
    expected = np.stack([long.predict(X, task=k, return_std=True) for k in range(5)], axis=-1)
    assert_allclose(wide.predict(X, return_std=True), expected, atol=1e-6)
    assert_allclose(wide.predict(X, task=3), expected[0, :, 3], atol=1e-6)
    assert wide.score(X, Y) == pytest.approx(long.score(**melted(X, Y)))
