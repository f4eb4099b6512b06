"""Cross-validation by rows or by whole tasks, scores for new tasks, and checks of a model."""

from latentmtl.model_selection._baselines import compare_baselines
from latentmtl.model_selection._check_prior import PriorCheck, check_prior
from latentmtl.model_selection._compare_models import compare_models
from latentmtl.model_selection._comparison import Comparison
from latentmtl.model_selection._scorers import (
    coefficient_likelihood_scorer,
    evidence_scorer,
    make_transfer_scorer,
)
from latentmtl.model_selection._split import TaskKFold, WithinTaskKFold
from latentmtl.model_selection._time_split import TimeSplit

__all__ = [
    "Comparison",
    "PriorCheck",
    "TaskKFold",
    "TimeSplit",
    "WithinTaskKFold",
    "check_prior",
    "coefficient_likelihood_scorer",
    "compare_baselines",
    "compare_models",
    "evidence_scorer",
    "make_transfer_scorer",
]
