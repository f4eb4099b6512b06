"""Awkward data that must fit, with finite results and no numerical warning."""

from contextlib import nullcontext
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor

from latentmtl import LatentMTL
from latentmtl._warnings import DataWarning
from tests.hard_inputs.cases import (
    Data,
    allow_empty_clusters,
    assert_sound,
    expected,
    figures,
    fit,
    models,
    paired_with,
    share_out,
    simulate,
)

pytestmark = allow_empty_clusters
some_models = share_out(5)


@cache
def plain(name):
    data = simulate(name)
    model = fit(name, data)
    return data, model, assert_sound(model, data)


def warns_of(pattern, is_due):
    return pytest.warns(DataWarning, match=pattern) if is_due else nullcontext()


def distance(first, second):
    return np.sqrt(np.mean((first - second) ** 2))


def pooled(name, data):
    if name.endswith("logistic"):
        return LogisticRegression(C=100).fit(data.X, data.y).predict_proba(data.X)[:, 1]
    peer = PoissonRegressor(alpha=0) if name.endswith("poisson") else LinearRegression()
    return peer.fit(data.X, data.y).predict(data.X)


@some_models[0]
def test_identical_tasks_give_the_pooled_fit(name):
    data = simulate(name, sizes=(10,) * 40, spread=0.0)
    settings = {"inference": "point", "n_components": "auto"} if name.startswith("point") else {}
    predicted = assert_sound(fit(name, data, **settings), data)
    reference = pooled(name, data)
    # Separate fits would be about 0.55 of the noise away: three weights from ten rows.
    assert distance(predicted, reference) < 0.25 * distance(data.y, reference)


SHAPES = {
    "fewer rows than features": ((3,) * 20, 6),
    "one row each": ((1,) * 60, 2),
    "two tasks": ((15, 15), 2),
    "one huge task": ((1500,) + (2,) * 10, 2),
}


@pytest.mark.parametrize(("shape", "name"), paired_with(SHAPES))
def test_awkward_sizes(shape, name):
    sizes, n_features = SHAPES[shape]
    data = simulate(name, sizes, n_features)
    # Poisson counts have a known variance, so one of them does show a task's level.
    is_unidentified = shape == "one row each" and "poisson" not in name and "markov" not in name
    with warns_of("one row", is_unidentified):
        model = fit(name, data)
    assert model.coef_.shape == (len(sizes), n_features)
    assert distance(assert_sound(model, data), data.y) < data.y.std()


@some_models[1]
def test_duplicate_zero_and_constant_columns(name):
    # Enough rows to settle the clusters: between optima that tie, any change may tip the fit.
    data = simulate(name, sizes=(60,) * 8)
    reference = assert_sound(fit(name, data, n_init="auto"), data)
    twice = data.with_columns(data.X[:, 0])
    with warns_of("aliased.*'x0', 'x2'", "point" not in name):
        predicted = assert_sound(fit(name, twice, n_init="auto"), twice)
    assert distance(predicted, reference) < 0.1 * data.y.std()
    idle = data.with_columns(np.zeros(len(data.y)), np.full(len(data.y), 0.1))
    model = fit(name, idle, n_init="auto")
    assert distance(assert_sound(model, idle), reference) < 0.05 * data.y.std()
    assert_allclose(model.coef_[:, 2:], 0, atol=1e-12)


@some_models[2]
def test_one_hot_columns_that_sum_to_one(name):
    data = simulate(name)
    levels = np.eye(3)[np.arange(len(data.y)) % 3]
    both = data.with_columns(levels), data.with_columns(levels[:, 1:])
    with warns_of("aliased.*'x2', 'x3', 'x4'", "point" not in name):
        full, reduced = (assert_sound(fit(name, each), each) for each in both)
    assert distance(full, reduced) < 0.15 * data.y.std()


@some_models[3]
def test_column_constant_within_every_task(name):
    data, _, reference = plain(name)
    wider = data.with_columns(np.sin(data.task))
    assert distance(assert_sound(fit(name, wider), wider), reference) < 0.15 * data.y.std()


@models(point=False)
def test_scale_and_origin_of_a_column(name):
    data, model, reference = plain(name)
    moved = replace(data, X=data.X * [1e6, 1.0] + [0.0, 2000.0])
    other = fit(name, moved)
    assert_allclose(assert_sound(other, moved), reference, atol=1e-5)
    for key in ("coef_", "coef_std_", "mean_coef_", "components_"):
        assert_allclose(getattr(other, key) * [1e6, 1], getattr(model, key), atol=1e-4, err_msg=key)
    assert_allclose(other.intercept_ + 2000 * other.coef_[:, 1], model.intercept_, atol=1e-4)
    variances = [each.task_covariance_[..., 1, 1] for each in (other, model)]
    assert_allclose(variances[0] * 1e12, variances[1], atol=1e-4)
    assert other.lower_bound_ == pytest.approx(model.lower_bound_, abs=1e-3)


@pytest.mark.parametrize("name", ["point-gaussian", "point-logistic", "point-clusters-gaussian"])
def test_point_estimates_ignore_a_columns_origin_and_survive_its_scale(name):
    data, _, reference = plain(name)
    shifted, scaled = replace(data, X=data.X + 2000), replace(data, X=data.X * [1e6, 1.0])
    assert_allclose(assert_sound(fit(name, shifted), shifted), reference, atol=1e-5)
    assert distance(assert_sound(fit(name, scaled), scaled), data.y) < 0.8 * data.y.std()


