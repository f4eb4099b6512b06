"""Every task's weights as one long frame."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from latentmtl._report.frames import frame_like_input
from latentmtl._report.report import Report
from latentmtl._typing import Array


def coef_table(fit: Report, coverage: float) -> Any:
    """Return a row for each task and weight, as a frame of the kind that the user fitted on."""
    found, present, levels = fit.description, fit.present, fit.levels
    levels.check_size(8 * len(levels) * len(found.coef))

    def flat(own: Array, of_levels: Any) -> Array:
        return levels.among(own[..., present], of_levels, present).ravel()

    std = np.full(found.coef.shape, np.nan)
    if found.coef_std is not None:
        std = interval_std(fit, found.coef_std)
    estimate = flat(found.coef, levels.in_tasks(levels.mean))
    std = flat(std, levels.in_tasks(levels.std))
    names, reach = flat(fit.names, levels.names), ndtri(0.5 + coverage / 2) * std
    columns = {
        "task": np.repeat(fit.tasks, len(names)),
        "feature": np.tile(names, len(found.coef)),
        "estimate": estimate,
        "std": std,
        "lower": estimate - reach,
        "upper": estimate + reach,
        "shrinkage": flat(fit.model.shrinkage(), 1.0),
        "n_rows": np.repeat(fit.counts, len(names)),
    }
    return frame_like_input(fit, columns)


def interval_std(fit: Report, given_population: Array) -> Array:
    """Give no interval zero width.

    Plain maximum likelihood and wide fits take the population as known, so a weight that does
    not vary has no posterior variance. It gets the mean's standard error, or NaN for want of one.
    """
    error = np.sqrt(fit.model.population_variances().errors[0])
    error[fit.design.units == 0] = np.nan
    is_certain = (given_population < 0.1 * error) | (given_population == 0)
    return np.where(is_certain, np.hypot(given_population, error), given_population)
