"""The M-step for the parameters of the blocks' priors.

Plain EM moves a variance slowly when most levels have few rows. This is a Newton step on the
marginal likelihood, with the average information of Gilmour, Thompson and Cullis (1995).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from latentmtl._joint.layout import Layout
from latentmtl._joint.levels import Levels, Precision
from latentmtl._joint.system import JointSystem
from latentmtl._numerics.solvers import bounded_newton_step
from latentmtl._typing import Array

_STEP = 1e-5


def penalty(layout: Layout, parameters: Array) -> float:
    """Return minus the log prior of all blocks' parameters, at unit strength."""
    return sum(levels.penalty(own) for levels, own in layout.with_parameters(parameters))


@dataclass(frozen=True)
class NoiseTerms:
    """What it takes to move the logarithm of a Gaussian noise variance in the same step."""

    slope: float  # of the objective
    squared_residuals: float  # at the posterior means, over the noise variance
    own_means: Array  # of the system's unknowns before the coefficients


def newton_step(
    system: JointSystem,
    parameters: Array,
    coefficients: list[Array],
    strength: float,
    noise: NoiseTerms | None,
) -> tuple[Array, float]:
    """Return better parameters and the change in the log noise, given the posterior at these."""
    layout, found = system.layout, system.covariances
    # How each parameter changes the prior's pull on the means. The noise has the last column.
    pulls = np.zeros((len(system.is_with_tasks), len(parameters) + 1))
    by_block = layout.by_block(pulls[system.n_own :])
    slopes: list[float] = []
    under_prior, of_penalty = [], []
    for b, (levels, own) in enumerate(layout.with_parameters(parameters)):
        columns = by_block[b][..., len(slopes) : len(slopes) + len(own)]
        for j, change in enumerate(_precision_changes(levels, own)):
            columns[..., j] = change.times(coefficients[b])
            square = np.vdot(columns[..., j], coefficients[b])
            trace = change.trace_with(found.levels[b], found.with_next[b])
            slopes.append(0.5 * (change.log_determinant - square - trace))
        under_prior.append(np.einsum("lwi,lwj->ij", columns, levels.covariance_times(own, columns)))
        of_penalty.append(strength * _slope_and_bend(levels.penalty, own))
        if noise is not None:
            by_block[b][..., -1] = system.priors[b].times(coefficients[b])
            pulls[: system.n_own, -1] = noise.own_means
    under_prior.append(np.full((1, 1), 1.0 if noise is None else noise.squared_residuals))
    slopes.append(0.0 if noise is None else noise.slope)

    information = 0.5 * (block_diag(*under_prior) - pulls.T @ system.factorisation.solve(pulls))
    penalty_slope, penalty_bend = np.hstack([*of_penalty, [[0.0], [strength]]])
    gradient = np.array(slopes) - penalty_slope
    # On the scale of logarithms the likelihood also bends by its slope, which near a variance of
    # zero is all the bend there is.
    damping = np.maximum(np.abs(gradient), -2 * np.array(slopes))
    damping[-1] = abs(gradient[-1])  # The noise is a log variance, and the rest log deviations.
    curvature = information + np.diag(np.abs(penalty_bend) + damping + 1e-9)
    limits = np.column_stack([layout.limits, [-np.inf, np.inf]])
    moved = bounded_newton_step(np.append(parameters, 0.0), gradient, curvature, *limits)
    return moved[:-1], float(moved[-1])


def _precision_changes(levels: Levels, parameters: Array) -> list[Precision]:
    """Differentiate the precision in each parameter."""
    result = []
    for step in _STEP * np.eye(len(parameters)):
        above: Any = levels.precision(parameters + step)
        below: Any = levels.precision(parameters - step)
        changes = ((a - b) / (2 * _STEP) for a, b in zip(above, below, strict=True))
        result.append(Precision(*changes))
    return result


def _slope_and_bend(function: Callable[[Array], float], point: Array) -> Array:
    """Return the first and second derivative in each entry."""
    steps = _STEP * np.eye(len(point))
    above, below = (np.array([function(point + step) for step in each]) for each in (steps, -steps))
    return np.array(
        [(above - below) / (2 * _STEP), (above + below - 2 * function(point)) / _STEP**2]
    )
