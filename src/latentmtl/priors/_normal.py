"""Tasks that share a linear subspace."""

import numpy as np

from latentmtl._evidence.latent import LatentEvidence, LatentPosterior
from latentmtl._typing import Array
from latentmtl.priors._base import Expansion, Prior, Tasks


class NormalPrior(Prior):
    """A standard normal s: factor analysis of the tasks' weights.

    This is section 4.4 of Zhang, Ghahramani and Yang. With no components, tasks are noisy copies
    of one task. Inference is exact for Gaussian data.
    """

    min_components = 0
    shares_state = True
    rotation_invariant = True
    precision = 1.0
    point_penalty = "l2"

    def complexity(self, n_components: int, n_weights: int, tasks: Tasks) -> tuple[float, float]:
        """Count the entries of the mixing matrix that a rotation cannot change."""
        return n_components * (n_weights - (n_components - 1) / 2), 0.0

    def infer(self, evidence: LatentEvidence, state: Array, tasks: Tasks) -> LatentPosterior:
        """Multiply two normal distributions."""
        size = evidence.shift.shape[-1]
        mean, covariance, bounds = evidence.times_normal(np.eye(size), np.zeros(size))
        return LatentPosterior(np.ones(bounds.shape), mean, covariance, float(bounds.sum()))

    def expansion(self, posterior: LatentPosterior, state: Array, tasks: Tasks) -> Expansion:
        """Return the moments of s, which should be those of a standard normal."""
        mean, covariance = posterior.moments
        return Expansion(
            count=len(tasks),
            moment=mean.T @ mean + covariance.sum(0),
            score=tasks.design.T @ mean,
            information=np.kron(tasks.design.T @ tasks.design, np.eye(mean.shape[1])),
        )
