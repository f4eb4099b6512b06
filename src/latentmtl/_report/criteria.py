"""Information criteria."""

from typing import NamedTuple

import numpy as np

from latentmtl._report.population_table import refuse_learned_offset
from latentmtl._report.report import Report
from latentmtl._significance.parameters import (
    count_fitted_rows,
    count_other_parameters,
    free_loadings,
)
from latentmtl._significance.working_model import working_model


class Criteria(NamedTuple):
    """Lower is better for both."""

    n_parameters: int
    aic: float
    bic: float


def criteria(fit: Report, purpose: str) -> Criteria:
    """Charge the bound for the shared parameters. Constant and aliased columns have none."""
    refuse_learned_offset(fit, purpose)
    model = fit.model.with_posterior(purpose)
    is_wide = model.population.uncertainty is None
    free = free_loadings(model) if is_wide else working_model(model).linear.free
    count, deviance = round(free.sum() + count_other_parameters(model)), -2 * model.record.bound
    log_rows = float(np.log(count_fitted_rows(model)))
    return Criteria(count, deviance + 2 * count, deviance + log_rows * count)
