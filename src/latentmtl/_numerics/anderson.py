"""Anderson acceleration."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from latentmtl._numerics.linalg import solve
from latentmtl._numerics.threads import blocks, concatenated, run_blocks
from latentmtl._typing import Array

_HISTORY = 6
_MAX_HISTORY_FLOATS = 2**26


@cache
def _patterns(used: int, slot: int) -> tuple[Array, Array, Array]:
    """Return what picks the newest step, what takes successive differences, and their damping."""
    by_age = np.eye(used)[slot - np.arange(used)]
    return by_age[0], by_age[:-1] - by_age[1:], 1 + 1e-7 * np.eye(used - 1)


class Anderson:
    """Combines the last results of a fixed-point map so that their steps nearly cancel.

    A result has ``size`` entries. Its step may be told in fewer, as any linear function of it, and
    ``metric`` multiplies each of those before the length is taken.
    """

    def __init__(self, size: int, metric: Array) -> None:
        self._metric = metric
        depth = min(max(_MAX_HISTORY_FLOATS // (2 * size), 2), _HISTORY)
        self._steps, self._results = np.empty((depth, len(metric))), np.empty((depth, size))
        self._gram = np.zeros((depth, depth))  # of the steps
        self._count = 0

    def propose(self, step: Array, result: Sequence[Array]) -> Array | None:
        """Take in the map's last step, and the parts of its result. The first proposes nothing."""
        slot = self._count % len(self._gram)
        self._count += 1
        steps, results = self._steps[: self._count], self._results[: self._count]
        used = len(steps)
        concatenated(result, out=results[slot])
        np.multiply(step, self._metric, out=steps[slot])
        self._gram[slot, :used] = self._gram[:used, slot] = steps @ steps[slot]
        if used == 1:
            return None
        newest, changes, damping = _patterns(used, slot)
        products = changes @ self._gram[:used, :used]
        normal = products @ changes.T * damping
        shares = newest - solve(normal, products[:, slot]) @ changes
        combined = np.empty(results.shape[1])
        run_blocks(
            lambda part: np.matmul(shares, results[:, part], out=combined[part]),
            blocks(len(combined), used),
        )
        return combined
