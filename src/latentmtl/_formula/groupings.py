"""The labels of a grouping, which may be the combinations of several columns."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from latentmtl._data.ids import Ids, read_ids
from latentmtl._data.values import series_values
from latentmtl._formula.columns import ColumnKind, read
from latentmtl._formula.values import as_text, labels
from latentmtl._text import task_names
from latentmtl._typing import Array

_NUMBERS: ColumnKind = {"kind": "numbers", "levels": []}


def _combinations(frame: Any, columns: Sequence[str]) -> tuple[list[Ids], Array, Array]:
    """Return each column's ids, the first row of each combination, and each row's combination."""
    ids = [read_ids(frame.get_column(name), f"The grouping {name!r}") for name in columns]
    first, codes = np.zeros(1, np.intp), np.zeros(len(frame), np.intp)
    for each in ids:
        keys = codes * len(each.labels) + each.codes
        _, first, codes = np.unique(keys, return_index=True, return_inverse=True)
    return ids, first, codes


def level_codes(frame: Any, columns: Sequence[str]) -> Array:
    """Return each row's number, from 0, among the combinations that occur."""
    return _combinations(frame, columns)[2]


def has_fractions(column: Any) -> bool:
    """Say whether a column holds numbers such as 0.5, which can be labels only as text."""
    values = series_values(column)
    return values.dtype.kind == "f" and bool((values[np.isfinite(values)] % 1).any())


def with_text(frame: Any, columns: Sequence[str]) -> Any:
    """Replace columns of numbers by their text, as R does to make a factor of them."""
    for name in columns:
        own = labels(read(name, series_values(frame.get_column(name)), _NUMBERS))
        texts = np.array([*map(as_text, own.levels), ""])[own.values]  # Blank ids are refused.
        frame = frame.with_columns(nw.new_series(name, texts, backend=frame.implementation))
    return frame


def joined_labels(frame: Any, columns: Sequence[str]) -> Array:
    """Return each row's labels as one text, joined by colons. With no column, all have one."""
    if not columns:
        return np.full(len(frame), "all")
    ids, first, codes = _combinations(frame, columns)
    texts = [np.array(_texts(each.labels), object)[each.codes[first]] for each in ids]
    return np.array([":".join(each) for each in zip(*texts, strict=True)])[codes]


def _texts(ids: Array) -> list[str]:
    """Write 1.0 as 1, and quote a label that would make two combinations look the same."""
    texts = task_names(ids)
    if ids.dtype.kind == "f":
        texts = [text.removesuffix(".0") for text in texts]
    return [repr(text) if set(text) & set(":'\"") else text for text in texts]
