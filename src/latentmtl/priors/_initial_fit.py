"""Starting points, read off a fit with no components."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from latentmtl._numerics.multivariate import kmeans, nearest_centre
from latentmtl._typing import Array

_MAX_SEEDING_TASKS = 5000


@dataclass(frozen=True)
class InitialFit:
    """A fit with no components, in standardised units and over the weights that vary.

    Attributes
    ----------
    deviations : ndarray of shape (n_tasks, n_weights)
        Each task's estimated weights, less the mean.
    spread : ndarray of shape (n_weights,)
        The standard deviations between tasks.
    attempt : int
        Which of the ``n_init`` starts this is, from 0.
    """

    deviations: Array
    spread: Array
    attempt: int = 0

    @cached_property
    def _principal(self) -> tuple[Array, Array]:
        """The singular values and right vectors of the deviations in units of their spread."""
        whitened = self.deviations / self.spread
        if len(whitened) > whitened.shape[1]:
            squares, vectors = np.linalg.eigh(whitened.T @ whitened)
            values, vectors = np.sqrt(np.maximum(squares[::-1], 0.0)), vectors.T[::-1]
        else:
            _, values, vectors = np.linalg.svd(whitened, full_matrices=False)
        kept = values > 1e-6 * values[0]
        signs = np.where(vectors @ np.sqrt(np.arange(1, vectors.shape[1] + 1)) < 0, -1.0, 1.0)
        return values[kept], (vectors * signs[:, None])[kept]

    def factors(self, n_components: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return the principal components of the deviations, perturbed after the first attempt.

        Parameters
        ----------
        n_components : int
            How many. Those beyond the rank of the deviations are random.
        rng : numpy.random.Generator
            The only source of randomness.

        Returns
        -------
        mixing : ndarray of shape (n_weights, n_components)
            The components.
        scores : ndarray of shape (n_tasks, n_components)
            Each task's place along them, with unit variance.
        """
        values, vectors = self._principal
        n_tasks, n_weights = self.deviations.shape
        found = min(n_components, len(values))
        mixing = np.empty((n_weights, n_components))
        scores = np.zeros((n_tasks, n_components))
        mixing[:, found:] = 0.3 * rng.standard_normal((n_weights, n_components - found))
        if found:
            sizes = values[:found] * np.sqrt(0.75 * n_weights / (values**2).sum())
            mixing[:, :found] = vectors[:found].T * sizes
            projected = self.deviations / self.spread @ vectors[:found].T
            scores[:, :found] = projected * np.sqrt(n_tasks) / values[:found]
        if self.attempt:
            mixing += 0.3 * rng.standard_normal(mixing.shape)
        return mixing * self.spread[:, None], scores


def cluster_tasks(points: Array, n_clusters: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return k-means centres and labels that do not depend on the tasks' order or names."""
    key = points @ np.sqrt(np.arange(1, points.shape[1] + 1))
    sample = points[np.argsort(key)[:: -(-len(points) // _MAX_SEEDING_TASKS)]]
    count = min(n_clusters, len(sample))
    centres = kmeans(sample, count, int(rng.integers(2**31)), max_steps=10)
    spare = np.zeros((n_clusters - count, points.shape[1]))
    return np.vstack([centres, spare]), nearest_centre(points, centres)
