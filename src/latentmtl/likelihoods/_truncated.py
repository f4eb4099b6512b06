"""Counts that are known not to be zero."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from latentmtl._numerics.solvers import invert_cdf
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._predictor import Predictor
from latentmtl.likelihoods._row_parameters import Terms, differences, row_derivatives_of
from latentmtl.likelihoods._tails import of_rows

_NODES, _SHARES = hermegauss(5)
_LEAST_CURVATURE = 1e-9


class ZeroTruncated(Likelihood):
    """Counts from another likelihood, with the probabilities ``p(y) / (1 - p(0))`` for y > 0."""

    is_discrete = True
    non_negative = True

    def __init__(self, counts: Likelihood) -> None:
        self.counts = counts

    def working_response(self, y: Array, offset: Array | None) -> Array:
        return self.counts.working_response(y, offset)

    def first_expectation(self, y: Array, mean: Array) -> Terms:
        return self.counts.first_expectation(y, mean)

    def _at_zero(self, predictor: Array, with_parameters: bool) -> tuple[Terms, Sequence[Array]]:
        """Return log p(0), as ``row_derivatives_of`` would at a known predictor."""
        counts, zero = self.counts, np.zeros(1)
        if hasattr(counts, "_log_zero"):
            return counts._log_zero(predictor)
        terms = counts.log_density(zero, predictor)
        if not with_parameters:
            return terms, ()
        return terms, differences(counts, lambda own: own.log_density(zero, predictor)[0])

    def _normaliser(self, predictor: Array, with_parameters: bool) -> list[Array]:
        """Return ``-log(1 - p(0))``, its slope and curvature, and then any row derivatives."""
        (value, slope, curvature), derivatives = self._at_zero(predictor, with_parameters)
        above = -np.expm1(np.minimum(value, -1e-100))
        odds, square = 1 / above - 1, (1 - above) / above**2
        result = [-np.log(above), odds * slope, odds * curvature - square * slope**2]
        count = int(np.sqrt(len(derivatives))) * with_parameters
        gradient = derivatives[:count]
        result += [odds * each for each in gradient]
        pairs = zip(derivatives[count:], (a * b for a in gradient for b in gradient), strict=False)
        return result + [odds * second - square * product for second, product in pairs]

    def _averaged_normaliser(self, mean: Array, variance: Array, with_parameters: bool) -> Array:
        """Average those by quadrature. The curvature is that of the same sum in the variance."""
        deviation = np.sqrt(variance)
        total: Any = 0.0
        in_deviation: Any = 0.0
        for node, share in zip(_NODES, _SHARES / _SHARES.sum(), strict=True):
            found = np.array(self._normaliser(mean + node * deviation, with_parameters))
            total, in_deviation = total + share * found, in_deviation + share * node * found[1]
        total[2] = np.where(variance < 1e-8, total[2], -in_deviation / np.maximum(deviation, 1e-4))
        return total

    def log_density(self, y: Array, predictor: Array) -> Terms:
        pairs = zip(
            self.counts.log_density(y, predictor), self._normaliser(predictor, False), strict=True
        )
        value, slope, curvature = (a + b for a, b in pairs)
        return value, slope, curvature

    def expectation(self, y: Array, mean: Array, variance: Array) -> Terms:
        terms = self.counts.expectation(y, mean, variance)
        return _added(terms, self._averaged_normaliser(mean, variance, False))

    def _row_derivatives(
        self, y: Array, mean: Array, variance: Array
    ) -> tuple[Terms, Sequence[Array]]:
        terms, derivatives = row_derivatives_of(self.counts, y, mean, variance)
        found = self._averaged_normaliser(mean, variance, True)
        return _added(terms, found), [a + b for a, b in zip(derivatives, found[3:], strict=True)]

    def _above_zero(self, predictor: Array) -> Array:
        return -np.expm1(np.minimum(self._at_zero(predictor, False)[0][0], -1e-100))

    def predictive_moments(self, predictor: Predictor) -> tuple[Array, Array]:
        """Add to the counts' own moments what leaving out the zeros adds, which is bounded."""

        def gain(point: Array, power: int) -> Array:
            mean, variance = self.counts.predictive_moments(Predictor.known(point))
            return (mean**power + (power - 1) * variance) * (1 / self._above_zero(point) - 1)

        first, variance = self.counts.predictive_moments(predictor)
        mean = first + predictor.expect(lambda point: gain(point, 1))
        second = first**2 + variance + predictor.expect(lambda point: gain(point, 2))
        return mean, np.maximum(second - mean**2, 0.0)

    def cdf(self, y: Array, predictor: Array) -> Array:
        beyond = (1 - self.counts.cdf(np.maximum(y, 0.0), predictor)) / self._above_zero(predictor)
        return np.where(y < 1, 0.0, np.clip(1 - beyond, 0.0, 1.0))

    def sample(self, predictor: Array, rng: np.random.Generator) -> Array:
        """Draw counts, and replace each zero by a draw from the inverse distribution function."""
        result = self.counts.sample(predictor, rng)
        rows = np.flatnonzero(result == 0)
        counts, point = self._of_rows(rows, predictor.shape), predictor.flat[rows]
        level = rng.random(len(rows))
        mean, variance = counts.predictive_moments(Predictor.known(point))
        high = np.ceil(mean + np.sqrt(variance * level / (1 - level)))  # by Cantelli's inequality

        def excess(values: Array, some: Array) -> Array:
            return counts._of_rows(some, point.shape).cdf(values, point[some]) - level[some]

        result.flat[rows] = invert_cdf(excess, 0.0, 0 * high, np.minimum(high, 2.0**52), True)
        return result

    def _of_rows(self, rows: Array, shape: tuple[int, ...]) -> "ZeroTruncated":
        return ZeroTruncated(of_rows(self.counts, rows, shape))


def _added(terms: Terms, other: Array) -> Terms:
    curvature = np.maximum(terms[2] + other[2], _LEAST_CURVATURE)
    return terms[0] + other[0], terms[1] + other[1], curvature
