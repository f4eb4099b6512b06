"""Counts and trials that vary more than their likelihood allows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

from latentmtl import LatentMTL
from latentmtl.likelihoods import BinomialLikelihood
from latentmtl.likelihoods._beta_binomial import beta_binomial_cdf

TASK = np.tile(np.arange(80), 40)
TRAIN = np.arange(len(TASK)) < 1200


def draw(kind, excess, seed=0):
    """Return X and y. The excess is one over the shape, or the correlation of the trials."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"task": TASK, "x": rng.normal(size=len(TASK))})
    linear = rng.normal(0, 0.6, 80)[TASK] + 0.3 * X.x
    if kind == "counts":
        factor = rng.gamma(1 / excess, excess, len(X)) if excess else 1.0
        return X, rng.poisson(np.exp(4 + linear) * factor)
    chance, trials = expit(linear - 1), np.round(10 ** rng.uniform(1.5, 4, len(X)))
    if excess:
        chance = rng.beta(chance * (1 / excess - 1), (1 - chance) * (1 / excess - 1))
    return X.assign(n=trials), rng.binomial(trials.astype(int), chance)


def fit(kind, X, y, **settings):
    likelihood = "poisson" if kind == "counts" else BinomialLikelihood("n")
    return LatentMTL(likelihood=likelihood, task_column="task", **settings).fit(X[TRAIN], y[TRAIN])


@pytest.mark.parametrize(("kind", "excess"), [("counts", 0.2), ("trials", 0.02)])
def test_the_excess_is_measured_and_predicted(kind, excess):
    X, y = draw(kind, excess)
    model = fit(kind, X, y, random_state=0)
    found = 1 / model.likelihood_.shape_ if kind == "counts" else model.likelihood_.correlation_
    assert found == pytest.approx(excess, rel=0.15)  # Its standard error is about 5%.
    X, y = X[~TRAIN], y[~TRAIN]
    low, high = model.predict_interval(X, 0.9).T
    assert np.mean((low <= y) & (y <= high)) == pytest.approx(0.9, abs=0.025)
    mean, std = model.predict(X, return_std=True)
    assert np.mean(((y - mean) / std) ** 2) == pytest.approx(1, abs=0.12)
    draws = model.sample_y(X[:20], 4000, random_state=0)
    assert_allclose(draws.std(1), std[:20], rtol=0.08)
    assert abs(model.mean_coef_[0] - 0.3) < 2.5 * model.summary().weights["std_error"][1] < 0.06


@pytest.mark.parametrize("kind", ["counts", "trials"])
def test_sound_data_keep_their_likelihood(kind):
    assert not {"shape_", "correlation_"} & set(
        vars(fit(kind, *draw(kind, 0), n_components=0).likelihood_)
    )


def test_unregularised_trials_stay_independent():
    model = fit("trials", *draw("trials", 0.02), n_components=0, regularization=0)
    assert not hasattr(model.likelihood_, "correlation_")


@pytest.mark.parametrize("trials", [1, 7, 300, 20_000])
@pytest.mark.parametrize("correlation", [1e-5, 0.01, 0.6])
@pytest.mark.parametrize("chance", [1e-4, 0.3, 0.98])
def test_the_distribution_function_is_the_sum_of_the_probabilities(trials, correlation, chance):
    y, size = np.arange(trials + 1), 1 / correlation - 1
    exact = np.cumsum(stats.betabinom.pmf(y, trials, size * chance, size * (1 - chance)))
    some = np.unique(np.r_[y[:5], y[:: 1 + trials // 300]])
    assert_allclose(beta_binomial_cdf(some, trials, chance, correlation), exact[some], atol=5e-4)
