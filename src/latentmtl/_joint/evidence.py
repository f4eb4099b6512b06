"""The log-likelihood as a quadratic in the tasks' weights and the effects' coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from latentmtl._evidence.centring import Centring
from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._joint.layout import Layout, Pair, Placement
from latentmtl._numerics.linalg import apply, dot
from latentmtl._typing import Array


@dataclass(frozen=True)
class JointEvidence:
    """Extends each task's matrix Q by the entries that belong to the levels which it meets.

    As in ``WeightEvidence``, side 0 is the weights followed by a one, and a task's ``scale``
    multiplies all its entries.
    """

    tasks: WeightEvidence  # where all coefficients are zero
    sums: dict[Pair, Array]  # (cells, width of the first side, width of the second)
    layout: Layout

    @property
    def values(self) -> Array:
        return np.concatenate([self.tasks.values, *(each.ravel() for each in self.sums.values())])

    @property
    def constant(self) -> Array | float:
        """What each task's log-likelihood has besides the quadratic."""
        return self.tasks.constant

    @property
    def scale(self) -> Array:
        """Each task's factor on its entries."""
        return np.broadcast_to(self.tasks.scale, self.layout.n_tasks)

    def with_values(self, values: Array) -> "JointEvidence":
        sizes = [self.tasks.matrix.size, *(each.size for each in self.sums.values())]
        own, *rest = np.split(values, np.cumsum(sizes)[:-1])
        pairs = zip(self.sums.items(), rest, strict=True)
        sums = {pair: flat.reshape(old.shape) for (pair, old), flat in pairs}
        return JointEvidence(self.tasks.with_values(own), sums, self.layout)

    def to_keep(self) -> "JointEvidence":
        sums = {pair: own.copy() for pair, own in self.sums.items()}
        return JointEvidence(self.tasks.to_keep(), sums, self.layout)

    def rescaled(self, scale: Array | float, constant: Array) -> "JointEvidence":
        return replace(self, tasks=self.tasks.rescaled(scale, constant))

    def __add__(self, other: "JointEvidence") -> "JointEvidence":
        sums = {pair: own + other.sums[pair] for pair, own in self.sums.items()}
        return JointEvidence(self.tasks + other.tasks, sums, self.layout)

    def weighted(self, share: Array) -> "JointEvidence":
        """Multiply each task's entries by its share, and by its scale, which becomes one."""
        factor = (share * self.scale)[:, None, None]
        cells = self.layout.cells
        sums = {pair: own * factor[cells[pair].task] for pair, own in self.sums.items()}
        return JointEvidence(WeightEvidence(self.tasks.matrix * factor), sums, self.layout)

    def given(self, coefficients: Sequence[Array]) -> WeightEvidence:
        """Return the evidence about the weights, were the coefficients known to be these."""
        shift = np.zeros(self.tasks.matrix.shape[:2])
        for (a, b), sums in self.sums.items():
            cells = self.layout.cells[a, b]
            pulled = apply(sums, coefficients[b - 1].take(cells.second, axis=0))
            if a == 0:
                shift += cells.by_task(pulled)
            else:
                square = dot(coefficients[a - 1].take(cells.first, axis=0), pulled)
                shift[:, -1] += (0.5 if a == b else 1.0) * cells.by_task(square)
        matrix = self.tasks.matrix.copy()
        matrix[:, -1] += shift
        matrix[:, :, -1] += shift
        return replace(self.tasks, matrix=matrix)

    def centred(self, centring: Centring, shift: Array) -> "JointEvidence":
        """Re-express it for columns from which ``shift``, of shape (K, C), is subtracted."""
        sums = dict(self.sums)
        for pair in (pair for pair in sums if pair[0] == 0):
            sums[pair] = sums[pair].copy()
            by_cell = shift[self.layout.cells[pair].task, :, None]
            sums[pair][:, centring.columns] -= by_cell * sums[pair][:, :1]
        return JointEvidence(centring.centred(self.tasks, shift), sums, self.layout)

    def moved_to(self, placement: Placement) -> "JointEvidence":
        """Return this evidence in a layout that extends its own, or none if that was left out."""
        layout, sums = placement.layout, {}
        for pair, own in self.sums.items():
            places = placement.of_earlier[pair]
            sums[pair] = np.zeros((len(layout.cells[pair].task), *own.shape[1:]))
            sums[pair][places] = own[: len(places)]
        index = np.arange(layout.n_tasks)
        tasks = self.tasks.take(np.where(index < placement.n_earlier_tasks, index, -1))
        return JointEvidence(tasks, sums, layout)
