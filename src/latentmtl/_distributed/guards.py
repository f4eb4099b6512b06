"""Recognising Dask's collections, and refusing the uses of them that cannot work."""

from typing import Any

import numpy as np

from latentmtl.likelihoods import ChoiceLikelihood, Likelihood

_SAME_FRAME = (
    "Take both from one Dask DataFrame, after any filter, merge or shuffle: "
    "X, y = frame.drop(columns='y'), frame['y']."
)


def is_dask(*values: Any) -> bool:
    """Say whether any value is one of Dask's collections, without importing Dask."""
    return any(
        hasattr(type(value), "__dask_graph__") and type(value).__module__.startswith("dask")
        for value in values
    )


def refuse_dask_choices(likelihood: Likelihood, *arguments: Any) -> None:
    """Refuse Dask for choices, since the partitions may cut a situation in two."""
    if isinstance(likelihood, ChoiceLikelihood) and is_dask(*arguments):
        raise ValueError(
            f"{likelihood!r} needs each situation's rows together, which the partitions of a Dask "
            "DataFrame do not promise. Use X.compute()."
        )


def refuse_dask(purpose: str, *values: Any, instead: str = "") -> None:
    """Stop a method that reads rows in memory from being given a Dask collection."""
    if is_dask(*values):
        raise TypeError(
            f"{purpose} does not take Dask collections. Bring the rows into memory with "
            f".compute(){instead}."
        )


def _kind(value: Any) -> str:
    return f"{'Dask' if is_dask(value) else 'in-memory'} {type(value).__name__}"


def check_frame(X: Any) -> None:
    """Refuse an X that is not a Dask DataFrame."""
    if _kind(X) != "Dask DataFrame":
        raise TypeError(
            f"With Dask input, X must be a Dask DataFrame; got: {_kind(X)}. Convert it with "
            "dask.dataframe.from_pandas or from_dask_array, or .compute() every argument."
        )


def check_series(name: str, value: Any, X: Any) -> None:
    """Refuse an argument that cannot be paired with the partitions of X."""
    if _kind(value) != "Dask Series":
        raise TypeError(
            f"X is a Dask DataFrame, so {name} must be a Dask Series; got: {_kind(value)}. "
            f"{_SAME_FRAME}"
        )
    if value.npartitions != X.npartitions:
        raise ValueError(
            f"X has {X.npartitions} partitions, but {name} has {value.npartitions}, so their rows "
            f"cannot be paired. {_SAME_FRAME}"
        )


def check_labelled(X: Any, y: Any, sample_weight: Any, task: Any) -> None:
    """Refuse rows with targets that do not come as one Dask DataFrame and its Series."""
    check_frame(X)
    check_series("y", y, X)
    for name, value in (("sample_weight", sample_weight), ("task", task)):
        if not is_constant(value):
            check_series(name, value, X)


def is_constant(value: Any) -> bool:
    """Say whether an optional argument is absent, or one value for all rows."""
    return not is_dask(value) and np.ndim(value) == 0


def check_paired(name: str, series: Any, frame: Any) -> None:
    """Refuse a partition of a series that does not hold the rows of X's partition."""
    if len(series) != len(frame):
        raise ValueError(
            f"Found inconsistent numbers of samples: a partition of X has {len(frame)} rows, but "
            f"that of {name} has {len(series)}. {_SAME_FRAME}"
        )
    # Dask does not promise an order of rows after a shuffle, so equal lengths prove nothing.
    if len(frame) and not series.index.equals(frame.index):
        raise ValueError(
            f"X and {name} have different indexes in a partition, so their rows may not "
            f"correspond. {_SAME_FRAME}"
        )
