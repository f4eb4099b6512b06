"""The table of segments, and what the summary says of them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from scipy.stats import entropy, norm

from latentmtl import LatentMTL
from latentmtl.priors import MultinomialPrior
from tests.choice.surveys import chooser, survey


def clustered(gap, n_tasks=120, n_rows=6):
    rng = np.random.default_rng(0)
    segment = (np.arange(n_tasks) % 3 == 0).astype(int)
    slope = gap * segment + rng.normal(0, 0.3, n_tasks)
    task, x = np.repeat(np.arange(n_tasks), n_rows), rng.normal(size=n_tasks * n_rows)
    X = pd.DataFrame({"task": task, "x": x, "z": (segment + rng.normal(size=n_tasks))[task]})
    return X, 2 + slope[task] * x + rng.normal(0, 0.3, len(task))


def segmenter(*arguments, **settings):
    common = {"prior": "multinomial", "task_column": "task", "random_state": 0}
    return LatentMTL(*arguments, **common | settings)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"prior": "dirichlet_process"},
        {"prior": MultinomialPrior(False, True), "task_features": ["z"]},
        {"task_features": ["z"]},
    ],
)
def test_clear_segments_have_the_errors_of_their_own_means(settings):
    X, y = clustered(5.0)
    model = segmenter(**settings).fit(X if "task_features" in settings else X[["task", "x"]], y)
    table = model.segment_table()
    assert list(table) == ["segment", "share", "term", "estimate", "std", "lower", "upper"]
    for row in table.query("term == 'x'").itertuples():
        own = model.coef_[model.task_labels_ == row.segment, 0]
        assert row.share == pytest.approx(len(own) / 120, abs=0.01)
        assert row.estimate == pytest.approx(own.mean(), abs=0.05)
        assert row.std == pytest.approx(0.33 / np.sqrt(len(own)), rel=0.3)
        assert row.upper - row.estimate == pytest.approx(1.96 * row.std, rel=1e-3)


def test_overlapping_segments_have_the_errors_of_the_mixtures_curvature():
    X, y = clustered(1.0, n_tasks=600, n_rows=20)
    model = segmenter(2, fit_intercept=False, regularization=0).fit(X[["task", "x"]], y - 2)
    table, x = model.segment_table(), X["x"].to_numpy().reshape(600, 20)
    slopes = (x * (y - 2).reshape(x.shape)).sum(1) / (x * x).sum(1)

    def log_likelihood(at):
        spread = np.sqrt(at[3] + model.noise_variance_ / (x * x).sum(1))
        return np.log(norm.pdf(slopes[:, None], at[:2], spread[:, None]) @ [at[2], 1 - at[2]]).sum()

    best = np.r_[table["estimate"], table["share"][0], model.task_covariance_[0, 0]]
    hessian = approx_fprime(best, lambda at: approx_fprime(at, log_likelihood, 1e-5), 1e-4)
    assert_allclose(table["std"], np.sqrt(np.diag(np.linalg.inv(-hessian)))[:2], rtol=0.03)


def test_the_summary_has_the_entropy_and_each_number_that_was_tried():
    X, y = clustered(1.5)
    model = pickle.loads(pickle.dumps(segmenter().fit(X[["task", "x"]], 100 * y)))
    text = str(model.summary())
    assert f"Entropy {1 - entropy(model.latent_, axis=1).mean() / np.log(2):.2f}" in text
    rows = [line.split() for line in text.partition("after the charge\n")[2].splitlines()[:4]]
    assert [row[0] for row in rows] == ["1", "2", "3", "4"]
    assert rows[1][-1] == "chosen"
    assert float(rows[1][1].replace(",", "")) == pytest.approx(model.lower_bound_, abs=0.5)


def test_latent_classes_of_choices():
    centres = np.array([[-2.0, 2.0], [-0.5, -1.0]])
    X, y, _ = survey(n_situations=10, tastes=centres[np.arange(60) % 2])
    model = chooser(2, prior="multinomial", n_init=1).fit(X, y)
    table, truth = model.segment_table(0.99), centres[model.task_labels_[:2]].ravel()
    assert_allclose(table["estimate"], (model.mean_coef_ + model.components_).ravel())
    assert ((table["lower"] < truth) & (truth < table["upper"])).all()


@pytest.mark.parametrize("regularization", [1, 0])
def test_levels_have_the_errors_of_their_contrasts(regularization):
    X, y = clustered(5.0)
    X = X[["task", "x"]].assign(kind=np.tile(["a", "b", "c"], len(y) // 3))
    table = segmenter(2, regularization=regularization).fit(X, y).segment_table()
    assert (table.query("term != 'x'")["std"] < 0.1).all()


def test_a_prior_without_segments_is_refused():
    X, y = clustered(1.0)
    with pytest.raises(ValueError, match="prior='multinomial'"):
        segmenter(0, prior="normal").fit(X[["task", "x"]], y).segment_table()
