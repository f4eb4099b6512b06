"""Default settings on the real data sets. The benchmarks run the same studies with more draws."""

import numpy as np
import pytest
from sklearn.metrics import mean_squared_error, roc_auc_score

from latentmtl import LatentMTL, datasets
from latentmtl.effects import Drift, Group


def load(fetch, folder):
    return fetch(data_home=folder, download_if_missing=False)


def draw(task, n_tasks, n_rows, rng):
    chosen = rng.choice(np.unique(task), n_tasks, replace=False)
    rows = [rng.permutation(np.flatnonzero(task == k)) for k in chosen]
    return np.hstack([own[:n_rows] for own in rows]), [own[n_rows:] for own in rows]


@pytest.mark.parametrize(
    ("n_people", "n_draws", "limit"), [(10, 20, 5.4), (30, 20, 4.35), (180, 4, 3.9)]
)
def test_computer_survey(real_data, n_people, n_draws, limit):
    data, rng, errors = (
        load(datasets.fetch_computer_survey, real_data),
        np.random.default_rng(0),
        [],
    )
    for _ in range(n_draws):
        train, test = draw(data.data["person"].to_numpy(), n_people, 8, rng)
        model = LatentMTL(task_column="person").fit(data.data.iloc[train], data.target[train])
        test = np.hstack(test)
        errors.append(mean_squared_error(data.target[test], model.predict(data.data.iloc[test])))
    assert np.mean(errors) <= limit


@pytest.mark.filterwarnings(
    "ignore:These columns are aliased"
)  # The data has a dummy for each level.
def test_school(real_data):
    data = load(datasets.fetch_school, real_data)
    model, X, y = LatentMTL(task_column="school"), data.data, data.target
    scores = [model.fit(X.iloc[a], y[a]).score(X.iloc[b], y[b]) for a, b in data.splits]
    assert np.mean(scores) >= 0.383


@pytest.mark.parametrize(
    ("settings", "least"), [({}, 0.745), ({"prior": "multinomial", "n_components": 2}, 0.76)]
)
def test_landmine(real_data, settings, least):
    data, rng, scores = load(datasets.fetch_landmine, real_data), np.random.default_rng(0), []
    model = LatentMTL(task_column="field", likelihood="logistic", random_state=0, **settings)
    for _ in range(3):
        train, tests = draw(data.data["field"].to_numpy(), 29, 80, rng)
        odds = model.fit(data.data.iloc[train], data.target[train]).decision_function(data.data)
        scores += [roc_auc_score(data.target[rows], odds[rows]) for rows in tests]
    assert np.mean(scores) >= least


def test_landmine_clusters_are_the_two_terrains(real_data):
    data = load(datasets.fetch_landmine, real_data)
    model = LatentMTL(
        2, prior="multinomial", likelihood="logistic", task_column="field", random_state=0
    )
    agree = (model.fit(data.data, data.target).task_labels_ == (data.terrain == "bare")).sum()
    assert min(agree, 29 - agree) == 0


@pytest.mark.filterwarnings("ignore::latentmtl.DataWarning")
def test_five_correlated_terms_in_five_groups_converge(real_data):
    """The average information has next to no curvature in their correlations."""
    rows = load(datasets.fetch_orange_juice, real_data).frame
    stores = rows.groupby("store")["week"].nunique().sort_values().index[-12:]
    rows = rows[rows["store"].isin(stores) & rows["brand"].isin([1, 2, 4, 5, 10])]
    rows, slopes = (
        rows[rows["week"].between(97, 128)],
        ["log_price", "log_price_others", "deal", "feat"],
    )
    effects = [Drift("week"), Group("brand", slopes=slopes), "store", Group(["brand", "week"])]
    model = LatentMTL(0, task_column="series", effects=effects)
    assert model.fit(
        rows[["series", "week", "brand", "store", *slopes]], rows["logmove"]
    ).converged_
