"""Lazy prediction: each partition calls the fitted estimator's own method."""

import sys
import warnings
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import numpy as np
from sklearn.utils.validation import check_is_fitted

from latentmtl._distributed.guards import (
    check_frame,
    check_paired,
    check_series,
    is_constant,
    refuse_dask_choices,
)


@dataclass(frozen=True)
class _Call:
    """A method of a fitted estimator, whose results become the columns of a frame."""

    estimator: Any
    method: str
    options: dict[str, Any]
    empty: Any  # the result for no rows

    def __call__(self, X: Any, task: Any) -> Any:
        if np.ndim(task):
            check_paired("task", task, X)
        if not len(X):
            return self.empty.set_axis(X.index)
        result = getattr(self.estimator, self.method)(X, task=task, **self.options)
        values = np.column_stack(result) if isinstance(result, tuple) else result
        frame = type(self.empty)(values, index=X.index, columns=self.empty.columns)
        return frame.astype(self.empty.dtypes.iloc[0])


def predict_lazily(
    estimator: Any,
    method: str,
    X: Any,
    task: Any,
    columns: str | Sequence[Any] | None,
    **options: Any,
) -> Any:
    """Return a method's results with the index and partitions of X, computing nothing.

    They are a Dask Series if ``columns`` is one name, and otherwise a Dask DataFrame. None
    stands for the classes.
    """
    import dask
    import pandas as pd

    check_is_fitted(estimator)
    refuse_dask_choices(estimator.likelihood_, X, task)
    check_frame(X)
    if not is_constant(task):
        check_series("task", task, X)
    schema = estimator._schema
    if schema.layout == "columns" and task is None:
        raise ValueError(
            f"This model was fitted on a 2-D y, so {method} takes a Dask DataFrame only with "
            "task=. Name one task or give a Dask Series of ids, or use X.compute()."
        )
    if schema.columns.preprocessor is None:
        # Refuses missing and text columns now, not at compute().
        schema.read_unlabelled(X._meta, estimator.likelihood_)

    columns = schema.classes.tolist() if columns is None else columns
    names = [columns] if isinstance(columns, str) else list(columns)
    is_labels = schema.classes is not None and method not in ("predict_proba", "decision_function")
    dtype = pd.Series(schema.classes).dtype if is_labels else float
    empty = pd.DataFrame(index=X._meta.index, columns=names, dtype=dtype)
    # As a key of its own, the estimator reaches each worker once.
    call = _Call(for_workers(estimator), method, options, empty)
    shipped = dask.delayed([call], name=f"latentmtl_model-{uuid4().hex}", traverse=False)
    # Dask takes a step's output columns for those that it needs. It would then read y from Parquet
    # apart from X, and merge only y's partitions. A step that returns all of X keeps them paired.
    result = X.map_partitions(_unchanged, meta=X._meta, enforce_metadata=False).map_partitions(
        _apply, task, shipped, meta=empty, enforce_metadata=False, align_dataframes=False
    )
    return result[columns] if isinstance(columns, str) else result


def for_workers(estimator: Any) -> Any:
    """Return a copy that is safe from a later fit, and whose warnings reach the client."""
    result = copy(estimator)
    result._deliver_warning = _warn_client
    return result


def _unchanged(X: Any) -> Any:
    return X


def _apply(X: Any, task: Any, shipped: list[_Call]) -> Any:
    return shipped[0](X, task)


def _warn_client(message: str, category: type[Warning]) -> None:
    """Warn the client too, which would not see a warning raised on a worker."""
    getattr(sys.modules.get("distributed"), "warn", warnings.warn)(message, category)
