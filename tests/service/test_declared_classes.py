"""``classes=`` in the first call of ``partial_fit`` fixes the classes, whatever its rows hold."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from latentmtl import LatentMTL

RNG = np.random.default_rng(0)
X = pd.DataFrame({"site": np.arange(2000) % 10, "x": RNG.normal(size=2000)})
SCORE = (RNG.normal(0, 0.7, 10)[X["site"]] + X["x"] + RNG.logistic(size=2000)).to_numpy()


def model(likelihood="logistic"):
    return LatentMTL(0, task_column="site", likelihood=likelihood, random_state=0)


@pytest.mark.parametrize(
    ("likelihood", "cuts", "absent"),
    [("logistic", [2], [1]), ("logistic", [-1, 2], [2]), ("logistic", [-1, 2], [0, 2])],
)
def test_a_stream_that_starts_without_a_class_ends_as_one_fit_does(likelihood, cuts, absent):
    y, classes = np.digitize(SCORE, cuts), list(range(len(cuts) + 1))
    first = np.flatnonzero(~np.isin(y, absent))[:30]
    streamed = model(likelihood).partial_fit(X.iloc[first], y[first], classes=classes[::-1])
    assert streamed.classes_.tolist() == classes
    assert 0.001 < streamed.predict_proba(X)[:, absent].mean() < 0.15
    streamed = pickle.loads(pickle.dumps(streamed))
    for rows in np.array_split(np.setdiff1d(np.arange(1000), first), 6):
        streamed.partial_fit(X.iloc[rows], y[rows])
    whole = model(likelihood).fit(X[:1000], y[:1000])
    found, best = (log_loss(y[1000:], each.predict_proba(X[1000:])) for each in (streamed, whole))
    assert found < 1.03 * best


def test_ratings_keep_their_order_and_have_a_column_each():
    steps = ["poor", "fair", "good", "superb"]
    y = pd.Series(pd.Categorical.from_codes(np.digitize(SCORE[:60], [0]) * 2, steps, ordered=True))
    fitted = model("ordinal").partial_fit(X[:60], y, classes=sorted(steps))
    assert fitted.classes_.tolist() == steps
    assert fitted.predict_proba(X[:5]).shape == (5, 4)
    with pytest.raises(ValueError, match="classes holds 'awful'"):
        model("ordinal").partial_fit(X[:60], y, classes=["awful", *steps])


def test_a_later_fit_finds_its_own_classes():
    fitted = model().partial_fit(X[:60], np.zeros(60, int), classes={0, 5})
    assert fitted.fit(X[:60], np.digitize(SCORE[:60], [0])).classes_.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("likelihood", "classes", "words"),
    [("logistic", [0], "two labels or more"), ("gaussian", [0, 1], "the model has no classes")],
)
def test_classes_that_cannot_be_are_refused(likelihood, classes, words):
    with pytest.raises(ValueError, match=words):
        model(likelihood).partial_fit(X[:60], 1 * (SCORE[:60] > 0), classes=classes)
