import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

from latentmtl import LatentMTL, plot
from tests.saving.cases import CASES, PENALTIES, fit_case, simulate

plt = pytest.importorskip("matplotlib.pyplot")


def fitted(name):
    return fit_case(name)[0]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def line(ax, label):
    (found,) = [each for each in ax.lines if each.get_label() == label]
    return found


def texts(labels):
    return [label.get_text() for label in labels]


@pytest.mark.parametrize("name", CASES)
def test_every_plot_that_applies_draws_on_the_given_axes(name):
    model, plots = fitted(name), [plot.coefficients]
    plots += [plot.shrinkage] * (hasattr(model, "coef_std_") and "compact" not in name)
    # The other plots see a likelihood only in the shape of the weights.
    if CASES[name][1].keys() != {"likelihood"} or model.coef_.ndim > 2 or name == "choices":
        plots += [plot.convergence] + [plot.components, plot.latent] * bool(model.n_components_)
    for draw, ax in zip(plots, plt.Figure().subplots(len(plots), squeeze=False).flat, strict=True):
        assert draw(model, ax=ax) is ax
        assert ax.has_data()
    assert not plt.get_fignums()


def test_separate_estimates_are_least_squares_given_the_shared_weights():
    rng, sizes = np.random.default_rng(0), [9, 1, 4, 12, 6]
    task = np.repeat(np.arange(5), sizes)
    X = rng.normal([100.0, 0.0], [20.0, 1.0], (len(task), 2))
    y = rng.normal(size=5)[task] * X[:, 0] + 3 * X[:, 1] + rng.normal(size=len(task))
    model = LatentMTL(0, shared_features=[1]).fit(X, y, task=task)
    rest = y - X[:, 1] * model.mean_coef_[1]
    expected = np.array([np.polyfit(X[task == k, 0], rest[task == k], 1) for k in (2, 4, 0, 3)])
    ax = plot.shrinkage(model, "x0")
    assert texts(ax.get_xticklabels()) == ["1", "2", "4", "0", "3"]
    assert_allclose(line(ax, "separate").get_ydata(), expected[:, 0], rtol=1e-4)
    assert_array_equal(line(ax, "separate, too few rows").get_xdata(), [0])
    assert_array_equal(line(ax, "pooled").get_ydata(), model.coef_[[1, 2, 4, 0, 3], 0])
    intercepts = line(plot.shrinkage(model, "intercept"), "separate").get_ydata()
    assert_allclose(intercepts, expected[:, 1], atol=0.01)


def test_a_separate_logistic_estimate_is_near_the_log_odds_and_finite_without_events():
    X = pd.DataFrame({"site": np.repeat(np.arange(4), 200)})
    events = np.array([0, 40, 100, 150])
    y = np.tile(np.arange(200), 4) < np.repeat(events, 200)
    model = LatentMTL(0, likelihood="logistic", task_column="site").fit(X, y)
    separate = line(plot.shrinkage(model), "separate").get_ydata()
    assert_allclose(separate[1:], np.log(events[1:] / (200 - events[1:])), atol=0.02)
    assert -10 < separate[0] < model.intercept_[0]


def test_the_forest_shows_the_intervals_of_the_table():
    model = fitted("poisson")
    ax = plot.coefficients(model, "x0", coverage=0.5)
    table = model.coef_table(0.5).query("feature == 'x0'").sort_values("estimate", ascending=False)
    assert texts(ax.get_yticklabels()) == table.task.tolist()
    assert_allclose(np.array(ax.collections[0].get_segments())[..., 0], table[["lower", "upper"]])
    ax = plot.coefficients(model, 0, tasks=["store 5", "store 2"])
    assert_array_equal(line(ax, "estimate").get_xdata(), model.coef_[[5, 2], 0])


def test_components_are_drawn_in_either_units():
    X, y, task = simulate("long", "gaussian", 8, 12, seed=1)
    X = X * [100.0, 1.0] + 7
    model = LatentMTL(1).fit(X, y, task=task)
    intercept, slopes = model.components_intercept_, model.components_[0]
    raw, scaled = (plot.components(model, standardize=flag).images[0] for flag in (False, True))
    assert_allclose(raw.get_array()[:, 0], np.r_[intercept, slopes])
    expected = np.r_[intercept + slopes @ X.mean(0), slopes * X.std(0)]
    assert_allclose(scaled.get_array()[:, 0], expected)


def test_the_map_colours_clusters():
    model = fitted("multinomial")
    groups = plot.latent(model).collections
    assert [len(each.get_offsets()) for each in groups] == np.bincount(model.task_labels_).tolist()
    assert not np.array_equal(groups[0].get_facecolor(), groups[1].get_facecolor())
    first, second = (np.sign(each.get_offsets()[:, 0]) for each in groups)
    assert set(first) == {-second[0]}


