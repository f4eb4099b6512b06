"""Anderson acceleration."""

from functools import reduce
from operator import add

import numpy as np

from latentmtl._numerics.linalg import solve
from latentmtl._numerics.threads import blocks, map_blocks, run_blocks
from latentmtl._typing import Array

_HISTORY = 6
_MAX_HISTORY_FLOATS = 2**26


class Anderson:
    """Combines the last results of a fixed-point map so that their steps nearly cancel.

    ``metric`` multiplies each entry of a step before its length is taken.
    """

    def __init__(self, metric: Array) -> None:
        self._metric = metric
        depth = min(max(_MAX_HISTORY_FLOATS // (2 * len(metric)), 2), _HISTORY)
        self._steps, self._results = np.empty((2, depth, len(metric)))
        self._gram = np.zeros((depth, depth))  # of the steps
        self._count = 0

    def propose(self, start: Array, result: Array) -> Array | None:
        """Take in where the map last started and ended. The first call has nothing to propose."""
        slot = self._count % len(self._gram)
        self._count += 1
        steps, results = self._steps[: self._count], self._results[: self._count]
        pieces, used = blocks(len(start), len(self._gram)), len(steps)

        def record(part: slice) -> Array:
            results[slot, part] = result[part]
            step = np.subtract(result[part], start[part], out=steps[slot, part])
            step *= self._metric[part]
            return steps[:, part] @ step

        self._gram[slot, :used] = self._gram[:used, slot] = reduce(add, map_blocks(record, pieces))
        if used == 1:
            return None
        # Each row takes the difference of two successive steps.
        by_age = np.eye(used)[slot - np.arange(used)]
        changes = by_age[:-1] - by_age[1:]
        products = changes @ self._gram[:used, :used]
        normal = products @ changes.T * (1 + 1e-7 * np.eye(used - 1))
        shares = by_age[0] - solve(normal, products[:, slot]) @ changes
        combined = np.empty(len(start))
        run_blocks(lambda part: np.matmul(shares, results[:, part], out=combined[part]), pieces)
        return combined
