"""What the report tables derive from a fit's evidence.

``adapt`` adds rows that the shared parameters have not seen, so the tables go on describing the
fit. In memory an adapted model points to the fitted one. A saved one keeps only these figures.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.special import ndtri

from latentmtl._model.description import PopulationVariances
from latentmtl._typing import Array

SCORES = np.linspace(-7, 7, 141)
"""The normal scores at which confidence limits are tabulated."""


class CovarianceErrors(NamedTuple):
    """The covariance C of the P estimable loadings, and its error, as the variances are estimates.

    That error is the sum of N matrices, each times an independent standard normal variable.
    """

    covariance: Array  # (P, P)
    observed: Array  # (N, P, P) by the observed information, as lmerTest has it
    expected: Array  # (N, P, P) by the expected information, as Kenward and Roger have it
    added: Array  # (P, P) what they add to C


class VarianceLimits(NamedTuple):
    """The limits of n variances."""

    shift: Array  # (n,)
    table: Array  # (scores, n) the logarithm of a limit plus the shift

    def at(self, coverage: float) -> Array:
        """Return a row of lower limits and one of upper limits."""
        score = min(-ndtri(0.5 - coverage / 2), SCORES[-1])
        logarithms = PchipInterpolator(SCORES, self.table)([-score, score])
        return np.maximum(np.exp(logarithms) - self.shift, 0.0)


@dataclass(frozen=True)
class FitFigures:
    """Named as in ``VariationalModel`` and ``DerivedFigures``. What a fit lacks is None."""

    known_covariance: Array | None
    between_covariance: Array | None
    population_variances: PopulationVariances
    information: Array | None
    spreads: Array | None
    covariance_errors: CovarianceErrors | None
    limits: VarianceLimits | None  # of the rows of ``variance_table``
