"""Fixed draws that stand in for a standard normal distribution in several dimensions.

They come in mirrored pairs and have exactly the normal's covariance, so they average a cubic
exactly. No random numbers are used, so they are the same in every fit.
"""

from functools import cache

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from latentmtl._typing import Array

_DRAWS_PER_DIMENSION = 8
_KERNEL_VARIANCE = 1.5
_STEP, _STEPS = 3.0, 200
_MOST_MOVED = 256


@cache
def sobol_draws(n_dimensions: int, at_least: int) -> Array:
    """Return Sobol points, of shape (n_dimensions, n_draws). The second half mirrors the first."""
    n_draws = max(at_least, _DRAWS_PER_DIMENSION * n_dimensions)
    points = qmc.Sobol(n_dimensions, scramble=False).random_base2(int(np.ceil(np.log2(n_draws))))
    return _mirrored(ndtri(points[points[:, 0] < 0.5] + 0.5 / len(points)).T)


@cache
def fitted_draws(n_dimensions: int, at_least: int) -> Array:
    """Move Sobol points to where they differ least from the normal, as a Gaussian kernel sees it.

    A few dozen then average a softmax with a tenth of the bias that they had before.
    """
    start = sobol_draws(n_dimensions, at_least)
    if start.shape[1] > _MOST_MOVED:
        return start
    # Plain steps, since an optimiser's choices would vary with its version and with rounding.
    variance, draws = _KERNEL_VARIANCE * np.sqrt(n_dimensions), start
    for _ in range(_STEPS):
        half, squares = draws[:, : draws.shape[1] // 2], (draws**2).sum(0)
        own = squares[: half.shape[1]]
        among = np.exp((half.T @ draws - 0.5 * (own[:, None] + squares)) / variance) / len(squares)
        with_normal = np.exp(-0.5 * own / (variance + 1)) / (1 + 1 / variance) ** (len(half) / 2)
        # The draws push each other apart, and the normal pulls them in.
        push = half * among.sum(1) - draws @ among.T
        pull = half * with_normal * variance / (variance + 1)
        draws = _mirrored(half + _STEP * (push - pull) / with_normal.mean())
    return draws


def _mirrored(half: Array) -> Array:
    """Whiten points, and add their mirror images."""
    values, vectors = np.linalg.eigh(half @ half.T / half.shape[1])
    half = (vectors / np.sqrt(values)) @ vectors.T @ half
    result = np.hstack([half, -half])
    result.flags.writeable = False
    return result
