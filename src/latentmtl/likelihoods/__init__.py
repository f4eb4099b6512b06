"""How targets depend on a task's linear predictor."""

from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._gaussian import GaussianLikelihood
from latentmtl.likelihoods._logistic import LogisticLikelihood
from latentmtl.likelihoods._poisson import PoissonLikelihood
from latentmtl.likelihoods._predictor import Predictor

# isort: split
# These are built on the public names above, as a user's own likelihood is.
from latentmtl.likelihoods._negative_binomial import NegativeBinomialLikelihood

__all__ = [
    "GaussianLikelihood",
    "Likelihood",
    "LogisticLikelihood",
    "NegativeBinomialLikelihood",
    "PoissonLikelihood",
    "Predictor",
]
