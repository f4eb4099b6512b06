"""The labels of a grouping, which may be the combinations of several columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from latentmtl._data.ids import Ids, read_ids
from latentmtl._text import task_names
from latentmtl._typing import Array


def _combinations(frame: Any, columns: Sequence[str]) -> tuple[list[Ids], Array, Array]:
    """Return each column's ids, the first row of each combination, and each row's combination."""
    ids = [read_ids(frame.get_column(name), f"The grouping {name!r}") for name in columns]
    first, codes = np.zeros(1, np.intp), np.zeros(len(frame), np.intp)
    for each in ids:
        keys = codes * len(each.labels) + each.codes
        _, first, codes = np.unique(keys, return_index=True, return_inverse=True)
    return ids, first, codes


def count_levels(frame: Any, columns: Sequence[str]) -> int:
    """Count the combinations that occur."""
    return len(_combinations(frame, columns)[1])


def joined_labels(frame: Any, columns: Sequence[str]) -> Array:
    """Return each row's labels as one text, joined by colons."""
    ids, first, codes = _combinations(frame, columns)
    texts = [np.array(_texts(each.labels), object)[each.codes[first]] for each in ids]
    return np.array([":".join(each) for each in zip(*texts, strict=True)])[codes]


def _texts(labels: Array) -> list[str]:
    """Write 1.0 as 1, and quote a label that would make two combinations look the same."""
    texts = task_names(labels)
    if labels.dtype.kind == "f":
        texts = [text.removesuffix(".0") for text in texts]
    return [repr(text) if set(text) & set(":'\"") else text for text in texts]
