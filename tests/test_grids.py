from itertools import combinations, product
from math import prod

import pytest

from tests.grids import pairwise


@pytest.mark.parametrize("sizes", [(3,), (2, 3), (2, 2, 2), (6, 5, 3), (2, 4, 3, 5)], ids=str)
def test_every_two_values_meet_in_few_cases(sizes):
    axes = [range(size) for size in sizes]
    cases = pairwise(*axes)
    for i, j in combinations(range(len(axes)), 2):
        assert {(case[i], case[j]) for case in cases} == set(product(axes[i], axes[j]))
    fewest = prod(sorted(sizes)[-2:])
    assert fewest <= len(cases) <= 1.25 * fewest
