"""The marginal likelihood itself and its derivatives, by adaptive quadrature over each task.

A task's weights are ``W t + F u`` for a standard normal u, which includes any components. Its
likelihood is integrated over u on nodes that its normal posterior places: Gauss-Hermite nodes in
one or two dimensions, and fixed draws in more. The derivatives are in the known loadings W, in the
likelihood's parameters, and in some entries of a symmetric T that takes F to ``F exp(T)``.

Every derivative is an average over the posterior, which ``node_kernels.py`` takes.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import product
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import chdtri

from latentmtl._em.problem import EStep, Problem
from latentmtl._errors.known_weights import KnownWeights
from latentmtl._errors.node_kernels import node_sums, place_nodes
from latentmtl._evidence.interface import RowTerms
from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._numerics.linalg import apply, invert, sandwich, transpose
from latentmtl._solvers.marginals import State, normal_factor
from latentmtl._solvers.sparse.means import summed_information
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._row_parameters import differences, in_all_parameters
from latentmtl.likelihoods._standardised import Columns, StandardisedLikelihood

NODES_EACH = {0: 1, 1: 15, 2: 7}
"""Along each dimension of a Gauss-Hermite rule, for each number of dimensions."""
_FEWEST_PAIRS, _PAIRS_EACH = 12, 6
"""Of draws: at least, and for each dimension that a task's rows determine in effect."""
_WIDENING = 2.5
"""The real posterior's tails tend to the prior's. So draws have the covariance ``C + w C (I - C)``,
where w is this over the root of those dimensions, which wastes as many draws in any number."""
_STEP = 1e-5
_N_ROW_NODES = 5
"""For an average over one row's predictor."""
_N_SETS = 127
"""Tasks have different sets of draws, so that their errors do not add up."""
_FLOATS, _MOST_PASSES = 2**19, 16
"""Tasks are taken in blocks of about that many floats, unless there would be more blocks."""


class Derivatives(NamedTuple):
    """A function's value, its gradient and minus its Hessian."""

    value: float
    gradient: Array
    curvature: Array


