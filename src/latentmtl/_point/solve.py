"""A whole fit at given penalties: where it starts, and how tasks move between clusters."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import linalg

from latentmtl._numerics.multivariate import kmeans, nearest_centre, varimax
from latentmtl._point.minimize import Solution, minimize
from latentmtl._point.objective import Parameters, PenalisedProblem, Penalties
from latentmtl._typing import Array

_VARIMAX_STEPS = 30
_KMEANS_STARTS, _KMEANS_STEPS = 5, 15


def principal_deviations(
    problem: PenalisedProblem, penalties: Penalties, initial: Parameters
) -> tuple[Array, Array, Array]:
    """Return the singular value decomposition of e, measured as its penalty measures it."""
    metric = np.sqrt(penalties.on_deviations(len(initial.coef)) / penalties.task)
    deviations = metric * (initial.coef - problem.prior_mean(initial))
    axes, lengths, scores = linalg.svd(deviations, full_matrices=False)
    # Signs are arbitrary, and random starts should not depend on which ones LAPACK gave.
    signs = np.sign(scores @ np.cos(np.arange(scores.shape[1])))
    return axes * signs / metric, lengths, scores * signs[:, None]


def start_components(
    problem: PenalisedProblem,
    penalties: Penalties,
    initial: Parameters,
    n_components: int,
    rng: np.random.Generator,
    *,
    perturb: bool = False,
) -> Parameters:
    """Add components to a fit that has none, along the main ways in which its tasks differ."""
    axes, lengths, scores = principal_deviations(problem, penalties, initial)
    n_tasks, rank = scores.shape[1], min(n_components, len(lengths))
    if penalties.kind == "one_hot":
        points = scores[: 4 * rank].T * lengths[: 4 * rank]
        latent = np.eye(n_components)[:, _best_clustering(points, min(n_components, n_tasks), rng)]
        deviations = initial.coef - problem.prior_mean(initial)
        mixing = deviations @ latent.T / np.maximum(latent.sum(1), 1)
        return replace(initial, latent=latent, mixing=mixing)

    root = np.sqrt(lengths[:rank])
    mixing, latent = axes[:, :rank] * root, root[:, None] * scores[:rank]
    if perturb or penalties.kind == "l1":
        if perturb:
            rotation = linalg.qr(rng.standard_normal((rank, rank)))[0]
        else:
            rotation = varimax(latent.T, _VARIMAX_STEPS, tolerance=0.0)
        mixing, latent = mixing @ rotation, rotation.T @ latent
    # Share each component's size between Λ and s in the way that costs least.
    on_mixing = (penalties.on_mixing(len(mixing)) * mixing**2).sum(0)
    degree = 1 if penalties.kind == "l1" else 2
    on_latent = penalties.latent * (np.abs(latent) ** degree).sum(1)
    ratio = np.divide(on_latent, on_mixing, out=np.ones(rank), where=on_mixing * on_latent > 0)
    scale = ratio ** (1 / (2 + degree))
    spare = n_components - rank
    return replace(
        initial,
        latent=np.pad(latent / scale[:, None], ((0, spare), (0, 0))),
        mixing=np.pad(mixing * scale, ((0, 0), (0, spare))),
    )


def _best_clustering(points: Array, n_clusters: int, rng: np.random.Generator) -> Array:
    """Return the labels of the tightest of several runs of k-means."""
    results = []
    for seed in rng.integers(2**31, size=_KMEANS_STARTS):
        centers = kmeans(points, n_clusters, seed, _KMEANS_STEPS)
        labels = nearest_centre(points, centers)
        results.append((((points - centers[labels]) ** 2).sum(), labels))
    labels = min(results, key=lambda result: result[0])[1]
    # Number the clusters as they first appear, so that equal partitions get equal labels.
    _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


def reassign(
    problem: PenalisedProblem,
    penalties: Penalties,
    weights: Parameters,
    *,
    max_iter: int,
    tol: float,
) -> Parameters:
    """Move each task to the cluster where its loss is least, refitting its θ in each.

    The nearest centre to the present θ would not do: θ has been drawn towards its own centre.
    """
    least = problem.task_losses(weights, penalties)
    latent, coef = weights.latent.copy(), weights.coef.copy()
    # Empty clusters all end at the mean, so one of them stands for the rest.
    tried = np.asarray(latent.any(axis=1) | weights.mixing.any(axis=0))
    tried[tried.argmin()] = True
    for member in np.eye(len(latent))[tried, :, None]:
        trial = replace(weights, latent=np.broadcast_to(member, latent.shape))
        trial = minimize(problem, penalties, trial, max_iter=max_iter, tol=tol, frozen=True).weights
        losses = problem.task_losses(trial, penalties)
        better = losses < least - tol * np.abs(least)
        least = np.where(better, losses, least)
        latent[:, better], coef[:, better] = member, trial.coef[:, better]
    return replace(weights, latent=latent, coef=coef)


def fit_at_penalties(
    problem: PenalisedProblem,
    penalties: Penalties,
    start: Parameters,
    *,
    max_iter: int,
    tol: float,
    report: Callable[[float], None] | None = None,
) -> Solution:
    """Minimise the loss over everything, cluster memberships included."""
    solution = minimize(problem, penalties, start, max_iter=max_iter, tol=tol, report=report)
    while penalties.kind == "one_hot" and len(start.latent) > 1 and solution.converged:
        moved = reassign(problem, penalties, solution.weights, max_iter=max_iter, tol=tol)
        if np.array_equal(moved.latent, solution.weights.latent):
            break
        left = max_iter - len(solution.losses)
        if not left:
            return replace(solution, converged=False)
        more = minimize(problem, penalties, moved, max_iter=left, tol=tol, report=report)
        solution = replace(more, losses=solution.losses + more.losses)
    return solution
