"""A saved model does not hold the rows that it was fitted on."""

import io
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone

from latentmtl import BottleneckMTL, LatentMTL
from latentmtl.likelihoods import GaussianLikelihood
from tests.saving.cases import PENALTIES, answers, simulate

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def holds_any(model, values):
    """Say whether the pickle has the bytes of any of these numbers."""
    saved = pickle.dumps(model)
    return any(value.tobytes() in saved for value in values[values != 0])


def saved_evidence(model):
    return model.__getstate__()["fitted"]["model"]["states"]["memory"]["evidence"][0]


@pytest.mark.parametrize(
    ("cls", "settings", "layout"),
    [
        (LatentMTL, {}, "long"),
        (LatentMTL, {}, "columns"),
        (LatentMTL, {"likelihood": "logistic"}, "long"),
        (LatentMTL, {"likelihood": "poisson"}, "long"),
        (LatentMTL, {"inference": PENALTIES}, "wide"),
        (BottleneckMTL, {"n_init": 1}, "long"),
    ],
)
def test_the_size_does_not_grow_with_the_rows(cls, settings, layout):
    sizes = []
    for n_rows in (20, 200):
        X, y, task = simulate(layout, settings.get("likelihood"), 6, n_rows, seed=1)
        model = cls(n_components=1, max_iter=5, random_state=0, **settings).fit(X, y, task=task)
        assert not holds_any(model, X[:, :2].ravel())
        sizes.append(len(pickle.dumps(model)) - model.lower_bounds_.nbytes)
    # Another weight may be found to vary, which is some bytes. The extra rows are 26,000.
    assert abs(sizes[1] - sizes[0]) < 200


