"""Choosing the number of components, and knowing when to stop."""

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV

from latentmtl import LatentMTL
from latentmtl.datasets import make_tasks
from latentmtl.likelihoods import LogisticLikelihood
from latentmtl.model_selection import WithinTaskKFold


def test_auto_and_a_grid_search_find_a_clear_rank():
    data = make_tasks("subspace", n_tasks=200, n_features=10, n_components=3, random_state=0)
    model = LatentMTL(task_column="task")
    assert model.fit(data.data, data.target).n_components_ == 3
    folds = WithinTaskKFold(3, task_column="task", random_state=0)
    search = GridSearchCV(model, {"n_components": range(7)}, cv=folds, refit=False)
    assert search.fit(data.data, data.target).best_params_["n_components"] in (3, 4)


@pytest.mark.parametrize("n_tasks", [10, 30, 300])
def test_auto_adds_no_factor_where_there_is_none(n_tasks):
    data = make_tasks("noisy", n_tasks=n_tasks, n_samples=8, n_features=12, random_state=0)
    assert LatentMTL(task_column="task").fit(data.data, data.target).n_components_ == 0


def test_only_a_fit_that_was_cut_short_warns():
    data = make_tasks("subspace", random_state=0)
    model = LatentMTL(3, task_column="task").fit(data.data, data.target)
    assert model.converged_
    assert model.set_params(max_iter=model.n_iter_).fit(data.data, data.target).converged_
    with pytest.warns(ConvergenceWarning, match="3 iterations"):
        model.set_params(max_iter=3).fit(data.data, data.target)
    assert not model.converged_


def test_a_singular_psi_converges_quickly():
    data = make_tasks("subspace", n_tasks=200, n_components=2, task_noise=0.0, random_state=0)
    model = LatentMTL(0, covariance_type="full", regularization=0, task_column="task")
    values = np.linalg.eigvalsh(model.fit(data.data, data.target).task_covariance_)
    assert model.n_iter_ < 60  # Plain EM needs thousands.
    assert values[0] < 1e-5 * values[-1]


def test_quadrature_finds_the_variance_that_jaakkola_jordan_misses():
    rng = np.random.default_rng(0)
    weights, task = rng.normal(0.3, 0.7, (1000, 4)), np.repeat(np.arange(1000), 15)
    X = rng.normal(size=(len(task), 3))
    y = weights[task, 0] + (X * weights[task, 1:]).sum(1) + rng.logistic(size=len(task)) > 0

    def share(likelihood):
        model = LatentMTL(likelihood=likelihood).fit(X, y, task=task)
        factors = (model.components_**2).sum() + (model.components_intercept_**2).sum()
        return (np.trace(model.task_covariance_) + factors) / weights.var(0).sum()

    assert 0.8 <= share("logistic") <= 1.15
    assert share(LogisticLikelihood(bound="quadrature")) == pytest.approx(share("logistic"), 0.01)
    assert share(LogisticLikelihood(bound="jaakkola_jordan")) < 0.7
