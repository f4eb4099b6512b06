"""A check on the mean that a log link predicts for a task with no rows.

That mean is ``exp(level + variance / 2)``, which rests on the upper tail of a normal prior. Tasks
that are dormant, with no count at all, widen the prior downwards, and the symmetric tail can then
make the mean many times anything that was seen. In that case a new task gets the log-normal rate
that has the mean and variance of the fitted tasks' rates.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from latentmtl._em.problem import EStep, Problem
from latentmtl._em.row_sums import sum_statistics
from latentmtl._evidence.interface import Posterior, RowTerms, Table
from latentmtl._model.population import Population
from latentmtl._rows.rows import Rows
from latentmtl._tables.source import Source
from latentmtl._typing import Array

_TOLERATED_EXCESS = 1.5
_NO_LIMIT = 200.0
"""A log rate that only guards against overflow."""


def new_task_correction(
    population: Population, source: Source, table: Table, problem: Problem, last: EStep
) -> tuple[float, float]:
    """Return what to add to a new task's mean predictor, and the factor on its variance."""
    marginals = last.marginals.without_rows(population.roots, population.varying)
    regressors = marginals.regressors(population.latent_without_rows(problem.tasks), by_branch=True)
    as_new = marginals.posteriors(population.loadings, regressors)

    def totals(
        posteriors: Sequence[Posterior], factor: float = 1.0, top: float = _NO_LIMIT
    ) -> Array:
        return sum_statistics(table, partial(_rates, factor, top), posteriors)

    observed, predicted, without_variance, variance = totals(as_new)
    if not population.likelihood._targets_sum_to_rates:
        observed = totals(last.posteriors())[1]
    if not predicted.sum() > _TOLERATED_EXCESS * observed.sum() > 0:
        return 0.0, 1.0
    fitted = totals(last.posteriors())[1]
    has_rows = table.counts > 0
    ratios = fitted[has_rows] / without_variance[has_rows]
    matched = np.log(np.mean(ratios**2) / np.mean(ratios) ** 2)
    factor = float(min(1.0, matched * table.counts.sum() / variance.sum()))
    top, total = _NO_LIMIT, observed.sum()
    if population.likelihood._targets_sum_to_rates:
        # Rates level off, so a few rows far out in a column must not take up the whole total.
        top = np.log(max(largest for _, largest in source.map(lambda tasks: _largest)))
        by_targets, by_fit = totals(last.posteriors(), top=top)[:2].sum(1)
        total = max(by_targets, by_fit)
    return float(np.log(total / totals(as_new, factor, top)[1].sum())), factor


def _largest(rows: Rows) -> float:
    long = rows.by_observation()[0]
    counts = True if long.sample_weight is None else long.sample_weight > 0
    return float(np.max(long.y, initial=0.0, where=counts))


def dormant_periods(table: Table, last: EStep) -> tuple[str, ...]:
    """Warn of the same fault on a chain, whose forecasts have no one mean to be corrected to."""
    by_task = sum_statistics(table, partial(_rates, 1.0, _NO_LIMIT), last.posteriors())[0]
    totals = by_task[table.counts > 0]
    is_dormant = totals == 0
    # An empty task among tasks of a few counts is ordinary, and a run of them is a trend.
    n_switches = np.count_nonzero(np.diff(is_dormant))
    if n_switches < max(4, 0.1 * len(totals)) or np.median(totals[~is_dormant]) < 20:
        return ()
    return (
        f"{is_dormant.sum():,} of {len(totals):,} tasks have only zeros, among others with many "
        "counts. No log-normal rate describes both, so the mean for a new task can be far too "
        "large. Leave out the periods that were closed, or use predict_quantile.",
    )


def _rates(
    factor: float, top: float, y: Array, mean: Array, variance: Array, columns: dict[str, Array]
) -> RowTerms:
    zeros = np.zeros(np.broadcast(y, mean).shape)
    rates = [
        np.exp(np.clip(mean + 0.5 * share * variance, -_NO_LIMIT, top)) for share in (factor, 0.0)
    ]
    return RowTerms(zeros, zeros, zeros, [y, *rates, variance])
