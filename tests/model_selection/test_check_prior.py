import numpy as np
import pytest
from scipy import stats
from sklearn.pipeline import make_pipeline

from latentmtl import LatentMTL
from latentmtl.datasets import make_tasks
from latentmtl.likelihoods import GaussianLikelihood
from latentmtl.model_selection import check_prior


def tasks(scenario, **settings):
    settings = {"n_tasks": 150, "n_features": 2, "n_components": 2, "random_state": 0} | settings
    return make_tasks(scenario, return_X_y=True, **settings)


def check(X, y, size, **settings):
    model = LatentMTL(size, task_column="task", tol=0.01, random_state=0, **settings)
    return check_prior(make_pipeline(model).fit(X, y), X, y, n_simulations=59, random_state=0)


@pytest.mark.usefixtures("without_quadrature")
@pytest.mark.parametrize("likelihood", ["gaussian", "poisson"])
def test_clusters_fail_a_normal_prior_and_pass_their_own(likelihood):
    # A valid test rejects the truth one time in twenty, so a single draw cannot decide.
    draws = [
        tasks("clusters", n_tasks=200, n_samples=20, likelihood=likelihood, random_state=seed)
        for seed in range(3)
    ]
    wrong, right = (
        [check(X, y, size, likelihood=likelihood, prior=prior, n_init=1).pvalue for X, y in draws]
        for size, prior in ((1, "normal"), (2, "multinomial"))
    )
    assert max(wrong) < 0.001
    assert np.median(right) > 0.05


@pytest.mark.parametrize(
    ("scenario", "data", "settings"),
    [
        ("subspace", {"n_samples": 2}, {}),
        ("subspace", {"likelihood": "logistic"}, {"likelihood": "logistic"}),
        ("sparse", {}, {"prior": "laplace"}),
        ("duplicates", {}, {"prior": "dirichlet_process"}),
        (
            "subspace",
            {"noise": np.geomspace(0.5, 2, 150)},
            {"likelihood": GaussianLikelihood("task")},
        ),
    ],
)
def test_the_right_prior_passes(scenario, data, settings):
    result = check(*tasks(scenario, **data), 2, **settings)
    assert result.pvalue > 0.05
    assert stats.kstest(result.ranks[:, 0], "uniform").pvalue > 0.01


def test_an_odd_task_stands_out_and_estimates_are_least_squares():
    X, y = tasks("noisy", n_tasks=40, n_samples=30)
    y = y + 4 * X.x1 * (X.task == 7)
    result = check(X.assign(task="t" + X.task.astype(str)), y, 0)
    place = result.tasks.tolist().index("t7")
    assert result.task_pvalues[place] == 1 / 60
    assert "t7" in repr(result)
    assert list(result.weight_pvalues) == ["intercept", "x0", "x1"]
    expected = np.linalg.lstsq(X[X.task == 7].assign(task=1), y[X.task == 7], rcond=None)[0]
    np.testing.assert_allclose([result.intercept[place], *result.coef[place]], expected, atol=0.01)


def test_shared_weights_are_not_tested():
    result = check(*tasks("noisy", n_tasks=20), 0, shared_features=["x0"])
    assert list(result.weight_pvalues) == ["intercept", "x1"]


def test_refusals():
    X, y = tasks("evolving", n_tasks=20)
    with pytest.raises(ValueError, match="under MarkovPrior"):
        check(X, y, 1, prior="markov")
    with pytest.raises(ValueError, match="check_prior needs a posterior"):
        check(X, y, 0, inference="point")
    with pytest.raises(ValueError, match="at most 200 weights; this model has 201"):
        check(*tasks("noisy", n_tasks=5, n_features=200), 0)
    with pytest.raises(ValueError, match="n_simulations=3"):
        check_prior(LatentMTL(), X, y, n_simulations=3)
