"""The units of a model in which each of C classes has weights of its own on one row of X.

A task's weights lie in one vector, feature by feature: the C intercepts, then each class's weight
on the first feature, and so on. Adding the same to every class changes no probability. The prior
settles that part inside, and weights in the user's units sum to zero over the classes.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from latentmtl._numerics.linalg import times
from latentmtl._rows.scaling import Scaling
from latentmtl._typing import Array, Matrix


@dataclass(frozen=True)
class ClassScaling(Scaling):
    """Units in which ``origin`` and ``factor`` repeat each feature's for every class.

    In the user's units a model without intercepts has a single zero in their place, as any has.
    """

    n_classes: int

    @classmethod
    def of(cls, scaling: Scaling, n_classes: int) -> "ClassScaling":
        """Take units whose features are already repeated."""
        return cls(scaling.origin, scaling.factor, scaling.intercept, 0.0, 1.0, n_classes)

    @property
    def n_weights(self) -> int:
        return len(self.factor) + self.n_classes * self.intercept

    @cached_property
    def of_one_class(self) -> Scaling:
        """The units of the columns of X."""
        step = self.n_classes
        return Scaling(self.origin[::step], self.factor[::step], self.intercept, 0.0, 1.0)

    def design(self, X: Matrix) -> Array:
        """Build the design with a row for each class of each row."""
        return np.kron(self.of_one_class.design(X), np.eye(self.n_classes))

    def converted(self, weights: Array, other: Any) -> Array:
        by_class = weights.reshape(*weights.shape[:-1], -1, self.n_classes).swapaxes(-1, -2)
        converted = self.of_one_class.converted(by_class, other.of_one_class)
        return converted.swapaxes(-1, -2).reshape(weights.shape)

    def directions(self, weights: Array) -> Array:
        lead = weights.shape[:-1]
        by_class = weights.reshape(*lead, self.of_one_class.n_weights, self.n_classes)
        by_class = by_class.swapaxes(-1, -2)
        centred = self.of_one_class.directions(by_class - by_class.mean(-2, keepdims=True))
        flat = centred.swapaxes(-1, -2).reshape(*lead, self.n_classes + len(self.factor))
        return flat if self.intercept else flat[..., self.n_classes - 1 :]

    def variances(self, covariance: Array) -> Array:
        change = self.directions(np.eye(self.n_weights))
        return np.einsum("kij,ij->kj", times(covariance, change), change)

    def independent_variances(self, variances: Array) -> Array:
        return variances @ self.directions(np.eye(self.n_weights)) ** 2


def by_class(weights: Array, n_classes: int, has_intercepts: bool) -> Array:
    """Split weights that lie feature by feature. One zero stands for absent intercepts."""
    if not has_intercepts:
        weights = np.insert(weights, [0] * (n_classes - 1), 0.0, axis=-1)
    width = weights.shape[-1] // n_classes
    return weights.reshape(*weights.shape[:-1], width, n_classes).swapaxes(-1, -2)
