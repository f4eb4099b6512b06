"""Costly functions of counts, which repeat so often that a table is quicker."""

from collections.abc import Callable

import numpy as np

from latentmtl._typing import Array


def on_counts(function: Callable[[Array], Array], counts: Array) -> Array:
    """Apply a function entry by entry, by way of a table if the entries are small whole numbers.

    Parameters
    ----------
    function : callable
        Keeps its argument's shape, and may put further axes before it.
    counts : ndarray
        Numbers from 0 up.

    Returns
    -------
    ndarray
        The same as ``function(counts)``.
    """
    size = min(counts.max(initial=0.0), counts.size // 8)
    index = np.minimum(counts, size).astype(np.intp)
    result = function(np.arange(int(size) + 1.0)).take(index, axis=-1)
    if (is_missed := index != counts).any():
        result = np.asarray(result)
        result[..., is_missed] = function(counts[is_missed])
    return result
