import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from latentmtl import LatentMTL
from latentmtl._numerics import threads
from latentmtl._numerics.batches import batches
from latentmtl._numerics.chain import Chain
from latentmtl._numerics.linalg import invert
from latentmtl.datasets import make_tasks


@pytest.mark.parametrize("count", [1, 50])
@pytest.mark.parametrize("order", [1, 5, 40])
def test_batched_inverses(count, order):
    roots = np.random.default_rng(0).normal(size=(count, order, order + 3))
    matrices = roots @ roots.swapaxes(1, 2)
    inverse, log_determinant = invert(matrices)
    assert_allclose(inverse, np.linalg.inv(matrices), atol=1e-9)
    assert_allclose(log_determinant, np.linalg.slogdet(matrices)[1])


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("n", [1, 2, 11, 64, 101])
def test_a_chain_equals_the_dense_inverse(n, width):
    rng = np.random.default_rng(n)
    root = rng.normal(size=(n, width, n, width)) * (np.eye(n) + np.eye(n, k=-1))[:, None, :, None]
    root = root.reshape(width * n, width * n)
    precision, shift = root @ root.T + np.eye(width * n), rng.normal(size=(n * width, 2))
    steps, by_step = np.arange(n), precision.reshape(n, width, n, width)
    chain = Chain(by_step[steps, :, steps], by_step[steps[:-1], :, steps[1:]])
    inverse, (covariance, cross) = np.linalg.inv(precision), chain.covariances
    assert_allclose(chain.solve(shift), inverse @ shift, atol=1e-10)
    by_step = inverse.reshape(by_step.shape)
    assert_allclose(covariance, by_step[steps, :, steps], atol=1e-10)
    assert_allclose(cross[:-1], by_step[steps[:-1], :, steps[1:]], atol=1e-10)
    assert_allclose(chain.log_determinant, np.linalg.slogdet(precision)[1])
    draws = chain.draw(np.eye(len(inverse)))
    assert_allclose(draws @ draws.T, inverse, atol=1e-10)


def test_batches_hold_each_row_once_with_little_padding():
    rng = np.random.default_rng(0)
    sizes = np.r_[50_000, 0, rng.geometric(0.3, 70_000)]
    task = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    seen, slots = [], 0
    for batch in batches(task, len(sizes), 6, 4000):
        assert (task[batch.index] == batch.tasks[:, None]).all()
        seen.append(batch.index.ravel() if batch.filled is None else batch.index[batch.filled])
        slots += batch.index.size
    assert_array_equal(np.sort(np.concatenate(seen)), np.arange(len(task)))
    assert slots < 1.25 * len(task)


@pytest.mark.parametrize("likelihood", ["gaussian", "logistic"])
def test_blocks_and_threads_do_not_change_the_fit(monkeypatch, likelihood):
    sizes = np.r_[900, 3 + np.arange(99) % 20]
    data = make_tasks(n_samples=sizes, likelihood=likelihood, random_state=0)
    model = LatentMTL(1, likelihood=likelihood, task_column="task")
    whole = model.fit(data.data, data.target).coef_
    monkeypatch.setattr(threads, "BLOCK_SIZE", 2**11)
    in_blocks = model.fit(data.data, data.target).coef_
    assert_allclose(in_blocks, whole, atol=1e-7)
    assert_array_equal(model.set_params(n_jobs=2).fit(data.data, data.target).coef_, in_blocks)
