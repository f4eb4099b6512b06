"""``warm_start`` ends where a fresh fit does, in fewer iterations."""

import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from latentmtl import LatentMTL
from latentmtl.datasets import make_tasks


def rows(scenario="subspace", **options):
    data = make_tasks(
        scenario, n_tasks=60, n_samples=30, n_features=5, n_components=2, random_state=0, **options
    )
    return data.data, data.target


@pytest.mark.parametrize(
    "settings",
    [
        {"n_components": "auto"},
        {"n_components": 0, "covariance_type": "full", "regularization": 0},
        {"n_components": 1, "likelihood": "logistic"},
        {"n_components": 2, "prior": "laplace"},
    ],
    ids=str,
)
def test_more_rows_in_other_units(settings):
    X, y = rows(likelihood=settings.get("likelihood", "gaussian"))
    warm = LatentMTL(task_column="task", warm_start=True, random_state=0, **settings)
    warm.fit(X[X["x0"] < 1.5], y[X["x0"] < 1.5]).fit(X, y)
    cold = clone(warm).fit(X, y)
    assert warm.lower_bound_ == pytest.approx(cold.lower_bound_, abs=0.02)
    assert_allclose(warm.coef_, cold.coef_, atol=5e-3)
    if "prior" not in settings:
        assert warm.fit(X, y).n_iter_ < cold.n_iter_
        assert warm.lower_bounds_[0] > cold.lower_bounds_[0]


def test_clusters_keep_their_labels():
    X, y = rows("clusters")
    model = LatentMTL(2, prior="multinomial", task_column="task", warm_start=True, random_state=0)
    labels = model.fit(X, y).task_labels_
    for seed in range(1, 5):
        model.set_params(random_state=seed).fit(X[seed:], y[seed:])
        assert_array_equal(model.task_labels_, labels)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"n_components": 2}, "n_components changed"),
        ({"prior": "laplace"}, "the prior changed"),
        ({"inference": "point"}, "it cannot serve point estimation"),
        ({"offset_column": "x1"}, "the features changed"),
    ],
)
def test_a_fit_that_cannot_go_on_says_so(change, reason):
    X, y = rows()
    model = LatentMTL(1, task_column="task", warm_start=True, random_state=0, tol=1e-2).fit(X, y)
    with pytest.warns(UserWarning, match=f"warm_start=True starts afresh, because {reason}"):
        model.set_params(**change).fit(X, y)
    assert_array_equal(model.coef_, clone(model).fit(X, y).coef_)
