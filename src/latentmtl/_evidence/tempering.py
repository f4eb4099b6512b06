"""Rows that count for less than they claim to, as overdispersed counts do."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from latentmtl._evidence.interface import RowFunction, RowSums, Table
from latentmtl._evidence.scaling import Scaling
from latentmtl._typing import Array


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
