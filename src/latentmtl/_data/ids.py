"""Task ids: labels of several kinds, turned into integer codes."""

import datetime as dt
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from numbers import Integral
from typing import Any
from uuid import UUID

import narwhals.stable.v2 as nw
import numpy as np

from latentmtl._data import dates
from latentmtl._data.spelling import AS_CATEGORIES, Spellings, gap_words, tidy, unified
from latentmtl._data.values import (
    NUMBER_TYPES,
    as_array,
    as_series,
    is_categorical,
    is_missing,
    is_text,
    series_values,
    split_objects,
    split_series,
    types_in,
)
from latentmtl._numerics.batches import factorise
from latentmtl._typing import Array

_CONVERT = "Ids must be all strings, all integers or all dates; convert them, as astype(str) does."


@dataclass(frozen=True)
class Ids:
    """Each row's task, as a code into the distinct labels, which are sorted."""

    labels: Array
    codes: Array
    categories: Array | None = None  # of an ordered categorical, unused ones included
    has_zone: bool = False  # whether the labels are dates that were converted to UTC
    as_typed: "Ids | None" = None  # before labels that differ by stray spaces were made one
    is_declared: Callable[[], bool] = bool  # asks whether they came as categories, which is slow

    def take(self, rows: Array) -> "Ids":
        """Keep some rows, and the labels that they use."""
        used, codes = factorise(self.codes[rows])
        as_typed = self.as_typed and self.as_typed.take(rows)
        return replace(self, labels=self.labels[used], codes=codes, as_typed=as_typed)

    def relabelled(self, labels: Array) -> "Ids":
        """Give each label a new one. Labels that become equal are one task."""
        if (labels[1:] > labels[:-1]).all():
            return replace(self, labels=labels)
        distinct, place = np.unique(labels, return_inverse=True)
        return replace(self, labels=distinct, codes=place[self.codes])

    def check_spelling(self) -> None:
        """Refuse the ids of a fit if some differ only in case, or stand for a missing id."""
        if kind_of(self.labels) == "strings":
            self.check_new(self.labels.tolist(), Spellings({}, {}))

    def check_new(self, new: list[str], known: Spellings) -> None:
        """Do the same for labels that are to join known ones. Categories are taken as meant."""
        if not new or self.is_declared():
            return
        if gaps := gap_words(new, among=new) and gap_words(new, among=[*new, *known.by_tidy]):
            raise ValueError(
                f"Some task ids are {gaps[0]!r}, which stands for a missing value. Drop those "
                f"rows, or give them an id of their own. If it is an id, {AS_CATEGORIES}."
            )
        known.refuse_other_case(new, "The task ids")


def quoted(label: Any) -> str:
    """Write a label for a message."""
    return str(label) if isinstance(label, np.datetime64 | np.integer) else repr(label)


def kind_of(labels: Array) -> str:
    """Name the kind of labels that :func:`read_labels` has returned."""
    if labels.dtype.kind == "M":
        return "dates"
    return "strings" if len(labels) and isinstance(labels[0], str) else "numbers"


def read_ids(values: Any, name: str) -> Ids:
    """Read a column of ids, refusing what cannot be a label. Stray spaces do not matter."""
    if isinstance(values, Ids):
        return values
    ids = _read_as_typed(values, name)
    if kind_of(ids.labels) != "strings" or (labels := unified(own := ids.labels.tolist())) is own:
        return ids
    categories = ids.categories
    if categories is not None:
        categories = np.array([*dict.fromkeys(map(tidy, categories))], object)
    return replace(ids.relabelled(np.array(labels, object)), categories=categories, as_typed=ids)


def _read_as_typed(values: Any, name: str) -> Ids:
    series, categories = _decoded(as_series(values), name)
    native = values if series is None else series.to_native()
    dtype = getattr(native, "dtype", None)
    is_ordered = getattr(dtype, "ordered", False) or (
        series is not None and series.dtype == nw.Enum
    )
    if is_ordered:
        categories = read_labels(list(native.dtype.categories), name)
    try:
        distinct, codes = (
            _split_series(series, name) if series is not None else _split_array(native, name)
        )
    except TypeError as error:  # Lists and the like cannot be hashed.
        raise ValueError(f"{name} holds ids of an {error}. {_CONVERT}") from error
    distinct = _as_array(distinct)
    labels = read_labels(distinct, name)
    if kind_of(labels) == "strings" and not all(map(str.strip, labels)):
        raise ValueError(
            f"{name} has missing task ids: some are blank. Drop those rows, or give them an id of "
            "their own."
        )
    has_zone = kind_of(labels) == "dates" and (
        (series is not None and getattr(series.dtype, "time_zone", None) is not None)
        or dates.have_zone(distinct, name)
    )
    is_declared = partial(is_categorical, values)
    return Ids(labels, codes, categories, has_zone, is_declared=is_declared).relabelled(labels)


def _decoded(series: Any, name: str) -> tuple[Any, Array | None]:
    """Replace an Arrow dictionary by its values. Also returns its categories, if it is ordered."""
    native = None if series is None else series.to_native()
    if hasattr(getattr(getattr(native, "dtype", None), "pyarrow_dtype", None), "value_type"):
        native = native.array.__arrow_array__()  # type: ignore[union-attr]
    if native is None or not hasattr(getattr(native, "type", None), "index_type"):
        return series, None
    whole = native.combine_chunks()
    categories = None
    if native.type.ordered:
        categories = read_labels(series_values(as_series(whole.dictionary)), name)
    return as_series(whole.dictionary_decode()), categories


