"""The units in which the priors hold, and the columns that may be centred within tasks."""

from dataclasses import replace

import numpy as np

from latentmtl._evidence.centring import Centring
from latentmtl._rows.feature_map import FeatureMap
from latentmtl._rows.profile import ColumnProfile
from latentmtl._rows.scaling import Moments, Scaling, reciprocal
from latentmtl._selection.specification import Specification
from latentmtl._tables.source import Source
from latentmtl._typing import Array

_ORDINARY_KURTOSIS = 3.0
ROBUST_SPREADS = 3.0
"""The largest unit of a long-tailed column, in robust spreads. Losses are the same from 1 to 10."""
_LEAST_BETWEEN_SHARE = 0.2
"""Beyond what chance gives, before a column's slopes within and between tasks are told apart."""


def standardise(source: Source, specification: Specification, keep_scale: bool) -> Scaling:
    """Choose the units inside. ``keep_scale`` gives all columns one factor."""
    return scaling_of(*source.moments(specification.likelihood), specification, keep_scale)


def scaling_of(
    features: Moments, response: Moments, specification: Specification, keep_scale: bool
) -> Scaling:
    """Standardise the columns and, under an identity link, y."""
    origin, spread = features.standardise(centre=specification.fit_intercept)
    if specification.constraints is not None:
        is_kept = specification.constraints.keeps_origin
        origin, spread = np.where(is_kept, features.standardise(centre=False), (origin, spread))
    if keep_scale and spread.any():
        spread = np.where(spread > 0, np.sqrt(np.mean(spread[spread > 0] ** 2)), 0.0)
    (y_origin,), (y_scale,) = response.standardise(centre=specification.has_mean_intercept)
    if not specification.likelihood.identity_link:
        y_scale = 1.0
    y_scale = float(y_scale) or abs(float(y_origin)) or 1.0
    factor = reciprocal(spread)
    factor = factor if keep_scale else specification.features.with_common_scale(factor)
    return Scaling(origin, factor, specification.fit_intercept, float(y_origin), y_scale)


def allowing_for_tails(
    scaling: Scaling, source: Source, profile: ColumnProfile, specification: Specification
) -> Scaling:
    """Measure a rare or skewed column by its large values, and not by its standard deviation.

    A flag that is set in one row of 400 lies 20 deviations out. A prior that suits an ordinary
    column would give it an enormous effect. But where predictions are bounded, as probabilities
    are, the few most extreme rows can do no harm, and must not set the unit.
    """
    likelihood, copies = specification.likelihood, specification.n_predictors
    factor = scaling.factor / _tail_factor(profile.kurtosis)
    origin = scaling.origin.copy()
    is_long = profile.has_rare_values & ~specification.features.in_sets(len(origin))
    if is_long.any() and not (likelihood.identity_link or likelihood.log_link):
        found = source.robust_moments(np.flatnonzero(is_long[::copies])).repeat(copies, axis=1)
        median, reach = found[0], ROBUST_SPREADS * found[1]
        factor[is_long] = np.maximum(factor[is_long], reciprocal(reach))
        is_moved = (origin[is_long] != 0) & (reach > 0)  # Zero is where the user has pinned it.
        near = np.clip(origin[is_long], median - reach, median + reach)
        origin[is_long] = np.where(is_moved, near, origin[is_long])
    return replace(scaling, origin=origin, factor=specification.features.with_common_scale(factor))


def _tail_factor(kurtosis: Array) -> Array:
    return np.sqrt(np.maximum(kurtosis / _ORDINARY_KURTOSIS, 1.0))


def differs_between_tasks(profile: ColumnProfile, counts: Array) -> Array:
    """Say which features move within tasks, but differ between them far beyond chance."""
    n_tasks, n_rows = np.count_nonzero(counts), counts.sum()
    if n_rows <= n_tasks:
        return np.zeros(len(profile.mean), bool)
    intraclass = 1 - profile.within_share * (n_rows - 1) / (n_rows - n_tasks)
    return profile.moves_within_tasks & (intraclass > _LEAST_BETWEEN_SHARE)


def columns_between_tasks(profile: ColumnProfile, counts: Array, features: FeatureMap) -> Array:
    """Return those features, but for the levels of a column, which must keep one scale."""
    differs = differs_between_tasks(profile, counts)
    return np.flatnonzero(differs & ~features.in_sets(len(differs)))


def centre_within_tasks(
    source: Source, scaling: Scaling, profile: ColumnProfile, features: Array, task_features: Array
) -> tuple[Scaling, Centring, Array]:
    """Return units in which these features are measured within tasks, and the tasks' centres."""
    spread, means = profile.spread[features], profile.task_means[:, features]
    in_user_units = profile.mean[features] + spread * means
    variance, fourth_moment = source.within_task_powers(features, in_user_units)
    factor, origin = scaling.factor.copy(), scaling.origin.copy()
    origin[features] = profile.mean[features]
    # What is left of a column that was constant within tasks after all is rounding error.
    within = np.maximum(np.sqrt(variance), 1e-7 * spread)
    factor[features] = 1 / (within * _tail_factor(fourth_moment / within**4))

    # The profile's columns have unit variance; the design's have these standard deviations.
    deviation = profile.spread * factor
    own = deviation[features]
    between = profile.between[np.ix_(features, features)]
    values, vectors = np.linalg.eigh(between)
    is_kept = values > 1e-12 * values[-1]
    on_row, on_task, error = _predicted_means(profile, features, task_features, source.counts)
    on_slopes = own[:, None] * on_row * reciprocal(deviation)
    centring = Centring(
        columns=features + 1,
        whitening=vectors[:, is_kept] / np.sqrt(values[is_kept]) / own[:, None],
        reliability=np.hstack([np.zeros((len(features), 1)), on_slopes]),
        on_task_features=own[:, None] * on_task,
        error=error * np.outer(own, own),
    )
    return replace(scaling, origin=origin, factor=factor), centring, means * own


def _predicted_means(
    profile: ColumnProfile, features: Array, task_features: Array, counts: Array
) -> tuple[Array, Array, Array]:
    """Regress a task's means of these features on one of its rows and on its task features.

    Returns the weights on the row, those on a one and the task features, and the error covariance.
    """
    shares = counts / counts.sum()
    typical = shares @ task_features
    weighted = (task_features - typical).T * shares
    crossed = weighted @ profile.task_means
    moments = np.block(
        [[profile.correlation, crossed.T], [crossed, weighted @ (task_features - typical)]]
    )
    with_means = np.hstack([profile.between[features], crossed[:, features].T])
    weights = with_means @ np.linalg.pinv(moments, 1e-13, hermitian=True)
    error = profile.between[np.ix_(features, features)] - weights @ with_means.T
    on_row, on_task = np.split(weights, [len(profile.mean)], axis=1)
    return on_row, np.column_stack([-on_task @ typical, on_task]), error
