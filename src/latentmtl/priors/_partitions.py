"""Better partitions of the tasks among a Dirichlet process's atoms, to be tried by EM."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward
from scipy.special import gammaln

from latentmtl._evidence.latent import LatentEvidence
from latentmtl._numerics.linalg import apply, dot
from latentmtl._numerics.multivariate import nearest_centre
from latentmtl._typing import Array

_MAX_TREE_TASKS = 1500
_SPLIT_STEPS = 6


def sum_by_label(values: Array, labels: Array, n_labels: int) -> Array:
    """Add up the values, which have tasks on the first axis, that share a label."""
    result = np.zeros((n_labels, *values.shape[1:]))
    np.add.at(result, labels, values)
    return result


def best_cut(points: Array, concentration: float, most: int) -> Array:
    """Return labels from the cut of Ward's tree that is likeliest under a Dirichlet process.

    Each cut is scored as round clusters with one variance of their own. So it finds many small
    atoms at once, where each single split would lose because Psi has grown to cover them.
    """
    key = points @ np.sqrt(np.arange(1, points.shape[1] + 1))
    sample = points[np.argsort(key)[:: -(-len(points) // _MAX_TREE_TASKS)]]
    n, size = sample.shape
    if n < 3 or not np.ptp(sample, axis=0).any():
        return np.zeros(len(points), int)
    tree = ward(sample)
    counts = np.r_[np.ones(n), tree[:, 3]]
    # What a cluster adds to the score: its prior probability, less the cost of its centre.
    own = gammaln(counts) + np.log(concentration) - 0.5 * size * np.log(counts)
    merges = np.arange(1, n)
    variance = np.cumsum(0.5 * tree[:, 2] ** 2) / merges
    scores = np.cumsum(own[n:] - own[tree[:, :2].astype(int)].sum(1))
    scores -= 0.5 * size * merges * np.log(np.maximum(variance / variance[-1], 1e-8))
    n_clusters = min(n - merges[scores.argmax()], most)
    labels = fcluster(tree, n_clusters, "maxclust") - 1
    centres = cluster_centres(sample, labels)
    return np.unique(nearest_centre(points, centres), return_inverse=True)[1]


def cluster_centres(points: Array, labels: Array) -> Array:
    """Return the mean of the points with each label. Every label from 0 up must occur."""
    counts = np.bincount(labels)
    return sum_by_label(points, labels, len(counts)) / counts[:, None]


def splits(evidence: LatentEvidence, labels: Array, concentration: float) -> tuple[Array, Array]:
    """Divide every atom in two, and return each one's gain and which tasks leave theirs.

    The task that its atom suits worst leaves first, which is a birth. Others then follow it for a
    few steps, which is a split. Each atom keeps the step with the highest marginal likelihood.
    """
    n_atoms, tasks = labels.max() + 1, np.arange(len(labels))
    parts = (evidence.precision, evidence.shift, evidence.constant)
    precision, shift, constant = (part[labels % len(part), tasks] for part in parts)
    eye, zero = np.eye(shift.shape[1]), np.zeros(shift.shape[1])

    def pooled(groups: Array, n_groups: int) -> tuple[Array, Array]:
        """Return each group's mean s, and its term in the log-probability of the partition."""
        sums = (sum_by_label(part, groups, n_groups)[None] for part in (precision, shift, constant))
        (mean,), _, (integral,) = LatentEvidence(*sums).times_normal(eye, zero)
        counts = np.bincount(groups, minlength=n_groups)
        chance = np.log(concentration) + gammaln(np.maximum(counts, 1))
        return mean, np.where(counts > 0, integral + chance, 0.0)

    def value_at(points: Array) -> Array:
        return constant + dot(shift - 0.5 * apply(precision, points), points)

    centres, whole = pooled(labels, n_atoms)
    misfit = pooled(tasks, len(tasks))[1] - value_at(centres[labels])
    worst = np.full(n_atoms, -np.inf)
    np.maximum.at(worst, labels, misfit)
    leaves = best = misfit == worst[labels]
    gains = np.full(n_atoms, -np.inf)
    for _ in range(_SPLIT_STEPS):
        centres, halves = pooled(2 * labels + leaves, 2 * n_atoms)
        tried = halves[::2] + halves[1::2] - whole
        best, gains = np.where((tried > gains)[labels], leaves, best), np.maximum(gains, tried)
        leaves = value_at(centres[2 * labels + 1]) > value_at(centres[2 * labels])
    return gains, best
