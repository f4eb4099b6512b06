"""A sparse positive definite matrix, factorised by the multifrontal method.

SciPy's sparse solvers give no entries of the inverse, which every variance here needs. Fronts of
similar size are padded to one shape and eliminated in a batch, so no loop runs over tasks or
levels. The inverse's entries follow from the recursion of Takahashi, Fagan and Chen (1973).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from latentmtl._numerics.linalg import diagonal
from latentmtl._numerics.products import At, add_product, product
from latentmtl._numerics.threads import blocks
from latentmtl._solvers.sparse.ordering import Ordering, Stage
from latentmtl._solvers.sparse.pivots import ChainPivot, DensePivot, pivot_of
from latentmtl._typing import Array, Matrix

_SIZE_RATIO = 1.3
_FREE_PADDING = 5000
_MINUS_ONE = -np.ones((1, 1))


class Entries(NamedTuple):
    """n little matrices of one shape, each between two nodes of the ordering."""

    row: Array  # (n,) where each starts
    column: Array
    height: int
    width: int

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.row), self.height, self.width

    def indices(self) -> Sequence[Array]:
        """Return the row and the column of every entry."""
        i, j = np.indices((self.height, self.width))
        return self.row[:, None, None] + i, self.column[:, None, None] + j


@dataclass(frozen=True)
class _Fronts:
    """k fronts with n unknowns of their own and m neighbours. The padding is a spare unknown."""

    own: Array  # (k, n)
    neighbours: Array  # (k, m)
    chain_width: int  # as in ``Stage``
    stage: int
    spare: int
    inverted: Array | None  # their places in the stage, if their inverses are given and not stored
    start: int  # in the store, where each own unknown has a row: its own entries, then m more

    @property
    def n_inner(self) -> int:
        return 0 if self.inverted is not None else 2 * self.chain_width or self.own.shape[1]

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
    def padding(self) -> tuple[Array, ...]:
        """Where the spare unknown has its diagonal entries among the own ones."""
        front, place = np.nonzero(self.own == self.spare)
        return front, place, self.diagonal[place]

    @cached_property
    def where(self) -> Array | slice:
        """The own unknowns, flat. Those that follow each other are a slice, which needs no copy."""
        flat = self.own.ravel()
        return slice(flat[0], flat[-1] + 1) if flat.size and (np.diff(flat) == 1).all() else flat

    def read(self, values: Array) -> Array:
        """Return the own unknowns' rows of a matrix, in the shape (k, n, r). It may be a view."""
        own = values[self.where] if isinstance(self.where, slice) else values.take(self.where, 0)
        return own.reshape(*self.own.shape, values.shape[1])

    def write(self, values: Array, own: Array) -> None:
        """Set those rows."""
        values[self.where] = own.reshape(self.own.size, values.shape[1])

    def view(self, store: Array) -> tuple[Array, Array]:
        """Return the entries among own unknowns, and those between them and the neighbours."""
        rows = store[self.start : self.stop].reshape(self.shape)
        return rows[..., : self.n_inner], rows[..., self.n_inner :]


class Elimination:
    """Where each entry goes, which holds for all matrices with one pattern.

    A matrix is ``E + E.T``, for these entries of E. Repeated ones add up. With
    ``is_first_inverted``, they leave out those within the fronts of the first stage, which are all
    of one size, and each factorisation is given the inverses of those.
    """

    def __init__(
        self, ordering: Ordering, entries: Sequence[Entries], is_first_inverted: bool = False
    ) -> None:
        self.size = len(ordering.part)
        self.batches: list[_Fronts] = []
        for number, stage in enumerate(ordering.stages):
            for chosen, own, neighbours in _padded_batches(stage, self.size):
                start = self.batches[-1].stop if self.batches else 0
                inverted = chosen if is_first_inverted and not number else None
                self.batches.append(
                    _Fronts(own, neighbours, stage.chain_width, number, self.size, inverted, start)
                )
        self.discard = self.batches[-1].stop  # The place of padding, and of the links that are cut.
        finder = _Places(self.batches, self.size, self.discard)
        self.places = np.concatenate([finder.of(each, ordering.part).ravel() for each in entries])
        self.updated = [finder.among(batch.neighbours) for batch in self.batches]


