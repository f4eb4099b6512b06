"""Splitters that know which task a row belongs to."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from sklearn.model_selection import BaseCrossValidator

from latentmtl._checks import check_number
from latentmtl._data.ids import Ids, read_ids
from latentmtl._data.roles import locate
from latentmtl._data.situations import first_rows, number_situations, read_situations
from latentmtl._data.tables import as_frame, as_table, length
from latentmtl._data.targets import check_length
from latentmtl._estimators.settings import generator
from latentmtl._typing import Array


def shuffle_within(codes: Array, rng: np.random.Generator) -> Array:
    """Return the rows in an order that is sorted by task, and random inside each."""
    order = rng.permutation(len(codes))
    return order[np.argsort(codes[order], kind="stable")]


def deal_rows(codes: Array, n_folds: int, rng: np.random.Generator) -> Array:
    """Return each row's fold. Rows are dealt like cards, one task after another."""
    order = shuffle_within(rng.permutation(codes.max() + 1)[codes], rng)
    fold = np.empty(len(codes), np.intp)
    fold[order] = np.arange(len(codes)) % n_folds
    return fold


class _TaskSplitter(BaseCrossValidator):
    """Reads the ids, and turns each row's fold into splits."""

    __metadata_request__split: ClassVar = {"groups": True}

    task_column: str | None
    random_state: Any

    @abstractmethod
    def _folds(self, ids: Ids, rng: np.random.Generator) -> Array:
        """Return each row's fold, counted from 0 with none empty."""

    def _situations(self, X: Any, ids: Ids) -> Array:
        """Return a number for each row. Rows with the same one stay together."""
        return np.arange(len(ids.codes))

    def _ids(self, X: Any, groups: Any) -> Ids:
        name, frame = self.task_column, as_frame(X)
        if name is not None and not isinstance(name, str):
            raise ValueError(
                f"task_column={name!r} must be a column's name, never a position. With arrays, "
                "pass the ids as groups=."
            )
        if frame is not None and name in frame.columns and name is not None:
            return read_ids(frame.get_column(name).to_native(), f"The task_column {name!r}")
        if groups is not None:
            ids = read_ids(groups, "groups")
            if X is not None:
                check_length("groups", len(ids.codes), length(X))
            return ids
        if name is None:
            raise ValueError(
                f"{type(self).__name__} needs task ids. Give it task_column=, or pass the ids as "
                "groups=. For a 2-D y, whose rows belong to all tasks, use KFold."
            )
        found = "not a data frame" if frame is None else f"a frame of {frame.columns[:10]}"
        raise ValueError(
            f"task_column={name!r} is not a column of X, which is {found}. Correct the name, or "
            "pass the ids as groups=."
        )

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Array, Array]]:
        """Generate the rows to train on and to test on. Each row is tested exactly once.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_rows, n_columns)
            The data.
        y : array-like, default=None
            Ignored.
        groups : array-like of shape (n_rows,), default=None
            Task ids, used if X has no ``task_column``.

        Yields
        ------
        train, test : ndarray
            Positions of rows, in rising order.
        """
        ids = self._ids(X, groups)
        situation = self._situations(X, ids)
        fold = self._folds(ids.take(first_rows(situation)), generator(self.random_state))[situation]
        for each in range(fold.max() + 1):
            yield np.flatnonzero(fold != each), np.flatnonzero(fold == each)


