"""Small grids of test cases, in place of full products."""

from itertools import combinations, product


def pairwise(*axes):
    """Tuples of one value from each axis, in which every two values of different axes meet.

    Most faults need only two settings to meet, so these find nearly all that the full product
    would. The result depends on the axes' lengths alone, and is in the order of the product.
    """
    axes = [list(axis) for axis in axes]
    cases = list(product(*(range(len(axis)) for axis in axes)))
    if len(axes) > 2:
        pairs = {case: set(combinations(enumerate(case), 2)) for case in cases}
        unmet = set().union(*pairs.values())
        cases = []
        while unmet:
            best = max(pairs, key=lambda case: len(pairs[case] & unmet))
            unmet -= pairs.pop(best)
            cases.append(best)
    return [tuple(axis[i] for axis, i in zip(axes, case, strict=True)) for case in sorted(cases)]
