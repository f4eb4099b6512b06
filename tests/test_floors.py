"""The oldest supported versions: that CI pins them, and behaviour that older ones get wrong.

Dask's floor is held by ``distributed/test_predict.py`` and the Parquet test in
``distributed/test_fit.py``, and NumPy's by ``saving/test_saved_models.py`` as well.
"""

import pickle
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from packaging.requirements import Requirement
from packaging.version import Version
from sklearn.metrics import r2_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import ThreadpoolController

from latentmtl import LatentMTL
from latentmtl.priors import NormalPrior
from tests.hard_inputs.cases import simulate

ROOT = Path(__file__).parents[1]
PATIENCE = 60  # Seconds. Only a thread that has failed leaves another to wait so long.


def versions(lines, operator):
    """Map each package to the versions that follow the operator in its requirements."""
    found = {}
    for each in map(Requirement, lines):
        own = {Version(part.version) for part in each.specifier if part.operator == operator}
        found.setdefault(each.name, set()).update(own)
    return found


def test_ci_pins_every_floor():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = [lines for name, lines in project["optional-dependencies"].items() if name != "docs"]
    floors = versions(sum(extras, project["dependencies"]), ">=")
    del floors["latentmtl"]
    lines = (ROOT / ".ci" / "oldest.txt").read_text(encoding="utf-8").splitlines()
    assert versions([line for line in lines if "==" in line], "==") == floors


def test_a_pipeline_is_scored_with_the_routed_task():
    data, pipeline = simulate(), make_pipeline(StandardScaler(), LatentMTL(0))
    train, test = np.arange(len(data.y)).reshape(-1, 2).T
    seen, held = data.take(train), data.take(test)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline.fit(seen.X, seen.y, task=seen.task)
        expected = r2_score(held.y, pipeline.predict(held.X, task=held.task))
        assert pipeline.score(held.X, held.y, task=held.task) == pytest.approx(expected)
        options = {"cv": [(train, test)], "params": {"task": data.task}, "error_score": "raise"}
        assert_allclose(cross_val_score(pipeline, data.X, data.y, **options), expected)


def test_a_model_pickled_under_numpy_2_opens():
    content = (ROOT / "tests" / "saving" / "models" / "format1" / "normal.pkl").read_bytes()
    assert b"numpy._core" in content  # The module that NumPy 1 calls numpy.core.
    saved = pickle.loads(content)
    assert_allclose(saved["model"].coef_, saved["answers"]["fitted coef"], atol=1e-8)


def in_a_thread(function):
    """From threadpoolctl 3.8, others cannot change a limit while the thread that set it lives."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_overlapping_fits_give_blas_its_threads_back():
    """The second fit starts while the first holds BLAS at one thread, and ends after it."""
    blas = ThreadpoolController().select(internal_api="openblas")
    if not blas.info():
        pytest.skip("needs OpenBLAS")
    data, first_is_in, second_is_in = simulate(), Event(), Event()

    def n_threads():
        return {library["num_threads"] for library in blas.info()}

    def fit(has_arrived, wait):
        class Pausing(NormalPrior):
            def infer(self, *arguments):
                has_arrived.set()
                wait()
                return super().infer(*arguments)

        LatentMTL(1, prior=Pausing(), n_jobs=2).fit(data.X, data.y, task=data.task)

    original = in_a_thread(lambda: blas.limit(limits=2))
    try:
        with ThreadPoolExecutor(2) as pool:
            first = pool.submit(fit, first_is_in, lambda: second_is_in.wait(PATIENCE))
            first_is_in.wait(PATIENCE)
            during = n_threads()
            pool.submit(fit, second_is_in, first.result).result()
        assert (during, n_threads()) == ({1}, {2})
    finally:
        in_a_thread(original.restore_original_limits)
