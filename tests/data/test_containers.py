"""X and y as users hold them: the same fit as clean arrays, or a message that names the cause."""

import datetime as dt
from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from latentmtl import LatentMTL
from latentmtl._data.tables import as_matrix
from latentmtl.likelihoods import GaussianLikelihood
from tests.hard_inputs.cases import simulate

DATA = simulate(sizes=(10,) * 6)
X = np.round(np.abs(DATA.X) * 90)  # Whole numbers whose squares overflow the small types.
Y = np.round(DATA.y * 20 + 100)
LABELS = DATA.y > 0.5
WEIGHT = np.arange(60.0) % 3  # Its zeros make the reader pick rows too.
FRAME = pd.DataFrame(X, columns=["a", "b"])
ONE_NOISE = GaussianLikelihood("shared")  # The search for each task's noise is half of a small fit.


def predictions(X=X, y=Y, weight=None, likelihood=ONE_NOISE, **settings):
    model = LatentMTL(0, likelihood=likelihood, **settings).fit(X, y, weight, task=DATA.task)
    return getattr(model, "decision_function", model.predict)(X, task=DATA.task)


@cache
def clean(weighted=False):
    return predictions(weight=WEIGHT if weighted else None)


@cache
def clean_odds():
    return predictions(y=LABELS.astype(int), likelihood="logistic")


def with_duplicates(matrix):
    """Return a CSR matrix that stores each entry as two halves."""
    matrix = sparse.csr_matrix(matrix)
    return sparse.csr_matrix(
        (matrix.data.repeat(2) / 2, matrix.indices.repeat(2), matrix.indptr * 2)
    )


TABLES = {
    **{dtype: X.astype(dtype) for dtype in ("uint8", "int16", "float16", "float32", ">f8", "O")},
    "lists": X.tolist(),
    "tuples": tuple(map(tuple, X)),
    "strided": np.repeat(X, 2, axis=1)[:, ::2],
    "nothing masked": np.ma.array(X),
    "np.matrix": sparse.csr_matrix(X).todense(),
    **{
        f"sparse {f}": sparse.coo_array(X.astype("uint8")).asformat(f)
        for f in ("coo", "csc", "lil")
    },
    "sparse with duplicates": with_duplicates(X),
    **{f"pandas {t}": FRAME.astype(t) for t in ("uint8", "Int64", "Float32", "object")},
    "pandas mixed": FRAME.astype({"a": "UInt8", "b": "object"}),
    "pandas decimals": FRAME.map(Decimal),
    "pandas sparse": FRAME.astype(pd.SparseDtype(float, 0.0)),
    "pandas sparse, other fill": FRAME.astype(pd.SparseDtype(float, X[0, 0])),
    "pandas numbered columns": pd.DataFrame(X, columns=[1, 0]),
    "pandas mixed names": pd.DataFrame(X, columns=["a", 0]),
    "pandas nested names": pd.DataFrame(X, columns=[["x", "x"], ["a", "b"]]),
    "pandas duplicated index": FRAME.set_axis([3, 1, 1] * 20),
    **{f"polars {t}": pl.DataFrame(X).cast(t) for t in (pl.UInt8, pl.Float32, pl.Decimal(9, 2))},
    "polars names like patterns": pl.DataFrame(X, schema=["^a.*$", "a b"]),
}


@pytest.mark.parametrize("name", TABLES)
def test_tables(name):
    assert_allclose(predictions(TABLES[name]), clean(), rtol=1e-7)
    assert_allclose(predictions(TABLES[name], weight=WEIGHT), clean(weighted=True), rtol=1e-7)


@pytest.mark.parametrize("name", [name for name in TABLES if name.startswith(("pandas", "polars"))])
def test_frames_with_a_task_column(name):
    table = TABLES[name]
    if name.startswith("polars"):
        frame = table.with_columns(store=DATA.task)
    else:
        frame = table.set_axis(list(table.columns.to_flat_index()), axis=1).assign(store=DATA.task)
    model = LatentMTL(0, likelihood=ONE_NOISE, task_column="store").fit(frame, Y)
    assert_allclose(model.predict(frame), clean(), rtol=1e-7)


@pytest.mark.parametrize("dtype", [bool, "boolean", object, pl.Boolean])
def test_boolean_columns(dtype):
    flags = X > 50
    table = pl.DataFrame(flags) if dtype is pl.Boolean else pd.DataFrame(flags).astype(dtype)
    assert_allclose(predictions(table), predictions(flags.astype(float)), rtol=1e-7)


def test_sparse_frames_stay_sparse():
    assert sparse.issparse(as_matrix(TABLES["pandas sparse"], None))


def test_inputs_are_left_as_they_were():
    matrix, frame = with_duplicates(X), FRAME.assign(store=DATA.task)
    stored, copied = matrix.data.copy(), frame.copy()
    predictions(matrix)
    LatentMTL(0, likelihood=ONE_NOISE, task_column="store", offset_column="b").fit(
        frame, Y
    ).predict(frame)
    assert_array_equal(matrix.data, stored)
    pd.testing.assert_frame_equal(frame, copied)


def test_frames_are_read_by_name_and_their_index_never():
    frame = FRAME.assign(store=DATA.task).set_axis(np.arange(60)[::-1])
    model = LatentMTL(0, likelihood=ONE_NOISE, task_column="store").fit(frame, pd.Series(Y))
    assert_allclose(model.predict(frame[["b", "store", "a"]].assign(note="x")), clean())


