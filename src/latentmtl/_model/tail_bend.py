"""How a prediction follows the tail of a skewed column, under a log link.

Counts whose variance grows faster than their mean fit a line to the bulk of the rows, and pay
little for overshooting the few far out. If the effect levels off, those rows then get rates many
times too high. So beyond a standard deviation from its mean, such a column may be followed as a
logarithm: a further distance d counts as ``c log(1 + d / c)``. The likelihood chooses c,
among those that leave the far rows at least their total.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from latentmtl._evidence.interface import with_task_numbers
from latentmtl._numerics.linalg import dense
from latentmtl._rows.profile import ColumnProfile
from latentmtl._rows.rows import Rows
from latentmtl._tables.query import linear_predictor
from latentmtl._tables.source import Source
from latentmtl._typing import Array, Matrix
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._counts import rate_of

_GRID = 2.0 ** np.arange(-2, 6)
"""The grid of c, in standard deviations."""
_CLEAR_GAIN = 3.0
"""The log-likelihood that a bend must gain, with weights that were fitted to the straight line."""


@dataclass(frozen=True)
class TailBend:
    """The columns that are bent, and how far."""

    features: Array  # (C,)
    mean: Array  # (C,) with the next in the user's units
    spread: Array
    softness: Array  # (C,) c

    @classmethod
    def learned(
        cls,
        source: Source,
        profile: ColumnProfile,
        likelihood: Likelihood,
        coef: Array,
        dispersion: float,
    ) -> Self | None:
        """Bend one column after another, while that gains. Effects are in the rows' offsets."""
        result, features, softness = None, np.zeros(0, np.intp), np.zeros(0)
        skewed = np.flatnonzero(profile.is_skewed & ~profile.is_flag)
        while len(straight := np.setdiff1d(skewed, features)):
            tried = [
                [
                    cls(own, profile.mean[own], profile.spread[own], np.r_[softness, c])
                    for c in _GRID
                ]
                for own in (np.r_[features, j] for j in straight)
            ]
            gains, excess = _summed_gains(source, tried, likelihood, coef)
            gains[(excess < 0) & likelihood._targets_sum_to_rates] = 0.0
            if not gains.max() > _CLEAR_GAIN * dispersion:
                break
            column, place = np.unravel_index(gains.argmax(), gains.shape)
            result = tried[column][place]
            features, softness = result.features, result.softness
        return result

    def applied(self, X: Matrix) -> Array:
        """Return the columns as predictions and further rows take them."""
        result = np.array(dense(X), float)
        result[:, self.features] -= self.shortfall(X)
        return result

    def shortfall(self, X: Matrix) -> Array:
        """Return what the bend takes off its columns."""
        distance = (dense(X[:, self.features]) - self.mean) / self.spread
        beyond = np.maximum(np.abs(distance) - 1, 0.0)
        lost = beyond - self.softness * np.log1p(beyond / self.softness)
        return np.sign(distance) * self.spread * lost


def _summed_gains(
    source: Source, tried: Sequence[Sequence[TailBend]], likelihood: Likelihood, coef: Array
) -> Array:
    """Return the two figures of ``_gains`` over all rows: (2, columns, values of c)."""
    parts = source.map(lambda tasks: partial(_gains, tried, likelihood, coef[tasks], tasks))
    return np.sum([part for _, part in parts], axis=0)


def _gains(
    tried: Sequence[Sequence[TailBend]],
    likelihood: Likelihood,
    coef: Array,
    tasks: Array,
    rows: Rows,
) -> Array:
    """Return what bending its last column adds to the log-likelihood, for each bend that is tried.

    Beside that is the excess of the rates over the targets, in the rows that it moves.
    """
    result = np.zeros((2, len(tried), len(_GRID)))
    for j, bends in enumerate(tried):
        far = rows.take(np.flatnonzero(bends[0].shortfall(rows.X)[:, -1])).melted()
        task = far.observations()[1]
        share = np.ones(len(task)) if far.sample_weight is None else far.sample_weight
        own = likelihood.with_columns(with_task_numbers(far.columns, tasks[task]))
        slopes = coef[:, 1 + bends[0].features][task]
        before = linear_predictor(far.X, task, coef) + (0.0 if far.offset is None else far.offset)
        before -= (bends[0].shortfall(far.X) * slopes)[:, :-1].sum(1)
        unbent = share @ own.log_density(far.y, before)[0]
        for place, bend in enumerate(bends):
            bent = before - bend.shortfall(far.X)[:, -1] * slopes[:, -1]
            result[0, j, place] = share @ own.log_density(far.y, bent)[0] - unbent
            result[1, j, place] = share @ (rate_of(bent) - far.y)
    return np.nan_to_num(result)
