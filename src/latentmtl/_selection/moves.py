"""Leaving a local maximum by the moves that the prior proposes."""

from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from latentmtl._em.ascent import Ascent
from latentmtl._em.problem import EStep, Problem
from latentmtl._evidence import covariance as forms
from latentmtl._evidence.latent import Regressors
from latentmtl._selection.cost import MEMORY_LIMIT
from latentmtl._solvers.marginals import Marginals, State
from latentmtl._typing import Array
from latentmtl.priors import CurrentFit, InitialFit, Move

_MAX_MOVES = 30
_BYTES_FOR_EACH_FLOAT = 256
"""A run holds about 32 arrays the size of its state."""


def improve(run: Ascent, tolerance: float, max_iter: int, rng: np.random.Generator) -> Ascent:
    """Run EM from each of the prior's moves, and go on from the first that gains, until none does.

    The result may have another number of branches than ``run``.
    """
    problem = run.problem
    for n_moves in range(_MAX_MOVES):
        last = run.best
        for move in problem.prior.moves(_current_fit(problem, last, n_moves), problem.tasks, rng):
            try:
                tried = Ascent(problem, _moved(problem, last, move), run._report)
            except (FloatingPointError, np.linalg.LinAlgError):  # Rates overflow at this start.
                continue
            gain = tried.advance(tolerance, max_iter).objective - run.objective
            if move.is_last:
                return tried if gain > -tolerance else run
            if gain > tolerance:
                run = tried
                break
        else:
            break
    return run


def _current_fit(problem: Problem, last: EStep, n_moves: int) -> CurrentFit:
    floats = len(problem.tasks) + (
        last.evidence_given_effects[0].values.size if len(last.evidence) > 1 else 0
    )
    return CurrentFit(
        _evidence=partial(last.marginals.latent_evidence, last.state.loadings),
        posterior=last.latent,
        state=last.state.prior,
        _pilot=partial(_without_components, problem, last),
        n_moves=n_moves,
        max_branches=max(
            len(last.latent.weights), int(MEMORY_LIMIT / (_BYTES_FOR_EACH_FLOAT * floats))
        ),
    )


def _centred(problem: Problem, last: EStep) -> Array:
    """Return the loadings on the known regressors, with the average s folded into the mean."""
    known, mixing = np.split(last.state.loadings.copy(), [problem.known.shape[1]], axis=1)
    if problem.loadings_prior.fit_mean:
        known[:, 0] += mixing @ last.latent.moments[0].mean(0)
    return known


def _without_components(problem: Problem, last: EStep) -> InitialFit:
    """Estimate the tasks' weights under one normal prior that is as wide as the whole fit's."""
    varying, loadings, n_tasks = problem.varying, _centred(problem, last), len(problem.tasks)
    mean = problem.known @ loadings.T
    explained = last.marginals.regressors(last.latent)
    fitted = sum(t.responsibility[:, None] * t.mean for t in explained) @ last.state.loadings.T
    psi = np.mean([forms.variances(root, varying) for root in last.state.roots], axis=0)
    spread = np.sqrt(psi + ((fitted - mean) ** 2).mean(0))[varying]
    spread = np.maximum(spread, 0.02 / np.sqrt(len(spread)))

    shares = last.latent.weights if len(last.evidence) > 1 else np.ones((1, n_tasks))
    root, weights = problem.form.root(spread)[None], cast(Any, 0.0)
    for share, evidence in zip(shares, last.evidence_given_effects[: len(shares)], strict=True):
        (marginal,) = Marginals.of([evidence], root, varying, problem.known).branches
        regressors = Regressors(share, problem.known, np.zeros((n_tasks, 0, 0)))
        weights += share[:, None] * marginal.posterior(loadings, regressors).mean
    return InitialFit((weights - mean)[:, varying], spread)


def _moved(problem: Problem, last: EStep, move: Move) -> State:
    loadings, roots, _, likelihood = last.state[:4]
    if move.mixing is not None:
        mixing = np.zeros((len(loadings), move.mixing.shape[1]))
        mixing[problem.varying] = move.mixing
        loadings = np.hstack([_centred(problem, last), mixing])
    if len(roots) > 1:
        roots = roots[move.parents]
    if move.spread is not None:
        roots = np.repeat(problem.form.root(move.spread)[None], len(roots), axis=0)
    if len(last.evidence) > 1:  # Each branch has its own approximation of the likelihood.
        inherited = replace(last.refit, evidence=[last.refit.evidence[g] for g in move.parents])
        likelihood = problem.term.update(likelihood, inherited, last.posteriors)
    return State(loadings, roots, move.state, likelihood, *last.state[4:])
