"""The filter and the fitted series against dense Gaussian processes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from latentmtl import LatentMTL
from latentmtl._numerics.kalman import Gaps, KalmanFilter
from latentmtl._series.learning import smooth
from latentmtl._series.panel import time_and_inputs
from latentmtl.effects import Drift, EffectRows, Group, Season
from latentmtl.likelihoods import GaussianLikelihood
from tests.effects.panels import conditioned, design, panel, same

pytestmark = pytest.mark.filterwarnings("ignore::latentmtl.DataWarning")


def covariance(rates, variances, left, right, times, others):
    decays = np.exp(-np.abs(times[:, None] - others)[..., None] * rates)
    return np.einsum("ni,mi,i,nmi->nm", left, right, variances, decays)


@pytest.mark.parametrize("fast", ["auto", "never"])
def test_the_filter_is_a_dense_solve(fast, monkeypatch):
    monkeypatch.setenv("LATENTMTL_FAST", fast)
    rng = np.random.default_rng(0)
    time, rates = np.sort(rng.integers(30, size=25)) / 2, np.array([0.05, 0.4, 0.0, 2.0])
    columns, variances = rng.normal(size=(25, 4)), np.array([8.0, -1.0, 0.5, 0.3])
    columns[:, :2] = 1.0  # With these two variances, they are a damped trend.
    noise, jumps, y = rng.uniform(0.1, 1, 25), np.zeros(25), rng.normal(size=25)
    jumps[9], is_asked = 3.0, np.arange(25) % 6 == 2
    after = (np.arange(25) >= 9) * np.exp(-rates[0] * (time - time[9]))
    prior = covariance(rates, variances, columns, columns, time, time) + 3 * np.outer(after, after)
    seen = np.ix_(~is_asked, ~is_asked)
    inverse = np.zeros((25, 25))
    inverse[seen] = np.linalg.inv((prior + np.diag(noise))[seen])

    gaps = Gaps.of(np.array([0, 0, 25]), time, rates)
    noise = np.where(is_asked, np.inf, noise)
    found = KalmanFilter(gaps, columns, np.tile(variances, (2, 1)), noise, jumps)
    duals, left = found.smooth(found.innovations(y[:, None]))
    assert_allclose(duals[:, 0], inverse @ y, atol=1e-10)
    assert_allclose(y - left[:, 0], prior @ inverse @ y, atol=1e-10)
    assert_allclose(np.log(found.precision[~is_asked]).sum(), np.linalg.slogdet(inverse[seen])[1])
    posterior = prior - prior @ inverse @ prior
    assert_allclose(found.information.variance, np.diag(posterior), atol=1e-10)
    assert_allclose(found.information.diagonal, np.diag(inverse), atol=1e-10)
    assert_allclose(found.information.of_jumps[9], after @ inverse @ after)
    by_state, of_jumps = gaps.state_sums(columns, duals[:, 0])
    assert_allclose(of_jumps[9], after @ inverse @ y)
    for i, unit in enumerate(np.eye(4)):
        own = covariance(rates, unit, columns, columns, time, time)
        assert_allclose(found.information.traces[1, i], np.trace(inverse @ own))
        assert_allclose(by_state[:, i], own @ inverse @ y, atol=1e-10)
    drawn = np.cov(found.errors(40_000, rng)[is_asked])
    assert_allclose(drawn, posterior[np.ix_(is_asked, is_asked)], atol=0.03 * drawn.max())


class Dense:
    """A fitted model's processes as covariance matrices, in standardised units."""

    def __init__(self, fit):
        self.fit, self.series = fit, fit._model.series.series
        self.unit = self.series.rules.scaling.y_scale

    def _rows(self, frame):
        time, inputs = time_and_inputs(self.fit._query(frame, None).blocks)
        shared, moment = self.series.shared.including(time, inputs)
        slopes = self.series.rules.space.slopes.design(inputs)
        return time, inputs, np.hstack([shared.own_design[moment], slopes]), shared.parts[moment]

    def variances(self, frame):
        every = np.vstack([self.series.variances, np.exp(self.series.pooling.mean)])
        return every[np.minimum(frame["task"], len(every) - 1)]

    def own(self, a, b):
        process, (time, _, left, _), (other, _, right, _) = (
            self.series.rules.space.whole,
            self._rows(a),
            self._rows(b),
        )
        left = left * (self.variances(a)[:, : len(process.names)] @ process.mixing.T)
        ones = np.ones(len(process.rates))
        return same(a, b, "task") * covariance(process.rates, ones, left, right, time, other)

    def shared(self, a, b):
        process = self.series.rules.space.shared
        (time, left, *_), (other, right, *_) = self._rows(a), self._rows(b)
        variances = process.mixing @ np.exp(self.series.shared.log_variances)
        left, right = process.design(left), process.design(right)
        return covariance(process.rates, variances, left, right, time, other)

    def loadings(self, frame):
        return np.append(self.series.loadings, 1.0).take(frame["task"], mode="clip")

    def shared_mean(self, frame):
        return self.loadings(frame) * self._rows(frame)[3].sum(1)

    def shared_variance(self, frame):
        shared, moment = self.series.shared.including(*self._rows(frame)[:2])
        return (self.unit * self.loadings(frame)) ** 2 * shared.variance[moment]


