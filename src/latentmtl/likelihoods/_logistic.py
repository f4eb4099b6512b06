"""Two classes, and the way on to more."""

import numpy as np
from scipy.special import expit, logsumexp

from latentmtl._checks import check_option
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._predictor import Predictor
from latentmtl.likelihoods._softmax import SoftmaxLikelihood
from latentmtl.likelihoods._softplus import expected_log_likelihood, log_mean_sigmoid


class LogisticLikelihood(Likelihood):
    """Two classes whose log-odds are the linear predictor.

    Where y has three classes or more, :class:`SoftmaxLikelihood` is fitted in its place.

    Parameters
    ----------
    bound : {"auto", "jaakkola_jordan", "quadrature"}, default="auto"
        How the expected log-likelihood is bounded. Jaakkola and Jordan's quadratic, which the
        paper uses, underestimates how much tasks differ. Quadrature computes the expectation
        itself. "auto" starts with the first and finishes with the second. The other two serve
        only two classes.
    """

    is_classifier = True
    logit_link = True

    def __init__(self, bound: str = "auto") -> None:
        self.bound = bound

    @property
    def max_curvature(self) -> float | None:  # type: ignore[override]
        """A quarter. Point estimation takes no expectation, so it cannot use a chosen bound."""
        return 0.25 if self.bound == "auto" else None

    @property
    def _is_refined(self) -> bool:
        return self.bound != "jaakkola_jordan"

    @property
    def _takes_many_classes(self) -> bool:
        # The softmax would pass over a chosen bound, and whatever a subclass has changed.
        return type(self) is LogisticLikelihood and self.bound == "auto"

    def _for_classes(self, n_classes: int) -> Likelihood:
        return self if n_classes == 2 else SoftmaxLikelihood()._for_classes(n_classes)

    def check(self) -> None:
        """Refuse an unknown bound."""
        check_option("bound", self.bound, ("auto", "jaakkola_jordan", "quadrature"))

    def expectation(self, y: Array, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        """Return the chosen bound on the expected log-likelihood."""
        if self.bound == "jaakkola_jordan":
            return _jaakkola_jordan(y, mean, variance)
        return expected_log_likelihood(y, mean, variance)

    def first_expectation(self, y: Array, mean: Array) -> tuple[Array, Array, Array]:
        """Start from an uncertain predictor, since a label suggests no value for it."""
        variance = np.full(1, 2.0)
        first = expected_log_likelihood if self.bound == "quadrature" else _jaakkola_jordan
        value, slope, curvature = first(y, mean, variance)
        return value + 0.5 * curvature * variance, slope, curvature

    def log_probability(self, y: Array, predictor: Array) -> Array:
        """Return the log-likelihood."""
        return self.log_density(y, predictor)[0]

    def log_density(self, y: Array, predictor: Array) -> tuple[Array, Array, Array]:
        """Return the Bernoulli log-likelihood and its derivatives."""
        odds = np.exp(-np.abs(predictor))  # of the rarer class. One exponential serves all three.
        likelier = 1 / (1 + odds)
        value = y * predictor - np.maximum(predictor, 0.0) - np.log1p(odds)
        return value, y - np.maximum(odds, predictor > 0) * likelier, odds * likelier * likelier

    def working_response(self, y: Array, offset: Array | None) -> Array:
        """Return the log-odds' linear approximation about zero."""
        return 4 * y - 2 - (0.0 if offset is None else offset)

    def log_odds(self, predictor: Predictor) -> Array:
        """Return the logit of the probability that is averaged over the posterior.

        Parameters
        ----------
        predictor : Predictor
            The distribution of each row's linear predictor.

        Returns
        -------
        ndarray
            One value for each row.
        """
        if len(predictor.mean) == 1 and not predictor.variance.any():
            return predictor.mean[0]
        rarer = log_mean_sigmoid(-np.abs(predictor.mean), predictor.variance)
        likelier = np.log1p(-np.exp(rarer))
        is_positive = predictor.mean > 0
        log_weights = np.log(np.maximum(predictor.weights, 1e-300))
        positive = logsumexp(log_weights + np.where(is_positive, likelier, rarer), axis=0)
        return positive - logsumexp(log_weights + np.where(is_positive, rarer, likelier), axis=0)

    def predictive_moments(self, predictor: Predictor) -> tuple[Array, Array]:
        """Return the probability of the second class, and a label's variance."""
        probability = expit(self.log_odds(predictor))
        return probability, probability * (1 - probability)

    def sample(self, predictor: Array, rng: np.random.Generator) -> Array:
        """Draw labels of 0 and 1."""
        return (rng.random(predictor.shape) < expit(predictor)).astype(float)


def _jaakkola_jordan(y: Array, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
    """Return the quadratic bound at its best point of contact, ``xi^2 = E[eta^2]``."""
    contact = np.maximum(np.sqrt(mean * mean + variance), 1e-8)
    curvature = np.tanh(0.5 * contact) / (2 * contact)
    value = (y - 0.5) * mean - 0.5 * contact - np.log1p(np.exp(-contact))
    return value, y - 0.5 - curvature * mean, curvature
