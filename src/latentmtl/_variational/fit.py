"""A variational fit from start to finish."""

from collections.abc import Callable

import numpy as np

from latentmtl._evidence.covariance import FORMS
from latentmtl._evidence.interface import Table
from latentmtl._evidence.scaling import Scaling, reciprocal
from latentmtl._model.query import TaskSubset
from latentmtl._model.source import Source
from latentmtl._model.specification import Specification
from latentmtl._numerics import compiled
from latentmtl._typing import Array
from latentmtl._variational.ascent import Ascent
from latentmtl._variational.cost import Plan
from latentmtl._variational.em import EStep, LearningProblem
from latentmtl._variational.loadings import LoadingsPrior
from latentmtl._variational.model import VariationalModel
from latentmtl._variational.population import FitRecord, Population
from latentmtl._variational.search import Search
from latentmtl._variational.task_states import TaskStates
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._standardised import StandardisedLikelihood
from latentmtl.priors._base import Tasks

_WEIGHT_VARIANCE = 2.5**2
"""Prior variance of a standardised weight, unless y is standardised too, when it is one."""
_SHARING_FEATURES = 5
"""More features than this share the prior variance of this many."""
_INTERCEPT_VARIANCE = 10.0**2


def fit_variational(
    source: Source,
    specification: Specification,
    plan: Plan,
    subset: TaskSubset,
    rng: np.random.Generator,
    report: Callable[[float], None],
) -> VariationalModel:
    """Standardise, search for the best run, and keep what prediction needs."""
    scaling = standardise(source, specification, keep_scale=plan.covariance_type == "spherical")
    table = source.table(scaling, plan.in_row_space)
    by_rows = 0.0 if specification.likelihood._has_exact_evidence else 200 * source.counts.sum()
    compiled.prepare(0.0 if plan.in_row_space else plan.work + by_rows)
    problem = build_problem(table, specification, plan, subset)
    run = Search(problem, specification, float(table.counts.sum()), rng, report).run()
    return build_model(run, problem, table, specification, plan)


def standardise(source: Source, specification: Specification, keep_scale: bool) -> Scaling:
    """Choose the units inside. ``keep_scale`` gives all columns one factor."""
    features, response = source.moments(specification.likelihood)
    origin, spread = features.standardise(centre=specification.fit_intercept)
    if keep_scale and spread.any():
        spread = np.where(spread > 0, np.sqrt(np.mean(spread[spread > 0] ** 2)), 0.0)
    (y_origin,), (y_scale,) = response.standardise(
        centre=specification.fit_intercept and specification.fit_mean
    )
    if not specification.likelihood.identity_link:
        y_scale = 1.0
    y_scale = float(y_scale) or abs(float(y_origin)) or 1.0
    return Scaling(
        origin, reciprocal(spread), specification.fit_intercept, float(y_origin), y_scale
    )


def build_problem(
    table: Table,
    specification: Specification,
    plan: Plan,
    subset: TaskSubset,
) -> LearningProblem:
    """Put the parts of the model together. Constant features need no data to fit them."""
    strength, first = specification.regularization, int(specification.fit_intercept)
    varying = np.concatenate([np.ones(first, bool), specification.varying])
    weight_variance = 1.0 if specification.likelihood.identity_link else _WEIGHT_VARIANCE
    ridge = np.full(
        len(varying), strength * max(1.0, len(varying) / _SHARING_FEATURES) / weight_variance
    )
    ridge[:first] = strength / _WEIGHT_VARIANCE
    # Over thousands of variances that move as one, the sharing would add up and crush Psi.
    on_psi = np.minimum(ridge, strength / weight_variance) if plan.is_wide else ridge
    form = FORMS[plan.covariance_type](varying, bool(first), strength, on_psi[varying])

    conjugate = varying & bool(strength and plan.covariance_type != "full")
    conjugate[:first] = False
    n_slopes = (conjugate[first:] & (table.scaling.factor != 0)).sum()
    scarcity = 3 * n_slopes / np.array([table.counts.sum(), len(table.counts)])
    by_rows, by_tasks = strength * np.minimum(scarcity, 1.0) ** 2
    ridge[:first] = strength / _INTERCEPT_VARIANCE
    tasks = Tasks.of(subset.task_features, subset.position, strength)
    loadings_prior = LoadingsPrior(
        varying=varying,
        fit_mean=specification.fit_mean,
        n_known=specification.prior.mean_design(tasks).shape[1],
        ridge=ridge,
        conjugate=conjugate,
        conjugate_strengths=(by_rows, by_tasks),
        l1=specification.components_l1,
    )
    term = specification.likelihood._term(table, strength)
    return LearningProblem(term, specification.prior, tasks, varying, form, loadings_prior)


def build_model(
    run: Ascent,
    problem: LearningProblem,
    table: Table,
    specification: Specification,
    plan: Plan,
) -> VariationalModel:
    """Freeze a finished run."""
    last, scaling = _oriented(run, problem), table.scaling
    state = last.state
    likelihood = problem.term.likelihood_at(state.likelihood)
    bound = last.marginals.loadings_bound(state.loadings, last.regressors)
    population = Population(
        prior=problem.prior,
        likelihood=likelihood,
        scaling=scaling,
        varying=problem.varying,
        loadings=state.loadings.copy(),
        roots=state.roots.copy(),
        prior_state=np.array(problem.prior.freeze(last.latent, state.prior)),
        uncertainty=problem.loadings_prior.uncertainty(state.loadings, state.roots, bound),
        regularization=specification.regularization,
        fit_mean=specification.fit_mean,
        covariance_type=plan.covariance_type,
        is_wide=plan.is_wide,
        in_row_space=plan.in_row_space,
    )
    units = table.counts.sum() * np.log(scaling.y_scale)
    record = FitRecord(
        bound=float(last.bound - units),
        objectives=np.array(run.objectives) - units,
        converged=run.converged,
        diagnostics=_diagnostics(likelihood, table, last),
        n_tasks=len(problem.tasks),
    )
    return VariationalModel(population, TaskStates.of(population, problem, last), record)


def _diagnostics(likelihood: Likelihood, table: Table, last: EStep) -> Array:
    """Return what ``Likelihood.describe_fit`` takes."""
    n_rows = table.counts.sum()
    if not likelihood._defines("diagnostic_statistics"):
        return np.array([n_rows])
    function = StandardisedLikelihood(likelihood, table.scaling.y_scale).diagnostics
    posteriors = last.posteriors()
    passes = zip(table.evidence_for_each(function, posteriors), posteriors, strict=True)
    totals = sum(sums.statistics @ own.regressors.responsibility for sums, own in passes)
    return np.append(totals / n_rows, n_rows)


def _oriented(run: Ascent, problem: LearningProblem) -> EStep:
    """Make the components readable, where that costs nothing in the objective."""
    last = run.best
    first = problem.loadings_prior.n_known
    mixing = last.state.loadings[:, first:]
    if not mixing.size:
        return last
    if problem.loadings_prior.l1:  # Extrapolation blurs the zeros that a plain step leaves.
        plain = problem.e_step(problem.m_step(last))
        return plain if plain.objective >= last.objective - 1e-6 * abs(last.objective) else last
    if not problem.prior.rotation_invariant:
        return last
    rotation = np.linalg.eigh(mixing.T @ mixing)[1][:, ::-1]
    turned = mixing @ rotation
    rotation = rotation * np.where(turned.max(0) < -turned.min(0), -1.0, 1.0)
    loadings = np.hstack([last.state.loadings[:, :first], mixing @ rotation])
    return problem.e_step(last.state._replace(loadings=loadings))
