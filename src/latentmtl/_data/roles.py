"""The arguments that name columns of X, and finding the columns that they mean."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any


@dataclass(frozen=True)
class Roles:
    """The estimator's arguments that say how to read X."""

    owner: str  # the estimator's name, for messages
    task_column: Any = None
    task_features: Any = None
    offset_column: Any = None
    preprocessor: Any = None

    def find(
        self, names: tuple[Any, ...] | None, width: int | None
    ) -> tuple[int | None, int | None, tuple[int, ...]]:
        """Return the positions of the task ids, the offset and the task features."""
        task = None if self.task_column is None else _find_task_column(self.task_column, names)
        offset = None
        if self.offset_column is not None:
            (offset,) = locate("offset_column", [self.offset_column], names, width)
        task_features = locate("task_features", self.task_features, names, width)
        taken = [j for j in (task, offset, *task_features) if j is not None]
        if twice := [j if names is None else names[j] for j in taken if taken.count(j) > 1]:
            raise ValueError(
                f"Column {twice[0]!r} can be only one of task_column, offset_column and "
                "task_features. Copy it under another name to use it twice."
            )
        return task, offset, task_features


def _find_task_column(name: Any, names: tuple[Any, ...] | None) -> int:
    if isinstance(name, list | tuple):
        raise ValueError(
            f"task_column={name!r} must be one column's name. To make a task of each combination "
            "of several columns, join them into one column of strings."
        )
    if not isinstance(name, str):
        raise ValueError(
            f"task_column={name!r} must be a column's name, never a position: transformers move "
            "and change columns. Use a data frame, or pass the ids as task=."
        )
    if names is None:
        raise ValueError(
            f"task_column={name!r} needs X to be a data frame. If a pipeline step made it an "
            "array, pass that step as preprocessor= instead. With arrays, pass the ids as task=."
        )
    if name not in names:
        raise ValueError(
            f"task_column={name!r} is not among the columns of X: {list(names[:10])}. The index is "
            "never read; use reset_index() if the ids are there."
        )
    return names.index(name)


def locate(argument: str, wanted: Any, names: Any, width: int | None) -> tuple[int, ...]:
    """Turn an argument's column names or positions into positions. A name comes first."""
    if wanted is None:
        return ()
    places = {} if names is None else {name: j for j, name in enumerate(names)}
    result = []
    for item in (
        wanted if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
    ):
        is_position = isinstance(item, Integral) and not isinstance(item, bool)
        if (is_position or isinstance(item, str)) and item in places:
            result.append(places[item])
        elif is_position and width and -width <= int(item) < width:
            result.append(int(item) % width)
        else:
            choices = f"a name from {list(places)[:10]} or " if places else ""
            raise ValueError(
                f"{argument} holds {item!r}, which is not a column. Use {choices}a position below "
                f"{width}."
            )
    return tuple(dict.fromkeys(result))
