"""Sums over the rows under a fit's posteriors."""

from collections.abc import Sequence

import numpy as np

from latentmtl._em.problem import EStep
from latentmtl._evidence.interface import Posterior, RowFunction, Table
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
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