def wide(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(3.0, 1.0, (24, 140))
    if kind == "columns":
        return X, rng.normal(size=(24, 3)), None
    y = {"logistic": np.arange(24) % 2, "poisson": rng.poisson(3.0, 24)}.get(kind)
    return X, rng.normal(size=24) if y is None else y, np.repeat([0, 1, 2], [6, 8, 10])


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("kind", ["gaussian", "logistic", "poisson", "columns"])
def test_dense_wide_rows_are_mixed_and_nothing_else_changes(kind, fit_intercept):
    X, y, task = wide(kind)
    likelihood = "gaussian" if kind == "columns" else kind
    model = LatentMTL(1, likelihood=likelihood, fit_intercept=fit_intercept, max_iter=5)
    model.fit(X, y, np.linspace(0.5, 2, 24), task=task)
    assert not holds_any(model, X.ravel())
    saved = saved_evidence(model)["cells"]["X"]
    assert saved.shape == X.shape
    assert np.abs(saved[:, None] - X).max(2).min() > 0.5

    rows = {"X": X[::4] + 1, "y": y[1::4], "layout": "wide"}
    rows["task"] = None if task is None else np.arange(6) % 3
    found = answers(pickle.loads(pickle.dumps(model)), rows)
    for name, expected in answers(model, rows).items():
        assert_allclose(found[name], expected, rtol=1e-6, atol=1e-8, err_msg=name)


def test_different_rows_with_the_same_sums_are_saved_alike():
    X, y, task = wide("gaussian")
    other, rng = np.column_stack([X, y]), np.random.default_rng(1)
    for own in (task == k for k in range(3)):
        # A random rotation that leaves the vector of ones alone keeps all sums and products.
        n = own.sum()
        bases = np.linalg.qr(np.concatenate([np.ones((2, n, 1)), rng.random((2, n, n - 1))], 2))[0]
        other[own] = bases[0] @ bases[1].T @ other[own]
    assert np.abs(other[:, None, :-1] - X).max(2).min() > 0.5
    first, second = (
        saved_evidence(LatentMTL(0, max_iter=3).fit(rows, targets, task=task))
        for rows, targets in ((X, y), (other[:, :-1], other[:, -1]))
    )
    assert_allclose(first["cells"]["X"], second["cells"]["X"], atol=1e-8)
    assert_allclose(first["terms"], second["terms"], atol=1e-8)


@pytest.mark.parametrize("density", [0.02, 0.5])
@pytest.mark.parametrize("kind", ["gaussian", "labels", "clusters"])
def test_sparse_and_shared_wide_rows_are_mixed_too(kind, density):
    X, y, task = wide("gaussian" if kind == "gaussian" else "logistic")
    rng = np.random.default_rng(1)
    X = sparse.csr_array(X * (rng.random(X.shape) < density))
    settings = {"n_components": 1} if kind == "gaussian" else {"likelihood": "logistic"}
    if kind == "labels":
        y, task = np.where(rng.random((24, 3)) < 0.2, np.nan, rng.random((24, 3)) < 0.5), None
    if kind == "clusters":
        settings |= {"prior": "multinomial", "n_components": 2, "random_state": 0}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*clusters are empty")
        model = LatentMTL(max_iter=5, **settings).fit(X, y, task=task)
    assert not holds_any(model, X.data)

    rows = {"X": X[::4] * 2, "y": y[1::4], "layout": "wide"}
    rows["task"] = None if task is None else np.arange(6) % 3
    found = answers(pickle.loads(pickle.dumps(model)), rows)
    for name, expected in answers(model, rows).items():
        assert_allclose(found[name], expected, rtol=1e-5, atol=1e-7, err_msg=name)


def crossed(noise):
    """Each of 30 tasks has one row with each of 12 raters."""
    rng, (task, rater) = np.random.default_rng(0), np.indices((30, 12)).reshape(2, -1)
    X = pd.DataFrame({"task": task, "rater": rater, "x": rng.normal(size=360)})
    scale = np.exp(rng.normal(0, 0.7 * (noise == "task"), 30))[task]
    y = rng.normal(size=30)[task] + rng.normal(size=12)[rater] + X["x"] + rng.normal(0, scale)
    settings = {"likelihood": GaussianLikelihood(noise), "shared_features": ["x"]}
    return LatentMTL(task_column="task", effects=["rater"], **settings), X, y


def arrays_by_row(model):
    """Return every line of 360 floats that a saved model holds."""
    found = []

    class Collector(pickle.Pickler):
        def persistent_id(self, part):
            if isinstance(part, np.ndarray) and part.dtype.kind == "f" and 360 in part.shape:
                found.extend(np.moveaxis(part, part.shape.index(360), -1).reshape(-1, 360))

    Collector(io.BytesIO()).dump(model)
    return [each for each in found if np.ptp(each) > 1e-9]


def test_a_crossed_group_saves_no_target_or_shared_feature_by_row():
    model, X, y = crossed("shared")
    assert arrays_by_row(model.fit(X, y)) == []
    loaded, more = pickle.loads(pickle.dumps(model)), X[::5].assign(task=X["task"] + 2)
    for each in (model, loaded):
        each.partial_fit(more, y[::5] + 1)
    assert_allclose(loaded.predict_interval(X), model.predict_interval(X), atol=1e-5)


def test_with_noise_for_each_task_the_sums_of_levels_serve_nearly(monkeypatch):
    model, X, y = crossed("task")
    (line,) = arrays_by_row(model.fit(X, y))
    assert abs(np.corrcoef(line, X["x"])[0, 1]) > 0.999
    monkeypatch.setattr("latentmtl._model.model.as_saved", lambda effects, tasks: effects)
    with_cells = clone(model).fit(X, y)
    assert_allclose(model.predict_interval(X), with_cells.predict_interval(X), atol=1e-9)
    targets = model.sample_y(X[::5], random_state=0)[:, 0]
    (found, _), (exact, std) = (
        each.adapt(X[::5], targets).predict(X, return_std=True) for each in (model, with_cells)
    )
    assert np.abs((found - exact) / std).max() < 0.1
