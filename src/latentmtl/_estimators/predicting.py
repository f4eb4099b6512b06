"""The methods that predict."""

from typing import Any, ClassVar

import numpy as np
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from latentmtl import _distributed
from latentmtl._checks import check_flag, check_number, check_probability
from latentmtl._data import targets
from latentmtl._data.empty_rows import without_empty_rows
from latentmtl._distributed import is_dask, predict_lazily
from latentmtl._distributed.guards import refuse_dask_choices
from latentmtl._estimators.base import TaskEstimator, likelihood_of
from latentmtl._estimators.draws import target_draws
from latentmtl._estimators.formulas import rows_to_score, with_targets
from latentmtl._model.fitted import FittedModel
from latentmtl._tables.query import Query
from latentmtl._typing import Array
from latentmtl.likelihoods import Likelihood, Predictor


def _has_survival(estimator: Any) -> bool:
    if not likelihood_of(estimator).non_negative:
        raise AttributeError(
            "predict_survival needs durations, amounts or counts, as under likelihood='weibull'."
        )
    return True


def _has_quantiles(estimator: Any) -> bool:
    likelihood = likelihood_of(estimator)
    if likelihood.is_classifier and not likelihood.is_ordered:
        raise AttributeError("Labels have no quantiles. Use predict_proba.")
    return True


def _moments(likelihood: Likelihood, predictor: Predictor) -> Array:
    return np.stack(np.broadcast_arrays(*likelihood.predictive_moments(predictor)), axis=-1)


