"""Intervals for a slope whose variance the data neither show nor rule out."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

from latentmtl import LatentMTL
from latentmtl.likelihoods import BinomialLikelihood, GaussianLikelihood

pytestmark = pytest.mark.filterwarnings("ignore:Column .x0. reaches")

N_TASKS, N_ROWS = 30, 8
TASK, X = np.repeat(np.arange(N_TASKS), N_ROWS), np.resize([[-1.0], [1.0]], (N_TASKS * N_ROWS, 1))
RNG = np.random.default_rng(1)
Y = RNG.normal(size=N_TASKS)[TASK] + 0.5 * X[:, 0] + RNG.normal(size=len(TASK))


@pytest.fixture(scope="module")
def model():
    settings = {"likelihood": GaussianLikelihood(noise="shared"), "unknown_task": "prior"}
    result = LatentMTL(0, **settings).fit(X, Y, task=TASK)
    assert np.ptp(result.coef_) < 1e-12  # The slope is fitted as shared.
    return result


def test_a_new_task_has_the_posterior_mean_of_the_variance(model):
    """The tasks' own slopes are independent normals here, so a grid gives that posterior."""
    slopes = (X[:, 0] * Y).reshape(N_TASKS, -1).mean(1)
    spread, error = np.linspace(0, 1, 500), np.mean(model.noise_variance_) / N_ROWS
    total = spread**2 + error
    posterior = softmax(-0.5 * (N_TASKS - 1) * (np.log(total) + slopes.var(ddof=1) / total))
    _, std = model.predict([[-3.0], [0.0], [3.0]], task=[-1] * 3, return_std=True)
    found = (std[0] ** 2 + std[2] ** 2 - 2 * std[1] ** 2) / 18
    assert found == pytest.approx(posterior @ spread**2 + error / N_TASKS, rel=0.1)


def test_tables_predictions_and_draws_agree(model):
    model = pickle.loads(pickle.dumps(model))
    table = model.coef_table()["std"].to_numpy()[1::2]
    assert table.min() > 1.3 * model.summary().weights["std_error"][1]
    draws = model.sample_coef(4000, random_state=0)[..., -1]
    assert_allclose(draws.std(0), table, rtol=0.05)
    assert np.abs(draws.mean(0) - model.coef_[:, 0]).max() < 0.1 * table.min()
    far = model.predict(np.full((N_TASKS, 1), 1e4), task=np.arange(N_TASKS), return_std=True)[1]
    assert_allclose(far / 1e4, table, rtol=0.01)


def test_small_lifts_of_many_experiments_are_covered():
    covered, n_tests = [], 40
    for seed in range(30):
        rng = np.random.default_rng(seed)
        base, lift = rng.normal(-3, 0.7, n_tests), rng.normal(0.02, 0.05, n_tests)
        test, arm = np.indices((n_tests, 2)).reshape(2, -1)
        rows = pd.DataFrame({"test": test, "B": arm, "n": rng.integers(1000, 8000, n_tests)[test]})
        y = rng.binomial(rows["n"], expit(base[test] + lift[test] * arm))
        fit = LatentMTL(0, task_column="test", likelihood=BinomialLikelihood("n")).fit(rows, y)
        table = fit.coef_table(0.9).query("feature == 'B'")
        covered.append(np.mean((table["lower"] < lift) & (lift < table["upper"])))
    assert np.mean(covered) == pytest.approx(0.9, abs=0.03)
