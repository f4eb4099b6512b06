"""What a fitted model believes of the linear predictor in rows that it is asked about."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from latentmtl._typing import Array

NODES, NODE_SHARES = hermegauss(20)
NODE_SHARES = NODE_SHARES / NODE_SHARES.sum()
"""Gauss-Hermite quadrature over a standard normal variable."""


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
    """

    weights: Array
    mean: Array
    variance: Array
    noise: Array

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
