"""The plug-in rule reaches the workers."""

import dask.dataframe as dd
import numpy as np
import pytest

from tests.distributed.frames import FEATURES, make_frame, model


@pytest.mark.parametrize(
    ("likelihood", "method"),
    [("poisson", "predict"), ("logistic", "predict_proba"), ("logistic", "decision_function")],
)
def test_lazy_predictions_plug_in_as_eager_ones_do(likelihood, method):
    frame = make_frame(likelihood)
    X = frame[FEATURES]
    call = getattr(model(0, likelihood=likelihood, tol=1e-2).fit(X, frame["y"]), method)
    lazy = call(dd.from_pandas(X, 2, sort=False), integrate=False).compute()
    assert np.allclose(lazy, call(X, integrate=False), rtol=1e-9)
    assert not np.allclose(lazy, call(X), rtol=1e-4)
