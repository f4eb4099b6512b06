"""Our boosted trees, against scikit-learn's and against plain loops."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.tree import DecisionTreeRegressor

from latentmtl import LatentMTL
from latentmtl._numerics.threads import threads
from latentmtl._numerics.trees import BINS, grow_trees
from latentmtl.effects import Boosted, BoostedTrees, EffectFeatures, WorkingRows
from latentmtl.effects._boosting import boost


def steps_of_a_tree(bins, is_categorical, y, weight, depth):
    n_leaves, steps = 2**depth, np.empty((1, len(y)))
    inputs = bins, np.array(is_categorical, float), (weight * y)[None], weight[None]
    offered = np.tile(np.arange(len(bins)), (1, depth, 1))
    outputs = (
        np.empty((1, n_leaves - 1)),
        np.empty((1, n_leaves - 1, BINS)),
        np.empty((1, n_leaves)),
    )
    grow_trees(*inputs, offered, np.array([1e-12, 5.0]), *outputs, steps)
    return steps[0]


def test_a_tree_is_that_of_scikit_learn():
    rng = np.random.default_rng(0)
    bins, weight = rng.integers(BINS, size=(6, 400)), rng.uniform(0.5, 2, 400)
    y = np.sin(bins[0] / 30) * (bins[5] > 100) + rng.normal(0, 0.3, 400)
    tree = DecisionTreeRegressor(max_depth=4, min_samples_leaf=5).fit(bins.T, y, weight)
    assert_allclose(steps_of_a_tree(bins, [False] * 6, y, weight, 4), tree.predict(bins.T))


def test_categories_are_split_in_the_best_of_all_ways():
    rng = np.random.default_rng(0)
    codes = rng.integers(7, size=300)
    y = rng.normal(rng.normal(size=7)[codes])
    sides = (np.arange(1, 127)[:, None] >> codes & 1).astype(bool)
    least = min(own.sum() * y[own].var() + (~own).sum() * y[~own].var() for own in sides)
    found = steps_of_a_tree(codes[None], [True], y, np.ones(300), 1)
    assert np.sum((y - found) ** 2) == pytest.approx(least)


def working_rows(count, is_rate=False):
    """Numbers and codes in turn, of which the last two columns have gaps that matter."""
    rng = np.random.default_rng(0)
    codes = rng.integers(12, size=(2, count)) * [[3], [1]]
    X = np.column_stack([rng.normal(size=count), codes[0], rng.integers(5, size=count), codes[1]])
    truth = np.sin(X[:, 0]) + np.cos(X[:, 1]) + X[:, 2] * (X[:, 3] % 2) / 4
    is_gap = rng.random((count, 2)) < 0.1
    X[:, 2:][is_gap] = np.nan
    truth += is_gap @ [1, -2]
    y = 1.0 * rng.poisson(np.exp(truth)) if is_rate else rng.normal(truth, 0.3)
    features = EffectFeatures(X, X, np.array([False, True, False, True]), 0)
    return WorkingRows(features, 0 * y, y, y, np.ones(count), np.arange(count) % 3, is_rate), truth


@pytest.mark.parametrize(("count", "is_rate"), [(900, False), (900, True), (16_000, False)])
def test_the_kept_trees_are_those_that_predicted_the_folds(count, is_rate, monkeypatch):
    monkeypatch.setattr("latentmtl.effects._boosting._MOST_TREES", 50)
    rows, truth = working_rows(count, is_rate)
    trees, predicted = boost(rows, np.random.default_rng(0))
    X, predicted = rows.features.as_read, np.log(predicted) if is_rate else predicted
    assert np.var(trees.predict(X) - truth) < 0.25 * truth.var()
    for fold in range(3):
        is_own = np.arange(len(trees.leaf_values))[:, None] % 3 == fold
        alone = replace(trees, leaf_values=3 * is_own * trees.leaf_values)
        assert_allclose(alone.predict(X[fold::3]), predicted[fold::3], atol=1e-10)


def test_noise_is_not_learned():
    rows = working_rows(900)[0]
    noise = np.random.default_rng(1).normal(size=900)
    predicted = boost(replace(rows, target=noise), np.random.default_rng(0))[1]
    assert np.var(noise - predicted) > 0.99 * noise.var()


def test_threads_grow_the_same_trees(monkeypatch):
    monkeypatch.setattr("latentmtl._numerics.threads.BLOCK_SIZE", 1)
    rows = working_rows(200)[0]
    with threads(2):
        found = boost(rows, np.random.default_rng(0))[1]
    assert_array_equal(found, boost(rows, np.random.default_rng(0))[1])


def test_a_weighted_sum_of_trees():
    rows = working_rows(200)[0]
    X, (first, second) = (
        rows.features.as_read,
        (boost(rows, np.random.default_rng(j))[0] for j in (0, 1)),
    )
    joined = BoostedTrees._weighted_sum([(0.25, first), (-2.0, second)])
    assert_allclose(joined.predict(X), 0.25 * first.predict(X) - 2 * second.predict(X), atol=1e-12)


def test_trees_with_no_split_give_the_mean():
    X, y = np.c_[np.ones(60), np.full(60, np.nan)], np.arange(60.0)
    features = EffectFeatures(X, X, np.zeros(2, bool), 0)
    rows = WorkingRows(features, 0 * y, y, y, np.ones(60), np.arange(60) % 3)
    trees = boost(rows, np.random.default_rng(0))[0]
    assert_allclose(trees.predict(X), 29.5)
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