def test_a_chain_is_drawn_in_the_order_of_time():
    X, y, task = simulate("long", "gaussian", 8, 12, seed=1)
    model = LatentMTL(2, prior="markov", tol=0.1).fit(X, y, task=2 * task)
    model = model.adapt(X[:3], y[:3], task=3)
    order = np.argsort(model.tasks_)
    drawn = line(plot.latent(model), "component 1")
    assert_array_equal(drawn.get_xdata(), model.tasks_[order])
    assert_array_equal(drawn.get_ydata(), model.latent_[order, 1])
    path = plot.latent(model, components=(1, 0)).lines[0]
    assert_array_equal(path.get_xydata(), model.latent_[order, ::-1])

    weeks = pd.Categorical.from_codes(task, list("hgfedcba"), ordered=True)
    ax = plot.latent(model.fit(X, y, task=weeks))
    assert texts(ax.get_xticklabels()) == list("hgfedcba")


def test_convergence_shows_the_objective_or_its_gains():
    model = fitted("normal")
    assert_array_equal(plot.convergence(model).lines[0].get_ydata(), model.lower_bounds_)
    gains = plot.convergence(model, gains=True).lines[0].get_ydata()
    assert_allclose(gains.sum(), np.ptp(model.lower_bounds_))


@pytest.mark.parametrize("draw", [plot.shrinkage, plot.coefficients, plot.components, plot.latent])
def test_names_stay_text(draw):
    X, y, task = simulate("long", "gaussian", 8, 12, seed=1)
    frame = pd.DataFrame(X, columns=["$x_$", "<b>" + "long" * 100])
    ax = draw(LatentMTL(1).fit(frame, y, task=[f"${k}_$" for k in task]))
    ax.figure.canvas.draw()  # As mathematics, "$x_$" is a syntax error.
    shown = [*ax.get_xticklabels(), *ax.get_yticklabels(), *ax.texts]
    assert any(text.endswith(r"_\$") for text in texts(shown))
    assert max(map(len, texts(shown))) < 40


def test_huge_models_are_thinned():
    rng = np.random.default_rng(0)
    task = np.repeat(np.arange(6000), 3)
    X = rng.normal(size=(len(task), 1))
    y = rng.normal(size=6000)[task] * (1 + X[:, 0]) + rng.normal(size=len(task))
    model = LatentMTL(1, tol=1.0).fit(X, y, task=task)
    assert len(line(plot.shrinkage(model), "pooled").get_xdata()) == 60
    ax = plot.coefficients(model)
    assert ax.get_ylabel() == "40 of 6,000 tasks"
    ends = line(ax, "estimate").get_xdata()[[0, -1]]
    assert_array_equal(ends, [model.coef_.max(), model.coef_.min()])
    ax = plot.latent(model)
    assert (len(ax.collections[0].get_offsets()), len(ax.texts)) == (5000, 0)

    X = rng.normal(0, 0.1, (40, 2000))
    X[:, 1234] *= 30
    model = LatentMTL(
        1, inference=clone(PENALTIES).set_params(task_penalty=100), tol=1e-2, random_state=0
    )
    ax = plot.components(model.fit(X, np.outer(X[:, 1234], [-1, 0, 1])))
    assert ax.get_ylabel() == "25 of 2,001 weights"
    assert "x1234" in texts(ax.get_yticklabels())


@pytest.mark.parametrize(
    ("draw", "name", "arguments", "message"),
    [
        (plot.shrinkage, "point", {}, "needs a posterior"),
        (plot.shrinkage, "poisson", {"feature": "x1"}, "'x1' is in shared_features"),
        (plot.shrinkage, "normal", {"feature": "price"}, "feature='price'.*'x0'"),
        (plot.shrinkage, "normal", {"max_tasks": 0}, "max_tasks=0"),
        (plot.coefficients, "normal", {"feature": 2}, "feature=2"),
        (plot.coefficients, "single", {"feature": "intercept"}, "feature='intercept'"),
        (plot.coefficients, "normal", {"coverage": 90}, "coverage=90"),
        (plot.coefficients, "normal", {"tasks": [99]}, "99"),
        (plot.coefficients, "normal", {"tasks": []}, "empty"),
        (plot.components, "full", {}, "n_components_=0"),
        (plot.latent, "full", {}, "n_components_=0"),
        (plot.latent, "normal", {"components": (0, 1)}, r"components=\(0, 1\)"),
    ],
)
def test_bad_requests_are_refused_before_a_figure_opens(draw, name, arguments, message):
    with pytest.raises(ValueError, match=message):
        draw(fitted(name), **arguments)
    assert not plt.get_fignums()


def test_the_model_must_be_ours_and_fitted():
    with pytest.raises(NotFittedError):
        plot.latent(LatentMTL())
    with pytest.raises(TypeError, match=r"pipeline\[-1\]"):
        plot.latent(make_pipeline(fitted("normal")))
