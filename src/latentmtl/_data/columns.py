"""Taking X apart into ids, offsets, task features and features."""

from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from latentmtl._data import few_rows
from latentmtl._data.date_codes import code_kind, may_be_code
from latentmtl._data.encoding import Encoding, LevelRules
from latentmtl._data.ids import Ids, read_ids
from latentmtl._data.raw_columns import LevelColumn, Surprises
from latentmtl._data.roles import RolePlaces, Roles, locate
from latentmtl._data.situations import read_situations, situation_columns
from latentmtl._data.tables import (
    as_frame,
    as_matrix,
    as_table,
    finite_numbers,
    length,
    take_column,
    take_columns,
)
from latentmtl._data.tallies import Tally
from latentmtl._data.values import is_categorical
from latentmtl._rows.feature_map import FeatureMap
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
    surprises: Surprises = field(default_factory=Surprises)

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
    encoding: Encoding | None = None  # of a frame's features, unless a preprocessor reads them
    task_encoding: Encoding | None = None  # of a frame's task features
    weight_unit: float = 1.0  # the sample weight that counts as one row

    @classmethod
    def of(cls, X: Any, roles: Roles) -> tuple["ColumnLayout", Any]:
        """Find the columns that have a role, and return X as a table too. No cell is read."""
        table, names, backend = as_frame(X), None, None
        if table is not None:
            names, backend = tuple(table.columns), str(table.implementation)
        elif not roles.picks_numbers:
            table = as_table(X) if roles.preprocessor is None else X
        else:
            table = as_table(X)
        width = table.shape[1] if len(getattr(table, "shape", ())) == 2 else None
        places = roles.find(names, width)
        return cls(roles.owner, names, width, backend, places, None, np.zeros(0, object)), table

    @classmethod
    def learn(
        cls, X: Any, y: Array, sample_weight: Array | None, roles: Roles
    ) -> tuple["ColumnLayout", SplitColumns]:
        """Find the columns, fit the preprocessor or choose an encoding, and read X."""
        columns, table = cls.of(X, roles)
        places, features = columns.feature_places, None
        if columns.names is not None:
            of_tasks = columns.tallies(table, columns.places.task_features, sample_weight)
            columns = replace(columns, task_encoding=Encoding.of_task_features(of_tasks))
        if roles.preprocessor is not None:
            columns, features = columns._with_preprocessor(table, y, sample_weight, roles)
        elif columns.names is None:
            columns = replace(columns, feature_names=np.array([f"x{j}" for j in places], object))
        elif (features := _plain_numbers(columns._ordinary(table))) is not None:
            encoding = Encoding.of_numbers(columns._names(places), features, sample_weight)
            columns = columns._with_encoding(encoding)
        else:
            tallies = columns.tallies(table, places, sample_weight)
            columns = columns.encoded(tallies, roles.level_rules.given(y))
        return columns, columns._parts(table, features)

    def tallies(self, frame: Any, places: Sequence[int], sample_weight: Any) -> list[Tally]:
        """Look at some columns of the training rows."""
        return [Tally.of(take_column(frame, j), self.name(j), sample_weight) for j in places]

    def encoded(self, tallies: Sequence[Tally], rules: LevelRules) -> "ColumnLayout":
        """Choose how to read the features, given their tallies."""
        fixed = self._names(locate("shared_features", rules.fixed, self.names, self.width))
        return self._with_encoding(Encoding.of_features(tallies, replace(rules, fixed=fixed)))

    def _with_encoding(self, encoding: Encoding) -> "ColumnLayout":
        """Name the features, and hand the columns of many levels to their groups."""
        old, names = self.places, np.array(encoding.feature_names, dtype=object)
        grouped = {name: (self.names or ()).index(name) for name in encoding.grouped}
        only_effects = (*old.only_effects, *grouped.values())
        places = replace(old, effects=old.effects | grouped, only_effects=only_effects)
        return replace(self, places=places, feature_names=names, encoding=encoding)

    def _with_preprocessor(
        self, table: Any, y: Array, sample_weight: Array | None, roles: Roles
    ) -> tuple["ColumnLayout", Matrix]:
        fitted, given = clone(roles.preprocessor), self._ordinary(table)
        weighted = sample_weight is not None and has_fit_parameter(fitted, "sample_weight")
        extra = {"sample_weight": sample_weight} if weighted else {}
        features = fitted.fit_transform(nw.to_native(given, pass_through=True), y, **extra)
        _check_rows(features, length(table))
        fitted = deepcopy(fitted)  # It may have kept a view of the caller's X.
        names = _output_names(fitted, features)
        columns = replace(self, preprocessor=fitted, feature_names=np.array(names, dtype=object))
        return columns, as_matrix(features, names, _ENCODE_TOO)

    def read(self, X: Any, unused: Collection[str] = ()) -> SplitColumns:
        """Read X after the fit. ``unused`` arguments of the likelihood need no column."""
        frame = as_frame(X)
        if frame is not None and self.names is not None:
            if unused:
                return self._without(unused, self.names).read(X)
            table = self.by_name(frame)
        else:
            table = self._by_position(X, frame)
        return self._parts(table, None, unused)

    def read_few(self, X: Any) -> SplitColumns | None:
        """Do the same quickly, if X is a few ordinary rows. The order of categories is not kept."""
        places, encoding = self.places, self.encoding
        has_more = places.offset is not None or places.task_features or places.likelihood
        if encoding is None or has_more or not (rows := few_rows.as_cells(X, self.names or ())):
            return None
        features = encoding.encode_cells(rows, self.feature_places)
        ids = (
            None
            if places.task is None
            else few_rows.task_ids(X, self.name(places.task), [row[places.task] for row in rows])
        )
        own = {k: few_rows.column_of([row[j] for row in rows]) for k, j in places.effects.items()}
        lacks_ids = ids is None and places.task is not None
        if features is None or lacks_ids or any(each is None for each in own.values()):
            return None
        texts = [self.name(j) for j in places.effects.values() if type(rows[0][j]) is str]
        if any(is_categorical(X[name]) for name in texts):
            return None
        return SplitColumns(features, ids, None, np.zeros((len(rows), 0)), {}, self._as_ids(own))

    def for_effects(self, frame: Any) -> dict[Any, Any]:
        """Read the effects' columns from a frame that need have no others."""
        places = self.places.effects
        return self._as_ids({k: frame.get_column(self.name(j)) for k, j in places.items()})

    def _as_ids(self, for_effects: dict[Any, Any]) -> dict[Any, Any]:
        return for_effects | {k: own.as_ids(for_effects[k]) for k, own in self.grouped.items()}

    @property
    def feature_map(self) -> FeatureMap:
        """Which features are the levels of one column, and which mark gaps."""
        return FeatureMap() if self.encoding is None else self.encoding.feature_map

    @property
    def task_feature_map(self) -> FeatureMap:
        """The same for the task features."""
        return FeatureMap() if self.task_encoding is None else self.task_encoding.feature_map

    @property
    def task_feature_names(self) -> list[str]:
        """The name of each task feature, once it is encoded."""
        if self.task_encoding is not None:
            return self.task_encoding.feature_names
        return [str(self.name(j)) if self.names else f"x{j}" for j in self.places.task_features]

    def task_feature_column(self, feature: int) -> Any:
        """Return what the user calls the column of an encoded task feature."""
        place = feature if self.task_encoding is None else self.task_encoding.sources[feature]
        return self.name(self.places.task_features[place])

    @property
    def grouped(self) -> dict[Any, LevelColumn]:
        """The columns that have so many levels that each is fitted as a ``Group``, by name."""
        return {} if self.encoding is None else self.encoding.grouped

    @property
    def named_groups(self) -> dict[Any, LevelColumn]:
        """The same, if their levels are shown as weights and not as effects."""
        return self.grouped if self.encoding is not None and self.encoding.names_groups else {}

    @property
    def warnings(self) -> tuple[str, ...]:
        """What was doubtful about the columns in fit."""
        encodings = filter(None, (self.encoding, self.task_encoding))
        return tuple(text for each in encodings for text in each.warnings)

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
        found = tuple(j for j in found if self.name(j) not in self.grouped)  # All tasks share it.
        if taken := [self.name(j) for j in found if j in self.places.taken]:
            raise ValueError(
                f"{argument} holds {taken[0]!r}, which is the task_column, the offset_column or a "
                "task feature, or belongs to the likelihood or an effect, and so has no weight. "
                "Name it only once."
            )
        return tuple(np.flatnonzero(np.isin(self.feature_sources, found)).tolist()) if found else ()

    @property
    def feature_sources(self) -> Array:
        """The position in X of each feature's column, where there is no preprocessor."""
        places = np.array(self.feature_places, np.intp)
        return places if self.encoding is None else places[self.encoding.sources]

    @cached_property
    def feature_places(self) -> list[int]:
        """The positions of the columns that have no role."""
        special = set(self.places.taken)
        return [j for j in range(self.width or 0) if j not in special]

    def by_name(self, frame: Any) -> Any:
        """Return the columns that fit had, in its order."""
        if (names := self.names or ()) == tuple(frame.columns):
            return frame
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

    def _features(self, table: Any, surprises: Surprises) -> Matrix:
        if self.preprocessor is not None:
            given = nw.to_native(self._ordinary(table), pass_through=True)
            features = self.preprocessor.transform(given)
            _check_rows(features, length(table))
            _check_features(features, self.feature_names)
            return as_matrix(features, list(self.feature_names), _ENCODE_TOO)
        if self.encoding is not None and self.encoding.reads(table):
            return self.encoding.encode(table, self.feature_places, surprises)
        names = self._names(self.feature_places) if self.places.taken else self.names
        return as_matrix(self._ordinary(table), names)

    def _task_features(self, table: Any, surprises: Surprises) -> Array:
        encoding = self.task_encoding
        places = self.places.task_features
        first = len(surprises.levels)
        if encoding is None or not encoding.reads(table):
            return self._numbers(table, places)
        values = encoding.encode(table, places, surprises)
        surprises.levels[first:] = [replace(u, of_tasks=True) for u in surprises.levels[first:]]
        return values.toarray() if sparse.issparse(values) else values

    def _parts(
        self, table: Any, features: Matrix | None, unused: Collection[str] = ()
    ) -> SplitColumns:
        """Take a table apart. ``features`` are given if they have been read already."""
        surprises = Surprises()
        matrix = self._features(table, surprises) if features is None else features
        ids, offset, task_features = None, None, np.zeros((matrix.shape[0], 0))
        if self.places.task is not None:
            name = self.name(self.places.task)
            ids = read_ids(table.get_column(name), f"The task_column {name!r}")
        if self.places.offset is not None:
            offset = self._numbers(table, [self.places.offset])[:, 0]
        if self.places.task_features:
            task_features = self._task_features(table, surprises)
        for_likelihood = {
            argument: self._numbers(table, [j])[:, 0]
            for argument, j in self.places.likelihood.items()
            if argument not in unused and argument != SITUATION
        }
        place = self.places.likelihood.get(SITUATION)
        situations = None if place is None else read_situations(table, place, self.name(place))
        for_effects = {name: take_column(table, j) for name, j in self.places.effects.items()}
        for_effects = self._as_ids(for_effects)
        return SplitColumns(
            matrix, ids, offset, task_features, for_likelihood, for_effects, situations, surprises
        )


def _plain_numbers(frame: Any) -> Matrix | None:
    """Return a frame as a matrix, if no column needs a closer look."""
    matrix = finite_numbers(frame)
    if matrix is None or sparse.issparse(matrix):
        return matrix
    suspects = np.flatnonzero(may_be_code(matrix[0]))
    return None if any(code_kind(matrix[:, j]) for j in suspects) else matrix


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
