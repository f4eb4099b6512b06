"""Summing the statistics in ``RowTerms`` within tasks, with the sample weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from latentmtl._evidence.interface import Products
from latentmtl._numerics.products import At, add_product
from latentmtl._typing import Array


def summed_in_rectangle(statistics: Sequence[Any], share: Any, shape: tuple[int, ...]) -> Array:
    """Sum over the rows of k tasks by n rows. The result has a row for each statistic."""
    result = [np.zeros((0, shape[0]))]
    for each in statistics:
        if isinstance(each, Products):
            left = each.left * np.broadcast_to(share, shape)[..., None]
            right = np.broadcast_to(each.right, (*shape, each.right.shape[-1]))
            result.append((left.swapaxes(1, 2) @ right).reshape(shape[0], -1).T)
        else:
            result.append(np.broadcast_to(each * share, shape).sum(1)[None])
    return np.concatenate(result)


class TaskTotals:
    """Sums over rows in long form, which may come in several pieces."""

    def __init__(self, n_tasks: int) -> None:
        self._n_tasks, self._totals = n_tasks, list[Array]()

    def add(self, statistics: Sequence[Any], share: Array | float, task: Array) -> None:
        """Add some rows."""
        for j, each in enumerate(statistics):
            own = (
                each
                if isinstance(each, Products)
                else Products(np.expand_dims(each, -1), np.ones(1))
            )
            left, right = (np.broadcast_to(v, (len(task), v.shape[-1])) for v in own)
            if j == len(self._totals):
                self._totals.append(np.zeros((self._n_tasks, left.shape[1], right.shape[1])))
            add_product(At(self._totals[j], task), left[:, :, None], right[:, None], share)

    def result(self) -> Array:
        """Return a row for each statistic."""
        rows = (each.reshape(self._n_tasks, -1).T for each in self._totals)
        return np.concatenate([np.zeros((0, self._n_tasks)), *rows])
