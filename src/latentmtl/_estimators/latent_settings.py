"""From the settings of ``LatentMTL`` to what the fit is given."""

from typing import Any

import numpy as np

from latentmtl._checks import check_flag, check_number, check_option
from latentmtl._data.encoding import LevelRules
from latentmtl._data.schema import Schema
from latentmtl._estimators import settings
from latentmtl._point import PointEstimation
from latentmtl._selection.specification import Constraints, Specification
from latentmtl._typing import Array
from latentmtl.likelihoods import Likelihood
from latentmtl.priors import Prior


def check_settings(estimator: Any, prior: Prior) -> None:
    """Refuse settings that are not valid, alone or together."""
    settings.check_common(estimator, prior, has_reml=True)
    has_other_prior = estimator.n_components != 0 and not prior.rotation_invariant
    if settings.is_reml(estimator.regularization) and has_other_prior:
        raise ValueError(
            f"regularization='reml' needs normal tasks, but prior={estimator.prior!r}. Use "
            "prior='normal', or regularization=0."
        )
    check_number("components_l1", estimator.components_l1, 0)
    check_flag("fit_intercept", estimator.fit_intercept)
    check_flag("fit_mean", estimator.fit_mean)
    check_flag("warm_start", estimator.warm_start)
    if not isinstance(estimator.inference, PointEstimation):
        options = ("auto", "variational", "point")
        check_option("inference", estimator.inference, options, " or a PointEstimation")
    is_redundant = estimator.covariance_type == "full" and prior.rotation_invariant
    if estimator.components_l1 and is_redundant and estimator.n_components == "auto":
        raise ValueError(
            "components_l1 makes the components sparse, but n_components='auto' adds none to "
            "covariance_type='full'. Give a number, or use covariance_type='diag'."
        )
    if estimator.components_l1 and estimator.n_components == 0:
        raise ValueError(
            "components_l1 makes the components sparse, but n_components=0. Ask for some, or "
            "set components_l1=0."
        )


def level_rules(estimator: Any, likelihood: Likelihood) -> LevelRules:
    """Say what may be done with a column of labels."""
    obstacle = "point estimation" if settings.asks_for_points(estimator.inference) else None
    is_unregularised = settings.is_unregularised(estimator.regularization)
    return LevelRules(
        has_constant=bool(estimator.fit_intercept),
        obstacle=obstacle,
        needs_own_weights=likelihood._has_alternatives,
        fixed=estimator.shared_features if is_unregularised else None,
    )


def specify(
    estimator: Any,
    schema: Schema,
    prior: Prior,
    likelihood: Likelihood,
    constraints: Constraints | None = None,
) -> Specification:
    """Gather the settings, for the columns that the schema has found."""
    settings.check_size(estimator.n_components, prior, schema)
    is_restricted = settings.is_reml(estimator.regularization)
    may_vary = _may_vary(estimator, schema)
    if not (estimator.fit_intercept or may_vary.any() or constraints):
        raise ValueError(
            "No weight is left to differ between tasks. Set fit_intercept=True, or take a "
            "feature out of shared_features."
        )
    return Specification(
        prior=prior,
        likelihood=likelihood,
        n_components=settings.or_default(estimator.n_components, None),
        covariance_type=estimator.covariance_type,
        may_vary=may_vary,
        fit_intercept=bool(estimator.fit_intercept),
        fit_mean=bool(estimator.fit_mean),
        regularization=float(
            settings.or_default(estimator.regularization, float(not is_restricted))
        ),
        components_l1=float(estimator.components_l1),
        n_init=settings.or_default(estimator.n_init, prior.n_starts),
        max_iter=estimator.max_iter,
        tol=estimator.tol,
        adds_starts=estimator.n_init == "auto",
        features=schema.columns.feature_map,
        task_features=schema.columns.task_feature_map,
        is_restricted=is_restricted,
        constraints=constraints,
    )


def _may_vary(estimator: Any, schema: Schema) -> Array:
    names = schema.columns.feature_names
    may_vary = np.ones(len(names), bool)
    may_vary[list(schema.columns.feature_map.gaps)] = False
    shared = schema.columns.locate_features("shared_features", estimator.shared_features)
    may_vary[list(shared)] = False
    return may_vary
