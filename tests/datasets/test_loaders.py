"""Each loader, on small made-up files in the published formats."""

import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

from latentmtl import datasets


def test_computer_survey(server):
    rng = np.random.default_rng(0)
    computers = np.c_[np.ones(4), rng.choice([-1, 1], (4, 13))]
    ratings = rng.integers(0, 11, (3, 4), dtype=np.uint8)
    people = np.c_[np.ones(3), rng.integers(0, 9, (3, 6))]
    contents = {"designMarix": computers, "likeBuy": ratings, "computerDataZ": people}
    savemat(server.root / "survey.mat", contents)
    server.publish("COMPUTER_SURVEY")

    survey = datasets.fetch_computer_survey()
    rows = survey.data["person"] == 1
    assert_array_equal(survey.data.loc[rows, survey.feature_names], computers[:, 1:])
    assert_array_equal(survey.target[rows], ratings[1])
    assert survey.target.dtype == float
    merged = survey.data.merge(survey.task_features)
    assert_array_equal(merged[survey.task_feature_names], np.repeat(people[:, 1:], 4, axis=0))

    X, y = datasets.fetch_computer_survey(return_X_y=True)
    assert X.equals(survey.data)
    assert y.equals(survey.target)


def test_school(server):
    x = np.r_[np.random.default_rng(0).integers(0, 2, (27, 5)), np.ones((1, 5))].astype(np.uint8)
    contents = {"x": x, "y": np.arange(5)[:, None], "task_indexes": np.uint16([[1], [4]])}
    savemat(server.root / "school_b.mat", contents)
    for i in range(1, 11):
        split = {"tr": np.uint16([1, 2, 4]), "tst": np.uint16([3, 5])}
        savemat(server.root / f"school_{i}_indexes.mat", split)
    server.publish("SCHOOL")

    school = datasets.fetch_school()
    assert_array_equal(school.data["school"], [0, 0, 0, 1, 1])
    assert_array_equal(school.data[school.feature_names], x[:27].T)
    assert_array_equal(school.target, np.arange(5))
    assert [(list(a), list(b)) for a, b in school.splits] == [([0, 1, 3], [2, 4])] * 10


def test_landmine(server):
    features, labels = np.empty((2, 1, 17), dtype=object)
    for field in range(17):
        features[0, field] = np.full((field + 2, 9), field / 2)
        labels[0, field] = np.full((field + 2, 1), field % 2, dtype=np.uint8)
    savemat(server.root / "landmine.mat", {"feature": features, "label": labels})
    server.publish("LANDMINE")

    landmine = datasets.fetch_landmine()
    assert_array_equal(landmine.data["radar_8"], landmine.data["field"] / 2)
    assert_array_equal(landmine.target, landmine.data["field"] % 2)
    assert list(landmine.terrain) == ["foliated"] * 15 + ["bare"] * 2


def test_orange_juice(server):
    rdata = pytest.importorskip("rdata", minversion="1.0")
    sales = pd.DataFrame(
        {"store": [2, 5], "brand": [1, 11], "week": 40, "logmove": [8.0, 9.0], "profit": 30.0}
        | {"deal": [0, 1], "feat": [0.5, 0.0]}
        | {f"price{brand}": np.exp(brand) for brand in range(1, 12)}
    )
    codes = "AGE60 EDUC ETHNIC INCOME HHLARGE WORKWOM HVAL150 SSTRDIST SSTRVOL CPDIST5 CPWVOL5"
    stores = pd.DataFrame({"STORE": [5, 2]} | {code: [0.5, 0.2] for code in codes.split()})
    rdata.write_rda(server.root / "juice.rda", {"orangeJuice": {"yx": sales, "storedemo": stores}})
    server.publish("ORANGE_JUICE")

    juice = datasets.fetch_orange_juice()
    assert list(juice.data) == ["series", "log_price", "log_price_others", "deal", "feat"]
    assert_allclose(juice.data, [[201, 1, 6.5, 0, 0.5], [511, 11, 5.5, 1, 0]])
    assert_array_equal(juice.target, [8, 9])
    assert_array_equal(juice.frame.merge(juice.task_features)["log_income"], [0.2, 0.5])
    assert "profit" not in juice.frame


