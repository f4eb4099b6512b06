"""scikit-learn's checks under the named likelihoods that tests/test_sklearn.py leaves out."""

import numpy as np
import pytest
from sklearn.datasets import make_regression
from sklearn.utils import estimator_checks

from latentmtl import LatentMTL


def positive_regression(**arguments):
    X, y = make_regression(**arguments)
    return X, np.abs(y)


@pytest.mark.usefixtures("without_quadrature")
@pytest.mark.filterwarnings("ignore::latentmtl.SingleTaskWarning")
@pytest.mark.filterwarnings("ignore:These columns are aliased")
@pytest.mark.parametrize(
    ("estimator", "check"),
    [
        pytest.param(estimator, check, id=f"{likelihood}-{check.func.__name__}")
        for likelihood in ("negative_binomial", "student_t", "gamma", "ordinal")
        for estimator, check in estimator_checks.estimator_checks_generator(
            LatentMTL(0, likelihood=likelihood)
        )
    ],
)
def test_estimator_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # Without it, one check skips itself.
    name = check.func.__name__
    if name == "check_regressor_multioutput":  # It ignores the tag positive_only.
        monkeypatch.setattr(estimator_checks, "make_regression", positive_regression)
    if name == "check_classifiers_classes":  # It would have "one" < "three" < "two".
        with pytest.raises(ValueError, match="order is not known"):
            check(estimator)
    else:
        check(estimator)
