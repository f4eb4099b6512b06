"""Whether the trials of a row vary together, which makes its successes overdispersed.

The correlation is found by Williams' (1982) method: Pearson's statistic, with each row's leverage
added back, must average one.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from latentmtl._em.row_sums import sum_statistics
from latentmtl._evidence.interface import RowTerms
from latentmtl._selection.scales import Refit, RoughFit
from latentmtl._selection.setup import Setup
from latentmtl._typing import Array
from latentmtl.likelihoods._binomial import BinomialLikelihood

CLEAR_EXCESS = 2.5
"""The standard errors from which a fit allows for an excess in the variance of counts."""
_MOST_CORRELATION, _MOST_STEPS = 0.95, 8


def has_trials(setup: Setup) -> bool:
    """Say whether the fit is binomial, and not one that must stay the model that was asked for."""
    specification = setup.specification
    return isinstance(specification.likelihood, BinomialLikelihood) and bool(
        specification.regularization
    )


def with_correlated_trials(fit: RoughFit, refit: Refit) -> RoughFit:
    """Take scoring steps in the correlation, until one is under half of its standard error."""
    for _ in range(_MOST_STEPS * has_trials(fit.setup)):
        setup = fit.setup
        likelihood: Any = setup.specification.likelihood
        sums = sum_statistics(setup.table, partial(_terms, likelihood), fit.run.best.posteriors())
        score, slope, variance = sums.sum(1)
        needed = 0.5 if likelihood._correlation else CLEAR_EXCESS
        if (abs(score) if likelihood._correlation else score) <= needed * np.sqrt(variance):
            break
        moved = float(np.clip(likelihood._correlation + score / slope, 0.0, _MOST_CORRELATION))
        if moved == likelihood._correlation:
            break
        specification = replace(setup.specification, likelihood=likelihood._with_correlation(moved))
        setup = setup.with_table(setup.table, specification)
        fit = refit(setup, fit.run.state._replace(likelihood=setup.term.start()))
    return fit


def _terms(
    likelihood: Any, y: Array, mean: Array, variance: Array, columns: dict[str, Array]
) -> RowTerms:
    statistics = likelihood.with_columns(columns)._excess_terms(y, mean, variance)
    zeros = np.zeros(statistics[0].shape)
    return RowTerms(zeros, zeros, zeros, statistics)
