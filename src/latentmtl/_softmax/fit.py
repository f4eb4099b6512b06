"""Fitting choices and several classes: the engine's own fit, on a table of situations."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from latentmtl._model.query import TaskSubset
from latentmtl._model.source import Source
from latentmtl._model.specification import Specification
from latentmtl._softmax.models import ChoiceModel, MulticlassModel
from latentmtl._softmax.rescaling import rescaled
from latentmtl._softmax.sources import ChoiceSource, ClassSource
from latentmtl._variational import cost
from latentmtl._variational.fit import fit_variational
from latentmtl._variational.model import VariationalModel
from latentmtl.likelihoods import ChoiceLikelihood


def fit_softmax(
    source: Source,
    specification: Specification,
    inference: Any,
    subset: TaskSubset,
    rng: np.random.Generator,
    report: Callable[[float], None],
) -> VariationalModel:
    """Fit a likelihood that has alternatives. The arguments are those of ``fit_model``."""
    likelihood: Any = specification.likelihood
    is_choice = isinstance(likelihood, ChoiceLikelihood)
    what = "choices" if is_choice else f"{likelihood._n_classes} classes"
    if inference not in ("auto", "variational"):
        raise ValueError(
            f"inference={inference!r} cannot serve {what}, as point estimation takes one linear "
            "predictor at a time. Use inference='auto'."
        )
    if source.rows is None:
        raise ValueError(f"X is a Dask DataFrame, but {what} need it in memory. Use X.compute().")

    def fit(situations: Source, specification: Specification, is_logistic: bool) -> Any:
        plan, correct = _plan(situations, specification, what), None if is_logistic else rescaled
        return fit_variational(situations, specification, plan, subset, rng, report, correct)

    # The checks of the data read the profile of the columns from the source.
    if is_choice:
        choices = ChoiceSource(source.rows, likelihood)
        is_logistic = choices.has_only_pairs
        fitted = fit(choices, for_choices(specification, is_logistic), is_logistic)
        source.profile = choices.profile
        return ChoiceModel.of(fitted)
    classes = ClassSource(source.rows, likelihood._n_classes)
    fitted = fit(classes, for_classes(specification, classes.n_classes), classes.n_classes == 2)
    source.profile = classes.of_one_class.profile
    return MulticlassModel.of(fitted, classes.n_classes)


def for_choices(specification: Specification, is_logistic: bool) -> Specification:
    """Drop the intercept, and make Psi full unless factors are to express the correlations.

    Tastes are strongly correlated: whoever often declines to buy dislikes every brand. Pairs
    keep the logistic model's defaults, so that the two agree.
    """
    if not specification.may_vary.any():
        raise ValueError(
            "Choices have no intercept, so no weight is left to differ between tasks. Give X an "
            "attribute that is not in shared_features."
        )
    prior, form = specification.prior, specification.covariance_type
    asks_for_factors = bool(specification.n_components or specification.components_l1)
    is_plain = prior.rotation_invariant and not asks_for_factors
    if form == "auto" and not is_logistic and (is_plain or prior.n_branches(2) > 1):
        form = "full"
    features = replace(specification.features, has_constant=True)  # It would cancel.
    return replace(specification, fit_intercept=False, covariance_type=form, features=features)


def for_classes(specification: Specification, n_classes: int) -> Specification:
    """Give every class weights of its own."""
    may_vary = specification.may_vary.repeat(n_classes)
    features = replace(specification.features, copies=n_classes)
    return replace(specification, may_vary=may_vary, features=features, n_predictors=n_classes)


def _plan(source: Source, specification: Specification, what: str) -> cost.Plan:
    """Plan a fit in the weights' space, which is the only one that situations have."""
    plan = cost.plan(source, replace(specification, covariance_type="full"))
    if plan.memory > cost.MEMORY_LIMIT:
        raise ValueError(
            f"Wide data cannot be fitted with {what}: {len(specification.may_vary):,} weights in "
            f"each of {len(source.counts):,} tasks need about {plan.memory / 2**30:,.0f} GiB of "
            f"memory, and the limit is {cost.MEMORY_LIMIT / 2**30:.0f} GiB. Use fewer features "
            "or, for classes, wrap the model in OneVsRestClassifier."
        )
    form = specification.covariance_type
    return replace(plan, covariance_type="diag" if form == "auto" else form, is_wide=False)
