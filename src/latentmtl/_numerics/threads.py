"""Blocks of work, run in turn or on threads."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import chain
from threading import Lock
from typing import Any, TypeVar

import numpy as np
from joblib import effective_n_jobs
from threadpoolctl import ThreadpoolController

from latentmtl._numerics.memory import reusing_memory
from latentmtl._typing import Array

Item = TypeVar("Item")
Result = TypeVar("Result")

BLOCK_SIZE = 2**17
"""Floats in one block's scratch array: a few of them fit in a core's cache."""

_RUNS_PER_THREAD = 2

_pool: ContextVar[tuple[ThreadPoolExecutor, int] | None] = ContextVar("pool", default=None)
_controller = cache(ThreadpoolController)
_lock = Lock()
_n_limits = 0
_original: Any = None


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """Limit BLAS. Where calls overlap, the last to end restores what the first found."""
    global _n_limits, _original
    with _lock:
        if not _n_limits:
            _original = _controller().select(user_api="blas").limit()  # Records, and sets nothing.
        _n_limits += 1
    try:
        with _controller().limit(limits=1, user_api="blas"):
            yield
    finally:
        with _lock:
            _n_limits -= 1
            if not _n_limits:
                with _original:  # Leaving restores, and lets other threads set limits again.
                    pass


@contextmanager
def threads(n_jobs: int | None) -> Iterator[None]:
    """Run :func:`map_blocks` on ``n_jobs`` threads, each with a single BLAS thread."""
    n_threads = 1 if n_jobs is None else effective_n_jobs(n_jobs)
    if n_threads == 1:
        with reusing_memory():
            yield
        return
    with reusing_memory(), ThreadPoolExecutor(n_threads) as pool, _one_blas_thread():
        token = _pool.set((pool, n_threads))
        try:
            yield
        finally:
            _pool.reset(token)


def blocks(n_items: int, floats_each: int, multiple: int = 1) -> list[slice]:
    """Cut ``range(n_items)`` into blocks that need about ``BLOCK_SIZE`` floats."""
    step = multiple * max(1, BLOCK_SIZE // max(1, multiple * floats_each))
    return [slice(start, start + step) for start in range(0, n_items, step)]


def map_blocks(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Apply ``function`` to each item. Results keep their order, so sums are reproducible."""
    current = _pool.get()
    if current is None or len(items) < 2:
        return map(function, items)
    pool, n_threads = current
    # A thread takes a run of items, since each hand-over wakes this one and contends for the GIL.
    length = -(-len(items) // (_RUNS_PER_THREAD * n_threads))
    runs = [items[start : start + length] for start in range(0, len(items), length)]
    # The context carries NumPy's error state. A block must not queue work on its own pool.
    context = copy_context()
    context.run(_pool.set, None)
    results = pool.map(lambda run: context.copy().run(list, map(function, run)), runs)
    return chain.from_iterable(results)


def concatenated(parts: Sequence[Array], out: Array | None = None) -> Array:
    """Join arrays, flat. Large ones are copied in blocks, so that threads can share the work."""
    if _pool.get() is None or sum(part.size for part in parts) <= BLOCK_SIZE:
        return np.concatenate(parts, axis=None, out=out)
    ends = np.cumsum([part.size for part in parts])
    result = np.empty(ends[-1]) if out is None else out
    pairs = zip(np.split(result, ends[:-1]), map(np.ravel, parts), strict=True)
    copies = [(into[at], part[at]) for into, part in pairs for at in blocks(len(part), 1)]
    run_blocks(lambda pair: np.copyto(*pair), copies)
    return result


def run_blocks(function: Callable[[Item], object], items: Sequence[Item]) -> None:
    """Apply ``function``, which writes its own output, to each item."""
    for _ in map_blocks(function, items):
        pass
