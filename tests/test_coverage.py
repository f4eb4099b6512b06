"""Intervals cover and probabilities are calibrated, on data drawn from the model."""

import numpy as np
import pytest

from benchmarks.intervals import SCENARIOS, calibration_error, covered, real_cases, simulate
from latentmtl import LatentMTL
from latentmtl.datasets import fetch_computer_survey, make_tasks

pytestmark = pytest.mark.filterwarnings("ignore:.*clusters are empty")


@pytest.mark.parametrize("prior", SCENARIOS)
def test_intervals_cover_for_known_adapted_and_unseen_tasks(prior):
    size = 3 if prior in ("multinomial", "own_covariances", "gated") else 2
    runs = (simulate(prior, "gaussian", 200, seed, size) for seed in range(3))
    shares = np.mean([[covered(*case) for case in run] for run in runs], axis=0)
    assert (np.abs(shares - [0.5, 0.9, 0.99]) <= [0.03, 0.02, 0.007]).all()


def test_intervals_cover_with_eight_tasks():
    runs = (simulate("normal", "gaussian", 8, seed) for seed in range(25))
    assert np.mean([[covered(*case) for case in run] for run in runs], axis=0)[:, 1].min() >= 0.85


def test_doubt_about_the_population_spares_a_task_with_many_rows():
    X, y = make_tasks("noisy", n_tasks=4, n_samples=2000, return_X_y=True, random_state=0)
    model = LatentMTL(0, task_column="task").fit(X, y)
    np.testing.assert_allclose(model.coef_std_, np.sqrt(1 / 2000), rtol=0.06)


def test_intervals_for_weights_cover():
    data = make_tasks(n_tasks=400, n_components=2, random_state=0)
    model = LatentMTL(2, task_column="task").fit(data.data, data.target)
    assert 0.88 <= np.mean(np.abs(model.coef_ - data.coef) < 1.645 * model.coef_std_) <= 0.92


def test_intervals_for_counts_cover_with_their_ends_and_not_without():
    for model, X, y in simulate("normal", "poisson", 200, 0, 2):
        lower, upper = model.predict_interval(X).T
        assert np.mean((lower < y) & (y < upper)) < 0.9 < covered(model, X, y)[1]


def test_probabilities_are_calibrated():
    runs = (simulate("normal", "logistic", 300, seed, 2) for seed in range(3))
    for kind in zip(*runs, strict=True):
        probability, y = np.hstack([(model.predict_proba(X)[:, 1], y) for model, X, y in kind])
        assert calibration_error(probability, y) < 0.02


def test_intervals_cover_on_the_computer_survey(real_data):
    survey = fetch_computer_survey(data_home=real_data)
    shares = np.mean([real_cases(survey, "shared", 8, seed) for seed in range(5)], axis=0)
    np.testing.assert_allclose(shares[:, 1], 0.9, atol=0.03)
