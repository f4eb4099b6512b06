"""A likelihood's derivatives in the few values that a row sees. See ``_linear_parts.py``."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._linear_parts import chained, factor_in_use, starts
from latentmtl.likelihoods._numerical import gradient_and_curvature

Terms = tuple[Array, Array, Array]
"""A value, its slope and its curvature in the linear predictor."""
_FORWARD_STEP = 1e-6


def shifted(likelihood: Likelihood, shift: Array) -> Likelihood:
    """Return a copy in which each row parameter has moved by the same amount in all rows."""
    parameters = likelihood.parameters_.copy()
    parameters[starts(likelihood._linear_parts, len(parameters))] += shift
    return likelihood.with_parameters(parameters)


def count_row_parameters(likelihood: Likelihood) -> int:
    """Count the single numbers and the parts."""
    return len(starts(likelihood._linear_parts, len(likelihood.parameters_)))


def row_designs(likelihood: Likelihood) -> list[Array]:
    """Return each row parameter's slopes, on a last axis, in the parameters that make it up."""
    parts, regularization = likelihood._linear_parts, likelihood.regularization_
    of_parts = [
        (likelihood.columns_[name]["row"] - part["origin"]) * factor_in_use(part, regularization)
        for name, part in parts.items()
    ]
    return [np.ones(1)] * (count_row_parameters(likelihood) - len(parts)) + of_parts


def differences(likelihood: Likelihood, function: Callable[[Likelihood], Array]) -> list[Array]:
    """Return a function's gradient and minus its flat Hessian in the row parameters."""
    return gradient_and_curvature(
        lambda shift: function(shifted(likelihood, shift) if shift.any() else likelihood),
        np.zeros(count_row_parameters(likelihood)),
    )


def row_derivatives_of(
    likelihood: Likelihood, y: Array, mean: Array, variance: Array
) -> tuple[Terms, Sequence[Array]]:
    """Return the expectation, and those derivatives of it: by formula, if there is one."""
    if hasattr(likelihood, "_row_derivatives"):
        return likelihood._row_derivatives(y, mean, variance)
    terms = likelihood.expectation(y, mean, variance)
    return terms, differences(
        likelihood,
        lambda own: terms[0] if own is likelihood else own.expectation(y, mean, variance)[0],
    )


def density_and_scores(
    likelihood: Likelihood, y: Array, predictor: Array
) -> tuple[Terms, list[Array]]:
    """Return the log-likelihood, and its slope in each row parameter, by any formula for it."""
    count = count_row_parameters(likelihood)
    if hasattr(likelihood, "_density_derivatives"):
        terms, derivatives = likelihood._density_derivatives(y, predictor)
        return terms, list(islice(derivatives, count))
    terms = likelihood.log_density(y, predictor)
    moved = (shifted(likelihood, each) for each in _FORWARD_STEP * np.eye(count))
    return terms, [(each.log_density(y, predictor)[0] - terms[0]) / _FORWARD_STEP for each in moved]


def in_all_parameters(likelihood: Likelihood, derivatives: Sequence[Array]) -> Sequence[Any]:
    """Return the statistics that add up to the gradient and minus the Hessian."""
    return (
        chained(derivatives, row_designs(likelihood)) if likelihood._linear_parts else derivatives
    )
