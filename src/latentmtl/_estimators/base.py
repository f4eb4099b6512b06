"""The base of the estimators, which holds the fitted model and reads rows for it.

The methods that only ask something of that model are mixins, in a file for each subject.
"""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import RegressorTags, Tags
from sklearn.utils.validation import check_is_fitted

from latentmtl import _distributed
from latentmtl._data.encoding import LevelRules
from latentmtl._data.roles import Roles
from latentmtl._data.schema import Schema
from latentmtl._distributed import is_dask
from latentmtl._distributed.guards import refuse_dask_choices
from latentmtl._estimators import settings
from latentmtl._estimators.formulas import with_targets
from latentmtl._estimators.offset_effect import with_stack
from latentmtl._fitting.later_errors import without_errors_in_parts, without_later_errors
from latentmtl._model.description import Description
from latentmtl._model.fitted import FittedModel
from latentmtl._model.model import VariationalModel
from latentmtl._model.unseen_levels import with_unseen_variance
from latentmtl._numerics.threads import threads
from latentmtl._report.attributes import fitted_attributes
from latentmtl._report.data_checks import check_data, extrapolation_message
from latentmtl._report.figures import to_save
from latentmtl._report.report import Report
from latentmtl._report.selection import SelectableCoef
from latentmtl._rows.rows import Rows
from latentmtl._saving import restore, save
from latentmtl._selection.transform import log_jacobian, transformed
from latentmtl._tables.query import Query, TaskSubset
from latentmtl._tables.source import Source
from latentmtl._typing import Array
from latentmtl._warnings import DataWarning, warn
from latentmtl.effects import Effect
from latentmtl.likelihoods import Likelihood
from latentmtl.likelihoods._gaussian import GaussianLikelihood
from latentmtl.priors._base import Prior


def likelihood_of(estimator: Any) -> Likelihood:
    """Return an estimator's likelihood, for its traits. If it is not valid, fit refuses it."""
    value = estimator.likelihood
    if isinstance(value, Likelihood):
        return value
    return settings.LIKELIHOODS.get(str(value), GaussianLikelihood)()


class TaskEstimator(BaseEstimator):
    """A model for each task, behind scikit-learn's interface. Subclasses supply ``fit``."""

    __metadata_request__fit: ClassVar = {"task": True}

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

    def _copy(self, **attributes: Any) -> Self:
        """Return a shallow copy with other attributes. ``copy.copy`` would save and load it."""
        result = object.__new__(type(self))
        result.__dict__ = vars(self) | attributes
        return result

    def _query(self, X: Any, task: Any) -> Query:
        if not self.__sklearn_is_fitted__():  # scikit-learn's own check first builds the tags.
            check_is_fitted(self)
        likelihood, deliver = self._model.likelihood, self._deliver_warning
        query = self._schema.query(X, task, likelihood, self.unknown_task, deliver)
        query = with_unseen_variance(self._model, query)
        if self._schema.transform is not None:
            query = replace(query, transform=self._schema.transform)
        query = self._schema.with_learned_offset(query)
        if query.blocks and (message := self._model.far_time(query)):
            self._deliver_warning(message, DataWarning)
        X = self._model.features(query.X)
        if (far := self._model.extrapolation(X)) is not None:
            self._deliver_warning(extrapolation_message(far, self._feature_names), DataWarning)
            X = X if far.held is None else far.held
        X = self._model.bent(X)
        held = self._model.levelled_off(query if X is query.X else replace(query, X=X))
        return with_stack(self._schema, self._model, query, held)

    def _more_rows(
        self, X: Any, y: Any, sample_weight: Any, task: Any, as_new: bool
    ) -> tuple[Schema, Rows, TaskSubset]:
        schema, rows, subset = self._rows_as_given(X, y, sample_weight, task, as_new)
        return schema, self._for_the_model(schema, rows, subset, as_new), subset

    def _rows_as_given(
        self, X: Any, y: Any, sample_weight: Any, task: Any, as_new: bool
    ) -> tuple[Schema, Rows, TaskSubset]:
        check_is_fitted(self)
        likelihood = self._model.likelihood
        X, y, sample_weight = with_targets(self, X, y, sample_weight)
        schema, rows, subset = self._schema.more_rows(X, y, sample_weight, task, likelihood, as_new)
        y = rows.y if schema.transform is None else schema.transform.forward(rows.y)
        return schema, replace(rows, X=self._model.features(rows.X), y=y), subset

    def _for_the_model(self, schema: Schema, rows: Rows, subset: TaskSubset, as_new: bool) -> Rows:
        """Bend any skewed tails, and add any learned offsets."""
        as_read = schema.with_learned_offset(Query.of(rows, subset))
        query = replace(as_read, X=self._model.bent(rows.X))
        if not as_new:
            query = with_stack(schema, self._model, as_read, query, are_added=True)
        rows = replace(rows, X=query.X, offset=query.offset)
        if query.cell_offset is None:
            return rows
        offset = query.shifted(np.zeros(query.shape))[rows.observations()[:2]]
        return replace(rows.melted(), offset=offset)  # Only long form has one for each cell.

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

    def _n_classes(self) -> int:
        check_is_fitted(self)
        return 0 if self._schema.classes is None else len(self._schema.classes)

    def _fit_report(self) -> Report:
        check_is_fitted(self)
        return Report(self._schema, self._model, self._feature_names)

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

        Notes
        -----
        For Gaussian data, adapting in two steps gives about the same as adapting in one. Other
        likelihoods keep earlier rows only approximately. A loaded model with a crossed ``Group``,
        whose tasks have their own noise or clusters, adapts only nearly as the saved one did: to a
        tenth of a prediction's standard deviation.
        """
        check_is_fitted(self)
        if self._model.is_compact:  # It refuses, and says why.
            self._model.with_posterior("adapt")
        if is_dask(X, y, sample_weight, task):
            whole = _distributed.for_partitions("adapt", self._schema, self._model)
            schema, source, subset = _distributed.more_rows(
                self._schema, whole, X, y, sample_weight, task
            )
            before, kept = without_errors_in_parts(
                whole, transformed(source, schema.transform), subset
            )
            adapted = partial(before.adapt_from, kept)
        else:
            schema, rows, subset = self._more_rows(X, y, sample_weight, task, as_new=False)
            before, rows = without_later_errors(self._model, rows, subset)
            adapted = partial(before.adapt, rows)
        self._warn_of_additions(schema)
        with threads(self.n_jobs):
            model = adapted(subset)
        return self._copy(**vars(clone(self)))._install(schema, model, model.describe())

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

        Notes
        -----
        The states of series are rounded, which moves a forecast by under a millionth of its
        standard deviation. In a grouping of more than 64 coefficients, the standard deviation of a
        task at a level that it never met is approximate, to about 1%.
        """
        check_is_fitted(self)
        with threads(self.n_jobs):
            model = self._model.compact()
        return self._copy(**vars(clone(self)))._install(self._schema, model, model.describe())

    def _warn_of_additions(self, schema: Schema) -> None:
        for message in schema.warnings[len(self._schema.warnings) :]:
            warn(message, DataWarning)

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


def check_model(model: Any, purpose: str, kind: type[TaskEstimator] = TaskEstimator) -> None:
    """Refuse anything but a fitted estimator of this kind."""
    if not isinstance(model, kind):
        wanted = "LatentMTL or BottleneckMTL" if kind is TaskEstimator else kind.__name__
        raise TypeError(
            f"{purpose} needs a fitted {wanted}, but got {type(model).__name__}. For a pipeline "
            "pass pipeline[-1], and for a search its best_estimator_."
        )
    check_is_fitted(model)