def read_names(names: Any, count: int) -> Ids:
    """Read the names of a 2-D y's columns as ids, with a code for each column."""
    ids = replace(_read_as_typed(names, "The list of y's column names"), is_declared=lambda: True)
    if not len(ids.labels) == len(ids.codes) == count:
        raise ValueError(f"y has {count} columns, which need as many distinct task names.")
    return ids


def _split_series(series: Any, name: str) -> tuple[Any, Array]:
    """Return the distinct values and each row's place among them."""
    is_pandas = series.implementation.is_pandas()
    if series.dtype.is_numeric() or not (is_pandas or is_text(series)):
        return _split_array(series_values(series), name)
    distinct, codes = split_series(series)
    _refuse_missing(codes < 0, name)
    return distinct, codes


def _split_array(values: Any, name: str) -> tuple[Array, Array]:
    array = _as_array(values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{name} must hold one id for each row, but has shape {array.shape}.")
    if array.dtype.kind not in "OT":
        return factorise(array)
    distinct, codes = split_objects(array.tolist())
    return np.fromiter(distinct, object, len(distinct)), codes


def _as_array(values: Any) -> Array:
    # NumPy would round a list of large integers and floats.
    return np.array(values, dtype=object) if isinstance(values, list | tuple) else as_array(values)


def _refuse_missing(missing: Array, name: str) -> None:
    if missing.any():
        raise ValueError(
            f"{name} has missing task ids. Drop those rows, or give them an id of their own."
        )


def read_labels(values: Any, name: str) -> Array:
    """Return labels as int64, datetime64 or Python strings, so that equal ids compare equal."""
    labels = _as_array(values)
    if labels.dtype.kind in "US":
        return labels.astype(str).astype(object)
    if labels.dtype.kind == "M":
        _refuse_missing(np.isnat(labels), name)
        return dates.in_usual_unit(labels)
    if labels.dtype.kind == "f":
        return _whole_numbers(labels, name)
    if labels.dtype.kind in "iub":
        return labels.astype(object if int(labels.max(initial=0)) >= 2**63 else np.int64)
    return _read_objects(labels, name)


def _read_objects(labels: Array, name: str) -> Array:
    types, values = types_in(labels), list(labels.flat)
    # pandas.cut gives intervals, which are known by their text.
    if all(issubclass(each, str | UUID) or each.__name__ == "Interval" for each in types):
        return np.array([str(value) for value in values], dtype=object)
    _refuse_missing(is_missing(labels), name)
    if all(issubclass(each, NUMBER_TYPES) for each in types) and np.timedelta64 not in types:
        for each in types:
            if issubclass(each, Decimal):  # Exact at any size, so only fractions are refused.
                odd = [v for v in values if type(v) is each and not _is_whole(v)]
                _refuse_fractional(np.array(odd, float), name)
            elif not issubclass(each, Integral):
                dtype = each if issubclass(each, np.floating) else float
                _whole_numbers(np.array([v for v in values if type(v) is each], dtype), name)
        whole = np.array([int(value) for value in values], dtype=object)
        return whole.astype(np.int64) if np.abs(whole).max() < 2**63 else whole
    values = [value.to_timestamp() if hasattr(value, "to_timestamp") else value for value in values]
    if all(isinstance(value, dt.date | np.datetime64) for value in values):
        return dates.as_instants(values)
    found = ", ".join(sorted(each.__name__ for each in types))
    examples = ", ".join(f"{value!r:.40}" for value in {type(v): v for v in values[::-1]}.values())
    raise ValueError(f"{name} holds ids of type {found}. {_CONVERT} It has {examples}.")


def _is_whole(value: Decimal) -> bool:
    return value.is_finite() and value == value.to_integral_value()


def _refuse_fractional(fractional: Array, name: str) -> None:
    if len(fractional):
        raise ValueError(
            f"{name} holds fractional ids such as {fractional[0]:.6g}; has a scaler or another "
            "transformer changed them? Ids must be labels. Pass the transformer as "
            "preprocessor=, which leaves the ids alone."
        )


def _whole_numbers(labels: Array, name: str) -> Array:
    _refuse_missing(np.isnan(labels), name)
    _refuse_fractional(labels[~np.isfinite(labels) | (labels != np.round(labels))], name)
    exact = 2.0 ** (np.finfo(labels.dtype).nmant + 1)
    if np.abs(labels).max(initial=0.0) >= exact:
        raise ValueError(
            f"{name} holds {labels.dtype} ids from {exact:.0f} up, where {labels.dtype} is not "
            "exact and different tasks may have merged. Keep the ids as integers or strings."
        )
    if np.abs(labels).max(initial=0.0) >= 2.0**63:  # Only extended precision is exact there.
        return np.array([int(label) for label in labels], dtype=object)
    return labels.astype(np.int64)


def one_task(n_rows: int) -> Ids:
    """Return the ids of rows that came without any."""
    return Ids(np.zeros(1, np.int64), np.zeros(n_rows, np.intp))
