"""What a fitted model believes of a task's weights before it sees any of the task's rows."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from latentmtl._model.model import VariationalModel
from latentmtl._tables.query import TaskSubset
from latentmtl._typing import Array
from latentmtl.model_selection._sample import Sample

MAX_WEIGHTS = 200
_SMALLEST_VARIANCE = 1e-10


def narrow_posterior(sample: Sample, purpose: str) -> VariationalModel:
    """Return the model, refusing one whose tasks have too many weights to estimate alone."""
    model = sample.estimator._posterior(purpose)
    if sample.rows.blocks:
        raise ValueError(
            f"{purpose} estimates each task's weights on its own, which effects that tie rows "
            "together do not allow. Use evidence_scorer or make_transfer_scorer."
        )
    if model.likelihood._has_alternatives:
        raise ValueError(
            f"{purpose} estimates weights for one linear predictor, and {model.likelihood!r} has "
            "one for each alternative. Use evidence_scorer or make_transfer_scorer."
        )
    count = model.population.scaling.n_weights
    if count > MAX_WEIGHTS:
        raise ValueError(
            f"{purpose} estimates each task's weights on its own, and takes at most {MAX_WEIGHTS} "
            f"weights; this model has {count}. Use evidence_scorer or make_transfer_scorer."
        )
    return model


@dataclass(frozen=True)
class TaskPrior:
    """A mixture of normals over each task's standardised weights.

    Branch g has the covariance ``covariance[g] + extra[g]``. A prior with heavy tails has several
    branches for each of the engine's, over which ``mean`` and ``covariance`` repeat.
    """

    shares: Array  # (G, K)
    mean: Array  # (G, K, D)
    covariance: Array  # (G, K, D, D)
    extra: Array  # (G, D, D)
    noise: Array  # (2, K) variance and degrees of freedom

    @classmethod
    def of(cls, model: VariationalModel, subset: TaskSubset) -> "TaskPrior":
        """Describe tasks that the model does not know."""
        tasks = model.posteriors(subset)
        branches, noise = list(tasks), tasks.noise
        shares = np.array([own.regressors.responsibility for own in branches])
        mean = np.array([own.mean for own in branches])
        covariance = np.array([own.covariance for own in branches])
        scales, excess = model.population.prior.scale_mixture(model.mixing.shape[1])
        extra = np.repeat((model.mixing * excess[:, None]) @ model.mixing.T, len(shares), axis=0)
        shares = (scales[:, None, None] * shares).reshape(len(extra), -1)
        return cls(shares, mean, covariance, extra, noise)

    def _branch(self, g: int, tasks: Array | slice) -> tuple[Array, Array]:
        own = g % len(self.mean)
        return self.mean[own, tasks], self.covariance[own, tasks] + self.extra[g]

    def log_density(self, weights: Array, kept: Array) -> Array:
        """Return each task's marginal density at its ``kept`` weights."""
        terms = np.log(np.maximum(self.shares, 1e-300))
        for g in range(len(terms)):
            mean, covariance = self._branch(g, slice(None))
            root = _root(covariance[:, kept][:, :, kept])
            whitened = np.linalg.solve(root, (weights - mean)[:, kept, None])[..., 0]
            scale = np.sqrt(2 * np.pi) * np.einsum("kii->ki", root)
            terms[g] -= (0.5 * whitened**2 + np.log(scale)).sum(1)
        return logsumexp(terms, axis=0)

    def draw(self, n_draws: int, rng: np.random.Generator) -> Array:
        """Draw weights of shape (K, D, n_draws)."""
        _, n_tasks, size = self.mean.shape
        chance, below = rng.random((n_tasks, 1, n_draws)), self.shares.cumsum(0)[:-1]
        branch = (chance > below.T[..., None]).sum(1)
        result = rng.standard_normal((n_tasks, size, n_draws))
        for g in np.unique(branch):
            tasks = np.flatnonzero((branch == g).any(1))
            mean, covariance = self._branch(g, tasks)
            drawn = mean[..., None] + _root(covariance) @ result[tasks]
            result[tasks] = np.where(branch[tasks, None] == g, drawn, result[tasks])
        return result


def _root(covariance: Array) -> Array:
    """Return Cholesky factors. Psi may be singular, so variances have a floor."""
    return np.linalg.cholesky(covariance + _SMALLEST_VARIANCE * np.eye(covariance.shape[-1]))
