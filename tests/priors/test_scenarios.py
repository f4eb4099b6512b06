"""Each prior finds the structure that it describes, and predicts better for it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score, mean_squared_error

from latentmtl import LatentMTL
from latentmtl.datasets import make_tasks
from latentmtl.priors import DirichletProcessPrior, MultinomialPrior
from tests import oracles


def fit(data, *arguments, rows=slice(None), **settings):
    settings = {"task_column": "task", "unknown_task": "prior", "random_state": 0} | settings
    return LatentMTL(*arguments, **settings).fit(data.data[rows], data.target[rows])


def error(model, data, rows=slice(None)):
    return mean_squared_error(data.test_target[rows], model.predict(data.test_data[rows]))


@pytest.mark.parametrize(
    ("scenario", "settings"),
    [
        ("clusters", {"prior": "multinomial"}),
        ("heteroscedastic_clusters", {"prior": MultinomialPrior(shared_covariance=False)}),
        ("sparse", {"prior": "laplace"}),
        ("duplicates", {"prior": "dirichlet_process"}),
        ("evolving", {"prior": "markov"}),
    ],
)
def test_the_matching_prior_predicts_best(scenario, settings):
    data = make_tasks(scenario, n_tasks=400, n_samples=5, n_features=6, n_test=30, random_state=0)
    matching = error(fit(data, n_init=2, **settings), data)
    assert matching < error(fit(data), data) < error(fit(data, 0), data)


@pytest.mark.parametrize("likelihood", ["gaussian", "logistic", "poisson"])
def test_separated_clusters_are_found_and_counted(likelihood):
    rows = {"gaussian": 10, "logistic": 60, "poisson": 25}[likelihood]
    data = make_tasks("clusters", n_samples=rows, likelihood=likelihood, random_state=0)
    model = fit(data, prior="multinomial", likelihood=likelihood, n_init=2)
    assert model.n_components_ == 3
    assert adjusted_rand_score(data.task_labels, model.task_labels_) >= 0.95
    assert_allclose(model.latent_.sum(1), 1)
    assert (model.latent_.argmax(1) == model.task_labels_).all()


def test_empty_clusters_are_reported():
    data = make_tasks("noisy", n_tasks=4, random_state=0)
    with pytest.warns(UserWarning, match="of 6 clusters are empty"):
        model = fit(data, 6, prior="multinomial")
    assert set(model.prior_.empty_clusters_) == set(range(6)) - set(model.task_labels_)
    assert np.isfinite(model.components_).all()


def test_five_atoms_are_found():
    data = make_tasks("duplicates", n_tasks=300, random_state=0)
    model = fit(data, prior="dirichlet_process")
    assert 4 <= model.prior_.n_atoms_ <= 6
    assert set(model.task_labels_) == set(range(model.prior_.n_atoms_))
    assert adjusted_rand_score(data.task_labels, model.task_labels_) > 0.9


def test_a_binding_truncation_warns():
    data = make_tasks("duplicates", random_state=0)
    with pytest.warns(UserWarning, match="max_atoms=3"):
        fit(data, 3, prior=DirichletProcessPrior(max_atoms=3))


def test_a_new_task_joins_an_atom_or_starts_one():
    data = make_tasks("duplicates", n_tasks=200, task_noise=0.1, random_state=0)
    model = fit(data, 3, prior="dirichlet_process")
    rng = np.random.default_rng(0)
    X = data.data[:60].assign(task=1000)
    design = oracles.with_ones(X.iloc[:, 1:])
    far = oracles.mean_of(model) - 2 * oracles.mixing_of(model) @ model.latent_[0]
    for weights, label in [
        (oracles.weights_of(model)[0], model.task_labels_[0]),
        (far, model.prior_.n_atoms_),
    ]:
        assert model.adapt(X, design @ weights + rng.normal(size=60)).task_labels_[-1] == label


def test_an_l1_penalty_finds_the_zeros_of_the_mixing_matrix():
    data = make_tasks("sparse_basis", n_tasks=400, n_samples=15, n_features=12, random_state=0)
    found, truth = fit(data, 3, components_l1=1000.0).components_, data.components
    found = found[linear_sum_assignment(-np.abs(truth @ found.T))[1]]
    assert (found[truth != 0] != 0).all()
    assert (found[truth == 0] == 0).mean() >= 0.9


def test_laplace_takes_more_components_than_weights():
    data = make_tasks(
        "sparse", n_tasks=300, n_features=2, n_components=5, n_test=20, random_state=0
    )
    model = fit(data, 5, prior="laplace")
    assert model.latent_.shape == (300, 5)
    assert error(model, data) < error(fit(data, 0), data)


def test_the_markov_forecast_beats_the_exchangeable_prior_and_widens():
    errors = []
    for seed in range(5):
        data = make_tasks("evolving", n_tasks=83, n_test=50, random_state=seed)
        past, future = data.task < 80, data.test_task >= 80
        models = [fit(data, 3, rows=past, prior=prior) for prior in ("markov", "normal")]
        errors.append([error(model, data, future) for model in models])
    markov, normal = np.mean(errors, axis=0)
    assert markov < 0.7 * normal
    row = data.data.iloc[[0] * 5]
    for tasks in ([79, 80, 81, 85, 100], [0, -1, -2, -6, -21]):
        assert (np.diff(models[0].predict(row.assign(task=tasks), return_std=True)[1]) > 0).all()


@pytest.mark.parametrize(
    ("scenario", "prior", "plain"),
    [
        ("gated", MultinomialPrior(gated=True), "multinomial"),
        *(("task_features", prior, prior) for prior in ("normal", "laplace", "markov")),
    ],
)
def test_task_features_predict_tasks_with_no_rows(scenario, prior, plain):
    data = make_tasks(scenario, n_tasks=300, n_test=20, random_state=0)
    old, new = data.task < 200, data.test_task >= 200
    described = fit(data, 3, rows=old, prior=prior, task_features=data.task_feature_names)
    data.data = data.data.drop(columns=data.task_feature_names)
    assert error(described, data, new) < 0.8 * error(fit(data, 3, rows=old, prior=plain), data, new)
    assert described.coef_.shape == (200, 5)
