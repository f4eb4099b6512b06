"""The figures that an adapted model keeps of its fit, as plain containers, and back."""

from typing import Any

from latentmtl._model.description import PopulationVariances
from latentmtl._model.figures import CovarianceErrors, FitFigures, VarianceLimits

Saved = dict[str, Any]


def write_figures(figures: FitFigures) -> Saved:
    """Write what the report tables need."""
    errors, limits = figures.covariance_errors, figures.limits
    return {
        "known_covariance": figures.known_covariance,
        "between_covariance": figures.between_covariance,
        "between_variances": figures.population_variances.between,
        "squared_errors": figures.population_variances.errors,
        "information": figures.information,
        "spreads": figures.spreads,
        "tests": errors and (errors.covariance, errors.observed, errors.expected, errors.added),
        "limits": limits and (limits.shift, limits.table),
    }


def read_figures(saved: Saved) -> FitFigures:
    """Undo :func:`write_figures`."""
    return FitFigures(
        known_covariance=saved["known_covariance"],
        between_covariance=saved["between_covariance"],
        population_variances=PopulationVariances(
            between=saved["between_variances"], errors=saved["squared_errors"]
        ),
        information=saved["information"],
        spreads=saved["spreads"],
        covariance_errors=saved["tests"] and CovarianceErrors(*saved["tests"]),
        limits=saved["limits"] and VarianceLimits(*saved["limits"]),
    )
