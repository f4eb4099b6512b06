"""A fitted estimator as tables and plots see it."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from latentmtl._bottleneck import FLAT, Layer
from latentmtl._data.schema import Schema
from latentmtl._inference import Model, estimates
from latentmtl._model.description import Estimates
from latentmtl._point.plug_in import PlugInModel
from latentmtl._typing import Array


@dataclass(frozen=True)
class Report:
    """Names and figures of a model. Arrays over the weights have the intercept first, always."""

    schema: Schema
    model: Model
    features: Array  # the names of all weights but the intercept
    layer: Layer | None  # what computes the features, if they are hidden units

    @cached_property
    def found(self) -> Estimates:
        """The model's figures in the user's units."""
        return estimates(self.model)

    @cached_property
    def names(self) -> Array:
        """The name of each weight."""
        intercept = "(intercept)" if (self.features == "intercept").any() else "intercept"
        return np.concatenate([np.array([intercept], object), self.features])

    @property
    def task_feature_names(self) -> Array:
        """The name of each task feature."""
        columns = self.schema.columns
        names = [columns.name(j) if columns.names else f"x{j}" for j in columns.task_features]
        return np.array([str(name) for name in names], object)

    @property
    def tasks(self) -> Array:
        """The task ids."""
        return self.schema.tasks.labels

    @property
    def positions(self) -> Array:
        """Each task's step under an ordered prior, and zeros otherwise."""
        if isinstance(self.model, PlugInModel):
            return np.zeros(len(self.tasks), np.int64)
        return self.model.states.position

    @property
    def centre(self) -> Array:
        """The features' means, or zeros for a model with no intercept."""
        model = self.model
        return (
            model.point.center
            if isinstance(model, PlugInModel)
            else model.population.scaling.origin
        )

    @property
    def prior(self) -> Any:
        """The prior that was fitted."""
        model = self.model
        return model.prior if isinstance(model, PlugInModel) else model.population.prior

    @property
    def is_pooled(self) -> bool:
        """Whether there is a prior at all, as there is but for the classical network."""
        return isinstance(self.model, PlugInModel) or self.model.population.covariance_type != FLAT

    @property
    def likelihood(self) -> Any:
        """The likelihood that was fitted."""
        model = self.model
        return model.likelihood if isinstance(model, PlugInModel) else model.population.likelihood

    @property
    def counts(self) -> Array:
        """Each task's rows, as whole numbers unless sample weights forbid."""
        model = self.model
        counts = model.counts if isinstance(model, PlugInModel) else model.states.statistics.counts
        return counts.astype(np.int64) if (counts == np.rint(counts)).all() else counts

    @cached_property
    def present(self) -> Array:
        """The places of the weights that the model has: all but an absent intercept."""
        model = self.model
        if isinstance(model, PlugInModel):
            return np.arange(not model.point.fit_intercept, len(self.names))
        return np.arange(not model.population.scaling.intercept, len(self.names))

    @cached_property
    def varying(self) -> Array:
        """Whether each weight may differ between tasks."""
        model = self.model
        if isinstance(model, PlugInModel):
            return np.append(model.point.fit_intercept, model.point.varying)
        population = model.population
        return (
            population.varying if population.scaling.intercept else np.r_[False, population.varying]
        )

    @cached_property
    def units(self) -> Array:
        """What makes weights comparable: their features' spread, or one where scales are kept."""
        model = self.model
        if isinstance(model, PlugInModel):
            return np.ones(len(self.names))
        factor = model.population.scaling.factor
        if model.population.covariance_type == "spherical":
            return np.r_[1.0, factor > 0]
        return np.r_[1.0, np.divide(1.0, factor, out=np.zeros_like(factor), where=factor > 0)]

    def comparable(self, weights: Array) -> Array:
        """Put weights, on the last axis, in ``units``, with the intercept at the features' mean."""
        result = weights * self.units
        result[..., 0] += weights[..., 1:] @ self.centre
        return result

    def largest(self, size: Array, count: int, among: Array | None = None) -> Array:
        """Return the places of the weights where ``size`` matters most, in the model's order."""
        among = self.present if among is None else among
        order = np.argsort(-np.abs(size * self.units)[among], kind="stable")
        return np.sort(among[order[:count]])

    def locate(self, feature: Any, argument: str = "feature") -> int:
        """Find a weight by its name, or by its position in ``coef_names_``."""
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


def task_names(labels: Array) -> list[str]:
    """Write task ids as text; dates lose a time of midnight."""
    if labels.dtype.kind == "M":
        return [str(text) for text in np.datetime_as_string(labels, unit="auto")]
    return [str(label) for label in labels.tolist()]


def one_line(name: Any, width: int) -> str:
    """Fit a name on one line, cutting out its middle if it is too long."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    kept = (width - 3) // 2
    return text if len(text) <= width else f"{text[: width - 3 - kept]}...{text[-kept:]}"
