"""Choices as users hold them: any order, any size, any prior, and what is refused."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import cross_val_score

from latentmtl import DataWarning, LatentMTL
from latentmtl.likelihoods import ChoiceLikelihood
from latentmtl.model_selection import (
    WithinTaskKFold,
    check_prior,
    compare_baselines,
    evidence_scorer,
    make_transfer_scorer,
)
from tests.choice.surveys import NAMES, chooser, survey

X, Y, TASTES = survey()


@pytest.fixture(scope="module")
def model():
    return chooser().fit(X, Y)


def by_situation(values, rows=X):
    return pd.Series(values).groupby([rows["person"].to_numpy(), rows["visit"].to_numpy()]).sum()


def test_each_situation_has_probabilities_of_one_and_one_prediction(model):
    chances, marks = model.predict_proba(X)[:, 1], model.predict(X)
    assert_allclose(by_situation(chances), 1)
    assert_array_equal(marks.reshape(-1, 3), np.eye(3)[chances.reshape(-1, 3).argmax(1)])
    assert model.score(X, Y) == pytest.approx(marks[Y == 1].mean())
    assert not model.intercept_.any()
    assert "320 situations (8 per task)" in str(model.summary())
    assert_allclose(model.predict_proba(X[3:6])[:, 1], chances[3:6])


def test_fits_repeat_exactly_also_on_threads_and_after_saving(model):
    assert_array_equal(chooser(n_jobs=2).fit(X, Y).coef_, model.coef_)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), model.predict_proba(X))


def test_order_names_and_units_do_not_matter(model):
    order = np.random.default_rng(0).permutation(len(Y))
    other = X.assign(
        person=[f"p{99 - k}" for k in X["person"]],
        visit=[f"{k}/{t}" for k, t in zip(X["person"], X["visit"], strict=True)],
        price=1e6 * X["price"],
        size=X["size"] + 2000,
    ).iloc[order]
    other = pl.DataFrame({name: other[name].tolist() for name in other})
    found = chooser().fit(other, Y[order] == 1).predict_proba(other)
    assert_allclose(found, model.predict_proba(X)[order], atol=1e-6)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_arrays(model, container):
    matrix, task = container(X[["visit", *NAMES]].to_numpy()), X["person"]
    fitted = LatentMTL(likelihood=ChoiceLikelihood(0)).fit(matrix, Y, task=task)
    assert_allclose(fitted.predict_proba(matrix, task=task), model.predict_proba(X), atol=1e-6)


def test_a_sample_weight_counts_a_situation():
    counts = X["visit"].to_numpy() % 3
    twice = counts == 2
    repeated = pd.concat([X[counts > 0], X[twice].assign(visit=X["visit"] + 100)])
    expected = chooser().fit(repeated, np.r_[Y[counts > 0], Y[twice]])
    assert_allclose(chooser().fit(X, Y, counts).coef_, expected.coef_, atol=1e-6)


def test_sets_of_any_size_with_an_offset():
    rows, y, tastes = survey(40, 12, n_alternatives=9)
    rng = np.random.default_rng(0)
    is_kept = (y == 1) | (rng.random(len(y)) < rng.random(len(y) // 9).repeat(9))
    rows, y = rows[is_kept].assign(known=-1.0 * rows["price"]), y[is_kept]
    assert set(by_situation(np.ones(len(y)), rows)) == set(range(1, 10))
    fitted = chooser(offset_column="known").fit(rows, y)
    assert_allclose(fitted.mean_coef_, tastes.mean(0) + np.array([1, 0, 0]), atol=0.25)
    assert_allclose(by_situation(fitted.predict_proba(rows)[:, 1], rows), 1)


def test_none_and_a_respondents_features():
    rng = np.random.default_rng(0)
    income = rng.normal(size=100)
    rows, _, _ = survey(100)
    is_none = np.arange(len(rows)) % 3 == 2
    rows.loc[is_none, NAMES] = 0.0
    rows = rows.assign(none=is_none, income=income[rows["person"]])
    utility = rows["price"] * (0.5 * rows["income"] - 1) + 0.7 * is_none + rng.gumbel(size=2400)
    y = np.eye(3)[utility.to_numpy().reshape(-1, 3).argmax(1)].ravel()
    fitted = chooser(task_features=["income"]).fit(rows, y)
    assert_allclose(fitted.mean_coef_, [-1, 0, 0, 0.7], atol=0.2)
    assert_allclose(fitted.task_feature_coef_, [[0.5, 0, 0, 0]], atol=0.2)
    with pytest.raises(ValueError, match="task feature differs between the rows of situation 0"):
        fitted.predict(rows[:3].assign(person=-1, income=[0, 1, 2]))
    with pytest.warns(DataWarning, match="cancel: 'income'.*task_features"):
        chooser().fit(rows, y)


@pytest.mark.parametrize(
    "prior", ["normal", "multinomial", "laplace", "dirichlet_process", "markov"]
)
def test_every_prior_learns_a_new_respondent_from_a_few_choices(prior):
    tastes = np.array([[-2.0, 2.0], [-2.0, -2.0]])[np.arange(24) // 3 % 2]
    rows, y, _ = survey(n_situations=12, tastes=tastes)
    is_old, is_early = rows["person"] < 18, rows["visit"] < 4
    fitted = chooser(2 if prior == "multinomial" else 1, prior=prior, n_init=1)
    fitted.fit(rows[is_old], y[is_old])
    adapted = fitted.adapt(rows[~is_old & is_early], y[~is_old & is_early])
    later = ~is_old & ~is_early
    before, after = (m.predict_proba(rows[later])[y[later] == 1, 1] for m in (fitted, adapted))
    assert np.log(after).mean() > np.log(before).mean() + 0.1
    assert np.log(after).mean() > -0.65


def test_partial_fit_ends_near_the_fit_to_all_rows(model):
    streamed = chooser()
    for batch in np.split(np.arange(len(Y)), 4):
        streamed.partial_fit(X.iloc[batch], Y[batch])
    later, chosen, _ = survey(n_situations=30, tastes=survey()[2], seed=1)
    losses = [-np.log(m.predict_proba(later)[chosen == 1, 1]).mean() for m in (streamed, model)]
    assert losses[0] < 1.03 * losses[1]
    assert np.abs(streamed.predict_proba(X) - model.predict_proba(X)).mean() < 0.02


def test_tastes_that_do_not_differ_and_choices_without_noise():
    rows, y, tastes = survey(tastes=np.tile([-1.0, 0.5, 0.0], (40, 1)))
    assert_allclose(chooser().fit(rows, y).coef_, tastes, atol=0.45)
    cheapest = np.eye(3)[rows["price"].to_numpy().reshape(-1, 3).argmin(1)].ravel()
    fitted = chooser().fit(rows, cheapest)
    assert np.isfinite(fitted.coef_std_).all()
    assert fitted.score(rows, cheapest) > 0.95


def test_splitters_and_scorers_keep_situations_whole(model):
    folds = WithinTaskKFold(4, task_column="person", situation_column="visit", random_state=0)
    for _, test in folds.split(X):
        sizes = by_situation(np.ones(len(test)), X.iloc[test])
        assert (sizes == 3).all()
        assert (sizes.groupby(level=0).size() == 2).all()
    assert cross_val_score(chooser(), X, Y, cv=folds).mean() > 0.6
    assert evidence_scorer(model, X, Y) == pytest.approx(model.log_evidence(X, Y) / 320)
    new = X.assign(person=X["person"] + 100)
    unadapted = np.log(model.predict_proba(new)[Y == 1, 1]).mean()
    assert make_transfer_scorer(0)(model, X, Y) == pytest.approx(unadapted)
    assert make_transfer_scorer(0, "recall")(model, X, Y) == pytest.approx(model.score(new, Y))
    assert make_transfer_scorer()(model, X, Y) > unadapted


def test_baselines_are_multinomial_logits():
    is_test = X["visit"].to_numpy() >= 6
    split = [(np.flatnonzero(~is_test), np.flatnonzero(is_test))]
    scores = compare_baselines(chooser(), X, Y, split, random_state=0).scores
    fitted = chooser().fit(X[~is_test], Y[~is_test])
    own = np.log(fitted.predict_proba(X[is_test])[Y[is_test] == 1, 1]).mean()
    assert scores["model"] == pytest.approx(own)
    everyone = X.assign(person=0, visit=8 * X["person"] + X["visit"])
    pooled = chooser(regularization=0).fit(everyone[~is_test], Y[~is_test])
    expected = np.log(pooled.predict_proba(everyone[is_test])[Y[is_test] == 1, 1]).mean()
    assert scores["pooled"] == pytest.approx(expected, abs=0.02)
    assert -np.log(3) < scores["separate"] < scores["model"]


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, {"y": np.r_[0, 0, 0, Y[3:]]}, "no alternative.*situation 0 of task 0.*add a row"),
        ({}, {"y": np.r_[Y[:-3], 1, 1, 0]}, "2 alternatives.*situation 7 of task 39"),
        ({}, {"y": np.where(Y, "chosen", "left")}, r"\['chosen', 'left'\].*1 for the one chosen"),
        ({}, {"sample_weight": 1.0 + Y}, "sample_weight differs between the rows of situation 0"),
        ({}, {"X": X.assign(visit=np.nan)}, "situation_column 'visit' has missing ids"),
        ({"task_column": None}, {"y": np.c_[Y, Y]}, "two dimensions.*long form"),
        ({"inference": "point"}, {}, "Point estimation cannot serve choices"),
        ({"shared_features": NAMES}, {}, "no intercept.*shared_features"),
        ({"effects": ["shop"]}, {"X": X.assign(shop=X["person"] // 8)}, "would cancel"),
    ],
)
def test_refusals(settings, arguments, message):
    with pytest.raises(ValueError, match=message):
        chooser(**settings).fit(**{"X": X, "y": Y} | arguments)


def test_refusals_after_the_fit(model):
    for method in (model.adapt, model.score):
        with pytest.raises(ValueError, match="no alternative"):
            method(X[:6], np.zeros(6))
    with pytest.raises(ValueError, match=r"check_prior.*one for each alternative"):
        check_prior(model, X, Y)


def test_dask_is_refused(model):
    frame = pytest.importorskip("dask.dataframe").from_pandas(X.assign(y=Y), npartitions=2)
    with pytest.raises(ValueError, match="rows together"):
        chooser().fit(frame.drop(columns="y"), frame["y"])
    with pytest.raises(ValueError, match="rows together"):
        model.predict_proba(frame)
