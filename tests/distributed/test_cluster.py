"""Fits on two worker processes, which are reached over the loopback interface."""

import multiprocessing
import os
import signal
import time

import dask
import dask.dataframe as dd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from latentmtl import UnseenTaskWarning
from latentmtl._distributed.reading import PartitionRows
from latentmtl._distributed.source import PartitionedTable
from latentmtl._rows.rows import Rows
from latentmtl.effects import Drift, Group, Smooth
from tests.distributed.frames import (
    FEATURES,
    assert_same_effects,
    assert_same_fit,
    cut,
    fit_both,
    make_frame,
    model,
    with_effects,
)

distributed = pytest.importorskip("distributed")

PATIENCE = 120  # Seconds before a wait counts as a hang.


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    # Most of a worker's time would go to imports. A fork server makes them once for all.
    can_fork = "forkserver" in multiprocessing.get_all_start_methods()
    method = {"distributed.worker.multiprocessing-method": "forkserver" if can_fork else "spawn"}
    with dask.config.set(method):
        modules = ["distributed", "dask.dataframe", "latentmtl"]
        distributed.utils.get_mp_context().set_forkserver_preload(modules)
    with (
        dask.config.set(method),
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
            local_directory=tmp_path_factory.mktemp("workers"),
            memory_limit=None,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False, timeout=PATIENCE) as client,
    ):
        yield client


@pytest.fixture(autouse=True)
def on_cluster(one_thread, client):
    with dask.config.set(scheduler=client), client.as_current():
        yield


def from_parquet(frame, folder):
    with dask.config.set(scheduler="synchronous"):
        cut(frame, 200, 200, 400, 600).to_parquet(folder)
    return dd.read_parquet(folder)


def held(client):
    """The partitions of rows that the workers hold."""
    return {key: at for key, at in client.who_has().items() if at and "latentmtl_rows" in str(key)}


def test_fit_and_predictions_equal_those_in_memory(tmp_path):
    frame = make_frame()
    frame["task"] = "store" + frame["task"].astype(str)
    lazy = from_parquet(frame, tmp_path)
    found, expected = fit_both(model(1, tol=1e-2), frame, lazy, weight="w")
    assert_same_fit(found, expected)
    both = dask.compute(*found.predict(lazy[FEATURES], return_std=True))
    assert_allclose(both, expected.predict(frame[FEATURES], return_std=True), rtol=0, atol=1e-7)


def test_effects_equal_those_in_memory(tmp_path):
    frame, effects = with_effects(), [Group("clerk"), Smooth("a"), Drift("day")]
    lazy, columns = from_parquet(frame, tmp_path), [*FEATURES, "clerk", "day"]
    assert_same_effects(*fit_both(model(effects=effects), frame, lazy, columns), frame)


def test_errors_and_warnings_reach_the_client():
    frame = make_frame()
    lazy = cut(frame.assign(a=frame["a"].shift(fill_value=float("inf"))), 300)
    with pytest.raises(ValueError, match="Column 'a' of X contains NaN"):
        model().fit(lazy[FEATURES], lazy["y"])

    # The client repeats a worker's warning on a thread of its own, some time after the result.
    fitted = model().fit(frame[FEATURES], frame["y"])
    with pytest.warns(UnseenTaskWarning, match="5 of 5 rows") as caught:
        fitted.predict(cut(frame[FEATURES][:5].assign(task=99))).compute()
        wait_until(lambda: len(caught))


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_dask_knows_the_size_of_the_rows_that_it_may_spill():
    frame = make_frame()
    rows = Rows(frame[["a", "b"]].to_numpy(), frame["y"].to_numpy(), frame["task"].to_numpy(), 24)
    assert 0 <= dask.sizeof.sizeof(PartitionRows(rows)) - 720 * 4 * 8 < 200


@pytest.mark.usefixtures("without_quadrature")
def test_losing_a_worker_changes_nothing(client, tmp_path, monkeypatch):
    frame = make_frame("logistic")
    lazy = from_parquet(frame, tmp_path)
    estimator = model(likelihood="logistic", covariance_type="spherical", tol=0.3)  # Few passes.
    undisturbed, in_memory = fit_both(estimator, frame, lazy)
    assert_same_fit(undisturbed, in_memory)
    wait_until(lambda: not held(client))  # A finished fit leaves no rows behind.

    passes, original = [], PartitionedTable.evidence_for_each

    def lose_a_worker(self, function, posteriors):
        passes.append(function)
        if len(passes) == 3:
            (address, *_), *_ = held(client).values()
            os.kill(
                client.run(os.getpid, workers=[address])[address],
                getattr(signal, "SIGKILL", signal.SIGTERM),
            )
        return original(self, function, posteriors)

    before = set(client.nthreads())
    monkeypatch.setattr(PartitionedTable, "evidence_for_each", lose_a_worker)
    estimator.fit(lazy[FEATURES], lazy["y"])
    assert len(passes) > 3
    assert len(before - set(client.nthreads())) == 1
    assert_array_equal(estimator.coef_, undisturbed.coef_)
    assert_array_equal(estimator.lower_bounds_, undisturbed.lower_bounds_)
    client.wait_for_workers(2, timeout=PATIENCE)  # Closing is clean once it has been replaced.
