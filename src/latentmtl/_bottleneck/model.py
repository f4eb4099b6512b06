"""A fitted network: a variational model whose features are hidden units."""

from dataclasses import dataclass, replace

import numpy as np

from latentmtl._bottleneck.layer import Layer
from latentmtl._model.description import Description, Method, PopulationVariances
from latentmtl._model.query import TaskSubset
from latentmtl._typing import Array, Matrix
from latentmtl._variational.model import VariationalModel


@dataclass(frozen=True)
class BottleneckModel(VariationalModel):
    """Output weights under a learned prior, above a layer that is taken as known."""

    layer: Layer

    def features(self, X: Matrix) -> Matrix:
        return self.layer.hidden(X)

    def describe(self) -> Description:
        return replace(super().describe(), layer_coef=self.layer.coef)


class ClassicalModel(BottleneckModel):
    """Output weights by least squares. They are held under a flat prior, which is not reported."""

    def as_new_tasks(self, subset: TaskSubset) -> TaskSubset:
        raise ValueError(
            "log_evidence integrates over the prior, but this model was fitted with "
            "prior=None. Fit it with prior='normal', or compare held-out errors."
        )

    def describe(self) -> Description:
        note = "With prior=None, the mean is the pooled fit and has no standard error."
        return replace(
            super().describe(),
            method=Method("least squares", "log-likelihood", notes_on_weights=(note,)),
            prior=None,
            task_covariance=None,
            attributes={"inference_": "variational"},
        )

    def population_variances(self) -> PopulationVariances:
        coef = self.states.coef
        return PopulationVariances(coef.var(0), np.full((1, coef.shape[1]), np.nan))

    def shrinkage(self) -> Array:
        return np.zeros(self.states.coef.shape)
