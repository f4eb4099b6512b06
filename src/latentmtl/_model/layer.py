"""The hidden layer of a network, which all tasks share."""

from dataclasses import dataclass

import numpy as np

from latentmtl._typing import Array, Matrix


@dataclass(frozen=True)
class Layer:
    """The hidden units ``tanh(X @ coef.T + intercept)``, in the user's units."""

    coef: Array  # (H, F)
    intercept: Array  # (H,)

    def hidden(self, X: Matrix) -> Array:
        """Return the units' values for each row."""
        return np.tanh(X @ self.coef.T + self.intercept)
