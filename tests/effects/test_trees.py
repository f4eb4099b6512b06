"""Our copy of boosted trees, against scikit-learn's own predictions."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import HistGradientBoostingRegressor

from latentmtl import LatentMTL
from latentmtl.effects import Boosted, BoostedTrees


def rows(seed, n_codes):
    """Numbers and codes in turn, of which the last two columns have gaps that matter."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(n_codes, size=(2, 1500)) * [[3], [1]]
    X = np.column_stack([rng.normal(size=1500), codes[0], rng.integers(5, size=1500), codes[1]])
    y = np.sin(3 * X[:, 0]) * np.cos(X[:, 1]) + X[:, 2] * (X[:, 3] % 2)
    is_gap = rng.random((1500, 2)) < 0.1
    X[:, 2:][is_gap] = np.nan
    return X, y + is_gap @ [4, -3]


@pytest.mark.parametrize("leaves", [2, 32])
@pytest.mark.parametrize("categorical", [None, [1, 3], [0, 1, 2, 3]])
def test_the_trees_predict_as_those_of_scikit_learn(categorical, leaves):
    (X, y), new = rows(0, 40), rows(1, 80)[0]
    new[::7, :2] = np.nan  # Fit saw no gap there, and only half of the codes.
    if categorical and 0 in categorical:
        X, new = np.abs(X).round(), np.abs(new).round()
    booster = HistGradientBoostingRegressor(
        max_iter=15, max_leaf_nodes=leaves, categorical_features=categorical
    ).fit(X, y)
    trees = BoostedTrees.from_sklearn(booster)
    at_thresholds = np.tile(X[0], (len(trees.threshold), 1))
    if not trees.is_categorical[0]:
        at_thresholds[:, 0] = np.minimum(trees.threshold, 1e300)
    for each in (X, new, at_thresholds):
        assert_allclose(trees.predict(each), booster.predict(each), atol=1e-12)


def test_a_weighted_sum_of_trees_of_different_sizes():
    (X, y), new = rows(0, 40), rows(1, 80)[0]
    small, large = (
        HistGradientBoostingRegressor(max_iter=6, max_leaf_nodes=n, categorical_features=[1, 3])
        for n in (3, 20)
    )
    first_two = BoostedTrees.from_sklearn(small.fit(X, y), n_trees=2)
    terms = [(0.25, first_two), (-2.0, BoostedTrees.from_sklearn(large.fit(X, y)))]
    expected = 0.25 * list(small.staged_predict(new))[1] - 2 * large.predict(new)
    assert_allclose(BoostedTrees._weighted_sum(terms).predict(new), expected, atol=1e-12)


def test_trees_with_no_split_give_the_mean():
    X = np.ones((50, 2))
    trees = BoostedTrees.from_sklearn(HistGradientBoostingRegressor(max_iter=3).fit(X, range(50)))
    assert_allclose(trees.predict(X), 24.5)
    assert trees.predict(X[:0]).shape == (0,)
    with pytest.raises(ValueError, match="read 2 columns"):
        trees.predict(X[:, :1])


def test_a_saved_model_holds_nothing_of_scikit_learn():
    rng, task = np.random.default_rng(0), np.arange(300) % 5
    X = rng.normal(size=(300, 1))
    y = 2 * np.abs(X[:, 0]) + rng.normal(0, 0.5, 300)
    model = LatentMTL(0, effects=[Boosted()], random_state=0).fit(X, y, task=task)
    assert model.effects_[0].n_rounds_ > 0
    expected, saved = model.predict(X, task=task), pickle.dumps(model)
    assert b"sklearn" not in saved
    assert_array_equal(pickle.loads(saved).predict(X, task=task), expected)
    skops = pytest.importorskip("skops.io")
    names = skops.get_untrusted_types(data=skops.dumps(model))
    assert "latentmtl.effects.BoostedTrees" in names
    loaded = skops.loads(skops.dumps(model), trusted=names)
    assert_array_equal(loaded.predict(X, task=task), expected)
