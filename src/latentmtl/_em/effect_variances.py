"""The M-step for the parameters of the blocks' priors.

Plain EM moves a variance slowly when most levels have few rows. This is a Newton step on the
marginal likelihood, with the average information of Gilmour, Thompson and Cullis (1995).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
from scipy.linalg import block_diag

from latentmtl._evidence.levels import Levels, Precision
from latentmtl._numerics.products import product
from latentmtl._numerics.solvers import DIFFERENCE, bounded_newton_step, two_derivatives
from latentmtl._solvers.marginals import Marginals
from latentmtl._solvers.sparse.posterior import EffectsPosterior
from latentmtl._typing import Array


@dataclass(frozen=True)
class NoiseTerms:
    """What it takes to move the logarithm of a Gaussian noise variance in the same step."""

    slope: float  # of the objective
    squared_residuals: float  # at the posterior means, over the noise variance
    own_means: Array  # of the system's unknowns before the coefficients

    @classmethod
    def of(cls, posteriors: Sequence[Any], slope: float) -> Self:
        """Read them off each branch's ``WidenedPosterior``."""
        squares, own_means = 0.0, []
        for each in posteriors:
            branch, evidence = each.effects.branch, each.given.marginal.evidence
            point = np.vstack([each.mean.T, np.ones(len(each.mean))]).T[..., None]
            gradient = product(evidence.matrix, point, -evidence.task_scale * branch.root_share)
            squares -= float(np.sum(product(point.swapaxes(1, 2), gradient, branch.root_share)))
            own_means.append(product(branch.factor.T, gradient[:, :-1]))
        return cls(slope, squares, np.concatenate(own_means, axis=None))


def newton_step(
    marginals: Marginals,
    parameters: Array,
    strength: float,
    noise: NoiseTerms | None,
) -> tuple[Array, float]:
    """Return better parameters and the change in the log noise, given the posterior at these."""
    effects = cast(EffectsPosterior, marginals.effects)
    system, coefficients = effects.system, effects.coefficients
    layout, found = system.layout, system.covariances
    if marginals.loadings_error is not None:
        found = marginals.loadings_error.added_to(found)
    # How each parameter changes the prior's gradient at the means. The noise has the last column.
    changes = np.zeros((len(system.is_with_tasks), len(parameters) + 1))
    by_block = layout.by_block(changes[system.n_own :])
    slopes: list[float] = []
    under_prior, of_penalty, of_correlations = [], [], []
    for b, (levels, own) in enumerate(layout.with_parameters(parameters)):
        columns = by_block[b][..., len(slopes) : len(slopes) + len(own)]
        for j, change in enumerate(_precision_changes(levels, own)):
            columns[..., j] = change.times(coefficients[b])
            square = np.vdot(columns[..., j], coefficients[b])
            trace = change.trace_with(found.levels[b], found.with_next[b])
            slopes.append(0.5 * (change.log_determinant - square - trace))
        under_prior.append(np.einsum("lwi,lwj->ij", columns, levels.covariance_times(own, columns)))
        of_correlations.append(levels.correlation_curvature(own, coefficients[b], found.levels[b]))
        of_penalty.append(strength * two_derivatives(levels.penalty, own))
        if noise is not None:
            by_block[b][..., -1] = system.priors[b].times(coefficients[b])
    changes[: system.n_own, -1] = 0.0 if noise is None else noise.own_means
    under_prior.append(np.full((1, 1), 1.0 if noise is None else noise.squared_residuals))
    slopes.append(0.0 if noise is None else noise.slope)

    reduced, solved = system.factorisation.forward(changes)
    information = 0.5 * (block_diag(*under_prior) - reduced.T @ solved)
    information += block_diag(*of_correlations, 0.0)
    penalty_slope, penalty_curvature = np.hstack([*of_penalty, [[0.0], [strength]]])
    gradient = np.array(slopes) - penalty_slope
    # On the scale of logarithms the slope adds to the likelihood's curvature, and near a variance
    # of zero it is all the curvature there is.
    damping = np.maximum(np.abs(gradient), -2 * np.array(slopes))
    damping[-1] = abs(gradient[-1])  # The noise is a log variance, and the rest log deviations.
    curvature = information + np.diag(np.abs(penalty_curvature) + damping + 1e-9)
    limits = np.column_stack([layout.limits, [-np.inf, np.inf]])
    moved = bounded_newton_step(np.append(parameters, 0.0), gradient, curvature, *limits)
    return moved[:-1], float(moved[-1])


def _precision_changes(levels: Levels, parameters: Array) -> list[Precision]:
    """Differentiate the precision in each parameter."""
    result = []
    for step in DIFFERENCE * np.eye(len(parameters)):
        above: Any = levels.precision(parameters + step)
        below: Any = levels.precision(parameters - step)
        slopes = ((a - b) / (2 * DIFFERENCE) for a, b in zip(above, below, strict=True))
        result.append(Precision(*slopes))
    return result
