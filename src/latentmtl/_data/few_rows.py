"""A short cut for predicting a few rows, where the cost lies in asking a frame for its columns.

It takes ordinary cells alone. Whatever else it meets goes the usual way, which words any refusal.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from latentmtl._data.ids import Ids
from latentmtl._data.values import is_categorical
from latentmtl._typing import Array

_MOST_CELLS = 400


def as_cells(X: Any, names: tuple[Any, ...]) -> list[Sequence[Any]] | None:
    """Return these columns of a small pandas or polars frame, as rows of Python objects."""
    library = type(X).__module__.partition(".")[0]
    if type(X).__name__ != "DataFrame" or library not in ("pandas", "polars"):
        return None
    n_rows, width = X.shape
    if not 0 < n_rows * width <= _MOST_CELLS:
        return None
    present = X.columns.tolist() if library == "pandas" else X.columns
    places = {name: j for j, name in enumerate(present)}
    if len(places) < width or not all(map(places.__contains__, names)):
        return None
    if library == "polars":
        return (X if width == len(names) and tuple(present) == names else X[list(names)]).rows()
    return X.to_numpy(object)[:, [places[name] for name in names]].tolist()


def ids_of(cells: list[Any]) -> Ids | None:
    """Read ids that are all text or all integers."""
    if all(type(cell) is str and cell.strip() for cell in cells):
        dtype: type = object
    elif all(type(cell) is int and abs(cell) < 2**63 for cell in cells):
        dtype = np.int64
    else:
        return None
    labels = sorted(set(cells))
    return Ids(np.array(labels, dtype), np.array([labels.index(cell) for cell in cells], np.intp))


def task_ids(X: Any, name: Any, cells: list[Any]) -> Ids | None:
    """Read the cells of a frame's ``task_column``."""
    ids = ids_of(cells)
    return ids and Ids(ids.labels, ids.codes, is_declared=lambda: is_categorical(X[name]))


def given_ids(task: Any, n_rows: int) -> Ids | None:
    """Read ``task=`` for a single row."""
    if n_rows != 1:
        return None
    if type(task) is np.ndarray or isinstance(task, np.generic):
        task = task.tolist() if task.dtype.kind in "iuUO" else None
    cells = task if type(task) is list else [task]
    return ids_of(cells) if len(cells) == 1 else None


def column_of(cells: list[Any]) -> Array | None:
    """Return text, integers or floats as an array."""
    types = set(map(type, cells))
    if types == {float}:
        return np.array(cells)
    return None if (ids := ids_of(cells)) is None else ids.labels[ids.codes]
