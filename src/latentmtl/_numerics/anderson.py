"""Anderson acceleration."""

from functools import reduce
from operator import add

import numpy as np

from latentmtl._numerics.linalg import solve
from latentmtl._numerics.threads import blocks, map_blocks, run_blocks
from latentmtl._typing import Array

_HISTORY = 5
_MAX_HISTORY_FLOATS = 2**26


class Anderson:
    """Combines the last results of a fixed-point map so that their steps nearly cancel.

    ``metric`` multiplies each entry of a step before its length is taken.
    """

    def __init__(self, metric: Array) -> None:
        self._metric = metric
        depth = int(np.clip(_MAX_HISTORY_FLOATS // (2 * len(metric)), 1, _HISTORY))
        self._changes = np.empty((2, depth, len(metric)))
        self._gram = np.zeros((depth, depth))
        self._last: tuple[Array, Array] | None = None
        self._count = 0

    def propose(self, step: Array, result: Array) -> Array | None:
        """Take in the map's latest step and result. The first call has nothing to propose."""
        last, self._last = self._last, (step, result)
        if last is None:
            return None
        slot = self._count % len(self._gram)
        self._count += 1
        steps, results = self._changes[:, : self._count]
        pieces, combined = blocks(len(step), len(self._gram)), np.empty(len(step))

        def record(part: slice) -> Array:
            scaled = np.array([step[part] - last[0][part], step[part]]) * self._metric[part]
            steps[slot, part] = scaled[0]
            np.subtract(result[part], last[1][part], out=results[slot, part])
            return scaled @ steps[:, part].T

        products, target = reduce(add, map_blocks(record, pieces))
        used = len(steps)
        self._gram[slot, :used] = self._gram[:used, slot] = products
        weights = solve(self._gram[:used, :used] * (1 + 1e-7 * np.eye(used)), target)
        run_blocks(
            lambda at: np.subtract(result[at], weights @ results[:, at], combined[at]), pieces
        )
        return combined
