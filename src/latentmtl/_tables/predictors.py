"""How a task's weights reach an observation's linear predictors, of which there may be several.

An observation is a row with one predictor; or a row with a predictor for each class; or a choice,
whose alternatives are rows. All that follows from this is here, and the engine sees only evidence.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from scipy.special import expit, log_softmax, logit, softmax

from latentmtl._evidence.interface import Table
from latentmtl._numerics.linalg import dense
from latentmtl._rows.blocks import Block
from latentmtl._rows.class_scaling import ClassScaling, by_class
from latentmtl._rows.rows import Rows
from latentmtl._rows.scaling import Scaling
from latentmtl._tables.choice_blocks import choice_blocks, situations_by_size
from latentmtl._tables.class_blocks import class_blocks, class_orders
from latentmtl._tables.query import linear_predictor
from latentmtl._tables.situations import SituationBlock, SituationTable
from latentmtl._tables.weight_table import WeightTable
from latentmtl._typing import Array
from latentmtl.likelihoods import Likelihood, Predictor
from latentmtl.likelihoods._choice import SITUATION, ChoiceLikelihood
from latentmtl.likelihoods._standardised import StandardisedLikelihood

_LEAST_PROBABILITY = 1e-300

KnownPredictors: TypeAlias = Callable[[Array], Sequence[Array]]
"""Takes S values of each linear predictor, (n, S), to the log-likelihood and its slope. An
observation's log-likelihood stands in the place of one of its predictors."""


class OnePredictor:
    """Each row has one linear predictor. The other maps say where they depart from this."""

    copies = 1  # how many weights each feature has
    has_situations = False
    observation = "row"

    def counts(self, rows: Rows) -> Array:
        """Return each task's number of observations."""
        return rows.counts()

    def measured(self, rows: Rows) -> Rows:
        """Return the rows whose columns set the units of the priors."""
        return rows

    def units(self, scaling: Scaling) -> Scaling:
        """Complete units that have an origin and a factor for every weight but the intercepts."""
        return scaling

    def table(self, rows: Rows, scaling: Scaling) -> Table:
        """Lay out narrow rows that have no effects."""
        return WeightTable(rows, scaling)

    def are_pairs(self, rows: Rows) -> bool:
        """Say whether these are choices, none of them among more than two alternatives."""
        return False

    def by_predictor(self, task: Array, blocks: Sequence[Block]) -> tuple[Array, Sequence[Block]]:
        """Take the tasks and blocks of long rows to those of their linear predictors."""
        return task, blocks

    def situations(self, rows: Rows) -> list[Array]:
        """Return the predictors of each situation, reference first: (n, size) for each size."""
        return []

    def means(self, likelihood: Likelihood, linear: Array) -> Array:
        """Take S draws of the linear predictors, (n * copies, S), to the targets' means, (n, S).

        A classifier has the probability of the second class, or of each on a further axis.
        """
        if not likelihood.is_classifier:
            return likelihood.predictive_moments(Predictor.known(linear))[0]
        odds = likelihood.log_odds(Predictor.known(linear))
        return expit(odds) if odds.ndim == 2 else np.exp(odds).swapaxes(1, 2)

    def drawn(
        self, likelihood: Likelihood, linear: Array, noise: Array, rng: np.random.Generator
    ) -> Array:
        """Take them to draws of the targets. ``noise`` is the variance of a Gaussian's."""
        if not noise.any():
            return likelihood.sample(linear, rng)
        return linear + np.sqrt(noise) * likelihood.sample(np.zeros(linear.shape), rng)

    def log_density(self, likelihood: StandardisedLikelihood, rows: Rows) -> KnownPredictors:
        """Return the log-likelihood of long rows as a function of their linear predictors.

        Its value is followed by its slopes in those, and in each of any row parameters.
        """
        y, share = rows.y[:, None] / likelihood.y_scale, rows.sample_weight
        columns = {name: values[:, None] for name, values in rows.columns.items()}

        def function(predictors: Array) -> list[Array]:
            found = likelihood.density_and_scores(y, predictors, columns)
            return found if share is None else [each * share[:, None] for each in found]

        return function


