"""What becomes of each kind of column, from pandas, polars and Dask."""

import datetime as dt
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_selection import SelectFromModel
from sklearn.impute import SimpleImputer

from latentmtl import BottleneckMTL, DataWarning, UnseenTaskWarning
from latentmtl._data import encoding
from tests.raw.shops import model, said, shops, to_dask, with_levels

X, Y = shops()
FITTED = model().fit(X, Y)
DAY = pd.Timedelta(days=1)


def by_hand(frame):
    columns = {f"colour={each}": frame["colour"] == each for each in ("blue", "green", "red")}
    columns["price"] = frame["price"].fillna(X["price"].mean())
    columns["price=(missing)"] = frame["price"].isna()
    columns["member=yes"] = frame["member"] == "yes"
    columns["day"], columns["wait"] = (frame["day"] - pd.Timestamp(0)) / DAY, frame["wait"] / DAY
    return pd.DataFrame(columns).astype(float)


def test_weights_apply_to_the_documented_features():
    features, shop = by_hand(X), X["shop"]
    assert FITTED.coef_names_.tolist() == list(features)
    expected = FITTED.intercept_[shop] + (features * FITTED.coef_[shop]).sum(axis=1)
    assert_allclose(FITTED.predict(X), expected, atol=1e-9)
    assert_allclose(FITTED.mean_coef_[[0, 1, 2, 3, 5]], [-1, 0.2, 0.8, -1, 1], atol=0.12)
    assert FITTED.mean_coef_[6] == pytest.approx(0.01, abs=0.001)


def test_the_summary_says_what_was_done():
    for words in (
        "colour 3 levels: a weight for each",
        f"price numbers; {X['price'].isna().sum()} gaps: the mean, and an indicator",
        "member 2 levels: a weight for 'yes' against 'no'",
        "day dates as days since 1970",
        "wait durations as days",
    ):
        assert words in said(FITTED)
    indicator = next(line for line in str(FITTED.summary()).splitlines() if "=(missing)" in line)
    assert indicator.endswith("shared")


FORMS = {
    "polars": pl.from_pandas,
    "polars categories": lambda X: pl.from_pandas(X).cast(
        {"colour": pl.Enum(["red", "unused", "green", "blue"]), "member": pl.Categorical}
    ),
    "polars dates": lambda X: pl.from_pandas(X).cast({"day": pl.Date}),
    "categories": lambda X: X.astype(
        {"colour": pd.CategoricalDtype(["red", "x", "green", "blue"])}
    ),
    "objects": lambda X: X.astype(object),
    "date objects": lambda X: X.assign(day=X["day"].dt.date),
    "periods": lambda X: X.assign(day=X["day"].dt.to_period("D")),
    "arrow": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "nullable": lambda X: X.convert_dtypes(),
    "dates as text": lambda X: X.assign(day=X["day"].dt.strftime("%Y-%m-%d")),
    "times as text": lambda X: X.assign(day=X["day"].dt.strftime(" %Y-%m-%dT%H:%M")),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_is_the_same(form):
    frame, expected = FORMS[form](X), FITTED.predict(X)
    assert_allclose(model().fit(frame, Y).predict(X), expected, atol=1e-7)
    assert_allclose(FITTED.predict(frame), expected, atol=1e-9)


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas])
def test_a_row_alone_is_as_in_a_batch(form):
    frame = with_levels(X.drop(columns="wait"), 30)[0].assign(floor=X.index % 5)
    frame["colour"] = frame["colour"].mask(frame.index % 7 == 0)
    fitted = pickle.loads(pickle.dumps(model(effects=["floor"]).fit(form(frame), Y)))
    assert "colour=(missing)" in fitted.coef_names_
    alone = [fitted.predict(form(frame.iloc[[j], ::-1]))[0] for j in range(20)]
    assert fitted._schema.columns.read_few(form(frame[1:3])) is not None
    assert_allclose(alone, fitted.predict(form(frame))[:20], atol=1e-12)


