"""Starting points, read off a fit with no components."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sklearn.cluster import kmeans_plusplus

from latentmtl._typing import Array

_MAX_SEEDING_TASKS = 5000


@dataclass(frozen=True)
class InitialFit:
    """Each task's estimated deviation from the mean, over the weights that vary."""

    deviations: Array  # (K, V)
    spread: Array  # (V,) standard deviations between tasks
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
        """Return a mixing matrix and scores of unit variance; random beyond the pilot's rank."""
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


def kmeans(points: Array, n_clusters: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return centres and labels that do not depend on the order or the names of the tasks."""
    key = points @ np.sqrt(np.arange(1, points.shape[1] + 1))
    sample = points[np.argsort(key)[:: -(-len(points) // _MAX_SEEDING_TASKS)]]
    count = min(n_clusters, len(sample))
    centres = kmeans_plusplus(sample, count, random_state=int(rng.integers(2**31)))[0]

    def nearest(rows: Array) -> Array:
        return np.argmax(rows @ centres.T - 0.5 * (centres**2).sum(1), axis=1)

    for _ in range(10):
        members = np.eye(count)[nearest(sample)]
        sizes = members.sum(0)[:, None]
        centres = np.where(sizes > 0, members.T @ sample / np.maximum(sizes, 1), centres)
    return np.vstack([centres, np.zeros((n_clusters - count, points.shape[1]))]), nearest(points)


def varimax(matrix: Array) -> Array:
    """Return the rotation that makes a matrix's entries as unequal in size as it can."""
    rotation = np.eye(matrix.shape[1])
    for _ in range(50):
        turned = matrix @ rotation
        cubes = turned * (turned**2 - (turned**2).mean(0))
        left, _, right = np.linalg.svd(matrix.T @ cubes)
        rotation, previous = left @ right, rotation
        if np.abs(rotation - previous).max(initial=0.0) < 1e-4:
            break
    return rotation
