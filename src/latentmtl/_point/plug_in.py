"""Point estimates behind the interface of a fitted model."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from latentmtl._model.description import Description, Design, Method, PopulationVariances
from latentmtl._model.fitted import FittedModel
from latentmtl._point.model import PointModel
from latentmtl._rows.rows import Rows
from latentmtl._tables.query import Query, TaskSubset
from latentmtl._text import number
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._predictor import Predictor
from latentmtl.priors._base import Prior

_NO_POSTERIOR = (
    "Point estimation has no posterior, so there are no standard errors, and the spread is that "
    "of the shrunken estimates. For both, use inference='variational'."
)


@dataclass(frozen=True)
class PlugInModel(FittedModel):
    """Predicts as if the estimated weights were the true ones."""

    point: PointModel
    prior: Prior
    given_likelihood: Likelihood
    counts: Array

    @property
    def n_tasks(self) -> int:
        return len(self.counts)

    @property
    def likelihood(self) -> Likelihood:
        return self.given_likelihood

    def mean_weights(self, subset: TaskSubset) -> Array:
        new = subset.index >= self.n_tasks
        result = self.point.coef[np.where(new, 0, subset.index)]
        result[new] = self.point.unseen(subset.task_features[new])
        return result

    def predictor(self, query: Query, for_mean: bool = False) -> Predictor:
        result = Predictor.known(query.linear(self.mean_weights(query.subset)))
        if query.transform is None:
            return result
        noise = np.zeros(result.noise.shape)  # The mean of y rests on it.
        noise[0] = self.point.noise_variance
        return replace(result, noise=noise)

    def adapt(self, rows: Rows, subset: TaskSubset) -> Self:
        point = self.point.adapt(
            rows, subset.index, subset.task_features, prior=self.prior, likelihood=self.likelihood
        )
        counts = np.pad(self.counts, (0, len(point.coef) - self.n_tasks))
        counts[subset.index] += rows.counts()
        return replace(self, point=point, counts=counts)

    def with_posterior(self, purpose: str) -> Any:
        raise ValueError(
            f"{purpose} needs a posterior, but this model was fitted by point estimation. "
            "Fit it with inference='variational'."
        )

    @property
    def _may_vary(self) -> Array:
        return np.append(self.point.fit_intercept, self.point.varying)

    def describe(self) -> Description:
        point, centre = self.point, self.point.latent_mean @ self.point.components
        has_clusters = self.prior.memberships and point.latent.size
        noise = point.noise_variance
        penalties = f"task {number(point.task_penalty)}, latent {number(point.latent_penalty)}"
        return Description(
            design=Design(
                counts=self.counts,
                positions=np.zeros(self.n_tasks, np.int64),
                gate_inputs=np.zeros((self.n_tasks, 0)),
                fit_intercept=point.fit_intercept,
                may_vary=self._may_vary,
                has_variance=self._may_vary,
                centre=point.center,
                units=np.ones(len(point.mean)),
            ),
            method=Method(
                "point estimation",
                "objective",
                details=(("penalties", penalties),),
                notes_on_weights=(_NO_POSTERIOR,),
            ),
            prior=self.prior,
            likelihood=self.likelihood,
            coef=point.coef,
            coef_std=None,
            mean=point.mean + centre,
            task_feature_coef=point.task_feature_coef,
            components=point.components - centre,
            latent=point.latent,
            labels=point.latent.argmax(1) if has_clusters else None,
            task_covariance=point.task_variance[self._may_vary],
            objectives=point.objectives,
            bound=float(point.objectives[-1]),
            converged=point.converged,
            attributes={
                "inference_": "point",
                "covariance_type_": "spherical",
                "task_penalty_": point.task_penalty,
                "latent_penalty_": point.latent_penalty,
                "intercept_penalty_": point.intercept_penalty,
                "mean_penalty_": point.mean_penalty,
                "sharing_": point.sharing,
            },
            likelihood_attributes={}
            if noise is None
            else {
                "noise_variance_": noise,
                "task_noise_variance_": np.full(len(self.counts), noise),
            },
        )

    def population_variances(self) -> PopulationVariances:
        point = self.point
        errors = np.full((1 + len(point.task_feature_coef), len(point.mean)), np.nan)
        return PopulationVariances(point.coef.var(0) * self._may_vary, errors)

    def shrinkage(self) -> Array:
        return np.full(self.point.coef.shape, np.nan)
