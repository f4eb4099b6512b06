"""Taking X apart into ids, offsets, task features and features."""

from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from latentmtl._data.ids import Ids, read_ids
from latentmtl._data.roles import RolePlaces, Roles, locate
from latentmtl._data.situations import read_situations, situation_columns
from latentmtl._data.tables import as_frame, as_matrix, as_table, length, take_column, take_columns
from latentmtl._typing import Array, Matrix
from latentmtl._warnings import warn
from latentmtl.likelihoods._choice import SITUATION

_ENCODE_FIRST = "The preprocessor does not see it, so make it numeric before the fit."
_FILL_FIRST = "in X itself: a preprocessor does not see this column"
_ENCODE_TOO = "The preprocessor gave it out like that; make it encode or drop the column."


@dataclass(frozen=True)
class SplitColumns:
    """X, taken apart."""

    features: Matrix
    ids: Ids | None
    offset: Array | None
    task_features: Array  # (n_rows, Z)
    for_likelihood: dict[str, Array]
    for_effects: dict[Any, Any]  # as they came, by what an effect calls them
    situations: Ids | None = None  # of choices, which mean something only within a task

    def likelihood_columns(self, tasks: Ids | None) -> dict[str, Array]:
        """Return the likelihood's ``columns_``, given the rows' tasks."""
        return self.for_likelihood | situation_columns(self.situations, tasks)


