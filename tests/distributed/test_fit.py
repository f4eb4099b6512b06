from collections import Counter

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from latentmtl import SingleTaskWarning
from latentmtl._distributed import partitions, source
from latentmtl.likelihoods import GaussianLikelihood
from latentmtl.priors import DirichletProcessPrior, MultinomialPrior
from tests.distributed.frames import (
    FEATURES,
    assert_same_fit,
    cut,
    fit_both,
    join,
    make_frame,
    model,
)

PRIORS = {
    "normal": (1, "normal"),
    "laplace": (1, "laplace"),
    "markov": (1, "markov"),
    "multinomial": (2, "multinomial"),
    "gated": (2, MultinomialPrior(shared_covariance=False, gated=True)),
    "dirichlet_process": (1, DirichletProcessPrior(max_atoms=3)),
}


# Only the number of a prior's branches changes the passes over rows that are not Gaussian.
@pytest.mark.parametrize(
    ("prior", "likelihood"),
    [
        *((prior, "gaussian") for prior in PRIORS),
        ("normal", "poisson"),
        ("markov", "logistic"),
        ("multinomial", "poisson"),
        ("dirichlet_process", "logistic"),
    ],
)
def test_every_prior_and_likelihood_equals_the_fit_in_memory(prior, likelihood):
    frame = make_frame(likelihood)
    size, prior = PRIORS[prior]
    # Both fits take the same steps, so a short run is as strict a comparison as a long one.
    estimator = model(size, prior=prior, likelihood=likelihood, n_init=1, tol=0.5)
    estimator.set_params(task_features=["size"], offset_column="offset")
    columns = [*FEATURES, "size", "offset"]
    assert_same_fit(*fit_both(estimator, frame, cut(frame, 10, 400), columns, weight="w"))


@pytest.mark.parametrize(
    "settings",
    [
        {"n_components": "auto"},
        {"covariance_type": "full", "regularization": 0},
        {"covariance_type": "spherical", "fit_intercept": False},
        {"shared_features": ["a"], "fit_mean": False},
        {"likelihood": GaussianLikelihood(noise="task")},
    ],
    ids=str,
)
def test_other_settings(settings):
    frame = make_frame().assign(b=lambda rows: rows["b"] - 2000)
    assert_same_fit(*fit_both(model(**settings, tol=1e-2), frame, cut(frame, 300)))


@pytest.mark.parametrize("kind", ["strings", "unknown categories", "dates", "floats"])
def test_kinds_of_ids(kind):
    frame = make_frame().sort_values("task", ascending=False)
    frame["task"] = {
        "dates": np.datetime64("2020-01-01") + frame["task"].to_numpy().astype("timedelta64[D]"),
        "floats": frame["task"] * 1e3,
    }.get(kind, "store" + frame["task"].astype(str))
    lazy = cut(frame, 100, 100, 500)
    if kind == "unknown categories":
        lazy = lazy.astype({"task": "category"})
        assert not lazy["task"].cat.known
    assert_same_fit(*fit_both(model(), frame, lazy))


def test_markov_follows_ordered_categories():
    frame = make_frame()
    weeks = [f"week{j}" for j in range(30)]
    frame["task"] = pd.Categorical.from_codes(frame["task"] + 2, weeks, ordered=True)
    found, expected = fit_both(model(1, prior="markov", tol=1e-2), frame, cut(frame, 5, 300))
    assert_same_fit(found, expected)
    assert found.tasks_.tolist() == weeks[2:26]


def test_empty_and_weightless_partitions_are_left_out():
    frame = make_frame()
    frame.loc[100:199, ["w", "task", "a"]] = 0, 99, np.nan
    found, expected = fit_both(model(), frame, cut(frame, 0, 100, 200, 200, 720), weight="w")
    assert_same_fit(found, expected)
    assert 99 not in found.tasks_


def test_a_partition_may_hold_one_class():
    frame = make_frame("logistic").sort_values("y", ascending=False)
    frame["y"] = np.array(["no", "yes"])[frame["y"]]
    estimator = model(likelihood="logistic", tol=1e-2)
    assert_same_fit(*fit_both(estimator, frame, cut(frame, 50, 650)))


