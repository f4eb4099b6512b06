"""Following the dispersion of Poisson counts through a stream.

A fit finds it with a negative binomial, whose variance is m + a m². A stream no longer has the
rows for that, so each batch adds to the two sides of a moment equation for a.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from latentmtl._evidence.interface import RowTerms
from latentmtl._model.model import VariationalModel
from latentmtl._model.population import Population
from latentmtl._selection.trials import CLEAR_EXCESS
from latentmtl._typing import Array
from latentmtl.likelihoods import NegativeBinomialLikelihood, PoissonLikelihood
from latentmtl.likelihoods._counts import rate_of


def has_dispersion(model: VariationalModel) -> bool:
    """Say whether the model has a dispersion that is no parameter of its likelihood."""
    return isinstance(model.likelihood, PoissonLikelihood)


def dispersion_terms(
    population: Population, y: Array, mean: Array, variance: Array, columns: dict[str, Array]
) -> RowTerms:
    """Return each row's two sides of the equation, its count, and its Pearson statistic."""
    rate, zeros = rate_of(mean + 0.5 * variance), np.zeros(np.broadcast(y, mean).shape)
    # The posterior has seen the row, which leaves its squared residual this share of its variance.
    left = np.maximum(1 - rate * variance / population.dispersion, 0.0)
    weight = (1 + _excess(population.likelihood) * rate) ** -2
    sides = weight * ((y - rate) ** 2 - left * y), weight * left * rate**2
    pearson = population.likelihood.diagnostic_statistics(y, mean, variance)
    return RowTerms(zeros, zeros, zeros, [*sides, y + zeros, *pearson])


def with_learned_dispersion(model: VariationalModel, sums: Array, step: float) -> VariationalModel:
    """Go this share of the way to what some rows show, given their sums and then their number."""
    (observed, expected, total, pearson, n_rows), population = sums, model.population
    likelihood: Any = population.likelihood
    excess, dispersion = _excess(likelihood), population.dispersion
    # Among Poisson counts, the first side has a mean of zero and twice the second for a variance.
    is_clear = observed > CLEAR_EXCESS * np.sqrt(2 * expected)
    if population.regularization and expected > 0 and (excess or is_clear):
        found = observed / expected
        excess += step * (found - excess)
        dispersion += step * (1 + found * total / n_rows - dispersion)
        if excess > 0 and dispersion > 1:
            wider = NegativeBinomialLikelihood().with_parameters(-np.log([excess]))
            likelihood = likelihood._predicting_as(wider)
        else:
            likelihood, dispersion = likelihood._predicting_as(None), 1.0
    diagnostics = model.record.diagnostics.copy()
    diagnostics[0] += step * (pearson / n_rows - diagnostics[0])
    diagnostics[:1] = likelihood._allowing_for(dispersion, diagnostics[:1])
    return replace(
        model,
        population=replace(population, likelihood=likelihood, dispersion=float(dispersion)),
        record=replace(model.record, diagnostics=diagnostics),
    )


def _excess(likelihood: Any) -> float:
    """Return a, the reciprocal of the shape."""
    return 0.0 if likelihood._log_shape is None else float(np.exp(-likelihood._log_shape))
