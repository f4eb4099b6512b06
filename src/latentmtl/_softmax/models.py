"""Fitted models whose predictions are a softmax over a situation's alternatives."""

from abc import abstractmethod
from dataclasses import replace
from typing import Self, cast

import numpy as np
from scipy.special import log_softmax, logit

from latentmtl._evidence.choice_blocks import choice_blocks
from latentmtl._evidence.class_blocks import ClassScaling, class_blocks
from latentmtl._evidence.interface import Table
from latentmtl._evidence.rows import Rows
from latentmtl._evidence.situations import SituationBlock
from latentmtl._model.description import Description, by_class
from latentmtl._model.query import Query, TaskSubset, linear_predictor
from latentmtl._softmax.sources import check_sample_weights, choice_table, class_table
from latentmtl._typing import Array
from latentmtl._variational.model import VariationalModel
from latentmtl.likelihoods import ChoiceLikelihood
from latentmtl.likelihoods._choice import SITUATION
from latentmtl.likelihoods._log_softmax import mean_softmax

_LEAST_PROBABILITY = 1e-300


class SoftmaxModel(VariationalModel):
    """What the models of choices and of several classes share."""

    def predict(self, query: Query, integrate: bool = True) -> Array:
        n_rows, n_tasks = query.X.shape[0], len(query.subset.index)
        y = np.zeros((n_rows, n_tasks) if query.task is None else n_rows)
        rows = Rows(query.X, y, query.task, n_tasks, offset=query.offset, columns=query.columns)
        if integrate:
            return self._averaged(rows, query.subset)
        return self.plugged_in(rows, self.modal_weights(query.subset))

    @abstractmethod
    def _averaged(self, rows: Rows, subset: TaskSubset) -> Array:
        """Return the log-odds of probabilities that are averaged over the posterior."""

    @abstractmethod
    def plugged_in(self, rows: Rows, weights: Array) -> Array:
        """Return the log-odds at each task's known weights, which are in the user's units."""

    def _mean_probabilities(
        self, subset: TaskSubset, blocks: list[SituationBlock], size: int
    ) -> Array:
        """Average each alternative's probability over its task's posterior, branch by branch."""
        result = np.zeros(size)
        for posterior in self.each_posterior(subset):
            responsibility = posterior.regressors.responsibility[:, None, None]
            for block in blocks:
                tasks, is_real = block.tasks, block.sample_weight > 0
                mean, root = block.utilities(posterior.mean[tasks], posterior.covariance[tasks])
                chances = mean_softmax(mean + block.offset, root) * responsibility[tasks]
                result[block.places[is_real]] += chances[is_real]
        return result

    # The baselines borrow a model's units and its layout of the weights.

    @property
    def n_predictors(self) -> int:
        """How many weights each feature has."""
        return 1

    def with_features(self, count: int) -> Self:
        """Return a model whose units cover this many further, standardised features."""
        scaling, added = self.population.scaling, (0, count * self.n_predictors)
        origin, factor = np.pad(scaling.origin, added), np.append(scaling.factor, np.ones(added[1]))
        scaling = replace(scaling, origin=origin, factor=factor)
        return replace(self, population=replace(self.population, scaling=scaling))

    def pooled_level(self, rows: Rows) -> Array:
        """Return standardised weights that fit these rows without using any feature."""
        return np.zeros(self.population.scaling.n_weights)


