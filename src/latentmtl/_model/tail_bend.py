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

_SOFTNESS = 2.0 ** np.arange(-2, 6)
"""The grid of c, in standard deviations."""
_CLEAR_GAIN = 3.0
"""The log-likelihood that a bend must gain, with weights that were fitted to the straight line."""


@dataclass(frozen=True)
class TailBend:
    """The columns that are bent, and how far."""

    features: Array  # (C,)
    mean: Array  # (C,) with the next in the user's units
    spread: Array
    softness: float  # c

    @classmethod
    def learned(
        cls,
        source: Source,
        profile: ColumnProfile,
        likelihood: Likelihood,
        coef: Array,
        dispersion: float,
    ) -> Self | None:
        """Return the bend that suits the rows best, if any does. Effects are in their offsets."""
        if not len(features := np.flatnonzero(profile.is_skewed & ~profile.is_flag)):
            return None
        given = features, profile.mean[features], profile.spread[features]
        bends = [cls(*given, float(each)) for each in _SOFTNESS]
        parts = source.map(lambda tasks: partial(_gains, bends, likelihood, coef[tasks], tasks))
        gains, excess = np.sum([part for _, part in parts], axis=0)
        gains = np.where((excess < 0) & likelihood._targets_sum_to_rates, 0.0, gains / dispersion)
        return bends[gains.argmax()] if gains.max() > _CLEAR_GAIN else None

    def applied(self, X: Matrix) -> Array:
        """Return the columns as a prediction takes them."""
        result = np.array(dense(X), float)
        result[:, self.features] -= self.shortfall(result[:, self.features])
        return result

    def shortfall(self, values: Array) -> Array:
        """Return what the bend takes off these values of its columns."""
        distance = (values - self.mean) / self.spread
        beyond = np.maximum(np.abs(distance) - 1, 0.0)
        lost = beyond - self.softness * np.log1p(beyond / self.softness)
        return np.sign(distance) * self.spread * lost


def _gains(
    bends: Sequence[TailBend], likelihood: Likelihood, coef: Array, tasks: Array, rows: Rows
) -> Array:
    """Return what each bend adds to the log-likelihood, and the rates' excess over the targets."""
    features = bends[0].features
    rows = rows.take(np.flatnonzero(bends[0].shortfall(dense(rows.X[:, features])).any(1))).melted()
    task, values = rows.observations()[1], dense(rows.X[:, features])
    straight = linear_predictor(rows.X, task, coef) + (0.0 if rows.offset is None else rows.offset)
    likelihood = likelihood.with_columns(with_task_numbers(rows.columns, tasks[task]))

    share = np.ones(len(task)) if rows.sample_weight is None else rows.sample_weight

    def totals(predictor: Array) -> Array:
        terms = likelihood.log_density(rows.y, predictor)[0], rate_of(predictor) - rows.y
        return np.array(terms) @ share

    slopes = coef[:, 1 + features][task]
    bent = [totals(straight - (each.shortfall(values) * slopes).sum(1)) for each in bends]
    return np.nan_to_num(np.transpose(bent) - [[totals(straight)[0]], [0.0]])
