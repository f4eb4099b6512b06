"""Dates as text or as whole numbers are read if their meaning is plain, and otherwise refused."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from latentmtl import DataWarning
from latentmtl._data.text_dates import read_dates
from latentmtl.effects import Drift
from latentmtl.forecasting import backtest, forecast
from tests.raw.shops import model, said, to_dask

RNG = np.random.default_rng(721)
SHOP, STEP = np.repeat(np.arange(12), 18), np.tile(np.arange(18), 12)
Y = RNG.normal(100, 20, 12)[SHOP] + 2 * STEP + RNG.normal(0, 2, len(SHOP))
MONTHS = pd.date_range("2023-07-01", periods=18, freq="MS")[STEP]
WEEKS = pd.date_range("2023-11-06", periods=18, freq="7D")[STEP]


def table(period):
    return pd.DataFrame({"shop": SHOP, "period": period})


def written(dates, spelling):
    texts = dates.strftime(spelling)
    return table(texts.astype(int) if spelling in ("%Y%m", "%Y%m%d") else texts)


SPELLINGS = [
    *((MONTHS, each) for each in ("%Y-%m", "%Y/%m/%d", "%d-%b-%y", "%B %Y", "%m/%Y", "%Y%m")),
    *((WEEKS, each) for each in ("%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y", "%d.%m.%Y %H:%M", "%Y%m%d")),
    *((WEEKS, each) for each in ("%b %d, %Y", "%d%b%Y", "%a, %d %B %Y", "%Y%m%dT%H%M")),
]


@pytest.mark.parametrize(("dates", "spelling"), SPELLINGS, ids=[each for _, each in SPELLINGS])
def test_plain_dates_are_the_dates_themselves_also_in_a_single_row(dates, spelling):
    frame, expected = written(dates, spelling), model().fit(table(dates), Y).predict(table(dates))
    fitted = pickle.loads(pickle.dumps(model().fit(frame, Y)))
    assert_allclose(fitted.predict(pl.from_pandas(frame)), expected)
    assert_allclose(fitted.predict(table(dates)), expected)
    assert_allclose(fitted.predict(frame[:1]), expected[:1])  # 06/11/2023 does not settle itself.


@pytest.mark.parametrize("spelling", ["%d/%m/%Y", "%Y%m%d"])
def test_dask_reads_them_too(spelling):
    frame = written(WEEKS, spelling)
    found = model().fit(*to_dask(frame, Y)).predict(frame)
    assert_allclose(found, model().fit(table(WEEKS), Y).predict(table(WEEKS)), atol=1e-5)


def test_a_chain_counts_months_written_as_integers_as_months():
    coded, numbered = (
        pd.DataFrame({"shop": each, "x": SHOP})
        for each in (written(MONTHS, "%Y%m")["period"], STEP)
    )
    found, expected = (
        model(prior="markov").set_params(n_components=1, unknown_task="prior").fit(each, Y)
        for each in (coded, numbered)
    )
    found = pickle.loads(pickle.dumps(found))
    assert_allclose(found.coef_, expected.coef_)
    assert_allclose(
        found.predict(coded[:1].assign(shop=202501)), expected.predict(numbered[:1].assign(shop=18))
    )


def test_forecasts_go_on_by_months_from_such_integers():
    frame = written(MONTHS, "%Y%m")
    fitted = model(effects=[Drift("period")]).fit(frame, Y)
    assert forecast(fitted, 2)["time"][:2].dt.strftime("%Y%m").tolist() == ["202501", "202502"]
    found, expected = (
        backtest(fitted, each, Y, horizon=2, n_origins=1) for each in (frame, table(MONTHS))
    )
    assert_allclose(found["mean"], expected["mean"])


@pytest.mark.parametrize("spelling", ["%d/%m/%Y", "%Y%m%d"])
def test_an_effect_reads_them_and_remembers_their_order(spelling):
    frame = written(WEEKS, spelling)
    found, expected = (
        model(effects=[Drift("period")], tol=0.1).fit(each, Y) for each in (frame, table(WEEKS))
    )
    found = pickle.loads(pickle.dumps(found))
    assert_allclose(found.predict(frame[:1]), expected.predict(table(WEEKS)[:1]))


def test_ids_that_were_dates_are_found_by_any_plain_spelling():
    frame = pd.DataFrame({"shop": MONTHS, "x": SHOP})
    fitted = model().fit(frame, Y)
    found = fitted.predict(frame.assign(shop=MONTHS.strftime("%Y-%m")))
    assert_allclose(found, fitted.predict(frame))


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["01/07/2023", "01/08/2023"], "'01/07/2023' may have the day first or the month first"),
        (["23/07/01", "23/07/02"], "'23/07/01' may have the day first or the year first"),
        (["13/07/2023", "07/14/2023"], "'07/14/2023' is not a date that has the day first"),
        (["Jul-23", "Aug-23"], "'Jul-23' is not a date with one plain meaning"),
        (["01-Jul-65", "01-Jul-85"], "'01-Jul-65' is not"),
        (["3/1/1848", "3/-9/1848", "5/30/1900"], "'3/-9/1848' is not"),
        (["1 2 2024", "1 3 2024"], "'1 2 2024' may have"),
        (["2023-02-28", "2023-02-30"], "'2023-02-30' is not"),
        (["1 Jul 2023 10:00 CST", "2 Jul 2023 10:00 CST"], "CST' is not"),
        (["1 janvier 2023", "1 mars 2023"], "'1 janvier 2023' is not"),
        (["2023年7月1日", "2023年8月1日"], "'2023年7月1日' is not"),
    ],
)
def test_the_others_are_refused(cells, words):
    with pytest.raises(ValueError, match=f"'period' of X holds dates as text.*{words}"):
        model().fit(table(np.resize(cells, len(Y))), Y)


def test_short_years_are_read_where_programs_agree_on_the_century():
    days = read_dates(["01-Jan-49", "01-Jan-99", "01-Jan-00"]).days.astype("datetime64[D]")
    assert days.astype(str).tolist() == ["2049-01-01", "1999-01-01", "2000-01-01"]


@pytest.mark.parametrize(
    ("spelling", "cell", "words"),
    [("%d/%m/%Y", "12/25/2023", "has the day first"), ("%Y%m%d", 20230231, "20230231 is not one")],
)
def test_a_later_date_that_breaks_the_pattern_is_refused(spelling, cell, words):
    with pytest.raises(ValueError, match=words):
        model().fit(written(WEEKS, spelling), Y).predict(table(cell)[:1])


def test_amounts_of_that_size_stay_numbers_and_weeks_are_named():
    assert "written as" in said(model().fit(written(MONTHS, "%Y%m"), Y))
    prices = table(195_000 + 500 * STEP + 1 * (STEP == 0))
    assert model().fit(prices, Y).mean_coef_[0] == pytest.approx(2 / 500, rel=0.05)
    with pytest.warns(DataWarning, match="'period' of X looks like weeks"):
        model().fit(table(WEEKS.strftime("%G%V").astype(int)), Y)
