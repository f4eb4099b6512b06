"""The methods that only a model of labels has."""

from typing import Any, ClassVar

from sklearn.utils.metaestimators import available_if

from latentmtl import _distributed
from latentmtl._checks import check_flag
from latentmtl._estimators.base import TaskEstimator, likelihood_of
from latentmtl._typing import Array
from latentmtl.likelihoods._classes import probabilities


def _is_classifier(estimator: Any) -> bool:
    if not likelihood_of(estimator).is_classifier:
        raise AttributeError("Probabilities of labels need likelihood='logistic'.")
    return True


class ProbabilityMixin(TaskEstimator):
    """Probabilities and log-odds, which the likelihood shows or hides."""

    __metadata_request__predict_proba: ClassVar = {"task": True}
    __metadata_request__decision_function: ClassVar = {"task": True}

    @available_if(_is_classifier)
    def decision_function(self, X: Any, *, task: Any = None, integrate: bool = True) -> Array:
        """Return the logit of ``predict_proba``.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_rows, n_columns)
            The columns that ``fit`` had.
        task : array-like of shape (n_rows,) or scalar, default=None
            Task ids, for a model without a ``task_column``.
        integrate : bool, default=True
            Whether to average over the task's weights. False plugs in the most probable ones,
            which under clusters are those of the most probable cluster.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_tasks)
            The log-odds of the second class. With more than two classes, their log-probabilities
            on a further axis.
        """
        check_flag("integrate", integrate)
        if _distributed.is_dask(X, task):
            names = "log_odds" if self._n_classes() == 2 else None
            return _distributed.predict_lazily(
                self, "decision_function", X, task, names, integrate=integrate
            )
        query = self._query(X, task)
        return self._model.predict(query, integrate)

    @available_if(_is_classifier)
    def predict_proba(self, X: Any, *, task: Any = None, integrate: bool = True) -> Array:
        """Return probabilities, averaged over the posterior of the weights.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_rows, n_columns)
            The columns that ``fit`` had.
        task : array-like of shape (n_rows,) or scalar, default=None
            Task ids, for a model without a ``task_column``.
        integrate : bool, default=True
            Whether to average over the task's weights. False plugs in the most probable ones,
            which under clusters are those of the most probable cluster.

        Returns
        -------
        ndarray of shape (n_rows, n_classes) or (n_rows, n_tasks)
            A column for each of ``classes_`` or, after a fit on a 2-D y, for each task. More than
            two classes in a 2-D y give the shape (n_rows, n_tasks, n_classes).
        """
        check_flag("integrate", integrate)
        if _distributed.is_dask(X, task):
            return _distributed.predict_lazily(
                self, "predict_proba", X, task, None, integrate=integrate
            )
        odds = self.decision_function(X, task=task, integrate=integrate)
        result = probabilities(odds, self._n_classes())
        return result[..., 1].copy() if result.shape[2:] == (2,) else result
