"""The pictures of effects show the model's own figures."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from latentmtl import plot
from latentmtl.effects import Boosted, Drift, Smooth
from latentmtl.forecasting import forecast
from tests.effects.panels import model, panel

figure = pytest.importorskip("matplotlib.figure")


@pytest.fixture(scope="module")
def fitted():
    X, y = panel()
    X = X[["task", "z"]].assign(
        rater=[f"${j}$" for j in X["rater"]],
        time=pd.Timestamp("2024-01-01") + pd.to_timedelta(X["time"], "D"),
    )
    return model(["rater", Drift("time"), Smooth("z"), Boosted()]).fit(X, y), X, y


@pytest.fixture
def ax():
    return figure.Figure().subplots()


def test_a_curve_is_what_a_new_task_gets(fitted, ax):
    fit, X, _ = fitted
    z, drawn = plot.effect(fit, "z", ax=ax).lines[0].get_data()
    parts = fit.explain(X.iloc[np.zeros(len(z), int)].assign(z=z, task=99))
    assert np.ptp(drawn - parts["population"] - parts["Smooth(z)"]) < 1e-9


def test_drift_is_drawn_on_dates(fitted, ax):
    fit, X, _ = fitted
    time, drawn = plot.effect(fit, fit.effects_[1], ax=ax).lines[0].get_data()
    assert np.array_equal(time, np.unique(X["time"]))
    rows = X.iloc[np.zeros(len(time), int)].assign(time=time, task=99)
    assert_allclose(drawn, fit.explain(rows)["Drift(time)"], atol=1e-9)


def test_levels_are_in_order_and_stay_text(fitted, ax):
    fit = fitted[0]
    assert_allclose(
        plot.effect(fit, 0, ax=ax).lines[1].get_xdata(), np.sort(fit.effects_[0].intercept_)
    )
    assert all(label.get_text().startswith(r"\$") for label in ax.get_yticklabels())


def test_a_forecast_has_its_past_and_its_future(fitted, ax):
    fit, X, y = fitted
    future = X[:1].assign(time=pd.Timestamp("2024-03-01"))
    plot.forecast(fit, pd.concat([future, X]), np.r_[np.nan, y], tasks=[0], ax=ax)
    predicted, observed, last = ax.lines
    assert predicted.get_ydata()[-1] == pytest.approx(fit.predict(future)[0])
    assert_allclose(np.sort(observed.get_ydata()[:-1]), np.sort(y[:8]))
    assert last.get_xdata()[0] == X["time"].max()


def test_refusals(fitted):
    fit, X, y = fitted
    with pytest.raises(ValueError, match="cannot draw Boosted"):
        plot.effect(fit, "Boosted")
    with pytest.raises(ValueError, match="matches 0 of the model's effects"):
        plot.effect(fit, "week")
    with pytest.raises(ValueError, match="a model with a time"):
        plot.forecast(model(None).fit(X[["task", "z"]], y), X, y)


@pytest.mark.parametrize("total", [False, True])
def test_a_horizon_continues_the_line_of_the_past(fitted, ax, total):
    full, X, y = fitted
    fit = model([Drift("time")]).fit(X[["task", "time"]], y)
    ahead, chosen = forecast(fit, 3), X["task"].iloc[0]
    plot.forecast(fit, X, y, horizon=3, tasks=1 if total else [chosen], total=total, ax=ax)
    ahead = ahead if total else ahead[ahead["task"] == chosen]
    expected = ahead.groupby("time")["mean"].sum()
    assert_allclose(ax.lines[0].get_ydata()[-3:], expected)
    assert list(ax.lines[0].get_xdata()[-3:]) == list(expected.index)
    with pytest.raises(ValueError, match=r"also reads \['z', 'rater'\]"):
        plot.forecast(full, X, y, horizon=3, ax=ax)
