"""Confidence limits for variances, at every coverage at once.

A variance v, plus a shift for the variance of a level's own estimate, is about a multiple of a
chi-squared variable. So ``t = log((v + shift) / (estimate + shift))`` is nearly straight in the
normal score of a limit, and a table of it interpolates well. With few levels, the profile of the
likelihood gives t instead.
"""

from collections.abc import Iterator

import numpy as np
from scipy.interpolate import PchipInterpolator, make_interp_spline
from scipy.optimize import minimize
from scipy.special import chdtri, ndtr

from latentmtl._model.figures import SCORES, VarianceLimits
from latentmtl._significance.directions import root_amounts, root_hessian
from latentmtl._significance.parameters import count_fitted_rows
from latentmtl._significance.variances import VarianceErrors
from latentmtl._typing import Array

_LEAST_FREEDOM = 0.5
_MANY_LEVELS = 100
"""With this many in effect, the chi-squared limits of a deviation are the profile's within 1%."""
_SCORE_STEP, _LAST_SCORE, _MOST_STEPS = 0.7, 3.3, 7
"""The profile is traced in such steps as far as a coverage of 99.9%, and then runs straight on."""


def variance_limits(
    errors: VarianceErrors, variance: Array, slopes: Array, least: Array
) -> VarianceLimits:
    """Find the limits of variances, given their slopes in the sources' changes.

    The standard error and the effective number of levels give the shift and the degrees of
    freedom. ``least`` holds the squared errors that quadrature has found, or zeros.
    """
    (first, second), count = errors.derivatives, slopes.shape[1]
    n_levels = first.traces[1, :count] ** 2 / np.maximum(np.diag(second.products[1])[:count], 1e-12)
    on_variances = np.abs(slopes * np.concatenate([own.is_variance for own in errors.directions]))
    freedom = np.r_[0.0, n_levels][np.pad(on_variances, ((0, 0), (1, 0))).argmax(1)]

    in_all = np.column_stack([slopes, variance]) if errors.has_noise else slopes
    error = np.maximum(((in_all @ errors.expected_root) ** 2).sum(1), 1e-300)
    # On a few labels or counts, the quadratics claim to know more than the rows do.
    excess = np.maximum(least / error, 1.0)
    error = error * excess
    freedom = np.maximum(np.maximum(freedom / excess, 2 * variance**2 / error), _LEAST_FREEDOM)
    total = np.sqrt(error * freedom / 2)
    table = np.log(freedom / chdtri(freedom, ndtr(SCORES)[:, None]))
    for j in np.flatnonzero((freedom < _MANY_LEVELS) & errors.is_at_maximum):
        traced = _profile(errors, np.r_[variance[j], slopes[j]] / total[j], freedom[j])
        scores, values = np.transpose(sorted(traced))
        if scores[-1] > 1:  # Otherwise the likelihood is flat, as the wide limits already say.
            between = PchipInterpolator(scores, values, extrapolate=False)(SCORES)
            beyond = make_interp_spline(scores, values, 1)(SCORES)
            table[:, j] = np.where(np.isnan(between), beyond, between)
    return VarianceLimits(total - variance, np.minimum(table + np.log(total), 700.0))


def _profile(errors: VarianceErrors, line: Array, freedom: float) -> Iterator[tuple[float, float]]:
    """Yield points of the profile: the signed root of the rise in deviance, and t.

    ``line`` holds the variance and its slopes, over the shifted variance. A minimum of the deviance
    plus any penalty on t lies on the profile, so each point is one unconstrained search, in the
    entries of the sources' Cholesky roots and the logarithm of the noise.
    """
    directions, (first, second) = errors.directions, errors.derivatives
    kind = int(errors.model.record.details.is_restricted)
    n_rows = count_fitted_rows(errors.model) - kind * len(first.covariance)
    is_variance = np.concatenate([each.is_variance for each in directions])
    roots = np.sqrt(np.concatenate([each.reliability for each in directions]))

    def evaluate(point: Array) -> tuple[Array, Array]:
        """Return the deviance and t, and their gradients."""
        scale, amounts = np.exp(point[-1]), root_amounts(directions, point[:-1])
        at = errors.working.linear.gradient(directions, amounts + 1e-8 * is_variance)
        deviance = at.log_determinants[kind] + n_rows * point[-1] + at.residual / scale
        variance = scale * (line[0] + line[1:] @ amounts)
        shifted = max(variance + 1 - line[0], 1e-12)
        in_amounts = at.traces[kind] - at.squares / scale, scale * line[1:] / shifted
        in_roots = [root_hessian(directions, each) @ point[:-1] for each in in_amounts]
        in_scale = n_rows - at.residual / scale, variance / shifted
        return np.array([deviance, np.log(shifted)]), np.column_stack([in_roots, in_scale])

    def penalised(steps: Array, start: Array, target: float) -> tuple[float, Array]:
        (deviance, t), gradients = evaluate(start + units @ steps)
        tried.append((deviance + freedom * (t - target) ** 2, deviance, t))
        return tried[-1][0], (gradients[0] + 2 * freedom * (t - target) * gradients[1]) @ units

    fitted = np.append(roots * is_variance, 0.0)
    least = evaluate(fitted)[0][0]
    # The searches run in units of about a standard error.
    in_root = np.append((1 + is_variance) * np.maximum(roots, 0.3), 1.0)
    of_penalty = 2 * freedom * np.outer(*[np.append(line[1:], line[0])] * 2)
    hessian = (second.products[kind] + of_penalty) * np.outer(in_root, in_root)
    units = np.linalg.cholesky(np.linalg.inv(hessian + 0.1 * np.eye(len(fitted))))
    yield 0.0, 0.0
    for side in (-1, 1):
        point, score, t, step = fitted.copy(), 0.0, 0.0, _SCORE_STEP * np.sqrt(2 / freedom)
        for _ in range(_MOST_STEPS):
            # A root of zero is a stationary point, which the search would never leave.
            point[:-1][is_variance & (np.abs(point[:-1]) < 0.05)] = 0.05
            tried: list[tuple[float, float, float]] = []
            rise = 2 * (score + _SCORE_STEP) * _SCORE_STEP / step  # What the penalty must balance.
            target = t + side * (step + rise / (2 * freedom))
            found = minimize(penalised, 0 * point, (point, target), "BFGS", True, tol=0.02)
            _, deviance, reached = min(tried)
            gain = np.sqrt(max(deviance - least, 0.0)) - score
            if gain < 0.01 or side * (reached - t) < 0.01 * step:
                break
            step = min(_SCORE_STEP * abs(reached - t) / gain, 2.0)
            point, score, t = point + units @ found.x, score + gain, reached
            yield side * score, t
            if score > _LAST_SCORE:
                break
