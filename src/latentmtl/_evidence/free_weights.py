"""What is left of each task's targets when its weights are free: no prior comes into it."""

import numpy as np

from latentmtl._numerics.linalg import apply, diagonal, dot, invert
from latentmtl._numerics.threads import blocks, run_blocks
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
    squares, traces = np.empty((2, len(matrix)))

    def work(at: slice) -> None:
        product, gram = apply(matrix[at], point[at]), matrix[at].take(places, 1).take(places, 2)
        diagonal(gram)[:] += ridge[at, None]  # The trace below then counts the rank.
        inverse, slope = invert(gram)[0], product[:, places]
        squares[at] = dot(product, point[at]) - dot(slope, apply(inverse, slope))
        traces[at] = diagonal(inverse).sum(1)

    run_blocks(work, blocks(len(matrix), matrix.shape[1] ** 2, multiple=8))
    return squares, counts - len(places) + ridge * traces
