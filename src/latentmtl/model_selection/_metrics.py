"""Scoring predictions that have already been made."""

from typing import Any

import numpy as np
from scipy.special import expit, xlogy
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer
from sklearn.utils import Tags

from latentmtl._typing import Array
from latentmtl.likelihoods import Likelihood


def check_scoring(scoring: Any) -> None:
    """Refuse anything but None, the name of a scorer, or a scorer."""
    if not (scoring is None or isinstance(scoring, str) or callable(scoring)):
        raise ValueError(
            f"scoring={scoring!r} is not valid. Use None, one scorer's name, or the result of "
            "sklearn.metrics.make_scorer."
        )
    if getattr(scoring, "__module__", "").startswith("sklearn.metrics") and hasattr(
        scoring, "__name__"
    ):
        raise ValueError(
            f"scoring={scoring.__name__} is a metric, not a scorer. Wrap it in "
            "sklearn.metrics.make_scorer."
        )
    get_scorer(scoring)


def loss_name(likelihood: Likelihood) -> str:
    """Name what :func:`losses` computes, as scikit-learn does."""
    if likelihood.is_classifier:
        return "log_loss"
    return "mean_poisson_deviance" if likelihood.non_negative else "mean_squared_error"


def losses(likelihood: Likelihood, y: Array, predicted: Array) -> Array:
    """Return each observation's loss. A classifier's predictions are log-odds."""
    if likelihood.is_classifier:
        return np.logaddexp(0.0, predicted) - y * predicted
    if likelihood.non_negative:
        return 2 * (xlogy(y, y / predicted) - y + predicted)
    return (y - predicted) ** 2


def score(
    scoring: Any,
    likelihood: Likelihood,
    classes: Array | None,
    y: Array,
    predicted: Array,
    sample_weight: Array | None = None,
) -> float:
    """Apply a scorer to predictions, or return minus their mean loss. Classes are 0 and 1 in y."""
    if scoring is None:
        return -float(np.average(losses(likelihood, y, predicted), weights=sample_weight))
    model = _Regressor() if classes is None else _Classifier(classes)
    truth = y if classes is None else classes[y.astype(np.intp)]
    extra = {} if sample_weight is None else {"sample_weight": sample_weight}
    return float(get_scorer(scoring)(model, predicted[:, None], truth, **extra))


class _Regressor(BaseEstimator):
    """Hands a scorer the predictions that it is given in place of X."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "regressor"
        return tags

    def predict(self, X: Array) -> Array:
        return X[:, 0]


class _Classifier(BaseEstimator):
    """The same for log-odds."""

    def __init__(self, classes: Array) -> None:
        self.classes = self.classes_ = classes

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "classifier"
        return tags

    def decision_function(self, X: Array) -> Array:
        return X[:, 0]

    def predict_proba(self, X: Array) -> Array:
        return expit(np.hstack([-X, X]))

    def predict(self, X: Array) -> Array:
        return self.classes[(X[:, 0] > 0).astype(np.intp)]
