"""Draws of tasks' weights from the posterior."""

import numpy as np

from latentmtl._model.effects import FittedEffects
from latentmtl._model.posteriors import TaskPosteriors
from latentmtl._numerics.linalg import apply, square_root
from latentmtl._typing import Array


def sample_weights(
    tasks: TaskPosteriors, effects: FittedEffects | None, n_samples: int, rng: np.random.Generator
) -> Array:
    """Draw known tasks' weights in the user's units, of shape (n_samples, n_tasks, 1 + F)."""
    population, below = tasks.population, np.cumsum(tasks.latent.weights, axis=0)[:-1]
    branch = (rng.random((n_samples, 1, len(tasks.is_new))) > below).sum(1)
    draws, seed = np.empty((*branch.shape, len(population.varying))), rng.integers(2**63)
    for g, own in enumerate(tasks.branches()):
        if (chosen := branch == g).any():
            # One seed for all branches gives them the same error in the loadings.
            drawn = tasks.reported(own).sample(n_samples, np.random.default_rng(seed))
            draws[chosen] = drawn[chosen]
    if effects is not None:
        added = effects.weights_covariance(population, tasks.store.merged.centres)
        draws += apply(
            square_root(added[tasks.subset.index]),
            rng.standard_normal((*branch.shape, added.shape[1])),
        )
    return population.scaling.weights(draws)
