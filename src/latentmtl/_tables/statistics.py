"""Summing the statistics in ``RowTerms`` within tasks, with the sample weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from latentmtl._evidence.interface import Products
from latentmtl._evidence.layout import summed_products
from latentmtl._typing import Array


def summed_in_rectangle(statistics: Sequence[Any], share: Any, shape: tuple[int, ...]) -> Array:
    """Sum over the rows of k tasks by n rows. The result has a row for each statistic."""
    result = [np.zeros((0, shape[0]))]
    for each in statistics:
        if isinstance(each, Products):
            left, right = _weighted(each, share, shape)
            result.append((left.swapaxes(1, 2) @ right).reshape(shape[0], -1).T)
        else:
            result.append(np.broadcast_to(each * share, shape).sum(1)[None])
    return np.concatenate(result)


def summed_by_task(statistics: Sequence[Any], share: Array, task: Array, n_tasks: int) -> Array:
    """Sum over rows in long form. The result has a row for each statistic."""
    result: list[Array] = [np.zeros((0, n_tasks))]
    for each in statistics:
        if isinstance(each, Products):
            left, right = _weighted(each, share, task.shape)
            result.append(summed_products(left, right, task, n_tasks).reshape(n_tasks, -1).T)
        else:
            result.append(np.bincount(task, each * share, n_tasks)[None])
    return np.concatenate(result)


def _weighted(products: Products, share: Any, shape: tuple[int, ...]) -> tuple[Array, Array]:
    left = products.left * np.broadcast_to(share, shape)[..., None]
    return left, np.broadcast_to(products.right, (*shape, products.right.shape[-1]))
