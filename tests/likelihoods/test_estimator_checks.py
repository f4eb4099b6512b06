"""scikit-learn's checks of the target, under the likelihoods that test_sklearn.py leaves out."""

import re

import numpy as np
import pytest
from sklearn.datasets import make_regression
from sklearn.utils import estimator_checks

from latentmtl import LatentMTL

# The other checks are about X and the settings, which no likelihood reads.
OF_THE_TARGET = re.compile("check_(regressor|classifier|supervised|requires_y|.*pickle|.*on_dense)")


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
        for likelihood in ("poisson", "negative_binomial", "student_t", "gamma", "ordinal")
        for estimator, check in estimator_checks.estimator_checks_generator(
            LatentMTL(0, likelihood=likelihood)
        )
        if OF_THE_TARGET.match(check.func.__name__)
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
