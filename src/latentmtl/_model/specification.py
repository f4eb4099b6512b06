"""What to fit, in terms that need no frames."""

from dataclasses import dataclass

from latentmtl._typing import Array
from latentmtl.likelihoods import Likelihood
from latentmtl.priors import Prior


@dataclass(frozen=True)
class Specification:
    """An estimator's settings, checked and resolved."""

    prior: Prior
    likelihood: Likelihood
    n_components: int | None  # None: choose
    covariance_type: str
    may_vary: Array  # (F,) False for a shared feature
    fit_intercept: bool
    fit_mean: bool
    regularization: float
    components_l1: float
    n_init: int
    max_iter: int
    tol: float
    adds_starts: bool = False  # beyond n_init, until clusters are found repeatedly