class SoftmaxPredictors(OnePredictor, ABC):
    """Several linear predictors, the utilities, whose softmax gives the probabilities."""

    has_situations = True

    @abstractmethod
    def blocks(self, rows: Rows, scaling: Scaling) -> list[SituationBlock]:
        """Lay out the situations, leaving out any effects."""

    @abstractmethod
    def log_odds(self, rows: Rows, probabilities: Array) -> Array:
        """Turn each predictor's probability into what ``decision_function`` returns."""

    @abstractmethod
    def plugged_in(self, rows: Rows, weights: Array, of_effects: Any = 0.0) -> Array:
        """Return the same at each task's known weights, which are in the user's units."""

    def table(self, rows: Rows, scaling: Scaling) -> Table:
        return SituationTable(self.blocks(rows, scaling), self.counts(rows), self.units(scaling))

    def log_density(self, likelihood: StandardisedLikelihood, rows: Rows) -> KnownPredictors:
        situations = self.situations(rows)
        share = np.ones(len(rows.y)) if rows.sample_weight is None else rows.sample_weight

        def function(utilities: Array) -> tuple[Array, Array]:
            value, slope = np.zeros((2, *utilities.shape))
            for members in situations:
                own, weight = utilities[members.T], share[members[:, :1] // self.copies]
                own -= own.max(0)
                total = (odds := np.exp(own)).sum(0)
                value[members[:, 0]] = weight * (own[0] - np.log(total))
                odds *= -weight / total
                odds[0] += weight
                slope[members.T] = odds
            return value, slope

        return function


@dataclass(frozen=True)
class OnePerClass(SoftmaxPredictors):
    """Each class has weights and coefficients of its own, laid out as in ``ClassScaling``."""

    copies: int

    def units(self, scaling: Scaling) -> ClassScaling:
        return ClassScaling.of(scaling, self.copies)

    def blocks(self, rows: Rows, scaling: Scaling) -> list[SituationBlock]:
        return class_blocks(rows, self.units(scaling))

    def by_predictor(self, task: Array, blocks: Sequence[Block]) -> tuple[Array, Sequence[Block]]:
        row, eye = np.arange(len(task)).repeat(self.copies), np.eye(self.copies)
        return task[row], [replace(b.take(row), design=np.kron(b.design, eye)) for b in blocks]

    def situations(self, rows: Rows) -> list[Array]:
        first = self.copies * np.arange(len(rows.y))[:, None]
        return [first + class_orders(self.copies)[rows.y.astype(np.intp)]]

    def log_odds(self, rows: Rows, probabilities: Array) -> Array:
        result = np.log(np.maximum(probabilities, _LEAST_PROBABILITY)).reshape(*rows.y.T.shape, -1)
        # The cells of a 2-D y are observed task by task.
        return self._normalised(result.swapaxes(0, 1) if rows.task is None else result)

    def plugged_in(self, rows: Rows, weights: Array, of_effects: Any = 0.0) -> Array:
        has_intercepts = weights.shape[1] == self.copies * (1 + rows.X.shape[1])
        classes = by_class(weights, self.copies, has_intercepts).swapaxes(0, 1)
        utilities = np.stack([linear_predictor(rows.X, rows.task, own) for own in classes], -1)
        return self._normalised(utilities + of_effects)

    def means(self, likelihood: Likelihood, linear: Array) -> Array:
        result = softmax(linear.reshape(-1, self.copies, linear.shape[1]), axis=1)
        return result[:, 1] if self.copies == 2 else result

    def drawn(
        self, likelihood: Likelihood, linear: Array, noise: Array, rng: np.random.Generator
    ) -> Array:
        return rng.gumbel(linear).reshape(-1, self.copies, linear.shape[1]).argmax(1).astype(float)

    def _normalised(self, utilities: Array) -> Array:
        """Return the classes' log-probabilities or, of two classes, the second's log-odds."""
        if self.copies == 2:
            return utilities[..., 1] - utilities[..., 0]
        return log_softmax(utilities, axis=-1)


class OnePerAlternative(SoftmaxPredictors):
    """A row for each alternative. Its log-odds are those of being chosen from its situation."""

    observation = "situation"

    def counts(self, rows: Rows) -> Array:
        chosen = rows.y if rows.sample_weight is None else rows.y * rows.sample_weight
        return replace(rows, sample_weight=chosen).counts()

    def measured(self, rows: Rows) -> Rows:
        """Return the others less the alternative chosen. Nothing else reaches the likelihood."""
        situation, is_chosen = rows.columns[SITUATION], rows.y == 1
        chosen = np.empty(situation.max() + 1, np.intp)
        chosen[situation[is_chosen]] = np.flatnonzero(is_chosen)
        others, situation = rows.take(np.flatnonzero(~is_chosen)), situation[~is_chosen]
        share = 1 / np.bincount(situation)[situation]  # Each situation counts once.
        return replace(
            others,
            X=dense(others.X - rows.X[chosen[situation]]),
            sample_weight=share if others.sample_weight is None else share * others.sample_weight,
        )

    def are_pairs(self, rows: Rows) -> bool:
        return bool(np.bincount(rows.columns[SITUATION]).max() == 2)

    def blocks(self, rows: Rows, scaling: Scaling) -> list[SituationBlock]:
        return choice_blocks(rows, rows.columns[SITUATION], scaling)

    def situations(self, rows: Rows) -> list[Array]:
        keys = [block.level for block in rows.blocks if block.level is not None]
        return situations_by_size(rows.columns[SITUATION], rows.y, [*keys, *dense(rows.X).T])

    def log_odds(self, rows: Rows, probabilities: Array) -> Array:
        situation = rows.columns[SITUATION]
        probabilities = np.where(np.bincount(situation)[situation] > 1, probabilities, 1.0)
        return logit(np.clip(probabilities, _LEAST_PROBABILITY, 1 - 1e-16))

    def plugged_in(self, rows: Rows, weights: Array, of_effects: Any = 0.0) -> Array:
        situation, offset = rows.columns[SITUATION], 0.0 if rows.offset is None else rows.offset
        utility = linear_predictor(rows.X, rows.task, weights) + offset + of_effects
        largest = np.full(situation.max() + 1, -np.inf)
        np.maximum.at(largest, situation, utility)
        odds = np.exp(utility - largest[situation])
        return self.log_odds(rows, odds / np.bincount(situation, odds)[situation])

    def means(self, likelihood: Likelihood, linear: Array) -> Array:
        situation = likelihood.columns_[SITUATION][:, 0]
        odds = np.exp(linear - _within(np.maximum, situation, linear))
        return odds / _within(np.add, situation, odds)

    def drawn(
        self, likelihood: Likelihood, linear: Array, noise: Array, rng: np.random.Generator
    ) -> Array:
        situation, utility = likelihood.columns_[SITUATION][:, 0], rng.gumbel(linear)
        return (utility == _within(np.maximum, situation, utility)).astype(float)


def _within(operation: np.ufunc, situation: Array, values: Array) -> Array:
    """Give each row the sum or the maximum of the rows in its situation."""
    order = np.argsort(situation, kind="stable")
    distinct, starts = np.unique(situation[order], return_index=True)
    return operation.reduceat(values[order], starts)[np.searchsorted(distinct, situation)]


ONE_PREDICTOR = OnePredictor()


def predictors_of(likelihood: Any) -> OnePredictor:
    """Return the map that a likelihood needs, once it knows its number of classes."""
    if not likelihood._has_alternatives:
        return ONE_PREDICTOR
    is_choice = isinstance(likelihood, ChoiceLikelihood)
    return OnePerAlternative() if is_choice else OnePerClass(likelihood._n_classes)
