"""The scale on which the weights act, where that is not y's own."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from latentmtl._typing import Array

_NODES, _NODE_SHARES = hermegauss(40)
_LARGEST_EXPONENT = 300.0


@dataclass(frozen=True)
class BoxCox:
    """``z = ((y + shift)**power - 1) / power``, which at a power of zero is the logarithm."""

    power: float
    shift: float = 0.0
    floor: float = 0.0  # stands in for a later zero that has no logarithm, if it may

    def _positive(self, y: Array) -> Array:
        """Return ``y + shift``, with the floor for a zero, and refuse what has no transform."""
        if (least := np.nanmin(y, initial=np.inf)) < 0 or not (least or self.power or self.floor):
            wanted = "y of zero or more" if self.power or self.floor else "positive y"
            raise ValueError(
                f"target_transform={self.name!r} needs {wanted}, but y holds {least:g}. Fit with "
                "target_transform='auto', which copes with any y, or for counts with "
                "likelihood='negative_binomial'."
            )
        return np.where(y + self.shift == 0, self.floor, y + self.shift)

    @property
    def name(self) -> str | float:
        """The argument that asks for this power."""
        return self.power or "log"

    def forward(self, y: Array) -> Array:
        """Return z. NaN stays NaN."""
        positive = self._positive(y)
        if not self.power:
            return np.log(positive)
        return ((y + self.shift) ** self.power - 1) / self.power

    def log_slope(self, z: Array) -> Array:
        """Return the logarithm of the Jacobian at z. At a zero, it is that at the floor."""
        if not self.power:
            return -z
        positive = np.maximum(1 + self.power * z, 0.0) ** (1 / self.power)
        return (self.power - 1) * np.log(
            np.where(positive > 1e-9 * self.floor, positive, self.floor)
        )

    def inverse(self, z: Array) -> Array:
        """Return y, which is never negative."""
        if not self.power:
            positive = np.exp(np.minimum(z, _LARGEST_EXPONENT))
        else:
            positive = np.maximum(1 + self.power * z, 0.0) ** (1 / self.power)
        return np.maximum(positive - self.shift, 0.0)

    def moments(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """Return the mean and variance of y for a normal z."""
        if not (self.power or self.shift):
            result = self.inverse(mean + variance / 2)
            return result, result**2 * np.expm1(np.minimum(variance, _LARGEST_EXPONENT / 3))
        median, deviation = self.inverse(mean), np.sqrt(variance)
        first = second = np.zeros(median.shape)
        for node, share in zip(_NODES, _NODE_SHARES / _NODE_SHARES.sum(), strict=True):
            change = self.inverse(mean + node * deviation) - median
            first, second = first + share * change, second + share * change**2
        return median + first, np.maximum(second - first**2, 0.0)
