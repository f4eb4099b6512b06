"""Reading what the functions of this package are given."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from latentmtl._checks import check_number, check_probability
from latentmtl._data.ids import read_ids
from latentmtl._data.roles import locate
from latentmtl._data.tables import as_frame, as_table, take_column
from latentmtl._data.values import as_series, is_missing, series_values
from latentmtl._typing import Array


def interval_levels(coverage: float, n_samples: int) -> list[float]:
    """Return the levels of a central interval's ends."""
    check_probability("coverage", coverage)
    check_number("n_samples", n_samples, 2, integer=True)
    return [0.5 - coverage / 2, 0.5 + coverage / 2]


def place_of(X: Any, argument: str, name: Any) -> int:
    """Find a column of X by its name or its position."""
    frame = as_frame(X)
    if frame is None:
        return locate(argument, [name], None, as_table(X).shape[1])[0]
    return locate(argument, [name], frame.columns, len(frame.columns))[0]


def column_of(X: Any, argument: str, name: Any) -> tuple[str, Array]:
    """Return a column's name and its values."""
    frame, place = as_frame(X), place_of(X, argument, name)
    if frame is None:
        return f"x{place}", take_column(as_table(X), place)
    return str(frame.columns[place]), series_values(take_column(frame, place))


@dataclass(frozen=True)
class Groups:
    """The distinct combinations of some columns, in sorted order."""

    codes: Array  # of each prediction: (n_rows,), or (n_rows, n_tasks) after a 2-D y
    labels: dict[str, Array]  # each column's value in each group

    @classmethod
    def of(cls, model: Any, X: Any, by: Any, task: Any, shape: tuple[int, ...]) -> Self:
        """Read ``by``, in which "task" also stands for ids that are not a column of X."""
        frame, columns = as_frame(X), dict[str, Array]()
        has_other_ids = task is not None or len(shape) == 2
        for name in [] if by is None else [by] if np.ndim(by) == 0 else by:
            if name == "task" and has_other_ids and (frame is None or name not in frame.columns):
                given = model.tasks_ if task is None else task
                series = as_series(given)
                columns[name] = np.asarray(given) if series is None else series_values(series)
            else:
                name, values = column_of(X, "by", name)
                columns[name] = values if len(shape) == 1 else values[:, None]

        columns = {name: np.broadcast_to(own, shape).ravel() for name, own in columns.items()}
        codes, first = np.zeros(int(np.prod(shape)), np.intp), np.zeros(1, np.intp)
        for name, values in columns.items():
            own = _sorted_codes(name, values)
            joined = codes * (own.max() + 1) + own
            _, first, codes = np.unique(joined, return_index=True, return_inverse=True)
        return cls(codes.reshape(shape), {name: own[first] for name, own in columns.items()})

    def __len__(self) -> int:
        return int(self.codes.max()) + 1

    def table(self, classes: Array | None, figures: dict[str, Array]) -> dict[str, Array]:
        """Put the labels before figures that have a row for each group and any class in it."""
        labels = self.labels
        if classes is not None and len(classes) > 2:
            labels = {name: own.repeat(len(classes)) for name, own in labels.items()}
            figures = {"class": np.tile(classes, len(self))} | figures
        if clashes := sorted(labels.keys() & figures.keys()):
            raise ValueError(
                f"by holds {clashes[0]!r}, which is also a column of the result. Rename it in X."
            )
        return labels | figures


def _sorted_codes(name: str, values: Array) -> Array:
    """Return each value's place among the sorted distinct ones."""
    if (missing := is_missing(values)).any():
        raise ValueError(
            f"The column {name!r} in by is missing in {missing.sum()} rows. Drop those rows, or "
            "give them a label of their own."
        )
    if values.dtype != object:
        return np.unique(values, return_inverse=True)[1]
    ids = read_ids(values, f"The column {name!r} in by")
    return np.argsort(np.argsort(ids.labels))[ids.codes]
