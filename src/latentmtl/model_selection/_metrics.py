"""Scoring predictions that have already been made."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer
from sklearn.utils import Tags

from latentmtl._typing import Array
from latentmtl.likelihoods import Likelihood
from latentmtl.likelihoods._classes import probabilities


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


def score(
    scoring: Any,
    likelihood: Likelihood,
    classes: Array | None,
    y: Array,
    predicted: Array,
    sample_weight: Array | None = None,
    likeliest: Array | None = None,
) -> float:
    """Apply a scorer to predictions, or return minus their mean loss.

    Classes are numbered in y, and the likelihood holds these rows' columns, or else
    ``likeliest`` has the classes to predict.
    """
    if scoring is None:
        counted = likelihood._is_counted(y) * (1.0 if sample_weight is None else sample_weight)
        return -float(np.average(likelihood.loss(y, predicted), weights=counted))
    model: BaseEstimator = _Regressor()
    if classes is not None:
        if likeliest is None:
            likeliest = likelihood._likeliest(predicted, len(classes))
        model = _Classifier(classes, likeliest)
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
    """The same for log-odds. Its classes are sorted, since scikit-learn's metrics assume so."""

    def __init__(self, classes: Array, likeliest: Array) -> None:
        self.classes, self.classes_, self.likeliest = classes, np.sort(classes), likeliest

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "classifier"
        return tags

    def decision_function(self, X: Array) -> Array:
        order = np.argsort(self.classes)
        return X[:, 0] * (order[1] - order[0]) if len(order) == 2 else X[:, 0, order]

    def predict_proba(self, X: Array) -> Array:
        return probabilities(self.decision_function(X), len(self.classes))

    def predict(self, X: Array) -> Array:
        return self.classes[self.likeliest]
