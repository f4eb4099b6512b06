"""Products of many small matrices, which may be picked from a stack and summed into another."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from latentmtl._numerics.batches import factorise
from latentmtl._numerics.compiled import twin
from latentmtl._numerics.linalg import COPIED_ENTRIES, members, times
from latentmtl._numerics.threads import blocks
from latentmtl._typing import Array

_IN_ORDER = np.zeros(0, np.intp)
_MOST_ENTRIES = 128
"""For a left matrix with more, BLAS is quicker than the kernel."""


class At(NamedTuple):
    """Stands for ``stack[index]``, without a copy. An index of None takes the whole stack."""

    stack: Array
    places: Array | None


def product(left: Array | At, right: Array | At, factor: Array | float = 1.0) -> Array:
    """Return ``factor[n] * left[n] @ right[n]`` for each n. A 2-D array serves for every n."""
    first, second = _stack(left), _stack(right)
    result = np.zeros((_count(left, right), first.shape[-2], second.shape[-1]))
    add_product(result, left, right, factor)
    return result


def add_product(
    total: Array | At, left: Array | At, right: Array | At, factor: Array | float = 1.0
) -> None:
    """Add what :func:`product` returns to an array in C order. A repeated place gets the sum."""
    count = _count(left, right)
    if not (count and _stack(left).size and _stack(right).size):
        return
    (left, of_left), (right, of_right), (out, into) = (
        _listed(each, count) for each in (left, right, total)
    )
    factor = _repeated(np.asarray(factor, float), count, 0)
    if len(of_left) and left[0].size >= COPIED_ENTRIES:  # One product for each large matrix.
        for place, some in members(of_left):
            own = _picked(right, of_right, some) * factor[some, None, None]
            _add(out, into, some, times(own.swapaxes(1, 2), left[place].T).swapaxes(1, 2))
    elif _are_long_sums(into, out[0].size * left.shape[2]):  # Or one for each total.
        for place, some in members(into):
            own = _picked(right, of_right, some) * factor[some, None, None]
            out[place] += np.tensordot(_picked(left, of_left, some), own, ((0, 2), (0, 1)))
    else:
        listed_products(left, of_left, right, of_right, factor, into, out)


def summed_products(left: Array, right: Array, index: Array, count: int) -> Array:
    """Sum the outer product of the vectors ``left[n]`` and ``right[n]`` into ``index[n]``."""
    result = np.zeros((count, left.shape[1], right.shape[1]))
    add_product(At(result, index), left[:, :, None], right[:, None])
    return result


def _stack(matrices: Array | At) -> Array:
    return matrices.stack if isinstance(matrices, At) else matrices


def _count(left: Array | At, right: Array | At) -> int:
    own = left if _stack(left).ndim == 3 else right
    return len(own.places if isinstance(own, At) and own.places is not None else _stack(own))


def _repeated(values: Array, count: int, n_axes: int) -> Array:
    """Repeat values that have only ``n_axes`` axes along a new first one, without a copy."""
    if values.ndim > n_axes:
        return values
    values = np.array(values, float, order="C")  # The rest is np.broadcast_to, less its overhead.
    return np.ndarray((count, *values.shape), float, values, 0, (0, *values.strides))


def _listed(matrices: Array | At, count: int) -> tuple[Array, Array]:
    places = matrices.places if isinstance(matrices, At) else None
    return _repeated(_stack(matrices), count, 2), _IN_ORDER if places is None else places


@twin(lambda left: left[0].size <= _MOST_ENTRIES)
def listed_products(
    left: Array,
    of_left: Array,
    right: Array,
    of_right: Array,
    factor: Array,
    into: Array,
    out: Array,
) -> None:
    """Add ``factor * left[of_left] @ right[of_right]`` to ``out[into]``. An empty list is all."""
    for some in blocks(len(factor), max(left[0].size, right[0].size, out[0].size)):
        first, second = _picked(left, of_left, some), _picked(right, of_right, some)
        if (factor[some] != 1).any():
            second = second * factor[some, None, None]
        # BLAS is slow on an inner length of one.
        _add(out, into, some, first * second if first.shape[2] == 1 else first @ second)


def _picked(stack: Array, places: Array, some: Array | slice) -> Array:
    return stack.take(places[some], axis=0) if len(places) else stack[some]


def _add(out: Array, into: Array, some: Array | slice, products: Array) -> None:
    if not len(into):
        out[some] += products
        return
    distinct, place = factorise(into[some])
    adder = sparse.csc_array((np.ones(len(place)), place, np.arange(len(place) + 1)))
    out[distinct] += (adder @ products.reshape(len(place), -1)).reshape(-1, *out.shape[1:])


def _are_long_sums(into: Array, operations: int) -> bool:
    """Say whether large products go to so few totals that a loop over those costs nothing."""
    if operations < 2 * _MOST_ENTRIES or not len(into):
        return False
    return bool(len(into) * operations >= 4 * COPIED_ENTRIES * (np.ptp(into) + 1))
