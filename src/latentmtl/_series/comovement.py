"""How the tasks' own surprises move together, beyond the series that all of them share.

The stores of one brand rise and fall together, which the model's independent processes leave out.
That hardly matters to one forecast, but it decides the spread of a total. So draws give future
innovations the correlation between tasks that the past ones had, and leave each task's own
distribution as it is.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from latentmtl._rows.scaling import reciprocal
from latentmtl._typing import Array

N_TIMES = 104
"""The most recent times, from which the correlations are taken."""
_FEWEST_TIMES = 12
"""With fewer, the error in a total's variance would cost its interval over 3 points of coverage."""
_SIGNIFICANT = 3.0


@dataclass(frozen=True)
class Comovement:
    """The innovations of tasks i and j at one future time have the correlation ``R_i . R_j``."""

    loadings: Array  # (K, T) R, whose rows are no longer than one
    rows: list[Array]  # those asked about at each future time: one for each task at most
    task: Array  # of each row that is asked about

    @classmethod
    def of(cls, innovations: Array, task: Array, time: Array, is_ahead: Array) -> Self | None:
        """Take past innovations, (K, T) with zeros for gaps. Independent tasks give None."""
        innovations = innovations[:, innovations.any(0)].astype(float)
        unit = innovations * reciprocal(np.linalg.norm(innovations, axis=1))[:, None]
        if unit.shape[1] < _FEWEST_TIMES or (score := _score(unit)) <= _SIGNIFICANT:
            return None
        ahead = np.flatnonzero(is_ahead)
        first = ahead[np.unique(time[ahead] + 1j * task[ahead], return_index=True)[1]]
        rows = np.split(first, np.flatnonzero(np.diff(time[first])) + 1)
        share = 1 - (_SIGNIFICANT / score) ** 2
        return cls(np.sqrt(share) * unit, [each for each in rows if len(each) > 1], task)

    def normal(self, count: int, rng: np.random.Generator) -> Array:
        """Draw a standard normal variable for each row: (n, count)."""
        result = rng.standard_normal((len(self.task), count))
        for rows in self.rows:
            own = self.loadings[self.task[rows]]
            result[rows] *= np.sqrt(np.maximum(1 - (own**2).sum(1, keepdims=True), 0.0))
            result[rows] += own @ rng.standard_normal((own.shape[1], count))
        return result


def _score(unit: Array) -> float:
    """Test that the squared correlations between tasks are those of chance. Returns z.

    Their sum is that of the squared products between pairs of times, which are far fewer. What all
    pairs at one lag have in common is autocorrelation, and is left out.
    """
    first, second = np.triu_indices(unit.shape[1], 1)
    products, squares, fourth = (
        (each.T @ each)[first, second] for each in (unit, unit**2, unit**4)
    )
    lag = second - first - 1
    n_pairs = np.bincount(lag)[lag]
    products -= np.bincount(lag, products)[lag] / n_pairs
    left = 1 - 1 / n_pairs
    variance = 2 * left @ (squares**2 - fourth)
    return float((products @ products - left @ squares) / np.sqrt(max(variance, 1e-12)))