@models("gaussian")
@pytest.mark.parametrize(("scale", "shift"), [(1e6, 0.0), (1.0, 1e9)])
def test_scale_and_origin_of_y(name, scale, shift):
    data, model, reference = plain(name)
    other = fit(name, replace(data, y=data.y * scale + shift))
    assert_allclose((assert_sound(other, data) - shift) / scale, reference, atol=1e-4)
    powers = {"noise_variance_": 2, "task_noise_variance_": 2, "task_covariance_": 2, "latent_": 0}
    for key, value in figures(other).items():
        if not key.startswith("lower_bound") and not key.endswith("penalty_"):
            moved = value - shift * (key in ("intercept_", "mean_intercept_"))
            assert_allclose(
                moved / scale ** powers.get(key, 1), getattr(model, key), atol=1e-3, err_msg=key
            )
    if model.inference_ == "variational":
        bound = other.lower_bound_ + len(data.y) * np.log(scale)
        assert bound == pytest.approx(model.lower_bound_, abs=1e-3)


@models("gaussian")
def test_noiseless_and_constant_tasks_keep_their_data(name):
    data = simulate(name, sizes=(40,) * 8)
    y = np.select([data.task == 0, data.task == 1], [data.X @ [1.0, -1.0], 1.0], data.y)
    model = fit(name, replace(data, y=y))
    assert distance(assert_sound(model, data)[:80], y[:80]) < 0.15
    assert np.min(model.noise_variance_) > 0


@models("gaussian")
@pytest.mark.parametrize("slopes", [0.0, 1.0], ids=["constant y", "exact lines"])
@pytest.mark.filterwarnings("ignore:The Dirichlet process")  # Each line is an atom of its own.
def test_no_noise_anywhere(name, slopes):
    data = simulate(name)
    y = 3.0 + slopes * data.X[:, 0] * np.cos(data.task)
    model = fit(name, replace(data, y=y))
    limit = 0.2 if name.startswith("point") else 1e-3  # Given penalties shrink whatever the noise.
    assert distance(assert_sound(model, data), y) < limit
    assert np.min(model.noise_variance_) > 0


@models("logistic")
def test_tasks_with_one_class(name):
    data = simulate(name)
    y = np.select([data.task == 0, data.task == 1], [0, 1], data.y)
    model = fit(name, replace(data, y=np.array(["no", "yes"])[y]))
    chance = assert_sound(model, data)
    assert_array_equal(model.classes_, ["no", "yes"])
    assert 0.01 < chance[data.task == 0].mean() < 0.5 < chance[data.task == 1].mean() < 0.99


@models("logistic")
@pytest.mark.parametrize("by", ["column", "task"])
def test_complete_separation(name, by):
    data = simulate(name)
    y = data.X[:, 0] > 0 if by == "column" else data.task % 2 == 0
    with warns_of("constant within every task", by == "task"):
        model = fit(name, replace(data, y=y))
    chance = assert_sound(model, data)
    assert ((chance > 0.5) == y).mean() > 0.95
    assert 1e-4 < np.median(np.minimum(chance, 1 - chance)) < 0.2


@models("poisson")
def test_large_counts_with_unscaled_covariates_and_tasks_of_zeros(name):
    data = simulate(name)
    rate = np.exp(8 + data.X[:, 0] + np.cos(data.task)) * (data.task > 1)
    counts = Data(
        data.X * [5e4, 30] + [1e5, 2000], np.random.default_rng(0).poisson(rate), data.task
    )
    predicted = assert_sound(fit(name, counts), counts)
    assert_allclose(predicted[rate > 0], rate[rate > 0], rtol=0.15)
    assert np.median(predicted[rate == 0]) < 1


@models("poisson")
def test_counts_that_are_all_zero(name):
    data = simulate(name)
    assert assert_sound(fit(name, replace(data, y=0 * data.y)), data).max() < 0.05


@models("poisson")
@pytest.mark.parametrize("shared", [None, [2]])
def test_rare_level_with_no_events(name, shared):
    data = simulate(name, sizes=(30,) * 12)
    is_rare = np.isin(np.arange(360), [5, 100, 333])
    data = replace(data.with_columns(is_rare), y=data.y * ~is_rare)
    model = fit(name, data, shared_features=shared)
    mean, std = model.predict(data.X[is_rare], task=data.task[is_rare], return_std=True)
    assert (mean < 0.5).all()
    assert (std < 2).all()


@some_models[4]
def test_more_components_than_the_data_hold(name):
    data = simulate(name, sizes=(15,) * 3)
    model = fit(name, data, n_components=4)
    assert model.latent_.shape == (3, 4)
    assert distance(assert_sound(model, data), data.y) < data.y.std()


def test_empty_clusters_are_reported():
    data = simulate(sizes=(15,) * 4)
    with pytest.warns(UserWarning, match="empty"):
        LatentMTL(6, prior="multinomial", random_state=0).fit(data.X, data.y, task=data.task)


@models()
def test_inputs_are_never_written_to(name):
    data, _, reference = plain(name)
    X, y, task, weight = data.X.copy(), data.y.astype(float), data.task.copy(), np.ones(len(data.y))
    for array in (X, y, task, weight):
        array.flags.writeable = False
    model = fit(name, Data(X, y, task), weight)
    assert_allclose(expected(model, X, task), reference, atol=1e-6)
    assert model.adapt(X, y, weight, task=task).score(X, y, weight, task=task) > 0