def test_given_the_shared_series_the_mean_is_exact_beside_groups_slopes_and_a_season():
    X, y = panel(n_rows=14)
    X = X[["task", "x", "time", "rater", "school"]]
    effects = ["rater", Season("time", 7), Drift("time", slopes=["x"]), Group("school", ["x"])]
    settings = {"task_column": "task", "unknown_task": "prior", "covariance_type": "diag"}
    fit = LatentMTL(0, effects=effects, likelihood=GaussianLikelihood("shared"), **settings)
    fit, rng = fit.fit(X, y), np.random.default_rng(1)
    more = X[::7].assign(time=rng.integers(25, size=24), task=rng.integers(13, size=24))
    for model, seen, targets in (
        (fit, X, y),
        (fit.adapt(more, y[::7]), pd.concat([X, more]), np.r_[y, y[::7]]),
    ):
        dense, (rater, _, _, school) = Dense(model), model.effects_
        assert not dense.series.events.variances.any()
        assert model._model.population.centring is None
        new = X[:60].assign(time=rng.integers(-8, 70, 60) / 2, task=rng.integers(15, size=60))

        def kernel(a, b, dense=dense, rater=rater, school=school, model=model):
            left, right = design(a, ["x"]), design(b, ["x"])
            result = dense.unit**2 * dense.own(a, b) + same(a, b, "rater") * rater.covariance_
            result += same(a, b, "school") * (left @ school.covariance_ @ right.T)
            return result + same(a, b, "task") * (left @ model.task_covariance_ @ right.T)

        def prior_mean(frame, dense=dense, model=model):
            weights = np.r_[model.mean_intercept_, model.mean_coef_]
            return design(frame, ["x"]) @ weights + dense.unit * dense.shared_mean(frame)

        noise = np.diag(model.task_noise_variance_[seen["task"]])
        among, residual = kernel(seen, seen) + noise, targets - prior_mean(seen)
        prior = np.diag(kernel(new, new))
        mean, variance = conditioned(among, kernel(new, seen), prior, residual)
        assert_allclose(model.predict(new), prior_mean(new) + mean, atol=1e-6)
        assert_allclose(model.explain(new).sum(axis=1), model.predict(new))

        # The intervals add the errors of the mean weights and of Psi.
        found = model.predict(new, return_std=True)
        is_inside = (new["task"] < 12) & (new["time"] <= 15) & (new["time"] >= 3)
        ratio = (found[1] ** 2 - model.noise_variance_ - dense.shared_variance(new)) / variance
        assert_allclose(ratio[is_inside], 1.05, atol=0.05)
        draws = model.sample_y(new, 4000, random_state=0)
        assert_allclose((draws.mean(1) - found[0]) / found[1], 0, atol=0.07)
        assert_allclose(draws.std(1), found[1], rtol=0.06)
        if model is fit:
            exact = multivariate_normal(cov=among).logpdf(residual)
            assert_allclose(fit.lower_bound_ - fit._model.series.extra, exact, atol=1e-4)


