"""Reading which rows were offered together, for a model of choices."""

from typing import Any

import numpy as np

from latentmtl._data.ids import Ids, quoted, read_ids
from latentmtl._data.tables import take_column
from latentmtl._typing import Array
from latentmtl.likelihoods._choice import SITUATION, SITUATION_ID, TASK_ID

MOST_ALTERNATIVES = 2000
"""In one situation. Its curvature is a matrix with a row and a column for each."""


def read_situations(table: Any, place: int, name: Any) -> Ids:
    """Read the ids in one column of a frame, an array or a sparse matrix."""
    try:
        return read_ids(take_column(table, place), f"The situation_column {name!r}")
    except ValueError as error:  # The rules are those of task ids.
        raise ValueError(str(error).replace("task ids", "ids")) from None


def number_situations(situations: Ids, tasks: Ids) -> Array:
    """Return the number of each row's situation. Two tasks may use one id for their own."""
    pairs = tasks.codes.astype(np.int64) * len(situations.labels) + situations.codes
    return np.unique(pairs, return_inverse=True)[1]


def first_rows(situation: Array) -> Array:
    """Return a row of each situation, given their numbers."""
    return np.unique(situation, return_index=True)[1]


def _check_sizes(numbers: Array, situations: Ids, tasks: Ids) -> None:
    sizes = np.bincount(numbers)
    if sizes.max() > MOST_ALTERNATIVES:
        row = int(np.argmax(numbers == sizes.argmax()))
        situation, task = (quoted(ids.labels[ids.codes[row]]) for ids in (situations, tasks))
        raise ValueError(
            f"Situation {situation} of task {task} has {sizes.max():,} alternatives; the limit is "
            f"{MOST_ALTERNATIVES:,}. The situation_column must tell a task's choices apart. If it "
            "does, keep the chosen alternative and a random sample of the others."
        )


def situation_columns(situations: Ids | None, tasks: Ids | None) -> dict[str, Array]:
    """Return the ``columns_`` of a ``ChoiceLikelihood``, if the rows have situations."""
    if situations is None:
        return {}
    if tasks is None:
        raise ValueError(
            "y has two dimensions, but ChoiceLikelihood needs a row for each alternative that each "
            "task saw. Give the data in long form, with task_column."
        )
    numbers = number_situations(situations, tasks)
    _check_sizes(numbers, situations, tasks)
    return {
        SITUATION: numbers,
        SITUATION_ID: situations.labels[situations.codes],
        TASK_ID: tasks.labels[tasks.codes],
    }