def test_dask_agrees_though_its_partitions_hold_different_things():
    frame = X.assign(colour=X["colour"].mask(X.index < 20), chain=np.where(X["shop"] % 3, "a", "b"))
    frame["price"] = frame["price"].mask(frame.index >= 320)  # The last partition has none.
    frame.loc[frame.index < 160, "member"] = "no"
    settings = {"task_features": ["chain"], "shared_features": ["member"]}
    expected, lazy = model(**settings).fit(frame, Y), to_dask(frame)
    found = model(**settings).fit(*lazy)
    assert_array_equal(found.coef_names_, expected.coef_names_)
    assert_allclose(found.predict(lazy[0]).compute(), expected.predict(frame), atol=1e-6)


def test_integer_weights_are_repeated_rows_and_zero_is_no_row():
    weight = np.where(X["colour"] == "green", 0, 1 + X.index % 3)
    rows = np.repeat(X.index, weight)
    weighted, repeated = model().fit(X, Y, weight), model().fit(X.loc[rows], Y[rows])
    assert "colour=green" not in weighted.coef_names_
    assert_allclose(weighted.predict(X.loc[rows]), repeated.predict(X.loc[rows]), atol=1e-6)


@pytest.mark.parametrize("lazy", [False, True])
def test_a_gap_where_fit_had_none_gets_the_mean_and_a_warning(lazy):
    frame = X[["shop"]].assign(price=X["price"].fillna(3.0))
    fitted = model().fit(*(to_dask(frame) if lazy else (frame, Y)))
    assert "Columns" not in said(fitted)
    with pytest.warns(DataWarning, match="'price' of X is missing in 2 of 2 rows"):
        found = fitted.predict(frame[:2].assign(price=None))
    assert_allclose(found, fitted.predict(frame[:2].assign(price=frame["price"].mean())))


def test_gaps_that_come_together_and_a_column_of_gaps_need_no_warning():
    frame = X.assign(cost=X["price"] ** 2, note=None, colour=X["colour"].mask(X["price"].isna()))
    fitted = model().fit(frame, Y)
    assert "note no values: left out" in said(fitted)
    assert_array_equal(fitted.predict(frame.assign(note="late")), fitted.predict(frame))


def test_columns_that_repeat_each_other_are_still_named():
    with pytest.warns(DataWarning, match="aliased.*'colour=green', 'code=GREEN'"):
        model().fit(X.assign(code=X["colour"].str.upper()), Y)


def test_a_word_for_a_gap_among_dates_is_a_gap_even_alone():
    frame = X.assign(day=X["day"].dt.strftime("%Y-%m-%d").mask(X.index % 9 == 0, "n.a."))
    fitted = model().fit(frame, Y)
    expected = fitted.predict(X.assign(day=X["day"].mask(X.index % 9 == 0)))
    assert_allclose(fitted.predict(frame[:1]), expected[:1])


def test_blank_cells_are_the_missing_level():
    blank = X.assign(colour=X["colour"].replace("green", "  "))
    gaps = X.assign(colour=X["colour"].replace("green", None))
    assert_allclose(model().fit(blank, Y).predict(gaps), FITTED.predict(X), atol=1e-6)


def test_categories_that_are_numbers_match_plain_numbers_later():
    codes = X["colour"].map({"blue": 10, "green": 2, "red": 1})
    fitted = model().fit(X.assign(colour=codes.astype("category")), Y)
    assert fitted.coef_names_[:3].tolist() == ["colour=1", "colour=2", "colour=10"]
    assert_allclose(fitted.predict(X.assign(colour=1.0 * codes)), FITTED.predict(X), atol=1e-6)


