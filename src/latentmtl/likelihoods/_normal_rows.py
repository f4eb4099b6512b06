"""Normal noise whose variance may differ in every row, so that no sum of squares can hold it."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import ndtr

from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._gaussian import GaussianLikelihood
from latentmtl.likelihoods._predictor import Predictor
from latentmtl.likelihoods._row_parameters import Terms

_NODES, _SHARES = hermegauss(7)


class NormalRows(Likelihood):
    """The parameter is the log variance at a precision of one. Its own error is normal."""

    identity_link = True
    _typical_precision = 1.0
    _error_variance: Any = 0.0

    @classmethod
    def of(cls, gaussian: GaussianLikelihood) -> Self:
        """Take over a Gaussian's rows and fitted state."""
        result = cls()
        result.__dict__.update(vars(gaussian))
        return result

    @property
    def _log_variance(self) -> Array:
        return self.parameters_[0] - np.log(self.columns_.get("precision_column", 1.0))

    def initial_parameters(self, spread: float) -> Array:
        return np.log([0.5 * spread**2 * self._typical_precision])

    def parameter_limits(self, spread: float) -> tuple[Any, Any]:
        return tuple(np.log(spread**2 * self._typical_precision * np.r_[self.least_noise_, 1e6]))

    def parameter_penalty(self) -> float:
        return -self.regularization_ * self.parameters_[0]

    def working_response(self, y: Array, offset: Array | None) -> Array:
        return y if offset is None else y - offset

    def log_density(self, y: Array, predictor: Array) -> Terms:
        return self.expectation(y, predictor, np.zeros(1))

    def expectation(self, y: Array, mean: Array, variance: Array) -> Terms:
        return self._row_derivatives(y, mean, variance)[0]

    def _row_derivatives(
        self, y: Array, mean: Array, variance: Array
    ) -> tuple[Terms, Sequence[Array]]:
        log_variance = self._log_variance
        precision = np.exp(0.5 * self._error_variance - log_variance)
        half_square = 0.5 * precision * ((y - mean) ** 2 + variance)
        value = -half_square - 0.5 * (np.log(2 * np.pi) + log_variance)
        terms = value, precision * (y - mean), np.broadcast_to(precision, value.shape)
        return terms, (half_square - 0.5, half_square)

    def predictive_moments(self, predictor: Predictor) -> tuple[Array, Array]:
        mean, variance = predictor.moments()
        return mean, variance + np.exp(self._log_variance + 0.5 * self._error_variance)

    def cdf(self, y: Array, predictor: Array) -> Array:
        z, error = (y - predictor) * np.exp(-0.5 * self._log_variance), self._error_variance**0.5
        if not np.any(error):
            return ndtr(z)
        nodes = zip(_NODES, _SHARES / _SHARES.sum(), strict=True)
        return np.asarray(
            sum(share * ndtr(z * np.exp(0.5 * node * error)) for node, share in nodes)
        )

    def sample(self, predictor: Array, rng: np.random.Generator) -> Array:
        return rng.normal(predictor, np.exp(0.5 * self._log_variance))
