"""A model shares no memory with what the caller passed."""

import gc
from types import FunctionType, ModuleType

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.decomposition import KernelPCA

from latentmtl import BottleneckMTL, LatentMTL, PointEstimation

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore::latentmtl.DataWarning"
)
QUICK = {"max_iter": 3, "random_state": 0}
MODELS = {
    "narrow": (3, LatentMTL(0, **QUICK)),
    "wide": (200, LatentMTL(0, **QUICK)),
    "wide labels": (200, LatentMTL(0, likelihood="logistic", **QUICK)),
    "wide counts": (200, LatentMTL(0, likelihood="poisson", offset_column=0, **QUICK)),
    "point": (20, LatentMTL(1, inference=PointEstimation(1.0, 1.0), **QUICK)),
    "bottleneck": (2, BottleneckMTL(1, n_init=1, **QUICK)),
    "preprocessor": (3, LatentMTL(0, preprocessor=KernelPCA(2, copy_X=False), **QUICK)),
}


def arrays_in(root):
    seen, stack = set(), [root]
    while stack:
        item = stack.pop()
        if id(item) in seen or isinstance(item, type | ModuleType | FunctionType):
            continue
        seen.add(id(item))
        if isinstance(item, np.ndarray):
            yield item
        else:
            stack += gc.get_referents(item)


def shared(model, given):
    theirs = list(arrays_in(given))
    return [a.shape for a in arrays_in(model) if any(np.may_share_memory(a, b) for b in theirs)]


@pytest.mark.parametrize("form", ["dense", "sparse", "2-D y"])
@pytest.mark.parametrize("name", MODELS)
def test_neither_fit_nor_adapt_keeps_an_argument(name, form):
    width, estimator = MODELS[name]
    rng = np.random.default_rng(0)

    def arguments(first_task):
        X = rng.normal(size=(32, width)) / 4
        y = rng.integers(2, size=(32, 4) if form == "2-D y" else 32).astype(float)
        task = None if form == "2-D y" else first_task + np.arange(32) // 8
        X = sparse.csr_array(X) if form == "sparse" else X
        return {"X": X, "y": y, "sample_weight": np.ones(32), "task": task}

    first, second = arguments(0), arguments(2)
    model = estimator.fit(**first)
    assert shared(model, first) == []
    assert shared(model.adapt(**second), [first, second]) == []


def test_a_frame_may_be_overwritten_after_the_fit():
    rng = np.random.default_rng(1)
    buffer, days = rng.normal(size=(30, 150)), (np.arange(30) // 10).astype("datetime64[us]")
    new, asked = pd.DataFrame(rng.normal(size=(30, 150))), days.copy()
    model = LatentMTL(0, **QUICK).fit(pd.DataFrame(buffer, copy=False), buffer[:, 0], task=days)
    before = model.predict_interval(new, task=asked)
    buffer[:], days[:] = 0.0, days[0]
    assert_array_equal(model.predict_interval(new, task=asked), before)