def _padded_batches(stage: Stage, spare: int) -> Iterator[tuple[Array, Array, Array]]:
    """Yield the places of fronts of similar size, and their members and neighbours."""
    lists = stage.members, stage.neighbours
    n_own, n_neighbours = (np.diff(each.indptr).astype(np.intp) for each in lists)
    widest, sizes = n_own.max() + n_neighbours.max(), (n_own + n_neighbours).astype(float)
    batches = [np.arange(len(sizes))]
    if float(widest) ** 2 * len(sizes) - sizes @ sizes >= _FREE_PADDING:
        of_size = np.ceil(np.log1p(np.arange(widest + 1)) / np.log(_SIZE_RATIO)).astype(np.intp)
        classes = 100 * of_size[n_own] + of_size[n_neighbours]
        batches = [np.flatnonzero(classes == each) for each in np.flatnonzero(np.bincount(classes))]
    for chosen in batches:
        yield chosen, _padded(lists[0], chosen, spare), _padded(lists[1], chosen, spare)


def _padded(lists: Matrix, chosen: Array, spare: int) -> Array:
    lists.sort_indices()
    starts, stops = lists.indptr[chosen], lists.indptr[chosen + 1]
    places = starts + np.arange((stops - starts).max())[:, None]
    padded = np.where(places < stops, lists.indices.take(places, mode="clip"), np.intp(spare))
    return np.ascontiguousarray(padded.T)


class _Places:
    """Finds entries in the store. Each lies in the row of whichever unknown is eliminated first."""

    def __init__(self, batches: list[_Fronts], spare: int, discard: int) -> None:
        self._spare, self._discard = spare, discard
        self._front, self._row, self._diagonal = np.zeros((3, spare + 1), np.intp)
        self._position = np.zeros(spare + 1, np.intp)
        keys, columns, strides, count = [], [], [], 0
        for batch in batches:
            k, n, stride = batch.shape
            fronts, count = count + np.arange(k), count + k
            own, rows = batch.where, batch.start + stride * np.arange(k * n)
            self._front[own], self._position[own] = fronts.repeat(n), np.tile(np.arange(n), k)
            self._row[own], self._diagonal[own] = rows, rows + np.tile(batch.diagonal, k)
            keys.append(((spare + 1) * fronts[:, None] + batch.neighbours).ravel())
            columns.append(np.tile(np.arange(batch.n_inner, stride), k))
            strides.append(np.full(k, stride))
        self._keys, self._columns, self._strides = map(np.concatenate, (keys, columns, strides))

    def _find(self, rows: Array, columns: Array) -> tuple[Array, Array]:
        """Return the places of entries between real unknowns, and which lie in their own row."""
        of_rows, of_columns = self._front[rows], self._front[columns]
        is_inner = of_rows == of_columns
        is_first = (of_rows < of_columns) | (is_inner & (rows <= columns))
        first, second = np.where(is_first, rows, columns), np.where(is_first, columns, rows)
        places = self._diagonal[first] + self._position[second] - self._position[first]
        outer = np.flatnonzero(~is_inner)
        keys = self._front[first[outer]] * (self._spare + 1) + second[outer]
        places[outer] = self._row[first[outer]] + self._columns[np.searchsorted(self._keys, keys)]
        return places, is_first

    def of(self, entries: Entries, part: Array) -> Array:
        """Return the places of little matrices. Those between two parts are discarded."""
        rows, columns, height, width = entries
        if not len(rows) * height * width:
            return np.zeros(entries.shape, np.intp)
        i, j = np.indices((height, width)).reshape(2, -1, 1)
        # Within one node, the lower triangle is added to the upper one.
        above, below = np.minimum(i, j), np.maximum(i, j)
        if rows is columns:
            return (self._diagonal[rows] + above * self._strides[self._front[rows]] + below).T
        is_kept = part[rows] == part[columns]
        corner, is_first = self._find(rows, np.where(is_kept, columns, rows))
        stride = self._strides[self._front[np.where(is_first, rows, columns)]]
        places = corner + np.where(is_first, i * stride + j, j * stride + i)
        same = np.flatnonzero(rows == columns)
        places[:, same] = corner[same] + above * stride[same] + below
        places[:, ~is_kept] = self._discard
        return places.T

    def among(self, unknowns: Array) -> Array:
        """Return the places of shape (k, m, m) of all pairs in each padded list."""
        count = unknowns.shape[1]
        first, second = np.triu_indices(count, 1)
        result = np.empty((len(unknowns), count, count), np.intp)
        diagonal(result)[:] = np.where(
            unknowns < self._spare, self._diagonal[unknowns], self._discard
        )
        for block in blocks(len(unknowns), len(first)):
            rows, columns = unknowns[block, first], unknowns[block, second]
            is_real = columns < self._spare
            places = np.full(rows.shape, self._discard)
            places[is_real] = self._find(rows[is_real], columns[is_real])[0]
            result[block, first, second] = result[block, second, first] = places
        return result


