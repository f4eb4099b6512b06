"""Reading X after a fit by formula: it is expanded, and then read as any other frame is."""

from collections.abc import Collection
from dataclasses import fields, replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from latentmtl._data.columns import ColumnLayout, SplitColumns
from latentmtl._data.schema import Schema
from latentmtl._data.tables import as_frame
from latentmtl._formula.formula import SECOND_BAR, Formula, feature_column
from latentmtl._typing import Array
from latentmtl.effects import Effect


class FormulaFeatures(BaseEstimator):
    """Picks the features out of an expanded frame, and gives them their names."""

    def __init__(self, names: Any) -> None:
        self.names = names

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Learn nothing."""
        return self.transform(X)

    def transform(self, X: Any) -> Array:
        """Return the features."""
        columns = list(map(feature_column, range(len(self.names))))
        return as_frame(X).select(columns).to_numpy() if columns else np.zeros((len(X), 0))

    def get_feature_names_out(self) -> Any:
        """Return their names."""
        return self.names


class FormulaLayout(ColumnLayout):
    """The layout of the expanded frame. Its ``preprocessor`` is the fitted formula."""

    @classmethod
    def around(cls, columns: ColumnLayout, formula: Formula) -> Self:
        """Let a layout take frames that are not yet expanded."""
        return cls(**_with_preprocessor(columns, formula))

    def read(self, X: Any, unused: Collection[str] = ()) -> SplitColumns:
        """Read X after the fit."""
        expanded = ColumnLayout(**_with_preprocessor(self, FormulaFeatures(self.feature_names)))
        return expanded.read(self.preprocessor._expand(X), unused)


def _with_preprocessor(columns: ColumnLayout, preprocessor: Any) -> dict[str, Any]:
    own = {each.name: getattr(columns, each.name) for each in fields(columns)}
    return own | {"preprocessor": preprocessor}


def is_second_bar(columns: ColumnLayout, effect: Effect) -> bool:
    """Say whether an effect is a formula's further bar on the grouping that gives the tasks."""
    if not isinstance(columns, FormulaLayout) or columns.places.task is None:
        return False
    return list(effect.columns().levels) == [columns.name(columns.places.task) + SECOND_BAR]


def with_any_formula(schema: Schema) -> Schema:
    """Return the schema that a saved one stands for."""
    formula = schema.columns.preprocessor
    if not isinstance(formula, Formula):
        return schema
    return replace(schema, columns=FormulaLayout.around(schema.columns, formula))
