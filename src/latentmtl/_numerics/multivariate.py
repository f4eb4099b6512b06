"""K-means and varimax, which give fits their starting points."""

import numpy as np
from sklearn.cluster import kmeans_plusplus

from latentmtl._typing import Array


def kmeans(points: Array, n_clusters: int, seed: int, max_steps: int) -> Array:
    """Return centres by Lloyd's algorithm. Unlike ``KMeans``, it is quiet when points coincide."""
    centres = kmeans_plusplus(points, n_clusters, random_state=seed)[0]
    labels = np.full(len(points), -1)
    for _ in range(max_steps):
        previous, labels = labels, nearest_centre(points, centres)
        if np.array_equal(previous, labels):
            break
        members = np.eye(n_clusters)[labels]
        sizes = members.sum(0)[:, None]
        centres = np.where(sizes > 0, members.T @ points / np.maximum(sizes, 1), centres)
    return centres


def nearest_centre(points: Array, centres: Array) -> Array:
    """Return the number of each point's nearest centre."""
    return np.argmax(points @ centres.T - 0.5 * (centres**2).sum(1), axis=1)


def varimax(matrix: Array, max_steps: int = 50, tolerance: float = 1e-4) -> Array:
    """Return the rotation that makes a matrix's entries as unequal in size as it can."""
    rotation = np.eye(matrix.shape[1])
    for _ in range(max_steps):
        turned = matrix @ rotation
        cubes = turned * (turned**2 - (turned**2).mean(0))
        left, _, right = np.linalg.svd(matrix.T @ cubes)
        rotation, previous = left @ right, rotation
        if np.abs(rotation - previous).max(initial=0.0) < tolerance:
            break
    return rotation
