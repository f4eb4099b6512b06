"""Tables that show rows in another way: centred within tasks, tempered, or already summed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from latentmtl._evidence.centring import Centring
from latentmtl._evidence.interface import Evidence, RowFunction, RowSums, Table
from latentmtl._evidence.moments import NormalWeights
from latentmtl._numerics.linalg import apply, transpose
from latentmtl._rows.scaling import Scaling
from latentmtl._typing import Array


@dataclass(frozen=True)
class CentredTable:
    """A table with no effects, as it would be with each task's centres subtracted from its rows."""

    table: Table
    centring: Centring
    centres: Array  # (K, C)

    @property
    def counts(self) -> Array:
        return self.table.counts

    @property
    def scaling(self) -> Scaling:
        return self.table.scaling

    def evidence_for_each(self, function: RowFunction, posteriors: Sequence[Any]) -> list[RowSums]:
        """Sum the rows' quadratics about each posterior over the centred weights."""
        matrix = self.centring.uncentring(self.centres)
        uncentred = [
            own
            and NormalWeights(apply(matrix, own.mean), matrix @ own.covariance @ transpose(matrix))
            for own in posteriors
        ]
        return [
            RowSums(self.centring.centred(evidence, self.centres), statistics)
            for evidence, statistics in self.table.evidence_for_each(function, uncentred)
        ]


@dataclass(frozen=True)
class TemperedTable:
    """A table whose log-likelihood is divided by a dispersion: a quasi-likelihood."""

    table: Table
    dispersion: float

    @property
    def counts(self) -> Array:
        return self.table.counts

    @property
    def scaling(self) -> Scaling:
        return self.table.scaling

    def evidence_for_each(self, function: RowFunction, posteriors: Sequence[Any]) -> list[RowSums]:
        """Sum the rows' quadratics about each posterior. Statistics are left as they are."""
        return [
            RowSums(evidence.with_values(evidence.values / self.dispersion), statistics)
            for evidence, statistics in self.table.evidence_for_each(function, posteriors)
        ]


def tempered(table: Table, dispersion: float) -> Table:
    """Let the rows count for less than they claim to, if they are overdispersed."""
    return table if dispersion == 1 else TemperedTable(table, dispersion)


@dataclass(frozen=True)
class SummedTable:
    """Rows of which only the evidence is left. It stays the same about any posterior."""

    counts: Array
    scaling: Scaling
    evidence: Evidence

    def evidence_for_each(self, function: RowFunction, posteriors: Sequence[Any]) -> list[RowSums]:
        """Return that evidence, with no statistics."""
        return [RowSums(self.evidence, np.zeros((0, len(self.counts))))] * len(posteriors)
