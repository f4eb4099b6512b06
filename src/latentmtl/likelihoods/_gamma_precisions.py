"""Noise for each task as formats 1 and 2 saved it, so that those models can take further rows."""

import numpy as np
from scipy.special import gammaln

from latentmtl._evidence.interface import Evidence
from latentmtl._typing import Array
from latentmtl.likelihoods._gaussian_noise import NoiseTerm
from latentmtl.likelihoods._term import LazyPosteriors, Refit, SufficientStatistics


class GammaPrecisions(NoiseTerm):
    """Precisions with a fixed Gamma(shape, shape * level) prior, and gamma posteriors.

    The sums come with the logarithms of the level and the shape. The state holds that of each
    task's ``1 / E[precision]``.
    """

    has_task_state = True
    n_shared = 0

    def start(self) -> Array:
        return np.full(len(self.sums.counts), self.sums.parameters[0])

    def noise(self, state: Array) -> Array:
        freedom = 2 * np.exp(self.sums.parameters[1]) + self.sums.counts
        return np.stack([np.exp(np.maximum(state, self.log_floor)), freedom])

    def evidence(self, state: Array) -> list[Evidence]:
        (level, shape), half = np.exp(self.sums.parameters), 0.5 * self.sums.counts
        noise, own = self.noise(state)[0], shape + half
        # E[log precision] cancels between the likelihood and the divergence from the prior.
        constant = self.constant + gammaln(own) - gammaln(shape) + shape * np.log(shape * level)
        constant += own * (1 - np.log(own * noise)) - shape * level / noise
        return [self.sums.evidence[0].rescaled(1 / noise, constant - half * np.log(2 * np.pi))]

    def update(self, state: Array, refit: Refit, posteriors: LazyPosteriors) -> Array:
        level, shape = np.exp(self.sums.parameters)
        errors = self.standardised_errors(refit, posteriors) * self.noise(state)[0]
        return np.log((2 * shape * level + errors) / (2 * shape + self.sums.counts))

    def log_noise_slope(self, state: Array, updated: Array) -> None:
        return None

    def sufficient_statistics(self, state: Array) -> SufficientStatistics:
        return self.sums
