"""Point estimates behind the same interface as a variational model."""

from dataclasses import dataclass, replace

import numpy as np

from latentmtl._evidence.rows import Rows
from latentmtl._model.description import Estimates
from latentmtl._model.specification import Query, TaskSubset
from latentmtl._point import PointModel
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood, Predictor
from latentmtl.priors import Prior


@dataclass(frozen=True)
class PlugInModel:
    """Predicts as if the estimated weights were the true ones."""

    point: PointModel
    prior: Prior
    likelihood: Likelihood
    counts: Array

    def weights(self, subset: TaskSubset) -> Array:
        """Return the weights of old or new tasks."""
        new = subset.index >= len(self.counts)
        result = self.point.coef[np.where(new, 0, subset.index)]
        result[new] = self.point.unseen(subset.task_features[new])
        return result

    def predictor(self, query: Query) -> Predictor:
        """Return each row's linear predictor, with no variance."""
        mean = query.linear(self.weights(query.subset))[None]
        zeros = np.broadcast_to(0.0, mean.shape)
        return Predictor(np.broadcast_to(1.0, mean.shape), mean, zeros, zeros)

    def adapted(self, rows: Rows, subset: TaskSubset) -> "PlugInModel":
        """Return a model that has also seen these rows."""
        point = self.point.adapt(
            rows,
            subset.index,
            subset.task_features,
            prior=self.prior,
            likelihood=self.likelihood,
        )
        counts = np.pad(self.counts, (0, len(point.coef) - len(self.counts)))
        counts[subset.index] += rows.counts()
        return replace(self, point=point, counts=counts)

    def estimates(self) -> Estimates:
        """Report the model."""
        point, centre = self.point, self.point.latent_mean @ self.point.components
        has_clusters = self.prior.memberships and point.latent.size
        noise = point.noise_variance
        return Estimates(
            coef=point.coef,
            coef_std=None,
            mean=point.mean + centre,
            task_feature_coef=point.task_feature_coef,
            components=point.components - centre,
            latent=point.latent,
            labels=point.latent.argmax(1) if has_clusters else None,
            task_covariance=point.task_variance[np.append(point.fit_intercept, point.varying)],
            objectives=point.objectives,
            bound=float(point.objectives[-1]),
            converged=point.converged,
            likelihood={} if noise is None else {"noise_variance_": noise},
        )
