"""Point estimation: penalised maximum likelihood in memory linear in the number of features."""

from latentmtl._point.fit import fit_point
from latentmtl._point.model import PointModel
from latentmtl._point.settings import PointEstimation

__all__ = ["PointEstimation", "PointModel", "fit_point"]
