"""Series that move together in groups that the model was not told of."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from latentmtl import LatentMTL
from latentmtl.effects import Drift


@pytest.mark.parametrize("correlation", [0.0, 0.6])
def test_draws_get_the_correlation_that_the_past_shows_and_rows_keep_their_own(correlation):
    rng, (store, week) = np.random.default_rng(0), np.indices((48, 60)).reshape(2, -1)
    y = np.sqrt(correlation) * rng.normal(size=(6, 60))[store // 8, week]
    y += np.sqrt(1 - correlation) * rng.normal(size=len(y)) + rng.normal(size=48)[store]
    X = pd.DataFrame({"store": store, "week": week})
    model = LatentMTL(task_column="store", effects=[Drift("week")]).fit(X, y)
    later = X[week == 0].assign(week=60)
    draws = model.sample_y(later, 2000, random_state=0)
    assert_allclose(draws.std(1), model.predict(later, return_std=True)[1], rtol=0.08)
    found, group = np.corrcoef(draws), np.arange(48) // 8
    within = found[(group == group[:, None]) & ~np.eye(48, dtype=bool)].mean()
    assert_allclose([within, found[group != group[:, None]].mean()], [correlation, 0], atol=0.1)
