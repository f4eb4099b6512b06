"""``score``, ``adapt`` and ``log_evidence`` give on partitions what they give in memory."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from latentmtl._selection import trial_rows
from latentmtl.likelihoods import BinomialLikelihood, GaussianLikelihood
from tests.distributed.frames import FEATURES, assert_same_fit, cut, fit_both, make_frame, model

TARGETS = {
    "gaussian": ("gaussian", "gaussian", []),
    "precision": ("gaussian", GaussianLikelihood(precision_column="n"), ["n"]),
    "logistic": ("logistic", "logistic", []),
    "poisson": ("poisson", "poisson", []),
    "negative_binomial": ("poisson", "negative_binomial", []),
    "gamma": ("poisson", "gamma", []),
    "binomial": ("logistic", BinomialLikelihood("n"), ["n"]),
}


@pytest.mark.parametrize("name", TARGETS)
def test_score(name):
    kind, likelihood, extra = TARGETS[name]
    frame, columns = make_frame(kind).assign(n=lambda f: 1 + f.index % 3), FEATURES + extra
    frame["y"] += name == "gamma"
    fitted = model(likelihood=likelihood, tol=1.0).fit(frame[columns], frame["y"])
    # Sorted, the partitions have different means. The first is constant, and one has no weight.
    frame = frame.sort_values("y").reset_index(drop=True)
    frame.loc[100:119, "w"] = 0
    lazy = cut(frame, 1, 1, 100, 120, 500)
    for weight in (None, "w"):
        found, expected = (
            fitted.score(each[columns], each["y"], weight and each[weight])
            for each in (lazy, frame)
        )
        assert found == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize(
    ("size", "prior", "likelihood"),
    [(1, "normal", "gaussian"), (1, "markov", "gaussian"), (2, "multinomial", "logistic")],
)
def test_adapt_and_log_evidence(size, prior, likelihood):
    frame, columns = make_frame(likelihood), [*FEATURES, "size"]
    frame["a"] += 3 * (frame["task"] % 5)  # which is then centred within tasks
    first, later = frame[:400].query("task % 6 != 0"), frame[400:].query("task != 7")
    fitted = model(size, prior=prior, likelihood=likelihood, task_features=["size"], n_init=1)
    fitted.set_params(tol=1e-2).fit(first[columns], first["y"])
    assert fitted._model.population.centring is not None or likelihood != "gaussian"
    both = cut(later, 3, 3, 150), later
    assert_same_fit(*(fitted.adapt(each[columns], each["y"], each["w"]) for each in both))
    assert_allclose(*(fitted.log_evidence(each[columns], each["y"]) for each in both), rtol=1e-9)


def test_adapt_sets_aside_the_same_gross_errors():
    frame = make_frame().assign(y=lambda f: 100 + f["y"])
    fitted = model().fit(frame[FEATURES][:500], frame["y"][:500])
    later = frame[500:].reset_index(drop=True)
    clean = fitted.adapt(later[FEATURES].drop([1, 170]), later["y"].drop([1, 170]))
    later.loc[1, "y"], later.loc[170, "a"] = 10 * later.loc[1, "y"], 9999.0
    found, expected = (fitted.adapt(f[FEATURES], f["y"]) for f in (cut(later, 3, 3, 150), later))
    assert_allclose(found.coef_, clean.coef_, atol=1e-6)
    assert len(found._model.record.set_aside.task) == 2
    assert_allclose(found._model.record.set_aside, expected._model.record.set_aside)


def test_unseen_tasks_follow_the_policy_in_score():
    frame = make_frame()
    fitted = model(unknown_task="error").fit(frame[FEATURES], frame["y"])
    lazy = cut(frame.assign(task=np.where(frame.index < 700, frame["task"], 99)), 300)
    with pytest.raises(ValueError, match="not seen in fit"):
        fitted.score(lazy[FEATURES], lazy["y"])


def test_a_sample_of_the_tasks_is_the_one_in_memory(monkeypatch):
    monkeypatch.setattr(trial_rows, "SAMPLED_TASKS", 10)
    monkeypatch.setattr(trial_rows, "SAMPLED_ROWS", 0)
    frame = make_frame()
    assert_same_fit(*fit_both(model("auto"), frame, cut(frame, 1, 400), weight="w"))
