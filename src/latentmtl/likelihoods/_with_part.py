"""A likelihood that adds one linear part to another likelihood. See ``_linear_parts.py``."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from latentmtl._evidence.interface import TASK
from latentmtl._typing import Array
from latentmtl.likelihoods._linear_parts import (
    LinearPart,
    PartRequest,
    factor_in_use,
    slope_precision,
)
from latentmtl.likelihoods._wrapper import WrappingLikelihood


def variance_left(prior: float, precision: Array) -> Array:
    """Return a deviation's posterior variance over its prior one.

    Zeros that may be of either kind can widen it, but never by more than this allows.
    """
    return 1 / np.maximum(1 + prior * precision, 0.5)


class LikelihoodWithPart(WrappingLikelihood):
    """Its part's parameters come last. Each task may add a normal *deviation* to the intercept."""

    _part_name: ClassVar[str]
    # A task's rows say ``-precision u^2 / 2 + shift u`` of its deviation u.
    _task_evidence: Array = np.zeros((2, 0))
    _task_variance = 0.0

    @property
    @abstractmethod
    def _request(self) -> PartRequest:
        """What the part is made of."""

    def _part_requests(self) -> Sequence[PartRequest]:
        return [*super()._part_requests(), self._request]

    def column_names(self, has_targets: bool) -> dict[str, Any]:
        """Add any columns that a formula makes for the part."""
        features = self._request.features
        own = features["columns"] if isinstance(features, dict) else []
        return super().column_names(has_targets) | {name: name for name in own}

    @property
    def _part(self) -> LinearPart:
        return self._linear_parts[self._part_name]

    @property
    def _width(self) -> int:
        return len(self._part["factor"])

    def _shared_predictor(self) -> Array:
        """Return each row's value of the part, without its task's deviation."""
        part = self._part
        slopes = self.parameters_[-self._width :] * factor_in_use(part, self.regularization_)
        # An absent intercept is still the handle by which all rows are shifted.
        slopes[0] = self.parameters_[-self._width]
        return self.columns_[self._part_name]["row"] @ slopes - part["origin"] @ slopes

    def _deviations(self, task: Array) -> tuple[Array, Array]:
        """Return the posterior mean and variance of some tasks' deviations."""
        is_known = (task >= 0) & (task < self._task_evidence.shape[1])
        evidence = np.zeros((2, *task.shape))
        evidence[:, is_known] = self._task_evidence[:, task[is_known]]
        variance = self._task_variance * variance_left(self._task_variance, evidence[0])
        return variance * evidence[1], variance

    def _predictor(self) -> tuple[Array, Array]:
        """Return the mean and the variance of each row's value of the part."""
        if not self._task_variance:
            return self._shared_predictor(), np.zeros(1)
        mean, variance = self._deviations(self.columns_[TASK])
        return self._shared_predictor() + mean, variance

    def _drawn_predictor(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        """Draw the part. The rows of a task, along the first axis, share its deviation."""
        (mean, variance), draws = self._predictor(), shape[1:]
        if self._task_variance:
            task = np.broadcast_to(self.columns_[TASK], shape).reshape(shape[0], -1)[:, 0]
            tasks, place = np.unique(task, return_inverse=True)
            mean = mean + np.sqrt(variance) * rng.standard_normal((len(tasks), *draws))[place]
        return np.broadcast_to(mean, shape)

    def parameter_penalty(self) -> float:
        """Add a normal prior on the slopes."""
        slopes = self.parameters_[len(self.parameters_) - self._width + 1 :]
        precision = slope_precision(len(slopes), self.regularization_)
        return self._inner.parameter_penalty() + 0.5 * precision * float(slopes @ slopes)

    def _described_part(self) -> dict[str, Any]:
        """Return the part's coefficients in the user's units, and the tasks' spread."""
        part, name = self._part, self._part_name
        coefficients = part["to_user"] @ self.parameters_[-self._width :]
        return {
            f"{name}_intercept_": float(coefficients[0]),
            f"{name}_coef_": coefficients[1:],
            f"{name}_coef_names_": np.array(part["names"], object),
            f"{name}_task_std_": float(np.sqrt(self._task_variance)),
        }
