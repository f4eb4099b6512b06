"""An adapted model as it is saved: with the figures of its fit, in place of that fit's evidence."""

from dataclasses import replace

from latentmtl._model.figures import FitFigures
from latentmtl._model.fitted import FittedModel
from latentmtl._model.model import VariationalModel
from latentmtl._report.report import Report
from latentmtl._report.variance_table import deviation_limits
from latentmtl._significance.figures import DerivedFigures, figures_of


def fit_figures(fit: Report) -> FitFigures | None:
    """Work out all the figures, once for each fit. A model adapted in an old format has none."""
    figures = figures_of(fit.model.with_posterior("The report tables"))
    if not isinstance(figures, DerivedFigures):
        return figures
    fitted = figures.model
    if not fitted.known_figures and figures.has_only_fitted_rows:
        found = FitFigures(
            known_covariance=fitted.known_covariance(),
            between_covariance=fitted.between_covariance(),
            population_variances=fitted.population_variances(),
            information=figures.information,
            spreads=figures.spreads,
            covariance_errors=figures.covariance_errors,
            limits=deviation_limits(fit, figures),
        )
        fitted.known_figures.append(found)
    return next(iter(fitted.known_figures), None)


def to_save(fit: Report) -> FittedModel:
    """Return the model with one set of evidence."""
    model = fit.model
    if isinstance(model, VariationalModel) and model.as_fitted is not None:
        return replace(model, as_fitted=fit_figures(fit))
    return model
