"""``coef_`` as scikit-learn's feature selectors must see it.

They take column j of ``coef_`` to belong to column j of X, and offer an estimator no way to say
otherwise. Here X may also hold ids and offsets, or pass through a preprocessor or a layer. So the
attribute notices when a selector reads it, and then lines the weights up with X or refuses.

Nothing but the caller tells a selector from any other reader, and a plain ``coef_`` would not make
one fail. ``RFE`` never compares the widths, and for ``SelectFromModel`` they can agree by chance,
as when X has an id and a column with gaps. Both would then pick the wrong columns.
"""

import inspect
from typing import Any

import numpy as np

from latentmtl._data.columns import ColumnLayout
from latentmtl._typing import Array

_SELECTORS = "sklearn.feature_selection."
_INSTEAD = "Give it an importance_getter that returns a number for each column of X."


class SelectableCoef:
    """The attribute ``coef_``, which is the stored array for every reader but a selector."""

    def __get__(self, estimator: Any, owner: type | None = None) -> Any:
        if estimator is None:
            return self
        # After partial_fit, asking for any attribute makes them all.
        if not (hasattr(estimator, "tasks_") and "coef_" in vars(estimator)):
            raise AttributeError(f"{type(estimator).__name__!r} object has no attribute 'coef_'")
        readers, frame = [], inspect.currentframe()
        while frame and (frame := frame.f_back):
            module = frame.f_globals.get("__name__", "")
            if not module.startswith(_SELECTORS):
                break
            readers.append(module.removeprefix(_SELECTORS))
        if not readers:
            return vars(estimator)["coef_"]
        if "_rfe" in readers:
            _check_elimination(estimator)
        return _by_column_of_x(estimator)

    def __set__(self, estimator: Any, value: Array) -> None:
        vars(estimator)["coef_"] = value

    def __delete__(self, estimator: Any) -> None:
        del vars(estimator)["coef_"]


def _check_elimination(estimator: Any) -> None:
    shared = getattr(estimator, "shared_features", None)
    if estimator._schema.columns.places.taken or (shared is not None and np.size(shared)):
        raise ValueError(
            "RFE renumbers the columns as it drops them, so the positions in offset_column, "
            "task_features, shared_features or the likelihood would come to mean other columns. "
            "Leave those unset, or use SelectFromModel."
        )


def _by_column_of_x(estimator: Any) -> Array:
    """Return the weights with a column for each of X's. Ids and offsets have none, so zeros."""
    columns, coef = estimator._schema.columns, vars(estimator)["coef_"]
    if not np.array_equal(estimator._feature_names, columns.feature_names):
        raise ValueError(
            f"The coef_ of {columns.owner} belongs to hidden units, so a selector cannot rank the "
            f"columns of X by it. {_INSTEAD}"
        )
    if columns.places.task_features:
        raise ValueError(
            f"task_features have no column in coef_, so a selector cannot rank them. {_INSTEAD}"
        )
    if columns.encoding is not None and (columns.encoding.raw or columns.grouped):
        raise ValueError(
            "X has text, dates or gaps, so its columns are not those of coef_, and a selector "
            f"cannot rank them by it. {_INSTEAD}"
        )
    sources = _source_columns(columns)
    if coef.ndim == 3:  # A selector adds up rows, which may be tasks or classes alike.
        coef = coef.reshape(-1, coef.shape[-1])
    result = np.zeros((len(coef), columns.width))
    result[:, sources] = coef
    return result


def _source_columns(columns: ColumnLayout) -> list[int]:
    """Return the column of X that each feature stands for."""
    places = columns.feature_places
    if columns.preprocessor is None:
        return places
    by_name = {
        f"x{count}" if columns.names is None else str(columns.names[j]): j
        for count, j in enumerate(places)
    }
    try:
        outputs = list(columns.preprocessor.get_feature_names_out())
    except AttributeError:  # Without names, nothing says that columns kept their places.
        outputs = []
    if not outputs or sorted(outputs) != sorted(by_name):
        raise ValueError(
            "coef_ belongs to the preprocessor's output, whose names are not those of the columns "
            "of X, so a selector cannot rank X by it. Put the preprocessor before the selector in "
            "a Pipeline."
        )
    return [by_name[name] for name in outputs]
