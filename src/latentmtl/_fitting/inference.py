"""Choosing between variational inference and point estimation, and running the one chosen."""

from collections.abc import Callable
from typing import cast

import numpy as np

from latentmtl._fitting.alternation import OffsetFit, Refit, rough_refit
from latentmtl._fitting.fit import fit_variational
from latentmtl._model.fitted import FittedModel
from latentmtl._model.model import VariationalModel
from latentmtl._point import PointEstimation, fit_point
from latentmtl._point.plug_in import PlugInModel
from latentmtl._selection import cost
from latentmtl._selection.specification import Specification
from latentmtl._selection.starts import with_best_start
from latentmtl._selection.structure import StructureSearch
from latentmtl._tables.query import TaskSubset
from latentmtl._tables.source import LocalSource, Source
from latentmtl._typing import Array
from latentmtl.effects import OffsetEffect


def fit_model(
    source: Source,
    specification: Specification,
    inference: str | PointEstimation,
    subset: TaskSubset,
    rng: np.random.Generator,
    report: Callable[[float], None],
) -> FittedModel:
    """Fit by the inference asked for; "auto" is variational wherever that is affordable."""
    obstacle = _obstacle_to_point_estimation(source, specification)
    if inference in ("auto", "variational"):
        plan = _checked_plan(source, specification)
        if inference == "variational" or obstacle or plan.is_affordable:
            cost.check_memory(plan, source, specification)
            specification = with_best_start(source, specification, plan, subset)
            return fit_variational(source, specification, plan, subset, rng, report)
    if obstacle or source.rows is None:
        raise ValueError(f"Point estimation cannot serve {obstacle}. Use inference='variational'.")
    point = fit_point(
        source.rows,
        inference if isinstance(inference, PointEstimation) else PointEstimation(),
        prior=specification.prior,
        likelihood=specification.likelihood,
        n_components=specification.n_components,
        task_features=subset.task_features,
        varying=specification.may_vary,
        fit_intercept=specification.fit_intercept,
        fit_mean=specification.fit_mean,
        regularization=specification.regularization,
        components_l1=specification.components_l1,
        n_init=specification.n_init,
        max_iter=specification.max_iter,
        tol=specification.tol,
        rng=rng,
        report=report,
    )
    return PlugInModel(point, specification.prior, specification.likelihood, source.counts)


def _obstacle_to_point_estimation(source: Source, specification: Specification) -> str | None:
    if specification.layout.has_effects:
        return "effects"
    if source.predictors.has_situations:
        return "choices or several classes, as it takes one linear predictor at a time"
    if specification.is_restricted or specification.constraints:
        return "regularization='reml'" if specification.is_restricted else "this formula"
    if specification.prior.point_penalty is None:
        return f"prior={specification.prior!r}"
    likelihood = specification.likelihood
    has_extras = likelihood.column_names(True) or len(likelihood.initial_parameters(1.0))
    if likelihood.max_curvature is None or has_extras:
        return f"likelihood={likelihood!r}"
    if specification.covariance_type not in ("auto", "spherical"):
        return f"covariance_type={specification.covariance_type!r}, as its penalty is spherical"
    return "a Dask DataFrame" if source.rows is None else None


def fit_with_offset(
    source: LocalSource,
    specification: Specification,
    learn: Callable[[Refit], tuple[OffsetEffect, OffsetFit]],
    subset: TaskSubset,
    rng: np.random.Generator,
    report: Callable[[float], None],
) -> tuple[OffsetEffect, LocalSource, VariationalModel]:
    """Let an offset be learned from rough fits, and then fit the model to the rows with it."""
    plan = _checked_plan(source, specification, has_offset_effect=True)
    cost.check_memory(plan, source, specification)
    specification = with_best_start(source, specification, plan, subset)
    search = StructureSearch(source, specification, plan, subset, rng, report)
    structure = search.choose()
    effect, best = learn(rough_refit(search, structure))
    shifted = source.with_offset(cast(Array, best.rows.offset)) if best.learned.any() else source
    still_holds = structure if shifted is source else None
    model = fit_variational(shifted, specification, plan, subset, rng, report, still_holds)
    return effect, shifted, model


def _checked_plan(
    source: Source, specification: Specification, has_offset_effect: bool = False
) -> cost.Plan:
    """Plan a variational fit, and refuse what wide data cannot have."""
    plan, n_features = cost.plan(source, specification), len(specification.may_vary)
    shape = f"{n_features:,} features and {source.counts.mean():,.0f} rows for each task"
    is_wide = plan.is_wide or plan.in_row_space
    if is_wide and (specification.layout.has_effects or has_offset_effect):
        raise ValueError(
            f"effects need narrow data, but X has {shape}. Use at most {cost.WIDE_FROM - 2}."
        )
    if is_wide and specification.is_restricted:
        raise ValueError(
            f"regularization='reml' needs narrow data, and so at most {cost.WIDE_FROM} features "
            f"that may vary, but X has {specification.may_vary.sum():,}. Name others in "
            "shared_features, or use another regularization."
        )
    if plan.is_wide and source.rows is None:
        raise ValueError(
            f"Wide data needs its rows in memory, but X is a Dask DataFrame with {shape}. Use "
            "X.compute(), or fewer features."
        )
    return plan
