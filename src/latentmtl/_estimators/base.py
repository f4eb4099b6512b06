"""What the estimators do once they are fitted."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import RegressorTags, Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from latentmtl import _distributed
from latentmtl._checks import check_flag, check_number, check_probability
from latentmtl._data import targets
from latentmtl._data.empty_rows import without_empty_rows
from latentmtl._data.encoding import LevelRules
from latentmtl._data.offset_effect import added
from latentmtl._data.roles import Roles
from latentmtl._data.schema import Schema
from latentmtl._distributed import is_dask, predict_lazily, refuse_dask
from latentmtl._distributed.guards import refuse_dask_choices
from latentmtl._estimators import settings
from latentmtl._estimators.draws import target_draws
from latentmtl._estimators.formulas import rows_to_score, with_targets
from latentmtl._fitting.later_errors import without_slips
from latentmtl._model.description import Description
from latentmtl._model.fitted import FittedModel
from latentmtl._model.model import VariationalModel
from latentmtl._model.unseen_levels import with_unseen_variance
from latentmtl._numerics.threads import threads
from latentmtl._report.attributes import fitted_attributes
from latentmtl._report.coef_table import coef_table, frame_backend
from latentmtl._report.data_checks import check_data, extrapolation_message
from latentmtl._report.explain import explain, frame_like
from latentmtl._report.figures import to_save
from latentmtl._report.layout import Summary
from latentmtl._report.report import Report
from latentmtl._report.segments import segment_table
from latentmtl._report.selection import SelectableCoef
from latentmtl._report.summary import summarise
from latentmtl._rows.rows import Rows
from latentmtl._saving import restore, save
from latentmtl._selection.transform import log_jacobian, transformed
from latentmtl._tables.query import Query, TaskSubset
from latentmtl._tables.source import Source
from latentmtl._typing import Array
from latentmtl._warnings import DataWarning, warn
from latentmtl.effects import Effect
from latentmtl.likelihoods import Likelihood, Predictor
from latentmtl.likelihoods._gaussian import GaussianLikelihood
from latentmtl.priors._base import Prior


def likelihood_of(estimator: Any) -> Likelihood:
    """Return an estimator's likelihood, for its traits. If it is not valid, fit refuses it."""
    value = estimator.likelihood
    if isinstance(value, Likelihood):
        return value
    return settings.LIKELIHOODS.get(str(value), GaussianLikelihood)()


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