@dataclass(frozen=True)
class ColumnLayout:
    """How X was laid out in fit. Frames are later read by name, and arrays by position."""

    owner: str
    names: tuple[Any, ...] | None
    width: int | None  # None for input that only the preprocessor understands, such as texts
    backend: str | None
    places: RolePlaces
    preprocessor: Any
    feature_names: Array

    @classmethod
    def learn(
        cls, X: Any, y: Array, sample_weight: Array | None, roles: Roles
    ) -> tuple["ColumnLayout", SplitColumns]:
        """Find the columns, fit the preprocessor and read X."""
        table, names, backend = as_frame(X), None, None
        if table is not None:
            names, backend = tuple(table.columns), str(table.implementation)
        elif not roles.picks_numbers:
            table = as_table(X) if roles.preprocessor is None else X
        else:
            table = as_table(X)
        width = table.shape[1] if len(getattr(table, "shape", ())) == 2 else None
        places = roles.find(names, width)
        columns = cls(roles.owner, names, width, backend, places, None, np.zeros(0, object))
        features = columns._ordinary(table)
        if roles.preprocessor is None:
            labels = [f"x{j}" if names is None else str(names[j]) for j in columns.feature_places]
        else:
            fitted = clone(roles.preprocessor)
            weighted = sample_weight is not None and has_fit_parameter(fitted, "sample_weight")
            extra = {"sample_weight": sample_weight} if weighted else {}
            features = fitted.fit_transform(nw.to_native(features, pass_through=True), y, **extra)
            _check_rows(features, length(table))
            fitted = deepcopy(fitted)  # It may have kept a view of the caller's X.
            columns, labels = replace(columns, preprocessor=fitted), _output_names(fitted, features)
        columns = replace(columns, feature_names=np.array(labels, dtype=object))
        return columns, columns._parts(table, features)

    def read(self, X: Any, unused: Collection[str] = ()) -> SplitColumns:
        """Read X after the fit. ``unused`` arguments of the likelihood need no column."""
        frame = as_frame(X)
        if frame is not None and self.names is not None:
            if unused:
                return self._without(unused, self.names).read(X)
            table = self._by_name(frame, self.names)
        else:
            table = self._by_position(X, frame)
        features = self._ordinary(table)
        if self.preprocessor is not None:
            features = self.preprocessor.transform(nw.to_native(features, pass_through=True))
            _check_rows(features, length(table))
            _check_features(features, self.feature_names)
        return self._parts(table, features, unused)

    def _without(self, unused: Collection[str], names: tuple[Any, ...]) -> "ColumnLayout":
        """Return the layout of a frame that lacks some of the likelihood's columns."""
        old = self.places
        dropped = [old.likelihood[argument] for argument in unused]

        def moved(j: Any) -> Any:
            return j and j - sum(each < j for each in dropped)

        kept = tuple(name for j, name in enumerate(names) if j not in dropped)
        places = RolePlaces(
            moved(old.task),
            moved(old.offset),
            tuple(map(moved, old.task_features)),
            {name: moved(j) for name, j in old.likelihood.items() if name not in unused},
            {name: moved(j) for name, j in old.effects.items()},
            tuple(map(moved, old.only_effects)),
        )
        return replace(self, names=kept, width=len(kept), places=places)

    def name(self, position: int) -> Any:
        """Return what the user calls a column."""
        return position if self.names is None else self.names[position]

    @property
    def has_task_column(self) -> bool:
        """Whether X holds the task ids."""
        return self.places.task is not None

    def locate_features(self, argument: str, wanted: Any) -> tuple[int, ...]:
        """Find columns among the features. Positions count in X, or in a preprocessor's output."""
        if self.preprocessor is not None:
            return locate(argument, wanted, self.feature_names, len(self.feature_names))
        found = locate(argument, wanted, self.names, self.width)
        if taken := [self.name(j) for j in found if j in self.places.taken]:
            raise ValueError(
                f"{argument} holds {taken[0]!r}, which is the task_column, the offset_column or a "
                "task feature, or belongs to the likelihood or an effect, and so has no weight. "
                "Name it only once."
            )
        return tuple(np.searchsorted(self.feature_places, found).tolist()) if found else ()

    @property
    def feature_places(self) -> list[int]:
        """The positions of the columns that have no role."""
        special = set(self.places.taken)
        return [j for j in range(self.width or 0) if j not in special]

    def _by_name(self, frame: Any, names: tuple[Any, ...]) -> Any:
        """Return the columns that fit had, in its order."""
        present = {name: j for j, name in enumerate(frame.columns)}
        missing = [name for name in names if name not in present]
        if not missing:
            return take_columns(frame, [present[name] for name in names]) if names else frame
        if self.places.task is not None and names[self.places.task] in missing:
            raise ValueError(
                f"X lacks the task_column {names[self.places.task]!r}. Every row needs its "
                "task's id in that column; the index is never read."
            )
        if self.places.offset is not None and names[self.places.offset] in missing:
            raise ValueError(
                f"X lacks the offset_column {names[self.places.offset]!r}. Give the offset for "
                "these rows too, or zeros to predict a rate."
            )
        for argument, j in self.places.likelihood.items():
            if names[j] in missing:
                raise ValueError(f"X lacks the likelihood's {argument} {names[j]!r}. Add it.")
        raise ValueError(f"X lacks columns that fit had: {missing[:10]}. Add them.")

    def _by_position(self, X: Any, frame: Any) -> Any:
        """Return X as a table, where either it or the X of the fit has no column names."""
        if self.places.task is not None:
            raise ValueError(
                f"This model finds task ids in the task_column {self.name(self.places.task)!r}, so "
                f"X must be a data frame, not a {type(X).__name__}."
            )
        names = self.names if frame is None else frame.columns
        if names and self.width is not None and all(isinstance(name, str) for name in names):
            has, had = ("does not have valid", "with") if frame is None else ("has", "without")
            warn(
                f"X {has} feature names, but {self.owner} was fitted {had} feature names. Its "
                "columns are read by position.",
            )
        if self.preprocessor is not None and not (self.places.taken or self.places.effects):
            return X
        table = as_table(X) if frame is None else frame
        if table.shape[1] != self.width:
            raise ValueError(
                f"X has {table.shape[1]} features, but {self.owner} is expecting {self.width} "
                "features as input."
            )
        return table

    def _ordinary(self, table: Any) -> Any:
        """Return the columns that have no role."""
        has_all = self.width != 0 and not self.places.taken
        return table if has_all else take_columns(table, self.feature_places)

    def _names(self, positions: Sequence[int]) -> list[Any]:
        return [self.name(j) for j in positions]

    def _numbers(self, table: Any, positions: Sequence[int]) -> Array:
        chosen = take_columns(table, positions)
        values = as_matrix(chosen, self._names(positions), _ENCODE_FIRST, _FILL_FIRST)
        return values.toarray() if sparse.issparse(values) else values

    def _parts(self, table: Any, features: Any, unused: Collection[str] = ()) -> SplitColumns:
        if self.preprocessor is not None:
            matrix = as_matrix(features, list(self.feature_names), _ENCODE_TOO)
        else:
            matrix = as_matrix(
                features, self._names(self.feature_places) if self.places.taken else self.names
            )
        ids, offset, task_features = None, None, np.zeros((matrix.shape[0], 0))
        if self.places.task is not None:
            name = self.name(self.places.task)
            ids = read_ids(table.get_column(name), f"The task_column {name!r}")
        if self.places.offset is not None:
            offset = self._numbers(table, [self.places.offset])[:, 0]
        if self.places.task_features:
            task_features = self._numbers(table, self.places.task_features)
        for_likelihood = {
            argument: self._numbers(table, [j])[:, 0]
            for argument, j in self.places.likelihood.items()
            if argument not in unused and argument != SITUATION
        }
        place = self.places.likelihood.get(SITUATION)
        situations = None if place is None else read_situations(table, place, self.name(place))
        for_effects = {name: take_column(table, j) for name, j in self.places.effects.items()}
        return SplitColumns(
            matrix, ids, offset, task_features, for_likelihood, for_effects, situations
        )


def _check_rows(output: Any, n_rows: int) -> None:
    shape = np.shape(output)
    if len(shape) != 2 or shape[0] != n_rows:
        raise ValueError(
            f"The preprocessor turned {n_rows} rows into shape {shape}, but must give a row of "
            "features for each. A transformer that takes a single column, as a vectorizer does, "
            "needs make_column_transformer((transformer, 'column')) around it."
        )


def _check_features(output: Any, names: Array) -> None:
    frame = as_frame(output)
    is_renamed = frame is not None and list(map(str, frame.columns)) != list(names)
    if is_renamed or np.shape(output)[1] != len(names):
        raise ValueError(
            "The preprocessor gave other features than in fit. Use one that learns its columns in "
            "fit, such as a OneHotEncoder."
        )


def _output_names(preprocessor: Any, output: Any) -> list[str]:
    if (frame := as_frame(output)) is not None:
        return [str(name) for name in frame.columns]
    try:
        return [str(name) for name in preprocessor.get_feature_names_out()]
    except AttributeError:  # The transformer, or a step inside it, does not name its output.
        return [f"x{j}" for j in range(np.shape(output)[1])]
