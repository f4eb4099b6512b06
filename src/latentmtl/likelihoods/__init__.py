"""How targets depend on a task's linear predictor."""

from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._beta import BetaLikelihood
from latentmtl.likelihoods._binomial import BinomialLikelihood
from latentmtl.likelihoods._censored import CensoredLikelihood
from latentmtl.likelihoods._censored_gaussian import CensoredGaussianLikelihood
from latentmtl.likelihoods._choice import ChoiceLikelihood
from latentmtl.likelihoods._counts import on_counts
from latentmtl.likelihoods._dispersion import DispersionLikelihood
from latentmtl.likelihoods._gamma import GammaLikelihood
from latentmtl.likelihoods._gaussian import GaussianLikelihood
from latentmtl.likelihoods._logistic import LogisticLikelihood
from latentmtl.likelihoods._negative_binomial import NegativeBinomialLikelihood
from latentmtl.likelihoods._ordinal import OrdinalLikelihood
from latentmtl.likelihoods._poisson import PoissonLikelihood
from latentmtl.likelihoods._predictor import Predictor
from latentmtl.likelihoods._softmax import SoftmaxLikelihood
from latentmtl.likelihoods._student_t import StudentTLikelihood
from latentmtl.likelihoods._training_summary import TrainingSummary
from latentmtl.likelihoods._tweedie import TweedieLikelihood
from latentmtl.likelihoods._weibull import WeibullLikelihood
from latentmtl.likelihoods._zero_part import HurdleLikelihood, ZeroInflatedLikelihood

__all__ = [
    "BetaLikelihood",
    "BinomialLikelihood",
    "CensoredGaussianLikelihood",
    "CensoredLikelihood",
    "ChoiceLikelihood",
    "DispersionLikelihood",
    "GammaLikelihood",
    "GaussianLikelihood",
    "HurdleLikelihood",
    "Likelihood",
    "LogisticLikelihood",
    "NegativeBinomialLikelihood",
    "OrdinalLikelihood",
    "PoissonLikelihood",
    "Predictor",
    "SoftmaxLikelihood",
    "StudentTLikelihood",
    "TrainingSummary",
    "TweedieLikelihood",
    "WeibullLikelihood",
    "ZeroInflatedLikelihood",
    "on_counts",
]
