"""The classes of a target whose values have an order."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from latentmtl._data.spelling import tidy
from latentmtl._data.tables import as_frame
from latentmtl._data.values import as_floats, as_series, first_non_number
from latentmtl._typing import Array

_MOST_CLASSES, _MOST_FRACTIONAL_CLASSES = 101, 31
"""A scale may run from 0 to 100, or in half stars. More values than that are a measurement."""


def declared_order(y: Any) -> list[Any] | None:
    """Return the categories of an ordered categorical, or of a frame whose columns share them."""
    frame, series = as_frame(y), as_series(y)
    if frame is None and series is None:
        return list(y.categories) if getattr(y, "ordered", False) else None
    first, *others = map(_categories, [series] if frame is None else frame.iter_columns())
    return first if all(other == first for other in others) else None


def _categories(series: Any) -> list[Any] | None:
    native = series.to_native()
    dtype = getattr(native, "dtype", None)
    if getattr(getattr(dtype, "pyarrow_dtype", None), "ordered", False):
        native = native.array.__arrow_array__()
    if getattr(getattr(native, "type", None), "ordered", False):
        return native.combine_chunks().dictionary.to_pylist()
    if getattr(dtype, "ordered", False) or series.dtype == nw.Enum:
        return list(native.dtype.categories)
    return None


def _check_numbers(distinct: Array) -> None:
    """Refuse numbers of which there are too many to be the steps of a scale."""
    numbers = as_floats(distinct)
    is_whole = (numbers == np.round(numbers)).all()
    if len(distinct) > (_MOST_CLASSES if is_whole else _MOST_FRACTIONAL_CLASSES):
        raise ValueError(
            f"Unknown label type: y is continuous, with {len(distinct):,} values or more such as "
            f"{numbers[len(numbers) // 2]:g}, but ratings take a few. Round them, or use "
            f"likelihood={'negative_binomial' if is_whole else 'gaussian'!r}."
        )


def in_order(distinct: Array, order: list[Any] | None) -> Array:
    """Put the sorted labels that occur in their declared order. Numbers need none."""
    if order is not None and len(distinct) > _MOST_CLASSES:
        raise ValueError(
            f"y has {len(distinct):,} ordered categories or more, but ratings may have at most "
            f"{_MOST_CLASSES}. Merge neighbours, or give numbers and use likelihood='gaussian'."
        )
    if order is not None:
        rank = {tidy(each): place for place, each in enumerate(order) if isinstance(each, str)}
        rank |= {label: place for place, label in enumerate(order)}
        return distinct[np.argsort([rank[label] for label in distinct.tolist()])]
    if (found := first_non_number(distinct)) is not None:
        raise ValueError(
            f"y holds labels such as {found!r}, whose order is not known. Give numbers, or one "
            "ordered type for all of y: pandas.Categorical(y, categories, ordered=True) or "
            "polars.Enum. For two classes without an order, use likelihood='logistic'."
        )
    _check_numbers(distinct)
    return distinct
