"""The levels of a large text column, shown as weights among the others.

The fit treats such a column as a ``Group``, whose cost is linear in the rows. To the user it is a
column like any other, with a named weight for each level, which is the same in all tasks
unless their sizes multiply it.

Arrays over the model's own weights have the intercept first, and with classes each weight stands
once for each class. The levels' weights are laid out in the same way.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from latentmtl._data.raw_columns import LevelColumn
from latentmtl._data.schema import Schema
from latentmtl._model.description import Description
from latentmtl._model.model import VariationalModel
from latentmtl._numerics.memory import memory_limit
from latentmtl._tables.query import TaskSubset
from latentmtl._typing import Array

MOST_JOINT = 1000
"""The most levels of a column that joint tests take. Their cost grows with the cube."""


@dataclass(frozen=True)
class LevelWeights:
    """The weights of the levels that fit saw, in some columns that are groups."""

    schema: Schema
    description: Description
    columns: tuple[LevelColumn, ...]

    @classmethod
    def of(cls, schema: Schema, description: Description, most: float = np.inf) -> Self:
        """Take the columns that have at most so many levels."""
        named = schema.columns.named_groups.values()
        columns = (each for each in named if len(each.levels) <= most)
        return cls(schema, description, tuple(columns))

    def __len__(self) -> int:
        return self._copies * sum(len(each.levels) for each in self.columns)

    @property
    def _copies(self) -> int:
        return max(self.description.design.n_classes, 1)

    @cached_property
    def _in_blocks(self) -> list[tuple[int, Array]]:
        """Each column's block from the end, where these groups are, and its levels' places."""
        grouped, result = list(self.schema.columns.named_groups), []
        for column in self.columns:
            back = grouped.index(column.name) - len(grouped)
            (index,) = self.schema.effects[back].levels.labels
            places = index.find(np.array(column.levels, object))
            result.append((back, places))
        return result

    def _over_classes(self, values: Array) -> Array:
        """Make weights on the last axis sum to zero over the classes, as all others do."""
        if self._copies == 1:
            return values
        by_class = values.reshape(*values.shape[:-1], len(self) // self._copies, self._copies)
        return (by_class - by_class.mean(-1, keepdims=True)).reshape(values.shape)

    @cached_property
    def features(self) -> Array:
        """The name of each level."""
        return np.array([name for each in self.columns for name in each.feature_names], object)

    @cached_property
    def names(self) -> Array:
        """The name of each weight."""
        if self._copies == 1 or (classes := self.schema.classes) is None:
            return self.features
        return np.array([f"{label}: {name}" for name in self.features for label in classes], object)

    @cached_property
    def mean(self) -> Array:
        """The posterior mean of each weight."""
        parts = [self.description.blocks[b].mean[own].ravel() for b, own in self._in_blocks]
        return self._over_classes(np.concatenate([np.zeros(0), *parts]))

    @cached_property
    def std(self) -> Array:
        """Its posterior deviation."""
        blocks = self.description.blocks
        return self._deviations([blocks[b].covariance[own] for b, own in self._in_blocks])

    def _deviations(self, covariances: list[Array]) -> Array:
        change = np.eye(self._copies) - (self._copies > 1) / self._copies
        parts = [np.einsum("ai,lij,aj->la", change, each, change).ravel() for each in covariances]
        return np.sqrt(np.maximum(np.concatenate([np.zeros(0), *parts]), 0.0))

    def in_tasks(self, values: Array, tasks: Any = slice(None)) -> Array:
        """Multiply values over the weights by the sizes of these tasks, on the axis before."""
        if (sizes := self.description.effect_sizes) is None:
            return values
        if not isinstance(tasks, slice):  # An unseen task has the mean size.
            sizes, tasks = np.append(sizes, 1.0), np.minimum(tasks, len(sizes))
        self.check_size(len(sizes[tasks]) * values.size)
        return sizes[tasks, None] * values

    # Putting them among the model's own weights.

    @cached_property
    def _before_feature(self) -> Array:
        """For each level, how many of the model's features come from earlier columns of X."""
        columns = self.schema.columns
        if not self.columns:
            return np.zeros(0, np.intp)
        places = [columns.places.effects[each.name] for each in self.columns]
        counts = [len(each.levels) for each in self.columns]
        return np.searchsorted(columns.feature_sources, places).repeat(counts)

    @cached_property
    def before(self) -> Array:
        """For each weight, how many of the model's own come before it."""
        n_features = len(self.schema.columns.feature_names)
        after = self._copies * (n_features - self._before_feature.repeat(self._copies))
        return len(self.description.mean) - after

    @property
    def all_features(self) -> Array:
        """The names of the model's features and of the levels, in the order of X's columns."""
        return np.insert(self.schema.columns.feature_names, self._before_feature, self.features)

    def order(self, shown: Array) -> Array:
        """Sort the own weights at the places ``shown``, followed by the levels', as X has them."""
        return np.argsort(np.r_[shown, self.before - 0.5], kind="stable")

    def among(self, own: Array, of_levels: Any = 0.0, shown: Array | None = None) -> Array:
        """Insert the levels' values on the last axis, which has all own weights or those shown."""
        if not self.columns:
            return own
        self.check_size(own[..., 0].size * len(self))
        places = self.before if shown is None else np.searchsorted(shown, self.before)
        values = np.broadcast_to(of_levels, (*own.shape[:-1], len(self)))
        return np.insert(own, places, values, axis=-1)

    def check_size(self, n_values: int) -> None:
        """Refuse a result that the levels would make too large for the memory."""
        if self.columns and 16 * n_values > memory_limit():
            column = max(self.columns, key=lambda each: len(each.levels))
            raise ValueError(
                f"With the {len(column.levels):,} levels of column {column.name!r}, this would "
                f"take {n_values / 2**27:,.1f} GiB. Read their weights from mean_coef_ or "
                f"population_table(), or fit with effects=[{column.name!r}] to keep them apart."
            )

    # Their errors, which are correlated with all others.

    def _coefficients(self, model: VariationalModel) -> Array:
        """Return each weight's place among the effects' coefficients."""
        effects: Any = model.effects
        by_block = effects.layout.by_block(np.arange(len(effects.means)))
        return np.concatenate([by_block[b][own].ravel() for b, own in self._in_blocks])

    def _unknowns(self, model: VariationalModel) -> Array:
        """Return their places in the effects' system, which has the tasks' deviations first."""
        effects: Any = model.effects
        return effects.system.n_own + self._coefficients(model)

    def _in_units(self, model: VariationalModel, coefficients: Array) -> Array:
        """Turn these coefficients, on the last axis, into weights in the user's units."""
        return model.population.scaling.y_scale * self._over_classes(coefficients)

    def _shifts(self, model: VariationalModel) -> Array:
        """How the weights move along each standard error of the loadings: (P, n)."""
        effects: Any = model.effects
        return self._in_units(model, effects.loadings_errors[0].response[self._unknowns(model)].T)

    def _given_loadings(self, model: VariationalModel) -> Array:
        """Return the covariance of every unknown of the system with the weights: (unknowns, n)."""
        effects: Any = model.effects
        size = len(effects.system.is_with_tasks)
        self.check_size(2 * size * len(self))
        units = np.zeros((size, len(self)))
        units[self._unknowns(model), np.arange(len(self))] = 1.0
        return self._in_units(model, effects.system.factorisation.solve(units))

    def standard_errors(self, model: VariationalModel) -> Array:
        """Return ``std`` with the loadings' error, which plain maximum likelihood leaves out."""
        if model.population.regularization or not self.columns:
            return self.std
        return np.hypot(self.std, np.linalg.norm(self._shifts(model), axis=0))

    def with_loadings(self, model: VariationalModel, n_known: int) -> tuple[Array, Array]:
        """Return the covariance of the flat known loadings with the weights, and the weights'."""
        effects: Any = model.effects
        shifts, own = self._shifts(model), self._given_loadings(model)[self._unknowns(model)]
        of_loadings = effects.loadings_errors[0].prior_means(np.eye(n_known)).swapaxes(0, 1)
        crossed = (of_loadings @ shifts).reshape(-1, len(self))
        return crossed, self._in_units(model, own.T) + shifts.T @ shifts

    def sample(
        self, model: VariationalModel, subset: TaskSubset, n_samples: int, rng: np.random.Generator
    ) -> Array:
        """Draw tasks' weights jointly, with the levels' among them."""
        draws = model.sample(subset, n_samples, rng, coefficients=self._coefficients(model))
        own, errors = np.split(draws, [-len(self)], axis=-1)
        of_levels = self.mean + self._in_units(model, errors[:, :1])
        return self.among(own, self.in_tasks(of_levels, subset.index))

    def task_covariance(self, model: VariationalModel, task: int) -> Array:
        """Return the covariance of one task's weights, with the levels' among them."""
        of_own = model.covariance(task)
        if not self.columns:
            return of_own
        effects: Any = model.effects
        population, solved = model.population, self._given_loadings(model)
        # The task's weights are its prior mean plus F u.
        width = effects.factor.shape[1]
        crossed = effects.factor @ solved[width * task : width * (task + 1)]
        of_levels = self._in_units(model, solved[self._unknowns(model)].T)
        if population.regularization:
            shifts = self._shifts(model)
            crossed += effects.loadings_errors[0].weights[task] @ shifts
            of_levels += shifts.T @ shifts
        if (units := effects.units) is not None:
            crossed *= units.stretch[task, :, None] * units.on_effects[task]
            of_levels *= units.on_effects[task] ** 2
        if population.centring is not None:
            crossed = population.centring.uncentring(model.states.centres[[task]])[0] @ crossed
        crossed = population.scaling.directions(crossed.T)
        order = self.order(np.arange(len(of_own)))
        return np.block([[of_own, crossed.T], [crossed, of_levels]])[np.ix_(order, order)]
