"""Special functions where SciPy's are too slow to call for every row."""

from typing import Any

import numpy as np

from latentmtl._typing import Array


def scaled_trigamma(x: Any) -> Array:
    """Return ``x**2 * trigamma(x)`` to five digits, by its recurrence and then its series."""
    z = 1 / (x + 3)
    series = z * (1 + z * (1 / 2 + z * (1 / 6 - z**2 * (1 / 30 - z**2 / 42))))
    return 1 + x**2 * (1 / (x + 1) ** 2 + 1 / (x + 2) ** 2 + series)


def inverse_trigamma(value: Array) -> Array:
    """Return the x whose trigamma is this, to five digits.

    ``x**2 * trigamma(x) - x`` falls only from 1 to 1/2. Holding it fixed leaves a quadratic in x.
    """
    excess: Any = 0.6
    for _ in range(4):
        x = (0.5 + np.sqrt(0.25 + value * excess)) / value
        excess = np.clip(scaled_trigamma(x) - x, 0.5, 1.0)  # Rounding may leave that range.
    return (0.5 + np.sqrt(0.25 + value * excess)) / value
