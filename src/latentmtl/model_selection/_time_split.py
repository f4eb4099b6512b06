"""A splitter that tests on the future."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.model_selection import BaseCrossValidator

from latentmtl._checks import check_number
from latentmtl._data.effect_values import read_values
from latentmtl._data.roles import locate
from latentmtl._data.tables import as_frame, as_table, take_column
from latentmtl._typing import Array
from latentmtl.effects._time import are_apart


class TimeSplit(BaseCrossValidator):
    """Folds that train on the past of all tasks, and test on what follows.

    The last ``n_splits * horizon`` distinct times are cut into consecutive test periods. Each fold
    trains on every earlier row. Rows may be in any order, and those of one time stay together.

    Parameters
    ----------
    n_splits : int, default=5
        The number of folds.
    time_column : str or int
        The column of X that holds the times: numbers, dates or durations.
    horizon : int, default=1
        How many distinct times each fold tests on.
    gap : int, default=0
        A reporting delay: so many distinct times before each test period are not trained on.

    Examples
    --------
    >>> from latentmtl.model_selection import TimeSplit
    >>> weeks = [[3], [1], [2], [3], [1], [2]]
    >>> for train, test in TimeSplit(2, time_column=0).split(weeks):
    ...     print(train, test)
    [1 4] [2 5]
    [1 2 4 5] [0 3]
    """

    def __init__(
        self, n_splits: int = 5, *, time_column: str | int, horizon: int = 1, gap: int = 0
    ) -> None:
        check_number("n_splits", n_splits, 1, integer=True)
        check_number("horizon", horizon, 1, integer=True)
        check_number("gap", gap, 0, integer=True)
        self.n_splits = n_splits
        self.time_column = time_column
        self.horizon = horizon
        self.gap = gap

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of folds.

        Parameters
        ----------
        X, y, groups : object
            Ignored.

        Returns
        -------
        int
            ``n_splits``.
        """
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Array, Array]]:
        """Generate the rows to train on and to test on, the earliest test period first.

        Parameters
        ----------
        X : data frame or array-like of shape (n_rows, n_columns)
            The data.
        y, groups : object
            Ignored.

        Yields
        ------
        train, test : ndarray
            Positions of rows, in rising order.
        """
        frame, name = as_frame(X), f"The time_column {self.time_column!r}"
        table, names = (as_table(X), None) if frame is None else (frame, frame.columns)
        (place,) = locate("time_column", [self.time_column], names, table.shape[1])
        time = read_values(take_column(table, place), name).values
        if np.isnan(time).any():
            raise ValueError(f"{name} has missing times. Drop those rows, or fill them in.")
        distinct, step = np.unique(time, return_inverse=True)
        is_apart = np.r_[True, are_apart(distinct)]
        distinct, step = distinct[is_apart], (is_apart.cumsum() - 1)[step]
        if (first := len(distinct) - self.n_splits * self.horizon) <= self.gap:
            raise ValueError(
                f"{name} has {len(distinct)} distinct times, which leaves none to train on before "
                f"n_splits={self.n_splits} periods of horizon={self.horizon} and gap={self.gap}. "
                "Lower one of them."
            )
        for start in range(first, len(distinct), self.horizon):
            is_tested = (step >= start) & (step < start + self.horizon)
            yield np.flatnonzero(step < start - self.gap), np.flatnonzero(is_tested)
