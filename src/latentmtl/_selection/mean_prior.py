"""The prior on the mean slopes, whose scale and shape are learned from the data.

Each slope has a Student t prior with a common scale, so that many weak or rare columns are shrunk
while a strong one is not. Columns that are nearly collinear, such as a year and its square, can
need huge slopes that cancel. So the prior may instead be put on decorrelated columns, and the
evidence decides. The levels of a column share a normal prior instead, whose standard deviation has
a half-Cauchy prior. All this works on the bound as a quadratic in the mean.
"""

from dataclasses import dataclass

import numpy as np

from latentmtl._em.loadings import LoadingsPrior
from latentmtl._em.problem import EStep
from latentmtl._numerics.linalg import solve
from latentmtl._selection.setup import Setup
from latentmtl._typing import Array

_FREEDOM = 3.0
_SCALE_SHAPE = 2.0
"""Of the gamma prior on the squared scale. It takes over four null slopes to outweigh it."""
_LEAST_SCALE = 0.15
_SHARING_FEATURES = 5
_COLLINEAR, _ALIASED = 0.05, 1e-13
"""Eigenvalues of the columns' correlation below which a direction is stretched, and ignored."""
_STEPS = 12


@dataclass(frozen=True)
class _Fit:
    precision: Array
    log_evidence: float


def learn_mean_precision(setup: Setup, last: EStep, correlation: Array) -> Array:
    """Return the precision matrix of the normal prior that stands in for the t."""
    prior, state, first = setup.problem.loadings_prior, last.state, setup.first_slope
    used = np.flatnonzero(setup.table.scaling.factor)
    result = np.diag(prior.ridge)
    if not len(used):
        return result
    curvature, shift = _slopes_alone(prior, last, (first + used) * state.loadings.shape[1])

    features, bases = setup.specification.features, [np.eye(len(used))]
    ties = np.unique(features.ties(len(correlation))[used], return_inverse=True)[1]
    values, vectors = np.linalg.eigh(features.apart(correlation)[np.ix_(used, used)])
    is_collinear = (values > _ALIASED) & (values < _COLLINEAR)
    if is_collinear.any():
        stretch = np.sqrt(_COLLINEAR / np.where(is_collinear, values, _COLLINEAR))
        bases.append((vectors * stretch) @ vectors.T)
    fits = [_fit_scales(basis @ curvature @ basis, basis @ shift, ties) for basis in bases]
    best = int(np.argmax([fit.log_evidence for fit in fits]))
    inverse = np.linalg.inv(bases[best])
    learned = (inverse * fits[best].precision) @ inverse
    result[np.ix_(first + used, first + used)] = setup.specification.regularization * learned
    return result


def _slopes_alone(prior: LoadingsPrior, last: EStep, slopes: Array) -> tuple[Array, Array]:
    """Return A and b in the log-likelihood ``-x'Ax / 2 + b'x`` of some flattened loadings.

    The other loadings are integrated out under their own priors.
    """
    loadings, roots = last.state.loadings, last.state.roots
    bound = last.marginals.loadings_bound(loadings, last.regressors)
    assert bound.matrix is not None
    others = np.setdiff1d(np.flatnonzero(prior.free(loadings.shape)), slopes)
    shift = bound.gradient.ravel() + bound.matrix @ loadings.ravel()
    among_others = (bound.matrix + prior.matrix(loadings, roots))[np.ix_(others, others)]
    crossed = bound.matrix[np.ix_(others, slopes)]
    passed = solve(among_others, crossed).T
    return (
        bound.matrix[np.ix_(slopes, slopes)] - passed @ crossed,
        shift[slopes] - passed @ shift[others],
    )


def _fit_scales(curvature: Array, shift: Array, ties: Array) -> _Fit:
    """Fit the t prior as a scale mixture of normals, by MacKay's fixed-point updates.

    Slopes that share their number in ``ties`` are the levels of a column.
    """
    sizes = np.bincount(ties)
    usual, is_level = min(1.0, _SHARING_FEATURES / len(sizes)), sizes[ties] > 1
    squared_scale, precision = usual, np.full(len(shift), 0.1 / usual)
    for _ in range(_STEPS):
        covariance = solve(curvature + np.diag(precision), np.eye(len(shift)))
        squares = (covariance @ shift) ** 2
        determined = np.clip(1 - precision * np.diag(covariance), 0.0, 1.0)
        ratio = ((precision * squares)[~is_level].sum() + 2 * _SCALE_SHAPE) / (
            determined[~is_level].sum() + 2 * _SCALE_SHAPE * squared_scale / usual
        )
        squared_scale = max(squared_scale * ratio, _LEAST_SCALE**2)
        determined, squares = (np.bincount(ties, each)[ties] for each in (determined, squares))
        of_levels = (determined + 2 / (1 + precision * usual)) / (squares + 1 / precision)
        of_slopes = (_FREEDOM + determined) / (_FREEDOM * squared_scale + squares)
        precision = np.where(is_level, of_levels, of_slopes)

    total = curvature + np.diag(precision)
    given_precision = shift @ solve(total, shift) + np.log(precision).sum()
    given_precision -= np.linalg.slogdet(total)[1]
    relative = precision * np.where(is_level, usual, squared_scale)
    of_levels = (np.log(relative) - 2 * np.log1p(relative)) / sizes[ties]
    of_precision = np.where(is_level, of_levels, _FREEDOM * (np.log(relative) - relative)).sum()
    of_scale = _SCALE_SHAPE * (np.log(squared_scale / usual) - squared_scale / usual)
    return _Fit(precision, float(0.5 * (given_precision + of_precision) + of_scale))