class PredictionMixin(TaskEstimator):
    """Means, quantiles and draws of new targets, and the score of the means."""

    __metadata_request__predict: ClassVar = {"task": True}
    __metadata_request__score: ClassVar = {"task": True}

    def _predict(self, query: Query, integrate: bool = True) -> Array:
        """Return predictive means, or the number of the likeliest class."""
        predicted, classes = self._model.predict(query, integrate), self._schema.classes
        if classes is None:
            return predicted
        return query.likelihood_for_rows(self._model.likelihood)._likeliest(predicted, len(classes))

    def predict(
        self, X: Any, *, task: Any = None, return_std: bool = False, integrate: bool = True
    ) -> Any:
        """Predict the posterior predictive mean, or labels.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_rows, n_columns)
            The columns that ``fit`` had.
        task : array-like of shape (n_rows,) or scalar, default=None
            Task ids, for a model without a ``task_column``.
        return_std : bool, default=False
            Whether to return the standard deviation of a new target too. It covers the
            uncertainty of the weights and the noise.
        integrate : bool, default=True
            Whether to average over the task's weights. False plugs in the most probable ones,
            which under clusters are those of the most probable cluster.

        Returns
        -------
        y : ndarray of shape (n_rows,) or (n_rows, n_tasks)
            The predictions; a column for each task if the model was fitted on a 2-D y.
        std : ndarray
            Of the same shape. Only with ``return_std``.
        """
        check_flag("integrate", integrate)
        if not return_std:
            if is_dask(X, task):
                return predict_lazily(self, "predict", X, task, "prediction", integrate=integrate)
            predicted = self._predict(self._query(X, task), integrate)
            classes = self._schema.classes
            return predicted if classes is None else classes[predicted]
        check_is_fitted(self)
        if self._schema.classes is not None:
            raise ValueError("return_std=True does not apply to labels. Use predict_proba.")
        if not integrate:
            raise ValueError(
                "return_std=True covers the uncertainty of the weights, which integrate=False "
                "leaves out. Drop one of the two."
            )
        model = self._uncertain("return_std=True")
        if is_dask(X, task):
            both = predict_lazily(self, "predict", X, task, ["prediction", "std"], return_std=True)
            return both["prediction"], both["std"]
        moments = model.evaluate(self._query(X, task), _moments, for_mean=True)
        return moments[..., 0].copy(), np.sqrt(moments[..., 1])

    def _quantiles(self, model: FittedModel, query: Query, levels: Any) -> Array:
        def quantiles(likelihood: Likelihood, predictor: Predictor) -> Array:
            return np.stack([likelihood.quantile(predictor, q) for q in levels], axis=-1)

        found, classes = model.evaluate(query, quantiles), self._schema.classes
        return found if classes is None else classes[found.astype(np.intp)]

    @available_if(_has_quantiles)
    def predict_quantile(self, X: Any, q: Any, *, task: Any = None) -> Array:
        """Predict a quantile of a new target.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_rows, n_columns)
            The columns that ``fit`` had.
        q : float or sequence of float
            The level, strictly between 0 and 1.
        task : array-like of shape (n_rows,) or scalar, default=None
            Task ids, for a model without a ``task_column``.

        Returns
        -------
        ndarray
            Shaped like the result of ``predict``, with a last axis for a sequence of levels.
            Under clusters it is the mixture's quantile; for counts, a whole number; for ratings,
            one of ``classes_``.
        """
        levels = np.atleast_1d(q).tolist()
        for level in levels or [q]:
            check_probability("q", level)
        if is_dask(X, task):
            self._uncertain("predict_quantile")
            names = levels if np.ndim(q) else "quantile"
            return predict_lazily(self, "predict_quantile", X, task, names, q=q)
        result = self._quantiles(self._uncertain("predict_quantile"), self._query(X, task), levels)
        return result if np.ndim(q) else result[..., 0]

    @available_if(_has_quantiles)
    def predict_interval(self, X: Any, coverage: float = 0.9, *, task: Any = None) -> Array:
        """Predict a central interval for a new target.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_rows, n_columns)
            The columns that ``fit`` had.
        coverage : float, default=0.9
            The probability that the interval holds the target.
        task : array-like of shape (n_rows,) or scalar, default=None
            Task ids, for a model without a ``task_column``.

        Returns
        -------
        ndarray of shape (n_rows, 2) or (n_rows, n_tasks, 2)
            The lower and upper ends.
        """
        check_probability("coverage", coverage)
        if is_dask(X, task):
            self._uncertain("predict_interval")
            names = ["lower", "upper"]
            return predict_lazily(self, "predict_interval", X, task, names, coverage=coverage)
        levels = (0.5 - coverage / 2, 0.5 + coverage / 2)
        return self._quantiles(self._uncertain("predict_interval"), self._query(X, task), levels)

    @available_if(_has_survival)
    def predict_survival(self, X: Any, time: Any, *, task: Any = None) -> Array:
        """Predict the probability that a new duration, amount or count exceeds a value.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_rows, n_columns)
            The columns that ``fit`` had.
        time : float or sequence of float
            In the units of y. At 0, the result is the probability that y is not zero.
        task : array-like of shape (n_rows,) or scalar, default=None
            Task ids, for a model without a ``task_column``.

        Returns
        -------
        ndarray
            Shaped like the result of ``predict``, with a last axis for a sequence of times. It
            is averaged over the uncertainty of the weights.
        """
        times = np.atleast_1d(time).tolist()
        for each in times or [time]:
            check_number("time", each, 0)
        model = self._uncertain("predict_survival")
        if is_dask(X, task):
            names = times if np.ndim(time) else "survival"
            return predict_lazily(self, "predict_survival", X, task, names, time=time)

        def survival(likelihood: Likelihood, predictor: Predictor) -> Array:
            cdf, rows = likelihood._averaged_cdf(predictor), np.arange(predictor.mean[0].size)
            below = np.transpose([cdf(np.full(len(rows), float(each)), rows) for each in times])
            return np.clip(1 - below, 0.0, 1.0).reshape(*predictor.mean.shape[1:], len(times))

        result = model.evaluate(self._query(X, task), survival)
        return result if np.ndim(time) else result[..., 0]

    def sample_y(
        self,
        X: Any,
        n_samples: int = 1,
        *,
        noise: bool = True,
        random_state: Any = None,
        task: Any = None,
    ) -> Array:
        """Draw new targets for all rows jointly.

        Within one draw, rows share the errors of their task, their groups, their times and the
        population. So do the rows of one unseen task, level or time. Sums and differences of rows
        therefore have the right spread.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_rows, n_columns)
            The columns that ``fit`` had.
        n_samples : int, default=1
            The number of draws.
        noise : bool, default=True
            False draws the targets' means instead: for a classifier, the probability of the
            second class, or of each class if there are three or more.
        random_state : int, RandomState or Generator, default=None
            Seeds the draws.
        task : array-like of shape (n_rows,) or scalar, default=None
            Task ids, for a model without a ``task_column``.

        Returns
        -------
        ndarray of shape (n_rows, n_samples)
            A classifier's draws are among ``classes_``. The tasks of a 2-D y, and then the
            probabilities of three classes or more, each add an axis before the last.

        See Also
        --------
        latentmtl.decisions : Totals, orders, effects and ranks from these draws.

        Notes
        -----
        With ``regularization`` 0 or "reml", the draws take the population's mean as known, as
        ``predict`` does. They are wider than they need be under the Dirichlet process, and for sums
        over several unseen levels of one text column.
        """
        return target_draws(self, X, task, n_samples, noise, random_state)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, *, task: Any = None) -> float:
        """Return R squared, accuracy or D squared, as suits the likelihood.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_rows, n_columns)
            The columns that ``fit`` had.
        y : array-like of shape (n_rows,) or (n_rows, n_tasks)
            The true targets. A 2-D y is scored over its observed cells, as in long form. A
            model from a formula finds them in X, and leaves out incomplete rows as ``fit`` does.
        sample_weight : array-like of shape (n_rows,), default=None
            Weights of the rows.
        task : array-like of shape (n_rows,) or scalar, default=None
            Task ids, for a model without a ``task_column``.

        Returns
        -------
        float
            Higher is better.
        """
        check_is_fitted(self)
        if is_dask(X, y, sample_weight, task):
            refuse_dask_choices(self._model.likelihood, X, y, sample_weight, task)
            return _distributed.score(self, X, y, sample_weight, task)
        X, y, sample_weight = rows_to_score(self, X, y, sample_weight)
        likelihood, *arguments = self._predicted_and_true(X, y, sample_weight, task)
        return likelihood.score(*arguments)

    def _predicted_and_true(
        self, X: Any, y: Any, sample_weight: Any, task: Any
    ) -> tuple[Likelihood, Any, Any, Any]:
        """Return the likelihood with these rows' columns, and what its ``score`` takes."""
        X, y, sample_weight = with_targets(self, X, y, sample_weight)
        X, y, sample_weight, task = without_empty_rows(X, y, sample_weight, task)
        query = self._query(X, task)
        predicted = self._predict(query)
        truth, predicted, sample_weight, row = targets.paired(
            y, predicted, sample_weight, self._schema.tasks.labels
        )
        likelihood = self._model.likelihood
        encoded = targets.encode(truth, likelihood, self._schema.classes)
        if likelihood.column_names(has_targets=True):
            columns = self._schema.columns.read(X).for_likelihood | query.columns
            likelihood = likelihood.with_columns({k: v[row] for k, v in columns.items()})
        likelihood.check_targets(encoded)
        return likelihood, encoded, predicted, sample_weight
