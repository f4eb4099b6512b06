"""The base of likelihoods whose expectation and M-step statistics share most of their work."""

from abc import abstractmethod
from collections.abc import Sequence

from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood


class OnePassLikelihood(Likelihood):
    """Defines ``expectation_and_statistics``, and takes each of its halves from that."""

    @abstractmethod
    def expectation_and_statistics(
        self, y: Array, mean: Array, variance: Array
    ) -> tuple[tuple[Array, Array, Array], Sequence[Array]]:
        """Return both."""

    def expectation(self, y: Array, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        """Return the expected log-likelihood, its slope and its curvature."""
        return self.expectation_and_statistics(y, mean, variance)[0]

    def parameter_statistics(self, y: Array, mean: Array, variance: Array) -> Sequence[Array]:
        """Return the terms of the sums that ``update_parameters`` needs."""
        return self.expectation_and_statistics(y, mean, variance)[1]
