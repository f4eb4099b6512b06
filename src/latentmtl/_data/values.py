"""Lists, arrays and series as NumPy arrays, with missing values and text kept recognisable."""

import sys
from decimal import Decimal
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from latentmtl._typing import Array

LARGEST = 1e100
"""Beyond this, sums of squares may overflow. ``nan_to_num`` turns infinity into such values."""
_MANY = 10_000
NUMBER_TYPES = (Real, Decimal, np.bool_)
PLAIN_TYPES = (np.ndarray, list, tuple, type(None), sparse.sparray, sparse.spmatrix)
"""These are no frames or series, which narwhals is slow to say."""


def is_pandas(value: Any, kind: str) -> bool:
    """Say whether a value is of this class of pandas, without importing that."""
    return isinstance(value, getattr(sys.modules.get("pandas"), kind, ()))


def as_series(values: Any) -> Any:
    """Return a narwhals series for a pandas, polars or Arrow one, and None for anything else."""
    if isinstance(values, PLAIN_TYPES) or is_pandas(values, "DataFrame"):
        return None
    arrow = sys.modules.get("pyarrow")
    if arrow is not None and isinstance(values, arrow.Array):
        values = arrow.chunked_array([values])
    series = nw.from_native(values, series_only=True, pass_through=True)
    return series if isinstance(series, nw.Series) else None


def is_categorical(values: Any) -> bool:
    """Return whether a column's type says that it holds categories."""
    dtype = getattr(values, "dtype", getattr(values, "type", None))
    return str(dtype).lower().startswith(("categor", "enum", "dictionary"))


def series_values(series: Any) -> Array:
    """Return a narwhals series as an array, also if NumPy has no integers as wide as its own."""
    if str(series.dtype) not in ("Int128", "UInt128"):
        return series.to_numpy()
    return np.array(series.to_list(), dtype=object)


def as_array(values: Any) -> Array:
    """Convert like ``np.asarray``, but hide no masked entry and turn no number into text."""
    if np.ma.is_masked(values):
        filled = values.astype(float if values.dtype.kind == "f" else object)
        return np.asarray(filled.filled(np.nan))
    series = None if is_pandas(values, "Series") else as_series(values)
    is_polars = series is not None and series.implementation.is_polars()
    array = series_values(series) if is_polars else np.asarray(values)
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        objects = np.array(values, dtype=object)
        return array if all(issubclass(each, str) for each in types_in(objects)) else objects
    return array


def types_in(objects: Array) -> set[type]:
    """Return the types of an array's elements."""
    return set(map(type, objects.flat))


def is_missing(values: Array) -> Array:
    """Return where an array holds None, NaN, NaT or pandas' NA."""
    if values.dtype != object:
        return values != values
    return np.fromiter(map(_is_missing, values.flat), bool, values.size).reshape(values.shape)


def _is_missing(value: Any) -> bool:
    differs = value != value
    # NA compares as NA, which has no truth value.
    return value is None or (
        bool(differs) if isinstance(differs, bool | np.bool_) else differs is value
    )


def split_objects(cells: list[Any]) -> tuple[list[Any], Array]:
    """Return the distinct cells in order of appearance, and each one's place among them."""
    places = {value: j for j, value in enumerate(dict.fromkeys(cells))}
    return list(places), np.fromiter(map(places.__getitem__, cells), np.intp, len(cells))


def split_series(series: Any) -> tuple[Any, Array]:
    """Do the same by a frame's own hashing, for a pandas series or one of text. A gap is -1."""
    if series.implementation.is_pandas():
        codes, distinct = series.to_native().factorize()
        return distinct, codes
    strings = series.cast(nw.String).fill_null("")  # A blank is a gap too.
    distinct = strings.unique(maintain_order=True).to_list()
    codes = strings.replace_strict(distinct, list(range(len(distinct))), return_dtype=nw.Int64)
    return distinct, np.where(series.is_null().to_numpy(), -1, codes.to_numpy())


def is_text(series: Any) -> bool:
    """Return whether a narwhals series has a type of strings or categories."""
    return series.dtype in (nw.String, nw.Categorical, nw.Enum)


def first_non_number(values: Array) -> Any:
    """Return an element that is neither a real number nor missing, or None if there is none."""
    if values.dtype.kind in "fiub" or not values.size:
        return None
    if values.dtype != object:
        return str(values.flat[0]) if values.dtype.kind in "Mm" else values.flat[0].item()
    if all(issubclass(each, NUMBER_TYPES) for each in types_in(values)):
        return None
    present = values[~is_missing(values)]
    return next((value for value in present if not isinstance(value, NUMBER_TYPES)), None)


def as_floats(numbers: Array) -> Array:
    """Return real numbers as float64, with NaN for those that are missing."""
    if numbers.dtype == object:
        numbers = np.where(is_missing(numbers), np.nan, numbers)
    return numbers.astype(float, copy=False)


def is_usable(numbers: Array) -> bool:
    """Return whether all floats are finite, and small enough to square."""
    if numbers.size > _MANY and numbers.flags.forc:  # One pass settles the usual case.
        with np.errstate(all="ignore"):
            if float(np.vdot(numbers.ravel("K"), numbers.ravel("K"))) <= LARGEST**2:
                return True
    return bool(numbers.min(initial=0.0) >= -LARGEST and numbers.max(initial=0.0) <= LARGEST)
