"""Which columns of a design the earlier ones do not already span."""

import numpy as np

from latentmtl._typing import Array

_ALIASED = 1e-11
"""The share of a column's sum of squares below which what is left of it is rounding error."""


def independent_columns(products: Array) -> Array:
    """Mark those columns, given the sums of their products. Pivoting would not keep their order."""
    left, result = products.astype(float), np.zeros(len(products), bool)
    for j in range(len(products)):
        if left[j, j] > _ALIASED * products[j, j] > 0:
            result[j] = True
            left[j:, j:] -= np.outer(left[j:, j], left[j, j:] / left[j, j])
    return result
