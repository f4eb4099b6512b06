import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from scipy.special import expit, softmax
from scipy.stats import kurtosis

from latentmtl.datasets import make_tasks
from latentmtl.datasets._scenarios import SCENARIOS

every_scenario = pytest.mark.parametrize("scenario", SCENARIOS)
every_likelihood = pytest.mark.parametrize("likelihood", ["gaussian", "logistic", "poisson"])


def mixing(tasks):
    return np.c_[tasks.components_intercept, tasks.components]


def own_parts(tasks):
    """What is left of the weights after the mean and the structure."""
    effects = np.c_[tasks.task_feature_intercept, tasks.task_feature_coef]
    explained = tasks.latent @ mixing(tasks) + tasks.task_features @ effects
    return (
        np.c_[tasks.intercept, tasks.coef]
        - np.r_[tasks.mean_intercept, tasks.mean_coef]
        - explained
    )


def predictor(tasks, data):
    task, X = data["task"].to_numpy(), data[tasks.feature_names].to_numpy()
    return tasks.intercept[task] + (X * tasks.coef[task]).sum(axis=1)


@every_scenario
@every_likelihood
def test_weights_follow_the_reported_truth(scenario, likelihood):
    tasks = make_tasks(scenario, n_tasks=20_000, n_samples=0, likelihood=likelihood, random_state=0)
    covariance = tasks.task_covariance
    if scenario == "heteroscedastic_clusters":
        covariance = covariance[tasks.task_labels]
    whitened = own_parts(tasks) / np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))
    assert_allclose(whitened.T @ whitened / len(whitened), np.eye(6), atol=0.05)
    assert_allclose(tasks.coef.mean(axis=0), tasks.mean_coef, atol=0.2 * tasks.weight_scale)


@every_scenario
@every_likelihood
def test_targets_follow_the_weights(scenario, likelihood):
    tasks = make_tasks(
        scenario, n_samples=100, n_test=100, likelihood=likelihood, noise=0.5, random_state=0
    )
    for data, target in [(tasks.data, tasks.target), (tasks.test_data, tasks.test_target)]:
        eta = predictor(tasks, data)
        mean, variance = {
            "gaussian": (eta, np.full_like(eta, 0.25)),
            "logistic": (expit(eta), expit(eta) * expit(-eta)),
            "poisson": (np.exp(eta), np.exp(eta)),
        }[likelihood]
        assert abs((target - mean).sum()) < 4 * np.sqrt(variance.sum())
        assert ((target - mean) ** 2).sum() == pytest.approx(variance.sum(), rel=0.1)


@every_scenario
@pytest.mark.parametrize("n_features", [2, 200])
def test_probabilities_and_counts_are_sensible(scenario, n_features):
    options = {"n_features": n_features, "random_state": 0}
    tasks = make_tasks(scenario, likelihood="logistic", **options)
    assert 0.15 < tasks.target.mean() < 0.85
    assert np.mean(abs(predictor(tasks, tasks.data)) < 4) > 0.9
    counts = make_tasks(scenario, likelihood="poisson", **options).target
    assert 1 < counts.mean() < 8
    assert counts.max() < 1000


@every_scenario
def test_frames_and_arrays_agree(scenario):
    frames = make_tasks(scenario, random_state=0)
    arrays = make_tasks(scenario, as_frame=False, random_state=0)
    descriptors = ["z0", "z1"] if scenario in ("gated", "task_features") else []
    assert list(frames.data) == ["task", "x0", "x1", "x2", "x3", "x4", *descriptors]
    assert frames.task_feature_names == descriptors
    assert_array_equal(frames.data, np.c_[arrays.task, arrays.data])
    assert_array_equal(frames.target, arrays.target)
    assert_array_equal(arrays.data[:, arrays.task_feature_names], arrays.task_features[arrays.task])
    assert (frames.task_column, arrays.task_column) == ("task", None)


def test_return_X_y():
    tasks = make_tasks(random_state=0)
    X, y = make_tasks(return_X_y=True, random_state=0)
    assert X.equals(tasks.data)
    assert y.equals(tasks.target)
    arrays, _, task = make_tasks(return_X_y=True, as_frame=False, random_state=0)
    assert_array_equal(np.c_[task, arrays], X)


def test_seed_fixes_the_truth_whatever_the_rows():
    tasks = make_tasks(random_state=0)
    assert_array_equal(make_tasks(n_samples=3, random_state=0).coef, tasks.coef)
    assert_array_equal(make_tasks(n_test=3, random_state=0).target, tasks.target)
    assert not np.allclose(make_tasks(random_state=1).coef, tasks.coef)


def test_sizes_and_noise_per_task():
    noise = np.array([0.1, 1.0, 3.0])
    tasks = make_tasks(
        n_tasks=3, n_samples=[4000, 0, 5000], n_test=[0, 2, 1], noise=noise, random_state=0
    )
    assert_array_equal(np.bincount(tasks.task), [4000, 0, 5000])
    assert_array_equal(tasks.test_task, [1, 1, 2])
    assert_allclose(tasks.noise_variance, noise**2)
    residuals = tasks.target - predictor(tasks, tasks.data)
    assert_allclose(residuals.groupby(tasks.task).std(), [0.1, 3.0], rtol=0.05)