@pytest.mark.parametrize(
    "levels",
    [
        ["0", "1", "2", "3+"],
        ["<18", "18-24", "25-64", "65+"],
        ["01", "23", "46", "7p"],
        ["(0, 5]", "(5, 9]"],
        ["A1", "B2", "7"],
        ["K", *map(str, range(1, 13))],
        ["1. Yes", "2. No"],
        ["1", "2", "3", "2-3"],
        ["1-2", "3-5", "6-10"],
        ["Jan", "Feb", "May"],
        ["2023Q1", "2023Q2", "2024Q1"],
        ["2000-1", "2000-2", "2001-1"],
        ["2018-19", "2019-20"],
        ["1st", "2nd", "3rd"],
        ["x", "-"],
        ["-", "+", "++"],
        ["<7.25", ">=7.25"],
        ["08:00", "12:00"],
        ["NA", "ND", "EU"],
        ["$", "$$", "$$$"],
    ],
)
def test_these_are_levels(levels):
    frame = X[["shop"]].assign(x=np.resize(np.repeat(levels, 5), len(X)))
    assert f"x {len(levels)} levels" in said(model().fit(frame, Y))


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas, to_dask])
@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["1", "2", "n.a."], r"numbers as text.*first is 'n\.a\.'"),
        (["NA", "NA", "NA", "1.5"], "numbers as text.*first is 'NA'"),
        (["5%", "10%", "15%"], "first is '5%'"),
        (["<0.5", "0.7", "1.2"], "first is '<0.5'"),
        ([f"{j} kg" for j in range(40)], "first is '0 kg'"),
        (["Jan-24", "Feb-24"], "dates as text"),
        (["0,13", "2"], "first is '0,13'.*decimal"),
        (["below"] * 30 + [f"{j / 7:.2f}" for j in range(20)], "first is 'below'"),
        ([*map(str, range(90)), "90+"], r"first is '90\+'"),
        ([f"{j}kg" for j in range(40)], "first is '0kg'"),
        (["01/02/2024", "03/02/2024"], "dates as text.*'01/02/2024'.*to_datetime"),
        (["2024-01-05", "2024-01-06", "soon"], "dates as text, and 'soon' is not"),
        (["2024-01-05T10:00Z", "2024-01-06"], "only some have a time zone"),
        ([f"{j // 4}:{j % 4 * 15:02}" for j in range(90)], "times as text"),
        ([f"order {j}" for j in range(460)], "row id or free text"),
    ],
)
def test_these_are_refused(form, cells, words):
    frame = form(X[["shop"]].assign(x=np.resize(cells, len(X))))
    with pytest.raises(ValueError, match=f"Column 'x' of X .*{words}"):
        model().fit(*(frame if form is to_dask else (frame, Y)))


def test_numbers_are_not_hidden_by_a_categorical_type():
    frame = X.assign(price=pd.Categorical(np.resize([*(f"0,{j}" for j in range(40))], len(X))))
    with pytest.raises(ValueError, match="numbers as text"):
        model().fit(frame, Y)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"price": "0,5"}, "'price' of X held numbers in fit.*'0,5'"),
        ({"day": 3.0}, "held dates in fit, but now holds numbers"),
        ({"day": "1.2.2024"}, "dates as text"),
        ({"day": dt.datetime(2024, 1, 1, tzinfo=dt.UTC)}, "now holds dates with a time zone"),
        ({"price": np.inf}, "infinity"),
    ],
)
def test_a_column_of_another_kind_is_refused_later(change, words):
    with pytest.raises(ValueError, match=words):
        FITTED.predict(X[:1].assign(**change))


def test_unseen_levels_follow_unknown_task():
    new = X[:3].assign(colour=["red", "pink", "pink"])
    with pytest.warns(UnseenTaskWarning, match="2 of 3 rows.*'colour'.*'pink'"):
        FITTED.predict(new)
    with pytest.raises(ValueError, match="'pink'"):
        model(unknown_task="error").fit(X, Y).predict(new)
    with pytest.warns(DataWarning, match="Only a new fit"):
        assert_array_equal(FITTED.adapt(new, Y[:3]).coef_names_, FITTED.coef_names_)


def test_many_levels_are_the_group_that_could_have_been_named():
    frame, part = with_levels(X, encoding.FEW_LEVELS + 1)
    named = model(effects=["clerk"]).fit(frame, Y + part)
    gaps = frame.assign(clerk=frame["clerk"].replace("clerk 3", None))
    fitted = pickle.loads(pickle.dumps(model(shared_features=["clerk"]).fit(gaps, Y + part)))
    assert f"clerk {encoding.FEW_LEVELS + 1} levels, one for gaps" in said(fitted)
    assert_allclose(fitted.predict_interval(gaps), named.predict_interval(frame), atol=1e-4)
    adapted = fitted.adapt(frame[:5].assign(clerk="new"), Y[:5])
    new = frame[:5].assign(clerk="new")
    assert_allclose(adapted.predict(new), named.adapt(new, Y[:5]).predict(new), atol=1e-4)
    fitted.partial_fit(frame[:5].assign(clerk="new"), Y[:5])
    assert_allclose(fitted.predict(gaps), adapted.predict(gaps))


