"""A spread that depends on some of the features."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np

from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._beta import BetaLikelihood
from latentmtl.likelihoods._gamma import GammaLikelihood
from latentmtl.likelihoods._gaussian import GaussianLikelihood
from latentmtl.likelihoods._linear_parts import DISPERSION, PartRequest
from latentmtl.likelihoods._negative_binomial import NegativeBinomialLikelihood
from latentmtl.likelihoods._normal_rows import NormalRows
from latentmtl.likelihoods._predictor import Predictor
from latentmtl.likelihoods._row_parameters import Terms, row_derivatives_of
from latentmtl.likelihoods._with_part import LikelihoodWithPart

_HAVE_A_DISPERSION = (
    GaussianLikelihood | NegativeBinomialLikelihood | GammaLikelihood | BetaLikelihood
)


class DispersionLikelihood(LikelihoodWithPart):
    """Another likelihood, the logarithm of whose one parameter is linear in some features.

    It is fitted in place of a likelihood that is given ``dispersion_features``. As in glmmTMB, the
    parameter is the Gaussian's variance, the shape of the negative binomial or of the gamma, or the
    beta's precision. So a positive coefficient means more spread only under the Gaussian.

    Parameters
    ----------
    likelihood : str or Likelihood
        One of those four. A Gaussian's tasks also differ in their noise as far as the evidence
        asks, unless it has ``noise="shared"`` or the fit has no regularisation.
    dispersion_features : sequence of str or int
        Columns of X, which stay features too.

    Attributes
    ----------
    dispersion_intercept_ : float
        The parameter's logarithm where those features are zero.
    dispersion_coef_, dispersion_coef_names_ : ndarray
        What each feature adds to it, and their names. A category's first level has zero.
    dispersion_task_std_ : float
        The standard deviation between tasks of that logarithm.

    Notes
    -----
    The tests of a Gaussian model with such features are z tests, with no degrees of freedom.
    """

    _part_name = DISPERSION
    scale_free = False

    def __init__(self, likelihood: str | Likelihood, dispersion_features: Any) -> None:
        self.likelihood = likelihood
        self.dispersion_features = dispersion_features

    def check(self) -> None:
        """Refuse a likelihood that has no one dispersion."""
        super().check()
        given = self._given
        has_more = given.column_names(has_targets=True).keys() - {"precision_column"}
        if not isinstance(given, _HAVE_A_DISPERSION) or has_more:
            raise ValueError(
                f"{given!r} has no dispersion for features to move. Use 'gaussian', "
                "'negative_binomial', 'gamma' or 'beta'."
            )

    @property
    def _request(self) -> PartRequest:
        features = [] if self.dispersion_features is None else self.dispersion_features
        return PartRequest(
            DISPERSION, features, getattr(self._given, "noise", "shared") != "shared"
        )

    @property
    def _inner(self) -> Likelihood:
        """The other likelihood, at the part's intercept."""
        result = super()._inner
        if isinstance(result, GaussianLikelihood):
            result = NormalRows.of(result)
        result.parameters_, result._linear_parts = self.parameters_[:1], {}
        return result

    def _at(self, mean: Array, variance: Array) -> Likelihood:
        """Return the other likelihood with a value of its parameter for each row."""
        result: Any = self._inner
        result.parameters_ = np.clip(mean, *result.parameter_limits(self._spread))[None]
        result._error_variance = variance  # Only the Gaussian's tasks have deviations.
        return result

    @property
    def _by_row(self) -> Likelihood:
        return self._at(*self._predictor())

    def initial_parameters(self, spread: float) -> Array:
        """Start from the other likelihood's parameter, in all rows alike."""
        return self._inner.initial_parameters(spread) * self._part["constant"]

    def parameter_limits(self, spread: float) -> tuple[Any, Any]:
        """Limit the intercept as the other likelihood does."""
        limits = np.full((2, self._width), [[-np.inf], [np.inf]])
        if self._part["factor"][0]:
            limits[:, 0] = self._inner.parameter_limits(spread)
        return limits[0], limits[1]

    def log_density(self, y: Array, predictor: Array) -> Terms:
        """Return the log-likelihood and its derivatives."""
        return self._by_row.log_density(y, predictor)

    def expectation(self, y: Array, mean: Array, variance: Array) -> Terms:
        """Return the expected log-likelihood."""
        return self._by_row.expectation(y, mean, variance)

    def first_expectation(self, y: Array, mean: Array) -> Terms:
        """Start as the other likelihood does."""
        return self._by_row.first_expectation(y, mean)

    def _row_derivatives(
        self, y: Array, mean: Array, variance: Array
    ) -> tuple[Terms, Sequence[Array]]:
        by_row = self._at(*(moments := self._predictor()))
        terms, (slope, curvature) = row_derivatives_of(by_row, y, mean, variance)
        is_free = by_row.parameters_[0] == moments[0]  # Beyond its limits it changes nothing.
        return terms, (slope * is_free, curvature * is_free)

    def describe_fit(self, diagnostics: Array) -> tuple[dict[str, Any], str | None]:
        """Report the part."""
        return self._described_part(), None

    def predictive_moments(self, predictor: Predictor) -> tuple[Array, Array]:
        """Return the moments at each row's dispersion."""
        return self._by_row.predictive_moments(predictor)

    def cdf(self, y: Array, predictor: Array) -> Array:
        """Return the probability of a target up to y."""
        return self._by_row.cdf(y, predictor)

    def sample(self, predictor: Array, rng: np.random.Generator) -> Array:
        """Draw the dispersions, and then the targets."""
        drawn = self._drawn_predictor(predictor.shape, rng)
        return self._at(drawn, np.zeros(1)).sample(predictor, rng)

    @property
    def _deviance_power(self) -> float:
        return self._given._deviance_power

    @property
    def loss_name(self) -> str:
        """That of the other likelihood."""
        return self._given.loss_name

    def loss(self, y: Array, predicted: Array) -> Array:
        """Return the other likelihood's, which does not depend on the dispersion."""
        return self._given.with_columns(self.columns_).loss(y, predicted)

    def score(self, y: Array, predicted: Array, weight: Array | None) -> float:
        """Return the other likelihood's, so that fits with and without the part compare."""
        return self._given.with_columns(self.columns_).score(y, predicted, weight)


def with_dispersion(likelihood: Likelihood) -> Likelihood:
    """Return the likelihood to fit, which is another if it has ``dispersion_features``."""
    if not isinstance(likelihood, _HAVE_A_DISPERSION) or likelihood.dispersion_features is None:
        return likelihood
    plain = copy(likelihood)
    plain.dispersion_features = None
    (result := DispersionLikelihood(plain, likelihood.dispersion_features)).check()
    return result
