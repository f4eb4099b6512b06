"""Arrays in fewer bytes, with nothing lost.

An array is saved as itself, or as a dict that says how to rebuild it.
"""

from typing import Any

import numpy as np
from scipy import sparse

from latentmtl._numerics.linalg import lower_triangle, packed_places
from latentmtl._typing import Array, Matrix

_FEWEST = 64
"""A shorter array is left as it is."""


def compact(values: Array, task_axis: int = 0) -> Any:
    """Keep one task's values if all agree, half of symmetric matrices, or small whole numbers."""
    if values.size < _FEWEST or values.dtype.kind not in "if":
        return values
    first = values.take([0], axis=task_axis)
    if (values.take([-1], axis=task_axis) == first).all() and (values == first).all():
        return {"repeated": first, "shape": values.shape}
    if values.ndim == task_axis + 3 and np.array_equal(values, values.swapaxes(-1, -2)):
        rows, columns = lower_triangle(values.shape[-1])
        return {"lower": values[..., rows, columns], "order": values.shape[-1]}
    if values.ndim == 1 and values.min() >= 0 and values.max() < 2**32:
        whole = values.astype(np.min_scalar_type(int(values.max())))
        if np.array_equal(whole, np.arange(len(whole))):
            return {"count": len(whole), "type": values.dtype.name}
        if np.array_equal(whole, values):
            return {"whole": whole, "type": values.dtype.name}
    return values


def expanded(saved: Any) -> Array:
    """Undo :func:`compact`."""
    if not isinstance(saved, dict):
        return saved
    if "repeated" in saved:
        return np.broadcast_to(saved["repeated"], saved["shape"]).copy()
    if "lower" in saved:
        return saved["lower"].take(packed_places(saved["order"]), axis=-1)
    return (saved["whole"] if "whole" in saved else np.arange(saved["count"])).astype(saved["type"])


def write_matrix(X: Matrix) -> Any:
    """Keep a sparse matrix as plain arrays, so that a file names none of SciPy's classes."""
    if not sparse.issparse(X):
        return X
    X = sparse.csr_array(X)
    return {
        "shape": tuple(map(int, X.shape)),
        "data": X.data,
        "indices": X.indices,
        "indptr": X.indptr,
    }


def read_matrix(saved: Any) -> Matrix:
    """Undo :func:`write_matrix`."""
    if not isinstance(saved, dict):
        return saved
    return sparse.csr_array((saved["data"], saved["indices"], saved["indptr"]), saved["shape"])
