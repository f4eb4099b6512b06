"""Effects on Dask give the fit in memory. test_cluster.py repeats that on worker processes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from latentmtl._distributed import effects as sampling
from latentmtl._selection import held_effects, trial_rows
from latentmtl.effects import Drift, Group, Smooth
from tests.distributed.frames import assert_same_effects, cut, fit_both, model, with_effects

COLUMNS = ["task", "a", "b", "clerk", "day"]


@pytest.mark.parametrize(
    ("likelihood", "effect", "own"),
    [
        ("gaussian", Group("clerk", slopes=["a"]), ["clerk"]),
        ("gaussian", Group(["clerk", "task"]), ["clerk"]),
        ("gaussian", Smooth("a", per_task=True), []),
        ("gaussian", Drift("day"), ["day"]),
        ("poisson", Group("clerk"), ["clerk"]),
    ],
    ids=str,
)
def test_the_fit_is_that_in_memory(likelihood, effect, own):
    frame = with_effects(likelihood).sort_values("task")  # No partition has every task.
    estimator = model(likelihood=likelihood, effects=[effect], offset_column="offset", tol=1e-4)
    columns = ["task", "a", "b", "offset", *own]
    found, expected = fit_both(estimator, frame, cut(frame, 250, 250, 500), columns, weight="w")
    assert_same_effects(found, expected, frame[frame["w"] > 0])


def test_quantiles_stand_in_for_a_column_of_many_values(monkeypatch):
    monkeypatch.setattr(sampling, "_QUANTILES", 600)
    frame = with_effects(n_rows=3000)
    found, expected = fit_both(model(effects=[Smooth("a")]), frame, cut(frame, 1500), COLUMNS[:3])
    assert found.effects_[0]._range == expected.effects_[0]._range
    assert_allclose(found.predict(frame), expected.predict(frame), atol=1e-3 * frame["y"].std())


@pytest.mark.parametrize("sampled_tasks", [12, 10_000])
def test_effects_are_held_for_the_choices_as_in_memory(monkeypatch, sampled_tasks):
    monkeypatch.setattr(held_effects, "_FEWEST_ROWS", 100)
    monkeypatch.setattr(trial_rows, "SAMPLED_TASKS", sampled_tasks)
    monkeypatch.setattr(trial_rows, "SAMPLED_ROWS", 0)
    frame = with_effects()
    found, expected = fit_both(
        model("auto", effects=["clerk"]), frame, cut(frame, 300), COLUMNS[:4]
    )
    assert_same_effects(found, expected, frame)


def test_adapt_and_log_evidence_take_new_tasks_levels_and_times():
    frame = with_effects()
    is_old = (frame["task"] < 20) & (frame["clerk"] != "c") & (frame["day"] < "2024-01-20")
    fitted = model(effects=[Group("clerk"), Drift("day")]).fit(
        frame[is_old][COLUMNS], frame[is_old]["y"]
    )
    rest = frame[~is_old]
    lazy = cut(rest, 100, 200)
    found, expected = (fitted.adapt(each[COLUMNS], each["y"]) for each in (lazy, rest))
    assert_same_effects(found, expected, frame)
    found, expected = (fitted.log_evidence(each[COLUMNS], each["y"]) for each in (lazy, rest))
    assert found == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("effects", [[], ["clerk"]], ids=str)
def test_three_classes(effects):
    frame = with_effects(n_rows=360)
    frame["y"] = np.array(["bus", "car", "walk"])[pd.qcut(frame["y"], 3, labels=False)]
    estimator = model(likelihood="logistic", effects=effects, tol=1e-2)
    found, expected = fit_both(estimator, frame, cut(frame, 200), COLUMNS[: 3 + len(effects)])
    assert_allclose(found.predict_proba(frame), expected.predict_proba(frame), atol=1e-3)
    assert_allclose(found.coef_std_, expected.coef_std_, atol=1e-3)
