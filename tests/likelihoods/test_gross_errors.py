"""Slips in y and in X under the default settings, and real far values that must stay."""

import pickle
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

from latentmtl import DataWarning, LatentMTL
from latentmtl._numerics.tails import standing_apart
from latentmtl.effects import Boosted
from latentmtl.likelihoods import GaussianLikelihood

RNG = np.random.default_rng(0)
TASK, DAY = np.repeat(np.arange(30), 10), np.tile(np.arange(10.0), 30)
X = pd.DataFrame({"shop": TASK, "day": DAY})
Y = RNG.normal(RNG.normal(250, 25, 30)[TASK] + RNG.normal(10, 6, 30)[TASK] * DAY, 25)


def fit(X, y, weight=None, **settings):
    settings = {"task_column": "shop", "unknown_task": "prior", "random_state": 0} | settings
    return LatentMTL(**settings).fit(X, y, weight)


def changed(values, rows, new):
    result = np.array(values, float)
    result[rows] = new
    return result


def note(model):
    found = re.search(r"Set aside.*every row", " ".join(str(model.summary()).split()))
    return found and found[0]


def assert_as_without(model, X, y, rows, **settings):
    kept = ~np.isin(np.arange(len(y)), rows)
    clean = fit(X[kept], y[kept], **settings)
    assert_allclose(model.predict_interval(X[kept]), clean.predict_interval(X[kept]), rtol=2e-3)
    assert f"errors, {len(rows)} row" in note(model)


@pytest.mark.parametrize(
    ("rows", "values"),
    [([9], 10 * Y[9]), ([3], 1e12), ([4, 5], [3000, 4000]), (range(0, 300, 21), -9999)],
    ids=["decimal point", "absurd", "two in one task", "a code for gaps"],
)
def test_a_slip_in_y_gives_the_fit_without_its_row(rows, values):
    assert_as_without(fit(X, changed(Y, rows, values)), X, Y, rows)


@pytest.mark.parametrize("factor", [100, 1000])
def test_many_targets_in_other_units_give_the_fit_without_them(factor):
    rows = np.r_[0:300:21, 1]
    assert_as_without(fit(X, changed(Y, rows, factor * Y[rows])), X, Y, rows)


def test_targets_in_other_units_need_not_stand_apart():
    y, rows = Y - Y.mean(), np.arange(0, 300, 13)
    found = fit(X, changed(y, rows, 100 * y[rows])).predict(X)
    assert np.std(found - fit(X, y).predict(X)) < 0.3 * 25  # The noise has a deviation of 25.


def test_a_second_mode_that_no_units_explain_stays():
    rows = np.arange(0, 300, 21)
    y = changed(Y, rows, np.random.default_rng(0).lognormal(np.log(30_000), 0.8, len(rows)))
    with warnings.catch_warnings(action="ignore"):
        assert fit(X, y).predict(X).sum() == pytest.approx(y.sum(), rel=0.03)


def test_a_slip_in_a_feature_is_set_aside_and_named():
    model = fit(X.assign(day=changed(DAY, 25, 999)), Y)
    assert_as_without(model, X, Y, [25])
    assert "day=999 in task 2 (position 25)" in note(pickle.loads(pickle.dumps(model)))


def test_far_values_that_a_flag_accounts_for_stay():
    rows = [25, 131]
    flagged = X.assign(day=changed(DAY, rows, 999), closed=changed(0 * DAY, rows, 1))
    model = fit(flagged, Y)
    assert not note(model)
    assert_allclose(model.predict(flagged)[rows], Y[rows], atol=100)


def test_a_row_is_no_error_for_lying_where_a_line_levels_off():
    rng, rows = np.random.default_rng(0), [25, 131]
    flag = changed(0 * DAY, rows, 1)
    x = flag + 0.01 * rng.normal(size=300)
    model = fit(X.assign(flag=flag, x=x), Y + 30_000 * np.clip(x, -0.04, 0.04))
    assert not note(model)


def test_a_slip_is_no_part_of_the_training_range():
    model = fit(X.assign(day=changed(DAY, 25, 999)), Y)
    with pytest.warns(DataWarning, match="'day' reaches 999, but in training it ran from 0 to 9"):
        model.predict(X[:1].assign(day=999))


def test_a_slip_that_lies_within_the_range_of_y():
    y = Y * 3.0 ** (TASK % 5)
    model = fit(X, changed(y, 2, 10 * y[2]))
    assert_as_without(model, X, y, [2])
    assert f"y={10 * y[2]:.6g} in task 0 (position 2)" in note(model)


def test_a_task_whose_only_row_is_a_slip_does_not_move_new_tasks():
    more, new = pd.concat([X, X[:1].assign(shop=99)]), X[:10].assign(shop=-1)
    model = fit(more, np.r_[Y, 29850])
    assert_allclose(model.predict_interval(new), fit(X, Y).predict_interval(new), rtol=0.01)


