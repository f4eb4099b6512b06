"""From a finished run to a fitted model."""

from dataclasses import replace
from typing import Any

import numpy as np

from latentmtl._em.ascent import Ascent
from latentmtl._em.problem import EStep, Problem
from latentmtl._em.row_sums import mean_diagnostics
from latentmtl._errors.linear_parts import with_part_errors
from latentmtl._errors.new_tasks import dormant_periods, new_task_correction
from latentmtl._errors.outer_scores import error_from_spread
from latentmtl._errors.refinement import is_worth_refining, refined
from latentmtl._model.adding import kept_of
from latentmtl._model.effects import FittedEffects
from latentmtl._model.model import VariationalModel
from latentmtl._model.population import Population
from latentmtl._model.record import FitDetails, FitRecord
from latentmtl._model.task_store import TaskStore
from latentmtl._selection.setup import Setup
from latentmtl._selection.totals import with_total_kept
from latentmtl._tables.source import Source
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._evidence_rule import evidence_rule


def build_model(
    run: Ascent,
    setup: Setup,
    found_dispersion: float = 1.0,
    source: Source | None = None,
    is_stream: bool = False,
) -> VariationalModel:
    """Freeze a finished run. With its rows, it is corrected by the exact likelihood."""
    specification, plan, table = setup.specification, setup.plan, setup.table
    has_components = run.state.loadings.shape[1] > setup.problem.known.shape[1]
    # A run with no components is made under a plain prior, in place of the one that was asked for.
    problem: Any = run.problem
    if not has_components:
        problem = replace(problem, prior=setup.problem.prior, tasks=setup.problem.tasks)
    last = _oriented(run, problem)
    free = problem.loadings_prior.free((len(problem.varying), problem.known.shape[1]))
    details = FitDetails(specification.is_restricted, free, getattr(problem.form, "ties", None))
    if source is not None and is_worth_refining(setup, problem, last):
        last, details = refined(source, setup, run.problem, last, details)
    last = with_total_kept(setup, run.problem, last)
    state = last.state
    likelihood, details = with_part_errors(
        problem.term.likelihood_at(state.likelihood), last, details
    )
    bound = last.marginals.loadings_bound(state.loadings, last.regressors)
    uncertainty = problem.loadings_prior.uncertainty(state.loadings, state.roots, bound)
    lacks_quadrature = is_stream or (source is not None and not problem.is_normal(state))
    if details.joint_covariance is not None and not has_components:  # Quadrature knows better.
        uncertainty = details.known_covariance(free.shape)
    elif uncertainty is not None and lacks_quadrature and _has_scores(likelihood, setup, problem):
        is_known = np.zeros(state.loadings.shape, bool)
        is_known[:, : free.shape[1]] = free
        flat, places = uncertainty.reshape(is_known.size, -1), np.flatnonzero(is_known)
        flat[np.ix_(places, places)] += error_from_spread(run.problem, last, free)
    population = Population(
        prior=problem.prior,
        likelihood=likelihood,
        scaling=table.scaling,
        may_vary=problem.loadings_prior.may_vary,
        varying=problem.varying,
        loadings=state.loadings.copy(),
        roots=state.roots.copy(),
        prior_state=np.array(problem.prior.freeze(last.latent, state.prior)),
        uncertainty=_of_contrasts(uncertainty, setup),
        regularization=specification.regularization,
        fit_mean=specification.fit_mean,
        covariance_type=plan.covariance_type,
        is_wide=plan.is_wide,
        in_row_space=plan.in_row_space,
        omitted_variances=setup.omitted_variances,
        centring=setup.centring,
        feature_spread=setup.feature_spread,
        dispersion=setup.dispersion,
        scales=None if setup.scales is None else setup.scales.prior,
    )
    units = table.counts.sum() * np.log(table.scaling.y_scale)
    diagnostics = likelihood._allowing_for(
        found_dispersion, mean_diagnostics(likelihood, table, last)
    )
    border = problem.border(state) if problem.layout.has_effects else None
    states, effects = kept_of(population, problem, last, setup.centres, len(problem.tasks), border)
    record = FitRecord(
        bound=float(_untempered_bound(setup, problem, last) - units),
        objectives=np.array(run.objectives) - units,
        converged=run.converged,
        diagnostics=np.append(diagnostics, table.counts.sum()),
        n_tasks=len(problem.tasks),
        details=_as_reported(details, effects, setup),
    )
    if source is not None and likelihood.log_link and not plan.in_row_space:
        if problem.prior.ordered:
            record = replace(record, warnings=dormant_periods(table, last))
        else:
            correction = new_task_correction(population, source, table, problem, last)
            population = replace(population, new_task_correction=correction)
    return VariationalModel(population, TaskStore.of(states), record, effects)


def _has_scores(likelihood: Likelihood, setup: Setup, problem: Problem) -> bool:
    """Say whether the tasks are independent, and their scores can tell more than their evidence."""
    are_tied = problem.prior.ordered or problem.layout.has_effects
    return not (likelihood._has_exact_evidence or setup.plan.in_row_space or are_tied)


def _as_reported(details: FitDetails, effects: FittedEffects | None, setup: Setup) -> FitDetails:
    """Treat the joint covariance as ``_of_contrasts`` does, and add the share of any effects."""
    if details.joint_covariance is None:
        return details
    size, change = details.free.size, np.eye(len(details.joint_covariance))
    projection: Any = _of_contrasts(np.eye(size).reshape(details.free.shape * 2), setup)
    change[:size, :size] = projection.reshape(size, size)
    joint = change @ details.joint_covariance @ change.T
    if effects is not None:
        joint[:size, :size] += effects.added_to_loadings()
    return replace(details, joint_covariance=joint)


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


def _untempered_bound(setup: Setup, problem: Problem, last: EStep) -> float:
    """Return the bound on the likelihood that was asked for, so that models can be compared."""
    if setup.dispersion == 1:
        return last.bound
    tempered: Any = setup.table
    term: Any = evidence_rule(setup.specification.likelihood)._term(tempered.table)
    parameters, evidence = np.split(last.state.likelihood, [term.n_shared])
    frozen = problem.frozen(term.held_at(parameters))
    start = last.state._replace(
        prior=np.array(problem.prior.freeze(last.latent, last.state.prior)),
        likelihood=evidence * setup.dispersion,
    )
    return Ascent(frozen, start, lambda objective: None).advance(1e-3, 100).bound


def _oriented(run: Ascent, problem: Problem) -> EStep:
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
