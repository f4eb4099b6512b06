"""From the result of ``Likelihood.log_odds`` to labels and probabilities."""

import numpy as np
from scipy.special import expit

from latentmtl._typing import Array


def likeliest(log_odds: Array, n_classes: int) -> Array:
    """Return the number of the most probable class."""
    return (log_odds > 0).astype(np.intp) if n_classes == 2 else log_odds.argmax(-1)


def probabilities(log_odds: Array, n_classes: int) -> Array:
    """Return the probabilities, with the classes on a last axis."""
    return expit(np.stack([-log_odds, log_odds], -1)) if n_classes == 2 else np.exp(log_odds)
