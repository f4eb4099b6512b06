"""Shares, willingness to pay and importances, against draws of the weights and the truth."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from latentmtl import LatentMTL, choice
from latentmtl.datasets import fetch_camera
from latentmtl.likelihoods import ChoiceLikelihood
from tests.choice.surveys import NAMES, chooser, survey

X, Y, TASTES = survey(100, 10)
PRODUCTS = pd.DataFrame([[0.0, 0, 0], [1, 1, 0], [1, 0, 2]], ["none", "fast", "large"], NAMES)


@pytest.fixture(scope="module")
def model():
    return chooser().fit(X, Y)


def true_shares(tastes):
    return softmax(tastes @ PRODUCTS.to_numpy().T, axis=1).mean(0)


def holds(table, truth):
    return ((table["lower"] <= truth) & (truth <= table["upper"])).all()


def test_shares_are_the_mean_probabilities(model):
    market = choice.shares(model, PRODUCTS, coverage=0.99)
    assert list(market) == ["product", "share", "lower", "upper"]
    assert list(market["product"]) == ["none", "fast", "large"]
    offered = pd.concat([PRODUCTS] * 100).assign(person=np.arange(100).repeat(3), visit=0)
    chances = model.predict_proba(offered)[:, 1].reshape(100, 3)
    assert_allclose(market["share"], chances.mean(0), atol=0.004)
    assert holds(market, true_shares(TASTES))
    assert_allclose(choice.shares(model, PRODUCTS, tasks=[7])["share"], chances[7], atol=0.02)
    wider = choice.shares(model, PRODUCTS, coverage=0.99, population=True)
    assert (wider["upper"] - wider["lower"] > market["upper"] - market["lower"])[1:].all()
    assert market.equals(choice.shares(model, PRODUCTS, coverage=0.99))


def test_products_in_other_containers(model):
    expected = choice.shares(model, PRODUCTS)["share"]
    named = pl.DataFrame({"product": ["a", "b", "c"], **PRODUCTS.to_dict("list")})
    assert list(choice.shares(model, named)["product"]) == ["a", "b", "c"]
    arrays = LatentMTL(likelihood=ChoiceLikelihood(1))
    arrays.fit(X[["price", "visit", "speed", "size"]].to_numpy(), Y, task=X["person"])
    assert_allclose(choice.shares(arrays, PRODUCTS.to_numpy())["share"], expected, atol=1e-6)


def test_the_errors_in_willingness_to_pay_are_as_large_as_its_intervals_say():
    scores = []
    for seed in range(12):
        X, y, tastes = survey(60, seed=seed)
        table = choice.willingness_to_pay(chooser(0).fit(X, y), "price", n_samples=200)
        error = table["median"] - np.median(tastes[:, 1:] / -tastes[:, :1], axis=0)
        scores += list(error * 2 * 1.645 / (table["upper"] - table["lower"]))
    assert np.sqrt(np.mean(np.square(scores))) == pytest.approx(1, abs=0.3)  # Two standard errors.


def test_willingness_to_pay_is_the_median_ratio(model):
    table = choice.willingness_to_pay(model, "price", coverage=0.99)
    assert list(table) == ["attribute", "median", "lower", "upper"]
    assert list(table["attribute"]) == ["speed", "size"]
    draws = model.sample_coef(4000, random_state=1)
    medians = np.median(draws[..., 1:] / -draws[..., :1], axis=1)
    assert_allclose(table["median"], medians.mean(0), atol=0.01)
    assert_allclose(table["lower"], np.quantile(medians, 0.005, axis=0), atol=0.03)
    together = {"attributes": {"kind": ["speed", "size"]}, "coverage": 0.99}
    levels = choice.willingness_to_pay(model, "price", reference="size", **together)
    assert holds(levels, [np.median((TASTES[:, 2] - TASTES[:, 1]) / TASTES[:, 0]), 0.0])


def test_importances_are_shares_of_the_range(model):
    ranges = np.abs(TASTES) * np.ptp(X[NAMES], axis=0).to_numpy()
    table = choice.importances(model, X, coverage=0.99)
    assert table["importance"].sum() == pytest.approx(1)
    assert holds(table, (ranges / ranges.sum(1, keepdims=True)).mean(0))
    joint = np.ptp(TASTES[:, 1:] @ PRODUCTS.to_numpy()[:, 1:].T, axis=1)
    table = choice.importances(model, PRODUCTS, attributes={"kind": NAMES[1:]}, coverage=0.99)
    assert list(table["attribute"]) == ["price", "kind"]
    assert holds(table[1:], np.mean(joint / (joint + np.abs(TASTES[:, 0]))))


def test_a_raw_table_with_levels_and_none():
    rng, n_rows = np.random.default_rng(0), 150 * 10 * 4
    person, visit, place = np.indices((150, 10, 4)).reshape(3, -1)
    brand = np.where(place == 3, 3, rng.integers(3, size=n_rows))
    price = np.where(place == 3, 0.0, rng.uniform(1, 3, n_rows))
    likings = rng.normal([2.0, 3.0, 1.0, -1.0], 0.7, (150, 4))
    utility = likings[person, brand] - 1.5 * price + rng.gumbel(size=n_rows)
    rows = pd.DataFrame({"person": person, "visit": visit, "price": price})
    rows["brand"] = np.array(["ace", "bolt", "cub", "none"])[brand]
    rows["region"] = np.array(["east", "north", "west"])[person % 3]
    y = np.eye(4)[utility.reshape(-1, 4).argmax(1)].ravel()
    model = chooser(task_features=["region"]).fit(rows, y)

    table = choice.willingness_to_pay(model, "price", reference="brand=cub", coverage=0.99)
    assert list(table["attribute"]) == ["brand=ace", "brand=bolt", "brand=cub", "brand=none"]
    assert holds(table, np.median(likings - likings[:, [2]], axis=0) / 1.5)
    table = choice.importances(model, rows[place < 3], coverage=0.99)
    assert list(table["attribute"]) == ["price", "brand"]
    ranges = np.ptp(likings[:, :3], axis=1)
    assert holds(table[1:], np.mean(ranges / (ranges + 1.5 * 2)))
    products = pd.DataFrame({"brand": ["bolt", "none"], "price": [2.5, 0.0]})
    truth = softmax(likings[:, [1, 3]] - [1.5 * 2.5, 0], axis=1).mean(0)
    assert holds(choice.shares(model, products, coverage=0.99), truth)
    with pytest.raises(ValueError, match="not seen in fit, such as 'volt'"):
        choice.shares(model, products.assign(brand=["volt", "none"]))


def test_refusals(model):
    with pytest.raises(ValueError, match="do not prefer a lower 'speed'"):
        choice.willingness_to_pay(model, "speed")
    with pytest.raises(ValueError, match=r"reference holds \['speed'\]"):
        choice.willingness_to_pay(model, "price", reference="speed")
    with pytest.raises(ValueError, match=r"lacks columns.*'size'"):
        choice.shares(model, PRODUCTS[["price", "speed"]])
    with pytest.raises(ValueError, match="No attribute varies"):
        choice.importances(model, X[:1])
    with pytest.raises(ValueError, match="needs a model of choices"):
        choice.shares(LatentMTL(0, task_column="person").fit(X, X["size"] + Y), PRODUCTS)


def test_the_camera_survey_is_predicted_as_well_as_by_bayesm(real_data):
    pytest.importorskip("rdata")
    X, y = fetch_camera(data_home=real_data, download_if_missing=False, return_X_y=True)
    assert X.shape == (26560, 12)
    is_early, is_late = X["situation"] <= 4, X["situation"] > 12
    model = LatentMTL(likelihood=ChoiceLikelihood("situation"), task_column="person")
    chances = model.fit(X[is_early], y[is_early]).predict_proba(X[is_late])[y[is_late] == 1, 1]
    assert np.log(chances).mean() > -1.0096 - 0.005  # rhierMnlRwMixture, with 10,000 draws.