class WithinTaskKFold(_TaskSplitter):
    """Folds that test on new rows of known tasks.

    Each task's rows are shuffled and spread evenly over the folds, so a task of two rows or more
    is always among the training rows. A task of one row cannot be on both sides. Its row is
    tested once, like every other, and is then predicted from the prior.

    Parameters
    ----------
    n_splits : int, default=5
        The number of folds, at least 2. Tasks may have fewer rows than this.
    task_column : str, default=None
        The name of the column of X that holds the task ids. Without it, ``groups`` holds them.
    random_state : int, RandomState or Generator, default=None
        Seeds the shuffle. Pass an int for the same folds on every call.
    situation_column : str or int, default=None
        For choices, the column that the likelihood names. Whole situations then take the place of
        rows.

    See Also
    --------
    TaskKFold : Folds that test on whole new tasks.

    Examples
    --------
    >>> from latentmtl.model_selection import WithinTaskKFold
    >>> ids = ["a", "a", "b", "b"]
    >>> for train, test in WithinTaskKFold(2).split([[0]] * 4, groups=ids):
    ...     print([ids[i] for i in train], [ids[i] for i in test])
    ['a', 'b'] ['a', 'b']
    ['a', 'b'] ['a', 'b']
    """

    def __init__(
        self,
        n_splits: int = 5,
        *,
        task_column: str | None = None,
        random_state: Any = None,
        situation_column: str | int | None = None,
    ) -> None:
        check_number("n_splits", n_splits, 2, integer=True)
        self.n_splits = n_splits
        self.task_column = task_column
        self.random_state = random_state
        self.situation_column = situation_column

    def _situations(self, X: Any, ids: Ids) -> Array:
        if self.situation_column is None:
            return super()._situations(X, ids)
        frame, name = as_frame(X), self.situation_column
        table, names = (as_table(X), None) if frame is None else (frame, frame.columns)
        (place,) = locate("situation_column", [name], names, table.shape[1])
        return number_situations(read_situations(table, place, name), ids)

    def _folds(self, ids: Ids, rng: np.random.Generator) -> Array:
        if self.n_splits > (count := len(ids.codes)):
            unit = "rows" if self.situation_column is None else "situations"
            raise ValueError(
                f"n_splits={self.n_splits} is more than the {count} {unit}. Use fewer folds."
            )
        return deal_rows(ids.codes, self.n_splits, rng)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of folds.

        Parameters
        ----------
        X, y, groups : object, default=None
            Ignored.

        Returns
        -------
        int
            ``n_splits``.
        """
        return self.n_splits


class TaskKFold(_TaskSplitter):
    """Folds that test on whole new tasks.

    Tasks go to folds at random, so that the folds have equally many, to within one, and share out
    the large and the small ones.

    Parameters
    ----------
    n_splits : int or None, default=5
        The number of folds, from 2 to the number of tasks. None leaves one task out at a time.
    task_column : str, default=None
        The name of the column of X that holds the task ids. Without it, ``groups`` holds them.
    random_state : int, RandomState or Generator, default=None
        Seeds the assignment. Pass an int for the same folds on every call.

    See Also
    --------
    WithinTaskKFold : Folds that test on new rows of known tasks.
    evidence_scorer : A score for held-out tasks.

    Examples
    --------
    >>> from latentmtl.model_selection import TaskKFold
    >>> for train, test in TaskKFold(None).split([[0]] * 4, groups=["a", "b", "b", "c"]):
    ...     print(train, test)
    [1 2 3] [0]
    [0 3] [1 2]
    [0 1 2] [3]
    """

    def __init__(
        self, n_splits: int | None = 5, *, task_column: str | None = None, random_state: Any = None
    ) -> None:
        if n_splits is not None:
            check_number("n_splits", n_splits, 2, integer=True)
        self.n_splits = n_splits
        self.task_column = task_column
        self.random_state = random_state

    def _folds(self, ids: Ids, rng: np.random.Generator) -> Array:
        n_tasks, n_folds = len(ids.labels), self.n_splits
        if n_tasks < 2:
            raise ValueError(f"TaskKFold needs at least 2 tasks, but the data has {n_tasks}.")
        if n_folds is None:
            return ids.codes
        if n_folds > n_tasks:
            raise ValueError(
                f"n_splits={n_folds} is more than the {n_tasks} tasks. Use fewer folds, or "
                "n_splits=None to leave one task out at a time."
            )
        # From the largest task down, each round gives every fold one task, in a random order.
        largest_first = shuffle_within(-np.bincount(ids.codes), rng)
        rounds = rng.permuted(np.tile(np.arange(n_folds), (-(-n_tasks // n_folds), 1)), axis=1)
        fold = np.empty(n_tasks, np.intp)
        fold[largest_first] = rounds.ravel()[:n_tasks]
        return fold[ids.codes]

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of folds.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix, default=None
            The data. Needed only to count the tasks, with ``n_splits=None``.
        y : array-like, default=None
            Ignored.
        groups : array-like of shape (n_rows,), default=None
            Task ids, used if X has no ``task_column``.

        Returns
        -------
        int
            ``n_splits``, or the number of tasks.
        """
        return len(self._ids(X, groups).labels) if self.n_splits is None else self.n_splits
