"""The likelihoods that a string can name, and that hold no other."""

from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._beta import BetaLikelihood
from latentmtl.likelihoods._gamma import GammaLikelihood
from latentmtl.likelihoods._gaussian import GaussianLikelihood
from latentmtl.likelihoods._logistic import LogisticLikelihood
from latentmtl.likelihoods._negative_binomial import NegativeBinomialLikelihood
from latentmtl.likelihoods._ordinal import OrdinalLikelihood
from latentmtl.likelihoods._poisson import PoissonLikelihood
from latentmtl.likelihoods._student_t import StudentTLikelihood
from latentmtl.likelihoods._tweedie import TweedieLikelihood
from latentmtl.likelihoods._weibull import WeibullLikelihood

PLAIN_LIKELIHOODS: dict[str, type[Likelihood]] = {
    "gaussian": GaussianLikelihood,
    "logistic": LogisticLikelihood,
    "poisson": PoissonLikelihood,
    "negative_binomial": NegativeBinomialLikelihood,
    "student_t": StudentTLikelihood,
    "gamma": GammaLikelihood,
    "ordinal": OrdinalLikelihood,
    "tweedie": TweedieLikelihood,
    "beta": BetaLikelihood,
    "weibull": WeibullLikelihood,
}
