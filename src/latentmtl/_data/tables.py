"""Frames, arrays and sparse matrices: picking their rows and columns, and reading numbers."""

from collections.abc import Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing

from latentmtl._data.text_numbers import explain_text
from latentmtl._data.values import (
    LARGEST,
    PLAIN_TYPES,
    as_array,
    as_floats,
    first_non_number,
    is_pandas,
    is_usable,
    series_values,
)
from latentmtl._typing import Array, Matrix

_ENCODE_IT = (
    "Give X as a data frame, whose text and dates are read as they are, or encode it with "
    "preprocessor=, for example a ColumnTransformer with a OneHotEncoder."
)
_IMPUTE_IT = "for example with preprocessor=SimpleImputer()"


def as_frame(X: Any) -> Any:
    """Return a narwhals frame for a pandas or polars one, and None for anything else."""
    if isinstance(X, PLAIN_TYPES) or is_pandas(X, "Series"):
        return None
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"Got a lazy {type(X).__name__}. Collect it into a data frame first.")
    return frame if isinstance(frame, nw.DataFrame) else None


def as_table(X: Any) -> Any:
    """Return an array or a CSR matrix, with two dimensions and at least one column."""
    table = X.tocsr() if sparse.issparse(X) else as_array(X)
    if table.ndim != 2:
        advice = "For texts, put a vectorizer in front. " if table.dtype.kind in "OU" else ""
        raise ValueError(
            f"Expected a 2D array or a data frame as X, got shape {table.shape}. {advice}Reshape "
            "your data with X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for one row."
        )
    if not table.shape[1]:
        raise ValueError(
            f"Found array with 0 feature(s) (shape={table.shape}) while a minimum of 1 is required."
        )
    return table


def length(X: Any) -> int:
    """Count the rows of anything that scikit-learn takes."""
    if getattr(X, "shape", ()):
        return int(X.shape[0])
    if as_frame(X) is None and not isinstance(X, str | Mapping):
        rows = X if hasattr(X, "__len__") else np.asarray(X)
        if getattr(rows, "ndim", 1):
            return len(rows)
    raise TypeError(f"X must be a data frame, an array or a list of rows, not {type(X).__name__}.")


def take_rows(X: Any, rows: Array) -> Any:
    """Select rows by position."""
    if (frame := as_frame(X)) is not None:
        return frame[rows].to_native()
    if sparse.issparse(X):
        return X.tocsr()[rows]
    return _safe_indexing(X if hasattr(X, "__getitem__") else np.asarray(X), rows)


def take_columns(table: Any, positions: Sequence[int]) -> Any:
    """Select columns by position, from a narwhals frame, an array or a CSR matrix."""
    if not positions:  # A frame without columns may forget how many rows it had.
        return np.zeros((table.shape[0], 0))
    first, count = positions[0], len(positions)
    is_run = list(positions) == list(range(first, first + count))
    if is_run and count == table.shape[1]:
        return table
    chosen = slice(first, first + count) if is_run else list(positions)
    if isinstance(table, nw.DataFrame) and table.implementation.is_pandas():
        return nw.from_native(table.to_native().iloc[:, chosen])  # narwhals would go by name.
    return table[:, chosen]


def take_column(table: Any, position: int) -> Any:
    """Select one column, as a narwhals series or a flat array."""
    if isinstance(table, nw.DataFrame):
        return table.get_column(table.columns[position])
    return table[:, [position]].toarray()[:, 0] if sparse.issparse(table) else table[:, position]


def as_matrix(
    X: Any, names: Sequence[Any] | None, advice: str = _ENCODE_IT, filling: str = _IMPUTE_IT
) -> Matrix:
    """Return finite float64 numbers, dense or CSR. An error names the column."""
    if (frame := as_frame(X)) is not None:
        X = _frame_numbers(frame, advice)
    X = X if sparse.issparse(X) else as_array(X)
    names = range(X.shape[1]) if names is None else names
    if X.dtype.kind == "c":
        raise ValueError("Complex data not supported. Give the real and imaginary parts of X.")
    if sparse.issparse(X):
        matrix = sparse.csr_array(X, dtype=float)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
    elif X.dtype.kind in "fiub":
        matrix = as_floats(X)
    else:
        matrix = np.array([numbers_of(X[:, j], name, advice) for j, name in enumerate(names)]).T
    if not is_usable(matrix.data if sparse.issparse(matrix) else matrix):
        raise _unusable(sparse.coo_array(matrix), names, filling)
    return matrix


