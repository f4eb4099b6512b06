"""The wholly empty rows that spreadsheets leave between and below their data."""

from typing import Any

import numpy as np

from latentmtl._data.tables import as_frame, length, take_rows
from latentmtl._data.values import as_array, is_missing, series_values
from latentmtl._typing import Array


def without_empty_rows(X: Any, y: Any, sample_weight: Any, task: Any) -> tuple[Any, Any, Any, Any]:
    """Drop the rows in which X and y have no value at all.

    Arguments whose length is not that of X stay as they are, for their own readers to refuse.
    """
    n_rows, shape = length(X), getattr(y, "shape", (len(y),) if isinstance(y, list) else ())
    if shape[:1] != (n_rows,) or hasattr(X, "tocsr") or hasattr(y, "tocsr"):
        return X, y, sample_weight, task
    rows = np.flatnonzero(_is_empty(y))
    if len(rows):
        rows = rows[_is_empty(take_rows(X, rows))]
    if not len(rows):
        return X, y, sample_weight, task
    kept = np.delete(np.arange(n_rows), rows)
    X, y, sample_weight, task = (
        take_rows(each, kept) if np.shape(each)[:1] == (n_rows,) else each
        for each in (X, y, sample_weight, task)
    )
    return X, y, sample_weight, task


def _is_empty(table: Any) -> Any:
    """Return the rows whose cells are all missing or blank."""
    if (frame := as_frame(table)) is not None and frame.columns:
        return np.all([_is_blank(series_values(each)) for each in frame.iter_columns()], axis=0)
    is_blank = _is_blank(as_array(table))
    return is_blank.all(tuple(range(1, is_blank.ndim)))


def _is_blank(values: Array) -> Array:
    if values.dtype.kind not in "OU":
        return is_missing(values)
    is_space = (isinstance(each, str) and not each.strip() for each in values.flat)
    return is_missing(values) | np.fromiter(is_space, bool, values.size).reshape(values.shape)
