"""Running a function on each partition, on whichever scheduler Dask is set to use."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from uuid import uuid4


@dataclass(frozen=True)
class Partitions:
    """A Dask graph, the keys of its partitions, and the scheduler that computes them."""

    graph: dict[Any, Any]
    keys: Sequence[Any]
    get: Callable[..., Any]

    @classmethod
    def zipped(cls, X: Any, *others: Any) -> "Partitions":
        """Make a tuple of each partition of X and those of other collections or constants."""
        import dask

        # One expression reads each file once, and cannot be cut differently for X and for y.
        together = X.map_partitions(
            _gather,
            *others,
            meta=X._meta,
            enforce_metadata=False,
            transform_divisions=False,
            align_dataframes=False,
        )
        # Tuning would merge Parquet files into partitions larger than the user chose.
        with dask.config.set({"optimization.tune.active": False}):
            together = together.optimize()
            graph, keys = dict(together.__dask_graph__()), together.__dask_keys__()
        return cls(graph, keys, dask.base.get_scheduler(collections=[X]))

    def then(
        self, name: str, functions: Iterable[Callable[..., Any]], shared: Any = None
    ) -> "Partitions":
        """Describe the results of applying each function to its partition, computing nothing.

        Each step is nested in the one task, so a partition is never stored or moved on the way.
        Anything ``shared`` is each function's second argument, and reaches a worker only once.
        """
        prefix = f"latentmtl_{name}-{uuid4().hex}"
        common = {} if shared is None else {f"{prefix}-shared": shared}
        tasks = {
            (prefix, number): (function, self.graph[key], *common)
            for number, (function, key) in enumerate(zip(functions, self.keys, strict=True))
        }
        return replace(self, graph=self.graph | common | tasks, keys=list(tasks))

    def take(self, numbers: Iterable[int]) -> "Partitions":
        """Keep some partitions."""
        return replace(self, keys=[self.keys[number] for number in numbers])

    def compute(self) -> Sequence[Any]:
        """Bring every partition to the client."""
        return self.get(self.graph, list(self.keys))

    def kept(self) -> "Partitions":
        """Hold the partitions on a cluster's workers for as long as the result lives.

        Workers spill them to disk when short of memory, and the scheduler rebuilds those that
        are lost. The local schedulers cannot spill, so they compute them anew each time.
        """
        if not hasattr(getattr(self.get, "__self__", None), "scheduler_info"):
            return self
        futures = self.get(self.graph, list(self.keys), sync=False)
        return replace(self, graph=dict(zip(self.keys, futures, strict=True)))

    def stream(
        self,
        name: str,
        function_for: Callable[[int], Callable[[Any], Any]],
        sizes: Sequence[int],
        limit: int,
    ) -> Iterator[Any]:
        """Yield each partition's result in order, in waves whose sizes add up to the limit."""
        import dask

        for wave in _waves(sizes, limit):
            work = self.take(wave).then(name, map(function_for, wave))
            # Scattered messages would be lost with a worker, so they travel in the graph.
            with dask.config.set({"distributed.admin.large-graph-warning-threshold": 2**62}):
                results = work.compute()
            yield from results


def _gather(*parts: Any) -> tuple[Any, ...]:
    return parts


def _waves(sizes: Sequence[int], limit: int) -> Iterator[range]:
    start = total = 0
    for number, size in enumerate(sizes):
        if total and total + size > limit:
            yield range(start, number)
            start, total = number, 0
        total += size
    yield range(start, len(sizes))


def numbered(function: Callable[..., Any], number: int, *arguments: Any) -> Callable[..., Any]:
    """Bind a function's first arguments, and have its refusals say which partition it read."""
    return partial(_noting, number, partial(function, *arguments))


def _noting(number: int, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except ValueError as error:
        error.add_note(f"Found in partition {number} of the Dask DataFrame.")
        raise