class Factorisation:
    """A matrix with an ``Elimination``'s pattern, less any links that it cuts.

    ``first`` holds any inverses that are given, and their matrices' log-determinants.
    """

    def __init__(
        self, elimination: Elimination, values: Array, first: tuple[Array, Array] | None = None
    ) -> None:
        self._elimination = elimination
        store = np.bincount(elimination.places, values, elimination.discard + 1)
        self._steps: list[tuple[_Fronts, DensePivot | ChainPivot, Array]] = []
        for batch, updated in zip(elimination.batches, elimination.updated, strict=True):
            inner, crossing = batch.view(store)
            if first is None or batch.inverted is None:
                inner[batch.padding] = 0.5
                pivot = pivot_of(inner, is_chain=batch.chain_width > 0)
            else:
                is_all = len(batch.inverted) == len(first[0])
                inverse, logs = (each if is_all else each.take(batch.inverted, 0) for each in first)
                pivot = DensePivot(inverse, float(logs.sum()))
            gain = pivot.solve(crossing)  # How the own unknowns answer their neighbours.
            update = product(crossing.swapaxes(1, 2), gain, -0.5)
            np.add.at(store, updated.ravel(), update.ravel())
            self._steps.append((batch, pivot, gain))
        self.log_determinant = sum(pivot.log_determinant for _, pivot, _ in self._steps)

    def forward(self, right: Array) -> tuple[Array, Array]:
        """Take the first half of a solve for the columns of a matrix.

        Return the right sides that each front is left with, and its pivot's inverse times those.
        For two matrices A and B, ``forward(A)[0].T @ forward(B)[1]`` is ``A' inverse B``.
        """
        reduced, width = _with_spare(right), right.shape[1]
        solved = np.zeros(reduced.shape)
        for batch, pivot, gain in self._steps:
            own = batch.read(reduced)
            if gain.size:
                passed = product(gain.swapaxes(1, 2), own).reshape(batch.neighbours.size, 1, width)
                add_product(At(reduced[:, None], batch.neighbours.ravel()), _MINUS_ONE, passed)
            batch.write(solved, pivot.solve(own))
        return reduced[:-1], solved[:-1]

    def backward(self, solved: Array) -> Array:
        """Take the second half, in which each front answers its neighbours."""
        result = _with_spare(solved)
        for batch, _, gain in reversed(self._steps):
            if gain.size:
                own = batch.read(result)
                add_product(own, gain, result.take(batch.neighbours, axis=0), -1.0)
                batch.write(result, own)
        return result[:-1]

    def solve(self, right: Array) -> Array:
        """Multiply the inverse by a vector, or by the columns of a matrix."""
        return self.backward(self.forward(right.reshape(len(right), -1))[1]).reshape(right.shape)

    def inverse_entries(self) -> Array:
        """Return the inverse at the pattern's rows and columns: zero where a link is cut."""
        elimination = self._elimination
        store = np.zeros(elimination.discard + 1)
        for (batch, pivot, gain), among in zip(
            self._steps[::-1], elimination.updated[::-1], strict=True
        ):
            inner, crossing = batch.view(store)
            crossing[:] = carried = product(gain, store.take(among), -1.0)
            if inner.size:
                inner[:] = pivot.inverse_plus(-carried, gain)
        return store.take(elimination.places)

    def draw(self, noise: Array) -> Array:
        """Give each column of standard normal noise the inverse as its covariance."""
        result = _with_spare(noise)
        for batch, pivot, _ in self._steps:
            batch.write(result, pivot.draw(batch.read(result)))
        return self.backward(result[:-1])

    def covariances(self, combinations: Matrix, size: int = 1) -> Array:
        """Return ``A inverse A'`` for each run A of ``size`` sparse rows.

        On a chain, a run may hold two neighbouring steps.
        """
        result = np.zeros((combinations.shape[0] // size, size, size))
        reach = sum(batch.neighbours.shape[1] for batch, _, _ in self._steps)
        longest = max(batch.n_inner or batch.own.shape[1] for batch, _, _ in self._steps)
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


def _with_spare(values: Array) -> Array:
    """Copy a matrix to C order, with a row of zeros for the spare unknown."""
    result = np.empty((len(values) + 1, values.shape[1]))
    result[:-1], result[-1] = values, 0.0
    return result


def _matrix(entries: list, size: int) -> Matrix:
    """Gather values, rows and columns, and drop those of the spare unknown."""
    values, rows, columns = (
        np.concatenate([part.ravel() for part in parts]) for parts in zip(*entries, strict=True)
    )
    return sparse.csr_array((values, (rows, columns)), (size + 1, size + 1))[:size, :size]
