"""Each task's means and spreads of its targets and of some columns."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from latentmtl._numerics.linalg import dense
from latentmtl._rows.rows import Rows
from latentmtl._rows.scaling import reciprocal
from latentmtl._typing import Array


@dataclass(frozen=True)
class TaskMoments:
    """Figures of T forms of the target, and then of C columns. They add up over parts of rows."""

    counts: Array  # (K,)
    means: Array  # (T + C, K)
    squares: Array  # (T + C, K) the sums of squared deviations from those
    products: Array  # (T, C, K) the same for a target times a column
    has_target_squares: bool = True  # or else only the noise that the likelihood expects

    @classmethod
    def of(cls, rows: Rows, targets: Array, features: Array) -> Self:
        """Sum over the rows. ``targets`` has a column for each of their observations."""
        (long, row), counts = rows.by_observation(), rows.counts()
        task, share = long.observations()[1], long.sample_weight

        def sums(values: Array) -> Array:
            weighted = values if share is None else share * values
            return np.array([np.bincount(task, each, rows.n_tasks) for each in weighted])

        values = np.vstack([targets, dense(rows.X[:, features])[row].T])
        means = sums(values) * reciprocal(counts)
        values -= means[:, task]
        products = [sums(each * values[len(targets) :]) for each in values[: len(targets)]]
        return cls(counts, means, sums(values**2), np.array(products))

    def placed(self, tasks: Array, n_tasks: int) -> "TaskMoments":
        """Return the same with task j called ``tasks[j]``, among more tasks."""
        fields = []
        for own in (self.counts, self.means, self.squares, self.products):
            fields.append(np.zeros((*own.shape[:-1], n_tasks)))
            fields[-1][..., tasks] = own
        return TaskMoments(fields[0], fields[1], fields[2], fields[3])

    def __add__(self, other: "TaskMoments") -> "TaskMoments":
        counts, gap, first = (
            self.counts + other.counts,
            other.means - self.means,
            len(self.products),
        )
        share = other.counts * reciprocal(counts)
        weighted = self.counts * share * gap
        return TaskMoments(
            counts,
            self.means + share * gap,
            self.squares + other.squares + weighted * gap,
            self.products + other.products + weighted[:first, None] * gap[first:],
        )
