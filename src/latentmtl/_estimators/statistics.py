"""The methods and attributes that a statistician reports."""

from collections.abc import Callable
from typing import Any, TypeVar

from sklearn.exceptions import NotFittedError

from latentmtl._checks import check_option, check_probability
from latentmtl._estimators.base import TaskEstimator
from latentmtl._report.criteria import criteria
from latentmtl._report.population_table import population_table, population_terms
from latentmtl._report.report import Report
from latentmtl._report.variance_table import variance_table
from latentmtl._typing import Array

Found = TypeVar("Found")


class ReportingEstimator(TaskEstimator):
    """Works its figures out when they are asked for, from the sums that the model keeps."""

    def _attribute(self, name: str, find: Callable[[Report, str], Found]) -> Found:
        """Let ``hasattr`` say whether the model has an attribute, and the error say why not."""
        try:
            return find(self._fit_report(), name)
        except NotFittedError:
            raise
        except ValueError as error:
            raise AttributeError(str(error)) from None

    @property
    def aic_(self) -> float:
        """Akaike's criterion: ``-2 * lower_bound_`` plus 2 for each shared parameter."""
        return self._attribute("aic_", criteria).aic

    @property
    def bic_(self) -> float:
        """Schwarz's criterion, which charges each parameter the logarithm of the count of rows."""
        return self._attribute("bic_", criteria).bic

    @property
    def population_covariance_(self) -> Array:
        """The covariance of the estimates in :meth:`population_table`, before any adjustment."""
        return self._attribute("population_covariance_", population_terms).covariance()

    def population_table(self, coverage: float = 0.95, *, method: str = "auto") -> Any:
        """Return the weights that tasks share on average, with intervals and tests.

        The rows are the mean weights, at the mean of any task features; the effects of those
        features; any slopes between tasks; and the thresholds of ratings. For a formula they are
        lme4's fixed effects.

        Parameters
        ----------
        coverage : float, default=0.95
            The probability of the interval from ``lower`` to ``upper``.
        method : {"auto", "satterthwaite", "kenward-roger"}, default="auto"
            "satterthwaite" gives lmerTest's table. "kenward-roger", for Gaussian data under
            "reml", also widens ``std`` for the error in the variances. "auto" does that to the
            terms that it widens by over 5%, which happens only with few tasks.

        Returns
        -------
        data frame
            Its columns are ``term``, ``estimate``, ``std``, ``lower``, ``upper``, ``p_value``,
            ``df`` and ``adjusted``. The test is two-sided, against zero. ``df`` is Satterthwaite's
            for Gaussian data, and otherwise infinite. ``adjusted`` marks a widened ``std``.

        Notes
        -----
        With ``regularization`` 0 or "reml" these are the usual t and Wald tests. Under any other,
        the estimate is shrunk and ``std`` is its posterior deviation. The p-value is then twice
        the posterior probability of the other sign, given the structure that the fit chose.
        """
        check_probability("coverage", coverage)
        check_option("method", method, ("auto", "satterthwaite", "kenward-roger"))
        return population_table(self._fit_report(), coverage, method)

    def variance_table(self, coverage: float = 0.95) -> Any:
        """Return the standard deviations between tasks, between levels and of Gaussian noise.

        Parameters
        ----------
        coverage : float, default=0.95
            The probability of the interval from ``lower`` to ``upper``.

        Returns
        -------
        data frame
            Its columns are ``group``, ``term``, ``std``, ``lower`` and ``upper``. The limits are
            NaN for wide data, for more than 64 varying weights and under the Markov prior.
            Correlations are in ``summary()``.
        """
        check_probability("coverage", coverage)
        return variance_table(self._fit_report(), coverage)
