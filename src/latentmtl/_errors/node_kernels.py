"""Placing the nodes of ``quadrature.py``, and averaging over them: the twins of compiled/nodes.h.

Arrays have the tasks on their first axis and the nodes on their last. A task's weights are
``level + F u``, and the normal posterior of u has the mean ``centre`` and the covariance C, which
is the ``spread``.

Plain averages would be lost in the nodes' error wherever the rows say much or little, so each has a
control variate that makes it exact for a quadratic log-likelihood. These come from Stein's
identity: the log posterior's gradient h in u has ``E[h] = 0`` and ``E[h f(u)'] = -E[df/du]'``.
"""

import numpy as np

from latentmtl._numerics.compiled import are_small, twin
from latentmtl._numerics.linalg import diagonal, outer, transpose
from latentmtl._typing import Array

_FAINT = 0.05
"""Where the rows say less than this share of what the prior says, the draws show only noise."""


@twin(are_small)
def place_nodes(
    reach: Array,
    centre: Array,
    ranking: Array,
    sets: Array,
    standard: Array,
    level: Array,
    factor: Array,
    u: Array,
    weights: Array,
    logs: Array,
) -> None:
    """Give each task its set of ``standard`` nodes, moved to have the covariance ``reach``.

    They take the dimensions in the order of the ``ranking``. ``logs`` is the log density of u's
    prior over that of the normal which the nodes stand for.
    """
    root, nodes = np.linalg.cholesky(reach[:, ranking[:, None], ranking]), standard[sets]
    np.add(centre[..., None], root[:, ranking.argsort()] @ nodes, out=u)
    np.add(level[..., None], factor @ u, out=weights)
    logs[:] = 0.5 * (nodes * nodes - u * u).sum(1) + np.log(diagonal(root)).sum(1, keepdims=True)


@twin(are_small)
def node_sums(
    slope: Array,
    u: Array,
    share: Array,
    centre: Array,
    spread: Array,
    expected: Array,
    factor: Array,
    is_weight: Array,
    a: Array,
    b: Array,
    mean_score: Array,
    information: Array,
    crossed: Array,
    excess_scatter: Array,
    among: Array,
) -> None:
    """Find the gradient and minus the Hessian of the log marginal likelihood.

    The log-likelihood's ``slope``, and its curvature ``expected`` under the normal posterior, are
    in the weights and then the parameters, for which the factor has rows of zeros. ``share`` is
    each node's part in the posterior.

    Each task gets its score and information in the prior mean and the parameters, and the terms
    between those and the entries (a, b) of T. The score in all of T, which is ``E[uu'] - I``, and
    the information ``among`` those entries are summed over the tasks.
    """
    share, eye = share[:, None], np.eye(factor.shape[1])
    slope = np.where(share > 1e-30, slope, 0.0)  # What counts for nothing may have overflowed.

    def mean(values: Array) -> Array:
        return (values @ transpose(share))[..., 0]

    def covariance(left: Array, right: Array) -> Array:
        return (share * (left - mean(left)[..., None])) @ transpose(right)

    # The expected curvature A is Cov(slope, h) along F. What the normal posterior's misses
    # there scales the rows' curvatures alike, and the rest is a change of low rank.
    h, along = factor.T @ slope - u, expected @ factor
    missed = covariance(slope + along @ u, h)
    excess = (missed * factor).sum((1, 2)) / ((along * factor).sum((1, 2)) + _FAINT)
    by_weight = excess[:, None, None] * is_weight[:, None]
    missed -= by_weight * along
    back = np.linalg.solve(factor.T @ along + _FAINT * eye, transpose(along))
    change = (missed - 0.5 * transpose(back) @ factor.T @ missed) @ back
    expected = expected * (1 + by_weight * is_weight) + change + transpose(change)

    # Louis (1982) for the prior mean and the parameters, with u moving by -G' as they do:
    # the score is slope - G h, and the information (I - GF') A (I - FG') + GG' - Var(score).
    gain = along @ spread
    score, passed = slope - gain @ h, np.eye(len(factor)) - gain @ factor.T
    mean_score[:] = mean(score)
    information[:] = passed @ expected @ transpose(passed) + gain @ transpose(gain)
    information -= covariance(score, score)

    # T has the score uu' - I. With r = u - centre + C h, which is zero for a quadratic,
    # E[u] = centre + E[r] and E[uu'] = centre centre' + C + E[r (u + centre)'].
    rest, plain = u - centre[..., None] + spread @ h, u[:, a] * u[:, b]
    first, reach = centre + mean(rest), u + centre[..., None]
    second = outer(centre, centre) + spread + (share * rest) @ transpose(reach)
    second = 0.5 * (second + transpose(second))
    excess_scatter[:] = (second - eye).sum(0)
    # A change in T reweighs the nodes by its score, and moves h by 2 T u.
    crossed[:] = 2 * gain[..., a] * first[:, None, b] - covariance(score, plain)
    among[:] = (2 * eye[b[:, None], a] * second[:, a[:, None], b]).sum(0)
    moved = (second + outer(first, centre))[:, a[:, None], b]
    among -= 2 * (spread[:, b[:, None], a] * moved).sum(0)
    among -= covariance(plain, rest[:, a] * reach[:, b]).sum(0)
