"""Letting amounts count for less where their tails are heavier than the likelihood allows.

One hospital bill may be a hundred times a person's usual spending. Under light tails only the
person's own level can explain it, and the level then predicts another. Dividing the log-likelihood
by a number above one, as a quasi-likelihood does, pools the tasks more. The evidence cannot set
that number, so cross-validation does.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from latentmtl._em.row_sums import sum_statistics
from latentmtl._evidence.interface import RowTerms, Table
from latentmtl._rows.rows import Rows
from latentmtl._selection.scales import RoughFit
from latentmtl._selection.setup import Setup
from latentmtl._solvers.marginals import State
from latentmtl._tables.source import Source
from latentmtl._tables.views import tempered
from latentmtl._typing import Array
from latentmtl.likelihoods import Likelihood, Predictor

_DIVISORS = (2.0, 4.0, 8.0, 16.0)
_FOLDS = 3
_EXCESS_SPREAD = 1.5
"""Left-out rows must have this many times the variance that is predicted, for a search to start."""
_LEAST_GAIN = 0.01
"""Of the loss, for each doubling."""
_MOST_LEVERAGE = 0.99

Refit = Callable[[Setup, State], RoughFit]


def tempered_if_it_pays(fit: RoughFit, source: Source, refit: Refit) -> RoughFit:
    """Double the divisor while the cross-validated loss falls. ``source`` has the fit's rows."""
    setup = fit.setup
    if not setup.specification.likelihood._may_be_tempered:
        return fit
    if _total(fit, setup.table, _squared_residual) < _EXCESS_SPREAD * setup.table.counts.sum():
        return fit
    kept, held_out = (
        [setup.with_rows(source.changed(partial(_in_fold, j, is_in))) for j in range(_FOLDS)]
        for is_in in (False, True)
    )
    best, least, folds = 1.0, np.inf, [fit] * _FOLDS
    for divisor in (1.0, *_DIVISORS):
        folds = [_refitted(*pair, divisor, refit) for pair in zip(folds, kept, strict=True)]
        loss = sum(
            _total(own, rows.table, _loss) for own, rows in zip(folds, held_out, strict=True)
        )
        if not loss < (1 - _LEAST_GAIN) * least:
            break
        best, least = divisor, loss
    return fit if best == 1 else _refitted(fit, setup, best, refit)


def _in_fold(fold: int, is_in: bool, rows: Rows) -> Rows:
    """Give weight only to the rows in a fold, or outside it. A row's own values say where it is."""
    key = rows.X @ np.sqrt(np.arange(2.0, rows.X.shape[1] + 2))
    key = key + np.nansum(rows.y.reshape(len(key), -1), axis=1)
    is_chosen = (np.floor(1e4 * np.sin(key)) % _FOLDS == fold) == is_in
    return replace(
        rows, sample_weight=is_chosen * (1.0 if rows.sample_weight is None else rows.sample_weight)
    )


def _refitted(fit: RoughFit, setup: Setup, divisor: float, refit: Refit) -> RoughFit:
    """Fit some rows under a divisor, from another fit's shared parameters."""
    own = setup.with_table(tempered(setup.table, divisor), setup.specification)
    state, size = fit.run.state, own.term.n_shared
    likelihood = np.r_[state.likelihood[:size], own.term.start()[size:]]
    return refit(replace(own, dispersion=divisor), state._replace(likelihood=likelihood))


def _total(fit: RoughFit, table: Table, figure: Callable[..., Array]) -> float:
    """Sum a figure over a table's rows, under a fit's posteriors."""
    last = fit.run.best
    function = partial(_as_statistic, figure, fit.setup.term.likelihood_at(last.state.likelihood))
    return float(sum_statistics(table, function, last.posteriors()).sum())


def _as_statistic(figure: Callable[..., Array], likelihood: Likelihood, *rows: Any) -> RowTerms:
    values = figure(likelihood, *rows[:3])
    zeros = np.zeros(values.shape)
    return RowTerms(zeros, zeros, zeros, [values])


def _moments(likelihood: Likelihood, mean: Array, variance: Array) -> tuple[Array, Array]:
    return likelihood.predictive_moments(replace(Predictor.known(mean), variance=variance[None]))


def _loss(likelihood: Likelihood, y: Array, mean: Array, variance: Array) -> Array:
    return likelihood.loss(y, _moments(likelihood, mean, variance)[0])


def _squared_residual(likelihood: Likelihood, y: Array, mean: Array, variance: Array) -> Array:
    """Return Pearson's, with each row's own quadratic taken back out of its posterior."""
    _, slope, curvature = likelihood.expectation(y, mean, variance)
    variance = variance / (1 - np.minimum(variance * curvature, _MOST_LEVERAGE))
    predicted, spread = _moments(likelihood, mean - variance * slope, variance)
    return (y - predicted) ** 2 / spread
