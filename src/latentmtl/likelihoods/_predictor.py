"""What a fitted model believes of the linear predictor in rows that it is asked about."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import ndtri

from latentmtl._numerics.solvers import invert_cdf
from latentmtl._numerics.threads import blocks
from latentmtl._typing import Array

NODES, NODE_SHARES = hermegauss(20)
NODE_SHARES = NODE_SHARES / NODE_SHARES.sum()
"""Gauss-Hermite quadrature over a standard normal variable."""
_REACH, _MOST_NODES = 5.6, 1024
"""The trapezoid rule covers this many standard deviations each way, with at most so many steps."""


@dataclass(frozen=True)
class Predictor:
    """A mixture of normal distributions over each row's linear predictor, in the user's units.

    A *branch* is one normal of the mixture. There is one unless the prior has clusters.

    Attributes
    ----------
    weights : ndarray of shape (n_branches, ...)
        The probability of each branch. The other axes are those of the predictions.
    mean, variance : ndarray of the same shape
        The linear predictor's moments within each branch.
    noise : ndarray of shape (2, ...)
        The noise variance and its degrees of freedom under ``GaussianLikelihood``; otherwise zero.
    noise_factor : ndarray like ``mean``, default=None
        What multiplies that variance in each branch, if they differ. It averages one.
    """

    weights: Array
    mean: Array
    variance: Array
    noise: Array
    noise_factor: Array | None = None

    @classmethod
    def known(cls, values: Array) -> "Predictor":
        """Describe a linear predictor that has no uncertainty.

        Parameters
        ----------
        values : ndarray
            One for each row.

        Returns
        -------
        Predictor
            With one branch and no variance.
        """
        zeros = np.broadcast_to(0.0, (2, *values.shape))
        return cls(np.broadcast_to(1.0, (1, *values.shape)), values[None], zeros[:1], zeros)

    def average(self, values: Array) -> Array:
        """Average over the branches.

        Parameters
        ----------
        values : ndarray of shape (n_branches, ...)
            Laid out like ``mean``.

        Returns
        -------
        ndarray
            One value for each row.
        """
        return (self.weights * values).sum(0)

    def moments(self) -> tuple[Array, Array]:
        """Return the linear predictor's moments, the spread between branches included.

        Returns
        -------
        mean, variance : ndarray
            One value for each row.
        """
        mean = self.average(self.mean)
        return mean, self.average(self.variance + (self.mean - mean) ** 2)

    def expect(self, function: Callable[[Array], Array]) -> Array:
        """Average a smooth function of the linear predictor, by quadrature.

        Parameters
        ----------
        function : callable
            Takes values laid out like ``mean``, and returns as many.

        Returns
        -------
        ndarray
            One value for each row.
        """
        deviation = np.sqrt(self.variance)
        pairs = zip(NODES, NODE_SHARES, strict=True)
        return self.average(
            np.asarray(sum(p * function(self.mean + z * deviation) for z, p in pairs))
        )

    def quantile_with_noise(
        self, level: float, cdf: Callable[[Array], Array], inverse: Callable[[float], float]
    ) -> Array:
        """Return a quantile of the linear predictor plus noise, which need have no moments.

        Parameters
        ----------
        level : float
            Between 0 and 1.
        cdf, inverse : callable
            The noise's continuous distribution function, and its inverse.

        Returns
        -------
        ndarray
            One value for each row.
        """
        deviation = np.sqrt(self.variance)
        # The sum passes the sum of two quantiles only if one of the two terms passes its own.
        below, above = level / 2, (1 + level) / 2
        low = (self.mean + deviation * ndtri(below)).min(0) + inverse(below)
        high = (self.mean + deviation * ndtri(above)).max(0) + inverse(above)
        steepest = min(inverse(0.5) - inverse(0.16), inverse(0.97) - inverse(0.81))
        averaged = averaged_cdf(
            self, lambda y, points, rows: cdf(y - points), 2 * deviation.max(0) / steepest
        )
        return invert_cdf(averaged, level, low.ravel(), high.ravel(), False).reshape(low.shape)


def averaged_cdf(
    predictor: Predictor, cdf: Callable[[Array, Array, Array], Array], sharpness: Array
) -> Callable[[Array, Array], Array]:
    """Average ``cdf(y, linear predictors, flat rows)`` over the predictor, for ``invert_cdf``.

    The trapezoid rule takes more steps where ``sharpness``, the predictor's spread over that of
    the noise, is large.
    """
    n_branches = len(predictor.mean)
    probability, mean, deviation = (
        np.reshape(part, (n_branches, -1))
        for part in (predictor.weights, predictor.mean, np.sqrt(predictor.variance))
    )
    needed = np.clip(2 * _REACH * sharpness.ravel(), 16, _MOST_NODES)
    n_steps = 2 ** np.ceil(np.log2(needed)).astype(int)

    def averaged(values: Array, index: Array) -> Array:
        result = np.empty(len(index))
        for count in np.unique(n_steps[index]):
            nodes = np.linspace(-_REACH, _REACH, count + 1)
            shares = np.exp(-0.5 * nodes**2) / np.exp(-0.5 * nodes**2).sum()
            alike = np.flatnonzero(n_steps[index] == count)
            for places in (alike[block] for block in blocks(len(alike), count * n_branches)):
                rows = index[places]
                points = mean[:, rows] + nodes[:, None, None] * deviation[:, rows]
                by_branch = np.tensordot(shares, cdf(values[places], points, rows), 1)
                result[places] = (probability[:, rows] * by_branch).sum(0)
        return result

    return averaged