def test_camera(server):
    rdata = pytest.importorskip("rdata", minversion="1.0")
    shelf = np.vstack([np.hstack([np.eye(4), np.ones((4, 5)), np.full((4, 1), 1.5)]), np.zeros(10)])
    people = [{"y": np.array(y), "X": np.vstack([shelf, shelf])} for y in ([2, 5], [1, 4])]
    rdata.write_rda(server.root / "camera.RData", {"camera": people})
    server.publish("CAMERA")

    camera = datasets.fetch_camera()
    assert list(camera.data) == ["person", "situation", *camera.feature_names]
    chosen = camera.frame[camera.target == 1]
    assert_array_equal(chosen[["person", "situation"]], [[1, 1], [1, 2], [2, 1], [2, 2]])
    assert list(chosen["brand"]) == ["sony", "none", "canon", "panasonic"]
    assert list(chosen["price"]) == [1.5, 0.0, 1.5, 1.5]


@pytest.fixture
def newswire(server):
    stories = [
        ("YES", "TRAIN", "<D>corn</D><D>ship</D>", "<TITLE>A &lt;B></TITLE><BODY>caf\xe9</BODY>"),
        ("YES", "TRAIN", "", "&#2;No body&#3;"),
        ("YES", "TEST", "<D>tin</D>", "<BODY>Tin</BODY>"),
        ("NO", "TRAIN", "<D>gold</D>", "Not in ModApte"),
        ("YES", "NOT-USED", "<D>gold</D>", "Not in ModApte"),
    ]
    sgml = '<!DOCTYPE lewis SYSTEM "lewis.dtd">\n' + "".join(
        f'<REUTERS TOPICS="{indexed}" LEWISSPLIT="{split}">\n<TOPICS>{topics}</TOPICS>\n'
        f"<PLACES><D>usa</D></PLACES><UNKNOWN>skip</UNKNOWN>\n<TEXT>{text}</TEXT>\n</REUTERS>\n"
        for indexed, split, topics, text in stories
    )
    (server.root / "reut2-000.sgm").write_text(sgml, encoding="latin-1")
    (server.root / "README.txt").write_text("The terms mention <REUTERS> tags.")
    server.publish("REUTERS")


def test_reuters(newswire):
    texts, Y = datasets.fetch_reuters(topics=["ship", "tin"], return_X_y=True)
    assert texts == ["A <B> caf\xe9", "No body"]
    assert Y.to_dict("list") == {"ship": [1, 0], "tin": [0, 0]}

    test = datasets.fetch_reuters(subset="test", topics="all")
    assert test.data == ["Tin"]
    assert test.target.to_dict("list") == {"corn": [0], "ship": [0], "tin": [1]}

    both = datasets.fetch_reuters(subset="all", topics="all")
    assert list(both.frame["subset"]) == ["train", "train", "test"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"subset": "dev"}, "subset='dev'.*'train'"),
        ({"topics": "corn"}, "topics='corn'.*list"),
        ({"topics": None}, "topics=None.*list"),
        ({"topics": ["maize"]}, "topics.*maize.*corn"),
        ({"topics": []}, "topics.*empty"),
        ({"topics": ["corn", "corn"]}, "topics.*repeats"),
    ],
)
def test_reuters_refuses_bad_arguments(newswire, arguments, message):
    with pytest.raises(ValueError, match=message):
        datasets.fetch_reuters(**arguments)


@pytest.mark.parametrize(
    ("loader", "package"),
    [
        ("fetch_computer_survey", "pandas"),
        ("fetch_school", "pandas"),
        ("fetch_landmine", "pandas"),
        ("fetch_reuters", "pandas"),
        ("fetch_orange_juice", "rdata"),
        ("fetch_camera", "rdata"),
    ],
)
def test_missing_package_is_named_before_any_file_is_sought(loader, package, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=f"{loader} needs {package}.*pip install"):
        getattr(datasets, loader)(data_home=tmp_path, download_if_missing=False)
