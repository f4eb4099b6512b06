"""Products of many small matrices, which may be picked from a stack and summed into another."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from latentmtl._numerics.batches import factorise
from latentmtl._numerics.compiled import twin
from latentmtl._numerics.linalg import COPIED_ENTRIES, members, times
from latentmtl._numerics.threads import blocks
from latentmtl._typing import Array

_IN_ORDER = np.zeros(0, np.intp)
_MOST_ENTRIES = 256
"""For a left matrix with more, BLAS is quicker than the kernel."""


class At(NamedTuple):
    """Stands for ``stack[index]``, without a copy. An index of None takes the whole stack."""

    stack: Array
    places: Array | None


def product(left: Array | At, right: Array | At, factor: Array | float = 1.0) -> Array:
    """Return ``factor[n] * left[n] @ right[n]`` for each n. A 2-D array serves for every n."""
    operands = _operands(left, right, factor)
    result = np.zeros((len(operands.factor), operands.left.shape[1], operands.right.shape[2]))
    _add_products(operands, _IN_ORDER, result)
    return result


def add_product(
    total: Array | At, left: Array | At, right: Array | At, factor: Array | float = 1.0
) -> None:
    """Add what :func:`product` returns to an array in C order. A repeated place gets the sum."""
    out, into = total if isinstance(total, At) else (total, None)
    _add_products(_operands(left, right, factor), _IN_ORDER if into is None else into, out)


def summed_products(left: Array, right: Array, index: Array, count: int) -> Array:
    """Sum the outer product of the vectors ``left[n]`` and ``right[n]`` into ``index[n]``."""
    result = np.zeros((count, left.shape[1], right.shape[1]))
    add_product(At(result, index), left[:, :, None], right[:, None])
    return result


class _Operands(NamedTuple):
    """The first arguments of ``listed_products``."""

    left: Array
    of_left: Array
    right: Array
    of_right: Array
    factor: Array


def _operands(left: Array | At, right: Array | At, factor: Array | float) -> _Operands:
    first, of_first = left if isinstance(left, At) else (left, None)
    second, of_second = right if isinstance(right, At) else (right, None)
    stack, places = (first, of_first) if first.ndim == 3 else (second, of_second)
    count = len(stack if places is None else places)
    return _Operands(
        first if first.ndim == 3 else _repeated(first, count),
        _IN_ORDER if of_first is None else of_first,
        second if second.ndim == 3 else _repeated(second, count),
        _IN_ORDER if of_second is None else of_second,
        factor if isinstance(factor, np.ndarray) and factor.ndim else _repeated(factor, count),
    )


def _repeated(values: Array | float, count: int) -> Array:
    """Repeat along a new first axis, as ``np.broadcast_to`` would with more overhead."""
    own = np.array(values, float, order="C")
    return np.ndarray((count, *own.shape), float, own, 0, (0, *own.strides))


def _add_products(operands: _Operands, into: Array, out: Array) -> None:
    left, of_left, right, of_right, factor = operands
    if not (len(factor) and left.size and right.size):
        return
    if len(of_left) and left.size >= COPIED_ENTRIES * len(left):  # One product for each large one.
        for place, some in members(of_left):
            own = _picked(right, of_right, some) * factor[some, None, None]
            _add(out, into, some, times(own.swapaxes(1, 2), left[place].T).swapaxes(1, 2))
    elif len(into) and _are_long_sums(into, math.prod(left.shape[1:]) * right.shape[2]):
        for place, some in members(into):
            own = _picked(right, of_right, some) * factor[some, None, None]
            out[place] += np.tensordot(_picked(left, of_left, some), own, ((0, 2), (0, 1)))
    else:
        listed_products(*operands, into, out)


@twin(lambda left: left.shape[1] * left.shape[2] <= _MOST_ENTRIES)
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
    if operations < _MOST_ENTRIES:
        return False
    return bool(len(into) * operations >= 4 * COPIED_ENTRIES * (np.ptp(into) + 1))
