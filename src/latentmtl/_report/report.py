"""A fitted estimator as tables and plots see it."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from latentmtl._data.schema import Schema
from latentmtl._model.description import Description, Design
from latentmtl._model.fitted import FittedModel
from latentmtl._report.level_weights import LevelWeights
from latentmtl._text import task_names
from latentmtl._typing import Array
from latentmtl.priors._base import Prior
from latentmtl.priors._normal import NormalPrior


@dataclass(frozen=True)
class Report:
    """Names and figures of a model. Arrays over the weights have the intercept first, always."""

    schema: Schema
    model: FittedModel
    features: Array  # the names of all weights but the intercept

    @cached_property
    def description(self) -> Description:
        """The model's figures in the user's units."""
        return self.model.describe()

    @cached_property
    def levels(self) -> LevelWeights:
        """The further weights of the columns that were fitted as groups."""
        return LevelWeights.of(self.schema, self.description)

    @property
    def design(self) -> Design:
        """What the model's tasks and weights are."""
        return self.description.design

    @property
    def prior(self) -> Prior:
        """The prior whose traits say how to show tasks: a plain one if the model has none."""
        return self.description.prior or NormalPrior()

    @property
    def counts(self) -> Array:
        """Each task's rows, as whole numbers unless sample weights forbid."""
        counts = self.design.counts
        return counts.astype(np.int64) if (counts == np.rint(counts)).all() else counts

    @cached_property
    def present(self) -> Array:
        """The places of the weights that the model has: all but an absent intercept."""
        return np.arange(not self.design.fit_intercept, len(self.names))

    @cached_property
    def names(self) -> Array:
        """The name of each weight."""
        intercept = "(intercept)" if (self.features == "intercept").any() else "intercept"
        names = np.concatenate([np.array([intercept], object), self.features])
        if not self.design.n_classes or self.schema.classes is None:
            return names
        by_class = [f"{label}: {name}" for name in names for label in self.schema.classes]
        return np.array(by_class[-len(self.design.units) :], object)

    @property
    def event(self) -> str | None:
        """Of two labels, the one whose log-odds the linear predictor is."""
        classes, likelihood = self.schema.classes, self.description.likelihood
        if classes is None or likelihood.is_ordered or likelihood._has_alternatives:
            return None
        return task_names(classes)[1]

    @property
    def task_feature_names(self) -> Array:
        """The name of each task feature."""
        return np.array(self.schema.columns.task_feature_names, object)

    @property
    def tasks(self) -> Array:
        """The task ids."""
        return self.schema.tasks.labels

    def comparable(self, weights: Array) -> Array:
        """Put weights, on the last axis, in ``units``, with the intercept at the features' mean."""
        result = weights * self.design.units
        result[..., 0] += weights[..., 1:] @ self.design.centre
        return result

    def largest(self, size: Array, count: int, among: Array | None = None) -> Array:
        """Return the places of the weights where ``size`` matters most, in the model's order."""
        among = self.present if among is None else among
        order = np.argsort(-np.abs(size * self.design.units)[among], kind="stable")
        return np.sort(among[order[:count]])

    def locate(self, feature: Any, argument: str = "feature") -> int:
        """Find a weight by its name, or by its position in ``coef_names_``."""
        if self.levels.columns:
            names = self.levels.among(self.names, self.levels.names)
            if isinstance(feature, Integral) and 0 <= int(feature) < len(names) - 1:
                feature = names[int(feature) + 1]
            if isinstance(feature, str) and feature in self.levels.names:
                raise ValueError(
                    f"{argument}={feature!r} is shared by all tasks. population_table() has its "
                    "weight, and plot.effect draws all the levels of its column."
                )
        if isinstance(feature, str):
            matches = self.present[self.names[self.present] == feature]
            if len(matches):
                return int(matches[0])
        elif isinstance(feature, Integral) and 0 <= int(feature) < len(self.names) - 1:
            return int(feature) + 1
        raise ValueError(
            f"{argument}={feature!r} is not a weight of this model. Use a position in coef_names_ "
            f"or a name, such as one of {self.names[self.present[:6]].tolist()}."
        )
