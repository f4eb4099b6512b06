"""Correcting the overall size of the weights by the exact likelihood.

A few choices bound a task's weights on one side only, which a normal posterior cannot follow. The
bound therefore prefers weights that are too small, in the mean and the spread alike. This file
finds the one factor on them all that the marginal likelihood itself prefers. It gets that
likelihood by importance sampling from each task's normal posterior.
"""

from typing import Any, cast

import numpy as np
from scipy.special import logsumexp

from latentmtl._evidence.situations import SituationBlock, SituationTable, covariance_root
from latentmtl._numerics.threads import blocks, map_blocks
from latentmtl._typing import Array
from latentmtl._variational.em import EStep, LearningProblem, State
from latentmtl._variational.quadrature import MOST_REFINED, e_step_at
from latentmtl._variational.setup import Setup

_N_DRAWS = 256
_MOST_SETS = 512
"""Tasks have draws of their own, up to this many sets, so that their errors do not add up."""
_STEP, _MOST_STEPS = 0.08, 6
"""In the logarithm of the factor."""
_AMPLE_SITUATIONS, _MOST_WEIGHTS = 10, 64
"""With that many situations for each weight no correction is needed, and with more weights than
this the draws could not find it."""


def rescaled(setup: Setup, problem: LearningProblem, last: EStep) -> EStep:
    """Return the E-step at the best factor, or ``last`` where no correction applies."""
    table, n_varying = cast(SituationTable, setup.table), setup.varying.sum()
    is_normal = not last.latent.mean.shape[-1] or problem.prior.rotation_invariant
    is_scarce = np.median(table.counts) < _AMPLE_SITUATIONS * n_varying
    # With fewer weights, quadrature does better.
    if not (
        is_normal and is_scarce and n_varying > MOST_REFINED and len(setup.varying) <= _MOST_WEIGHTS
    ):
        return last

    def scaled(log_factor: float) -> State:
        state, factor = last.state, np.exp(log_factor)
        return state._replace(loadings=factor * state.loadings, roots=factor * state.roots)

    sampler = _ImportanceSampler(table, last)
    values = [sampler.objective(problem.e_step(scaled(at))) for at in (-_STEP, 0.0, _STEP)]
    while values[-1] > values[-2] and len(values) - 2 < _MOST_STEPS:
        values.append(sampler.objective(problem.e_step(scaled((len(values) - 1) * _STEP))))
    below, middle, above = values[-3:]
    if not (bend := 2 * middle - below - above) > 0:
        return last
    peak = len(values) - 3 + np.clip(0.5 * (above - below) / bend, -1.0, 1.0)
    return e_step_at(problem, scaled(peak * _STEP))


class _ImportanceSampler:
    """Holds the standard normal draws, which are the same at every factor."""

    def __init__(self, table: SituationTable, last: EStep) -> None:
        self._table, n_sets = table, min(len(table.counts), _MOST_SETS)
        shape = (n_sets, table.scaling.n_weights, _N_DRAWS // 2)
        self._halves = np.random.default_rng(0).standard_normal(shape)
        # Sets go by what a task's rows say and not by its place, which depends on its name.
        evidence: Any = last.evidence[0]
        self._set = np.argsort(np.argsort(evidence.matrix[:, -1, -1])) % n_sets

    def objective(self, found: EStep) -> float:
        """Return an E-step's objective with the marginal likelihood in place of its bound."""
        (posterior,), evidence = found.posteriors(), cast(Any, found.evidence[0])
        mean, root = posterior.mean[..., None], covariance_root(posterior.covariance.copy())

        def weights(tasks: Array | slice) -> Array:
            half = root[tasks] @ self._halves[self._set[tasks]]
            return mean[tasks] + np.concatenate([half, -half], axis=-1)

        def log_likelihood(block: SituationBlock) -> Array:
            return _log_likelihood(block, weights(block.tasks))

        # The ratio of the likelihood to the quadratic that the posterior rests on.
        log_ratios = np.empty((len(mean), _N_DRAWS))
        for tasks in blocks(len(mean), mean.shape[1] * _N_DRAWS):
            extended = np.insert(weights(tasks), mean.shape[1], 1.0, axis=1)
            log_ratios[tasks] = 0.5 * (evidence.matrix[tasks] @ extended * extended).sum(1)
        parts = self._table.blocks
        for block, values in zip(parts, map_blocks(log_likelihood, parts), strict=True):
            np.add.at(log_ratios, block.tasks, values)
        correction = (logsumexp(log_ratios, axis=1) - np.log(_N_DRAWS)).sum()
        return float(found.objective - found.refit.correction + correction)


def _log_likelihood(block: SituationBlock, weights: Array) -> Array:
    """Return each task's log-likelihood at each of its draws, which have the shape (k, D, S)."""
    result = np.empty((len(weights), weights.shape[-1]))
    for draws in blocks(weights.shape[-1], block.places.size // 8):
        utilities = block.utilities_at(weights[..., draws]) + block.offset[..., None]
        largest = utilities.max(2, initial=0.0)
        total = np.exp(-largest) + np.exp(utilities - largest[:, :, None]).sum(2)
        result[:, draws] = -np.einsum("kn,kns->ks", block.sample_weight, largest + np.log(total))
    return result
