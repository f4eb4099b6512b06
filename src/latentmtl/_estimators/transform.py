"""``target_transform``: its settings, the choice of its power, and its part in the bound."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from latentmtl._fitting.series import rough_series_bound
from latentmtl._model.fitted import FittedModel
from latentmtl._model.model import VariationalModel
from latentmtl._rows.transform import BoxCox
from latentmtl._selection import cost
from latentmtl._selection.specification import Specification
from latentmtl._selection.starts import rough_fit
from latentmtl._selection.transform import best_transform, transforms_for
from latentmtl._series.panel import moving, sampled_tasks
from latentmtl._tables.preparation import prepare
from latentmtl._tables.query import TaskSubset
from latentmtl._tables.source import Source
from latentmtl.likelihoods import Likelihood

_SAMPLED = {True: (30, 3000), False: (500, 20_000)}
"""The fewest tasks and rows on which "auto" compares the powers, with a filter and without."""


def check_transform(asked: Any, likelihood: Likelihood) -> None:
    """Refuse a value that is not valid, and a likelihood that has a link of its own."""
    is_power = isinstance(asked, Real) and not isinstance(asked, bool)
    if not (
        asked is None or (is_power and 0 <= float(asked) < np.inf) or str(asked) in ("auto", "log")
    ):
        raise ValueError(
            f"target_transform={asked!r} is not valid. Use None, 'auto', 'log', or a Box-Cox power "
            "of zero or more; a negative one would leave y no finite mean."
        )
    if asked is not None and not likelihood.identity_link:
        raise ValueError(
            f"target_transform={asked!r} cannot serve likelihood={likelihood!r}, which has its own "
            "link. Leave one of the two out."
        )
    if asked is not None and "std_error_column" in likelihood.column_names(has_targets=True):
        raise ValueError(
            f"target_transform={asked!r} would put y on another scale than its standard errors. "
            "Transform both beforehand."
        )


def choose_transform(
    asked: Any, source: Source, specification: Specification, subset: TaskSubset
) -> BoxCox | None:
    """Return the transform that was asked for, or the one that rough fits find best."""
    if asked is None:
        return None
    candidates = transforms_for(source, asked)
    if asked != "auto":
        return candidates[0]
    rows = source.rows
    has_series = rows is not None and bool(moving(rows.blocks))
    sample = sampled_tasks(len(source.counts), int(source.counts.sum()) or 1, *_SAMPLED[has_series])
    if 2 * len(sample) <= len(source.counts):
        source, subset = source.of_tasks(sample) or source, subset
        subset = subset.take(sample) if len(source.counts) == len(sample) else subset

    def rough_bound(own: Source) -> float:
        likelihood = prepare(specification.likelihood, own, specification.has_mean_intercept)
        settings = replace(specification, likelihood=likelihood)
        if has_series and own.rows is not None:
            return rough_series_bound(own.rows, settings, subset)
        settings = replace(settings, layout=own.layout)
        if not (plan := cost.plan(own, settings)).is_affordable:
            raise ValueError(
                "target_transform='auto' compares the evidence, which data this wide cannot "
                "afford. Choose 'log' or a power by cross-validation."
            )
        return rough_fit(own, settings, plan, subset)[0]

    return best_transform(source, candidates, rough_bound)


def with_jacobian(model: FittedModel, jacobian: float) -> FittedModel:
    """Make a model's bounds those of y itself. A point estimate's objective is no density."""
    if not (jacobian and isinstance(model, VariationalModel)):
        return model
    record, details = model.record, model.record.details
    if details.log_likelihood is not None:
        details = replace(details, log_likelihood=details.log_likelihood + jacobian)
    bounds: Any = {"bound": record.bound + jacobian, "objectives": record.objectives + jacobian}
    return replace(model, record=replace(record, details=details, log_jacobian=jacobian, **bounds))
