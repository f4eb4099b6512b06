"""Bayesian multi-task learning as a scikit-learn estimator."""

from latentmtl._estimators.bottleneck import BottleneckMTL
from latentmtl._estimators.latent import LatentMTL
from latentmtl._formula import Formula
from latentmtl._point import PointEstimation
from latentmtl._report.versions import show_versions
from latentmtl._saving import publish as _publish
from latentmtl._warnings import DataWarning, SingleTaskWarning, UnseenTaskWarning

__version__ = "0.2.0"
__all__ = [
    "BottleneckMTL",
    "DataWarning",
    "Formula",
    "LatentMTL",
    "PointEstimation",
    "SingleTaskWarning",
    "UnseenTaskWarning",
    "show_versions",
]

_publish(__name__, "latentmtl.effects", "latentmtl.likelihoods", "latentmtl.priors")
