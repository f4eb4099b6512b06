"""How tasks are related: the distributions of the latent variable s."""

from latentmtl._evidence.latent import LatentEvidence, LatentPosterior
from latentmtl.priors._base import Expansion, Prior, Tasks
from latentmtl.priors._dirichlet_process import DirichletProcessPrior
from latentmtl.priors._initial_fit import InitialFit
from latentmtl.priors._laplace import LaplacePrior
from latentmtl.priors._markov import MarkovPrior
from latentmtl.priors._moves import CurrentFit, Move
from latentmtl.priors._multinomial import MultinomialPrior
from latentmtl.priors._normal import NormalPrior

__all__ = [
    "CurrentFit",
    "DirichletProcessPrior",
    "Expansion",
    "InitialFit",
    "LaplacePrior",
    "LatentEvidence",
    "LatentPosterior",
    "MarkovPrior",
    "Move",
    "MultinomialPrior",
    "NormalPrior",
    "Prior",
    "Tasks",
]
