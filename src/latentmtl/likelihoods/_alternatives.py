"""What the likelihoods of choices and of several classes share: one softmax over utilities."""

import numpy as np

from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._log_softmax import expected_log_softmax
from latentmtl.likelihoods._predictor import Predictor


class AlternativesLikelihood(Likelihood):
    """The log-probability of the alternative that was taken. See ``_evidence/situations.py``."""

    is_classifier = True
    _has_alternatives = True

    def expectation(self, y: Array, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        """Average over the other alternatives' utilities, less that of the one taken.

        They lie on the last axis of ``mean``, and ``variance`` holds a root of their covariance.
        """
        return expected_log_softmax(mean, variance)

    def log_probability(self, y: Array, predictor: Array) -> Array:
        """Return the log-likelihood."""
        return self.log_density(y, predictor)[0]

    def log_density(self, y: Array, predictor: Array) -> tuple[Array, Array, Array]:
        """Return the same three at known utilities."""
        log_total = np.logaddexp.reduce(predictor, axis=-1, initial=0.0)
        others = np.exp(predictor - log_total[..., None])
        curvature = others[..., None] * (np.eye(others.shape[-1]) - others[..., None, :])
        return -log_total, -others, curvature

    def first_expectation(self, y: Array, mean: Array) -> tuple[Array, Array, Array]:
        """Use Böhning's bound on the curvature, with which a first step cannot overshoot."""
        (value, slope, _), size = self.log_density(y, mean), mean.shape[-1]
        curvature = np.broadcast_to(0.5 * (np.eye(size) - 1 / (size + 1)), (*mean.shape, size))
        return value, slope, curvature

    def working_response(self, y: Array, offset: Array | None) -> Array:
        """Return zeros, since utilities have no level."""
        return np.zeros(y.shape)

    def predictive_moments(self, predictor: Predictor) -> tuple[Array, Array]:
        """Refuse: a probability depends on every alternative's predictor, and not on one."""
        raise TypeError(f"{self!r} predicts whole situations. Use the model's predict_proba.")
