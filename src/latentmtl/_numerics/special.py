"""Special functions where SciPy's are too slow to call for every row."""

from typing import Any

from latentmtl._typing import Array


def scaled_trigamma(x: Any) -> Array:
    """Return ``x**2 * trigamma(x)`` to five digits, by its recurrence and then its series."""
    z = 1 / (x + 3)
    series = z * (1 + z * (1 / 2 + z * (1 / 6 - z**2 * (1 / 30 - z**2 / 42))))
    return 1 + x**2 * (1 / (x + 1) ** 2 + 1 / (x + 2) ** 2 + series)