class ChoiceModel(SoftmaxModel):
    """A row for each alternative. Its log-odds are those of being chosen from its situation."""

    @classmethod
    def of(cls, model: VariationalModel) -> Self:
        """Take over the engine's result."""
        return cls(model.population, model.states, model.record)

    def _table(self, rows: Rows) -> Table:
        check_sample_weights(rows, cast(ChoiceLikelihood, self.likelihood))
        return choice_table(rows, self.population.scaling)

    def predict(self, query: Query, integrate: bool = True) -> Array:
        # A new task's rows are told apart by their task features, which would split a situation.
        likelihood = cast(ChoiceLikelihood, query.likelihood_for_rows(self.likelihood))
        fix = "If it describes an alternative, make it an ordinary feature."
        likelihood._check_same_within(cast(Array, query.task), "A task feature", fix)
        return super().predict(query, integrate)

    def _averaged(self, rows: Rows, subset: TaskSubset) -> Array:
        situation = rows.columns[SITUATION]
        blocks = choice_blocks(rows, situation, self.population.scaling)
        chances = self._mean_probabilities(subset, blocks, len(situation))
        return _log_odds(np.where(np.bincount(situation)[situation] > 1, chances, 1.0))

    def plugged_in(self, rows: Rows, weights: Array) -> Array:
        situation, offset = rows.columns[SITUATION], 0.0 if rows.offset is None else rows.offset
        utility = linear_predictor(rows.X, rows.task, weights) + offset
        largest = np.full(situation.max() + 1, -np.inf)
        np.maximum.at(largest, situation, utility)
        odds = np.exp(utility - largest[situation])
        return _log_odds(odds / np.bincount(situation, odds)[situation])

    def describe(self) -> Description:
        found = super().describe()
        return replace(found, design=replace(found.design, observation="situation"))


def _log_odds(chances: Array) -> Array:
    return logit(np.clip(chances, _LEAST_PROBABILITY, 1 - 1e-16))


class MulticlassModel(SoftmaxModel):
    """Weights for each class, laid out as in ``_evidence/class_blocks.py``.

    Its log-odds are the classes' log-probabilities or, for two classes, those of the second.
    """

    @classmethod
    def of(cls, model: VariationalModel, n_classes: int) -> Self:
        """Take over the engine's result."""
        scaling = ClassScaling.of(model.population.scaling, n_classes)
        return cls(replace(model.population, scaling=scaling), model.states, model.record)

    @property
    def _scaling(self) -> ClassScaling:
        return cast(ClassScaling, self.population.scaling)

    @property
    def n_predictors(self) -> int:
        return self._scaling.n_classes

    def _table(self, rows: Rows) -> Table:
        return class_table(rows, self._scaling)

    def _averaged(self, rows: Rows, subset: TaskSubset) -> Array:
        blocks = class_blocks(rows, self._scaling)
        chances = self._mean_probabilities(subset, blocks, rows.y.size * self.n_predictors)
        result = np.log(np.maximum(chances, _LEAST_PROBABILITY)).reshape(*rows.y.T.shape, -1)
        # The cells of a 2-D y are observed task by task.
        return _normalised(result.swapaxes(0, 1) if rows.task is None else result)

    def plugged_in(self, rows: Rows, weights: Array) -> Array:
        classes = by_class(weights, self.n_predictors, self._scaling.intercept).swapaxes(0, 1)
        return _normalised(np.stack([linear_predictor(rows.X, rows.task, w) for w in classes], -1))

    def pooled_level(self, rows: Rows) -> Array:
        result = super().pooled_level(rows)
        if self._scaling.intercept:
            counts = np.bincount(rows.y.astype(np.intp), minlength=self.n_predictors)
            result[: self.n_predictors] = np.log(counts + 0.5)
        return result

    def describe(self) -> Description:
        found, n_classes = super().describe(), self.n_predictors
        design, size = found.design, len(found.mean)
        # Once weights sum to zero over the classes, they all vary if one class's does.
        varies = self.population.varying.reshape(-1, n_classes).any(1).repeat(n_classes)
        design = replace(
            design,
            n_classes=n_classes,
            has_variance=np.r_[False, varies][-size:],
            centre=np.zeros(size - 1),
            units=np.r_[np.ones(n_classes - 1), design.units][-size:],
        )
        return replace(found, design=design)


def _normalised(utilities: Array) -> Array:
    if utilities.shape[-1] == 2:
        return utilities[..., 1] - utilities[..., 0]
    return log_softmax(utilities, axis=-1)
