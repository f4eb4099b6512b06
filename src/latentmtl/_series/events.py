"""Heavy tails: a few rows are outliers, and before a few the level jumps.

An event is extra variance at one place. The smoother tells what any one would add to the evidence,
so they are added and removed one at a time, as in Tipping and Faul (2003).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from latentmtl._typing import Array

_USUAL_RATE, _PRIOR_ROWS = 0.005, 200
"""The share of rows with an event of one kind has a prior that is worth so many rows."""
_SIZE_COST = 1.0
"""The log-evidence that an event pays for having its size fitted."""
_WINDOW = 48
"""Two new events that are near may explain the same thing, so this many rows get one at a time."""


@dataclass(frozen=True)
class Events:
    """The extra variance in each row's noise, and in the level's step before it."""

    variances: Array  # (2, n)

    @classmethod
    def none(cls, n_rows: int) -> Self:
        """Return no events."""
        return cls(np.zeros((2, n_rows)))

    @property
    def outliers(self) -> Array:
        """The first kind."""
        return self.variances[0]

    @property
    def jumps(self) -> Array:
        """The second kind."""
        return self.variances[1]

    def surprises(self, errors: Array) -> Array:
        """Return squared one-step errors in which an event is as large as any can be."""
        return np.where(self.variances.any(0), np.inf, errors)

    @property
    def rates(self) -> Array:
        """The share of rows that have each kind."""
        counts = (self.variances > 0).sum(1)
        return (counts + _USUAL_RATE * _PRIOR_ROWS) / (self.variances.shape[1] + _PRIOR_ROWS)

    @property
    def log_prior(self) -> float:
        """The logarithm of the probability of just these events."""
        counts, rates = (self.variances > 0).sum(1), self.rates
        others = self.variances.shape[1] - counts
        return float(counts @ (np.log(rates) - _SIZE_COST) + others @ np.log1p(-rates))


def revised(
    variances: Array,
    score: Array,
    information: Array,
    rates: Array,
    edges: Array,
    turn: int,
) -> Array:
    """Return better extra variances, given the slope and curvature in an event's size at zero.

    The first three have the shape (2, n). Where no event is allowed, the score is zero.
    """
    # Take each event's own variance out of the score and the information.
    left = np.maximum(1 - variances * information, 1e-12)
    information = np.maximum(information, 1e-300)
    square = np.maximum(score**2 / (information * left), 1.0)
    kind, row = np.nonzero(square > 4)
    square, is_old = square[kind, row], variances[kind, row] > 0
    gain = 0.5 * (square - 1 - np.log(square)) + np.log(rates / (1 - rates))[kind] - _SIZE_COST

    series = np.searchsorted(edges, row, side="right") - 1
    window = series * edges[-1] + (row - edges[series] + turn % 2 * _WINDOW // 2) // _WINDOW
    new = np.flatnonzero(~is_old & (gain > 0))
    new = new[np.argsort(-gain[new].round(6), kind="stable")]
    is_kept = is_old & (gain > -_SIZE_COST)  # The margin keeps an event from flickering.
    is_kept[new[np.unique(window[new], return_index=True)[1]]] = True
    result, places = np.zeros(variances.shape), (kind[is_kept], row[is_kept])
    result[places] = (square[is_kept] - 1) * left[places] / information[places]
    return result