def test_many_columns_of_few_levels_do_not_make_the_data_wide(monkeypatch):
    monkeypatch.setattr(encoding, "_NARROW", 10)
    fitted = model().fit(with_levels(X, 5)[0], Y)
    assert list(fitted._schema.columns.grouped) == ["clerk"]


def test_the_largest_of_several_columns_become_groups():
    rng = np.random.default_rng(0)
    columns = {f"of{count}": rng.integers(count, size=480) for count in (20, 21, 19)}
    frame = X[["shop"]].join(pd.DataFrame(columns).astype("category"))
    assert list(model().fit(frame, Y)._schema.columns.grouped) == ["of21"]


OBSTACLES = {
    "BottleneckMTL": lambda X: BottleneckMTL(1, task_column="shop", n_init=1, tol=1).fit(X, Y),
    "point estimation": lambda X: model(inference="point").fit(X, Y),
    "regularization=0": lambda X: model(regularization=0, shared_features=["clerk"]).fit(X, Y),
}


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_where_there_can_be_no_group_indicators_have_a_limit(obstacle):
    count, frame = encoding.FEW_LEVELS + 1, X[["shop"]]
    assert f"{count} levels: a weight" in said(OBSTACLES[obstacle](with_levels(frame, count)[0]))
    with pytest.raises(ValueError, match=f"'clerk' of X has 201 levels.*with {obstacle}.*is 200"):
        OBSTACLES[obstacle](with_levels(frame, 201)[0])


@pytest.mark.parametrize(("count", "is_grouped"), [(encoding.FEW_LEVELS + 1, False), (201, True)])
def test_the_columns_of_a_2d_y_keep_weights_of_their_own_while_they_can(count, is_grouped):
    frame = with_levels(X[["shop"]], count)[0][["clerk"]]
    fitted = model().set_params(task_column=None).fit(frame, np.c_[Y, -Y])
    assert fitted.coef_.shape == (2, count)
    assert bool(fitted._schema.columns.grouped) == is_grouped


def test_features_that_cannot_fit_in_memory_are_refused(monkeypatch):
    monkeypatch.setattr(encoding, "MEMORY_LIMIT", 1000)
    with pytest.raises(ValueError, match="480 rows of X give 8 features"):
        model().fit(X, Y)


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("clerk_id", np.arange(480) // 7 % 5, "ids"),
        ("n", np.arange(480), "ids"),
        ("age", 18 + np.arange(480) % 70, None),
        ("visits", np.random.default_rng(0).geometric(0.03, 480), None),
    ],
)
def test_whole_numbers_are_numbers_with_a_hint_if_they_look_like_ids(plain, name, values, kind):
    fitted = model().fit((X[["shop"]] if plain else X).assign(**{name: values}), Y)
    assert fitted.coef_names_[-1] == name
    hint = f"{name} is taken as a number, but its values look like {kind or ''}"
    assert (hint in said(fitted)) == bool(kind)


def test_a_row_of_totals_is_named():
    frame = pd.concat([X, pd.DataFrame({"shop": [99]})])
    with pytest.warns(DataWarning) as caught:
        model().fit(frame, np.append(Y, Y.sum()))
    assert any("the sum of all the others" in str(each.message) for each in caught)


def test_a_preprocessor_gets_the_columns_as_they_are():
    fitted = model(preprocessor=SimpleImputer(strategy="median")).fit(X[["shop", "price"]], Y)
    assert fitted.coef_names_.tolist() == ["price"]
    assert fitted.preprocessor_.statistics_[0] == X["price"].median()


def test_a_selector_is_not_misled():
    with pytest.raises(ValueError, match="text, dates or gaps"):
        SelectFromModel(FITTED, prefit=True).get_support()


def test_features_turn_back_into_columns():
    columns = FITTED._schema.columns
    new = X[:40].assign(colour=X["colour"][:40].mask(X.index[:40] == 0, "pink"))
    values, is_categorical = columns.feature_map.by_column(columns.read(new).features)
    assert is_categorical.tolist() == [True, False, True, False, False]
    colours = new["colour"].map({"blue": 0, "green": 1, "red": 2})
    assert_allclose(values[:, :3], np.c_[colours, new["price"], new["member"] == "yes"])
