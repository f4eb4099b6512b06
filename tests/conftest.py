import gc
import os
from contextlib import contextmanager
from pathlib import Path

import pytest

# Read when NumPy and Matplotlib are first imported, so they are set before any test module loads.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["MPLBACKEND"] = "Agg"

# Beginnings of test ids. These tests lean on other packages' interfaces, or take each numerical
# path once, so CI runs them on the oldest supported versions too.
OLDEST = (
    "data/test_awkward",
    "data/test_containers.py",
    "data/test_ids.py",
    "data/test_layouts.py",
    "data/test_timeline.py",
    "datasets/test_download.py",
    "datasets/test_loaders.py",
    "datasets/test_real_data.py::test_tables_are_ready_to_fit",
    "datasets/test_simulation.py::test_frames_and_arrays_agree",
    "distributed/test_fit.py::test_kinds_of_ids",
    "distributed/test_fit.py::test_parquet",
    "distributed/test_later_rows.py::test_score[gaussian",
    "distributed/test_predict.py",
    "distributed/test_refusals.py",
    "effects/test_trees.py",
    "evidence/test_linear_algebra.py",
    "evidence/test_row_space.py::test_the_fits_agree[normal-gaussian",
    "fast/test_fallback.py",
    "hard_inputs/test_equalities.py::test_shuffled_sparse_weighted_rows[normal",
    "hard_inputs/test_equalities.py::test_shuffled_sparse_weighted_rows[point",
    "hard_inputs/test_refusals.py",
    "inference/test_lme4.py",
    "likelihoods/test_expectations.py",
    "model_selection/test_scorers.py::test_ids_are_routed",
    "model_selection/test_split.py",
    "plot/test_plot.py::test_every_plot_that_applies_draws_on_the_given_axes[normal",
    "plot/test_plot.py::test_names_stay_text",
    "report/test_coef_table.py",
    "saving/test_saved_models.py",
    "service/test_size.py",
    "test_bottleneck.py::test_names_its_output",
    "test_bottleneck.py::test_sparse_rows",
    "test_estimator.py::test_fitted_attributes",
    "test_floors.py",
    "test_public_api.py",
    "test_sklearn.py::test_estimator_checks[gaussian",
    "test_sklearn.py::test_estimator_checks[logistic-check_classifier",
    "test_sklearn.py::test_grid_search[gaussian",
    "test_sklearn.py::test_cross_val",
    "test_text.py::test_sparse_labels",
    "test_transfer.py::test_quantiles",
)


def pytest_ignore_collect(collection_path, config):
    """Under ``-m oldest``, do not even import the files that have no such test."""
    if config.option.markexpr != "oldest" or not collection_path.match("test_*.py"):
        return None
    name = collection_path.relative_to(Path(__file__).parent).as_posix()
    return None if name.startswith(tuple(each.partition("::")[0] for each in OLDEST)) else True


@contextmanager
def after_the_first_worker():
    """In a new environment, let one worker compile the bytecode that all would compile at once."""
    if not (os.environ.get("PYTEST_XDIST_WORKER") and (path := os.environ.get("LATENTMTL_LOCK"))):
        yield
        return
    import fcntl

    with open(path, "a+b") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if lock.seek(0, os.SEEK_END):
            fcntl.flock(lock, fcntl.LOCK_UN)
        else:
            lock.write(b"taken")
        yield


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Spare the garbage collector the modules and the tests, which last for the whole run."""
    gc.disable()
    gc.set_threshold(20_000)  # Fits make many objects, and few cycles.
    try:
        with after_the_first_worker():
            return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)  # Before -m selects.
def pytest_collection_modifyitems(items):
    # A process parses each data set and fits each saved case once, so let one take them all.
    sharing = {
        item.module
        for item in items
        if "real_data" in item.fixturenames or {"fit_case", "PAGES"} & vars(item.module).keys()
    }
    items.sort(key=lambda item: item.module not in sharing)
    for item in items:
        if item.get_closest_marker("oldest"):
            raise pytest.UsageError(f"List {item.nodeid} in OLDEST, or CI will not import it.")
        if item.nodeid.removeprefix("tests/").startswith(OLDEST):
            item.add_marker(pytest.mark.oldest)


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds the real data sets. Skips the test if there is none."""
    folder = os.environ.get("LATENTMTL_DATA")
    if not folder:
        pytest.skip("needs the real data: set LATENTMTL_DATA to a cache that holds it")
    return Path(folder).expanduser()


@pytest.fixture(scope="module")
def without_quadrature():
    """Skip the final correction, for tests that are not about it. It is much of a small fit."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("latentmtl.likelihoods.Likelihood._is_refined", False)
        yield
