"""From a finished run to a fitted model."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from latentmtl._typing import Array
from latentmtl._variational.ascent import Ascent
from latentmtl._variational.details import FitDetails
from latentmtl._variational.em import EStep, LearningProblem
from latentmtl._variational.joint_model import JointModel
from latentmtl._variational.model import VariationalModel
from latentmtl._variational.new_tasks import dormant_periods, new_task_correction
from latentmtl._variational.population import FitRecord, Population
from latentmtl._variational.quadrature import can_integrate, refine_by_quadrature
from latentmtl._variational.row_sums import mean_diagnostics
from latentmtl._variational.setup import Setup
from latentmtl._variational.task_states import TaskStates
from latentmtl._variational.thresholds import covariance_with_thresholds

Correction: TypeAlias = Callable[[Setup, Any, EStep], EStep]
"""Takes a run's problem and last E-step to an E-step that the exact likelihood prefers."""


def build_model(
    run: Ascent,
    setup: Setup,
    found_dispersion: float = 1.0,
    refines: bool = False,
    correct: Correction | None = None,
) -> VariationalModel:
    """Freeze a finished run. ``refines`` corrects it by the exact likelihood, if possible."""
    specification, plan, table = setup.specification, setup.plan, setup.table
    has_components = run.state.loadings.shape[1] > setup.problem.known.shape[1]
    # A run with no components is made under a plain prior, in place of the one that was asked for.
    problem: Any = run.problem
    if not has_components:
        problem = replace(problem, prior=setup.problem.prior, tasks=setup.problem.tasks)
    last, mean_covariance = _oriented(run, problem), None
    if correct is not None:
        last = correct(setup, run.problem, last)
    free = problem.loadings_prior.free((len(problem.varying), problem.known.shape[1]))
    details = FitDetails(specification.is_restricted, free, getattr(problem.form, "ties", None))
    if refines and can_integrate(setup, problem, last):
        last, details = refine_by_quadrature(setup, run.problem, last, details)
        mean_covariance = details.known_covariance(free.shape)
    elif refines:
        joint_covariance = covariance_with_thresholds(setup, problem, last)
        details = replace(details, joint_covariance=joint_covariance)
    state = last.state
    likelihood = problem.term.likelihood_at(state.likelihood)
    bound = last.marginals.loadings_bound(state.loadings, last.regressors)
    uncertainty = problem.loadings_prior.uncertainty(state.loadings, state.roots, bound)
    if mean_covariance is not None and not has_components:
        uncertainty = mean_covariance
    uncertainty, mean_covariance = (_of_contrasts(c, setup) for c in (uncertainty, mean_covariance))
    population = Population(
        prior=problem.prior,
        likelihood=likelihood,
        scaling=table.scaling,
        may_vary=problem.loadings_prior.may_vary,
        varying=problem.varying,
        loadings=state.loadings.copy(),
        roots=state.roots.copy(),
        prior_state=np.array(problem.prior.freeze(last.latent, state.prior)),
        uncertainty=uncertainty,
        regularization=specification.regularization,
        fit_mean=specification.fit_mean,
        covariance_type=plan.covariance_type,
        is_wide=plan.is_wide,
        in_row_space=plan.in_row_space,
        mean_covariance=mean_covariance,
        centring=setup.centring,
        feature_spread=setup.feature_spread,
        dispersion=setup.dispersion,
    )
    units = table.counts.sum() * np.log(table.scaling.y_scale)
    diagnostics = likelihood._allowing_for(
        found_dispersion, mean_diagnostics(likelihood, table, last)
    )
    record = FitRecord(
        bound=float(_untempered_bound(setup, problem, last) - units),
        objectives=np.array(run.objectives) - units,
        converged=run.converged,
        diagnostics=np.append(diagnostics, table.counts.sum()),
        n_tasks=len(problem.tasks),
        details=_with_contrasts(details, free.shape, setup),
    )
    states = TaskStates.of(population, problem, last.given_effects(), setup.centres)
    if refines and likelihood.log_link and not plan.in_row_space:
        if problem.prior.ordered:
            record = replace(record, warnings=dormant_periods(table, last))
        else:
            correction = new_task_correction(population, table, problem, last)
            population = replace(population, new_task_correction=correction)
    model = VariationalModel(population, states, record)
    if specification.layout is None:
        return model
    free, _, precision = problem.free_loadings(state)
    return JointModel.of(model, problem, last, free, precision)


def _with_contrasts(details: FitDetails, shape: tuple[int, ...], setup: Setup) -> FitDetails:
    """Treat the joint covariance as ``_of_contrasts`` does, or drop it if it has no parameters."""
    size = int(np.prod(shape))
    if details.joint_covariance is None or len(details.joint_covariance) == size:
        return replace(details, joint_covariance=None)
    change = np.eye(len(details.joint_covariance))
    projection: Any = _of_contrasts(np.eye(size).reshape(shape * 2), setup)
    change[:size, :size] = projection.reshape(size, size)
    return replace(details, joint_covariance=change @ details.joint_covariance @ change.T)


def _of_contrasts(covariance: Array | None, setup: Setup) -> Array | None:
    """Leave out of the loadings' covariance what all levels of a column have in common.

    No prediction depends on it, and it would swamp the standard error of every level.
    """
    specification = setup.specification
    if covariance is None or not specification.regularization:
        return covariance
    result = specification.features.about_their_mean(covariance, (0, 2), setup.first_slope)
    if specification.prior.gates:
        return result
    return specification.task_features.about_their_mean(result, (1, 3), 1)


def _untempered_bound(setup: Setup, problem: LearningProblem, last: EStep) -> float:
    """Return the bound on the likelihood that was asked for, so that models can be compared."""
    if setup.dispersion == 1:
        return last.bound
    tempered: Any = setup.table
    frozen = problem.frozen(setup.specification.likelihood._term(tempered.table))
    start = last.state._replace(
        prior=np.array(problem.prior.freeze(last.latent, last.state.prior)),
        likelihood=last.state.likelihood * setup.dispersion,
    )
    return Ascent(frozen, start, lambda objective: None).advance(1e-3, 100).bound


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
    turned_state = last.state._replace(loadings=loadings)
    del last  # Two E-steps at once would be the peak of the fit's memory.
    return run.release().problem.e_step(turned_state)
