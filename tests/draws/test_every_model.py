"""In every kind of model, each row's draws follow its own predictive distribution."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from latentmtl import LatentMTL, UnseenTaskWarning
from latentmtl._saving.writer import FORMAT
from tests.saving.cases import CASES, as_input

pytestmark = pytest.mark.filterwarnings("ignore::latentmtl.DataWarning")

N = 4000
WITH_POSTERIOR = [name for name in CASES if not name.startswith(("point", "compact"))]


def saved(name):
    """A model of eight tasks, with rows of those and of an unseen one."""
    path = Path(__file__).parents[1] / "saving" / "models" / f"format{FORMAT}" / f"{name}.pkl"
    content = pickle.loads(path.read_bytes())
    rows = content["rows"]
    return content["model"], as_input(rows["X"], rows["layout"]), {"task": rows["task"]}


@pytest.mark.parametrize("name", WITH_POSTERIOR)
def test_draws_of_one_row_agree_with_its_prediction(name):
    model, X, ids = saved(name)
    if name == "raw":  # For the new task, draws add the error in how s follows its task features.
        X = X[:-2]
    draws, means = (model.sample_y(X, N, noise=b, random_state=0, **ids) for b in (True, False))
    if hasattr(model, "predict_proba"):
        expected = model.predict_proba(X, **ids)
        classes = model.classes_ if draws.ndim == 2 else [0, 1]
        shares = np.stack([(draws == each).mean(-1) for each in classes], axis=-1)
        if len(classes) == 2:
            expected, shares = expected if draws.ndim == 3 else expected[:, 1], shares[..., 1]
        assert_allclose(shares, expected, atol=0.035)
        assert_allclose(means.mean(-1), expected, atol=0.03)
        return
    mean, std = model.predict(X, return_std=True, **ids)
    assert (np.abs(means.mean(-1) - mean) <= 4.5 * std / np.sqrt(N)).all()
    for level in (0.1, 0.5, 0.9):
        quantile = model.predict_quantile(X, level, **ids)[..., None]
        assert (draws < quantile).mean(-1).max() < level + 0.035
        assert (draws <= quantile).mean(-1).min() > level - 0.035


def test_one_alternative_is_chosen_in_each_draw():
    model, X, _ = saved("choices")
    for noise in (True, False):
        draws = pd.DataFrame(model.sample_y(X, 50, noise=noise, random_state=0))
        assert_allclose(draws.groupby([X["store"], X["visit"]]).sum(), 1.0)


def test_a_seed_repeats_the_draws():
    model, X, _ = saved("effects")
    assert_array_equal(*(model.sample_y(X, 3, random_state=1) for _ in range(2)))
    assert model.sample_y(X).shape == (len(X), 1)


def test_an_unseen_task_has_the_spread_that_task_features_explain_too():
    rng = np.random.default_rng(0)
    size = rng.normal(size=100).repeat(4)
    X = pd.DataFrame({"task": np.arange(100).repeat(4), "size": size, "x": rng.normal(size=400)})
    y = 3 * size + rng.normal(size=100).repeat(4) + 0.3 * rng.normal(size=400)
    model = LatentMTL(0, task_column="task", task_features=["size"]).fit(X, y)
    with pytest.warns(UnseenTaskWarning, match="2 of 3 tasks named"):
        draws = model.sample_coef(N, tasks=[500, 7, 500], random_state=0)[..., 0]
    assert_array_equal(draws[:, 0], draws[:, 2])
    assert_allclose(draws[:, 0].std(), model.intercept_.std(), rtol=0.25)
    assert_allclose(draws[:, 1].std(), model.intercept_std_[7], rtol=0.05)
    with pytest.raises(ValueError, match="500"):
        model.set_params(unknown_task="error").sample_coef(1, tasks=500)


def test_draws_that_would_not_fit_in_memory_are_refused():
    model, X, ids = saved("normal")
    with pytest.raises(ValueError, match=r"GiB.*totals"):
        model.sample_y(X, 10**13, **ids)
    with pytest.raises(ValueError, match=r"GiB.*fewer tasks"):
        model.sample_coef(10**13)
