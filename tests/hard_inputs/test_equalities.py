"""Different ways to give the same data, which must give the same model."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from latentmtl import LatentMTL
from latentmtl._numerics import threads
from tests.hard_inputs.cases import (
    MODELS,
    Data,
    allow_empty_clusters,
    expected,
    figures,
    fit,
    make,
    models,
    share_out,
    simulate,
)

pytestmark = allow_empty_clusters
some_models = share_out(3)

NAMES = st.sampled_from(list(MODELS))
SEEDS = st.integers(0, 2**16)
SIZES = st.lists(st.integers(1, 15), min_size=5, max_size=9).map(lambda sizes: [20, *sizes])
TOLERANCE = 1e-5


def examples(count):
    phases = [Phase.generate]
    return settings(
        max_examples=count, derandomize=True, deadline=None, database=None, phases=phases
    )


def assert_same(first, second, data):
    """Compare two models on known tasks and on a new one."""
    task = np.where(np.arange(len(data.y)) % 5, data.task, data.task.max() + 1)
    both = [expected(m.set_params(unknown_task="prior"), data.X, task) for m in (first, second)]
    assert_allclose(*both, rtol=TOLERANCE, atol=TOLERANCE)
    assert first.lower_bound_ == pytest.approx(second.lower_bound_, rel=TOLERANCE)


@models()
def test_shuffled_sparse_weighted_rows(name):
    """Try every model on all three changes at once. The next tests vary the data for each."""
    data, rng = simulate(name, (20, 1, 7, 12, 3, 15, 9, 12)), np.random.default_rng(0)
    data = replace(data, X=np.where(np.abs(data.X) > 0.5, data.X, 0.0))
    weight, order = rng.integers(0, 4, len(data.y)), rng.permutation(len(data.y))
    weight[20] = 2  # The task of one row stays.
    repeated = data.take(np.repeat(np.arange(len(weight)), weight))
    stored = replace(data, X=sparse.csr_array(data.X)).take(order)
    assert_same(fit(name, repeated), fit(name, stored, weight[order]), stored)


@examples(8)
@given(name=NAMES, sizes=SIZES, seed=SEEDS)
def test_rows_in_any_order(name, sizes, seed):
    data = simulate(name, sizes, seed=seed)
    shuffled = data.take(np.random.default_rng(seed).permutation(len(data.y)))
    assert_same(fit(name, data), fit(name, shuffled), data)


@examples(8)
@given(name=NAMES, sizes=SIZES, seed=SEEDS)
def test_weights_are_repeated_and_removed_rows(name, sizes, seed):
    data = simulate(name, sizes, seed=seed)
    weight = np.random.default_rng(seed).integers(0, 4, len(data.y)) * (data.task != 2)
    repeated = data.take(np.repeat(np.arange(len(weight)), weight))
    first, second = fit(name, data, weight), fit(name, repeated)
    assert_array_equal(first.tasks_, second.tasks_)
    assert_same(first, second, data)


@examples(8)
@given(name=NAMES, sizes=SIZES, seed=SEEDS)
def test_sparse_and_dense(name, sizes, seed):
    data = simulate(name, sizes, seed=seed)
    data = replace(data, X=np.where(np.abs(data.X) > 0.5, data.X, 0.0))
    stored = replace(data, X=sparse.csr_array(data.X))
    first, second = fit(name, data), fit(name, stored)
    assert_same(first, second, data)
    assert_same(first, second, stored)


@some_models[0]
def test_columns_of_y_and_long_form(name):
    compare_columns_and_long_form(name, n_tasks=6, seed=1)


@examples(6)
@given(name=NAMES, n_tasks=st.integers(4, 8), seed=SEEDS)
def test_columns_of_y_and_long_form_on_varied_data(name, n_tasks, seed):
    compare_columns_and_long_form(name, n_tasks, seed)


def compare_columns_and_long_form(name, n_tasks, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(20, 2))
    Y = simulate(name, (20,) * n_tasks, seed=seed, X=np.tile(X, (n_tasks, 1))).y
    Y = Y.reshape(n_tasks, 20).T.astype(float)
    Y[rng.random(Y.shape) < 0.2] = np.nan
    weight = rng.integers(1, 3, 20)
    row, task = np.nonzero(~np.isnan(Y))
    long = Data(X[row], Y[row, task], task)
    first, second = make(name).fit(X, Y, weight), fit(name, long, weight[row])
    assert_same(first, second, long)
    assert_allclose(expected(first, X)[row, task], expected(first, long.X, task), atol=1e-10)
    score = second.score(long.X, long.y, weight[row], task=task)
    assert first.score(X, Y, weight) == pytest.approx(score, abs=TOLERANCE)


@some_models[1]
def test_tasks_under_other_names(name):
    data = simulate(name)
    # A chain runs in the order of its ids; the other priors have none.
    names = np.arange(12) + 100 if "markov" in name else np.array(list("hcakebjdlgfi"))
    first, second = fit(name, data), fit(name, replace(data, task=names[data.task]))
    renamed = expected(second, data.X, names[data.task])
    assert_allclose(expected(first, data.X, data.task), renamed, rtol=TOLERANCE, atol=TOLERANCE)


@examples(25)
@given(
    name=st.sampled_from(["normal-gaussian", "full-gaussian"]),
    labels=st.one_of(
        st.lists(kind, min_size=6, max_size=6, unique_by=lambda label: "".join(str(label).split()))
        for kind in (
            st.integers(-(2**63), 2**63 - 1),
            st.text("aB1 é_").filter(lambda text: text.strip(" _")),
            st.dates(),
        )
    ),
    as_category=st.booleans(),
)
def test_ids_of_any_kind(name, labels, as_category):
    data = simulate(name, (10,) * 5)
    ids = [labels[k] for k in data.task]
    if as_category:  # In an order of their own, and with one unused.
        ids = pd.Categorical(ids, categories=labels[::-1])
    ranks = np.argsort(np.argsort(np.array(labels[:5], dtype=object)))
    first, second = (
        fit(name, replace(data, task=ranks[data.task])),
        fit(name, replace(data, task=ids)),
    )
    assert_array_equal(first.coef_, second.coef_)
    assert_array_equal(
        first.predict(data.X, task=ranks[data.task]), second.predict(data.X, task=ids)
    )


@examples(6)
@given(name=NAMES, sizes=SIZES, seed=SEEDS, library=st.sampled_from([pd, pl]))
def test_frames_and_arrays(name, sizes, seed, library):
    data = simulate(name, sizes, seed=seed)
    model = make(name, task_column="store").fit(data.frame(library), library.Series(data.y))
    reference = expected(fit(name, data), data.X, data.task)
    for other in (pd, pl):
        assert_allclose(
            expected(model, data.frame(other)), reference, rtol=TOLERANCE, atol=TOLERANCE
        )


@some_models[2]
def test_a_row_alone_or_in_a_batch(name):
    data = simulate(name)
    model = fit(name, data, unknown_task="prior")
    X, task = data.X[:6], np.array([3, 14, 0, 12, -2, 3])
    alone = [expected(model, X[[i]], task[[i]])[0] for i in range(6)]
    assert_allclose(expected(model, X, task), alone, rtol=1e-9)


@pytest.mark.parametrize("return_std", [False, True])
def test_predicting_a_row_allocates_nothing_for_the_other_tasks(return_std):
    peaks = []
    for n_tasks in (20, 20_000):
        data = simulate(sizes=(4,) * n_tasks)
        model = fit("normal-gaussian", data, n_components=1, tol=1.0)
        model.predict(data.X[:1], task=[5], return_std=return_std)
        tracemalloc.start()
        model.predict(data.X[:1], task=[5], return_std=return_std)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 10_000  # Less than a byte for each task.


@models("gaussian")
def test_predict_is_the_product_with_the_weights(name):
    data = simulate(name)
    data = replace(data, X=data.X * [3.0, 0.1] + [5.0, -1.0])
    model = fit(name, data)
    product = (data.X * model.coef_[data.task]).sum(1) + model.intercept_[data.task]
    assert_allclose(model.predict(data.X, task=data.task), product, atol=1e-10)
    if model.inference_ == "variational":
        assert_allclose(
            model.predict(data.X, task=data.task, return_std=True)[0], product, atol=1e-8
        )


@pytest.mark.parametrize(
    "name", [n for n in MODELS if n.endswith("gaussian") or n.startswith(("normal", "multinomial"))]
)
def test_one_seed_gives_one_model_on_any_number_of_threads(name, monkeypatch):
    monkeypatch.setattr(threads, "BLOCK_SIZE", 400)  # So that there are blocks to share out.
    data = simulate(name, sizes=(20, 5, 9, 20, 14, 3) * 2)
    first, second = (fit(name, data, n_jobs=n, unknown_task="prior") for n in (None, 2))
    for key, value in figures(first).items():
        assert_array_equal(getattr(second, key), value, err_msg=key)
    assert_array_equal(expected(first, data.X, 99), expected(second, data.X, 99))


@pytest.mark.parametrize("seed", [int, np.random.RandomState, np.random.default_rng])
def test_every_kind_of_seed_repeats(seed):
    data = simulate(spread=0.2)
    first, second = (
        LatentMTL(2, prior="multinomial", n_init=2, random_state=seed(3)).fit(
            data.X, data.y, task=data.task
        )
        for _ in range(2)
    )
    assert_array_equal(first.coef_, second.coef_)