def finite_numbers(table: Any) -> Matrix | None:
    """Return a frame as a matrix, if its types are numeric and it has no gap or infinity."""
    if not isinstance(table, nw.DataFrame):
        return as_matrix(table, None)
    matrix = _pandas_numbers(table.to_native()) if table.implementation.is_pandas() else None
    if matrix is None:
        dtypes = table.schema.values()
        if not all(each.is_numeric() or each == nw.Boolean for each in dtypes):
            return None
        matrix = _frame_numbers(table, _ENCODE_IT)
    try:
        return as_matrix(matrix, None)
    except ValueError:
        return None


def _pandas_numbers(native: Any) -> Matrix | None:
    """Convert a whole frame at once, if every column has a numeric type."""
    dtypes = set(native.dtypes)
    if not all(dtype.kind in "fiub" for dtype in dtypes):
        return None
    if not all(getattr(dtype, "fill_value", None) == 0 for dtype in dtypes):
        return native.to_numpy(float, na_value=np.nan)
    if len(dtypes) > 1:  # pandas would join booleans and numbers as objects.
        native = native.astype(type(dtypes.pop())(float, 0.0))
    return native.sparse.to_coo()


def _frame_numbers(frame: Any, advice: str) -> Matrix:
    if (
        frame.implementation.is_pandas()
        and (whole := _pandas_numbers(frame.to_native())) is not None
    ):
        return whole
    result = np.empty(frame.shape[::-1])
    for out, column in zip(result, frame.iter_columns(), strict=True):
        dtype = column.dtype
        if dtype in (nw.Categorical, nw.Enum) or dtype.is_temporal() or dtype.is_nested():
            raise ValueError(not_numeric(column.name, str(dtype).partition("(")[0], advice))
        out[:] = numbers_of(series_values(column), column.name, advice)
    return result.T


def numbers_of(column: Array, name: Any, advice: str) -> Array:
    """Return a column as floats with NaN for gaps, or refuse what it holds."""
    found = first_non_number(column)
    if found is None:
        return as_floats(column)
    if isinstance(found, Mapping | list | set):  # scikit-learn expects this type and wording.
        reason = "each entry of that argument must be a string or a number"
        raise TypeError(not_numeric(name, f"a {type(found).__name__}, and {reason}", "Unpack it."))
    if explanation := explain_text(column):
        raise ValueError(f"Column {name!r} of X is not numeric: it holds {explanation}")
    raise ValueError(not_numeric(name, f"values such as {found!r:.60}", advice))


def not_numeric(name: Any, content: str, advice: str) -> str:
    """Word the refusal of a column."""
    return f"Column {name!r} of X is not numeric: it holds {content}. {advice}"


def _unusable(entries: Any, names: Sequence[Any], filling: str) -> ValueError:
    first = np.flatnonzero(~(np.abs(entries.data) <= LARGEST))[0]
    name, value = names[entries.col[first]], entries.data[first]
    if np.isfinite(value):
        return ValueError(
            f"Column {name!r} of X holds {value:.3g}, which is too large to compute with. Rescale "
            "the column or, if that stands for infinity, drop those rows."
        )
    return ValueError(
        f"Column {name!r} of X contains NaN or infinity. Drop those rows, or fill them in, "
        f"{filling}."
    )


def make_frame(columns: dict[str, Array], backend: str | None) -> Any:
    """Build a frame of the kind that the user fitted on; pandas if they used arrays."""
    if backend == "polars":
        lists = {name: v.tolist() if v.dtype == object else v for name, v in columns.items()}
        return nw.from_dict(lists, backend="polars").to_native()
    return nw.from_dict(columns, backend="pandas").to_native()
