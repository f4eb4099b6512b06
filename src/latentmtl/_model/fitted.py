"""The interface of a fitted model, however it was fitted: predict, adapt and describe."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self, TypeAlias

import numpy as np

from latentmtl._model.description import Description, PopulationVariances
from latentmtl._rows.rows import Rows
from latentmtl._tables.query import Extrapolation, Query, TaskSubset
from latentmtl._typing import Array, Matrix
from latentmtl.likelihoods import Likelihood, Predictor

RowSummary: TypeAlias = Callable[[Likelihood, Predictor], Array]
"""Gives figures for each prediction. Any further axes come after those of the predictions."""


class FittedModel(ABC):
    """A model of arrays and task numbers. It knows no frames or names, and never changes."""

    is_compact: bool = False  # whether it has dropped what further rows would need

    @property
    @abstractmethod
    def n_tasks(self) -> int:
        """The number of tasks that the model knows."""

    @property
    @abstractmethod
    def likelihood(self) -> Likelihood:
        """The likelihood, with its fitted parameters."""

    def features(self, X: Matrix) -> Matrix:
        """Return the columns that the weights multiply. Queries and rows must hold these."""
        return X

    def extrapolation(self, X: Matrix) -> Extrapolation | None:
        """Find features that lie far outside the training rows, if the model keeps track."""
        return None

    def bent(self, X: Matrix) -> Matrix:
        """Return the features of queries and further rows, with any skewed tails bent."""
        return X

    def levelled_off(self, query: Query) -> Query:
        """Return the rows with any values brought in that would lead far beyond all targets."""
        return query

    def far_time(self, query: Query) -> str | None:
        """Return a warning if rows lie so far from all known times that their mean may explode."""
        return None

    @abstractmethod
    def mean_weights(self, subset: TaskSubset) -> Array:
        """Return the weights of old or new tasks in the user's units, intercept first."""

    def modal_weights(self, subset: TaskSubset) -> Array:
        """Return the most probable weights, laid out like the mean ones."""
        return self.mean_weights(subset)

    def task_features(self, subset: TaskSubset) -> Array:
        """Return the standardised task features that the tasks' predictions rest on."""
        return subset.task_features

    def block_parts(self, query: Query, weights: Array | None = None) -> list[Array]:
        """Return what each of the effects' blocks adds to the mean linear predictor.

        A series explains what the tasks' ``weights`` leave, which by default are the mean ones.
        """
        return []

    @abstractmethod
    def predictor(self, query: Query, for_mean: bool = False) -> Predictor:
        """Return the distribution of each row's linear predictor."""

    def evaluate(self, query: Query, function: RowSummary, for_mean: bool = False) -> Array:
        """Summarise each row's predictor. ``for_mean`` asks for one whose target has a mean."""
        return function(query.likelihood_for_rows(self.likelihood), self.predictor(query, for_mean))

    def predict(self, query: Query, integrate: bool = True) -> Array:
        """Return each row's predictive mean or, for a classifier, its log-odds."""
        likelihood = query.likelihood_for_rows(self.likelihood)
        if not integrate:
            weights = self.modal_weights(query.subset)
            linear = sum(self.block_parts(query, weights), query.linear(weights))
            return _mean_or_log_odds(likelihood, Predictor.known(linear))
        if likelihood.identity_link:
            return sum(self.block_parts(query), query.linear(self.mean_weights(query.subset)))
        return self.evaluate(query, _mean_or_log_odds, for_mean=True)

    @abstractmethod
    def adapt(self, rows: Rows, subset: TaskSubset) -> Self:
        """Return a model that has also seen these rows, with the same shared parameters."""

    def as_new_tasks(self, subset: TaskSubset) -> TaskSubset:
        """Renumber tasks so that the model knows none of them, to score its prior on them."""
        return replace(subset, index=self.n_tasks + np.arange(len(subset.index)))

    def require_posterior(self, purpose: str) -> None:
        """Refuse ``purpose`` if :meth:`evaluate` has no uncertainty to work with."""
        self.with_posterior(purpose)

    def compact(self) -> Self:
        """Return a model that only predicts, if that is smaller."""
        return self

    @abstractmethod
    def with_posterior(self, purpose: str) -> Any:
        """Return this model as a ``VariationalModel``, or say why ``purpose`` cannot be served."""

    @abstractmethod
    def describe(self) -> Description:
        """Return the model's figures in the user's units."""

    @abstractmethod
    def population_variances(self) -> PopulationVariances:
        """Return the spread between tasks, and the squared standard errors of their mean."""

    @abstractmethod
    def shrinkage(self) -> Array:
        """Return the share of a new task's variance that each task's rows leave in each weight."""


def _mean_or_log_odds(likelihood: Likelihood, predictor: Predictor) -> Array:
    if likelihood.is_classifier:
        return likelihood.log_odds(predictor)
    return likelihood.predictive_moments(predictor)[0]
