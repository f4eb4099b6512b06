import numpy as np
import polars as pl
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from latentmtl import LatentMTL
from latentmtl.datasets import make_tasks
from latentmtl.likelihoods import GaussianLikelihood, LogisticLikelihood, PoissonLikelihood
from latentmtl.model_selection import TaskKFold, WithinTaskKFold, compare_baselines
from latentmtl.model_selection._single_task import Separate

MODEL = LatentMTL(0, task_column="task")
CV = WithinTaskKFold(2, task_column="task", random_state=0)


def tasks(scenario="noisy", **settings):
    settings = {"n_tasks": 12, "n_features": 3, "random_state": 0} | settings
    return make_tasks(scenario, return_X_y=True, **settings)


@pytest.mark.parametrize(
    ("name", "likelihood", "peer"),
    [
        ("gaussian", GaussianLikelihood(), Ridge(2.0, fit_intercept=False)),
        ("logistic", LogisticLikelihood(), LogisticRegression(C=0.5, fit_intercept=False)),
        ("poisson", PoissonLikelihood(), PoissonRegressor(alpha=0.1, fit_intercept=False)),
    ],
)
def test_separate_fits_match_scikit_learn(name, likelihood, peer):
    X, y, task = tasks(n_tasks=3, n_samples=20, likelihood=name, as_frame=False)
    found = Separate.of(X, task, 4).fit(likelihood.log_density, y[:, None], 0.0, None, 2.0, 1e-10)[
        ..., 0
    ]
    expected = [peer.set_params(tol=1e-10).fit(X[task == k], y[task == k]).coef_ for k in range(3)]
    np.testing.assert_allclose(found, np.vstack([*expected, np.zeros(3)]), atol=1e-5)


def test_figures_match_loops_by_hand():
    X, y = tasks(n_samples=np.repeat([6, 10, 20, 40], 3))
    X, y = X.assign(x0=10 * X.x0 + 3), 100 * y + 50
    result = compare_baselines(MODEL, X, y, CV, random_state=0)
    features = X.drop(columns="task")
    predicted = {"model": cross_val_predict(MODEL, X, y, cv=CV)}
    predicted |= {"pooled": np.empty(len(y)), "separate": np.empty(len(y))}
    for fold, (train, test) in enumerate(CV.split(X)):
        Z = StandardScaler().fit(features.iloc[train]).transform(features)
        ridge = Ridge(result.penalties["pooled"][fold])
        predicted["pooled"][test] = ridge.fit(Z[train], y[train]).predict(Z[test])
        for k in range(12):
            own, other = (rows[X.task[rows] == k] for rows in (train, test))
            ridge = Ridge(result.penalties["separate"][fold])
            predicted["separate"][other] = ridge.fit(Z[own], y[own]).predict(Z[other])
    errors = {name: (y - values) ** 2 for name, values in predicted.items()}
    by_task = {name: values.groupby(X.task).mean() for name, values in errors.items()}
    for name, values in errors.items():
        assert result.scores[name] == pytest.approx(-values.mean(), 1e-4)
        np.testing.assert_allclose(result.by_task[name], by_task[name], 1e-3)
        np.testing.assert_allclose(result.by_size[name], -values.groupby(X.task // 3).mean(), 1e-3)
    for name, share in result.worse_than.items():
        assert share == np.mean(by_task["model"] > by_task[name])
    assert result.by_size.min_rows.tolist() == [6, 10, 20, 40]
    assert len(repr(result).splitlines()) == 7


def test_each_baseline_keeps_up_where_it_is_right():
    same = compare_baselines(MODEL, *tasks(task_noise=0.0, n_samples=30), CV, random_state=0).scores
    assert same["separate"] < 1.1 * same["pooled"]
    assert same["pooled"] > 1.03 * same["model"]
    apart = compare_baselines(MODEL, *tasks("independent", n_samples=60), CV, random_state=0).scores
    assert apart["pooled"] < 2 * apart["separate"]
    assert apart["separate"] > 1.03 * apart["model"]


def test_labels_with_a_named_scorer_and_a_polars_frame():
    X, y = tasks(likelihood="logistic", n_samples=20)
    labels = np.where(y, "yes", "no")
    model = LatentMTL(0, likelihood="logistic", task_column="task")
    frame = pl.DataFrame(X.to_dict("list"))
    result = compare_baselines(model, frame, labels, CV, "roc_auc", random_state=0)
    odds = cross_val_predict(model, X, labels, cv=CV, method="decision_function")
    assert result.scores["model"] == pytest.approx(roc_auc_score(labels, odds))
    assert result.scores["pooled"] > 0.75
    assert isinstance(result.by_task, pl.DataFrame)


def test_baselines_get_the_offset():
    X, y = tasks(likelihood="poisson", task_noise=0.0, n_samples=30)
    rng = np.random.default_rng(0)
    exposure = rng.choice([1, 20], len(y))
    y = rng.poisson(exposure * np.exp(0.3 * X.x0))
    model = LatentMTL(0, likelihood="poisson", task_column="task", offset_column="log")
    result = compare_baselines(model, X.assign(log=np.log(exposure)), y, CV, random_state=0)
    assert min(result.scores.values()) > -2


def test_on_new_tasks_separate_fits_predict_the_mean_and_pooled_ones_use_task_features():
    X, y = tasks("task_features", n_tasks=30)
    cv = TaskKFold(2, task_column="task", random_state=0)
    model = LatentMTL(0, task_column="task", task_features=["z0", "z1"])
    y = y + 5 * X.z0
    scores = compare_baselines(model, X, y, cv, random_state=0).scores
    errors = np.concatenate([y[test] - y[train].mean() for train, test in cv.split(X)])
    assert scores["separate"] == pytest.approx(-np.mean(errors**2))
    assert scores["pooled"] > 0.5 * scores["separate"]


def test_sparse_rows_with_ids_through_a_pipeline():
    X, y, task = tasks("subspace", n_samples=20, as_frame=False)
    model = make_pipeline(StandardScaler(with_mean=False), LatentMTL(0))
    found, dense = (
        compare_baselines(model, each, y, 2, task=task, random_state=0).scores
        for each in (sparse.csr_array(X), X)
    )
    assert found == pytest.approx(dense, 0.01)


def test_a_column_for_each_task():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 2))
    Y = rng.normal(X @ rng.normal(0, 2, size=(2, 6)))
    Y[:10, 0] = np.nan
    result = compare_baselines(LatentMTL(0), X, Y, 2, random_state=0)
    assert result.by_task.n_rows.tolist() == [20, 30, 30, 30, 30, 30]
    assert result.scores["separate"] > -2 > result.scores["pooled"]


def test_refusals():
    X, y = tasks()
    with pytest.raises(TypeError, match="compare_baselines needs a latentmtl model, but got Ridge"):
        compare_baselines(Ridge(), X, y)
    with pytest.raises(ValueError, match="needs task ids"):
        compare_baselines(LatentMTL(), X, y)
    with pytest.raises(ValueError, match=r"scoring=\['r2'\]"):
        compare_baselines(MODEL, X, y, scoring=["r2"])
    with pytest.raises(ValueError, match="gave no splits"):
        compare_baselines(MODEL, X, y, [])
