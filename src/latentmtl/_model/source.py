"""Where a fit's rows come from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from latentmtl._evidence.interface import Table
from latentmtl._evidence.row_space import RowTable
from latentmtl._evidence.rows import Rows
from latentmtl._evidence.scaling import Moments, Scaling
from latentmtl._evidence.weight_table import WeightTable
from latentmtl._typing import Array
from latentmtl.likelihoods import Likelihood


class Source(Protocol):
    """Rows, wherever they are. Everything that it returns is a sum over them."""

    @property
    def counts(self) -> Array:
        """Each task's total sample weight."""

    @property
    def rows(self) -> Rows | None:
        """The rows themselves if they are in memory, which wide data needs."""

    def moments(self, likelihood: Likelihood) -> tuple[Moments, Moments]:
        """Summarise the features and the likelihood's working response."""

    def table(self, scaling: Scaling, in_row_space: bool) -> Table:
        """Standardise the rows and lay them out."""


@dataclass(frozen=True)
class LocalSource:
    """Rows in memory."""

    rows: Rows

    @cached_property
    def counts(self) -> Array:
        return self.rows.counts()

    def moments(self, likelihood: Likelihood) -> tuple[Moments, Moments]:
        rows = self.rows
        long, by_row = rows, rows.sample_weight
        if rows.task is None:  # A row counts once for each task that observes it, as in long form.
            long, row = rows.by_observation()
            by_row = np.bincount(row, long.sample_weight, len(rows.y)).astype(float)
        response = likelihood.with_columns(long.columns).working_response(long.y, long.offset)
        return Moments.of(rows.X, by_row), Moments.of(response[:, None], long.sample_weight)

    def table(self, scaling: Scaling, in_row_space: bool) -> Table:
        return RowTable(self.rows, scaling) if in_row_space else WeightTable(self.rows, scaling)
