"""Under a log link a rate levels off where the data end, unless they show that it grows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from latentmtl import LatentMTL
from latentmtl._model.rate_ceiling import _censored
from latentmtl.effects import Drift, Group
from latentmtl.likelihoods import CensoredLikelihood

pytestmark = pytest.mark.filterwarnings("ignore:Column .* reaches")


def fit(X, y, task, likelihood="poisson", **settings):
    settings = {"unknown_task": "prior", "random_state": 0} | settings
    return LatentMTL(likelihood=likelihood, **settings).fit(X, y, task=task)


def amounts(seed=0):
    """Three long-tailed columns whose effects level off."""
    rng, task = np.random.default_rng(seed), np.repeat(np.arange(30), 20)
    X = rng.lognormal(0, 0.8, (600, 3))
    rate = np.exp(rng.normal(0, 0.4, 30)[task] + 0.5 * np.minimum(X, 2.5).sum(1))
    return X, rng.poisson(rate * rng.gamma(4, 0.25, 600)), task


@pytest.mark.parametrize("limit", [-3.0, 0.5, 2.0, 12.0])
def test_censoring_keeps_the_mean_rate_and_the_variance(limit):
    u = np.minimum(stats.norm(1.0, 1.2).ppf((np.arange(400_000) + 0.5) / 400_000), limit)
    mean, variance = _censored(np.array(1.0), np.array(1.44), np.array(limit))
    assert np.exp(mean + variance / 2) == pytest.approx(np.exp(u).mean(), rel=1e-3)
    assert variance == pytest.approx(u.var(), rel=1e-3, abs=1e-6)


@pytest.mark.parametrize("task", [0, -1])
def test_columns_that_are_high_together_give_no_rate_far_above_all_that_were_seen(task):
    X, y, tasks = amounts()
    model, high = fit(X, y, tasks, "negative_binomial"), X.max(0, keepdims=True)
    assert np.exp(model.mean_intercept_ + high @ model.mean_coef_) > 20 * y.max()
    predicted = model.predict(high, task=task)
    assert y.mean() < predicted < 1.1 * y.max()
    assert model.predict(high, task=task, integrate=False) < 1.1 * y.max()
    assert model.predict_interval(high, task=task).max() < 4 * y.max()
    drawn = model.sample_y(high, 4000, random_state=0, task=task)
    assert drawn.mean() == pytest.approx(predicted[0], rel=0.05)


def test_a_slope_that_differs_between_few_tasks_does_not_inflate_a_new_tasks_mean():
    rng, task = np.random.default_rng(3), np.repeat(np.arange(8), 30)
    X = rng.normal(size=(240, 1)) ** 2
    y = rng.poisson(np.exp(2 + rng.normal(0.2, 0.5, 8)[task] * np.arcsinh(X[:, 0])))
    model = fit(X, y, task)
    assert model.predict(X, task=-1).max() < 1.1 * y.max()
    assert np.median(model.predict(X, task=-1)) == pytest.approx(np.median(y), rel=0.3)


def test_without_regularisation_the_line_is_followed():
    X, y, task = amounts()
    model, high = fit(X, y, task, "negative_binomial", regularization=0), X.max(0, keepdims=True)
    expected = np.exp(model.intercept_[0] + high @ model.coef_[0])
    assert_allclose(model.predict(high, task=0, integrate=False), expected)


@pytest.mark.parametrize("task", [0, -1])
def test_a_clear_trend_goes_on_growing(task):
    rng, (shop, year) = np.random.default_rng(0), np.indices((40, 10)).reshape(2, -1)
    y = rng.poisson(np.exp(rng.normal(2, 0.3, 40)[shop] + 0.3 * year))
    model = fit(year[:, None], y, shop)
    now, later = model.predict([[5], [17]], task=task)
    slope = model.mean_coef_[0] if task < 0 else model.coef_[task, 0]
    assert later > 4 * y.max()
    assert later / now == pytest.approx(np.exp(12 * slope), rel=0.05)


def test_a_long_tail_that_bears_out_its_line_is_followed_in_the_largest_task():
    rng, task = np.random.default_rng(0), np.repeat(np.arange(30), 20)
    X, level = rng.exponential(size=(600, 1)), rng.normal(2, 1, 30)
    y = rng.poisson(np.exp(level[task] + 0.6 * X[:, 0]))
    expected = np.exp(level.max() + 0.6 * X.max())
    assert expected > 2 * y.max()
    predicted = fit(X, y, task).predict([[X.max()]], task=level.argmax())
    assert predicted == pytest.approx(expected, rel=0.15)


def test_an_exposure_multiplies_the_rate_without_limit():
    X, y, task = amounts()
    X = np.column_stack([X, np.zeros(600)])
    model = fit(X, y, task, offset_column=3)
    exposed = model.predict(X + np.log([1, 1, 1, 1000]), task=task)
    assert_allclose(exposed, 1000 * model.predict(X, task=task))


@pytest.mark.parametrize("method", ["adapt", "partial_fit"])
def test_a_large_task_that_comes_later_keeps_its_level_and_its_slopes(method):
    X, y, task = amounts()
    model = fit(X, y, task, "negative_binomial")
    before = model.predict(X[:20], task=0)
    model = getattr(model, method)(X[:20], 100 * y[:20], task=99)
    ratios = model.predict(X[:20], task=99) / before
    assert ratios.min() > 40
    assert ratios.max() < 1.5 * ratios.min()


def test_a_large_task_may_meet_a_large_group_for_the_first_time():
    rng, (shop, item) = np.random.default_rng(0), np.indices((12, 12)).reshape(2, -1)
    size = np.r_[4.0, rng.normal(0, 0.5, 11)]
    X = pd.DataFrame({"item": item, "x": rng.normal(size=144)})
    y = rng.poisson(rate := np.exp(2 + size[shop] + size[item] + 0.2 * X.x))
    model = fit(X[1:], y[1:], shop[1:], effects=[Group("item")])
    assert rate[0] > 10 * y[1:].max()
    assert model.predict(X[:1], task=0) == pytest.approx(rate[0], rel=0.1)


def test_censored_targets_do_not_set_the_ceiling():
    rng, task = np.random.default_rng(0), np.repeat(np.arange(20), 30)
    x = rng.normal(size=600)
    demand = rng.poisson(np.exp(1.5 + 0.5 * x))
    X = pd.DataFrame({"x": x, "full": demand >= 4})
    model = fit(X, np.minimum(demand, 4), task, CensoredLikelihood("poisson", "full"))
    assert model.predict(X, task=task).mean() == pytest.approx(demand.mean(), rel=0.1)


def test_columns_of_targets_level_off_as_the_long_form_does():
    X, y, _ = amounts()
    X, Y = X[:150], np.column_stack([y[:150], 3 * y[:150], y[:150] // 2])
    high = np.vstack([X[:3], X.max(0)])
    long = fit(np.repeat(X, 3, axis=0), Y.ravel(), np.tile(np.arange(3), 150))
    expected = np.column_stack([long.predict(high, task=k) for k in range(3)])
    assert_allclose(fit(X, Y, None).predict(high), expected, rtol=0.01)
    assert expected.max() < 1.1 * Y.max()


@pytest.mark.filterwarnings("ignore::latentmtl.DataWarning")
@pytest.mark.parametrize(
    "effect", [Drift("time"), Drift("time", slopes="x"), Group("time", slopes="x")]
)
def test_effects_and_their_slopes_stay_under_the_ceiling(effect):
    rng, (task, time) = np.random.default_rng(0), np.indices((20, 20)).reshape(2, -1)
    x = rng.lognormal(0, 1, len(task))
    y = rng.poisson(np.exp(rng.normal(1.5, 0.6, 20)[task] + 0.3 * np.log(x)))
    model = LatentMTL(likelihood="poisson", task_column="task", effects=[effect], random_state=0)
    model.fit(pd.DataFrame({"task": task, "time": time, "x": x}), y)
    far = pd.DataFrame({"task": 0, "time": 19, "x": x.max() * np.array([1, 5, 20])})
    assert model.predict(far).max() < 1.2 * y.max()


@pytest.mark.filterwarnings("ignore::latentmtl.DataWarning")
@pytest.mark.parametrize("effects", [None, ["region"]])
def test_counts_in_proportion_to_a_skewed_column_keep_their_total(effects):
    rng, task = np.random.default_rng(0), np.repeat(np.arange(20), 100)
    X = pd.DataFrame({"task": task, "region": rng.integers(0, 5, 2000)})
    X["people"] = rng.lognormal(0, 1.2, 2000)
    rate = 3 * X["people"] * rng.lognormal(0, 0.3, 20)[task] * 1.3 ** X["region"]
    y = rng.poisson(rate * rng.gamma(2, 0.5, 2000))
    model = LatentMTL(likelihood="negative_binomial", task_column="task", effects=effects)
    model = pickle.loads(pickle.dumps(model.fit(X, y)))
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=0.15)


@pytest.mark.filterwarnings("ignore::latentmtl.DataWarning")
def test_only_the_column_that_levels_off_is_bent():
    rng, task = np.random.default_rng(0), np.repeat(np.arange(20), 100)
    X = np.column_stack([rng.lognormal(0, 1, 2000), rng.exponential(size=2000)])
    rate = np.exp(rng.normal(0, 0.3, 20)[task] + 0.8 * np.minimum(X[:, 0], 3) + 0.5 * X[:, 1])
    model = LatentMTL(likelihood="gamma").fit(X, rate * rng.gamma(4, 0.25, 2000), task=task)
    low, high = model.predict([[1, 1], [1, 6]], task=0)
    assert high / low == pytest.approx(np.exp(2.5), rel=0.2)