def test_mixing_frames_and_arrays_warns():
    with pytest.warns(UserWarning, match="fitted with feature names") as caught:
        LatentMTL(0).fit(FRAME, Y, task=DATA.task).predict(X, task=DATA.task)
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="fitted without feature names"):
        LatentMTL(0).fit(X, Y, task=DATA.task).predict(FRAME, task=DATA.task)


DAY = dt.date(2024, 1, 1)


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(["1.5", "2"]),
        pd.Series([1.5, "n/a"]),
        pd.Series([b"1", b"2"]),
        pd.Series([1j, 2]),
        pd.Series([np.ones(2), np.ones(2)]),
        pl.Series(["1.5", "2"]),
        pl.Series([[1.0], [2.0]]),
        pl.Series([{"x": 1}, {"x": 2}]),
    ],
    ids=lambda column: str(column.dtype),
)
def test_columns_that_are_not_numbers(column):
    library = pd if isinstance(column, pd.Series) else pl
    with pytest.raises(ValueError, match="Column 'odd' of X is not numeric: it holds"):
        LatentMTL().fit(library.DataFrame({"a": [1, 2], "odd": column}), [1, 2], task=[0, 1])


@pytest.mark.parametrize(
    "column",
    [
        *[pd.Series([1, None], dtype=t) for t in ("Int64", "Float32", "boolean", "Sparse", object)],
        pd.Series([1, pd.NA], dtype=object),
        *[pl.Series([first, None]) for first in (1, 1.5, True, Decimal(1), None)],
    ],
    ids=lambda column: str(column.dtype),
)
def test_missing_values_of_any_kind(column):
    library = pd if isinstance(column, pd.Series) else pl
    X = library.DataFrame({"gap": column})
    with pytest.raises(ValueError, match="Column 'gap' of X contains NaN"):
        LatentMTL(offset_column="gap").fit(X, [1, 2], task=[0, 1])
    names = LatentMTL(0).fit(X, [1, 2], [2, 2], task=[0, 1]).coef_names_.tolist()
    assert names == (["gap"] if column[0] is None else ["gap", "gap=(missing)"])
    for likelihood in ("gaussian", "logistic"):
        with pytest.raises(ValueError, match="y contains NaN"):
            LatentMTL(likelihood=likelihood).fit([[1], [2]], column, task=[0, 1])


@pytest.mark.parametrize(
    ("table", "error", "message"),
    [
        ([[1.0, "a"], [2.0, "b"]], ValueError, "Column 1 of X is not numeric.*such as 'a'"),
        (np.ma.masked_equal([[1, 2], [3, -999]], -999), ValueError, "Column 1 of X contains NaN"),
        (pd.Series([1.0, 2.0]), ValueError, r"Expected a 2D array.*reshape\(-1, 1\)"),
        (["some text", "more"], ValueError, "put a vectorizer in front"),
        (pd.DataFrame(np.eye(2), columns=["a", "a"]), ValueError, "unique column names"),
        ({"a": [1, 2], "b": [3, 4]}, TypeError, "X must be a data frame.*not dict"),
        (pl.LazyFrame({"a": [1, 2]}), TypeError, "LazyFrame. Collect it"),
        (None, TypeError, "X must be a data frame.*not NoneType"),
    ],
)
def test_tables_that_cannot_be_read(table, error, message):
    with pytest.raises(error, match=message):
        LatentMTL().fit(table, [1.0, 2.0], task=[0, 1])


@pytest.mark.parametrize(
    "container",
    [
        list,
        pl.Series,
        lambda v: v.astype("uint8"),
        lambda v: [Decimal(each) for each in v],
        *[lambda v, t=t: pd.Series(v).astype(t) for t in ("Int64", "Float32", "category", object)],
    ],
)
def test_numeric_targets_and_weights(container):
    assert_allclose(predictions(y=container(Y), weight=container(WEIGHT)), clean(weighted=True))


@pytest.mark.parametrize("pair", [(False, True), (-1, 1), (1.0, 2.0), ("no", "yes")], ids=str)
@pytest.mark.parametrize(
    "container",
    [
        list,
        pl.Series,
        lambda v: np.array(v, dtype=object),
        lambda v: pd.Series(v).convert_dtypes(),
        lambda v: pd.Series(pd.Categorical(v, categories=sorted(set(v), reverse=True))),
    ],
)
def test_labels(pair, container):
    y = container([pair[int(flag)] for flag in LABELS])
    model = LatentMTL(0, likelihood="logistic").fit(X, y, task=DATA.task)
    odds = clean_odds()
    assert model.classes_.tolist() == list(pair)
    assert model.predict(X, task=DATA.task).tolist() == [pair[int(each > 0)] for each in odds]
    assert model.score(X, y, task=DATA.task) == pytest.approx(np.mean((odds > 0) == LABELS))


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["yes", np.nan], "y contains NaN in 1 rows"),
        (np.ma.array(["yes", "no"], mask=[0, 1]), "y contains NaN in 1 rows"),
        (pd.Series(["yes", None], dtype="string"), "y contains NaN in 1 rows"),
        (["yes", 0], "mixes text with other labels"),
    ],
)
def test_gaps_and_numbers_do_not_become_a_label(y, message):
    with pytest.raises(ValueError, match=message):
        LatentMTL(likelihood="logistic").fit([[1], [2]], y, task=[0, 1])


def test_a_column_of_y_with_ids_is_flattened():
    with pytest.warns(DataConversionWarning) as caught:
        assert_allclose(predictions(y=pd.DataFrame({"sales": Y})), clean())
    assert caught[0].filename == __file__
