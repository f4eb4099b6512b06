"""What is left of each task's targets when its weights are free: no prior comes into it."""

import numpy as np

from latentmtl._numerics.linalg import apply, diagonal, dot, invert
from latentmtl._typing import Array


def residual_squares(
    matrix: Array, counts: Array, weights: Array, varying: Array
) -> tuple[Array, Array]:
    """Return the least sum of squares, and its degrees of freedom, from evidence at unit noise.

    The ``varying`` weights are free. The others are held at ``weights``, of shape (D,) or (K, D).
    """
    places, ridge = np.flatnonzero(varying), 1e-11 * np.maximum(counts, 1.0)
    point = np.ones(matrix.shape[:2])
    point[:, :-1] = weights
    product, gram = apply(matrix, point), matrix[:, places[:, None], places].copy()
    diagonal(gram)[:] += ridge[:, None]  # The trace below then counts the rank.
    inverse, slope = invert(gram)[0], product[:, places]
    squares = dot(product, point) - dot(slope, apply(inverse, slope))
    return squares, counts - len(places) + ridge * diagonal(inverse).sum(1)
