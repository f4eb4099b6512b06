"""Without a formula, a column whose maximum-likelihood weight is infinite is named."""

import numpy as np
import pandas as pd
import pytest

from latentmtl import DataWarning, LatentMTL
from latentmtl.likelihoods import ChoiceLikelihood

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def table(kind, is_separated):
    rng, row = np.random.default_rng(0), np.arange(240)
    X = pd.DataFrame({"task": row // 30, "x": rng.normal(size=240), "rare": 1.0 * (row % 14 == 0)})
    is_picked = (X.rare > 0) & is_separated
    if kind == "choices":
        chosen = np.where(is_picked[::2], 0, rng.integers(2, size=120))
        return X.assign(visit=row // 2), row % 2 == chosen.repeat(2), ChoiceLikelihood("visit")
    y = (
        rng.poisson(2, 240)
        if kind == "poisson"
        else rng.integers(2 + (kind == "classes"), size=240)
    )
    return X, np.where(is_picked, 0, y), kind.replace("classes", "logistic")


@pytest.mark.parametrize("kind", ["logistic", "poisson", "classes", "choices"])
def test_only_a_separating_column_without_regularisation_is_named(kind):
    def fit(is_separated, regularization):
        X, y, likelihood = table(kind, is_separated)
        settings = {"likelihood": likelihood, "regularization": regularization, "max_iter": 30}
        LatentMTL(0, task_column="task", shared_features=["rare"], **settings).fit(X, y)

    with pytest.warns(DataWarning, match=r"Column 'rare' picks out rows.*\(separation\)"):
        fit(True, 0)
    fit(False, 0)
    fit(True, "auto")


@pytest.mark.parametrize("tol", [1e-5, 0.01, 1.0])
@pytest.mark.parametrize("kind", ["logistic", "poisson"])
def test_a_run_that_converges_on_its_way_to_infinity_is_no_proof(kind, tol):
    X, y, _ = table(kind, True)
    model = LatentMTL(0, task_column="task", likelihood=kind, regularization=0, tol=tol)
    with pytest.warns(DataWarning, match="separation"):
        assert model.fit(X, y).converged_
