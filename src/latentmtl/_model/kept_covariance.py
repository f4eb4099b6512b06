"""What effects add to the covariance of predictors, kept without the sums that it came from.

A linear predictor is a combination of a few *unknowns*: its task's weights or, in a new task, the
known loadings; and the coefficients of its levels. Only their covariances with each other are kept.
They are laid out as all tasks' weights, then each block's coefficients, then the flat loadings.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from latentmtl._numerics.threads import blocks
from latentmtl._typing import Array, Matrix


@dataclass(frozen=True)
class KeptCovariance:
    """It stands in for a factorisation in ``FittedEffects.covariances``."""

    parts: tuple[Matrix, ...]  # upper triangles: of the two parts there, or of their sum alone
    of_loadings: Array  # as ``FittedEffects.added_to_loadings``

    def of_runs(self, combinations: Matrix, size: int) -> Array:
        """Return the parts, (2, runs, size, size), for each run of so many sparse rows."""
        combinations.eliminate_zeros()
        edges, width = combinations.indptr, int(np.diff(combinations.indptr).max(initial=0))
        result = np.zeros((2, combinations.shape[0] // size, size, size))
        for runs in blocks(result.shape[1], (size * width) ** 2) if width else ():
            own = edges[size * runs.start : size * runs.stop + 1]
            places = own[:-1, None] + np.arange(width)
            values = combinations.data.take(places, mode="clip") * (places < own[1:, None])
            unknowns = combinations.indices.take(places, mode="clip").reshape(-1, size * width)
            first, second = unknowns[:, :, None], unknowns[:, None]
            pairs = np.minimum(first, second).ravel(), np.maximum(first, second).ravel()
            values = values.reshape(-1, size, width)
            for part, matrix in zip(result, self.parts, strict=False):
                among = np.asarray(sparse.csr_array(matrix)[pairs]).reshape(
                    -1, size, width, size, width
                )
                part[runs] = np.einsum("nia,niajb,njb->nij", values, among, values)
        return result
