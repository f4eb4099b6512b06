"""What the data cannot settle is named, with its remedy, in a warning and in the summary."""

import pickle

import numpy as np
import pandas as pd
import pytest

from latentmtl import DataWarning, LatentMTL

RNG = np.random.default_rng(0)
TASK = np.repeat(np.arange(30), 20)
SOUND = pd.DataFrame({"shop": TASK, "a": RNG.normal(size=600), "b": RNG.normal(size=600), "w": 1.0})
NOISE = RNG.normal(size=600)
SOUND["y"] = RNG.normal(size=30)[TASK] + SOUND.a + NOISE

FAULTS = {
    "aliased": (SOUND.assign(c=2 * SOUND.a - 3), "aliased.*'a', 'c'\\..*Drop one"),
    "one row": (SOUND.assign(shop=np.arange(600)), "600 tasks has one row"),
    "constant label": (SOUND.assign(y=TASK % 3 == 0), "constant within every task"),
    "outlier": (
        SOUND.assign(y=SOUND.y.mask(SOUND.index % 41 == 6, NOISE - 999)),
        "keeps 15 targets far apart.*student_t",
    ),
}


@pytest.mark.parametrize("on_dask", [False, True])
@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_gets_one_warning_that_the_summary_repeats(fault, on_dask):
    frame, pattern = FAULTS[fault]
    likelihood = "logistic" if frame.y.dtype == bool else "gaussian"
    if on_dask:
        frame = pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=2)
    model = LatentMTL(0, likelihood=likelihood, task_column="shop", covariance_type="diag", tol=0.1)
    if on_dask and likelihood == "logistic":  # Every iteration is a pass over the partitions.
        model.set_params(regularization=5, tol=5.0, shared_features=["a", "b"])
    with pytest.warns(DataWarning, match=pattern) as caught:
        model.fit(frame.drop(columns=["y", "w"]), frame["y"], frame["w"])
    (warning,) = caught
    assert warning.filename == __file__
    summary = str(pickle.loads(pickle.dumps(model)).summary())
    assert "".join(str(warning.message).split()) in "".join(summary.split())


@pytest.mark.parametrize("weights", [None, 1 + TASK % 50, 1 + 0.5 * np.tanh(NOISE)])
def test_frequencies_and_weights_that_average_one_are_sound(weights):
    model = LatentMTL(task_column="shop").fit(SOUND[["shop", "a", "b"]], SOUND.y, weights)
    assert model.mean_coef_[0] == pytest.approx(1, abs=0.15)


def test_no_interval_has_zero_width():
    X = SOUND[["shop", "a", "b"]].assign(constant=1.0)
    model = LatentMTL(0, regularization=0, shared_features=["a"], task_column="shop")
    table = model.fit(X, SOUND.a + NOISE).coef_table().set_index("feature")
    assert table.loc["constant", "std"].isna().all()
    assert (table.drop("constant")["std"] > 0.003).all()
    assert np.allclose(table.loc["a", "std"], 600**-0.5, rtol=0.1)
