"""Picked and summed products of stacks, by every route, against plain loops."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from latentmtl._numerics.products import At, add_product, product


@pytest.mark.parametrize("mode", ["auto", "never"])
@pytest.mark.parametrize(
    "shape", [(2, 1, 3), (3, 2, 11), (20, 20, 2), (60, 1, 60), (130, 130, 2), (0, 2, 2)], ids=str
)
def test_products_of_picked_matrices_are_summed_by_place(shape, mode, monkeypatch):
    monkeypatch.setenv("LATENTMTL_FAST", mode)
    rng, (height, depth, width) = np.random.default_rng(0), shape
    left, right = rng.normal(size=(3, height, depth)), rng.normal(size=(4, width, depth))
    right, factor = right.swapaxes(1, 2), rng.normal(size=50)
    i, j, into = (rng.integers(count, size=50) for count in (3, 4, 2))
    each = factor[:, None, None] * left[i] @ right[j]
    assert_allclose(product(At(left, i), At(right, j), factor), each, atol=1e-11)
    assert_allclose(product(left[0], right, 2.0), 2 * left[0] @ right, atol=1e-11)
    total = np.ones((2, height, width))
    add_product(At(total, into), At(left, i), right[j], factor)
    assert_allclose(total, [1 + each[into == place].sum(0) for place in range(2)], atol=1e-11)
