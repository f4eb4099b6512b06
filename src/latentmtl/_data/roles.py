"""The arguments that name columns of X, and finding the columns that they mean."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

from latentmtl._data.encoding import LevelRules
from latentmtl.effects import Effect


@dataclass(frozen=True)
class RolePlaces:
    """Where in X the columns are that are not features."""

    task: int | None
    offset: int | None
    task_features: tuple[int, ...]
    likelihood: dict[str, int]  # by the argument that names the column
    effects: dict[Any, int] = field(default_factory=dict)  # by what an effect calls the column
    only_effects: tuple[int, ...] = ()  # those of the last that are not features too

    @property
    def taken(self) -> list[int]:
        """All of them."""
        each = (self.task, self.offset, *self.task_features, *self.likelihood.values())
        return [j for j in (*each, *self.only_effects) if j is not None]


@dataclass(frozen=True)
class Roles:
    """The estimator's arguments that say how to read X."""

    owner: str  # the estimator's name, for messages
    task_column: Any = None
    task_features: Any = None
    offset_column: Any = None
    preprocessor: Any = None
    likelihood_columns: dict[str, Any] = field(default_factory=dict)  # by argument
    effects: tuple[Effect, ...] = ()
    level_rules: LevelRules = field(default_factory=LevelRules)
    classes: Any = None  # all that y may hold, if the first call of partial_fit names them

    def find(self, names: tuple[Any, ...] | None, width: int | None) -> RolePlaces:
        """Find the columns that have a role, each of which may have only one."""

        def one(argument: str, wanted: Any) -> int:
            return locate(argument, [wanted], names, width)[0]

        found = RolePlaces(
            task=None if self.task_column is None else _find_task_column(self.task_column, names),
            offset=None if self.offset_column is None else one("offset_column", self.offset_column),
            task_features=locate("task_features", self.task_features, names, width),
            likelihood={name: one(name, each) for name, each in self.likelihood_columns.items()},
        )
        taken = found.taken
        if twice := [j if names is None else names[j] for j in taken if taken.count(j) > 1]:
            arguments = ", ".join(["task_column", "offset_column", *self.likelihood_columns])
            raise ValueError(
                f"Column {twice[0]!r} can be only one of {arguments} and task_features. Copy it "
                "under another name to use it twice."
            )
        return self._with_effects(found, names, width)

    def _with_effects(self, found: RolePlaces, names: Any, width: int | None) -> RolePlaces:
        """Add the effects' columns. Labels and times are features only if some effect says so."""
        places, hidden, kept = {}, set(), set(found.taken)
        for effect in self.effects:
            columns = effect.columns()
            own = [*columns.levels, *([] if columns.time is None else [columns.time])]
            for name in (*own, *columns.values):
                places[name] = locate(effect.name, [name], names, width)[0]
            if [places[name] for name in columns.levels] == [found.task]:
                raise ValueError(
                    f"{effect.name} groups by the task_column, whose levels already have their own "
                    "intercept and slopes. Leave it out of effects."
                )
            hidden |= {places[name] for name in own}
            (kept if columns.keeps_values else hidden).update(places[n] for n in columns.values)
        return replace(found, effects=places, only_effects=tuple(sorted(hidden - kept)))

    @property
    def has_task_column(self) -> bool:
        """Whether X holds the task ids."""
        return self.task_column is not None

    @property
    def picks_numbers(self) -> bool:
        """Whether some columns are read as numbers, without passing through the preprocessor."""
        has_none = self.offset_column is None and self.task_features is None
        return bool(self.likelihood_columns or self.effects) or not has_none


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
