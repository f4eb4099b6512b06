import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from latentmtl import LatentMTL
from latentmtl.likelihoods import NegativeBinomialLikelihood, Predictor


def simulate(shape):
    rng = np.random.default_rng(0)
    task, X = np.repeat(np.arange(60), 25), rng.normal(size=(1500, 2))
    side = np.where(task < 30, -1.0, 1.0)
    rate = np.exp(1.5 + 0.5 * side * X[:, 0] + rng.normal(0, 0.3, 60)[task])
    return X, rng.poisson(rate * rng.gamma(shape, 1 / shape, 1500)), task


@pytest.mark.parametrize(
    "prior", ["normal", "laplace", "multinomial", "dirichlet_process", "markov"]
)
def test_every_prior_learns_the_shape(prior):
    X, y, task = simulate(1.5)
    size = 2 if prior == "multinomial" else 1
    model = LatentMTL(size, prior=prior, likelihood="negative_binomial", n_init=1, random_state=0)
    assert model.fit(X, y, task=task).likelihood_.shape_ == pytest.approx(1.5, rel=0.12)
    # A task's own rows give each slope a squared error of about (1 / 1.5 + 1 / 5) / 25.
    assert np.mean((model.coef_ - np.outer(np.repeat([-1, 1], 30), [0.5, 0])) ** 2) < 0.035
    assert model.adapt(X, y, task=task + 60).likelihood_.shape_ == model.likelihood_.shape_


@pytest.mark.parametrize("size", [1e7, 1e10, 1e13])
def test_the_shape_of_huge_counts_is_that_of_their_rates(size):
    rng, task = np.random.default_rng(0), np.arange(400) % 20
    X = rng.normal(size=(400, 1))
    rate = np.exp(0.3 * X[:, 0] + rng.normal(0, 0.4, 20)[task]) * rng.gamma(5, 0.2, 400)
    modest, huge = (
        LatentMTL(0, likelihood="negative_binomial").fit(X, rng.poisson(each * rate), task=task)
        for each in (1e5, size)
    )
    assert huge.likelihood_.shape_ == pytest.approx(modest.likelihood_.shape_, rel=0.01)
    assert_allclose(huge.coef_, modest.coef_, atol=0.005)


def test_poisson_counts_give_the_poisson_fit():
    X, y, task = simulate(1e9)
    fits = [
        LatentMTL(0, likelihood=each).fit(X, y, task=task)
        for each in ("negative_binomial", "poisson")
    ]
    assert fits[0].likelihood_.shape_ > 50
    assert_allclose(fits[0].coef_, fits[1].coef_, atol=0.02)


@pytest.mark.parametrize("shape", [0.3, 5.0, 2000.0])
def test_moments_and_quantiles_equal_a_fine_sum(shape):
    likelihood = NegativeBinomialLikelihood().with_parameters(np.log([shape]))
    mean, variance = np.array([-2.0, 1.0, 4.0]), np.array([1.0, 0.01, 0.5])
    predictor = Predictor(np.ones((1, 3)), mean[None], variance[None], np.zeros((2, 3)))
    z = np.linspace(-9, 9, 3001)[:, None]
    shares, rate = stats.norm.pdf(z) / stats.norm.pdf(z).sum(), np.exp(mean + np.sqrt(variance) * z)
    counts = stats.nbinom(shape, shape / (shape + rate))
    first = (shares * rate).sum(0)
    second = (shares * (counts.var() + rate**2)).sum(0) - first**2
    assert_allclose(likelihood.predictive_moments(predictor), [first, second], rtol=1e-6)
    for level in (0.05, 0.5, 0.99):
        found = likelihood.quantile(predictor, level)
        below, at = ((shares * counts.cdf(found - step)).sum(0) for step in (1, 0))
        assert_array_equal((below < level) & (level <= at), True)


def test_the_prior_keeps_the_excess_variance_of_a_few_counts_off_zero():
    rng, task = np.random.default_rng(0), np.arange(40) % 10
    X, y = rng.normal(size=(40, 1)), rng.binomial(8, 0.5, 40)  # They vary less than Poisson counts.
    likelihood = LatentMTL(0, likelihood="negative_binomial").fit(X, y, task=task).likelihood_
    assert 10 < likelihood.shape_ < 100