def test_ids_and_weights_as_arguments():
    frame = make_frame()
    found, expected = (
        model(task_column=None).fit(each[["a", "b"]], each["y"], 2.0, task=each["task"])
        for each in (cut(frame, 300), frame)
    )
    assert_same_fit(found, expected)


def test_no_ids_is_one_task():
    frame = make_frame()
    with pytest.warns(SingleTaskWarning) as caught:
        fits = fit_both(model(task_column=None), frame, cut(frame, 300), ["a", "b"])
    assert [each.filename for each in caught] == [caught[1].filename] * 2
    assert_same_fit(*fits)


def test_parquet_columns_that_dask_would_partition_differently(tmp_path):
    frame = make_frame()
    cut(frame, *range(72, 720, 72)).to_parquet(tmp_path)
    X, y = dd.read_parquet(tmp_path, columns=FEATURES), dd.read_parquet(tmp_path)["y"]
    assert len(partitions.Partitions.zipped(X, y).keys) == 10
    assert_same_fit(model().fit(X, y), model().fit(frame[FEATURES], frame["y"]))


def test_filtered_and_shuffled_frame():
    frame = make_frame()
    lazy = dd.from_pandas(frame, npartitions=3)
    lazy = lazy[lazy["a"] > -1].shuffle("task")
    assert_same_fit(*fit_both(model(), frame[frame["a"] > -1], lazy))


def test_neither_threads_nor_waves_change_a_bit(monkeypatch):
    lazy = cut(make_frame("logistic"), 100, 200, 300)
    estimator = model(likelihood="logistic", tol=1e-2)
    expected = estimator.fit(lazy[FEATURES], lazy["y"]).coef_
    monkeypatch.setattr(source, "WAVE_BYTES", 0)
    with dask.config.set(scheduler="threads"):
        np.testing.assert_array_equal(estimator.fit(lazy[FEATURES], lazy["y"]).coef_, expected)


def test_waves_are_bounded_and_complete():
    waves = [list(wave) for wave in partitions._waves([30, 4, 6, 1, 20, 2], 10)]
    assert waves == [[0], [1, 2], [3], [4], [5]]


def count_reads(estimator, frame):
    """Fit, and return how many times each of the three partitions was produced."""
    reads = []

    def read(start):
        reads.append(start)
        return frame.iloc[start : start + 240]

    lazy = dd.from_map(read, [0, 240, 480], meta=frame.iloc[:0])
    estimator.fit(lazy[FEATURES], lazy["y"], lazy["w"])
    return list(Counter(reads).values())


def test_gaussian_data_takes_six_passes_whatever_the_iterations():
    """Two of them look for gross errors."""
    rough, fine = model(tol=1.0), model("auto", prior="multinomial", tol=1e-9)
    assert count_reads(rough, make_frame()) == count_reads(fine, make_frame()) == [6, 6, 6]
    assert fine.n_iter_ > rough.n_iter_


def test_all_branches_share_a_pass(monkeypatch):
    branches, original = [], source.PartitionedTable.evidence_for_each

    def spy(self, function, posteriors):
        branches.append(len(posteriors))
        return original(self, function, posteriors)

    monkeypatch.setattr(source.PartitionedTable, "evidence_for_each", spy)
    estimator = model(2, prior="multinomial", likelihood="logistic", n_init=1, tol=0.5)
    reads = count_reads(estimator, make_frame("logistic"))
    assert reads == [4 + len(branches)] * 3
    assert branches[-1] == 2


def test_a_partition_exchanges_only_its_own_tasks(monkeypatch):
    frame = make_frame("logistic").sort_values("task")
    sizes, original = set(), source._evidence

    def spy(scaling, centring, centres, function, shares, block):
        result = original(scaling, centring, centres, function, shares, block)
        if shares[0] is not None:
            sizes.add((len(shares[0].mean), len(shares[0].covariance), len(result[0][0])))
        return result

    monkeypatch.setattr(source, "_evidence", spy)
    lazy = cut(frame, 75)  # Two tasks and a half.
    model(likelihood="logistic", tol=1.0).fit(lazy[FEATURES], lazy["y"])
    assert sizes == {(3, 3, 3), (22, 22, 22)}


def test_partitions_may_differ_in_their_numeric_types():
    frame = make_frame()
    pieces = [frame[:300], frame[300:].astype({"task": float, "w": float})]
    assert_same_fit(*fit_both(model(), frame, join(pieces), weight="w"))