@every_scenario
@every_likelihood
def test_smallest_problem(scenario, likelihood):
    sizes = {"n_tasks": 1, "n_samples": 1, "n_features": 1, "n_components": 1, "n_atoms": 1}
    tasks = make_tasks(scenario, likelihood=likelihood, task_noise=0, random_state=0, **sizes)
    assert np.isfinite(tasks.target).all()
    assert_allclose(own_parts(tasks), 0, atol=1e-12)


@pytest.mark.parametrize("scenario", ["clusters", "heteroscedastic_clusters", "gated"])
@pytest.mark.parametrize(("n_features", "n_components"), [(5, 3), (1, 2), (2, 8), (50, 4)])
def test_clusters_are_separated_and_in_use(scenario, n_features, n_components):
    for seed in range(10):
        tasks = make_tasks(
            scenario,
            n_tasks=300,
            n_features=n_features,
            n_components=n_components,
            random_state=seed,
        )
        assert pdist(mixing(tasks)).min() > 3 - 1e-9
        assert len(set(tasks.task_labels)) == n_components
        assert_array_equal(tasks.latent, np.eye(n_components)[tasks.task_labels])


def test_cluster_covariances_differ():
    tasks = make_tasks("heteroscedastic_clusters", random_state=0)
    sizes = np.trace(tasks.task_covariance, axis1=1, axis2=2)
    assert sizes.max() > 10 * sizes.min()


def test_labels_follow_the_gate():
    tasks = make_tasks("gated", n_tasks=20_000, n_samples=0, random_state=0)
    proba = softmax(tasks.task_features @ tasks.gate_coef.T + tasks.gate_intercept, axis=1)
    accuracy = np.mean(proba.argmax(axis=1) == tasks.task_labels)
    assert accuracy == pytest.approx(proba.max(axis=1).mean(), abs=0.01)
    assert accuracy > 0.75


@pytest.mark.parametrize(
    "scenario", ["subspace", "sparse", "sparse_basis", "duplicates", "evolving"]
)
def test_rank_is_clear(scenario):
    for seed in range(10):
        tasks = make_tasks(scenario, n_tasks=1000, n_features=8, random_state=seed)
        variances = np.linalg.eigvalsh(np.cov(np.c_[tasks.intercept, tasks.coef].T))[::-1]
        assert variances[2] > 10 * variances[3]


def test_sparse_latent_is_laplace_and_may_be_overcomplete():
    tasks = make_tasks("sparse", n_tasks=10_000, n_samples=0, n_components=10, random_state=0)
    assert tasks.components.shape == (10, 5)
    assert tasks.latent.var() == pytest.approx(1, abs=0.05)
    assert kurtosis(tasks.latent.ravel()) == pytest.approx(3, abs=0.5)


@pytest.mark.parametrize("n_components", [1, 3, 12])
def test_sparse_basis_has_exact_zeros(n_components):
    basis = mixing(
        make_tasks("sparse_basis", n_features=11, n_components=n_components, random_state=0)
    )
    assert np.mean(basis == 0) >= 0.5
    assert abs(basis[basis != 0]).min() >= 0.8
    assert np.linalg.matrix_rank(basis) == n_components


@pytest.mark.parametrize("n_components", [1, 2, 3])
def test_duplicates_share_separated_atoms(n_components):
    tasks = make_tasks("duplicates", n_components=n_components, random_state=0)
    assert_array_equal(tasks.latent, tasks.atoms[tasks.task_labels])
    assert_array_equal(np.bincount(tasks.task_labels), [20] * 5)
    assert pdist(tasks.atoms @ mixing(tasks)).min() > 3 - 1e-9


def test_evolving_latent_follows_its_transition():
    tasks = make_tasks("evolving", n_tasks=50_000, n_samples=0, random_state=0)
    before, after = tasks.latent[:-1], tasks.latent[1:]
    assert_allclose(np.linalg.lstsq(before, after, rcond=None)[0].T, tasks.transition, atol=0.01)
    shocks = after - before @ tasks.transition.T
    assert_allclose(np.cov(shocks.T), tasks.transition_covariance, atol=0.005)
    assert_allclose(np.cov(tasks.latent.T), np.eye(3), atol=0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scenario": "cluster"}, "scenario='cluster'.*'clusters'"),
        ({"likelihood": "normal"}, "likelihood='normal'.*'gaussian'"),
        ({"n_tasks": 0}, "n_tasks=0.*at least 1"),
        ({"n_features": 2.5}, r"n_features=2\.5.*integer"),
        ({"n_components": 0}, "n_components=0.*at least 1"),
        ({"n_components": 7}, "n_components=7.*raise n_features"),
        ({"n_task_features": True}, "n_task_features=True.*integer"),
        ({"n_atoms": -1}, "n_atoms=-1.*at least 1"),
        ({"n_samples": [1, 2]}, r"n_samples has shape \(2,\).*one per task"),
        ({"n_samples": 2.5}, r"n_samples=2\.5.*integers"),
        ({"n_test": -1}, "n_test=-1.*at least 0"),
        ({"noise": np.nan}, "noise=nan.*finite"),
        ({"noise": "low"}, "noise='low'.*numbers"),
        ({"task_noise": -1}, r"task_noise=-1.*\[0, inf\)"),
        ({"persistence": 1}, r"persistence=1.*\[0, 1\)"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        make_tasks(**arguments)
