"""Which columns of a design the earlier ones do not already span."""

import numpy as np

from latentmtl._typing import Array

_ALIASED = 1e-11
"""The share of a column's sum of squares below which what is left of it is rounding error."""


def independent_columns(products: Array) -> Array:
    """Mark those columns, given the sums of their products. Pivoting would not keep their order."""
    root, result = np.zeros(products.shape), np.zeros(len(products), bool)
    for j in range(len(products)):  # Row j of a Cholesky factor, or zeros for an aliased column.
        left = products[j, j:] - root[:j, j] @ root[:j, j:]
        if left[0] > _ALIASED * products[j, j] > 0:
            result[j], root[j, j:] = True, left / np.sqrt(left[0])
    return result
