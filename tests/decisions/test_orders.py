"""Orders against a search over all quantities."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

from latentmtl.decisions import order_quantity
from tests.draws.test_every_model import saved


def test_no_other_count_costs_less():
    model, X, _ = saved("poisson")
    X = X.assign(margin=np.linspace(0.5, 9, len(X)))
    orders = order_quantity(model, X, underage="margin", overage=np.ones(len(X)))
    gap = model.sample_y(X, 20_000, random_state=0) - np.arange(12)[:, None, None]
    costs = np.maximum(X[["margin"]].to_numpy() * gap, -gap).mean(2)
    assert_allclose(costs[orders.astype(int), np.arange(len(X))], costs.min(0), rtol=0.02)


def test_levels_that_nearly_agree_each_get_their_own_count():
    model, X, _ = saved("poisson")
    X = X.iloc[[0] * 60].assign(offset=4.0)
    level = np.linspace(0.7, 0.75, 60)
    expected = model.predict_quantile(X[:1], level)[0]
    assert len(set(expected)) > 3
    assert_array_equal(order_quantity(model, X, underage=level, overage=1 - level), expected)


def test_amounts_are_normal_quantiles_from_zero_up():
    model, X, ids = saved("normal")
    level, (mean, std) = np.linspace(0.9, 0.905, len(X)), model.predict(X, return_std=True, **ids)
    expected = np.maximum(norm.ppf(level, mean, std), 0.0)
    assert 0 < expected.astype(bool).mean() < 1
    found = order_quantity(model, X, underage=level, overage=1 - level, **ids)
    assert_allclose(found, expected, atol=1e-8)
    assert not order_quantity(model, X, underage=0, overage=1, **ids).any()


@pytest.mark.parametrize(
    ("costs", "message"),
    [
        ((-2.5, 1), "underage holds -2.5"),
        ((1, np.r_[np.ones(17), -3]), "overage holds -3"),
        ((np.nan, 1), "underage holds nan"),
        ((1, 0), "overage holds 0"),
        ((1, [1, 2]), r"overage has the shape \(2,\)"),
        (("margin", 1), "underage holds 'margin'"),
        (("store", 1), "underage must hold numbers"),
    ],
)
def test_an_error_names_the_cost(costs, message):
    model, X, _ = saved("poisson")
    with pytest.raises(ValueError, match=message):
        order_quantity(model, X, underage=costs[0], overage=costs[1])
