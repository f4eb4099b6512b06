"""Ids with time zones, stray spaces, or types that NumPy lacks."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from latentmtl import LatentMTL, UnseenTaskWarning
from latentmtl._data.ids import read_ids

TASK = np.arange(72) % 6
RNG = np.random.default_rng(3)
X = RNG.normal(size=(72, 1))
Y = np.linspace(-4, 4, 6)[TASK] + X[:, 0] + RNG.normal(size=72)
NAMES = np.array(["Café", "Dock", "Elm", "Fir", "Gate", "Hill"], object)[TASK]
HOURS = pd.Series(pd.Timestamp("2023-06-01") + pd.to_timedelta(TASK, "h"))
IN_OSLO = HOURS.dt.tz_localize("Europe/Oslo")


def fit(task, **settings):
    return LatentMTL(0, **settings).fit(X, Y, task=task)


def lazy(task):
    dd = pytest.importorskip("dask.dataframe")
    frame = dd.from_pandas(pd.DataFrame({"id": task, "x": X[:, 0], "y": Y}), npartitions=3)
    return frame[["id", "x"]], frame["y"]


def in_arrow(values):
    return pytest.importorskip("pyarrow").array(values)


@pytest.mark.parametrize(
    "form",
    [
        pd.Series,
        pd.Index,
        list,
        pd.Categorical,
        lambda times: [each.to_pydatetime() for each in times],
        lambda times: pl.Series([each.to_pydatetime() for each in times]),
        in_arrow,
        lambda times: in_arrow(times).dictionary_encode(),
    ],
)
def test_a_zone_on_one_side_only_is_refused(form):
    zoned, plain = pickle.loads(pickle.dumps(fit(form(IN_OSLO)))), fit(form(HOURS))
    elsewhere = IN_OSLO.dt.tz_convert("Asia/Tokyo")
    assert_allclose(zoned.predict(X, task=elsewhere), plain.predict(X, task=HOURS))
    for model, wrong in ((zoned, HOURS), (plain, IN_OSLO)):
        with pytest.raises(ValueError, match="time zone"):
            model.predict(X, task=form(wrong))
        with pytest.raises(ValueError, match="time zone"):
            model.predict(X, task=wrong[0])
        with pytest.raises(ValueError, match="time zone"):
            model.adapt(X, Y, task=form(wrong))
    assert_array_equal(zoned.coef_covariance(zoned.tasks_[1]), zoned.coef_covariance(IN_OSLO[1]))


def test_zones_survive_zero_weights_and_dask_and_may_not_be_mixed():
    weighted = LatentMTL(0).fit(X, Y, np.arange(72) > 0, task=IN_OSLO)
    assert weighted.predict(X, task=IN_OSLO).shape == (72,)
    with pytest.raises(ValueError, match="mixes ids that have a time zone"):
        fit([HOURS[0], *IN_OSLO[1:]])
    model = LatentMTL(0, task_column="id").fit(*lazy(IN_OSLO))
    with pytest.raises(ValueError, match="that have a time zone"):
        model.predict(pd.DataFrame({"id": HOURS, "x": 0.0}))


def test_a_model_that_did_not_record_its_zone_rounds_ids_and_takes_both_kinds():
    model, old = fit(IN_OSLO), LatentMTL()
    state = model.__getstate__()
    state["fitted"]["schema"]["tasks"]["has_zone"] = None
    old.__setstate__(state)
    for task in (IN_OSLO, IN_OSLO.dt.tz_convert(None), IN_OSLO + pd.Timedelta(5, "ns")):
        assert_allclose(old.predict(X, task=task), model.predict(X, task=IN_OSLO))


@pytest.mark.parametrize("blank", ["", " ", "\t\xa0"])
@pytest.mark.parametrize("form", [list, np.array, pd.Series, pd.Categorical, pl.Series])
def test_blank_ids_are_missing(blank, form):
    with pytest.raises(ValueError, match="missing task ids: some are blank"):
        read_ids(form(["a", blank]), "task")


def in_128_bits(ids):
    if not hasattr(pl, "Int128"):
        pytest.skip("this polars has no 128-bit integers")
    return pl.Series(ids, dtype=pl.Int128)


@pytest.mark.parametrize(
    ("first", "form"),
    [
        (10**30, in_128_bits),
        (5, in_128_bits),
        (10**17, lambda ids: pd.Series(map(Decimal, ids))),
        (10**30, lambda ids: pl.Series([Decimal(each) for each in ids])),
        (10**20, lambda ids: in_arrow([Decimal(each) for each in ids])),
        (8, lambda ids: in_arrow(ids).dictionary_encode()),
        (8, lambda ids: in_arrow(ids).dictionary_encode().to_pandas(types_mapper=pd.ArrowDtype)),
    ],
)
def test_integers_of_any_type_stay_exact(first, form):
    labels = [first + code for code in (2, 0, 1, 2)]
    ids = read_ids(form(labels), "task")
    assert ids.labels[ids.codes].tolist() == labels


def test_a_fractional_decimal_is_refused_however_large():
    with pytest.raises(ValueError, match="fractional ids"):
        read_ids([Decimal("100000000000000000.5")], "task")


def test_an_ordered_arrow_dictionary_keeps_its_order():
    seasons = pd.Categorical(["fall", "spring"], ["spring", "summer", "fall"], ordered=True)
    assert read_ids(in_arrow(seasons), "task").categories.tolist() == list(seasons.categories)


@pytest.mark.parametrize(
    "form", [np.array, pd.Series, pl.Series, lambda t: list(pd.Series(t).dt.tz_localize("UTC"))]
)
def test_nanoseconds_tell_tasks_apart(form):
    ticks = np.datetime64("2024-05-05", "ns") + TASK
    model, expected = fit(form(ticks)), fit(TASK).predict(X, task=TASK)
    assert_allclose(model.predict(X, task=form(ticks)), expected)
    assert_allclose(model.predict(X[:1], task=form(ticks[:1])), expected[:1])
    with pytest.warns(UnseenTaskWarning, match="00.000000006"):
        model.predict(X, task=form(ticks + 1))
    coarse = fit(form(ticks[0] + 1000 * TASK))
    assert len(coarse.adapt(X, Y, task=form(ticks)).tasks_) == 11
    with pytest.raises(ValueError, match="counts time in microseconds"):
        LatentMTL(1, prior="markov").fit(X, Y, task=form(ticks))


def test_dates_that_dask_made_text_are_the_same_tasks():
    days = pd.date_range("2021-12-29", periods=6).date[TASK]
    frame, (lazy_X, lazy_y) = pd.DataFrame({"id": days, "x": X[:, 0]}), lazy(days)
    local = LatentMTL(0, task_column="id").fit(frame, Y)
    expected = local.predict(frame)
    assert_allclose(local.predict(lazy_X).compute(), expected)
    spread = LatentMTL(0, task_column="id").fit(lazy_X, lazy_y)
    assert_allclose(spread.predict(frame), expected, atol=1e-6)
    assert len(spread.adapt(frame, Y).tasks_) == 6
    with pytest.raises(ValueError, match="Convert the ids"):
        local.predict(frame.assign(id="01/02/2022"))
