"""The interface of a fitted model, however it was fitted: predict, adapt and describe."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, Self

import numpy as np

from latentmtl._evidence.rows import Rows
from latentmtl._model.description import Description, PopulationVariances
from latentmtl._model.query import Query, TaskSubset
from latentmtl._typing import Array, Matrix
from latentmtl.likelihoods import Likelihood, Predictor


class FittedModel(ABC):
    """A model of arrays and task numbers. It knows no frames or names, and never changes."""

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

    @abstractmethod
    def mean_weights(self, subset: TaskSubset) -> Array:
        """Return the weights of old or new tasks in the user's units, intercept first."""

    @abstractmethod
    def predictor(self, query: Query) -> Predictor:
        """Return the distribution of each row's linear predictor."""

    def predict(self, query: Query) -> Array:
        """Return each row's predictive mean or, for a classifier, its log-odds."""
        likelihood = query.likelihood_for_rows(self.likelihood)
        if likelihood.identity_link:
            return query.linear(self.mean_weights(query.subset))
        if likelihood.is_classifier:
            return likelihood.log_odds(self.predictor(query))
        return likelihood.predictive_moments(self.predictor(query))[0]

    @abstractmethod
    def adapt(self, rows: Rows, subset: TaskSubset) -> Self:
        """Return a model that has also seen these rows, with the same shared parameters."""

    def as_new_tasks(self, subset: TaskSubset) -> TaskSubset:
        """Renumber tasks so that the model knows none of them, to score its prior on them."""
        return replace(subset, index=self.n_tasks + np.arange(len(subset.index)))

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
