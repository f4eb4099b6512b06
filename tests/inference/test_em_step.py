"""The plain EM step, without the guard that discards a step when the objective falls."""

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from latentmtl import BottleneckMTL, LatentMTL
from latentmtl._selection.search import Search
from latentmtl.likelihoods import LogisticLikelihood, PoissonLikelihood
from latentmtl.priors import MultinomialPrior
from tests import oracles
from tests.grids import pairwise
from tests.inference.test_bounds import FORMS, LIKELIHOODS, PRIORS

LIKELIHOODS = LIKELIHOODS | {"negative_binomial": "negative_binomial"}
cases = pytest.mark.parametrize(
    ("prior", "likelihood", "form"), pairwise(PRIORS, LIKELIHOODS, FORMS)
)


def simulate(likelihood):
    rng = np.random.default_rng(1)
    task = np.repeat(np.arange(30), 12)
    X = rng.normal(size=(len(task), 3))
    weights = np.outer(np.sign(np.sin(np.arange(30) / 3)), [1, 0.6, -0.6, 0])
    weights += 0.3 * rng.normal(size=(30, 4))
    eta = (oracles.with_ones(X) * weights[task]).sum(1)
    if likelihood in ("logistic", "jaakkola_jordan"):
        return X, 2 * eta + rng.logistic(size=len(eta)) > 0, task
    if likelihood == "poisson":
        return X, rng.poisson(np.exp(0.6 * eta)), task
    if likelihood == "negative_binomial":
        return X, rng.poisson(np.exp(1 + 0.6 * eta) * rng.gamma(3, 1 / 3, len(eta))), task
    return X, eta + rng.normal(size=len(eta)), task


def search_of(monkeypatch, prior, likelihood, form):
    """Fit a model, and return its search and the run that won."""
    found, finish = [], Search.finish
    monkeypatch.setattr(
        Search, "finish", lambda self, run: found.extend([self, finish(self, run)]) or run
    )
    X, y, task = simulate(likelihood)
    LatentMTL(
        2 if prior in ("multinomial", "own_covariances") else 1,
        prior=PRIORS[prior],
        likelihood=LIKELIHOODS[likelihood],
        covariance_type=form,
        shared_features=[2],
        tol=1e-10,
        n_init=1,
        random_state=0,
    ).fit(X, y, task=task)
    return found[-2:]


def with_best_approximation(problem, state):
    """Refit a quadratic that stands in for the likelihood. Only then is an M-step sure to gain."""
    n_learned = getattr(problem.term, "n_learned", None)
    last = problem.e_step(state)
    for _ in range(0 if n_learned is None else 25):
        refitted = problem.frozen(problem.term).m_step(last).likelihood
        refitted[:n_learned] = state.likelihood[:n_learned]
        halfway = 0.3 * last.state.likelihood + 0.7 * refitted
        before, last = last, problem.e_step(state._replace(likelihood=halfway))
        if abs(last.objective - before.objective) < 1e-7:
            break
    return last


@cases
def test_plain_steps_rise_and_end_where_the_objective_is_flat(prior, likelihood, form, monkeypatch):
    search, run = search_of(monkeypatch, prior, likelihood, form)
    problem, best = run.problem, run.best.state
    n_components = best.loadings.shape[1] - 1

    # From the start, and from beside the optimum, where a wrong step leads away from it.
    for state in (search._start(n_components, 0), best._replace(loadings=1.02 * best.loadings)):
        last = with_best_approximation(problem, state)
        first = last.objective
        for _ in range(3):
            after = problem.e_step(problem.m_step(last))
            assert after.objective >= last.objective - 1e-6
            last = with_best_approximation(problem, after.state)
        assert last.objective > first

    rng, n_scalars = (
        np.random.default_rng(0),
        len(problem.term.likelihood_at(best.likelihood).parameters_),
    )
    is_scalar = np.arange(len(best.likelihood)) < (n_scalars or likelihood == "gaussian")
    directions = {
        "loadings": rng.normal(size=best.loadings.shape)
        * problem.loadings_prior.free(best.loadings.shape),
        "roots": np.array(
            [problem.form.root(rng.random(problem.varying.sum())) for _ in best.roots]
        ),
        "likelihood": 1.0 * is_scalar,
    }
    if prior in ("multinomial", "own_covariances", "markov"):
        directions["prior"] = rng.normal(size=best.prior.shape)
    for name, direction in directions.items():
        below, above = (
            problem.e_step(best._replace(**{name: getattr(best, name) + step * direction}))
            for step in (-1e-5, 1e-5)
        )
        assert abs(above.objective - below.objective) / 2e-5 < 0.02, name


class WrongSlope(PoissonLikelihood):
    def expectation(self, y, mean, variance):
        value, slope, curvature = super().expectation(y, mean, variance)
        return value, slope + 0.5, curvature


class WrongUpdate(MultinomialPrior):
    def update(self, posterior, state, tasks, transform):
        return state + np.arange(len(state))[:, None]


class WrongDensity(LogisticLikelihood):
    def log_density(self, y, predictor):
        value, slope, curvature = super().log_density(y, predictor)
        return value, -slope, curvature


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        (LatentMTL(0, likelihood=WrongSlope()), "poisson"),
        (LatentMTL(2, prior=WrongUpdate(), random_state=0), "gaussian"),
        (LatentMTL(0, likelihood=WrongDensity(), inference="point"), "logistic"),
        (BottleneckMTL(1, likelihood=WrongSlope(), n_init=1, random_state=0), "poisson"),
    ],
)
def test_a_run_that_stalls_is_not_converged(model, kind):
    X, y, task = simulate(kind)
    with pytest.warns(ConvergenceWarning, match="not at a stationary point"):
        model.fit(X, y, task=task)
    assert not model.converged_
    assert "NOT converged" in str(model.summary())
