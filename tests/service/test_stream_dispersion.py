"""A stream of Poisson counts learns its dispersion from all batches, and not from the first."""

import numpy as np
import pytest

from latentmtl import DataWarning, LatentMTL


def counts(shapes):
    """Yield a batch for each shape of the negative binomial, for which None is Poisson."""
    rng = np.random.default_rng(0)
    level = rng.normal(2, 0.5, 20)
    for size, shape in shapes:
        task, X = np.arange(size) % 20, rng.normal(size=(size, 1))
        rate = np.exp(level[task] + 0.3 * X[:, 0])
        yield X, rng.poisson(rate * (rng.gamma(shape, 1 / shape, size) if shape else 1)), task


def streamed_and_whole(first, later, **settings):
    batches = list(counts([(100, first)] + [(300, later)] * 8))
    streamed, whole = (LatentMTL(0, likelihood="poisson", **settings) for _ in range(2))
    for X, y, task in batches:
        streamed.partial_fit(X, y, task=task)
    X, y, task = map(np.concatenate, zip(*batches, strict=True))
    return streamed, whole.fit(X, y, task=task)


@pytest.mark.parametrize(("first", "later"), [(None, 2.0), (0.7, 8.0), (2.0, 2.0)])
def test_it_ends_where_a_fit_to_all_rows_does(first, later):
    streamed, whole = streamed_and_whole(first, later)
    assert streamed.likelihood_.shape_ == pytest.approx(later, rel=0.2)
    assert streamed.likelihood_.dispersion_ == pytest.approx(
        whole.likelihood_.dispersion_, rel=0.25
    )
    assert streamed.coef_std_.mean() == pytest.approx(whole.coef_std_.mean(), rel=0.3)
    [(X, y, task)] = counts([(4000, later)])
    low, high = streamed.predict_interval(X, task=task).T
    assert np.mean((low <= y) & (y <= high)) == pytest.approx(0.92, abs=0.03)


def test_poisson_counts_stay_poisson():
    streamed, _ = streamed_and_whole(None, None)
    assert streamed.likelihood_.dispersion_ == pytest.approx(1, abs=0.1)
    assert not hasattr(streamed.likelihood_, "shape_")


def test_without_regularisation_a_dispersion_that_comes_later_is_named():
    model = LatentMTL(0, likelihood="poisson", regularization=0)
    (X, y, task), later = counts([(100, None), (1000, 1.0)])
    model.partial_fit(X, y, task=task)
    with pytest.warns(DataWarning, match="overdispersed"):
        model.partial_fit(later[0], later[1], task=later[2])
    assert not hasattr(model.likelihood_, "shape_")
