"""Sums over the rows under a fit's posteriors."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from latentmtl._em.problem import EStep
from latentmtl._evidence.interface import Posterior, RowFunction, RowTerms, Table
from latentmtl._evidence.moments import NormalWeights
from latentmtl._numerics.linalg import apply, dot
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._numerical import gradient_and_curvature
from latentmtl.likelihoods._standardised import StandardisedLikelihood


def sum_statistics(table: Table, function: RowFunction, posteriors: Sequence[Posterior]) -> Array:
    """Sum a function's statistics within each task, averaged over the branches."""
    passes = zip(table.evidence_for_each(function, posteriors), posteriors, strict=True)
    return np.asarray(sum(sums.statistics * own.regressors.responsibility for sums, own in passes))


def mean_diagnostics(likelihood: Likelihood, table: Table, last: EStep) -> Array:
    """Return the mean of each of the likelihood's diagnostic statistics."""
    one = np.ones(1)  # A single row shows whether there is anything to make a pass for.
    bound = likelihood.with_columns(dict.fromkeys(likelihood.column_names(has_targets=True), one))
    if not len(bound.diagnostic_statistics(one, one, one)):
        return np.zeros(0)
    function = StandardisedLikelihood(likelihood, table.scaling.y_scale).diagnostics
    return sum_statistics(table, function, last.posteriors()).sum(1) / table.counts.sum()


class ExactSums(NamedTuple):
    """Each task's log-likelihood at G sets of known weights, and its derivatives."""

    value: Array  # (G, K)
    slope: Array  # (G, K, D)
    curvature: Array  # (G, K, D, D) minus the Hessian
    in_parameters: Array  # (G, K, P + P * P) those two in the likelihood's parameters, if asked for


def exact_sums(
    table: Table, likelihood: Likelihood, weights: Array, with_parameters: bool
) -> ExactSums:
    """Evaluate the likelihood itself, and no bound on it, at weights of shape (G, K, D)."""
    standardised = StandardisedLikelihood(likelihood, table.scaling.y_scale)
    no_variance = np.zeros((*weights.shape[1:], weights.shape[2]))
    passes: list[Any] = table.evidence_for_each(
        partial(_exact_terms, standardised, with_parameters),
        [NormalWeights(each, no_variance) for each in weights],
    )
    matrix = np.array([evidence.matrix for evidence, _ in passes])
    extended = np.concatenate([weights, np.ones((*weights.shape[:2], 1))], axis=2)
    pulled, statistics = apply(matrix, extended), np.array([each.T for _, each in passes])
    return ExactSums(
        -0.5 * dot(pulled, extended), -pulled[..., :-1], matrix[..., :-1, :-1], statistics
    )


def _exact_terms(
    standardised: StandardisedLikelihood,
    with_parameters: bool,
    y: Array,
    predictor: Array,
    variance: Array,
    columns: dict[str, Array],
) -> RowTerms:
    terms = RowTerms(*standardised.log_density(y, predictor, columns))
    likelihood, unit = standardised.likelihood.with_columns(columns), standardised.unit
    if not (with_parameters and len(likelihood.parameters_)):
        return terms
    statistics = gradient_and_curvature(
        lambda point: likelihood.with_parameters(point).log_probability(y * unit, predictor * unit),
        likelihood.parameters_,
    )
    return terms._replace(statistics=statistics)
