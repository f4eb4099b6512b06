"""A saved model is small, and loses nothing by it."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from latentmtl import LatentMTL
from latentmtl._numerics import memory
from latentmtl._saving.compact import compact, expanded
from latentmtl.datasets import make_tasks


@pytest.mark.parametrize("likelihood", ["gaussian", "logistic"])
def test_ten_features_take_at_most_ten_times_their_weights(likelihood):
    X, y, task = make_tasks(
        n_tasks=1000, n_samples=8, n_features=10, likelihood=likelihood, as_frame=False,
        return_X_y=True, random_state=0,
    )  # fmt: skip
    model = LatentMTL(1, likelihood=likelihood, tol=1.0).fit(X, y, task=task)
    saved = pickle.dumps(model)
    assert len(saved) <= 10 * (model.coef_.nbytes + model.intercept_.nbytes)
    opened = pickle.loads(saved)
    assert_array_equal(opened.coef_std_, model.coef_std_, strict=True)
    assert_array_equal(opened.tasks_, model.tasks_, strict=True)
    assert_array_equal(opened.sample_coef(1, random_state=0), model.sample_coef(1, random_state=0))


def test_compact_arrays_come_back_whole():
    rng = np.random.default_rng(0)
    square, count = rng.normal(size=(70, 3, 3)), np.arange(300)
    symmetric = square + square.swapaxes(1, 2)
    for values in (symmetric, count, count[::-1], count**3, count % 7 * 1.0, np.full((70, 2), 0.1)):
        assert isinstance(compact(values), dict)
        assert_array_equal(expanded(compact(values)), values, strict=True)
    for values in (square, count - 1, count / 2, count * 2**40, np.r_[count, np.nan]):
        assert compact(values) is values


def test_memory_is_reused_only_once_no_view_is_left(monkeypatch):
    monkeypatch.setattr(memory, "LARGE", 4)
    with memory.reusing_memory():
        view = memory.empty(3, 4)[1:].T
        address = view.ctypes.data - 32
        other = memory.empty(3, 4)
        assert not np.shares_memory(other, view)
        del view
        assert memory.empty(4, 3).ctypes.data == address
