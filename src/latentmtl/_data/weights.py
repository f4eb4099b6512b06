"""What sample weights mean: whole numbers count rows, and others only compare them."""

from dataclasses import dataclass

from latentmtl._typing import Array


@dataclass(frozen=True)
class WeightSum:
    """The sum of some positive sample weights. It adds up over parts of the rows."""

    total: float
    n_rows: int
    are_whole: bool

    @classmethod
    def of(cls, sample_weight: Array | None) -> "WeightSum":
        """Sum the weights, if there are any."""
        if sample_weight is None:
            return cls(0.0, 0, True)
        return cls(float(sample_weight.sum()), len(sample_weight), not (sample_weight % 1).any())

    def __add__(self, other: "WeightSum") -> "WeightSum":
        are_whole = self.are_whole and other.are_whole
        return WeightSum(self.total + other.total, self.n_rows + other.n_rows, are_whole)

    @property
    def unit(self) -> float:
        """The weight that counts as one row: 1 for frequencies, and otherwise the mean."""
        return 1.0 if self.are_whole else self.total / self.n_rows
