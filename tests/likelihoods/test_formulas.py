"""Each likelihood's formulas, against SciPy's distributions and fine sums."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

from latentmtl._numerics.solvers import bounded_newton_step
from latentmtl.likelihoods import GammaLikelihood, Predictor, StudentTLikelihood, on_counts
from tests.likelihoods import kinds

pytestmark = pytest.mark.usefixtures("without_quadrature")

APPROXIMATED = [kind for kind in kinds.LIKELIHOODS if kind != "precision"]
Z = np.linspace(-8, 8, 801)[:, None]
SHARES = stats.norm.pdf(Z[:, 0]) / stats.norm.pdf(Z).sum()


@cache
def case(kind):
    """Return a fitted likelihood that is bound to some rows, their targets, and their column."""
    data = kinds.simulate(kind)
    fitted = kinds.model(kind).fit(data.X, data.y).likelihood_
    own = data.X["own"].to_numpy(float)[:60] if "own" in data.X else None
    bound = fitted.with_columns(dict.fromkeys(fitted.column_names(True), own))
    return bound, data.y[:60].astype(float), own


MEAN, VARIANCE = np.sin(np.arange(60.0)) * 2, np.tile([1e-3, 0.02, 0.1, 0.3, 1.0], 12)


@pytest.mark.parametrize("kind", APPROXIMATED)
def test_the_log_density_is_exact(kind):
    likelihood, y, own = case(kind)
    below, at, above = (
        kinds.oracle(kind, likelihood, y, MEAN + h, own)[0] for h in (-1e-3, 0, 1e-3)
    )
    expected = at, (above - below) / 2e-3, (2 * at - above - below) / 1e-6
    assert_allclose(likelihood.log_probability(y, MEAN), at, atol=1e-10)
    assert_allclose(likelihood.log_density(y, MEAN), expected, atol=1e-4, rtol=1e-4)
    assert_allclose(likelihood.cdf(y, MEAN), kinds.oracle(kind, likelihood, y, MEAN, own)[1])


@pytest.mark.parametrize("kind", APPROXIMATED)
def test_the_expectation_and_its_slopes(kind):
    likelihood, y, own = case(kind)
    value, slope, curvature = likelihood.expectation(y, MEAN, VARIANCE)
    if kind != "student_t":
        exact = SHARES @ kinds.oracle(kind, likelihood, y, MEAN + Z * np.sqrt(VARIANCE), own)[0]
        assert_allclose(value, exact, atol=1e-4)

    def change(in_mean, in_variance):
        ends = (
            likelihood.expectation(y, MEAN + s * in_mean, VARIANCE + s * in_variance)
            for s in (1, -1)
        )
        return np.subtract(*(end[0] for end in ends)) / 2e-6

    assert_allclose(slope, change(1e-6, 0), atol=1e-6)
    assert_allclose(curvature, -2 * change(0, 1e-6), atol=1e-6)
    assert (curvature > 0).all()


@pytest.mark.parametrize("df", [3.0, 5.0, 30.0])
@pytest.mark.parametrize("variance", [0.01, 0.2, 0.6])
def test_the_student_t_expectation_is_right_on_average(df, variance):
    likelihood = StudentTLikelihood(df).with_parameters(np.zeros(1))
    y = stats.t.ppf((np.arange(400) + 0.5) / 400, df) * np.sqrt(1 - variance)
    exact = (SHARES @ stats.t.logpdf(y - Z * np.sqrt(variance), df)).mean()
    found = likelihood.expectation(y, np.zeros(400), np.full(400, variance))[0].mean()
    cost_of_uncertainty = stats.t.logpdf(y, df).mean() - exact
    assert abs(found - exact) < 0.05 * cost_of_uncertainty


@pytest.mark.parametrize("kind", [kind for kind in APPROXIMATED if kind != "binomial"])
def test_updates_reach_the_best_parameters(kind):
    likelihood, y, _ = case(kind)
    mean, variance = likelihood.working_response(y, None) + 0.3 * MEAN, 0.1 * VARIANCE
    if kind == "ordinal":  # It counts on the classes' shares in the training rows.
        y = kinds.simulate(kind).y.astype(float)
        mean, variance = np.tile(MEAN, 4), np.tile(VARIANCE, 4)
    elif kind == "student_t":
        mean = y + stats.t.ppf((np.arange(60) + 0.5) / 60, 4)
    elif kind == "negative_binomial":
        mean = mean + 0.5 * MEAN

    def loss(point):
        moved = likelihood.with_parameters(point)
        return moved.parameter_penalty() - moved.expectation(y, mean, variance)[0].sum()

    best = optimize.minimize(loss, likelihood.parameters_)
    for _ in range(30):
        statistics = likelihood.parameter_statistics(y, mean, variance)
        sums = np.array([np.broadcast_to(each, y.shape).sum() for each in statistics])
        likelihood = likelihood.with_parameters(likelihood.update_parameters(sums))
    assert_allclose(likelihood.parameters_, best.x, atol=1e-4)


@pytest.mark.parametrize("kind", APPROXIMATED)
def test_quantiles_and_moments_under_a_mixture(kind):
    likelihood, _, own = case(kind)
    weights, mean = np.repeat([[0.3], [0.7]], 60, 1), np.stack([MEAN, 0.5 * MEAN + 1])
    variance = np.stack([VARIANCE, 0.5 * VARIANCE[::-1]])
    predictor = Predictor(weights, mean, variance, np.zeros((2, 60)))
    points = mean + Z[::4, None] * np.sqrt(variance)

    def cdf(y):
        by_node = kinds.oracle(kind, likelihood, y, points, own)[1]
        return predictor.average(np.tensordot(4 * SHARES[::4], by_node, 1))

    for level in (0.03, 0.5, 0.9):
        found = likelihood.quantile(predictor, level)
        if likelihood.is_discrete:
            assert ((cdf(found - 1) < level) & (level <= cdf(found))).all()
        else:
            assert_allclose(cdf(found), level, atol=1e-5)

    rng = np.random.default_rng(0)
    draws = rng.normal(mean, np.sqrt(variance), (4000, 2, 60))
    sampler = likelihood.with_columns({"censoring_column": 0}) if kind == "censored" else likelihood
    y = sampler.sample(np.where(rng.random((4000, 60)) < 0.3, draws[:, 0], draws[:, 1]), rng)
    first, second = likelihood.predictive_moments(predictor)
    z = (y - first)[:, second > 0] / np.sqrt(second[second > 0])
    assert np.abs(z.mean(0)).max() < 4 / np.sqrt(4000)
    assert np.mean(z**2) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("level", [1e-4, 0.5, 0.999])
def test_quantiles_of_extreme_noise(level):
    known = Predictor.known(np.array([-40.0, 0.0, 40.0]))
    for shape in (0.05, 1e6):
        found = GammaLikelihood().with_parameters(np.log([shape])).quantile(known, level)
        assert_allclose(found, stats.gamma.ppf(level, shape) / shape * np.exp(known.mean[0]), 1e-7)
    cauchy = StudentTLikelihood(1).with_parameters(np.zeros(1))
    assert_allclose(
        cauchy.quantile(known, level), stats.cauchy.ppf(level, known.mean[0]), atol=1e-5
    )
    assert np.isinf(cauchy.predictive_moments(known)[1]).all()


def test_a_table_of_counts_changes_nothing():
    counts = np.r_[np.arange(96.0) % 7, 2.5, 1e15, 13, 0].reshape(4, 25)
    assert_array_equal(on_counts(special.gammaln, counts), special.gammaln(counts))
    assert_array_equal(on_counts(lambda n: np.stack([n, -n]), counts), [counts, -counts])


def test_a_newton_step_still_gains_when_a_limit_cuts_it_short():
    gradient, curvature = np.array([-0.1, -0.2]), np.array([[1.0, 0.9], [0.9, 1.0]])
    step = bounded_newton_step(np.zeros(2), gradient, curvature, np.array([-9, -1e-6]), np.inf)
    assert_allclose(step, [-0.1, -1e-6])
