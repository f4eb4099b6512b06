"""Likelihoods as users write them, on public names."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from latentmtl import BottleneckMTL, LatentMTL
from latentmtl.likelihoods import Likelihood, NegativeBinomialLikelihood, PoissonLikelihood
from latentmtl.model_selection import check_prior, compare_baselines, make_transfer_scorer

RNG = np.random.default_rng(0)
TASK = np.repeat(np.arange(40), 12)
X = pd.DataFrame({"task": TASK, "x": RNG.normal(size=480)})
ETA = RNG.normal(0, 0.5, 40)[TASK] + RNG.normal(0.5, 0.3, 40)[TASK] * X.x.to_numpy()


class Probit(Likelihood):
    is_classifier = True

    def log_probability(self, y, predictor):
        return special.log_ndtr((2 * y - 1) * predictor)

    def working_response(self, y, offset):
        return 2 * y - 1 - (0 if offset is None else offset)

    def predictive_moments(self, predictor):
        chance = predictor.average(special.ndtr(predictor.mean / np.sqrt(1 + predictor.variance)))
        return chance, chance * (1 - chance)


class ExpectedCounts(Likelihood):
    """Gives the expected log-likelihood, from which the log-likelihood itself follows."""

    non_negative = log_link = True

    def expectation(self, y, mean, variance):
        rate = np.exp(mean + variance / 2)
        return y * mean - rate - special.gammaln(y + 1), y - rate, rate

    def working_response(self, y, offset):
        return np.log(y + 0.5) - (0 if offset is None else offset)

    def predictive_moments(self, predictor):
        mean = predictor.average(np.exp(predictor.mean + predictor.variance / 2))
        return mean, mean

    def score(self, y, predicted, weight):
        return 0.5


class Normal(Likelihood):
    """A learned scale, a known factor on it for each row, and a flag that only fitting reads."""

    identity_link = True

    def __init__(self, size_column="size", flag_column="flag"):
        self.size_column = size_column
        self.flag_column = flag_column

    def column_names(self, has_targets):
        flag = {"flag_column": self.flag_column} if has_targets else {}
        return flag | {"size_column": self.size_column}

    def check_targets(self, y):
        if (self.columns_["flag_column"] > 1).any():
            raise ValueError("A flag is above one.")

    def initial_parameters(self, spread):
        return np.log([spread])

    @property
    def scale(self):
        return np.exp(self.parameters_[0]) * self.columns_["size_column"]

    def log_probability(self, y, predictor):
        return -0.5 * ((y - predictor) / self.scale) ** 2 - np.log(self.scale * np.sqrt(2 * np.pi))

    def expectation(self, y, mean, variance):
        value = self.log_probability(y, mean) - 0.5 * variance / self.scale**2
        return value, (y - mean) / self.scale**2, np.ones(value.shape) / self.scale**2

    def working_response(self, y, offset):
        return y if offset is None else y - offset

    def predictive_moments(self, predictor):
        mean, variance = predictor.moments()
        return mean, variance + self.scale**2

    def cdf(self, y, predictor):
        return special.ndtr((y - predictor) / self.scale)

    def sample(self, predictor, rng):
        return rng.normal(predictor, self.scale)

    def describe_fit(self, diagnostics):
        return {"scale_": float(np.exp(self.parameters_[0]))}, None


def test_a_classifier_of_ones_own_predicts():
    y = np.where(ETA + np.random.default_rng(1).normal(size=480) > 0, "yes", "no")
    model = LatentMTL(0, likelihood=Probit(), task_column="task").fit(X, y)
    logistic = LatentMTL(0, likelihood="logistic", task_column="task").fit(X, y)
    assert_allclose(model.predict_proba(X), logistic.predict_proba(X), atol=0.04)
    assert_array_equal(model.predict(X) == "yes", model.decision_function(X) > 0)
    assert model.score(X, y) == np.mean(model.predict(X) == y)


def test_an_expectation_alone_defines_a_likelihood(monkeypatch):
    monkeypatch.setattr(Likelihood, "_is_refined", False)  # That does not use the expectation.
    y = np.random.default_rng(1).poisson(np.exp(ETA))
    own, ours = (
        LatentMTL(1, likelihood=each, task_column="task", regularization=0, tol=1e-12).fit(X, y)
        for each in (ExpectedCounts(), PoissonLikelihood())
    )
    assert_allclose(own.adapt(X, y).predict(X), ours.adapt(X, y).predict(X), rtol=1e-6)
    assert own.score(X, y) == 0.5


def test_the_defaults_equal_the_formulas():
    class Plain(Likelihood):
        def log_probability(self, y, predictor):
            shape = np.exp(self.parameters_[0])
            return stats.nbinom.logpmf(y, shape, shape / (shape + np.exp(predictor)))

        working_response = predictive_moments = None

    rows = np.array([0.0, 3, 40]), np.array([-1.0, 1, 3]), np.array([0.0, 0.3, 1.0])
    plain, exact = (
        c().with_parameters(np.array([0.7])) for c in (Plain, NegativeBinomialLikelihood)
    )
    assert_allclose(plain.expectation(*rows), exact.expectation(*rows), rtol=2e-3)
    assert_allclose(plain.log_density(*rows[:2]), exact.log_density(*rows[:2]), rtol=1e-4)
    assert_allclose(plain.parameter_statistics(*rows), exact.parameter_statistics(*rows), atol=5e-3)


def test_a_likelihood_with_no_density_is_refused():
    class Empty(Likelihood):
        working_response, predictive_moments = ExpectedCounts.working_response, None

    with pytest.raises(TypeError, match="must define log_probability"):
        LatentMTL(likelihood=Empty(), task_column="task").fit(X, np.exp(ETA))


@pytest.fixture(scope="module")
def sized():
    rng = np.random.default_rng(2)
    frame = X.assign(flag=0.0, size=rng.choice([1.0, 4.0], 480))[["flag", "task", "size", "x"]]
    y = 5000 + 1000 * (ETA + 0.2 * frame["size"] * rng.normal(size=480))
    return frame, y, LatentMTL(0, likelihood=Normal(), task_column="task").fit(frame, y)


def test_parameters_and_columns_give_the_gaussian_fit_in_the_users_units(sized):
    frame, y, _ = sized
    settings = {"regularization": 0, "task_column": "task", "tol": 1e-9}
    own = LatentMTL(0, likelihood=Normal(), **settings).fit(frame.assign(size=1.0), y)
    gaussian = LatentMTL(0, **settings).fit(X, y)
    assert own.lower_bound_ == pytest.approx(gaussian.lower_bound_, abs=1e-5)
    assert own.likelihood_.scale_**2 == pytest.approx(gaussian.noise_variance_, rel=1e-4)
    assert_allclose(
        own.predict_interval(frame.assign(size=1.0)), gaussian.predict_interval(X), 1e-4
    )


def test_columns_reach_intervals_adapt_saving_and_the_tools(sized):
    frame, y, model = sized
    assert model.coef_names_.tolist() == ["x"]
    assert model.likelihood_.scale_ == pytest.approx(200, rel=0.1)
    assert "scale" in str(model.summary())
    intervals = pickle.loads(pickle.dumps(model)).predict_interval(frame.drop(columns="flag"))
    assert_array_equal(intervals, model.predict_interval(frame))
    widths = np.ptp(intervals, axis=1)
    assert widths[frame["size"] == 4].min() > 2 * np.median(widths[frame["size"] == 1])
    again = model.adapt(frame.assign(task=TASK + 40), y).coef_[40:]
    assert_allclose(again, model.coef_, atol=1e-5 * y.std())
    assert check_prior(model, frame, y, n_simulations=49, random_state=0).pvalue > 0.01
    assert make_transfer_scorer(6)(model, frame, y) > -y.var()
    scores = compare_baselines(model, frame, y, random_state=0).scores
    assert scores["model"] > scores["pooled"]


def test_columns_serve_dask_a_2d_y_wide_data_and_the_network(sized):
    frame, y, model = sized
    lazy = pytest.importorskip("dask.dataframe").from_pandas(frame.assign(y=y), npartitions=2)
    on_dask = LatentMTL(0, likelihood=Normal(), task_column="task").fit(lazy[list(frame)], lazy.y)
    assert_allclose(on_dask.coef_, model.coef_, rtol=1e-6)

    rng = np.random.default_rng(3)
    for width in (2, 140):
        rows = np.column_stack([np.zeros(20), rng.choice([1, 4], 20), rng.normal(size=(20, width))])
        Y = rows[:, 2:3] + rows[:, 1:2] * rng.normal(size=(20, 3))
        by_column, long = (LatentMTL(0, likelihood=Normal(1, 0), tol=1e-9) for _ in range(2))
        long.fit(np.tile(rows, (3, 1)), Y.T.ravel(), task=np.repeat(np.arange(3), 20))
        expected = long.predict_interval(rows, task=2)
        assert_allclose(by_column.fit(rows, Y).predict_interval(rows)[:, 2], expected, atol=1e-3)

    network = BottleneckMTL(1, likelihood=Normal(), task_column="task", n_init=1, random_state=0)
    assert network.fit(frame, y).likelihood_.scale_ == pytest.approx(200, rel=0.15)


def test_a_missing_or_wrong_column_is_named(sized):
    frame, y, model = sized
    with pytest.raises(ValueError, match="lacks the likelihood's size_column 'size'"):
        model.predict(frame.drop(columns="size"))
    with pytest.raises(ValueError, match="lacks the likelihood's flag_column"):
        model.adapt(frame.drop(columns="flag"), y)
    with pytest.raises(ValueError, match="flag is above one"):
        model.adapt(frame.assign(flag=2), y)
    with pytest.raises(ValueError, match="size_column holds 'area'"):
        LatentMTL(likelihood=Normal("area"), task_column="task").fit(frame, y)


def test_a_score_of_ones_own_is_used_on_dask():
    y = np.random.default_rng(1).poisson(np.exp(ETA))
    lazy = pytest.importorskip("dask.dataframe").from_pandas(X.assign(y=y), npartitions=2)
    model = LatentMTL(0, likelihood=ExpectedCounts(), task_column="task").fit(X, y)
    assert model.score(lazy[list(X)], lazy.y) == 0.5