class TaskEstimator(BaseEstimator):
    """A model for each task, behind scikit-learn's interface. Subclasses supply ``fit``."""

    __metadata_request__fit: ClassVar = {"task": True}
    __metadata_request__predict: ClassVar = {"task": True}
    __metadata_request__score: ClassVar = {"task": True}

    task_column: str | None
    task_features: Any
    offset_column: str | int | None
    preprocessor: Any
    unknown_task: str
    max_iter: int
    n_jobs: int | None
    likelihood_: Any
    coef_ = SelectableCoef()
    coef_names_: Array
    _schema: Schema
    _model: FittedModel
    _declared_classes: Any = None  # set only while partial_fit makes its first fit
    _deliver_warning: Any = staticmethod(warn)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        tags.target_tags.required = tags.target_tags.multi_output = True
        tags.target_tags.positive_only = likelihood_of(self).non_negative
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def __getstate__(self) -> dict[str, Any]:
        return save(self, to_save(self._fit_report()) if "_model" in vars(self) else None)

    def __setstate__(self, state: dict[str, Any]) -> None:
        restore(self, state)

    def _read_training_data(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        task: Any,
        prior: Prior,
        likelihood: Likelihood,
        level_rules: LevelRules,
        effects: tuple[Effect, ...] = (),
    ) -> tuple[Schema, Any, TaskSubset]:
        """Return what is to be remembered of the data, a ``Source`` of its rows, and its tasks."""
        roles = Roles(
            type(self).__name__,
            self.task_column,
            self.task_features,
            self.offset_column,
            self.preprocessor,
            likelihood.column_names(has_targets=True),
            effects,
            level_rules,
            self._declared_classes,
        )
        refuse_dask_choices(likelihood, X, y, sample_weight, task)
        learn = _distributed.learn if is_dask(X, y, sample_weight, task) else Schema.learn
        return learn(X, y, sample_weight, task, roles, likelihood, prior.ordered)

    def _attributes(self, schema: Schema, description: Description) -> dict[str, Any]:
        return fitted_attributes(schema, description)

    def _finish_fit(self, schema: Schema, source: Source, model: FittedModel) -> Self:
        """Give the fit's warnings, then take the model. A warning that is an error stops that."""
        description = model.describe()
        with threads(self.n_jobs):
            found = check_data(schema, source, model, description)
        schema = replace(schema, warnings=schema.warnings + found)
        for message in (*schema.warnings, *description.warnings):
            warn(message, DataWarning)
        if not description.converged:
            n_iter = len(description.objectives)
            advice = "Raise max_iter or tol, or use fewer components."
            if n_iter < self.max_iter:
                advice = (
                    "No step raised the objective, though it is not at a stationary point. Look "
                    "for extreme values in X and y, or for an error in a prior or likelihood of "
                    "your own."
                )
            message = f"{type(self).__name__} did not converge in {n_iter} iterations. {advice}"
            warn(message, ConvergenceWarning)
        return self._install(schema, model, description)

    def _install(self, schema: Schema, model: FittedModel, description: Description) -> Self:
        """Become this model in one step, so that a failure leaves the old one whole."""
        attributes = self._attributes(schema, description)
        kept = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        self.__dict__ = kept | attributes | {"_schema": schema, "_model": model}
        return self

    def _query(self, X: Any, task: Any) -> Query:
        if not self.__sklearn_is_fitted__():  # scikit-learn's own check first builds the tags.
            check_is_fitted(self)
        likelihood, deliver = self._model.likelihood, self._deliver_warning
        query = self._schema.query(X, task, likelihood, self.unknown_task, deliver)
        query = with_unseen_variance(self._model, query)
        if self._schema.transform is not None:
            query = replace(query, transform=self._schema.transform)
        if (learned := self._schema.effect_offset(query)) is not None:
            offset, variance = (
                added(query.offset, learned[0]),
                added(query.added_variance, learned[1]),
            )
            query = replace(query, offset=offset, added_variance=variance)
        if query.blocks and (message := self._model.far_time(query)):
            self._deliver_warning(message, DataWarning)
        X = self._model.features(query.X)
        if (far := self._model.extrapolation(X)) is not None:
            self._deliver_warning(extrapolation_message(far, self._feature_names), DataWarning)
            X = X if far.held is None else far.held
        return query if X is query.X else replace(query, X=X)

    def _more_rows(
        self, X: Any, y: Any, sample_weight: Any, task: Any, as_new: bool
    ) -> tuple[Schema, Rows, TaskSubset]:
        check_is_fitted(self)
        likelihood = self._model.likelihood
        X, y, sample_weight = with_targets(self, X, y, sample_weight)
        schema, rows, subset = self._schema.more_rows(X, y, sample_weight, task, likelihood, as_new)
        if (learned := schema.effect_offset(Query.of(rows, subset))) is not None:
            rows = replace(rows, offset=added(rows.offset, learned[0]))
        y = rows.y if schema.transform is None else schema.transform.forward(rows.y)
        return schema, replace(rows, X=self._model.features(rows.X), y=y), subset

    def _posterior(self, purpose: str) -> VariationalModel:
        check_is_fitted(self)
        return self._model.with_posterior(purpose)

    def _uncertain(self, purpose: str) -> FittedModel:
        """Return the model, if its predictions have a spread."""
        check_is_fitted(self)
        self._model.require_posterior(purpose)
        return self._model

    @property
    def _feature_names(self) -> Array:
        """``coef_names_`` without the levels of the columns that were fitted as groups."""
        columns = self._schema.columns
        return columns.feature_names if columns.named_groups else self.coef_names_

    def _fit_report(self) -> Report:
        check_is_fitted(self)
        return Report(self._schema, self._model, self._feature_names)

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
        """
        return target_draws(self, X, task, n_samples, noise, random_state)

    def explain(self, X: Any, *, task: Any = None) -> Any:
        """Split each row's linear predictor into parts that add up to it.

        The sum is the prediction under an identity link. Otherwise it is the mean of the log-odds
        or of the logarithm of the rate.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_rows, n_columns)
            The columns that ``fit`` had.
        task : array-like of shape (n_rows,) or scalar, default=None
            Task ids, for a model without a ``task_column``.

        Returns
        -------
        data frame
            With the index of X, if it has one. ``population`` is what the mean weights give, with
            any task features, and ``task`` what the task's own weights add. A column for each
            effect follows, and ``offset`` if the model has one. With three classes or more, each
            has its own columns, named as in ``bus: task``.
        """
        refuse_dask("explain", X, task)
        query, fit = self._query(X, task), self._fit_report()
        return frame_like(explain(fit, query), X, frame_backend(self._schema.columns.backend))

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

    def adapt(self, X: Any, y: Any = None, sample_weight: Any = None, *, task: Any = None) -> Self:
        """Return a copy that has also seen these rows, with the shared parameters frozen.

        New tasks are appended to ``tasks_``, and known ones take in the new rows. The rows given
        to ``fit`` are not needed, and this model is left as it is.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_rows, n_columns)
            The columns that ``fit`` had.
        y : array-like of shape (n_rows,) or (n_rows, n_columns)
            Targets. For a model fitted on a 2-D y, columns are matched to tasks by name. A
            model from a formula finds them in X.
        sample_weight : array-like of shape (n_rows,), default=None
            Weights of the rows, on the scale of those in ``fit``.
        task : array-like or scalar, default=None
            Task ids, for a model without a ``task_column``; or the names of a 2-D y's columns.

        Returns
        -------
        estimator
            The fitted copy.
        """
        check_is_fitted(self)
        if self._model.is_compact:
            self._posterior("adapt")
        if is_dask(X, y, sample_weight, task):
            whole = _distributed.for_partitions("adapt", self._schema, self._model)
            schema, source, subset = _distributed.more_rows(
                self._schema, whole, X, y, sample_weight, task
            )
            adapted: Any = partial(whole.adapt_from, transformed(source, schema.transform))
        else:
            schema, rows, subset = self._more_rows(X, y, sample_weight, task, as_new=False)
            before, rows = without_slips(self._model, rows, subset)
            adapted = partial(before.adapt, rows)
        self._warn_of_additions(schema)
        with threads(self.n_jobs):
            model = adapted(subset)
        result = object.__new__(type(self))
        result.__dict__ = vars(self) | vars(clone(self))
        return result._install(schema, model, model.describe())

    def compact(self) -> Self:
        """Return a small copy for serving, which predicts and learns no more.

        Its means, deviations, quantiles and probabilities are this model's. It keeps each task's
        and each level's posterior, but no sums for tasks at levels, and of a ``Drift`` only the
        last time. So it refuses earlier times, ``adapt``, ``partial_fit``, joint draws and the
        tables of tests. Point estimates are small already, and stay as they are.

        Returns
        -------
        estimator
            The fitted copy. This model is left as it is.
        """
        check_is_fitted(self)
        with threads(self.n_jobs):
            model = self._model.compact()
        result = object.__new__(type(self))
        result.__dict__ = vars(self) | vars(clone(self))
        return result._install(self._schema, model, model.describe())

    def _warn_of_additions(self, schema: Schema) -> None:
        for message in schema.warnings[len(self._schema.warnings) :]:
            warn(message, DataWarning)

    def summary(self, max_rows: int = 20) -> Summary:
        """Describe the population's weights, the noise, the latent structure and the fit.

        Parameters
        ----------
        max_rows : int, default=20
            The most weights to print; the largest are kept. Other tables get half as many rows.

        Returns
        -------
        Summary
            Prints as text, and shows as tables in a notebook. Its ``weights`` and ``effects``
            hold the unrounded figures as dicts of columns.
        """
        check_number("max_rows", max_rows, 1, integer=True)
        return summarise(self._fit_report(), max_rows)

    def coef_table(self, coverage: float = 0.9) -> Any:
        """Return every task's weights, with intervals, as a long frame.

        Parameters
        ----------
        coverage : float, default=0.9
            The probability of the normal interval from ``lower`` to ``upper``.

        Returns
        -------
        data frame
            Polars after a fit on polars, and otherwise pandas. Its columns are ``task``,
            ``feature``, ``estimate``, ``std``, ``lower``, ``upper``, ``shrinkage`` and ``n_rows``.
            Shrinkage is the posterior variance over a new task's: 0 where the task's own rows
            decide and 1 where the population does. Point estimation has no posterior, and leaves
            NaN from ``std`` to ``shrinkage``.
        """
        check_probability("coverage", coverage)
        return coef_table(self._fit_report(), coverage)

    def segment_table(self, coverage: float = 0.95) -> Any:
        """Return the size and the mean weights of each cluster or atom, as a long frame.

        Parameters
        ----------
        coverage : float, default=0.95
            The probability of the normal interval from ``lower`` to ``upper``.

        Returns
        -------
        data frame
            Its columns are ``segment``, as in ``task_labels_``, ``share``, ``term``, ``estimate``,
            ``std``, ``lower`` and ``upper``. The share is the mean probability that a task
            belongs. ``std`` allows for not knowing which tasks do, but takes the number of
            segments as known. It is NaN for wide data.
        """
        check_probability("coverage", coverage)
        return segment_table(self._fit_report(), coverage)

    def log_evidence(self, X: Any, y: Any = None, *, task: Any = None) -> float:
        """Return the log marginal likelihood of these tasks, all treated as new.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_rows, n_columns)
            The columns that ``fit`` had.
        y : array-like of shape (n_rows,) or (n_rows, n_tasks)
            Targets. A model from a formula finds them in X.
        task : array-like or scalar, default=None
            Task ids, for a model without a ``task_column``.

        Returns
        -------
        float
            The total over tasks; a lower bound on it where inference is not exact.
        """
        model = self._posterior("log_evidence")
        if is_dask(X, y, task):
            model = _distributed.for_partitions("log_evidence", self._schema, model)
            _, lazy, subset = _distributed.more_rows(self._schema, model, X, y, None, task)
            source = transformed(lazy, self._schema.transform)
        else:
            _, rows, subset = self._more_rows(X, y, None, task, as_new=True)
            source = model.source(rows)
        with threads(self.n_jobs):
            return model.log_evidence(source, subset) + log_jacobian(source, self._schema.transform)
