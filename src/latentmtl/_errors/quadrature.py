"""The marginal likelihood itself and its derivatives, by adaptive quadrature over each task.

A task's weights are ``W t + F u`` for a standard normal u, which includes any components. Its
likelihood is integrated over u on nodes that its normal posterior places: Gauss-Hermite nodes in
one or two dimensions, and fixed draws in more. The derivatives are in the known loadings W, in the
likelihood's parameters, and in some entries of a symmetric T that takes F to ``F exp(T)``.

Every derivative is an average over the posterior. Plain averages would be lost in the nodes' error
wherever the rows say much or little, so each has a control variate that makes it exact for a
quadratic log-likelihood. These come from Stein's identity: the log posterior's gradient h in u has
``E[h] = 0`` and ``E[h f(u)'] = -E[df/du]'``.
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
from latentmtl._evidence.interface import RowTerms
from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._numerics.linalg import apply, diagonal, invert, outer, sandwich, transpose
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
_N_SETS = 127
"""Tasks have different sets of draws, so that their errors do not add up."""
_FAINT = 0.05
"""Where the rows say less than this share of what the prior says, the draws show only noise."""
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
        found = (
            self._of_tasks(state, factor, tasks, is_normal)
            for tasks in np.array_split(np.arange(n_tasks), n_blocks)
        )
        return Derivatives._make(map(sum, zip(*found, strict=True)))

    def _of_tasks(self, state: State, factor: Array, tasks: Array, is_normal: bool) -> Derivatives:
        """Arrays have the tasks on their first axis and the nodes on their last."""
        known, expected = self.problem.known[tasks], self._curvature[tasks]
        evidence: WeightEvidence = self.last.evidence_given_effects[0]
        (size, order), matrix, (a, b) = factor.shape, evidence.matrix[tasks], self.entries
        level = known @ state.loadings[:, : known.shape[1]].T

        # The normal posterior of u has the covariance C = (F'AF + I)^-1, for the evidence's A.
        spread = invert(precision := sandwich(matrix[:, :-1, :-1], factor) + np.eye(order))[0]
        gradient_in_u = -(apply(matrix[:, :-1, :-1], level) + matrix[:, :-1, -1]) @ factor
        # The draws take the dimensions by their spread, so the order of X's columns cannot matter.
        centre, rank = apply(spread, gradient_in_u)[..., None], np.argsort(self.spread.diagonal())
        root = np.linalg.cholesky(self._reach(spread)[:, rank[:, None], rank])
        nodes, shares = _nodes(order, count_nodes(self.spread))
        nodes = nodes[self._ranks[tasks] % len(nodes)]
        u = centre + root[:, rank.argsort()] @ nodes
        likelihood = self.problem.term.likelihood_at(state.likelihood)
        value, slope = self.rows.at(likelihood, tasks, level[..., None] + factor @ u)

        # p(y) = |root| sum_nodes share p(y | u) exp((z'z - u'u) / 2). The terms weigh the averages.
        logs = np.nan_to_num(value, nan=-np.inf) - 0.5 * (u * u).sum(1)
        if is_normal:
            logs = -0.5 * (precision @ (u - centre) * (u - centre)).sum(1)
        logs += np.log(shares) + 0.5 * (nodes * nodes).sum(1)
        largest = logs.max(1, keepdims=True)
        share = np.exp(logs - largest)[:, None]
        total = share.sum(2, keepdims=True)
        share /= total
        slope = np.where(share > 1e-30, slope, 0.0)  # What counts for nothing may have overflowed.

        def mean(values: Array) -> Array:
            return (values @ transpose(share))[..., 0]

        def covariance(left: Array, right: Array) -> Array:
            return (share * (left - mean(left)[..., None])) @ transpose(right)

        # The expected curvature A is Cov(slope, h) along F. What the normal posterior's misses
        # there scales the rows' curvatures alike, and the rest is a change of low rank.
        factor = np.pad(factor, ((0, slope.shape[1] - size), (0, 0)))
        h, along = factor.T @ slope - u, expected @ factor
        missed = covariance(slope + along @ u, h)
        excess = (missed * factor).sum((1, 2)) / ((along * factor).sum((1, 2)) + _FAINT)
        expected[:, :size, :size] *= 1 + excess[:, None, None]
        missed[:, :size] -= excess[:, None, None] * along[:, :size]
        back = np.linalg.solve(factor.T @ along + _FAINT * np.eye(order), transpose(along))
        change = (missed - 0.5 * transpose(back) @ factor.T @ missed) @ back
        expected = expected + change + transpose(change)

        # Louis (1982) for the prior mean and the parameters, with u moving by -G' as they do:
        # the score is slope - G h, and the information (I - GF') A (I - FG') + GG' - Var(score).
        gain = along @ spread
        score, passed = slope - gain @ h, np.eye(len(factor)) - gain @ factor.T
        information = passed @ expected @ transpose(passed) + gain @ transpose(gain)
        information -= covariance(score, score)

        # T has the score uu' - I. With r = u - centre + C h, which is zero for a quadratic,
        # E[u] = centre + E[r] and E[uu'] = centre centre' + C + E[r (u + centre)'].
        rest, centre, plain = u - centre + spread @ h, centre[..., 0], u[:, a] * u[:, b]
        first, reach = centre + mean(rest), u + centre[..., None]
        second = outer(centre, centre) + spread + (share * rest) @ transpose(reach)
        second = 0.5 * (second + transpose(second))
        # A change in T reweighs the nodes by its score, and moves h by 2 T u.
        crossed = 2 * gain[..., a] * first[:, None, b] - covariance(score, plain)
        among = (2 * np.eye(order)[b[:, None], a] * second[:, a[:, None], b]).sum(0)
        moved = (second + outer(first, centre))[:, a[:, None], b]
        among -= 2 * (spread[:, b[:, None], a] * moved).sum(0)
        among -= covariance(plain, rest[:, a] * reach[:, b]).sum(0)

        # A loading multiplies one of the task's regressors, and a parameter their first, a one.
        is_parameter = np.tile(np.arange(known.shape[1]) == 0, (len(factor) - size, 1))
        free = np.vstack([self.free, is_parameter])
        crossed = np.einsum("kdp,kt->dtp", crossed, known)[free]
        return Derivatives(
            float((np.log(total[..., 0]) + largest).sum() + np.log(diagonal(root)).sum()),
            np.r_[(mean(score).T @ known)[free], (second - np.eye(order)).sum(0)[a, b]],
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
    n_nodes: int = 5,
) -> RowTerms:
    """Average the log-likelihood and its derivatives, where ``expectation`` may give a bound."""
    points, shares = _rule(n_nodes)
    each = [likelihood.log_density(y, mean + z * np.sqrt(variance), columns) for z in points]
    return RowTerms(*np.tensordot(shares, [np.broadcast_arrays(*e) for e in each], 1))


_at_two_nodes = partial(_averaged, n_nodes=2)


def _averaged_with_statistics(likelihood: StandardisedLikelihood, *rows: Any) -> RowTerms:
    """Add that average's gradient and minus its Hessian in the parameters."""
    terms, own = _averaged(likelihood, *rows), likelihood.likelihood

    def value(moved: Likelihood) -> Array:
        return (terms if moved is own else _averaged(replace(likelihood, likelihood=moved), *rows))[
            0
        ]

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
