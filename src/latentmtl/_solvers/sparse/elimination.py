"""A sparse positive definite matrix, factorised by the multifrontal method.

SciPy's sparse solvers give no entries of the inverse, which every variance here needs. Fronts of
similar size are padded to one shape and eliminated in a batch, so no loop runs over tasks or
levels. The inverse's entries follow from the recursion of Takahashi, Fagan and Chen (1973).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from latentmtl._evidence.layout import Adder
from latentmtl._numerics.linalg import product
from latentmtl._numerics.threads import blocks
from latentmtl._solvers.sparse.ordering import Ordering, Stage
from latentmtl._solvers.sparse.pivots import ChainPivot, DensePivot, pivot_of
from latentmtl._typing import Array, Matrix

_SIZE_RATIO = 1.3
_FREE_PADDING = 5000


@dataclass(frozen=True)
class _Fronts:
    """k fronts with n unknowns of their own and m neighbours. The padding is a spare unknown."""

    own: Array  # (k, n)
    neighbours: Array  # (k, m)
    chain_width: int  # as in ``Stage``
    stage: int
    start: int  # in the store, where each own unknown has a row: its own entries, then m more

    @property
    def n_inner(self) -> int:
        return 2 * self.chain_width or self.own.shape[1]

    @property
    def diagonal(self) -> Array:
        """Where in its row each own unknown has its diagonal entry."""
        n_own = self.own.shape[1]
        return np.arange(n_own) % (self.chain_width or n_own)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.own.shape, self.n_inner + self.neighbours.shape[1])

    @property
    def stop(self) -> int:
        return self.start + self.own.size * self.shape[2]

    @cached_property
    def reach(self) -> tuple[Array, Adder]:
        """The distinct neighbours, and what sums a value for each entry of the list into them."""
        distinct, place = np.unique(self.neighbours.ravel(), return_inverse=True)
        return distinct, Adder(place, len(distinct))

    def view(self, store: Array) -> tuple[Array, Array]:
        """Return the entries among own unknowns, and those between them and the neighbours."""
        rows = store[self.start : self.stop].reshape(self.shape)
        return rows[..., : self.n_inner], rows[..., self.n_inner :]


class Elimination:
    """Where each entry goes, which holds for all matrices with one pattern.

    A matrix is ``E + E.T``, for the entries E at ``rows`` and ``columns``. Repeated ones add up.
    """

    def __init__(self, ordering: Ordering, rows: Array, columns: Array) -> None:
        self.size = len(ordering.part)
        self.batches: list[_Fronts] = []
        for number, stage in enumerate(ordering.stages):
            for own, neighbours in _padded_batches(stage, self.size):
                start = self.batches[-1].stop if self.batches else 0
                self.batches.append(_Fronts(own, neighbours, stage.chain_width, number, start))
        self.discard = self.batches[-1].stop  # The place of padding, and of the links that are cut.
        finder = _Places(self.batches, self.size, self.discard)
        is_kept = ordering.part[rows] == ordering.part[columns]
        self.places = np.full(len(rows), self.discard)
        self.places[is_kept] = finder.find(rows[is_kept], columns[is_kept])
        self.updated = [finder.among(batch.neighbours) for batch in self.batches]


def _padded_batches(stage: Stage, spare: int) -> Iterator[tuple[Array, Array]]:
    members, neighbours = stage.members.sorted_indices(), stage.neighbours.sorted_indices()
    sizes = np.array([np.diff(members.indptr), np.diff(neighbours.indptr)])
    classes = np.ceil(np.log1p(sizes) / np.log(_SIZE_RATIO)).T @ [1000, 1]
    if sizes.max(1).sum() ** 2 * len(classes) - (sizes.sum(0) ** 2.0).sum() < _FREE_PADDING:
        classes[:] = 0
    for chosen in (np.flatnonzero(classes == each) for each in np.unique(classes)):
        yield _padded(members, chosen, spare), _padded(neighbours, chosen, spare)


def _padded(lists: Matrix, chosen: Array, spare: int) -> Array:
    starts, stops = lists.indptr[chosen, None], lists.indptr[chosen + 1, None]
    places = starts + np.arange((stops - starts).max())
    return np.where(places < stops, lists.indices.take(places, mode="clip"), np.intp(spare))


class _Places:
    """Finds entries in the store. Each lies in the row of whichever unknown is eliminated first."""

    def __init__(self, batches: list[_Fronts], spare: int, discard: int) -> None:
        self._spare, self._discard = spare, discard
        self._front, self._position, self._row = np.zeros((3, spare + 1), np.intp)
        self._skipped = np.zeros(spare + 1, np.intp)  # A row on a chain starts at its own step.
        keys, columns, count = [], [], 0
        for batch in batches:
            k, n, stride = batch.shape
            fronts = count + np.arange(k)[:, None]
            self._front[batch.own], self._position[batch.own] = fronts, np.arange(n)
            self._row[batch.own] = batch.start + stride * np.arange(k * n).reshape(k, n)
            self._skipped[batch.own] = np.arange(n) - batch.diagonal
            keys.append((fronts * (spare + 1) + batch.neighbours).ravel())
            columns.append(np.tile(np.arange(batch.n_inner, stride), k))
            count += k
        self._keys, self._columns = np.concatenate(keys), np.concatenate(columns)

    def find(self, rows: Array, columns: Array) -> Array:
        """Return the places of entries between real unknowns."""
        of_rows, of_columns = self._front[rows], self._front[columns]
        is_inner = of_rows == of_columns
        is_first = (of_rows < of_columns) | (is_inner & (rows < columns))
        first, second = np.where(is_first, rows, columns), np.where(is_first, columns, rows)
        column = self._position[second] - self._skipped[first]
        outer = np.flatnonzero(~is_inner)
        keys = self._front[first[outer]] * (self._spare + 1) + second[outer]
        column[outer] = self._columns[np.searchsorted(self._keys, keys)]
        return self._row[first] + column

    def among(self, unknowns: Array) -> Array:
        """Return the places of shape (k, m, m) of all pairs in each padded list."""
        count = unknowns.shape[1]
        first, second = np.triu_indices(count)
        result = np.empty((len(unknowns), count, count), np.intp)
        for block in blocks(len(unknowns), len(first)):
            rows, columns = unknowns[block, first], unknowns[block, second]
            is_real = columns < self._spare
            places = np.full(rows.shape, self._discard)
            places[is_real] = self.find(rows[is_real], columns[is_real])
            result[block, first, second] = result[block, second, first] = places
        return result


class Factorisation:
    """A matrix with an ``Elimination``'s pattern, less any links that it cuts."""

    def __init__(self, elimination: Elimination, values: Array) -> None:
        self._elimination = elimination
        store = np.bincount(elimination.places, values, elimination.discard + 1)
        self._steps: list[tuple[_Fronts, DensePivot | ChainPivot, Array]] = []
        for batch, updated in zip(elimination.batches, elimination.updated, strict=True):
            inner, crossing = batch.view(store)
            front, padding = np.nonzero(batch.own == elimination.size)
            inner[front, padding, batch.diagonal[padding]] = 0.5
            pivot = pivot_of(inner, is_chain=batch.chain_width > 0)
            gain = pivot.solve(crossing)  # How the own unknowns answer their neighbours.
            update = product(-0.5 * crossing.swapaxes(1, 2), gain)
            np.add.at(store, updated.ravel(), update.ravel())
            self._steps.append((batch, pivot, gain))
        self.log_determinant = sum(pivot.log_determinant for _, pivot, _ in self._steps)

    def solve(self, right: Array) -> Array:
        """Multiply the inverse by a vector, or by the columns of a matrix."""
        size, width = len(right), right.size // len(right)
        result, solved = np.zeros((size + 1, width)), []
        result[:size] = right.reshape(size, width)
        for batch, pivot, gain in self._steps:
            own = result.take(batch.own, axis=0)
            if gain.size:
                reached, add_up = batch.reach
                result[reached] -= add_up(product(gain.swapaxes(1, 2), own).reshape(-1, width))
            solved.append(pivot.solve(own))
        for batch, _, gain in reversed(self._steps):
            own = solved.pop()
            if gain.size:
                own -= product(gain, result.take(batch.neighbours, axis=0))
            result[batch.own] = own
        return result[:size].reshape(right.shape)

    def inverse_entries(self) -> Array:
        """Return the inverse at the pattern's rows and columns: zero where a link is cut."""
        elimination = self._elimination
        store = np.zeros(elimination.discard + 1)
        for (batch, pivot, gain), among in zip(
            self._steps[::-1], elimination.updated[::-1], strict=True
        ):
            inner, crossing = batch.view(store)
            carried = product(gain, store[among])
            inner[:], crossing[:] = pivot.inverse_plus(carried, gain), -carried
        return store[elimination.places]

    def draw(self, noise: Array) -> Array:
        """Give each column of standard normal noise the inverse as its covariance."""
        result = np.pad(noise, ((0, 1), (0, 0)))
        for batch, pivot, gain in reversed(self._steps):
            answer = product(gain, result.take(batch.neighbours, axis=0))
            result[batch.own] = pivot.draw(result.take(batch.own, axis=0)) - answer
        return result[:-1]

    def covariances(self, combinations: Matrix, size: int = 1) -> Array:
        """Return ``A inverse A'`` for each run A of ``size`` sparse rows.

        On a chain, a run may hold two neighbouring steps.
        """
        result = np.zeros((combinations.shape[0] // size, size, size))
        reach = sum(batch.neighbours.shape[1] for batch, _, _ in self._steps)
        longest = max(batch.n_inner for batch, _, _ in self._steps)
        for runs in blocks(len(result), size * (reach + longest) // 16):
            left = sparse.csr_array(combinations[size * runs.start : size * runs.stop])
            for unknowns, inverse, gain in self._by_stage:
                own = left[:, unknowns]
                solved = own @ inverse
                for i, j in np.ndindex(size, size):
                    result[runs, i, j] += np.ravel(own[i::size].multiply(solved[j::size]).sum(1))
                left = left - own @ gain
        return result

    @cached_property
    def _by_stage(self) -> list[tuple[Array, Matrix, Matrix]]:
        """Each stage's unknowns, with their inverse and their gains as matrices."""
        size, result = self._elimination.size, []
        for stage in sorted({batch.stage for batch, _, _ in self._steps}):
            steps = [step for step in self._steps if step[0].stage == stage]
            unknowns = np.concatenate([batch.own[batch.own < size] for batch, _, _ in steps])
            inverse = _matrix([pivot.entries(batch.own) for batch, pivot, _ in steps], size)
            inverse = inverse[unknowns][:, unknowns]
            gains = [
                np.broadcast_arrays(gain, batch.own[..., None], batch.neighbours[:, None])
                for batch, _, gain in steps
            ]
            is_dense = inverse.nnz > len(unknowns) ** 2 / 4
            inverse = inverse.toarray() if is_dense else inverse
            result.append((unknowns, inverse, _matrix(gains, size)[unknowns]))
        return result


def _matrix(entries: list, size: int) -> Matrix:
    """Gather values, rows and columns, and drop those of the spare unknown."""
    values, rows, columns = (
        np.concatenate([part.ravel() for part in parts]) for parts in zip(*entries, strict=True)
    )
    return sparse.csr_array((values, (rows, columns)), (size + 1, size + 1))[:size, :size]
