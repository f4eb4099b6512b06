"""The settings that choices and several classes call for."""

from dataclasses import replace

from latentmtl._selection.specification import Specification
from latentmtl._tables.source import Source


def for_predictors(specification: Specification, source: Source, are_pairs: bool) -> Specification:
    """Complete the settings for a source. ``are_pairs`` marks choices between two."""
    specification = replace(specification, layout=source.layout)
    n_classes = source.predictors.copies
    if n_classes > 1:
        return _for_classes(specification, n_classes)
    return (
        _for_choices(specification, are_pairs)
        if source.predictors.has_situations
        else specification
    )


def _for_choices(specification: Specification, are_pairs: bool) -> Specification:
    """Drop the intercept, and make Psi full unless factors are to express the correlations.

    Tastes are strongly correlated: whoever often declines to buy dislikes every brand. Pairs
    keep the logistic model's defaults, so that the two agree.
    """
    if not (specification.may_vary.any() or specification.has_no_variance):
        raise ValueError(
            "Choices have no intercept, so no weight is left to differ between tasks. Give X an "
            "attribute that is not in shared_features."
        )
    prior, form = specification.prior, specification.covariance_type
    asks_for_factors = bool(specification.n_components or specification.components_l1)
    is_plain = prior.rotation_invariant and not asks_for_factors
    if form == "auto" and not are_pairs and (is_plain or prior.n_branches(2) > 1):
        form = "full"
    features = replace(specification.features, has_constant=True)  # It would cancel.
    return replace(specification, fit_intercept=False, covariance_type=form, features=features)


def _for_classes(specification: Specification, n_classes: int) -> Specification:
    """Give every class weights of its own."""
    may_vary = specification.may_vary.repeat(n_classes)
    features = replace(specification.features, copies=n_classes)
    if (own := specification.constraints) is not None:
        has_mean, keeps_origin = own.has_mean.repeat(n_classes), own.keeps_origin.repeat(n_classes)
        own = replace(own, has_mean=has_mean, keeps_origin=keeps_origin)
        specification = replace(specification, constraints=own)
    return replace(specification, may_vary=may_vary, features=features, n_predictors=n_classes)
