"""Reusing the memory of large arrays from one iteration to the next.

The system clears each page that it hands out, which takes longer than a kernel takes to fill it.
"""

import math
import os
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path

import numpy as np

from latentmtl._typing import Array

LARGE = 3 * 2**20
"""Floats from which glibc never keeps freed memory, or just below."""

_spare: ContextVar[dict[int, list[Array]] | None] = ContextVar("spare", default=None)


@cache
def _keep_smaller_arrays() -> None:
    """Allocate and free one array, untouched. glibc then keeps freed blocks up to its size."""
    np.empty(LARGE)


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Let :func:`empty` hand out again what its arrays held once they are gone."""
    _keep_smaller_arrays()
    spare: dict[int, list[Array]] = defaultdict(list)
    token = _spare.set(spare)
    try:
        yield
    finally:
        _spare.reset(token)
        for buffers in spare.values():
            buffers.clear()


def empty(*shape: int) -> Array:
    """Return an array of floats with any content. It is for work, not for a model to keep."""
    size, spare = math.prod(shape), _spare.get()
    if size < LARGE or spare is None:
        return np.empty(shape)
    buffers = spare[size]
    buffer = buffers.pop() if buffers else np.empty(size)
    # Views keep this array alive, and not the buffer directly, since a memoryview lies between.
    owner = np.frombuffer(buffer.data)
    weakref.finalize(owner, buffers.append, buffer)
    return owner.reshape(shape)


def memory_limit() -> float:
    """Return the bytes that this process may have: the machine's, or a container's if fewer."""
    limits = [math.inf]
    with suppress(AttributeError, OSError, ValueError):  # Windows has no sysconf.
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for file in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", file).read_text(encoding="ascii")))
    return min(limits)