@pytest.mark.parametrize(
    "effects", [["week"], [Boosted(LinearRegression())]], ids=["group", "boosted"]
)
def test_with_effects(effects):
    rows, settings = X.assign(week=np.arange(300) % 7), {"effects": effects, "n_components": 0}
    assert_as_without(fit(rows, changed(Y, 9, 1e5), **settings), rows, Y, [9], **settings)


def test_boosted_trees_do_not_learn_an_error():
    """Their folds differ with every row, so they match those of clean rows only roughly."""
    curved, settings = Y + 80 * np.cos(DAY), {"effects": [Boosted()], "n_components": 0}
    spoilt = fit(X, changed(curved, 9, 1e5), **settings)
    clean = fit(X.drop(index=9), np.delete(curved, 9), **settings)
    assert "errors, 1 row" in note(spoilt) and spoilt.effects_[0].n_rounds_ > 0
    assert np.abs(spoilt.predict(X) - clean.predict(X)).max() < 25  # the noise's deviation


def test_one_cell_of_a_two_dimensional_y():
    y = Y.reshape(30, 10).T
    spoilt, clean = (changed(y, (3, 7), value) for value in (1e5, np.nan))
    found, wanted = (
        LatentMTL(random_state=0).fit(DAY[:10, None], each) for each in (spoilt, clean)
    )
    assert_allclose(found.predict(DAY[:10, None]), wanted.predict(DAY[:10, None]), rtol=1e-3)


def test_other_units_on_dask():
    rows = np.arange(0, 300, 21)
    frame = X.assign(y=changed(Y, rows, 100 * Y[rows]))
    frame = pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=2)
    assert_as_without(fit(frame[["shop", "day"]], frame["y"]), X, Y, rows)


def test_on_dask():
    frame = X.assign(y=changed(Y, 209, 1e4), day=changed(DAY, 25, 999))
    frame = pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=3)
    assert_as_without(fit(frame[["shop", "day"]], frame["y"]), X, Y, [25, 209])


@pytest.mark.parametrize("method", ["adapt", "partial_fit"])
def test_slips_among_later_rows(method):
    early, kept = DAY < 5, ~np.isin(np.arange(300), [9, 25])
    spoilt, y = X.assign(day=changed(DAY, 25, 999)), changed(Y, 9, 10 * Y[9])
    found, wanted = (
        getattr(fit(X[early], Y[early]), method)(spoilt[late], y[late])
        for late in (~early, ~early & kept)
    )
    assert_allclose(found.predict_interval(X), wanted.predict_interval(X), rtol=1e-3)
    assert re.search(r"2 rows: y=23\d+\.?\d* in task 0; day=999 in task 2", note(found))


def test_a_task_that_has_changed_is_followed():
    model = fit(X, Y)
    assert not note(model.adapt(X[:10], 100 * Y[:10]))
    assert not note(model.adapt(X[::10], changed(Y[::10], 0, 1e5)))
    assert not note(model.adapt(X, Y + 5000 * (DAY == 9)))  # Too many for slips.
    flag = np.arange(300) == 9
    assert not note(fit(X.assign(sale=0.0), Y).adapt(X.assign(sale=1.0 * flag), Y + 5000 * flag))


def test_a_stream_of_skewed_targets_keeps_its_total():
    rng, model = np.random.default_rng(0), LatentMTL(0, task_column="shop")
    y = rng.lognormal(0, 1.5, (4, 300))
    for batch in y:
        model.partial_fit(X, batch)
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.03)


def test_far_rows_that_are_real_stay():
    flag = np.arange(300) % 100 == 7
    giant, far_day = 1 + 99 * (TASK == 3), changed(DAY, 25, 200)
    assert not note(fit(X, Y * giant))
    assert not note(fit(X.assign(sale=1.0 * flag), Y + 5000 * flag))
    assert not note(fit(X.assign(day=far_day), Y + 10 * (far_day - DAY) * (TASK == 2)))


def test_the_only_sale_of_a_task_stays():
    y = changed(Y * 2.0 ** (TASK % 5) * (TASK != 3), 39, 500)
    assert not note(fit(X, y))


@pytest.mark.parametrize(
    "settings",
    [{"likelihood": GaussianLikelihood("shared")}, {"regularization": 0, "n_components": 0}],
    ids=["shared", "lme4"],
)
def test_other_settings_keep_every_row_and_say_so(settings):
    with pytest.warns(DataWarning, match="keeps 1 target far apart.*y=100000 in task 0"):
        assert not note(fit(X, changed(Y, 9, 1e5), **settings))


def test_far_targets_that_are_too_many_for_slips_stay_with_a_warning():
    rows = np.arange(0, 300, 21)
    with pytest.warns(DataWarning, match="keeps 15 targets far apart"):
        assert not note(fit(X, changed(Y, rows, 20 * Y[rows])))


def test_a_pareto_sample_stands_apart_as_seldom_as_it_should():
    samples = np.random.default_rng(0).pareto(1.5, (2000, 300)) + 1
    found = [len(standing_apart(each, 300, 3, 0.05)) > 0 for each in samples]
    assert np.mean(found) == pytest.approx(0.05, abs=0.015)
