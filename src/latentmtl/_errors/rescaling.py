"""Correcting the size of the weights by the exact likelihood.

A few choices bound a task's weights on one side only, which a normal posterior cannot follow. The
bound therefore prefers weights that are too small, and a spread that is smaller still. This file
finds the two factors that the marginal likelihood itself prefers. It gets that likelihood by
importance sampling from each task's normal posterior.
"""

from typing import cast

import numpy as np
from scipy.special import logsumexp

from latentmtl._em.problem import EStep, Problem
from latentmtl._errors.quadrature import MOST_REFINED, e_step_at
from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._numerics.threads import blocks, map_blocks
from latentmtl._selection.setup import Setup
from latentmtl._solvers.marginals import Marginals, State
from latentmtl._tables.situations import SituationBlock, SituationTable, covariance_root
from latentmtl._typing import Array

_N_DRAWS = 192
_MOST_SETS = 512
"""Tasks have draws of their own, up to this many sets, so that their errors do not add up."""
_POINTS = 0.08 * np.array([[0, 0], [1, 0], [2, 0], [0, 1], [0, 2], [1, 1]])
"""Where the likelihood is evaluated: the logarithms of the factor on all weights, and of a further
one on their spread. Six points determine a quadratic."""
_LEAST_CURVATURE, _LONGEST_STEP = 10.0, 0.3
"""Where the likelihood is nearly flat, these keep its errors from deciding the factors."""
_AMPLE_SITUATIONS, _MOST_WEIGHTS = 10, 64
"""With that many situations for each weight no correction is needed, and with more weights than
this the draws could not find it."""
_LARGEST_UTILITY = 600.0


def rescaled(setup: Setup, problem: Problem, last: EStep) -> EStep:
    """Return the E-step at the best factors, or ``last`` where no correction applies."""
    table, n_varying = cast(SituationTable, setup.table), setup.varying.sum()
    is_normal = not last.latent.mean.shape[-1] or problem.prior.rotation_invariant
    is_scarce = np.median(table.counts) < _AMPLE_SITUATIONS * n_varying
    # On fewer weights quadrature does better, and pairs are to agree with the logistic model.
    is_in_reach = n_varying > MOST_REFINED and len(setup.varying) <= _MOST_WEIGHTS
    are_pairs = all(block.places.shape[-1] == 2 for block in table.blocks)
    if are_pairs or not (is_normal and is_scarce and is_in_reach):
        return last

    def scaled(point: Array) -> State:
        state, (on_mean, on_spread) = last.state, np.exp(np.cumsum(point))
        is_mean = np.arange(state.loadings.shape[1]) < problem.known.shape[1]
        loadings = state.loadings * np.where(is_mean, on_mean, on_spread)
        return state._replace(loadings=loadings, roots=on_spread * state.roots)

    sampler = _ImportanceSampler(table, problem, last)
    best = _peak([sampler.objective(scaled(point)) for point in _POINTS])
    return e_step_at(problem, scaled(best))


def _peak(values: list[float]) -> Array:
    """Return where the quadratic through the values at ``_POINTS`` is highest."""
    a, b = _POINTS.T
    terms = np.column_stack([np.ones(len(a)), a, b, -a * a / 2, -a * b, -b * b / 2])
    found = np.linalg.solve(terms, values)
    gradient, (sizes, directions) = found[1:3], np.linalg.eigh(found[[[3, 4], [4, 5]]])
    step = directions @ (gradient @ directions / np.maximum(sizes, _LEAST_CURVATURE))
    return step / max(1.0, np.abs(step).max() / _LONGEST_STEP)


class _ImportanceSampler:
    """Holds the evidence and the standard normal draws, which are the same at every point."""

    def __init__(self, table: SituationTable, problem: Problem, last: EStep) -> None:
        self._table, self._problem, n_sets = table, problem, min(len(table.counts), _MOST_SETS)
        self._evidence = cast(WeightEvidence, last.evidence[0])
        shape = (n_sets, table.scaling.n_weights, _N_DRAWS // 2)
        self._halves = np.random.default_rng(0).standard_normal(shape)
        # Sets go by what a task's rows say and not by its place, which depends on its name.
        self._set = np.argsort(np.argsort(self._evidence.matrix[:, -1, -1])) % n_sets

    def objective(self, state: State) -> float:
        """Return the objective with the marginal likelihood in place of its bound."""
        problem, matrix = self._problem, self._evidence.matrix
        marginals = Marginals.of([self._evidence], state.roots, problem.varying, problem.known)
        latent = problem.infer(marginals.latent_evidence(state.loadings), state)
        (posterior,) = marginals.posteriors(state.loadings, marginals.regressors(latent))
        mean, root = posterior.mean[..., None], covariance_root(posterior.covariance.copy())

        # The ratio of the likelihood to the quadratic that the posterior rests on.
        log_ratios = np.zeros((len(mean), _N_DRAWS))
        for tasks in blocks(len(mean), mean.shape[1] * _N_DRAWS):
            steps, precision = root[tasks] @ self._halves[self._set[tasks]], matrix[tasks, :-1, :-1]
            extended = np.insert(mean[tasks], mean.shape[1], 1.0, axis=1)
            pulled = matrix[tasks] @ extended
            even = 0.5 * ((pulled * extended).sum(1) + (precision @ steps * steps).sum(1))
            odd = (pulled[:, :-1].swapaxes(1, 2) @ steps)[:, 0]
            log_ratios[tasks] = np.hstack([even + odd, even - odd])

        def log_likelihood(block: SituationBlock) -> Array:
            tasks = block.tasks
            return _log_likelihood(block, mean[tasks], root[tasks] @ self._halves[self._set[tasks]])

        parts = self._table.blocks
        for block, values in zip(parts, map_blocks(log_likelihood, parts), strict=True):
            np.add.at(log_ratios, block.tasks, values)
        correction = (logsumexp(log_ratios, axis=1) - np.log(_N_DRAWS)).sum()
        return float(latent.bound + correction - problem.penalty(state))


def _log_likelihood(block: SituationBlock, mean: Array, steps: Array) -> Array:
    """Return each task's log-likelihood at its mean plus each step, and then minus each."""
    centre = block.utilities_at(mean) + block.offset[..., None]
    result = np.empty((len(mean), 2, steps.shape[-1]))
    for draws in blocks(steps.shape[-1], block.places.size // 2):
        change = block.utilities_at(steps[..., draws])
        for side, utilities in enumerate((centre + change, centre - change)):
            odds = np.exp(np.minimum(utilities, _LARGEST_UTILITY, out=utilities), out=utilities)
            result[:, side, draws] = -(block.sample_weight[:, None] @ np.log(1 + odds.sum(2)))[:, 0]
    return result.reshape(len(mean), -1)
