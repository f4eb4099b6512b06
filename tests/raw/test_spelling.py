"""Ids, labels and levels with stray spaces, mixed case, or a word for a missing value."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from latentmtl import LatentMTL, UnseenTaskWarning
from latentmtl.model_selection import TaskKFold
from tests.raw.shops import model, shops, to_dask

X, Y = shops(240)
NAMES = np.array(["Café", "Elm Road", *(f"Shop {each:02}" for each in range(22))], object)
X = X[["shop", "colour"]].assign(shop=NAMES[X["shop"]])
ANSWER = pd.Series(np.where(np.median(Y) < Y, "Y", "N"))
FITTED = model().fit(X, Y)
IS_FIFTH = X.index % 5 == 0


def fitted_on(form, frame, y=Y, **settings):
    return model(**settings).fit(*(to_dask(frame, y) if form is to_dask else (form(frame), y)))


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas, to_dask])
@pytest.mark.parametrize("name", ["shop", "colour"])
def test_stray_spaces_do_not_matter(form, name):
    typed = X.assign(**{name: X[name].mask(IS_FIFTH, X[name] + " ")})
    found = fitted_on(form, typed)
    assert_array_equal(found.tasks_, FITTED.tasks_)
    assert_array_equal(found.coef_names_, FITTED.coef_names_)
    assert_allclose(found.predict(X), FITTED.predict(typed), atol=1e-6)
    assert_allclose(FITTED.predict(typed[:1]), FITTED.predict(X[:1]))
    assert_allclose(FITTED.adapt(typed, Y).coef_, FITTED.adapt(X, Y).coef_)


@pytest.mark.parametrize(
    "twin",
    ["\xa0Café", "Cafe\u0301", "Café\0", "\ufeffCafé", "\x1b[1mCafé\x1b[0m", "Elm\xa0 Road"],
)
def test_neither_does_what_cannot_be_seen(twin):
    original = "Café" if "Caf" in twin else "Elm Road"
    shop = np.where((X["shop"] == original) & (X.index < 100), np.array(twin, object), X["shop"])
    assert_allclose(model().fit(X.assign(shop=shop), Y).coef_, FITTED.coef_, atol=1e-9)


def test_ids_and_labels_that_are_padded_throughout_stay_as_the_user_has_them():
    padded, y = X.assign(shop=X["shop"].str.ljust(10)), " " + ANSWER
    found = model(likelihood="logistic").fit(padded, y)
    assert set(found.tasks_) == set(padded["shop"])
    assert np.mean(found.predict(X) == y) == found.score(X, ANSWER) > 0.6


def test_a_new_task_in_two_spellings_is_one_and_a_splitter_keeps_it_whole():
    new = X[:4].assign(shop=["Inn", "Inn ", " Inn", "Inn"])
    assert FITTED.adapt(new, Y[:4]).tasks_[24:].tolist() == ["Inn"]
    typed = X.assign(shop=X["shop"].mask(IS_FIFTH, X["shop"] + " "))
    for train, test in TaskKFold(3, task_column="shop").split(typed):
        assert not set(X["shop"][train]) & set(X["shop"][test])


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas, to_dask])
@pytest.mark.parametrize(
    ("name", "cell"), [("shop", "CAFÉ"), ("shop", "-"), ("shop", "n/a"), ("colour", "Red")]
)
def test_another_case_or_a_missing_id_is_refused_unless_declared(form, name, cell):
    typed = X.assign(**{name: X[name].mask(X.index > 230, cell)})
    with pytest.raises(ValueError, match=f"'{cell}'.*categorical"):
        fitted_on(form, typed)
    declared = fitted_on(form, typed.astype({name: "category"}))
    assert len(declared.tasks_) + len(declared.coef_names_) == 24 + 3 + 1
    assert_allclose(declared.predict(typed), declared.predict(typed.astype({name: "category"})))


@pytest.mark.parametrize(("name", "cell"), [("shop", "CAFÉ"), ("shop", "-"), ("colour", "Red")])
@pytest.mark.parametrize("n_rows", [1, 240])
def test_and_so_it_is_after_the_fit(name, cell, n_rows):
    new = X[:n_rows].assign(**{name: cell})
    with pytest.raises(ValueError, match=f"'{cell}'"):
        FITTED.predict(new)
    with pytest.raises(ValueError, match=f"'{cell}'"):
        FITTED.adapt(new, Y[:n_rows])
    with pytest.warns(UnseenTaskWarning):
        FITTED.predict(new.astype({name: "category"}))


def test_a_country_code_is_not_a_missing_id():
    codes = np.array(["NA", "ZA", "BW", "Nan"])[X.index % 4]
    assert model().fit(X.assign(shop=codes), Y).tasks_.tolist() == ["BW", "NA", "Nan", "ZA"]


def test_words_for_a_gap_among_levels_are_the_missing_level():
    gaps = X.assign(colour=X["colour"].mask(IS_FIFTH))
    words = gaps.assign(colour=gaps["colour"].fillna(pd.Series(np.resize(["-", "n/a", "?"], 240))))
    found, expected = model().fit(words, Y), model().fit(gaps, Y)
    assert_array_equal(found.coef_names_, expected.coef_names_)
    assert_allclose(found.predict(gaps), expected.predict(words))


@pytest.mark.parametrize("form", [pd.DataFrame, to_dask])
def test_labels_with_stray_spaces_are_two_classes(form):
    typed, settings = ANSWER.mask(IS_FIFTH, ANSWER + " "), {"likelihood": "logistic", "tol": 0.1}
    found = fitted_on(form, X[["shop"]], typed, **settings)
    assert found.classes_.tolist() == ["N", "Y"]
    assert_allclose(found.intercept_, fitted_on(form, X[["shop"]], ANSWER, **settings).intercept_)


@pytest.mark.parametrize("cell", ["y", "-", "n/a", "NA", " "])
def test_a_stray_label_is_refused_unless_declared(cell):
    typed = ANSWER.mask(IS_FIFTH, cell)
    with pytest.raises(ValueError, match=f"'{cell}'.*categorical"):
        model(likelihood="logistic").fit(X, typed)
    declared = model(likelihood="logistic", tol=1).fit(X[["shop"]], typed.astype("category"))
    assert cell in declared.classes_


@pytest.mark.parametrize("labels", [["+", "-"], ["-", "x"], ["missing", "present"]])
def test_two_labels_are_two_classes_whatever_they_are(labels):
    y = np.array(labels)[1 * (ANSWER == "Y")]
    assert model(likelihood="logistic").fit(X, y).classes_.tolist() == labels


def test_ordered_ratings_with_stray_spaces_keep_their_order():
    order = ["poor", "poor ", "fair", "good"]
    y = pd.Series(pd.Categorical.from_codes(np.digitize(Y, [0, 1, 3]), order, ordered=True))
    assert model(likelihood="ordinal").fit(X, y).classes_.tolist() == ["poor", "fair", "good"]


def test_a_model_of_the_last_release_tells_its_own_spellings_apart():
    saved = pickle.loads((Path(__file__).parent / "spellings_format2.pkl").read_bytes())
    frame = pd.DataFrame(saved["X"])
    assert {"a", "a ", "A", "-"} <= set(saved["model"].tasks_)
    assert_allclose(saved["model"].predict(frame), saved["predicted"])
    assert_allclose(saved["model"].predict(frame[1:2]), saved["predicted"][1:2])
    assert len(saved["model"].adapt(frame, saved["predicted"]).tasks_) == 6


def test_a_formula_ignores_stray_spaces_too():
    rng = np.random.default_rng(0)
    clean = pd.DataFrame({"g": rng.choice(list("abcdef"), 90), "f": rng.choice(list("pqr"), 90)})
    typed = clean.mask(rng.random((90, 2)) < 0.3, clean + " ")
    y = rng.normal(size=90) + (clean["f"] == "q") + (clean["g"] < "c")
    found, expected = (
        LatentMTL.from_formula("y ~ f + (1 | g)").fit(each.assign(y=y)) for each in (typed, clean)
    )
    assert_allclose(found.predict(typed), expected.predict(clean))
    assert_allclose(expected.predict(typed), expected.predict(clean))
