"""What a likelihood may know of the training rows before the fit starts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from latentmtl._typing import Array


@dataclass(frozen=True)
class TrainingSummary:
    """The distribution over the training rows of what ``Likelihood.summarised`` returns.

    Attributes
    ----------
    values : ndarray of shape (n_values,)
        The distinct values, rising. A Dask partition with thousands gives its quantiles instead.
    shares : ndarray of shape (n_values,)
        Their shares of the total sample weight.
    has_mean_intercept : bool
        Whether the model learns an intercept that is common to all tasks.
    """

    values: Array
    shares: Array
    has_mean_intercept: bool

    def quantiles(self, levels: Sequence[float]) -> Array:
        """Return the least values at which the shares add up to some levels.

        Parameters
        ----------
        levels : sequence of float
            From 0 to 1.

        Returns
        -------
        ndarray
            One of ``values`` for each.
        """
        return self.values[np.searchsorted(np.cumsum(self.shares[:-1]) + 1e-12, levels)]
