"""The Dirichlet process finds its atoms by moves, and its truncation follows them."""

import pickle

import numpy as np
import pytest
from scipy.special import gammaln
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score

from latentmtl import LatentMTL
from latentmtl._selection import moves
from latentmtl.priors import DirichletProcessPrior, InitialFit, LatentEvidence, _partitions
from latentmtl.priors._partitions import best_cut, splits


def duplicates(n_originals, likelihood="gaussian", n_rows=30, n_copies=3, seed=0):
    """Put originals on a grid. The most popular has about a fifth of the tasks, the least one."""
    rng, side = np.random.default_rng(seed), int(np.ceil(np.sqrt(n_originals)))
    originals = 2.0 * (np.column_stack(np.divmod(rng.permutation(side**2), side)) - side // 2)
    popularity = 1 / np.arange(1, n_originals + 1)
    copies = rng.choice(n_originals, n_copies * n_originals, p=popularity / popularity.sum())
    labels = np.r_[np.arange(n_originals), copies]
    task = np.repeat(np.arange(len(labels)), n_rows)
    X = rng.normal(size=(len(task), 2))
    eta = (X * originals[labels[task]]).sum(1)
    y = rng.normal(eta, 0.5) if likelihood == "gaussian" else rng.poisson(np.exp(4 + eta / 4))
    return X, y, task, labels


def fit(X, y, task, n_components=2, prior="dirichlet_process", **settings):
    model = LatentMTL(n_components, prior=prior, tol=1e-2, random_state=0, **settings)
    return model.fit(X, y, task=task)


@pytest.mark.parametrize(
    ("n_originals", "likelihood", "n_components"),
    [(5, "gaussian", "auto"), (40, "gaussian", "auto"), (15, "poisson", 2)],
)
def test_originals_of_unequal_popularity_are_found(n_originals, likelihood, n_components):
    X, y, task, labels = duplicates(n_originals, likelihood)
    model = fit(X, y, task, n_components, likelihood=likelihood)
    assert adjusted_rand_score(labels, model.task_labels_) == 1
    assert model.prior_.max_atoms == "auto"
    assert n_originals < len(model._model.states.responsibilities) <= n_originals + 4
    assert (np.diff(model.lower_bounds_) >= 0).all()
    restored = pickle.loads(pickle.dumps(model))
    adapted = restored.adapt(X[task == 3], y[task == 3], task=-1)
    assert adapted.task_labels_[-1] == model.task_labels_[3]


def test_splits_and_births_find_the_atoms_that_a_sample_of_tasks_lacks(monkeypatch):
    monkeypatch.setattr(_partitions, "_MAX_TREE_TASKS", 40)
    X, y, task, labels = duplicates(25, n_copies=7)
    assert adjusted_rand_score(labels, fit(X, y, task).task_labels_) == 1


def test_a_given_max_atoms_caps_the_growth():
    with pytest.warns(UserWarning, match="max_atoms=20"):
        model = fit(*duplicates(25)[:3], prior=DirichletProcessPrior(max_atoms=20))
    assert model.prior_.n_atoms_ <= 20


def test_memory_caps_the_growth(monkeypatch):
    monkeypatch.setattr(moves, "MEMORY_LIMIT", 20 * 100 * moves._BYTES_FOR_EACH_FLOAT)
    with pytest.warns(UserWarning, match="20 atoms that the fit had room for"):
        fit(*duplicates(25)[:3])


def test_a_splits_gain_is_the_change_in_the_partitions_probability():
    points, noise, concentration = np.array([0.0, 0.1, 1.5, 1.6, 1.4, -2.0, -2.1, 0.9]), 0.02, 0.7
    labels = np.array([0, 0, 0, 0, 0, 1, 1, 1])
    evidence = LatentEvidence(
        np.full((1, 8, 1, 1), 1 / noise),
        points[None, :, None] / noise,
        -0.5 * (points[None] ** 2 / noise + np.log(2 * np.pi * noise)),
    )

    def score(members):
        density = multivariate_normal(cov=1 + noise * np.eye(len(members))).logpdf(members)
        return density + np.log(concentration) + gammaln(len(members))

    gains, leaves = splits(evidence, labels, concentration)
    assert adjusted_rand_score(2 * labels + leaves, [0, 0, 1, 1, 1, 2, 2, 3]) == 1
    expected = [
        score(points[:2]) + score(points[2:5]) - score(points[:5]),
        score(points[5:7]) + score(points[7:]) - score(points[5:]),
    ]
    assert gains == pytest.approx(expected)


def test_the_best_cut_finds_small_clusters_and_leaves_one_bump_whole():
    rng = np.random.default_rng(0)
    labels = np.arange(90) % 30
    points = rng.normal(size=(30, 4))[labels] + 0.02 * rng.normal(size=(90, 4))
    assert adjusted_rand_score(labels, best_cut(points, 1.0, 100)) == 1
    assert best_cut(points, 1.0, 10).max() < 10
    assert not best_cut(rng.normal(size=(300, 4)), 1.0, 100).any()
    assert not best_cut(np.ones((5, 2)), 1.0, 100).any()


def test_the_search_is_told_the_dimension_of_clear_groups():
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(30, 4)) @ rng.normal(size=(4, 7))
    grouped = centres[np.arange(120) % 30] + 0.05 * rng.normal(size=(120, 7))
    prior, spread = DirichletProcessPrior(), np.ones(7)
    assert prior.components_to_try(InitialFit(grouped, spread)) == 4
    assert prior.components_to_try(InitialFit(rng.normal(size=(120, 7)), spread)) == 0
