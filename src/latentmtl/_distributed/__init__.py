"""Dask DataFrames as a source of rows. Dask is imported only once one of its objects is seen."""

from latentmtl._distributed.guards import is_dask, refuse_dask
from latentmtl._distributed.learning import for_partitions, learn, more_rows
from latentmtl._distributed.prediction import predict_lazily
from latentmtl._distributed.scoring import score

__all__ = [
    "for_partitions",
    "is_dask",
    "learn",
    "more_rows",
    "predict_lazily",
    "refuse_dask",
    "score",
]
