"""What is particular to each effect, and what is refused."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsRegressor

from latentmtl import DataWarning, LatentMTL, UnseenTaskWarning
from latentmtl.effects import Boosted, BoostedTrees, Drift, Group, Smooth
from latentmtl.model_selection import check_prior, compare_baselines
from tests.effects.panels import model, panel

pytestmark = pytest.mark.filterwarnings("ignore:.*noise is very unequal")


@pytest.fixture(scope="module")
def schools():
    X, y = panel()
    X = X[["task", "x"]].assign(school=[f"s{j}" for j in X["school"]])
    return model(["school"]).fit(X, y), X, y


def test_a_new_task_borrows_from_its_group_and_a_new_group_is_less_sure(schools):
    fit = schools[0]
    rows = pd.DataFrame({"task": [0, 99, 99, 99], "x": 0.0, "school": ["s0", "s0", "s1", "new"]})
    mean, std = fit.predict(rows, return_std=True)
    assert_allclose(mean[1:] - fit.mean_intercept_, [*fit.effects_[0].intercept_[:2], 0], atol=1e-9)
    assert std[0] < std[1] < std[3]


def test_new_levels_follow_unknown_task_and_adapt_takes_them_in(schools):
    fit, X, y = schools
    more = X[:8].assign(school="new")
    strict = fit.adapt(X[:1], y[:1]).set_params(unknown_task="error")
    with pytest.raises(ValueError, match=r"8 of 8 rows have levels of Group\(school\).*'new'"):
        strict.predict(more)
    with pytest.warns(UnseenTaskWarning, match="They get the prior"):
        strict.set_params(unknown_task="warn").predict(more)
    group = strict.adapt(more, y[:8] + 5).effects_[0]
    assert list(group.levels_) == ["s0", "s1", "s2", "s3", "new"]
    assert group.intercept_[-1] > 2
    assert len(fit.effects_[0].levels_) == 4


def test_labels_that_look_alike_or_have_changed_type(schools):
    fit, X, _ = schools
    assert fit.predict(X[:1].assign(school=" s0")) == fit.predict(X[:1].assign(school="s0"))
    with pytest.raises(ValueError, match=r"grouping column 'school'.*'s0' and 'S0 '"):
        fit.predict(X[:1].assign(school="S0 "))
    with pytest.raises(ValueError, match=r"grouping column 'school'.*labels that are strings"):
        fit.predict(X[:1].assign(school=0))


@pytest.mark.parametrize(
    ("size", "message"), [(8, "the tasks under other names"), (1, "has one row, so its effect")]
)
def test_a_grouping_that_repeats_the_tasks_or_the_rows_gets_a_warning(size, message):
    X, y = panel()
    with pytest.warns(DataWarning, match=message):
        model(["code"]).fit(X[["task", "x"]].assign(code=500 - np.arange(96) // size), y)


def test_a_list_of_columns_means_their_combinations():
    X, y = panel()
    X = X[["task", "x"]].assign(half=np.where(X["rater"] < 3, "a", "b"))
    combined = model([Group(["task", "half"])]).fit(X, y)
    joined = X.assign(half=X["task"].astype(str) + X["half"])
    assert_allclose(combined.predict(X), model(["half"]).fit(joined, y).predict(joined), atol=1e-4)
    assert combined.effects_[0].levels_[:2].tolist() == [(0, "a"), (0, "b")]


def test_slopes_alone_and_uncorrelated():
    X, y = panel()
    X = X[["task", "school"]].assign(x=X["x"] + 1)
    apart = model([Group("school"), Group("school", ["x"], intercept=False)], regularization=0)
    together = model([Group("school", ["x"], correlated=False)], regularization=0).fit(X, y)
    assert apart.fit(X, y).lower_bound_ == pytest.approx(together.lower_bound_, abs=1e-3)
    assert together.effects_[0].covariance_[0, 1] == 0
    assert not apart.effects_[1].intercept_.any()


@pytest.fixture(scope="module")
def drifting():
    X, y = panel()
    X = X[["task", "x", "time"]]
    return model([Drift("time")]).fit(X, y), X, y


def test_forecast_intervals_widen(drifting):
    fit, X, _ = drifting
    ahead = pd.DataFrame({"task": 0, "x": 0.0, "time": X["time"].max() + np.arange(6.0)})
    assert (np.diff(fit.predict(ahead, return_std=True)[1]) > 0).all()


@pytest.mark.parametrize("form", ["timestamps", "zoned", "dates", "text", "durations", "polars"])
def test_any_kind_of_time_gives_the_fit_on_numbers(drifting, form):
    fit, X, y = drifting
    elapsed = pd.to_timedelta(X["time"], "D")
    stamps = pd.Timestamp("2024-02-20") + elapsed
    forms = {"zoned": stamps.dt.tz_localize("Asia/Tokyo"), "dates": stamps.dt.date}
    forms |= {"text": stamps.dt.strftime("%Y-%m-%d"), "durations": elapsed}
    frame = X.assign(time=forms.get(form, stamps))
    if form == "polars":
        frame = pl.DataFrame(X.assign(time=stamps.dt.date).to_dict("list"))
    other = model([Drift("time")]).fit(frame, y)
    assert_allclose(other.predict(frame), fit.predict(X), atol=1e-4)
    with pytest.raises(ValueError, match="in fit, but now holds numbers"):
        other.predict(X)


def test_weeks_written_as_integers_get_a_warning(drifting):
    _, X, y = drifting
    with pytest.warns(DataWarning, match="look like weeks written as 2023"):
        model([Drift("time")]).fit(
            X.assign(time=202341 + X["time"] // 12 * 100 + X["time"] % 12), y
        )


def curve(function, n_rows=600):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"task": np.arange(n_rows) % 20, "x": rng.uniform(0, 6, n_rows)})
    return X, function(X["x"]) + rng.normal(size=20)[X["task"]] + 0.3 * rng.normal(size=n_rows)


def test_a_curve_bends_as_far_as_the_data_do_and_goes_on_straight():
    bent, straight = (model([Smooth("x")]).fit(*curve(each)) for each in (np.sin, np.negative))
    assert straight.effects_[0].effective_df_ < 3.5 < 6 < bent.effects_[0].effective_df_
    inside, beyond = (
        pd.DataFrame({"task": 99, "x": np.linspace(*ends, 9)}) for ends in ((0.2, 5.8), (7, 15))
    )
    assert np.ptp(bent.predict(inside) - np.sin(inside["x"])) < 0.15
    assert_allclose(np.diff(bent.predict(beyond), 2), 0, atol=1e-9)


def test_a_curve_does_not_jump_at_a_value_that_many_rows_have():
    rng = np.random.default_rng(0)
    x = np.where(rng.random(1200) < 0.6, 3.0, rng.uniform(0, 6, 1200))
    X, y = pd.DataFrame({"task": np.arange(1200) % 10, "x": x}), rng.normal(np.sin(2 * x), 0.3)
    near = pd.DataFrame({"task": 0, "x": np.linspace(2.8, 3.2, 401)})
    slope = np.diff(model([Smooth("x")]).fit(X, y).predict(near)) / 0.001
    assert_allclose(slope, 2 * np.cos(2 * near["x"][1:]), atol=0.6)


def test_rows_that_crowd_at_the_end_do_not_decide_the_line_beyond_it():
    X, y = curve(np.sin)
    X.loc[::2, "x"] = 6 - X["x"][::2] / 1000
    fit = model([Smooth("x")]).fit(X, y)
    mean, std = fit.predict(pd.DataFrame({"task": 0, "x": [6.0, 7.0]}), return_std=True)
    assert abs(mean[1] - mean[0]) < 1.5
    assert std[1] < 1.5 * std[0]


def test_a_periodic_curve_repeats_also_on_dates():
    X, y = curve(lambda x: np.sin(np.pi * x))
    X = X.assign(x=pd.Timestamp("2024-01-01") + pd.to_timedelta(X["x"], "D"))
    fit = model([Smooth("x", period=dt.timedelta(2))]).fit(X, y)
    now, later = (
        fit.explain(X.assign(x=X["x"] + dt.timedelta(days)))["Smooth(x)"] for days in (0, 4)
    )
    line = (later - now).groupby(X["task"]).agg(np.ptp)  # It is all that does not repeat.
    assert_allclose(line, 0, atol=1e-6)
    assert now.std() == pytest.approx(0.5**0.5, rel=0.1)


def test_a_gap_gets_the_average_of_the_curve():
    X, y = curve(np.sin)
    X.loc[::10, "x"] = np.nan
    assert not model([Smooth("x")]).fit(X, y).explain(X)["Smooth(x)"][::10].any()


def test_boosting_is_left_out_where_the_truth_is_linear():
    X, y = curve(np.negative)
    fit = model([Boosted()]).fit(X, y)
    assert fit.effects_[0].estimator_ is None
    assert_allclose(fit.predict(X), model(None).fit(X, y).predict(X), atol=1e-3)


def test_boosting_repeats_whatever_the_order_and_adapt_leaves_it():
    X, y = curve(lambda x: x // 2 % 2)
    fit = model([Boosted()]).fit(X, y)
    assert isinstance(fit.effects_[0].estimator_, BoostedTrees)
    assert_allclose(model([Boosted()]).fit(X[::-1], y[::-1]).predict(X), fit.predict(X), atol=1e-4)
    adapted = fit.adapt(X[:40], y[:40] + X["x"][:40] ** 2)
    after, before = (each.effects_[0].estimator_.predict(X[["x"]]) for each in (adapted, fit))
    assert_array_equal(after, before)


def test_baselines_do_not_get_the_boosted_part():
    X, y = curve(lambda x: x // 2 % 2, n_rows=300)
    boosted, plain = (
        compare_baselines(model(effects), X, y, cv=2, random_state=0).scores
        for effects in ([Boosted(KNeighborsRegressor())], None)
    )
    assert boosted["pooled"] == pytest.approx(plain["pooled"])
    assert max(boosted.values()) > max(plain.values())


def test_a_regressor_that_memorises_cannot_shrink_the_noise():
    X, y = curve(lambda x: 3 * np.sin(3 * x), n_rows=1200)
    fit = model([Boosted(KNeighborsRegressor(1))]).fit(X[:600], y[:600])
    lower, upper = fit.predict_interval(X[600:]).T
    assert fit.effects_[0].n_rounds_ > 0
    assert 0.86 < np.mean((lower < y[600:]) & (y[600:] < upper)) < 0.95


@pytest.mark.parametrize(
    ("settings", "change", "message"),
    [
        ({"effects": ["class"]}, {}, r"Group\(class\) holds 'class', which is not a column"),
        ({"effects": ["task"]}, {}, "groups by the task_column"),
        ({"effects": ["school", Group("school")]}, {}, "twice"),
        ({"effects": [Group]}, {}, "not an effect"),
        ({"effects": ["school"]}, {"school": 1}, "has one level"),
        ({"effects": ["school"]}, {"school": [None] + 95 * ["a"]}, "'school'.*missing labels"),
        ({"effects": [Group("school", intercept=False)]}, {}, "no slopes"),
        ({"effects": ["school"], "shared_features": ["school"]}, {}, "has no weight"),
        (
            {"effects": ["school"], "inference": "point"},
            {},
            "Point estimation cannot serve effects",
        ),
        ({"effects": [Drift("time")]}, {"time": 3}, "needs two times or more"),
        ({"effects": [Drift("time")]}, {"time": [np.nan] + 95 * [1.0]}, "missing times in 1 rows"),
        ({"effects": [Drift("time")]}, {"time": "01/02/2024"}, "'01/02/2024'.*to_datetime"),
        ({"effects": [Drift("time")]}, {"time": np.inf}, "infinity"),
        ({"effects": [Smooth("z")]}, {"z": np.arange(96) % 2}, "three distinct values"),
        ({"effects": [Smooth("z", period=0)]}, {}, "period=0 is not valid"),
        ({"effects": [Boosted(LogisticRegression())]}, {}, "a scikit-learn regressor"),
        ({"effects": [Boosted(), Boosted(KNeighborsRegressor())]}, {}, "only one"),
    ],
)
def test_refusals(settings, change, message):
    X, y = panel()
    with pytest.raises(ValueError, match=message):
        LatentMTL(task_column="task", **settings).fit(X.assign(**change), y)


def test_what_cannot_serve_effects_says_so(schools, monkeypatch):
    fit, X, y = schools
    with pytest.raises(ValueError, match="check_prior estimates each task's weights on its own"):
        check_prior(fit, X, y)
    with pytest.raises(ValueError, match="effects need narrow data"):
        model(["school"]).fit(X.join(pd.DataFrame(np.eye(96, 200)).add_prefix("w")), y)
    monkeypatch.setattr("latentmtl._data.effects.MOST_LEVELS", 3)
    with pytest.raises(ValueError, match="has 4 levels; the limit is 3"):
        model(["school"]).fit(X, y)


def test_dask_refuses_boosting_by_name_and_serves_any_model_in_predict(schools):
    dd = pytest.importorskip("dask.dataframe")
    fit, X, y = schools
    frame = dd.from_pandas(X.assign(y=y), npartitions=2)
    with pytest.raises(ValueError, match=r"Boosted.* cannot be fitted on a Dask"):
        model([Boosted()]).fit(frame.drop(columns="y"), frame["y"])
    assert_allclose(fit.predict(frame).compute(scheduler="sync"), fit.predict(X))
