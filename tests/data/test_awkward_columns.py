"""Numbers as text or in unusual types, a y of one column, and scikit-learn's selectors."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.metrics import get_scorer
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import StandardScaler

from latentmtl import BottleneckMTL, LatentMTL

RNG = np.random.default_rng(5)
TASK = np.arange(120) % 8
FRAME = pd.DataFrame({"id": TASK, "base": 0.0} | {name: RNG.normal(size=120) for name in "abc"})
Y = 4 * FRAME["b"].to_numpy() + RNG.normal(size=8)[TASK] + RNG.normal(size=120)
FEATURES = FRAME[["a", "b", "c"]]


@pytest.mark.parametrize("form", [pd.Series, pl.Series])
@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["1.5", "2", "n.a.", "?"], r"2 of 4 cells.*first is 'n\.a\.'.*na_values"),
        (["1", "<0.5", "3", "4"], r"first is '<0\.5'"),
        (["1", "0,13", "-2,5", "1.200,5"], "first is '0,13'.*decimal=','"),
        (["$5", "$6", "12 %", "(3)"], r"first is '\$5'"),
        (["5 kg", "6 kg", "7 kg", "8 kg"], "first is '5 kg'"),
        (["1", "2.5", "1e3", " 4"], "such as '1'.*astype"),
    ],
)
def test_numbers_as_text_are_refused_with_the_cell(form, cells, words):
    text, numbers = form(cells), np.arange(4.0)
    for X, y, weight in (
        (text.to_frame(), numbers, None),
        (numbers[:, None], text, None),
        (numbers[:, None], numbers, text),
    ):
        with pytest.raises(ValueError, match=f"numbers as text.*{words}") as caught:
            LatentMTL(0).fit(X, y, weight, task=[0, 0, 1, 1])
        assert "OneHot" not in str(caught.value)


@pytest.mark.parametrize("cells", [["red", "blue", "7"], ["2024-01-05"] * 3, ["A1", "B2", "C3"]])
def test_other_text_is_not_taken_for_numbers(cells):
    with pytest.raises(ValueError, match=r"Give X as a data frame.*OneHotEncoder"):
        LatentMTL(0).fit(np.array(cells)[:, None], np.arange(3.0), task=[0, 0, 1])


@pytest.mark.skipif(not hasattr(pl, "Int128"), reason="this polars has no 128-bit integers")
def test_wide_integers_and_mixed_sparse_columns_are_numbers():
    counts, flag = np.rint(3 * FRAME["b"].to_numpy()).astype(int), FRAME["a"].to_numpy() > 0
    y, weight = np.rint(Y).astype(int), 1 + TASK % 2
    plain = pd.DataFrame({"n": counts, "flag": flag})
    expected = LatentMTL(0).fit(plain, y, weight, task=TASK).coef_

    def wide(values):
        return pl.Series(values).cast(pl.Int128)

    X = pl.DataFrame({"n": wide(counts), "flag": flag})
    assert_allclose(LatentMTL(0).fit(X, wide(y), wide(weight), task=TASK).coef_, expected)
    X = plain.astype({"n": pd.SparseDtype(float, 0), "flag": pd.SparseDtype(bool, False)})
    assert_allclose(LatentMTL(0).fit(X, y, weight, task=TASK).coef_, expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore::latentmtl.SingleTaskWarning")
@pytest.mark.parametrize("pair", [(0, 1), (False, True), (1, 2), ("no", "yes")])
def test_a_y_of_one_column_scores_as_a_series_does(pair):
    y = pd.Series(np.array(pair)[(Y + 3 * np.sin(np.arange(120)) > 0).astype(int)], name="label")
    flat, column = (
        LatentMTL(0, likelihood="logistic").fit(FEATURES, each) for each in (y, y.to_frame())
    )
    for scorer in map(get_scorer, ["roc_auc", "neg_log_loss", "accuracy"]):
        assert_allclose(scorer(column, FEATURES, y.to_frame()), scorer(flat, FEATURES, y), 1e-4)
    assert column.classes_.tolist() == [list(pair)]
    held_out = cross_val_predict(column, FEATURES, y.to_frame(), cv=2, method="predict_proba")
    assert held_out.shape == (120, 1)


@pytest.mark.parametrize("preprocessor", [None, StandardScaler()])
@pytest.mark.parametrize("order", [["id", "base", "a", "b", "c"], ["b", "c", "base", "a", "id"]])
def test_select_from_model_names_the_right_column(order, preprocessor):
    model = LatentMTL(0, task_column="id", offset_column="base", preprocessor=preprocessor)
    selector = SelectFromModel(model).fit(FRAME[order], Y)
    assert selector.get_feature_names_out().tolist() == ["b"]
    assert_allclose(np.ravel(selector.transform(FRAME[order])), FRAME["b"])
    assert selector.estimator_.coef_.shape == (8, 3)
    assert not hasattr(model, "coef_")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("model", "words"),
    [
        (LatentMTL(0, task_features=["base"]), "task_features have no column"),
        (LatentMTL(0, preprocessor=PCA(3), offset_column="base"), "preprocessor's output"),
        (BottleneckMTL(3, offset_column="base", n_init=1, max_iter=2), "hidden units"),
    ],
)
def test_select_from_model_is_refused_where_weights_are_not_those_of_columns(model, words):
    X = FRAME.assign(base=TASK % 3)
    with pytest.raises(ValueError, match=words):
        SelectFromModel(model.set_params(task_column="id")).fit(X, Y).get_support()


def test_a_selector_is_refused_where_coef_has_the_width_of_x_by_chance():
    X = FRAME[["id", "b", "c"]].assign(c=FRAME["c"].mask(np.arange(120) % 10 == 0))
    model = LatentMTL(0, task_column="id").fit(X, Y)
    assert model.coef_.shape[1] == X.shape[1]
    with pytest.raises(ValueError, match="text, dates or gaps"):
        SelectFromModel(model, prefit=True).get_support()


def test_rfe_is_right_or_refused():
    targets = np.column_stack([Y, Y + FRAME["b"]])
    selector = RFE(LatentMTL(0), n_features_to_select=1).fit(FEATURES, targets)
    assert selector.support_.tolist() == [False, True, False]
    for settings in ({"offset_column": 0}, {"shared_features": [0]}):
        with pytest.raises(ValueError, match="RFE renumbers"):
            RFE(LatentMTL(0, **settings)).fit(FEATURES, targets)
    with pytest.raises(ValueError, match="needs X to be a data frame"):
        RFE(LatentMTL(0, task_column="id")).fit(FRAME, Y)