def balanced(n_tasks=5, n_times=30):
    rng = np.random.default_rng(0)
    task, time = np.indices((n_tasks, n_times)).reshape(2, -1)
    walks = rng.normal(size=(n_tasks + 1, n_times)).cumsum(1)
    y = 0.3 * walks[task, time] + 0.6 * walks[-1, time] + np.sin(np.pi * time / 3) + 3 * task
    return pd.DataFrame({"task": task, "time": time}), y + 0.3 * rng.normal(size=len(y))


def test_the_shared_series_is_exact_where_the_tasks_are_alike(monkeypatch):
    """Then the average series holds all that they say of it."""
    monkeypatch.setattr("latentmtl._series.pooling.Pooling.covariance", 1e-9 * np.eye(11))
    monkeypatch.setattr("latentmtl._series.pooling.Pooling.centred_on", lambda self, _: self)
    monkeypatch.setattr("latentmtl._series.starting._SETTLED", 0.0)
    X, y = balanced()
    effects = [Drift("time"), Season("time", 6)]
    fit = LatentMTL(0, task_column="task", effects=effects).fit(X, y)
    dense, new = Dense(fit), X[X["time"] < 8].assign(time=lambda rows: 4.5 * rows["time"] + 3)
    fit._model.series.volatility[:] = 1.0

    def kernel(a, b):
        own = dense.unit**2 * (dense.own(a, b) + dense.shared(a, b))
        return own + same(a, b, "task") * fit.task_covariance_.item() + 1e5

    among = kernel(X, X) + fit.noise_variance_ * np.eye(len(X))
    mean, variance = conditioned(among, kernel(new, X), np.diag(kernel(new, new)), y)
    found, std = fit.predict(new, return_std=True)
    assert_allclose((found - mean) / std, 0, atol=0.02)
    tails = np.where(new["time"] > 29, 1.16, 1.0)  # The mean of the scales ahead.
    assert_allclose(std**2, tails * (variance + fit.noise_variance_), rtol=0.03)


def test_the_gradient_in_the_log_variances_is_that_of_the_likelihood():
    X, y = panel(n_tasks=9, n_rows=14)
    effects, weights = [Drift("time", slopes=["x"]), Season("time", 7)], 1 + np.arange(126) % 2
    fit = LatentMTL(0, task_column="task", effects=effects).fit(
        X[["task", "x", "time"]], y, weights
    )
    series = fit._model.series.series
    common = np.zeros((len(series.panel.times), 2))

    def value(change):
        moved = series.moved(log_variances=series.log_variances + change)
        repeats = series.panel.by_task(series.panel.frequency - 1)
        return smooth(moved, common, None).log_likelihood - 0.5 * repeats * change[-1]

    steps = 1e-5 * np.eye(series.log_variances.shape[1])
    slopes = np.transpose([(value(each) - value(-each)) / 2e-5 for each in steps])
    assert_allclose(smooth(series, common, None).slopes.gradient, slopes, atol=1e-5)


def test_a_trend_is_damped_and_the_level_is_smooth_under_it():
    """Over short times the level moves by its slope, whose variance is the component's."""
    rows = EffectRows(None, np.arange(100.0), np.zeros((100, 0)))
    process = Drift("t").prepared(rows)._dynamics().own
    for mixing in process.mixing.T[np.array(process.names) == "trend"]:
        lags = np.array([1e-3, 50.0])
        change = -2 * np.expm1(-np.outer(lags, process.rates)) @ mixing
        assert change[0] / lags[0] ** 2 == pytest.approx(1, rel=1e-3)
        assert 0 < change[1] < lags[1] ** 2
