"""The figures of ``_model/figures.py``, each worked out when a table asks for it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from latentmtl._model.figures import CovarianceErrors, FitFigures
from latentmtl._model.model import VariationalModel
from latentmtl._significance.parameters import count_fitted_rows
from latentmtl._significance.variances import VarianceErrors, is_affordable
from latentmtl._typing import Array


@dataclass(frozen=True)
class DerivedFigures:
    """Those of a model as the fit left it."""

    model: VariationalModel

    @cached_property
    def _errors(self) -> VarianceErrors:
        return VarianceErrors(self.model)

    @property
    def _is_wide(self) -> bool:
        return self.model.population.uncertainty is None

    @property
    def information(self) -> Array | None:
        """The sums of the products of the free loadings' columns."""
        return None if self._is_wide else self._errors.working.information

    @property
    def spreads(self) -> Array | None:
        """What the tasks, and then each block, add to the rows' variance; see ``VarianceSource``.

        A block of one level, such as a curve that all share, is part of the mean and adds nothing.
        """
        if self._is_wide:
            return None
        tasks, *blocks = self._errors.working.sources
        return np.array([tasks.spread, *(each.spread * (each.n_levels > 1) for each in blocks)])

    @property
    def has_only_fitted_rows(self) -> bool:
        """False for a model that was adapted and then saved in format 1 or 2."""
        model, counts = self.model, self.model.states.statistics.counts
        fitted = counts if model.effects is not None else counts[: model.record.n_tasks]
        return bool(np.isclose(fitted.sum(), count_fitted_rows(model), 1e-12))

    @property
    def variance_errors(self) -> VarianceErrors | None:
        """The errors in the variances, if they can be found."""
        if not self.has_only_fitted_rows:
            raise ValueError(
                "This table describes a fit, but an earlier release saved the model after adapt "
                "had added rows, and without the fit's own figures. Fit it again."
            )
        return self._errors if is_affordable(self.model) else None

    @property
    def covariance_errors(self) -> CovarianceErrors | None:
        """What t and F tests need. Only Gaussian data have such tests."""
        errors = self.variance_errors if self.model.likelihood._learns_noise else None
        return None if errors is None else errors.of_covariance()


def figures_of(model: VariationalModel) -> DerivedFigures | FitFigures:
    """Return the figures of the fit that a model comes from, whatever rows it has had since."""
    fitted = model.as_fitted or model
    return fitted if isinstance(fitted, FitFigures) else DerivedFigures(fitted)
