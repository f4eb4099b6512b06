"""The covariance of the known loadings with a likelihood's thresholds, where quadrature has none.

Thresholds move with the weights, so that taking them as known would understate both errors. The
bound's curvature in them is found by differences, and the tasks and effects are then eliminated.
"""

from typing import Any

import numpy as np

from latentmtl._em.problem import EStep
from latentmtl._evidence.interface import Table
from latentmtl._evidence.layout import Adder
from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._numerics.linalg import apply, invert, sandwich, solve
from latentmtl._selection.setup import Setup
from latentmtl._solvers.loadings_error import LoadingsError, estimable_loadings
from latentmtl._solvers.marginals import normal_factor
from latentmtl._solvers.sparse.means import Border, BorderedSystem
from latentmtl._typing import Array
from latentmtl.likelihoods._numerical import gradient_and_curvature
from latentmtl.likelihoods._standardised import StandardisedLikelihood

_MOST_PARAMETERS = 10
"""Each pair of them costs a pass over the rows."""


def covariance_with_thresholds(setup: Setup, problem: Any, last: EStep) -> Array | None:
    """Return that of the flat known loadings and the parameters, or None if it does not apply."""
    likelihood, state = problem.term.likelihood_at(last.state.likelihood), last.state
    is_normal = not last.latent.mean.shape[-1] or problem.prior.rotation_invariant
    is_narrow = not (setup.plan.is_wide or setup.plan.in_row_space)
    count = len(likelihood.parameters_)
    if not (likelihood.is_ordered and is_normal and is_narrow and 0 < count <= _MOST_PARAMETERS):
        return None
    known, prior = problem.known, problem.loadings_prior
    evidence = last.evidence_given_effects[0]
    curvature = evidence.curvature
    free = estimable_loadings(curvature, known, prior.free((len(problem.varying), known.shape[1])))
    mixing = state.loadings[:, known.shape[1] :]
    factor = normal_factor(state, problem.varying, known.shape[1])
    system = None if last.marginals.effects is None else last.marginals.effects.system

    among, in_weights, in_blocks = _curvature(setup.table, likelihood, last, system is not None)
    in_own = factor.T @ in_weights
    if system is None:
        shifts = LoadingsError.of_tasks(evidence, factor, known, Border.flat(free))
        spread = invert(sandwich(curvature, factor) + np.eye(factor.shape[1]))[0]
        among = among - np.tensordot(in_own, spread @ in_own, ((0, 1), (0, 1)))
    else:
        shifts = LoadingsError.of_system(system, known, Border.flat(free))
        pulls = np.vstack([in_own.reshape(-1, count), in_blocks])
        alone = BorderedSystem(system, known, Border.flat(np.zeros((0, 0))))
        among = (
            among - np.array([alone.solve_from(pull, 0 * pull, 1e-8) for pull in pulls.T]) @ pulls
        )
    moved = [
        each.reshape(each.shape[0] * each.shape[1], len(shifts.root))
        for each in (shifts.weights, *shifts.coefficients)
    ]
    crossed = np.vstack(moved).T @ np.vstack([in_weights.reshape(-1, count), in_blocks])

    padded = np.pad(free, ((0, 0), (0, mixing.shape[1]))).ravel()
    of_prior = prior.matrix(state.loadings, state.roots)[np.ix_(padded, padded)]
    inner = np.eye(len(shifts.root)) + shifts.root.T @ of_prior @ shifts.root
    change = np.zeros((free.size + count, len(inner) + count))
    change[np.flatnonzero(free), : len(inner)] = shifts.root
    change[free.size :, len(inner) :] = np.eye(count)
    return change @ solve(np.block([[inner, crossed], [crossed.T, among]]), change.T)


def _curvature(
    table: Table, likelihood: Any, last: EStep, has_blocks: bool
) -> tuple[Array, Array, Array]:
    """Return minus the Hessian among the parameters, and with the weights and the coefficients."""
    posterior: Any = last.posteriors()[0]
    mean, count = posterior.mean, len(likelihood.parameters_)
    extended = np.column_stack([mean, np.ones(len(mean))])

    def figures(parameters: Array) -> Array:
        own = StandardisedLikelihood(likelihood.with_parameters(parameters), table.scaling.y_scale)
        evidence: Any = table.evidence_for_each(own.expectation, [posterior])[0].evidence
        value, in_blocks = posterior.expected(evidence).sum(), []
        if has_blocks:
            in_blocks = _in_blocks(evidence, [extended, *posterior.coefficients])
            evidence = evidence.given(posterior.coefficients)
        slopes = [-apply(evidence.matrix, extended)[:, :-1], *in_blocks]
        return np.concatenate([[value], *(each.ravel() for each in slopes)])

    found = gradient_and_curvature(figures, likelihood.parameters_)
    in_weights, in_blocks = np.split(-np.transpose(found[:count])[1:], [mean.size])
    among = np.reshape([each[0] for each in found[count:]], (count, count))
    return among, in_weights.reshape(*mean.shape, count), in_blocks


def _in_blocks(evidence: WeightEvidence, sides: list[Array]) -> list[Array]:
    """Return the evidence's gradient in each block's coefficients, at these values of its sides."""
    result = [np.zeros(each.shape) for each in sides[1:]]
    for (a, b), sums in evidence.sums.items():
        cells = evidence.layout.cells[a, b]
        result[b - 1] -= cells.by_second(apply(sums.swapaxes(1, 2), sides[a][cells.first]))
        if 0 < a < b:
            by_first = Adder(cells.first, len(sides[a]))
            result[a - 1] -= by_first(apply(sums, sides[b][cells.second]))
    return result
