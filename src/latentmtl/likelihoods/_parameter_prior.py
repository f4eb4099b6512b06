"""The term in the bound of a likelihood whose parameters may have a prior."""

from latentmtl._typing import Array
from latentmtl.likelihoods._approximation import QuadraticApproximation


class PenalisedApproximation(QuadraticApproximation):
    """Adds the likelihood's own penalty to the objective."""

    def penalty(self, state: Array) -> float:
        return self.likelihood_at(state).parameter_penalty()
