"""Information criteria."""

from typing import NamedTuple

import numpy as np

from latentmtl._numerics.rank import independent_columns
from latentmtl._report.population_table import refuse_learned_offset
from latentmtl._report.report import Report
from latentmtl._significance.figures import figures_of
from latentmtl._significance.parameters import (
    count_fitted_rows,
    count_other_parameters,
    free_loadings,
)


class Criteria(NamedTuple):
    """Lower is better for both."""

    n_parameters: int
    aic: float
    bic: float


def criteria(fit: Report, purpose: str) -> Criteria:
    """Charge the bound for the shared parameters. Constant and aliased columns have none."""
    refuse_learned_offset(fit, purpose)
    model = fit.model.with_posterior(purpose)
    information = figures_of(model).information
    free = free_loadings(model) if information is None else independent_columns(information)
    count, deviance = round(free.sum() + count_other_parameters(model)), -2 * model.record.bound
    log_rows = float(np.log(count_fitted_rows(model)))
    return Criteria(count, deviance + 2 * count, deviance + log_rows * count)