@dataclass(frozen=True)
class Quadrature:
    """Integrates about the posteriors that the evidence in ``last`` gives."""

    rows: KnownWeights
    problem: Problem
    last: EStep
    free: Array  # (D, T) the known loadings that are learned
    spread: Array  # the mean posterior covariance of u
    entries: tuple[Array, Array]  # the rows and columns of those in T

    def at(self, state: State, is_normal: bool = False) -> Derivatives:
        """Sum over the tasks. The derivatives are in the loadings, the parameters and then T.

        With ``is_normal``, the averages are over the normal posteriors, as the bound's are.
        """
        (n_tasks, size), free = self._curvature.shape[:2], self.free
        factor = normal_factor(state, self.problem.varying, free.shape[1])
        n_floats = n_tasks * (size + len(self.entries[0])) * count_nodes(self.spread)
        n_blocks = min(n_tasks, _MOST_PASSES, 1 + n_floats // _FLOATS)
        length = -(-n_tasks // n_blocks)
        found = (
            self._of_tasks(state, factor, slice(start, start + length), is_normal)
            for start in range(0, n_tasks, length)
        )
        return Derivatives._make(map(sum, zip(*found, strict=True)))

    def _of_tasks(self, state: State, factor: Array, own: slice, is_normal: bool) -> Derivatives:
        """Arrays have the tasks on their first axis and the nodes on their last."""
        known, expected = self.problem.known[own], self._curvature[own]
        matrix = self.last.evidence_given_effects[0].matrix[own]
        (size, order), (count, n_slopes), (a, b) = factor.shape, expected.shape[:2], self.entries
        level = known @ state.loadings[:, : known.shape[1]].T

        # The normal posterior of u has the covariance C = (F'AF + I)^-1, for the evidence's A.
        padded = np.vstack([factor, np.zeros(order)])
        spread = invert(precision := sandwich(matrix, padded) + np.eye(order))[0]
        centre = apply(spread, -apply(matrix, np.column_stack([level, np.ones(count)])) @ padded)
        # The draws take the dimensions by their spread, so the order of X's columns cannot matter.
        nodes, shares = _nodes(order, count_nodes(self.spread))
        u, weights = (np.empty((count, height, len(shares))) for height in (order, size))
        logs, ranking = np.empty((count, len(shares))), np.argsort(self.spread.diagonal())
        placing = self._reach(spread), centre, ranking, self._ranks[own] % len(nodes), nodes
        place_nodes(*placing, level, factor, u, weights, logs)
        value, slope = self.rows.at(self.problem.term.likelihood_at(state.likelihood), own, weights)

        # p(y) is the sum over nodes of share p(y | u) exp(logs). The terms weigh the averages.
        if is_normal:
            away = u - centre[..., None]
            value = 0.5 * (u * u - precision @ away * away).sum(1)
        logs += np.log(shares) + np.where(np.isnan(value), -np.inf, value)
        largest = logs.max(1, keepdims=True)
        share = np.exp(logs - largest)
        total = share.sum(1, keepdims=True)
        share /= total

        score, information = np.empty((count, n_slopes)), np.empty(expected.shape)
        crossed = np.empty((count, n_slopes, len(a)))
        scatter, among = np.empty((order, order)), np.empty((len(a), len(a)))
        is_weight, padded = np.arange(n_slopes) < size, np.zeros((n_slopes, order))
        padded[is_weight] = factor
        given = slope, u, share, centre, spread, expected, padded, 1.0 * is_weight, a, b
        node_sums(*given, score, information, crossed, scatter, among)

        # A loading multiplies one of the task's regressors, and a parameter their first, a one.
        is_parameter = np.tile(np.arange(known.shape[1]) == 0, (n_slopes - size, 1))
        free = np.vstack([self.free, is_parameter])
        crossed = np.tensordot(known, crossed, (0, 0)).swapaxes(0, 1)[free]
        return Derivatives(
            float((np.log(total) + largest).sum()),
            np.r_[(score.T @ known)[free], scatter[a, b]],
            np.block(
                [
                    [summed_information(information, known, free), crossed],
                    [crossed.T, 0.5 * (among + among.T)],
                ]
            ),
        )

    def _reach(self, spread: Array) -> Array:
        """Return the covariance of each task's nodes."""
        if (order := len(self.spread)) in NODES_EACH:
            return spread
        widening = _WIDENING / np.sqrt(1 + order - self.spread.trace())
        return spread + widening * (spread - spread @ spread)

    @cached_property
    def _ranks(self) -> Array:
        """Orders the tasks by what their rows say, since their places depend on their names."""
        return self.last.evidence_given_effects[0].matrix[:, -1, -1].argsort().argsort()

    @cached_property
    def _curvature(self) -> Array:
        """Minus each task's Hessian in its weights and the parameters, at its normal posterior."""
        likelihood = self.problem.term.likelihood_at(self.last.state.likelihood)
        if not (count := len(likelihood.parameters_)):
            return self.last.evidence_given_effects[0].curvature
        table = self.rows.setup.table
        posterior: Any = self.last.posteriors()[0]
        point = np.column_stack([posterior.mean, np.ones(len(table.counts))])

        def summed(function: Any, own: Likelihood) -> tuple[WeightEvidence, Array]:
            function = partial(function, StandardisedLikelihood(own, table.scaling.y_scale))
            evidence, statistics = table.evidence_for_each(function, [posterior])[0]
            return cast(Any, evidence).given(getattr(posterior, "coefficients", ())), statistics

        # A forward difference in each parameter gives the curvature between it and the weights.
        averaged, statistics = summed(_averaged_with_statistics, likelihood)
        steps = likelihood.parameters_ + _STEP * np.eye(count + 1, count)
        *moved, here = (
            apply(summed(_at_two_nodes, likelihood.with_parameters(each))[0].matrix, point)[:, :-1]
            for each in steps
        )
        crossed = np.stack([each - here for each in moved], -1) / _STEP
        among = statistics[count:].T.reshape(-1, count, count) / self.rows.setup.dispersion
        return np.block([[averaged.curvature, crossed], [transpose(crossed), among]])


def _averaged(
    likelihood: StandardisedLikelihood,
    y: Array,
    mean: Array,
    variance: Array,
    columns: Columns,
    n_nodes: int = _N_ROW_NODES,
) -> RowTerms:
    """Average the log-likelihood and its derivatives, where ``expectation`` may give a bound."""
    points, shares = _rule(n_nodes)
    each = [likelihood.log_density(y, mean + z * np.sqrt(variance), columns) for z in points]
    return RowTerms(*np.tensordot(shares, [np.broadcast_arrays(*e) for e in each], 1))


_at_two_nodes = partial(_averaged, n_nodes=2)


def _averaged_with_statistics(likelihood: StandardisedLikelihood, *rows: Any) -> RowTerms:
    """Add that average's gradient and minus its Hessian in the parameters."""
    terms, own = _averaged(likelihood, *rows), likelihood.likelihood
    if hasattr(own, "_density_derivatives"):
        y, mean, variance, _ = rows
        total: Any = 0.0
        for z, share in zip(*_rule(_N_ROW_NODES), strict=True):
            total += share * np.array(
                [*own._density_derivatives(y, mean + z * np.sqrt(variance))[1]]
            )
        return terms._replace(statistics=list(total))

    def value(moved: Likelihood) -> Array:
        at_moved = (
            terms if moved is own else _averaged(replace(likelihood, likelihood=moved), *rows)
        )
        return at_moved[0]

    return terms._replace(
        statistics=in_all_parameters(own.with_columns(rows[-1]), differences(own, value))
    )


@cache
def _rule(n_nodes: int) -> tuple[Array, Array]:
    points, shares = hermegauss(n_nodes)
    return points, shares / shares.sum()


def count_nodes(spread: Array) -> int:
    """Return the number of nodes for each task, given the mean posterior covariance of u."""
    if (order := len(spread)) in NODES_EACH:
        return NODES_EACH[order] ** order
    return 2 * max(order, round(_FEWEST_PAIRS + _PAIRS_EACH * (order - spread.trace())))


@cache
def _nodes(order: int, count: int) -> tuple[Array, Array]:
    """Return sets of nodes for a standard normal, of shape (sets, order, count), and their shares.

    Draws lie in mirrored pairs, and at evenly spaced quantiles of the distance from the centre.
    """
    if order in NODES_EACH:
        points, shares = hermegauss(NODES_EACH[order])
        index = np.array(list(product(range(len(points)), repeat=order)), np.intp).T
        return points[None, index], (shares / shares.sum())[index].prod(0)
    drawn = np.random.default_rng(0).standard_normal((_N_SETS, count // 2, order))
    directions = transpose(np.linalg.qr(drawn)[0])  # These spread more evenly than draws do.
    squares = chdtri(order, (np.arange(count // 2) + 0.5) / (count // 2))
    half = directions * np.sqrt(squares / (directions**2).sum(1, keepdims=True))
    return np.concatenate([half, -half], axis=2), np.full(count, 1 / count)
