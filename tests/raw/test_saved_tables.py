"""A small panel as people and spreadsheets save it, read by pandas, by polars and from Excel."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.raw.shops import model, to_dask

RNG = np.random.default_rng(0)
SHOP, STEP, FLOOR = np.repeat(np.arange(10), 15), np.tile(np.arange(15), 10), RNG.choice(4, 150)
PANEL = pd.DataFrame(
    {
        "shop": [f"Shop {each}" for each in SHOP],
        "month": pd.date_range("2023-07-01", periods=15, freq="MS")[STEP],
        "floor": np.array(["G", "1", "2", "3"])[FLOOR],
        "price": RNG.uniform(1, 3, 150).round(2),
        "promo": RNG.random(150) < 0.3,
    }
)
SIGNAL = RNG.normal(size=10)[SHOP] + 0.1 * STEP + FLOOR % 2 - PANEL["price"] + PANEL["promo"]
PANEL["sales"] = (SIGNAL + RNG.normal(0, 0.3, 150)).round(3)
X = PANEL.drop(columns="sales").astype({"floor": "category"})
CLEAN = model().fit(X, PANEL["sales"])


def with_empty_rows(frame):
    return frame.astype(object).reindex([*range(70), -1, *range(70, 150), -2, -3])


def dated(spelling):
    return lambda frame: frame.assign(month=frame["month"].dt.strftime(spelling))


def padded(frame):
    is_padded = frame.index % 4 == 0
    return frame.assign(**{k: frame[k].mask(is_padded, frame[k] + " ") for k in ("shop", "floor")})


def partly_typed(frame):
    """Excel keeps 1 as a number beside G, and a date that it does not know as text."""
    month = frame["month"].astype(object).mask(frame.index % 7 == 0, dated("%Y-%m")(frame)["month"])
    return frame.assign(month=month, floor=[int(v) if v != "G" else v for v in frame["floor"]])


CHANGES = {
    "as it is": lambda frame: frame,
    "empty rows": with_empty_rows,
    "an empty column": lambda frame: frame.assign(note=None),
    "stray spaces": padded,
    "2023-07": dated("%Y-%m"),
    "2023/07/01": dated("%Y/%m/%d"),
    "01-Jul-23": dated("%d-%b-%y"),
    "202307 and empty rows": lambda frame: with_empty_rows(dated("%Y%m")(frame)),
    "partly typed": partly_typed,
}


def as_csv(frame):
    return io.BytesIO(frame.to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig"))


def through_excel(frame):
    pytest.importorskip("openpyxl")
    frame.to_excel(file := io.BytesIO(), index=False)
    return pd.read_excel(file)


READERS = {
    "pandas": lambda frame: pd.read_csv(as_csv(frame)),
    "polars": lambda frame: pl.read_csv(as_csv(frame)),
    "Excel": through_excel,
}


def split(frame):
    return frame[[name for name in frame.columns if name != "sales"]], frame["sales"]


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("change", CHANGES)
def test_the_result_is_that_of_the_clean_table(reader, change):
    found = model().fit(*(given := split(READERS[reader](CHANGES[change](PANEL)))))
    assert_array_equal(found.tasks_, CLEAN.tasks_)
    assert_allclose(found.predict(X.assign(note=None)), CLEAN.predict(X), atol=1e-6)
    assert found.score(*given) == pytest.approx(CLEAN.score(X, PANEL["sales"]))


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("shop", "shop 0"),
        ("shop", "Shop 0."),
        ("shop", "-"),
        ("price", "1,5"),
        ("sales", "-"),
        ("month", "July"),
    ],
)
def test_a_slip_is_refused_and_quoted(reader, name, cell):
    typed = dated("%Y-%m-%d")(PANEL).astype(object)
    typed.loc[3, name] = cell
    with pytest.raises(ValueError, match=f"'{cell}'"):
        model().fit(*split(READERS[reader](typed)))


def test_empty_rows_are_ignored_with_their_weights_in_adapt_and_on_dask():
    frame, y = split(READERS["pandas"](with_empty_rows(PANEL)))
    assert_allclose(model().fit(frame, y, 0 * y + 1).coef_, CLEAN.coef_, atol=1e-6)
    assert_allclose(CLEAN.adapt(frame, y).coef_, CLEAN.adapt(X, PANEL["sales"]).coef_)
    lazy = to_dask(frame.astype({"promo": float}), y)
    assert_allclose(model().fit(*lazy).coef_, CLEAN.coef_, atol=1e-5)


def test_a_row_that_lacks_only_its_target_is_not_dropped():
    with pytest.raises(ValueError, match="y contains NaN in 1 rows"):
        model().fit(X, PANEL["sales"].mask(PANEL.index == 3))


def test_a_column_that_starts_with_many_gaps_is_read_as_what_follows():
    frame = X.assign(promo=X["promo"].astype(object).mask(X.index < 120))
    fitted = model().fit(frame, PANEL["sales"])
    assert fitted.coef_names_[-2:].tolist() == ["promo", "promo=(missing)"]
    assert_allclose(fitted.predict(frame[::-1])[::-1], fitted.predict(frame))
