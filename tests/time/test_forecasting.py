"""Forecasts, backtests and their scores."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from latentmtl import LatentMTL
from latentmtl.decisions import order_quantity
from latentmtl.effects import Drift, Season
from latentmtl.forecasting import backtest, forecast, forecast_scores, future_rows
from latentmtl.model_selection import TimeSplit

pytestmark = pytest.mark.filterwarnings("ignore::latentmtl.DataWarning")


def shops(times):
    task, step = np.indices((3, len(times))).reshape(2, -1)
    y = 10 + task + np.sin(np.pi * step / 2) + 0.1 * np.random.default_rng(0).normal(size=len(step))
    return pd.DataFrame({"shop": np.array(list("abc"))[task], "date": times[step]}), y


def model(*effects):
    return LatentMTL(0, task_column="shop", effects=list(effects) or [Drift("date")])


CALENDARS = {
    "months": pd.date_range("2020-01-01", periods=20, freq="MS"),
    "month ends": pd.date_range("2019-09-30", periods=20, freq=pd.offsets.MonthEnd()),
    "quarters": pd.date_range("2020-01-01", periods=20, freq="QS"),
    "years": pd.date_range("2000-01-01", periods=20, freq="YS"),
    "working days": pd.bdate_range("2024-01-01", periods=20),
    "days into summer": pd.date_range("2023-03-08", periods=20, tz="Europe/Berlin"),
    "hours into winter": pd.date_range(
        "2023-10-28 09:00", periods=20, freq="h", tz="Europe/Berlin"
    ),
    "minutes": pd.date_range("2024-01-01", periods=20, freq="10min"),
    "durations": pd.to_timedelta(np.arange(20), "h"),
    "whole numbers": pd.Index(np.arange(1990, 2030, 2)),
    "tenths": pd.Index(np.arange(20) / 10),
}


@pytest.mark.parametrize("name", CALENDARS)
def test_the_next_times_follow_the_calendar(name):
    times = CALENDARS[name]
    fit = model().fit(*shops(times[:15]))
    found = forecast(fit, 5)
    assert found["time"].tolist() == 3 * times[15:].tolist()
    future = shops(times[15:])[0]
    assert future_rows(fit, 5).to_dict("list") == future.to_dict("list")
    assert_allclose(found["mean"], fit.predict(future))
    assert_allclose(
        found[["q0.05", "q0.5", "q0.95"]], fit.predict_quantile(future, [0.05, 0.5, 0.95])
    )


@pytest.mark.parametrize("style", ["%Y Q%q", "%YQ%q", "%Y-q%q", "Q%q %Y"])
def test_quarters_as_text_are_their_first_days(style):
    X, y = shops(CALENDARS["quarters"])
    written = X.assign(date=X["date"].dt.to_period("Q").dt.strftime(style))
    pd.testing.assert_frame_equal(*(forecast(model().fit(each, y), 2) for each in (written, X)))


def test_future_rows_are_those_of_the_forecast():
    X, y = shops(CALENDARS["months"])
    fit = model().fit(pl.DataFrame(X.to_dict("list")), y)
    orders = order_quantity(fit, future_rows(fit, 2), underage=3, overage=1)
    assert_allclose(orders, forecast(fit, 2, quantiles=[0.75])["q0.75"])
    by_argument = LatentMTL(0, effects=[Drift("date")]).fit(X[["date"]], y, task=X["shop"])
    with pytest.raises(ValueError, match="with its ids in a task_column"):
        future_rows(by_argument, 2)


def test_polars_arrays_and_one_series():
    X, y = shops(CALENDARS["months"])
    expected = forecast(model().fit(X, y), 2)
    found = forecast(model().fit(pl.DataFrame(X.to_dict("list")), y), 2)
    assert isinstance(found, pl.DataFrame)
    assert (
        found.columns
        == list(expected)
        == ["task", "time", "step", "mean", "q0.05", "q0.5", "q0.95"]
    )
    assert_allclose(found["mean"], expected["mean"])
    steps = np.arange(60)[:, None] % 20
    assert forecast(LatentMTL(effects=[Drift(0)]).fit(steps, y, task=X["shop"]), 1)[
        "task"
    ].tolist() == list("abc")
    with pytest.warns(UserWarning, match="one task"):
        single = LatentMTL(effects=[Drift(0), Season(0, 4)]).fit(steps[:20], y[:20])
    assert_allclose(forecast(single, 2)["mean"], [10, 11], atol=0.2)


def test_the_future_of_the_features_is_needed_and_may_be_common():
    X, y = shops(np.arange(24))
    X["sale"], past = 1.0 * (X["date"] % 5 == 1), X["date"] < 20
    fit = model(Drift("date"), Season("date", 4)).fit(X[past], (y + 3 * X["sale"])[past])
    found = forecast(fit, 4, X.sample(frac=1, random_state=0))
    assert_allclose(found["mean"], (y + 3 * X["sale"])[~past], atol=0.4)
    pd.testing.assert_frame_equal(forecast(fit, 4, X[["date", "sale"]][:24]), found)
    with pytest.raises(ValueError, match=r"also reads \['sale'\]"):
        forecast(fit, 4)
    with pytest.raises(ValueError, match="sale"):
        forecast(fit, 4, X[["shop", "date"]])
    with pytest.raises(ValueError, match="no row for task 'a' at 24, which is step 5 of 5"):
        forecast(fit, 5, X)
    with pytest.raises(ValueError, match="horizon=201 is past the limit of 200 steps"):
        forecast(fit, 201, X)
    with pytest.raises(ValueError, match="needs a model with a time"):
        forecast(LatentMTL(task_column="shop").fit(X, y), 1)


@pytest.mark.parametrize("update", ["adapt", "refit"])
def test_a_backtest_sees_nothing_after_its_origins(update):
    X, y = shops(np.arange(24))
    estimator = model(Drift("date"), Season("date", 4))
    found = backtest(estimator, X, y, horizon=2, gap=1, n_origins=2, update=update)
    assert not hasattr(estimator, "coef_")
    assert found[["origin", "time", "step"]].drop_duplicates().to_numpy().tolist() == [
        [18, 20, 2],
        [18, 21, 3],
        [20, 22, 2],
        [20, 23, 3],
    ]
    first, second, last = X["date"] <= 18, X["date"] <= 20, X["date"] >= 22
    if update == "adapt":
        fit = estimator.fit(X[first], y[first]).adapt(X[second & ~first], y[second & ~first])
    else:
        fit = estimator.fit(X[second], y[second])
    late, table = found[found["origin"] == 20], y.reshape(3, 24)
    assert_allclose(late["mean"], fit.predict(X[last]))
    assert_array_equal(late["y"], y[last])
    assert_array_equal(late["naive"], table[:, 18:20].ravel())
    assert_allclose(late["scale"][::2], np.abs(table[:, 4:21] - table[:, :17]).mean(1))


def test_scores_are_scaled_losses():
    frame = pd.DataFrame(
        {"step": [1, 1, 2, 2], "y": [1.0, 5.0, 2.0, 9.0], "scale": [1.0, 2.0, 1.0, 0.0]}
    )
    frame = frame.assign(
        mean=0.0, naive=1.0, naive_std=0.0, **{"q0.25": 0.0, "q0.5": 2.0, "q0.75": 3.0}
    )
    found = forecast_scores(frame)
    assert found["n_rows"].tolist() == [2, 1]
    assert_allclose(found["absolute_error"], [1.25, 0])
    assert_allclose(found["pinball_loss"], [(1.25 + 4.25 / 2) / 3, 0.5])
    assert_allclose(found["coverage"], [0.5, 1])
    assert_allclose(found["naive_absolute_error"], [1, 1])
    assert_allclose(forecast_scores(pl.DataFrame(frame.to_dict("list")), None)["coverage"], [2 / 3])
    with pytest.raises(ValueError, match=r"lacks \['naive'\]"):
        forecast_scores(frame.drop(columns="naive"))


def test_a_gap_is_neither_trained_nor_tested_on():
    times = np.r_[np.arange(6) / 10, np.arange(6) * 0.1][:, None]
    (train, test), _ = TimeSplit(2, time_column=0, gap=2).split(times)
    assert (train.tolist(), test.tolist()) == ([0, 1, 6, 7], [4, 10])
    with pytest.raises(ValueError, match="and gap=4"):
        next(TimeSplit(2, time_column=0, gap=4).split(times))
